//! Weights of fewer bits than they are computed in: every format gives the graph's numbers, and stays as small as it came.

use std::sync::Arc;

use castnet::ElementType::{self, BF16, F16, F32, I2, I4, I8, I64, U2, U4, U8};
use castnet::graph::{Activations, Builder, Coding, GraphError, Iteration, Value, ValueType, WindowAxis};
use castnet::stub::ThreadPool;
use castnet::{CompileOptions, Goal, Module, Scalar, Target, Tensor, TensorType, compile, interpret};
use fastrand::Rng;

use crate::differential::seeds;
use crate::support::{assert_agrees, at_each_level, floats, jit, levels, mismatch, module, noise, portable, run};

type Made = Result<Value, GraphError>;

#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// With floats, nothing else counts.
    stored: ElementType,
    packed: Option<usize>,
    /// Along the last axis. Without it, each entry of the first axis is one block.
    block: Option<usize>,
    scales: ElementType,
    /// The type of the zero points, if each block has one.
    zeros: Option<ElementType>,
    activations: Activations,
}

const BYTES: Format =
    Format { stored: I8, packed: None, block: None, scales: F32, zeros: None, activations: Activations::Exact };
const HALVES: Format = Format { stored: F16, ..BYTES };
const NIBBLES: Format = Format { stored: U8, packed: Some(4), block: Some(32), ..BYTES };
const ROUNDING: Format = Format { activations: Activations::Roundable, ..NIBBLES };

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Format {
    pub fn random(rng: &mut Rng) -> Self {
        let (stored, packed) = match rng.usize(..8) {
            0 | 1 => (pick(rng, &[F16, BF16]), None),
            2..5 => (U8, Some(pick(rng, &[2, 4, 4]))),
            _ => (pick(rng, &[I8, I8, U8, U8, I4, U4, I2, U2]), None),
        };
        let own = if stored == U8 { pick(rng, &[U8, U8, F32, F16]) } else { stored };
        let block = pick(rng, &[0, 0, 2, 5, 8, 16, 32, 32, 64]);
        let scales = pick(rng, &[F32, F32, F16, BF16]);
        Self { stored, packed, block: (block > 0).then_some(block), scales, zeros: rng.bool().then_some(own), ..BYTES }
    }

    fn bits(self) -> usize {
        self.packed.unwrap_or(self.stored.bits() as usize)
    }

    /// Weights of this shape, which has no empty axis, that are at most about `size`. Also gives their bytes in a file.
    pub fn weights(self, b: &Builder, rng: &mut Rng, shape: &[usize], size: f64) -> Result<(Value, usize), GraphError> {
        let mut bits = 0;
        let mut constant = |element: ElementType, shape: &[usize], range: [f64; 2]| {
            let ty = TensorType::new(element, shape);
            bits += ty.len() * element.bits() as usize;
            let real = |rng: &mut Rng| Scalar::from(range[0] + rng.f64() * (range[1] - range[0]));
            b.constant(Tensor::from_fn(ty, |_| if element.is_float() { real(rng) } else { rng.i32(..).into() })?)
        };
        if self.stored.is_float() {
            return Ok((b.widen(constant(self.stored, shape, [-size, size])?)?, bits / 8));
        }
        let last = shape.len() - 1;
        let sharing = 8 / self.packed.unwrap_or(8);
        let in_bytes = |shape: &[usize]| [&shape[..last], &[shape[last].div_ceil(sharing)]].concat();
        let whole = [&shape[..last], &[shape[last].next_multiple_of(sharing)]].concat();
        let block = match self.block {
            Some(block) => [vec![1; last], vec![block]].concat(),
            None => [&[1], &whole[1..]].concat(),
        };
        let grid: Vec<usize> = whole.iter().zip(&block).map(|(extent, &block)| extent.div_ceil(block)).collect();
        let codes = constant(self.stored, &in_bytes(shape), [0.0; 2])?;
        let levels = f64::from(1 << self.bits());
        let scales = constant(self.scales, &grid, [-size / levels, size / levels])?;
        let zeros = match self.zeros {
            Some(element) if element.is_float() => constant(element, &grid, [0.0, levels])?,
            Some(element) => constant(element, &in_bytes(&grid), [0.0; 2])?,
            None => b.scalar(self.stored, if self.stored.is_signed() { 0.0 } else { levels / 2.0 })?,
        };
        let coding = Coding { block, packed: self.packed, activations: self.activations };
        Ok((b.slice(b.dequantize_blocks(coding, codes, scales, zeros)?, last, 0..shape[last])?, bits / 8))
    }
}

