//! Operators from bytes to bytes. Each dequantizes its inputs, computes in floats and quantizes the result, which fuses
//! into one loop.
//!
//! A tensor is followed by its scale and its zero point. The result has such a pair too, and the type of the inputs.

use super::super::activation::along_last_axes;
use super::super::named::{ALL, Activation};
use super::super::pooling::average_pool;
use super::super::prelude::*;
use super::super::quantization::{single, zero_point};
use super::super::shape::without_axes;
use super::operands::{Channels, dequantized};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("QLinearAdd", 1, |b, n| binary(b, n, ScalarOp::Add)),
    Operator::new("QLinearAveragePool", 1, |b, n| pool(b, n, |x| average_pool(b, n, x))),
    Operator::new("QLinearConcat", 1, concat),
    Operator::new("QLinearGlobalAveragePool", 1, global_average_pool),
    Operator::new("QLinearLeakyRelu", 1, leaky_relu),
    Operator::new("QLinearMul", 1, |b, n| binary(b, n, ScalarOp::Mul)),
    Operator::new("QLinearReduceMean", 1, |b, n| unary(b, n, |x| mean(b, n, x))),
    Operator::new("QLinearSigmoid", 1, |b, n| unary(b, n, |x| b.unary(ScalarOp::Sigmoid, x))),
    Operator::new("QLinearSoftmax", 1, |b, n| unary(b, n, |x| softmax(b, n, x))),
    Operator::new("QLinearWhere", 1, select),
];

/// The real numbers that the input `index` stands for.
fn real(b: &Builder, n: &Node, index: usize) -> Result<Value> {
    dequantized(b, n, n.input(index)?, [index + 1, index + 2])
}

/// `y` by the input `scale` and the next, in the type of `like`.
fn quantized(b: &Builder, n: &Node, y: Value, scale: usize, like: Value) -> Result<Value> {
    let zero = single(b, zero_point(b, n, scale + 1, b.element(like))?)?;
    b.quantize(y, b.widen(single(b, n.input(scale)?)?)?, zero)
}

fn unary(b: &Builder, n: &Node, function: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    quantized(b, n, function(real(b, n, 0)?)?, 3, n.input(0)?)
}

fn binary(b: &Builder, n: &Node, op: ScalarOp) -> Result<Value> {
    quantized(b, n, b.map(op, &[real(b, n, 0)?.into(), real(b, n, 3)?.into()])?, 6, n.input(0)?)
}

fn select(b: &Builder, n: &Node) -> Result<Value> {
    quantized(b, n, b.select(n.input(0)?, real(b, n, 1)?, real(b, n, 4)?)?, 7, n.input(1)?)
}

/// Here the result's scale and zero point come first. Parts are requantized before they are joined, so that bytes are
/// what moves.
fn concat(b: &Builder, n: &Node) -> Result<Value> {
    let first = n.input(2)?;
    let part = |index: usize| quantized(b, n, real(b, n, index)?, 0, first);
    let parts = (2..n.input_count()).step_by(3).map(part).collect::<Result<Vec<_>>>()?;
    b.concat(&parts, axis(n.attribute("axis")?, b.rank(first))?)
}

fn leaky_relu(b: &Builder, n: &Node) -> Result<Value> {
    let alpha = n.optional_attribute("alpha")?;
    unary(b, n, |x| Activation::named("LeakyRelu", ALL, |_| alpha)?.apply(b, x))
}

fn pool(b: &Builder, n: &Node, layer: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    unary(b, n, |x| Channels::First.unless_stated(n)?.around(b, x, layer))
}

fn global_average_pool(b: &Builder, n: &Node) -> Result<Value> {
    pool(b, n, |x| b.mean_keeping(x, &(2..b.rank(x)).collect::<Vec<_>>()))
}

fn mean(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    let listed: Vec<i64> = n.attribute("axes")?;
    let axes = if listed.is_empty() { (0..b.rank(x)).collect() } else { axes(&listed, b.rank(x))? };
    let mean = b.mean_keeping(x, &axes)?;
    if n.attribute("keepdims")? { Ok(mean) } else { without_axes(b, mean, &axes) }
}

/// The attribute `opset` is that of the Softmax which this replaced.
fn softmax(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    let axis = n.axis(x, -1)?;
    if n.attribute::<i64>("opset")? >= 13 { b.softmax(x, axis) } else { along_last_axes(b, x, axis, Builder::softmax) }
}
