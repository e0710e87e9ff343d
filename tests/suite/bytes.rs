//! Products and pools of quantized tensors, against the interpreter on the graph as it was written.

use castnet::ElementType::{F32, I8, I16, I32, I64, U8};
use castnet::graph::{FunctionBuilder, GraphError, ReduceOp, ScalarOp, Value, WindowAxis};
use castnet::{CompileOptions, ElementType, Module, Scalar, Target, Tensor, TensorType, compile};
use fastrand::Rng;

use crate::support::{assert_agrees, module};

type Outcome = Result<Value, GraphError>;

/// A third of the codes are extreme, so that any saturating instruction would show.
fn codes(rng: &mut Rng, element: ElementType, shape: &[usize]) -> Tensor {
    let lowest = if element == I8 { -128 } else { 0 };
    let code = |_| Scalar::from(lowest + [0, 255, rng.i32(0..256)][rng.usize(..6).min(2)]);
    Tensor::from_fn(TensorType::new(element, shape), code).unwrap()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn centered(f: &FunctionBuilder, x: Value, zero: Value) -> Outcome {
    f.sub(f.cast(x, I32)?, f.cast(zero, I32)?)
}

/// Constant weights less a zero point, which half of the time differs for each entry of its shape. Some have only 7 bits.
fn weights(f: &FunctionBuilder, rng: &mut Rng, shape: &[usize], zeros: &[usize]) -> Outcome {
    let element = pick(rng, &[I8, I8, U8]);
    let zero = if rng.bool() { f.constant(codes(rng, element, zeros))? } else { f.scalar(element, 0)? };
    let whole = f.constant(codes(rng, element, shape))?;
    let narrow = f.cast(f.div(f.cast(whole, I32)?, 2)?, element)?;
    centered(f, pick(rng, &[whole, whole, narrow]), zero)
}

fn kernel_kinds(module: &Module, target: Target) -> Vec<String> {
    let compiled = compile(module, &CompileOptions::new(target)).unwrap();
    compiled.image().functions[0]
        .kernels
        .iter()
        .map(|kernel| kernel.name.split(' ').next().unwrap().to_owned())
        .collect()
}

pub struct Problem {
    pub module: Module,
    pub inputs: [Tensor; 2],
    has_constant_zero: bool,
}

/// `layer` on bytes of this shape, whose zero point is a constant or an input.
fn problem(seed: u64, shape: &[usize], layer: impl FnOnce(&FunctionBuilder, &mut Rng, Value) -> Outcome) -> Problem {
    let rng = &mut Rng::with_seed(seed);
    let element = pick(rng, &[U8, I8]);
    let inputs = [codes(rng, element, shape), codes(rng, element, &[])];
    let is_known = rng.u8(..4) > 0;
    let module = module(&inputs.clone().map(|input| input.ty().clone()), |f, x| {
        let zero = if is_known { f.constant(inputs[1].clone())? } else { x[1] };
        Ok(vec![layer(f, rng, centered(f, x[0], zero)?)?])
    });
    Problem { module, inputs, has_constant_zero: is_known }
}

/// With a constant zero point, the layer must also run on a byte kernel.
fn check(problems: impl Iterator<Item = Problem>) {
    for (seed, Problem { module, inputs, has_constant_zero }) in problems.enumerate() {
        assert_agrees(&module, &inputs);
        let kinds = kernel_kinds(&module, Target::host().unwrap());
        assert!(!has_constant_zero || kinds.iter().any(|kind| kind.ends_with("_int8")), "seed {seed}: {kinds:?}");
    }
}

fn window(rng: &mut Rng, rank: usize) -> Vec<WindowAxis> {
    let axis = |_| WindowAxis {
        size: rng.usize(1..5),
        stride: rng.usize(1..3),
        dilation: pick(rng, &[1, 1, 2]),
        padding: [rng.usize(..3), rng.usize(..3)],
    };
    (0..rank).map(axis).collect()
}

pub fn matrix_products() -> impl Iterator<Item = Problem> {
    (0..40).map(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let [rows, depth, columns] = [&[1, 5, 29][..], &[1, 3, 8, 67], &[1, 7, 16, 83]].map(|sizes| pick(rng, sizes));
        let batch = vec![2; rng.usize(..2)];
        problem(seed, &[2, rows, depth], |f, rng, x| {
            f.matmul(x, weights(f, rng, &[&batch[..], &[depth, columns]].concat(), &[columns])?)
        })
    })
}

