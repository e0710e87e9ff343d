//! Attention over more keys than the random graphs have, with shared heads and the masks that let it skip some.

use std::sync::Arc;

use castnet::ElementType::{F16, F32, I64};
use castnet::graph::{FunctionBuilder, GraphError, Value, ValueType};
use castnet::stub::ThreadPool;
use castnet::{CompileOptions, Module, Precision, Size, Target, Tensor, interpret};
use fastrand::Rng;

use crate::differential::{guarded, seeds};
use crate::support::{floats, jit, levels, mismatch, module, noise, run};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mask {
    None,
    Causal,
    /// Causal, as a bias. The first keys are padding, so the first queries may see none, and then weigh all alike.
    Padded(i64),
    /// Penalties whose difference still decides the weights.
    Graded,
    /// Too small a penalty to hide a key for sure.
    Mild,
}

#[derive(Clone, Debug)]
struct Layer {
    key_heads: usize,
    members: usize,
    queries: usize,
    past: usize,
    depth: usize,
    features: usize,
    /// The order in memory of the axes `[head, key, depth]` of the keys and the values.
    order: [usize; 3],
    is_open: bool,
    has_halves: bool,
    mask: Mask,
}

impl Layer {
    fn draw(rng: &mut Rng) -> Self {
        let mut pick = |choices: &[usize]| choices[rng.usize(..choices.len())];
        let masks =
            [Mask::None, Mask::Causal, Mask::Causal, Mask::Padded(5), Mask::Padded(140), Mask::Graded, Mask::Mild];
        let queries = pick(&[1, 2, 7, 17, 70]);
        Self {
            key_heads: pick(&[1, 2]),
            members: pick(&[1, 1, 2, 3]),
            queries,
            past: pick(&[0, 63, 128, 139, 192, 259]).saturating_sub(pick(&[0, queries])),
            depth: pick(&[1, 3, 16, 21]),
            features: pick(&[1, 5, 16, 35]),
            order: [[0, 1, 2], [0, 1, 2], [1, 0, 2], [0, 2, 1], [2, 1, 0]][pick(&[0, 1, 2, 3, 4])],
            is_open: pick(&[0, 1]) == 1,
            has_halves: pick(&[0, 0, 1]) == 1,
            mask: masks[pick(&[0, 1, 2, 3, 4, 5, 6])],
        }
    }

    fn module(&self) -> Result<Module, GraphError> {
        let mut module = Module::new();
        let mut f = module.function("main");
        let mut size = |name, size: usize| if self.is_open { f.size(name, 0..=size + 130) } else { Ok(size.into()) };
        let (queries, keys) = (size("queries", self.queries)?, size("keys", self.past + self.queries)?);
        let heads = Size::from(self.key_heads * self.members);
        let query = f.input("query", ValueType::new(F32, [heads.clone(), queries, self.depth.into()]))?;
        let mut shared = |name, width: usize| {
            let shape = [self.key_heads.into(), keys.clone(), width.into()];
            let element = if self.has_halves { F16 } else { F32 };
            let stored = f.input(name, ValueType::new(element, self.order.map(|axis| shape[axis].clone())))?;
            let x = f.unsqueeze(f.transpose(stored, &self.order)?, 1)?;
            let repeated = f.broadcast(x, [self.key_heads.into(), self.members.into(), keys.clone(), width.into()])?;
            f.cast(f.reshape(repeated, [heads.clone(), keys.clone(), width.into()])?, F32)
        };
        let (key, value) = (shared("key", self.depth)?, shared("value", self.features)?);
        let scores = self.masked(&f, f.matmul(query, f.move_axis(key, 1, 2)?)?)?;
        let y = f.matmul(f.softmax(scores, 2)?, value)?;
        f.output("y", y)?;
        f.finish()?;
        Ok(module)
    }

    fn masked(&self, f: &FunctionBuilder, scores: Value) -> Result<Value, GraphError> {
        let shape = &f.shape(scores)[1..];
        let columns = f.iota(shape, 1)?;
        let is_seen = f.less_equal(columns, f.add(f.iota(shape, 0)?, f.scalar(I64, self.past as i64)?)?)?;
        let bias = |kept: Value, near: f32, far: f32| f.add(scores, f.select(kept, f.scalar(F32, near)?, far)?);
        match self.mask {
            Mask::None => Ok(scores),
            Mask::Causal => f.select(is_seen, scores, f32::NEG_INFINITY),
            Mask::Padded(padding) => bias(f.and(is_seen, f.less_equal(padding, columns)?)?, 0.0, f32::MIN),
            Mask::Graded => bias(is_seen, -3e30, -2e30),
            Mask::Mild => bias(is_seen, 0.0, -2.0),
        }
    }

    fn inputs(&self) -> [Tensor; 3] {
        let shared = |width: usize, seed| {
            let values = noise(&self.order.map(|axis| [self.key_heads, self.past + self.queries, width][axis]), seed);
            let mut ty = values.ty().clone();
            ty.element = if self.has_halves { F16 } else { F32 };
            let scalars: Vec<_> = values.scalars().collect();
            Tensor::from_fn(ty, |i| scalars[i]).unwrap()
        };
        [
            noise(&[self.key_heads * self.members, self.queries, self.depth], 1),
            shared(self.depth, 2),
            shared(self.features, 3),
        ]
    }
}

