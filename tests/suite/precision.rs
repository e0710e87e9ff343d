//! Products that round their operands to `bf16`.

use castnet::ElementType::{BF16, F16, F32, I64};
use castnet::graph::{GraphError, Normalization, ValueType, WindowAxis};
use castnet::stub::{Model, ThreadPool};
use castnet::{CompileOptions, Module, Precision, Size, Target, Tensor, TensorType, compile, interpret};
use fastrand::Rng;

use crate::differential::{guarded, seeds};
use crate::support::{at_each_level, floats, jit, levels, mismatch, module, noise, run};

const X86_64: Option<&str> = Some("x86_64-unknown-linux-gnu");

fn rounding(target: Target) -> CompileOptions {
    let mut options = CompileOptions::new(target);
    options.precision = Precision::Bf16;
    options
}

fn rounded(x: &Tensor) -> Tensor {
    x.converted(BF16).unwrap().converted(F32).unwrap()
}

/// The kinds of the kernels for a processor that multiplies `bf16`.
fn kinds(module: &Module) -> Vec<String> {
    let image = compile(module, &rounding(Target::new(X86_64, Some("x86-64-v4+bf16")).unwrap())).unwrap().into_image();
    image.functions[0].kernels.iter().map(|kernel| kernel.name.split(' ').next().unwrap().to_owned()).collect()
}

/// A random product or convolution, whose weights pass through `adjust`, and an input that `bf16` holds.
fn layer(seed: u64, adjust: fn(&Tensor) -> Tensor) -> Result<(Module, Tensor), GraphError> {
    let mut rng = Rng::with_seed(seed);
    let mut pick = |choices: &[usize]| choices[rng.usize(..choices.len())];
    let [depth, columns] = [pick(&[16, 17, 18, 34, 130]), pick(&[1, 7, 16, 40, 96, 150])];
    let mut module = Module::new();
    let mut f = module.function("main");
    let is_open = pick(&[0, 0, 1]) == 1;
    let mut size =
        |name, size: usize| if is_open { f.size(name, size.min(5)..=size + 20) } else { Ok(Size::from(size)) };
    let (shape, y) = if pick(&[0, 1]) == 0 {
        let [batch, rows] = [pick(&[1, 1, 3]), pick(&[1, 2, 13, 50])];
        let depth = if columns < 10 && rows == 50 { 4100 } else { depth };
        let shape = [batch.into(), size("rows", rows)?, depth.into()];
        let x = f.input("x", ValueType::new(F32, shape))?;
        let weights = match pick(&[0, 1, 2]) {
            0 => f.constant(adjust(&noise(&[depth, columns], 1)))?,
            1 => f.transpose(f.constant(adjust(&noise(&[columns, depth], 1)))?, &[1, 0])?,
            _ => f.constant(adjust(&noise(&[batch, depth, columns], 1)))?,
        };
        (vec![batch, rows, depth], f.matmul(x, weights)?)
    } else {
        let [groups, side, taps] = [pick(&[1, 1, 2]), pick(&[5, 9]), pick(&[1, 2, 3])];
        let axis =
            WindowAxis { size: taps, stride: pick(&[1, 2]), dilation: pick(&[1, 2]), padding: [pick(&[0, 1]); 2] };
        let shape = [2.into(), (groups * depth).into(), size("height", side)?, side.into()];
        let x = f.input("x", ValueType::new(F32, shape))?;
        let filter = f.constant(adjust(&noise(&[groups * columns.min(40), depth, taps, taps], 1)))?;
        (vec![2, groups * depth, side, side], f.conv(x, filter, &[axis; 2], groups)?)
    };
    f.output("y", f.max(y, -1.0)?)?;
    f.finish()?;
    Ok((module, rounded(&noise(&shape, 0))))
}

#[test]
fn each_level_sums_the_rounded_operands_in_f32() {
    let pool = ThreadPool::new(2).unwrap();
    let mut targets = levels();
    targets.push(Target::new(None, None).unwrap());
    let mut multiplied = 0;
    for seed in seeds(0..80) {
        let (module, input) = layer(seed, Tensor::clone).unwrap();
        let inputs = [input];
        let expected = interpret(&layer(seed, rounded).unwrap().0.functions()[0], &inputs).unwrap();
        multiplied += usize::from(kinds(&module).iter().any(|kind| kind.ends_with("_bf16")));
        for target in [Target::host().unwrap(), targets[seed as usize % targets.len()].clone()] {
            let image = compile(&module, &rounding(target)).unwrap().into_image();
            for model in at_each_level(&Model::from_image(image.clone()).unwrap()) {
                let found = guarded::run(&model, &image.weights, &inputs, None, guarded::Side::End);
                assert_eq!(mismatch(&found[0], &expected[0], 1e-5), None, "seed {seed} at {}", model.level());
                assert!(guarded::run(&model, &image.weights, &inputs, Some(&pool), guarded::Side::Start) == found);
            }
        }
    }
    assert!(multiplied >= 40, "only {multiplied} layers multiply bf16");
}

