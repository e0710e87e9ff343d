//! The elementary functions keep their stated error bounds at each processor level.
//!
//! The reference is libm in `f64`, so an error measured in `f64` includes libm's own.

use std::f64::consts::FRAC_PI_2;

use castnet::ElementType::{self, BF16, F16, F32, F64};
use castnet::graph::{FunctionBuilder, GraphError, ScalarOp, Value};
use castnet::{CompileOptions, Tensor, TensorType};
use half::{bf16, f16};

use crate::support::{jit, levels, module, run};

const SAMPLES: usize = 100_000;

fn tensor(element: ElementType, values: &[f64]) -> Tensor {
    Tensor::from_fn(TensorType::new(element, [values.len()]), |i| values[i].into()).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.scalars().map(|x| x.to_f64()).collect()
}

/// The values of a graph's one output, for each processor level.
fn results(
    inputs: &[Tensor],
    build: impl FnOnce(&FunctionBuilder, &[Value]) -> Result<Value, GraphError>,
) -> Vec<Vec<f64>> {
    let types: Vec<_> = inputs.iter().map(|input| input.ty().clone()).collect();
    let module = module(&types, |f, x| Ok(vec![build(f, x)?]));
    let at_level = |target| values(&run(&jit(&module, &CompileOptions::new(target)), inputs, None).unwrap()[0]);
    levels().into_iter().map(at_level).collect()
}

fn is_same(x: f64, y: f64) -> bool {
    x.to_bits() == y.to_bits() || (x.is_nan() && y.is_nan())
}

/// The error in ULP. A sign, an infinity, a NaN or an exact zero is either right or infinitely wrong.
fn error(element: ElementType, found: f64, exact: f64) -> f64 {
    let (rounded, epsilon, least_normal) = match element {
        F32 => (f64::from(exact as f32), f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (exact, f64::EPSILON, f64::MIN_POSITIVE),
    };
    if !rounded.is_finite() || !found.is_finite() || exact == 0.0 || found.signum() != exact.signum() {
        return if is_same(found, rounded) { 0.0 } else { f64::INFINITY };
    }
    (found - exact).abs() / libm::ldexp(epsilon, libm::ilogb(exact.abs().max(least_normal)))
}

fn special_values() -> Vec<f64> {
    let small = [0.0, 5e-324, f64::MIN_POSITIVE, 1e-45, f32::MIN_POSITIVE.into(), 1e-20, 0.5, 1.0, 2.0, 2.5, 3.0];
    let near_one = [1f64.next_down(), 1f64.next_up(), 1f32.next_down().into(), 1f32.next_up().into()];
    let thresholds = [88.72283, 88.72284, 103.9, 709.782712893384, 709.782712893385, 745.1, 1048576.0];
    // The last is the `f64` that lies nearest to a multiple of π/2.
    let large = [16777215.0, 9007199254740991.0, f32::MAX.into(), f64::MAX, libm::ldexp(6381956970095103.0, 797)];
    // The same in `f32` for each of the sine's two reductions, and where those meet.
    let near_axis = [252.89820861816406, libm::ldexp(16367173.0, 72), 4096f32.next_down().into(), 4096.0];
    let magnitudes = [&small[..], &near_one, &thresholds, &large, &near_axis, &[f64::INFINITY, f64::NAN]].concat();
    magnitudes.into_iter().flat_map(|x| [x, -x]).collect()
}

fn any_bits(element: ElementType, rng: &mut fastrand::Rng) -> f64 {
    if element == F32 { f32::from_bits(rng.u32(..)).into() } else { f64::from_bits(rng.u64(..)) }
}

fn arguments(element: ElementType) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut all = special_values();
    all.extend((0..SAMPLES).map(|_| any_bits(element, &mut rng)));
    all.extend((0..SAMPLES).map(|i| (i * 29) as f64 * FRAC_PI_2));
    for reach in [0.01, 0.5, 2.0, 10.0, 110.0, 750.0] {
        all.extend((0..SAMPLES).map(|_| (rng.f64() * 2.0 - 1.0) * reach));
    }
    tensor(element, &all)
}