#[test]
fn random_layers_agree_with_the_interpreter() {
    let pool = ThreadPool::new(2).unwrap();
    let levels = levels();
    for seed in seeds(0..60) {
        let layer = Layer::draw(&mut Rng::with_seed(seed));
        let (module, inputs) = (layer.module().unwrap(), layer.inputs());
        let expected = interpret(&module.functions()[0], &inputs).unwrap();
        let target = &levels[seed as usize % levels.len()];
        let image = castnet::compile(&module, &CompileOptions::new(target.clone())).unwrap().into_image();
        let model = castnet::stub::Model::from_image(image.clone()).unwrap();
        assert!(model.functions()[0].kernels.iter().any(|kernel| kernel.name.starts_with("attention")), "{layer:?}");
        let found = guarded::run(&model, &image.weights, &inputs, None, guarded::Side::End);
        assert_eq!(mismatch(&found[0], &expected[0], 1e-5), None, "seed {seed}: {layer:?}");
        assert!(guarded::run(&model, &image.weights, &inputs, Some(&pool), guarded::Side::Start) == found);
    }
}

#[test]
fn random_layers_stay_close_in_bf16() {
    let mut options = CompileOptions::new(Target::host().unwrap());
    options.precision = Precision::Bf16;
    for seed in seeds(60..100) {
        let layer = Layer { depth: [2, 16, 38, 64][seed as usize % 4], ..Layer::draw(&mut Rng::with_seed(seed)) };
        let (module, inputs) = (layer.module().unwrap(), layer.inputs());
        let expected = interpret(&module.functions()[0], &inputs).unwrap();
        let found = run(&jit(&module, &options), &inputs, None).unwrap();
        assert_eq!(mismatch(&found[0], &expected[0], 0.02), None, "seed {seed}: {layer:?}");
    }
}

/// Each query meets its greatest score, a NaN or a run of hidden keys in another stretch.
#[test]
fn stretches_of_keys_make_one_softmax() {
    const KEYS: usize = 1201;
    let bias = Tensor::from_fn(floats(&[1, 200, KEYS]), |at| {
        let (query, key) = (at / KEYS, at % KEYS);
        let is_own = key == query * 6;
        match query % 8 {
            0 => key as f32 / 10.0,
            1 => -(key as f32) / 10.0,
            2 if key < query * 6 => f32::NEG_INFINITY,
            3 => f32::NEG_INFINITY,
            4 => f32::MIN,
            5 if is_own => f32::NAN,
            6 if is_own => f32::INFINITY,
            7 if is_own => 1e30,
            _ => 0.0,
        }
        .into()
    });
    let inputs = [noise(&[1, 200, 2], 1), noise(&[1, 2, KEYS], 2), noise(&[1, KEYS, 3], 3), bias.unwrap()];
    for zeroes_nan in [false, true] {
        let module = module(&inputs.each_ref().map(|input| input.ty().clone()), |f, x| {
            let weights = f.softmax(f.add(f.matmul(x[0], x[1])?, x[3])?, 2)?;
            Ok(vec![f.matmul(
                if zeroes_nan { f.select(f.equal(weights, weights)?, weights, 0.0)? } else { weights },
                x[2],
            )?])
        });
        let expected = interpret(&module.functions()[0], &inputs).unwrap();
        for target in levels() {
            for (precision, tolerance) in [(Precision::F32, 2e-5), (Precision::Bf16, 0.01)] {
                let mut options = CompileOptions::new(target.clone());
                options.precision = precision;
                let found = run(&jit(&module, &options), &inputs, None).unwrap();
                assert_eq!(mismatch(&found[0], &expected[0], tolerance), None, "{precision:?} on {target:?}");
            }
        }
    }
}

/// A product with the last value would be NaN, even by a weight of 0.
#[test]
fn the_first_queries_do_not_read_the_last_keys() {
    let pool = Arc::new(ThreadPool::new(2).unwrap());
    for (mask, is_open) in [(Mask::Causal, false), (Mask::Causal, true), (Mask::Padded(0), true)] {
        let (order, has_halves) = ([0, 1, 2], false);
        let layer = Layer {
            key_heads: 1,
            members: 1,
            queries: 300,
            past: 0,
            depth: 4,
            features: 1,
            order,
            is_open,
            has_halves,
            mask,
        };
        let mut inputs = layer.inputs();
        inputs[2] = Tensor::from_fn(inputs[2].ty().clone(), |i| if i < 299 { 1.0 } else { f64::NAN }.into()).unwrap();
        let model = jit(&layer.module().unwrap(), &CompileOptions::new(Target::host().unwrap()));
        let found: Vec<f64> = run(&model, &inputs, Some(&pool)).unwrap()[0].scalars().map(|y| y.to_f64()).collect();
        assert!(found[..150].iter().all(|y| (y - 1.0).abs() < 1e-5) && found[299].is_nan(), "{layer:?}");
    }
}
