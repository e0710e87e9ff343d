//! Circular and hyperbolic functions, and their inverses.
//!
//! The formulas neither cancel near zero nor overflow before the result does.

use std::f64::consts::LN_2;

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Acos", 7, |b, n| widened(b, n.input(0)?, |x| acos(b, x))),
    Operator::new("Acosh", 9, |b, n| widened(b, n.input(0)?, |x| acosh(b, x))),
    Operator::new("Asin", 7, |b, n| widened(b, n.input(0)?, |x| asin(b, x))),
    Operator::new("Asinh", 9, |b, n| widened(b, n.input(0)?, |x| asinh(b, x))),
    Operator::new("Atan", 7, |b, n| b.unary(ScalarOp::Atan, n.input(0)?)),
    Operator::new("Atanh", 9, |b, n| widened(b, n.input(0)?, |x| atanh(b, x))),
    Operator::new("Cos", 7, |b, n| b.unary(ScalarOp::Cos, n.input(0)?)),
    Operator::new("Cosh", 9, |b, n| widened(b, n.input(0)?, |x| cosh(b, x))),
    Operator::new("Sin", 7, |b, n| b.unary(ScalarOp::Sin, n.input(0)?)),
    Operator::new("Sinh", 9, |b, n| widened(b, n.input(0)?, |x| sinh(b, x))),
    Operator::new("Tan", 7, |b, n| widened(b, n.input(0)?, |x| tan(b, x))),
];

/// Large enough that adding 1 changes no `f64`, and small enough that its square is a finite `f32`.
const LARGE: f64 = (1u64 << 60) as f64;

fn tan(b: &Builder, x: Value) -> Result<Value> {
    b.div(b.unary(ScalarOp::Sin, x)?, b.unary(ScalarOp::Cos, x)?)
}

fn asin(b: &Builder, x: Value) -> Result<Value> {
    let cosine = b.unary(ScalarOp::Sqrt, b.mul(b.sub(1, x)?, b.add(1, x)?)?)?;
    b.unary(ScalarOp::Atan, b.div(x, cosine)?)
}

fn acos(b: &Builder, x: Value) -> Result<Value> {
    let tangent_of_half = b.unary(ScalarOp::Sqrt, b.div(b.sub(1, x)?, b.add(1, x)?)?)?;
    b.mul(b.unary(ScalarOp::Atan, tangent_of_half)?, 2)
}

fn sinh(b: &Builder, x: Value) -> Result<Value> {
    b.mul(b.unary(ScalarOp::Tanh, x)?, cosh(b, x)?)
}

fn cosh(b: &Builder, x: Value) -> Result<Value> {
    // `e^|x|` overflows before its half does, so the half is built from the root.
    let root = b.unary(ScalarOp::Exp, b.mul(b.unary(ScalarOp::Abs, x)?, 0.5)?)?;
    let half = b.mul(b.mul(root, 0.5)?, root)?;
    b.add(half, b.div(0.25, half)?)
}

fn asinh(b: &Builder, x: Value) -> Result<Value> {
    odd(b, x, |x| {
        let square = b.mul(x, x)?;
        let root = b.unary(ScalarOp::Sqrt, b.add(square, 1)?)?;
        area(b, x, b.add(x, b.div(square, b.add(root, 1)?)?)?)
    })
}

fn acosh(b: &Builder, x: Value) -> Result<Value> {
    let below = b.sub(x, 1)?;
    let root = b.mul(b.unary(ScalarOp::Sqrt, below)?, b.unary(ScalarOp::Sqrt, b.add(x, 1)?)?)?;
    area(b, x, b.add(below, root)?)
}

fn atanh(b: &Builder, x: Value) -> Result<Value> {
    odd(b, x, |x| b.mul(b.unary(ScalarOp::Log1p, b.div(b.add(x, x)?, b.sub(1, x)?)?)?, 0.5))
}

/// `log(1 + excess)`, for an `excess` that tends to `2 * x` and may have overflowed where `x` is large.
fn area(b: &Builder, x: Value, excess: Value) -> Result<Value> {
    let is_large = b.less(LARGE, x)?;
    let logarithm = b.unary(ScalarOp::Log1p, b.select(is_large, x, excess)?)?;
    b.select(is_large, b.add(logarithm, LN_2)?, logarithm)
}

/// The odd function that is `positive` above zero.
fn odd(b: &Builder, x: Value, positive: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    let y = positive(b.unary(ScalarOp::Abs, x)?)?;
    b.select(b.less(0, x)?, y, b.select(b.less(x, 0)?, b.unary(ScalarOp::Neg, y)?, x)?)
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn tiny_and_huge_arguments_keep_their_precision() {
        let magnitudes = [0.0, 1e-30, 1e-4, 0.5, 0.999_999, 1.0, 1.000_001, 20.0, 89.3, 1e9, f32::MAX, f32::INFINITY];
        let arguments: Vec<f32> = magnitudes.into_iter().flat_map(|x| [x, -x]).collect();
        let check = |name: &str, exact: fn(f64) -> f64| {
            let model = TestModel::new(22).input("x", floats(&[arguments.len()], &arguments));
            for (&x, y) in arguments.iter().zip(model.node(name, &["x"], &["y"]).value("y").scalars()) {
                let y = y.to_f64() as f32;
                let expected = exact(x.into()) as f32;
                let is_close = (y / expected - 1.0).abs() <= 4.0 * f32::EPSILON;
                assert!(
                    y == expected || is_close || y.is_nan() && expected.is_nan(),
                    "{name}({x}) = {y}, not {expected}"
                );
            }
        };
        check("Acos", f64::acos);
        check("Acosh", f64::acosh);
        check("Asin", f64::asin);
        check("Asinh", f64::asinh);
        check("Atanh", f64::atanh);
        check("Cosh", f64::cosh);
        check("Sinh", f64::sinh);
        check("Tan", f64::tan);
    }
}