fn argument_pairs(element: ElementType) -> [Tensor; 2] {
    let mut rng = fastrand::Rng::with_seed(2);
    let special = special_values();
    let mut pairs: Vec<_> = special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y))).collect();
    for _ in 0..SAMPLES / 2 {
        let any = any_bits(element, &mut rng);
        let modest = rng.f64() * 2.0;
        let logarithm = (rng.f64() * 2.0 - 1.0) * if element == F32 { 105.0 } else { 750.0 };
        pairs.extend([(any, any_bits(element, &mut rng)), (-10.0 * modest, rng.i32(-30..30).into())]);
        pairs.extend([any.abs(), modest].map(|base| (base, logarithm / base.ln())));
    }
    let (x, y): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    [tensor(element, &x), tensor(element, &y)]
}

/// Asserts that no result is further than `bound` ULP from `reference` of the operands.
fn assert_within(op: ScalarOp, inputs: &[Tensor], reference: impl Fn(&[f64]) -> f64, bound: f64) {
    let element = inputs[0].element();
    let columns: Vec<_> = inputs.iter().map(values).collect();
    let operands = |i: usize| columns.iter().map(|column| column[i]).collect::<Vec<_>>();
    let exact: Vec<_> = (0..inputs[0].len()).map(|i| reference(&operands(i))).collect();
    for found in results(inputs, |f, x| f.map(op, &x.iter().map(|&x| x.into()).collect::<Vec<_>>())) {
        let errors = found.iter().zip(&exact).map(|(&found, &exact)| error(element, found, exact));
        let (i, worst) = errors.enumerate().max_by(|x, y| x.1.total_cmp(&y.1)).unwrap();
        let report =
            format!("{op:?}{:?} in {element} is {:?}, not {:?}: {worst:.2} ULP", operands(i), found[i], exact[i]);
        println!("{report}");
        assert!(worst <= bound, "{report}");
    }
}

fn logistic(x: f64) -> f64 {
    libm::exp(if x > 0.0 { 0.0 } else { x }) / (1.0 + libm::exp(-x.abs()))
}

/// Below 1, libm's `tanh` is too far off to be a reference, so Lambert's continued fraction stands in for it.
fn hyperbolic_tangent(x: f64) -> f64 {
    if x == 0.0 || x.abs() >= 1.0 {
        return libm::tanh(x);
    }
    let tail = (1..16).rev().fold(0.0, |tail, k| x * x / (f64::from(2 * k + 1) + tail));
    x - x * tail / (1.0 + tail)
}

macro_rules! sweeps {
    ($($name:ident: $op:ident, $reference:path, $in_f32:literal, $in_f64:literal;)*) => {$(
        #[test]
        fn $name() {
            assert_within(ScalarOp::$op, &[arguments(F32)], |x| $reference(x[0]), $in_f32);
            assert_within(ScalarOp::$op, &[arguments(F64)], |x| $reference(x[0]), $in_f64);
        }
    )*};
}

sweeps! {
    exp: Exp, libm::exp, 3.0, 2.0;
    expm1: Expm1, libm::expm1, 2.5, 2.5;
    log: Log, libm::log, 2.0, 2.0;
    log1p: Log1p, libm::log1p, 2.0, 2.0;
    sigmoid: Sigmoid, logistic, 4.0, 3.0;
    tanh: Tanh, hyperbolic_tangent, 3.5, 3.5;
    erf: Erf, libm::erf, 5.0, 2.0;
    sin: Sin, libm::sin, 1.0, 2.0;
    cos: Cos, libm::cos, 1.0, 2.0;
    atan: Atan, libm::atan, 2.5, 2.5;
}

#[test]
fn a_huge_angle_leaves_its_neighbours_alone() {
    // It comes in every lane in turn, and in the vector that is cut short.
    let moderate: Vec<f64> = (0..=17 * 17).map(|i| f64::from(i) * 13.7).collect();
    let mut mixed = moderate.clone();
    mixed.iter_mut().step_by(17).for_each(|x| *x = (*x + 1.0) * 1e30);
    let inputs = [tensor(F32, &mixed), tensor(F32, &moderate)];
    assert_within(ScalarOp::Sin, &inputs[..1], |x| libm::sin(x[0]), 1.0);
    let [among_huge, alone] = inputs.map(|input| results(&[input], |f, x| f.unary(ScalarOp::Sin, x[0])));
    for (among_huge, alone) in among_huge.iter().zip(&alone) {
        assert!((0..alone.len()).all(|i| i % 17 == 0 || is_same(among_huge[i], alone[i])));
    }
}

