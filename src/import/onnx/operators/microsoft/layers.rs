//! Products of floats with their neighbours in one node, and layers over images whose channels come last.

use super::super::convolution::conv;
use super::super::linear::gemm;
use super::super::named::{ALL, Activation};
use super::super::pooling::greatest_in_windows;
use super::super::prelude::*;
use super::operands::{Channels, last_axis, plus_bias};
use crate::import::common::gelu;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("FusedConv", 1, fused_conv),
    Operator::new("FusedGemm", 1, fused_gemm),
    Operator::new("FusedMatMul", 1, fused_matmul),
    Operator::new("GemmFastGelu", 1, gemm_fast_gelu),
    Operator::new("NhwcConv", 1, nhwc_conv),
    Operator::new("NhwcMaxPool", 1, |b, n| Channels::Last.around(b, n.input(0)?, |x| greatest_in_windows(b, n, x))),
    Operator::new("TransposeMatMul", 1, fused_matmul),
];

/// Applies the function that the attribute `activation` names, if there is one.
fn activated(b: &Builder, n: &Node, x: Value, parameters: [Option<f32>; 2]) -> Result<Value> {
    match n.attribute_or("activation", "")? {
        "" => Ok(x),
        name => Activation::named(name, ALL, |index| parameters[index])?.apply(b, x),
    }
}

/// The fourth input is added before the activation.
fn fused_conv(b: &Builder, n: &Node) -> Result<Value> {
    let parameters = n.attribute_or("activation_params", Vec::<f32>::new())?;
    let y = conv(b, n, n.input(0)?, n.input(1)?)?;
    let y = n.optional_input(3)?.map_or(Ok(y), |residual| b.add(y, b.broadcast(residual, b.shape(y))?))?;
    activated(b, n, y, [0, 1].map(|index| parameters.get(index).copied()))
}

fn fused_gemm(b: &Builder, n: &Node) -> Result<Value> {
    let second = n.optional_attribute("activation_beta")?.or(n.optional_attribute("activation_gamma")?);
    activated(b, n, gemm(b, n)?, [n.optional_attribute("activation_alpha")?, second])
}

fn fused_matmul(b: &Builder, n: &Node) -> Result<Value> {
    let left = factor(b, n, 0, ["transBatchA", "transA"])?;
    let right = factor(b, n, 1, ["transBatchB", "transB"])?;
    match n.attribute_or("alpha", 1.0f32)? {
        1.0 => b.matmul(left, right),
        alpha => widened(b, b.matmul(left, right)?, |y| b.mul(y, alpha)),
    }
}

/// An input, after the moves that two attributes ask for: its first axis to before the last, then those two swapped.
fn factor(b: &Builder, n: &Node, index: usize, [batch_inside, transposed]: [&str; 2]) -> Result<Value> {
    let mut x = n.input(index)?;
    // A vector has nothing to move.
    let rows = b.rank(x).checked_sub(2);
    if let (true, Some(rows)) = (n.attribute_or(batch_inside, false)?, rows) {
        x = b.move_axis(x, 0, rows)?;
    }
    match (n.attribute_or(transposed, false)?, rows) {
        (true, Some(rows)) => b.move_axis(x, rows, rows + 1),
        _ => Ok(x),
    }
}

fn gemm_fast_gelu(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, b.matmul(n.input(0)?, n.input(1)?)?, |y| gelu(b, plus_bias(b, n, y, 2)?, true))
}

/// The filter has its channels last too.
fn nhwc_conv(b: &Builder, n: &Node) -> Result<Value> {
    let filter = n.input(1)?;
    Channels::Last.around(b, n.input(0)?, |x| conv(b, n, x, b.move_axis(filter, last_axis(b, filter)?, 1)?))
}