/// Embeddings, a norm, and a product with the same table.
fn tied(element: castnet::ElementType) -> Module {
    module(&[TensorType::new(I64, [4])], |f, x| {
        let table = f.widen(f.constant(noise(&[1024, 64], 1).converted(element)?)?)?;
        let rows = f.normalize(Normalization::Standard, f.take(table, 0, x[0])?, 1, 1e-5)?;
        Ok(vec![f.matmul(rows, f.transpose(table, &[1, 0])?)?])
    })
}

#[test]
fn weights_take_half_the_room_on_any_processor() {
    for (triple, cpu) in [(X86_64, None), (X86_64, Some("x86-64-v2")), (Some("aarch64-unknown-none"), None)] {
        let target = Target::new(triple, cpu).unwrap();
        let size = |element, options: CompileOptions| compile(&tied(element), &options).unwrap().image().weights.len();
        let percent = |element| {
            100 * size(element, rounding(target.clone())) / size(element, CompileOptions::new(target.clone()))
        };
        assert_eq!([percent(F32), percent(F16)], [50, 100], "{triple:?} {cpu:?}");
    }
    let inputs = [Tensor::vector(&[0i64, 1, 517, 1023])];
    let expected = interpret(&tied(F32).functions()[0], &inputs).unwrap();
    for target in levels() {
        let found = run(&jit(&tied(F32), &rounding(target)), &inputs, None).unwrap();
        assert_eq!(mismatch(&found[0], &expected[0], 5e-3), None);
    }
}

#[test]
fn a_level_for_bf16_is_only_there_if_it_is_asked_for() {
    let has_level = |options: CompileOptions| {
        let compiled = compile(&tied(BF16), &options).unwrap();
        compiled.image().levels().any(|(needs, _)| needs.level().name == "x86-64-v4+bf16")
    };
    let target = Target::new(X86_64, None).unwrap();
    assert!(has_level(rounding(target.clone())) && !has_level(CompileOptions::new(target)));
}

#[test]
fn tables_that_no_product_reads_and_short_sums_stay_exact() {
    let types = [TensorType::new(I64, [4]), floats(&[5, 2])];
    let module = module(&types, |f, x| {
        let [looked_up, thresholds] = [1, 2].map(|seed| f.take(f.constant(noise(&[1024, 64], seed))?, 0, x[0]));
        let is_above = f.cast(f.less(f.mul(thresholds?, 1000.0)?, 3.3)?, F32)?;
        let counts = f.matmul(is_above, f.constant(rounded(&noise(&[64, 8], 3)))?)?;
        let offsets = f.add(f.take(f.constant(noise(&[8192, 8], 5))?, 0, x[0])?, counts)?;
        Ok(vec![looked_up?, offsets, f.matmul(x[1], f.constant(noise(&[2, 32], 4))?)?])
    });
    let inputs = [Tensor::vector(&[0i64, 1, 517, 1023]), noise(&[5, 2], 0)];
    let expected = interpret(&module.functions()[0], &inputs).unwrap();
    let found = run(&jit(&module, &rounding(Target::host().unwrap())), &inputs, None).unwrap();
    found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(mismatch(found, expected, 1e-6), None));
}

#[test]
fn what_lies_between_products_is_rounded_in_their_epilogues() {
    let module = module(&[floats(&[8, 32])], |f, x| {
        let layer = |x, seed| f.matmul(x, f.constant(noise(&[32, 32], seed))?);
        let first = f.max(layer(x[0], 1)?, 0.0)?;
        let residual = f.add(layer(f.max(layer(first, 2)?, 0.0)?, 3)?, first)?;
        Ok(vec![layer(residual, 4)?])
    });
    assert_eq!(kinds(&module), ["map", "matmul_bf16", "matmul_bf16", "matmul_bf16", "matmul_bf16"]);
}