#[test]
fn pow() {
    assert_within(ScalarOp::Pow, &argument_pairs(F32), |x| libm::pow(x[0], x[1]), 1.0);
    assert_within(ScalarOp::Pow, &argument_pairs(F64), |x| libm::pow(x[0], x[1]), 2.0);
}

#[test]
fn small_powers_of_integers_are_exact() {
    for (element, highest) in [(F32, 4), (F64, 9)] {
        let pairs = (-50..=50).flat_map(|x| (0..=highest).map(move |y| (f64::from(x), f64::from(y))));
        let (x, y): (Vec<_>, Vec<_>) = pairs.unzip();
        let inputs = [tensor(element, &x), tensor(element, &y)];
        assert_within(ScalarOp::Pow, &inputs, |x| (x[0] as i64).pow(x[1] as u32) as f64, 0.0);
    }
}

#[test]
fn remainder_is_exact() {
    for element in [F32, F64] {
        assert_within(ScalarOp::Rem, &argument_pairs(element), |x| libm::fmod(x[0], x[1]), 0.0);
    }
}

#[test]
fn saturating_functions_reach_their_limits_and_stay_within_them() {
    for (op, lowest, reach) in
        [(ScalarOp::Tanh, -1.0, 20.0), (ScalarOp::Erf, -1.0, 6.0), (ScalarOp::Sigmoid, 0.0, 746.0)]
    {
        for input in [F32, F64].map(arguments) {
            for found in results(std::slice::from_ref(&input), |f, x| f.unary(op, x[0])) {
                for (x, y) in values(&input).into_iter().zip(found).filter(|(x, _)| !x.is_nan()) {
                    assert!((lowest..=1.0).contains(&y), "{op:?}({x}) is {y}");
                    assert!(x.abs() < reach || y == x.signum().max(lowest), "{op:?}({x}) is {y}");
                }
            }
        }
    }
}

#[test]
fn softmax_keeps_small_weights_accurate_and_masked_ones_zero() {
    for (element, least_normal, bound) in [(F32, f32::MIN_POSITIVE.into(), 3.0), (F64, f64::MIN_POSITIVE, 2.0)] {
        // Beside the weight of 0 the others vanish from the sum, so each result is a bare exponential.
        let mut logits = vec![0.0, f64::NEG_INFINITY];
        logits.extend((5_000..80_000).map(|i| f64::from(i) * -0.01));
        let input = tensor(element, &logits);
        for found in results(std::slice::from_ref(&input), |f, x| f.softmax(x[0], 0)) {
            for (x, y) in values(&input).into_iter().zip(found) {
                let is_flushed = y == 0.0 && libm::exp(x) < least_normal;
                assert!(is_flushed || error(element, y, libm::exp(x)) <= bound, "the weight of {x} is {y}");
            }
        }
    }
}

fn assert_casts(input: Tensor, to: ElementType, reference: impl Fn(f64) -> f64) {
    for found in results(std::slice::from_ref(&input), |f, x| f.cast(x[0], to)) {
        for (x, y) in values(&input).into_iter().zip(found) {
            assert!(is_same(y, reference(x)), "{x:e} as {to} is {y:e}");
        }
    }
}

#[test]
fn every_narrow_float_widens_exactly() {
    let bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_ne_bytes).collect();
    for element in [F16, BF16] {
        assert_casts(Tensor::from_bytes(TensorType::new(element, [1 << 16]), &bytes).unwrap(), F32, |x| x);
    }
}

#[test]
fn narrowing_rounds_to_nearest_even() {
    // Every number and every tie of both types has 12 low bits of zero. Their neighbors are tried too.
    let bits = (0..1u32 << 20).flat_map(|high| [-1, 0, 1].map(|offset| (high << 12).wrapping_add_signed(offset)));
    let input = Tensor::vector(&bits.map(f32::from_bits).collect::<Vec<_>>());
    assert_casts(input.clone(), F16, |x| f16::from_f32(x as f32).to_f64());
    assert_casts(input, BF16, |x| bf16::from_f32(x as f32).to_f64());
}