#[test]
fn matrix_products_are_exact() {
    check(matrix_products());
}

pub fn convolutions() -> impl Iterator<Item = Problem> {
    (0..90).map(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let rank = pick(rng, &[1, 2, 2]);
        let groups = pick(rng, &[1, 1, 1, 2, 19]);
        let [depth, columns] = if groups == 19 {
            [1, pick(rng, &[1, 1, 2])]
        } else {
            [pick(rng, &[1, 2, 3, 6, 8]), pick(rng, &[1, 5, 35])]
        };
        let window = window(rng, rank);
        let shape = [&[rng.usize(1..3), groups * depth], &[7, 11][2 - rank..]].concat();
        let filter: Vec<usize> =
            [groups * columns, depth].into_iter().chain(window.iter().map(|axis| axis.size)).collect();
        let zeros = [&filter[..1], &vec![1; rank + 1][..]].concat();
        problem(seed, &shape, |f, rng, x| f.conv(x, weights(f, rng, &filter, &zeros)?, &window, groups))
    })
}

#[test]
fn convolutions_are_exact_at_their_borders_and_for_any_depth() {
    check(convolutions());
}

/// Convolutions that are large enough for Winograd's method.
pub fn wide_convolutions() -> impl Iterator<Item = Problem> {
    (0..16).map(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let [depth, columns] = [&[32, 35, 68][..], &[32, 41, 80]].map(|sizes| pick(rng, sizes));
        let shape = [rng.usize(1..3), depth, rng.usize(4..13), rng.usize(6..13)];
        let window = [(); 2].map(|()| WindowAxis { padding: [rng.usize(..2), rng.usize(..2)], ..WindowAxis::new(3) });
        problem(seed, &shape, |f, rng, x| {
            f.conv(x, weights(f, rng, &[columns, depth, 3, 3], &[columns, 1, 1, 1])?, &window, 1)
        })
    })
}

/// x86 has a fast multiply that adds neighbouring products in 16 bits, which 255 times 129 passes.
#[test]
fn one_pair_of_weights_decides_whether_halves_of_words_are_multiplied() {
    let rng = &mut Rng::with_seed(0);
    let fitting = [[64, 64], [-64, -64], [127, -128], [-128, 0], [127, 1]].map(|pair| (pair, true));
    let others = [[64, 65], [-65, -64], [-128, -1], [2, 127]].map(|pair| (pair, false));
    for (pair, fits) in fitting.into_iter().chain(others) {
        for (element, highest) in [(U8, 255), (I8, 127)] {
            let input = Tensor::from_fn(TensorType::new(element, [2, 7, 12]), |_| highest.into()).unwrap();
            let mut weights = vec![1i8; 2 * 12 * 19];
            let first = 2 * rng.usize(..12) * 19 + rng.usize(..19);
            [weights[first], weights[first + 19]] = pair;
            let module = module(&[input.ty().clone()], |f, x| {
                let weights = f.constant(Tensor::new([2, 12, 19], &weights)?)?;
                Ok(vec![f.matmul(f.cast(x[0], I32)?, f.cast(weights, I32)?)?])
            });
            assert_agrees(&module, &[input]);
            for cpu in ["x86-64-v3", "x86-64-v4"] {
                let mut options =
                    CompileOptions::new(Target::new(Some("x86_64-unknown-linux-gnu"), Some(cpu)).unwrap());
                options.dumps = vec!["asm".parse().unwrap()];
                assert_eq!(compile(&module, &options).unwrap().dumps()[0].1.contains("vpmaddubsw"), fits, "{pair:?}");
            }
        }
    }
}