fn project(b: &Builder, x: Value, weights: Value) -> Made {
    b.matmul(x, b.transpose(weights, &[1, 0])?)
}

/// Floats that lose nothing as bytes: every 16 have the same greatest magnitude, and are multiples of its 127th.
fn roundable(rng: &mut Rng, shape: [usize; 2]) -> Tensor {
    let number = |at: usize| if (at % shape[1]).is_multiple_of(16) { 127 } else { rng.i32(-127..=127) };
    let numbers: Vec<f32> = (0..shape[0] * shape[1]).map(number).map(|number| number as f32 / 128.0).collect();
    Tensor::new(shape, &numbers).unwrap()
}

/// A product in a random format whose weights are a table too, and its inputs for each of some numbers of rows.
pub fn layer(seed: u64) -> (Module, Vec<Vec<Tensor>>) {
    let rng = &mut Rng::with_seed(seed);
    let activations = pick(rng, &[Activations::Exact, Activations::Roundable]);
    let format = Format { activations, ..Format::random(rng) };
    let depth = pick(rng, &[3, 16, 37, 64, 96, 133]);
    let columns = pick(rng, &[1, 7, 16, 24, 33, 64, 83]);
    let counts = if rng.bool() { vec![13, 1, 2, 4, 6, 0] } else { vec![pick(rng, &[1, 1, 3, 5, 15])] };
    let mut module = Module::new();
    let mut f = module.function("main");
    let rows = if counts.len() > 1 { f.size("rows", 0..=counts[0]).unwrap() } else { counts[0].into() };
    let x = f.input("x", ValueType::new(F32, [rows, depth.into()])).unwrap();
    let listed = f.input("listed", TensorType::new(I64, [2])).unwrap();
    let (weights, _) = format.weights(&f, rng, &[columns, depth], 0.2).unwrap();
    f.output("y", f.add(project(&f, x, weights).unwrap(), f.constant(noise(&[columns], 2)).unwrap()).unwrap()).unwrap();
    f.output("entries", f.take(weights, 0, listed).unwrap()).unwrap();
    f.finish().unwrap();
    let listed = Tensor::vector(&[rng.i64(0..columns as i64), columns as i64]);
    (module, counts.into_iter().map(|rows| vec![roundable(rng, [rows, depth]), listed.clone()]).collect())
}

#[test]
fn each_format_gives_the_numbers_of_the_graph_for_any_number_of_rows() {
    let pool = Arc::new(ThreadPool::new(2).unwrap());
    for seed in seeds(0..60) {
        let (module, runs) = layer(seed);
        let goal = if seed.is_multiple_of(4) { Goal::Size } else { Goal::Speed };
        let models = at_each_level(&jit(&module, &CompileOptions::new(portable().target.with_goal(goal))));
        for inputs in runs {
            let expected = interpret(&module.functions()[0], &inputs).unwrap();
            for model in &models {
                let found = run(model, &inputs, Some(&pool)).unwrap();
                let faults = [mismatch(&found[0], &expected[0], 1e-5), mismatch(&found[1], &expected[1], 0.0)];
                assert_eq!(faults, [None, None], "seed {seed} at {} on {}", model.level(), inputs[0].ty());
            }
        }
    }
}

