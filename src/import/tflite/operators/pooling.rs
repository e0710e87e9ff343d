//! The mean and the greatest of each window. A quantized result has the scale of its input.

use super::prelude::*;
use super::window::{pool, space, window};
use crate::import::slide::Slide;
use crate::tensor::ElementType::{F32, I8, I16, I32, I64, U8};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("AVERAGE_POOL_2D", 3, average_pool),
    Operator::new("L2_POOL_2D", 1, l2_pool).limits("Not quantized"),
    Operator::new("MAX_POOL_2D", 3, max_pool),
];

fn average_pool(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let slides = pool_window(b, n, x)?;
    let sums = |x: Value| pool(b, ReduceOp::Sum, x, &slides);
    let counts = taps_inside(b, space(b, x)?, &slides)?;
    if b.element(x).is_float() {
        return Activation::of(n, 5)?.apply(b, b.div(sums(x)?, b.cast(counts, b.element(x))?)?);
    }
    let sums = sums(b.cast(x, I32)?)?;
    let taps = slides[0].window.size as u128 * slides[1].window.size as u128;
    if taps * taps < 1 << (30 - b.element(x).bits()) {
        // A reciprocal that is a little too large takes ties away from zero, and is too close to move any other quotient.
        let reciprocal = b.min(b.add(b.div(1i64 << 31, b.cast(counts, I64)?)?, 1)?, i32::MAX)?;
        return saturated(b, n, b.map(ScalarOp::MulFixed, &[sums.into(), b.cast(reciprocal, I32)?.into()])?);
    }
    let half = b.div(counts, 2)?;
    let away = b.add(sums, b.select(b.less(sums, 0)?, b.unary(ScalarOp::Neg, half)?, half)?)?;
    saturated(b, n, b.div(away, counts)?)
}

/// The root of the mean square.
fn l2_pool(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    ensure!(b.element(x) == F32, "it does not support {}", b.ty(x));
    let slides = pool_window(b, n, x)?;
    let sums = pool(b, ReduceOp::Sum, b.mul(x, x)?, &slides)?;
    let means = b.div(sums, b.cast(taps_inside(b, space(b, x)?, &slides)?, F32)?)?;
    Activation::of(n, 5)?.apply(b, b.unary(ScalarOp::Sqrt, means)?)
}

fn max_pool(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let slides = pool_window(b, n, x)?;
    let greatest = pool(b, ReduceOp::Max, x, &slides)?;
    if b.element(x).is_float() { Activation::of(n, 5)?.apply(b, greatest) } else { saturated(b, n, greatest) }
}

fn pool_window(b: &Builder, n: &Node, x: Value) -> Result<[Slide; 2]> {
    ensure!(b.element(x).is_float() || matches!(b.element(x), I8 | U8 | I16), "it does not support {}", b.ty(x));
    let taps = [n.size_option(4, "filter height", 0)?, n.size_option(3, "filter width", 0)?];
    window(b, n, space(b, x)?, taps, [1, 1])
}

/// How many taps of each window are not padding, as `i32` that broadcast to the result.
fn taps_inside(b: &Builder, space: [Size; 2], slides: &[Slide; 2]) -> Result<Value> {
    let along = |index: usize| {
        let slide = &slides[index];
        let axis = slide.window;
        let extent = &space[index];
        if !slide.is_padded() {
            return b.scalar(I32, axis.size as i64);
        }
        let mut shape = Shape::from(&[1; 3]);
        shape[index] = slide.positions(extent);
        let start = b.sub(b.mul(b.iota(&shape, index)?, axis.stride as i64)?, &slide.padding()[0])?;
        b.cast(b.sub(b.min(b.add(start, axis.size as i64)?, extent)?, b.max(start, 0)?)?, I32)
    };
    b.mul(along(0)?, along(1)?)
}

fn saturated(b: &Builder, n: &Node, pooled: Value) -> Result<Value> {
    let pooled = b.cast(pooled, I32)?;
    let element = b.element(n.input(0)?);
    match Activation::of(n, 5)? {
        Activation::None => b.cast(pooled, element),
        activation => Codes { element, ..activation.codes(n)? }.saturate(b, pooled),
    }
}
