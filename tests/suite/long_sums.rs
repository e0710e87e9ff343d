//! Sums of many equal terms, on which a plain loop drifts furthest, in every kernel that adds.

use castnet::ElementType::{F32, I64};
use castnet::graph::{FunctionBuilder, GraphError, Normalization, ReduceOp, Value, WindowAxis};
use castnet::{CompileOptions, Tensor, TensorType};

use crate::support::{assert_agrees, floats, jit, levels, module, run};

const TERM: f32 = 0.7;
/// Not a multiple of any block or vector. A plain loop is off by a thousandth here.
const LENGTH: usize = 300_007;

/// Asserts that, on a tensor that holds `TERM` everywhere, element `i` of what `build` gives is `terms(i)` times that.
#[track_caller]
fn assert_sums(
    shape: &[usize],
    terms: impl Fn(usize) -> f64,
    build: impl Fn(&FunctionBuilder, Value) -> Result<Value, GraphError>,
) {
    let module = module(&[floats(shape)], |f, x| Ok(vec![build(f, x[0])?]));
    let inputs = [Tensor::new(shape, &vec![TERM; shape.iter().product()]).unwrap()];
    for target in levels() {
        let found = run(&jit(&module, &CompileOptions::new(target.clone())), &inputs, None).unwrap();
        for (i, &found) in found[0].as_slice::<f32>().unwrap().iter().enumerate() {
            let error = f64::from(found) / (terms(i) * f64::from(TERM)) - 1.0;
            assert!(error.abs() < 1e-5, "element {i} is off by {error:e} on {target:?}");
        }
    }
}

fn ones(f: &FunctionBuilder, shape: &[usize]) -> Result<Value, GraphError> {
    f.constant(Tensor::new(shape, &vec![1.0f32; shape.iter().product()]).unwrap())
}

#[test]
fn reductions_along_any_axes() {
    let all = |_| LENGTH as f64;
    assert_sums(&[2, LENGTH], all, |f, x| f.reduce(ReduceOp::Sum, x, &[1]));
    assert_sums(&[LENGTH, 3], all, |f, x| f.reduce(ReduceOp::Sum, x, &[0]));
    assert_sums(&[50_001, 2, 7], |_| 350_007.0, |f, x| f.reduce(ReduceOp::Sum, x, &[0, 2]));
    assert_sums(&[61, 2, 63, 2, 59, 2], |_| 226_737.0, |f, x| f.reduce(ReduceOp::Sum, x, &[0, 2, 4]));
}

#[test]
fn running_totals() {
    assert_sums(&[LENGTH], |i| (i + 1) as f64, |f, x| f.cumulate(ReduceOp::Sum, x, 0));
    assert_sums(&[50_001, 3], |i| (i / 3 + 1) as f64, |f, x| f.cumulate(ReduceOp::Sum, x, 0));
}

#[test]
fn rows() {
    let length = 4 * LENGTH;
    let rescaled = |f: &FunctionBuilder, x| f.mul(f.normalize(Normalization::RootMeanSquare, x, 0, 0.0)?, TERM);
    assert_sums(&[length], |_| 1.0, |f, x| f.slice(rescaled(f, x)?, 0, 0..1));
}

#[test]
fn products() {
    assert_sums(&[2, LENGTH], |_| LENGTH as f64, |f, x| f.matmul(x, ones(f, &[LENGTH, 2])?));
    let window = [WindowAxis::new(301), WindowAxis::new(299)];
    assert_sums(&[1, 2, 302, 299], |_| 179_998.0, |f, x| f.conv(x, ones(f, &[2, 2, 301, 299])?, &window, 1));
    // Equal scores make attention the mean of its values.
    assert_sums(
        &[LENGTH, 2],
        |_| 1.0,
        |f, x| {
            let scores = f.matmul(f.slice(x, 0, 0..2)?, f.transpose(x, &[1, 0])?)?;
            f.matmul(f.softmax(scores, 1)?, x)
        },
    );
}

#[test]
fn windows() {
    let window = [WindowAxis::new(501), WindowAxis::new(499)];
    assert_sums(&[1, 2, 501, 500], |_| 249_999.0, |f, x| f.pool(ReduceOp::Sum, x, &window));
    let line = [WindowAxis::new(LENGTH)];
    assert_sums(&[1, 2, LENGTH], |_| LENGTH as f64, |f, x| f.conv(x, ones(f, &[2, 1, LENGTH])?, &line, 2));
}

#[test]
fn scatters() {
    let by_parity = |f: &FunctionBuilder, x| {
        let parities =
            f.constant(Tensor::from_fn(TensorType::new(I64, [LENGTH, 1]), |i| (i as i64 % 2).into()).unwrap())?;
        let places = [parities, f.iota(&[LENGTH, 3], 1)?];
        f.scatter(Some(ReduceOp::Sum), f.full(floats(&[2, 3]), TERM)?, x, &places)
    };
    assert_sums(&[LENGTH, 3], |i| (LENGTH / 2 + 2 - i / 3) as f64, by_parity);
    let into_one = |f: &FunctionBuilder, x| f.scatter(Some(ReduceOp::Sum), ones(f, &[1])?, x, &[f.scalar(I64, 0)?]);
    assert_sums(&[601, 499], |_| 299_899.0 + 1.0 / f64::from(TERM), into_one);
    let into_one_of_many = |f: &FunctionBuilder, x| {
        let zeros = f.full(floats(&[LENGTH]), 0)?;
        f.slice(f.scatter(Some(ReduceOp::Sum), zeros, x, &[f.scalar(I64, 0)?])?, 0, 0..1)
    };
    assert_sums(&[LENGTH], |_| LENGTH as f64, into_one_of_many);
}

#[test]
fn long_scatters_of_any_shape_lose_no_term() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..12 {
        let mut shape = [rng.usize(1..4), rng.usize(1..20), rng.usize(1..4)];
        let axis = rng.usize(..3);
        let targets = shape;
        shape[axis] = rng.usize(2_000..6_000);
        let mut whole_numbers = |element, shape: &[usize], end: usize| {
            let numbers: Vec<i64> = (0..shape.iter().product()).map(|_| rng.i64(0..end as i64)).collect();
            Tensor::from_fn(TensorType::new(element, shape), |i| numbers[i].into()).unwrap()
        };
        let inputs =
            [whole_numbers(F32, &targets, 9), whole_numbers(F32, &shape, 9), whole_numbers(I64, &shape, targets[axis])];
        let module = module(&inputs.each_ref().map(|input| input.ty().clone()), |f, x| {
            Ok(vec![f.scatter(Some(ReduceOp::Sum), x[0], x[1], &f.indices_along(axis, x[2])?)?])
        });
        assert_agrees(&module, &inputs);
    }
}