/// Asserts that the weights of what `build` makes of some in this `format` take at most 1.1 of their bytes in a file.
fn assert_stays_narrow(
    format: Format,
    input: TensorType,
    shape: &[usize],
    build: impl Fn(&Builder, Value, Value) -> Made,
) {
    let mut file = 0;
    let module = module(&[input], |f, x| {
        let (weights, bytes) = format.weights(f, &mut Rng::with_seed(1), shape, 0.1)?;
        file = bytes;
        Ok(vec![build(f, x[0], weights)?])
    });
    let x86 = Target::new(Some("x86_64-unknown-linux-gnu"), None).unwrap();
    for target in [x86, Target::c_source(None, Some("cortex-m4")).unwrap()] {
        let size = compile(&module, &CompileOptions::new(target.clone())).unwrap().image().weights.len();
        assert!(size * 10 <= file * 11, "{format:?} for {target}: {size} bytes from {file}");
    }
}

#[test]
fn a_matrix_that_is_a_table_too_is_stored_once_and_as_narrow_as_it_came() {
    let formats = [
        HALVES,
        Format { stored: BF16, ..BYTES },
        BYTES,
        Format { stored: I4, block: Some(64), scales: F16, ..BYTES },
        Format { packed: None, zeros: Some(U8), ..NIBBLES },
        Format { packed: Some(2), ..NIBBLES },
        Format { zeros: Some(U8), scales: F16, ..ROUNDING },
    ];
    for format in formats {
        assert_stays_narrow(format, TensorType::new(I64, [1]), &[64, 256], |b, listed, weights| {
            project(b, b.take(weights, 0, listed)?, weights)
        });
    }
}

#[test]
fn a_table_of_floats_is_stored_once_whichever_reader_transposes_it() {
    let inputs = [Tensor::vector(&[5i64, 63])];
    // Only a large one of `f32` is worth it.
    for (element, rows, is_transposed) in [(F16, 64, false), (F16, 64, true), (F32, 4099, false), (F32, 4099, true)] {
        let stored = noise(&if is_transposed { [259, rows] } else { [rows, 259] }, 1).converted(element).unwrap();
        let module = module(&[inputs[0].ty().clone()], |f, x| {
            let table = f.move_axis(f.constant(stored.clone())?, is_transposed.into(), 0)?;
            Ok(vec![f.widen(project(f, f.take(table, 0, x[0])?, table)?)?])
        });
        let image = compile(&module, &portable()).unwrap().into_image();
        assert!(image.weights.len() * 10 <= stored.bytes().len() * 11, "{}", stored.ty());
        let expected = interpret(&module.functions()[0], &inputs).unwrap();
        for model in at_each_level(&castnet::stub::Model::from_image(image).unwrap()) {
            assert_eq!(mismatch(&run(&model, &inputs, None).unwrap()[0], &expected[0], 1e-5), None);
        }
    }
}

#[test]
fn scales_that_lose_nothing_by_it_take_half_the_bytes() {
    let x = noise(&[3, 64], 1);
    let sizes = [F32, BF16].map(|rounding| {
        let module = module(&[x.ty().clone()], |f, x| {
            let codes =
                f.constant(Tensor::from_fn(TensorType::new(U8, [32, 64]), |i| (i as i64 % 251).into()).unwrap())?;
            let scales = f.constant(noise(&[32, 4], 2).converted(rounding).unwrap().converted(F32).unwrap())?;
            Ok(vec![project(
                f,
                x[0],
                f.dequantize_blocks(Coding::along(2, 1, 16), codes, scales, f.scalar(U8, 128)?)?,
            )?])
        });
        assert_agrees(&module, std::slice::from_ref(&x));
        compile(&module, &portable()).unwrap().image().weights.len()
    });
    assert_eq!(sizes[0] - sizes[1], 32 * 4 * 2);
}

#[test]
fn filters_stay_narrow_through_winograd_and_a_scale() {
    for format in [HALVES, BYTES] {
        assert_stays_narrow(format, floats(&[1, 32, 12, 12]), &[32, 32, 3, 3], |b, x, filters| {
            b.mul(b.conv(x, filters, &[WindowAxis { padding: [1, 1], ..WindowAxis::new(3) }; 2], 1)?, 0.3)
        });
    }
}