/// 150 times 218 fits 16 bits, and 150 times 219 does not.
#[test]
fn a_run_multiplies_halves_unless_its_input_could_saturate_a_few_large_weights() {
    let rng = &mut Rng::with_seed(0);
    for (element, lowest, pair) in [(U8, 0, [127, 23]), (I8, -128, [-75, -75])] {
        let ty = TensorType::new(element, [2, 5, 24]);
        let (depth, column) = (2 * rng.usize(..12), rng.usize(..130));
        let mut weights = vec![1i8; 24 * 130];
        [weights[depth * 130 + column], weights[(depth + 1) * 130 + column]] = pair;
        let module = module(std::slice::from_ref(&ty), |f, x| {
            Ok(vec![f.matmul(f.cast(x[0], I32)?, f.cast(f.constant(Tensor::new([24, 130], &weights)?)?, I32)?)?])
        });
        let kinds = kernel_kinds(&module, Target::new(Some("x86_64-unknown-linux-gnu"), Some("x86-64-v3")).unwrap());
        assert_eq!(kinds.iter().filter(|kind| *kind == "matmul_int8").count(), 2, "{kinds:?}");
        for (row, greatest) in [(0, 218), (0, 219), (9, 219), (4, 255)] {
            let code = |at: usize| if at / 2 == (row * 24 + depth) / 2 { greatest } else { 200 };
            assert_agrees(&module, &[Tensor::from_fn(ty.clone(), |at| (lowest + code(at)).into()).unwrap()]);
        }
    }
}

fn transforms_bytes(module: &Module, cpu: &str) -> bool {
    let target = Target::new(Some("x86_64-unknown-linux-gnu"), Some(cpu)).unwrap();
    kernel_kinds(module, target).contains(&"winograd_int8".to_owned())
}

#[test]
fn winograd_is_exact_on_bytes() {
    check(wide_convolutions());
    let count = |cpu| wide_convolutions().filter(|problem| transforms_bytes(&problem.module, cpu)).count();
    assert!(count("x86-64-v2") >= 8 && count("x86-64-v4") >= 8);
    assert_eq!(count("x86-64-v4+vnni"), 0);
}

/// With patches of 4 by 4 a sum has 25 bits, which the second depth of each type passes.
#[test]
fn winograd_leaves_room_for_the_largest_sum() {
    for (element, code, depths) in [(U8, 255, [112, 116]), (I8, -128, [224, 228])] {
        for depth in depths {
            let input = Tensor::from_fn(TensorType::new(element, [1, depth, 14, 14]), |_| code.into()).unwrap();
            let filter = Tensor::from_fn(TensorType::new(I8, [48, depth, 3, 3]), |_| (-128).into()).unwrap();
            let module = module(&[input.ty().clone()], |f, x| {
                let filter = f.cast(f.constant(filter)?, I32)?;
                Ok(vec![f.conv(f.cast(x[0], I32)?, filter, &[WindowAxis::new(3); 2], 1)?])
            });
            assert!(transforms_bytes(&module, "x86-64-v3"), "{depth}");
            assert_agrees(&module, &[input]);
        }
    }
}

#[test]
fn winograd_does_not_enlarge_weights_of_bytes() {
    let Problem { module, .. } = wide_convolutions().find(|it| transforms_bytes(&it.module, "x86-64-v3")).unwrap();
    let mut options = CompileOptions::new(Target::new(Some("x86_64-unknown-linux-gnu"), Some("x86-64-v3")).unwrap());
    let transformed = compile(&module, &options).unwrap().into_image().weights.len();
    options.winograd = false;
    assert_eq!(transformed, compile(&module, &options).unwrap().into_image().weights.len());
}

pub fn window_sums() -> impl Iterator<Item = Problem> {
    (0..12).map(|seed| problem(seed, &[1, 21, 7, 9], |f, rng, x| f.pool(ReduceOp::Sum, x, &window(rng, 2))))
}

#[test]
fn sums_of_windows_are_exact() {
    check(window_sums());
}

#[test]
fn sums_of_16_bits_are_exact_and_their_weights_stay_bytes() {
    let rng = &mut Rng::with_seed(2);
    for (sums, groups, is_extreme) in
        [(I32, 1, false), (I64, 1, false), (I64, 1, true), (I64, 64, false), (I64, 64, true)]
    {
        let code = |_| if is_extreme { i16::MIN } else { rng.i16(..) }.into();
        let input = Tensor::from_fn(TensorType::new(I16, [1, 64, 5, 6]), code).unwrap();
        let shape = [64, 64 / groups, 3, 3];
        let lowest = Tensor::from_fn(TensorType::new(I8, shape), |_| (-128).into()).unwrap();
        let filter = if is_extreme { lowest } else { codes(rng, I8, &shape) };
        let module = module(&[input.ty().clone()], |f, x| {
            let [x, filter] = [x[0], f.constant(filter.clone())?].map(|codes| f.cast(f.cast(codes, I32)?, sums));
            Ok(vec![f.conv(x?, filter?, &[WindowAxis { padding: [1, 1], ..WindowAxis::new(3) }; 2], groups)?])
        });
        assert_agrees(&module, &[input]);
        let compiled = compile(&module, &CompileOptions::new(Target::c_source(None, Some("cortex-m4")).unwrap()));
        assert!(compiled.unwrap().image().weights.len() < filter.len() + 1024);
    }
}

