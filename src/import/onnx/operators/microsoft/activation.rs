//! Activation functions, most with a bias before them.

use super::super::activation::along_last_axes;
use super::super::indexing::cut;
use super::super::prelude::*;
use super::operands::{last_axis, plus_bias};
use crate::import::common::gelu;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("BiasAdd", 1, |b, n| biased(b, n, |x| b.add(x, b.widen(n.input(2)?)?))),
    Operator::new("BiasGelu", 1, |b, n| biased(b, n, |x| gelu(b, x, false))),
    Operator::new("BiasSoftmax", 1, bias_softmax),
    Operator::new("BiasSplitGelu", 1, |b, n| biased(b, n, |x| gated_by_second_half(b, x))),
    Operator::new("FastGelu", 1, |b, n| biased(b, n, |x| gelu(b, x, true))),
    Operator::new("Gelu", 1, |b, n| widened(b, n.input(0)?, |x| gelu(b, x, false))),
    Operator::new("QuickGelu", 1, quick_gelu),
];

/// A function of the first input plus the second.
fn biased(b: &Builder, n: &Node, function: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    widened(b, n.input(0)?, |x| function(plus_bias(b, n, x, 1)?))
}

fn quick_gelu(b: &Builder, n: &Node) -> Result<Value> {
    let alpha = n.attribute_or("alpha", 1.702f32)?;
    // Language models write SiLU this way.
    widened(b, n.input(0)?, |x| b.mul(x, b.unary(ScalarOp::Sigmoid, if alpha == 1.0 { x } else { b.mul(x, alpha)? })?))
}

fn gated_by_second_half(b: &Builder, x: Value) -> Result<Value> {
    let last = last_axis(b, x)?;
    let half = b.extent(x, last)?.quotient(2);
    let halves = cut(b, x, last, &[half.clone(), half])?;
    b.mul(halves[0], gelu(b, halves[1], false)?)
}

fn bias_softmax(b: &Builder, n: &Node) -> Result<Value> {
    // It only tells a kernel which axes of the bias have extent 1.
    n.ignore_attributes(&["is_inner_broadcast"]);
    widened(b, n.input(0)?, |x| {
        let scores = b.add(x, b.broadcast(b.widen(n.input(1)?)?, b.shape(x))?)?;
        along_last_axes(b, scores, n.axis(x, 1)?, Builder::softmax)
    })
}