#[test]
fn the_weights_of_a_loop_stay_narrow() {
    assert_stays_narrow(BYTES, floats(&[1, 128]), &[128, 128], |b, x, weights| {
        let always = b.scalar(ElementType::Bool, true)?;
        let pass = |_, state: &[Value]| -> Result<_, GraphError> {
            Ok(Iteration { proceed: always, carried: vec![project(b, state[0], weights)?], stacked: Vec::new() })
        };
        Ok(b.repeat(3, always, &[x], pass)?[0])
    });
}

#[test]
fn a_deep_product_is_cut_between_blocks() {
    let format = Format { block: Some(128), ..NIBBLES };
    let input = noise(&[32, 1920], 1);
    assert_stays_narrow(format, input.ty().clone(), &[16, 1920], project);
    assert_agrees(&product(format, &input, 16), &[input]);
}

fn product(format: Format, input: &Tensor, columns: usize) -> Module {
    module(&[input.ty().clone()], |f, x| {
        Ok(vec![project(f, x[0], format.weights(f, &mut Rng::with_seed(1), &[columns, input.shape()[1]], 0.1)?.0)?])
    })
}

#[test]
fn activations_are_rounded_only_where_that_is_allowed() {
    let input = noise(&[2, 64], 1);
    for (format, is_rounded) in [(NIBBLES, false), (ROUNDING, true)] {
        let options =
            CompileOptions::new(Target::new(Some("aarch64-unknown-linux-gnu"), Some("armv8-a+dotprod")).unwrap());
        let compiled = compile(&product(format, &input, 8), &options).unwrap();
        assert_eq!(compiled.image().functions[0].kernels[0].name.starts_with("round"), is_rounded);
    }
}

#[test]
fn an_extreme_activation_spoils_no_more_than_it_must() {
    const COLUMNS: usize = 8;
    let mut input = noise(&[5, 64], 1);
    let numbers = input.as_slice_mut::<f32>().unwrap();
    numbers[0] = f32::NAN;
    numbers[64 + 40] = f32::NEG_INFINITY;
    numbers[128..192].fill(0.0);
    numbers[192..256].fill(1e-42);
    // An outlier costs the other pieces of its row no precision.
    numbers[256..288].fill(0.0);
    numbers[256] = 1e3;
    let module = product(ROUNDING, &input, COLUMNS);
    let expected = interpret(&module.functions()[0], std::slice::from_ref(&input)).unwrap().remove(0);
    for target in levels() {
        let found =
            run(&jit(&module, &CompileOptions::new(target)), std::slice::from_ref(&input), None).unwrap().remove(0);
        let (spoiled, rest) = found.as_slice::<f32>().unwrap().split_at(2 * COLUMNS);
        assert!(spoiled.iter().all(|y| !y.is_finite()));
        assert!(
            rest.iter()
                .zip(&expected.as_slice::<f32>().unwrap()[2 * COLUMNS..])
                .all(|(y, exact)| (y - exact).abs() < 5e-3)
        );
    }
}

#[test]
fn a_scale_that_is_not_finite_gives_what_the_graph_says() {
    let input = noise(&[2, 32], 1);
    let module = module(&[input.ty().clone()], |f, x| {
        let codes =
            f.constant(Tensor::from_fn(TensorType::new(U8, [3, 16]), |at| (0x9a + at as i32 / 47 * 0x60).into())?)?;
        let scales = f.constant(Tensor::new([3, 1], &[f32::INFINITY, f32::NAN, 0.5])?)?;
        let coding = Coding { packed: Some(4), activations: Activations::Roundable, ..Coding::along(2, 1, 32) };
        Ok(vec![project(f, f.mul(x[0], x[0])?, f.dequantize_blocks(coding, codes, scales, f.scalar(U8, 8)?)?)?])
    });
    assert_agrees(&module, &[input]);
}