/// The scales are powers of two, so floats and integers agree exactly.
#[test]
fn a_quantized_residual_block_stores_only_bytes() {
    let rng = &mut Rng::with_seed(1);
    let input = codes(rng, U8, &[1, 6, 6, 8]);
    let module = module(&[input.ty().clone()], |f, x| {
        let scale = f.scalar(F32, 0.25)?;
        let zero = f.scalar(U8, 100)?;
        let x = f.dequantize(f.move_axis(x[0], 3, 1)?, scale, zero)?;
        let scales =
            Tensor::from_fn(TensorType::new(F32, [8, 1, 1, 1]), |channel| 0.5f64.powi(9 + channel as i32 % 2).into());
        let mut filter = |shape: &[usize]| {
            f.dequantize(f.constant(codes(rng, I8, shape))?, f.constant(scales.clone().unwrap())?, f.scalar(I8, 0)?)
        };
        let same = [WindowAxis { padding: [1, 1], ..WindowAxis::new(3) }; 2];
        let rounded = |y: Value| f.dequantize(f.quantize(y, scale, zero)?, scale, zero);
        let y = rounded(f.max(f.add(f.conv(x, filter(&[8, 8, 3, 3])?, &same, 1)?, 0.5)?, 0.0)?)?;
        let y = rounded(f.add(f.conv(y, filter(&[8, 1, 3, 3])?, &same, 8)?, x)?)?;
        Ok(vec![f.move_axis(f.quantize(f.pool(ReduceOp::Max, y, &same)?, scale, zero)?, 1, 3)?])
    });
    assert_agrees(&module, &[input]);
    let on_x86 = |cpu| kernel_kinds(&module, Target::new(Some("x86_64-unknown-linux-gnu"), Some(cpu)).unwrap());
    assert_eq!(on_x86("x86-64-v4+vnni"), ["conv_int8", "depthwise_int8", "pool_int8"]);
    // Without VNNI, the convolution reads a widened copy of its input, which is made in two halves.
    assert_eq!(on_x86("x86-64-v3"), ["map", "map", "conv_int8", "depthwise_int8", "pool_int8"]);
    for (triple, cpu) in [("aarch64-unknown-none", "armv8-a"), ("riscv64gc-unknown-none-elf", "rv64gc")] {
        assert_eq!(kernel_kinds(&module, Target::new(Some(triple), Some(cpu)).unwrap()).len(), 3);
    }
    let options = CompileOptions::new(Target::new(Some("aarch64-unknown-none"), Some("armv8-a+dotprod")).unwrap());
    let code = compile(&module, &options).unwrap().into_image().into_parts().code;
    let is_sdot = |word: &[u8; 4]| u32::from_le_bytes(*word) & 0xffe0_fc00 == 0x4e80_9400;
    assert!(code.as_chunks().0.iter().any(is_sdot));
}

#[test]
fn a_fixed_point_product_rounds_half_up_and_shifts_take_any_count() {
    let edges = [i32::MIN, i32::MIN + 1, -(1 << 30), -3, -1, 0, 1, 3, 31, 32, 1 << 30, i32::MAX];
    let inputs = [Tensor::new([12, 1], &edges).unwrap(), Tensor::vector(&edges)];
    let module = module(&inputs.clone().map(|input| input.ty().clone()), |f, x| {
        [ScalarOp::MulFixed, ScalarOp::Shl, ScalarOp::Shr]
            .iter()
            .map(|&op| f.map(op, &[x[0].into(), x[1].into()]))
            .collect()
    });
    assert_agrees(&module, &inputs);
    let products = castnet::interpret(&module.functions()[0], &inputs).unwrap().remove(0);
    assert_eq!(products.as_slice::<i32>().unwrap()[120..][3..8], [-1, 0, 0, 1, 2]);
}
