//! Operators that ONNX Runtime had before ONNX did, or for more types.

use super::super::FAMILIES;
use super::super::prelude::*;
use super::operands::require_defaults;
use crate::import::onnx::scope::Binding;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::general("CausalConvWithState", 1, causal_convolution)
        .limits("One axis, channels first, no dilation, no `state_window`"),
    Operator::general("DequantizeLinear", 1, |b, n| standard(b, n, "DequantizeLinear")),
    Operator::new("ExpandDims", 1, expand_dims),
    Operator::general("GatherND", 1, |b, n| standard(b, n, "GatherND")),
    Operator::general("GridSample", 1, |b, n| standard(b, n, "GridSample")),
    Operator::general("LinearAttention", 1, linear_attention)
        .limits("No `state_window`, and no fewer query heads than key heads"),
    Operator::general("QuantizeLinear", 1, |b, n| standard(b, n, "QuantizeLinear")),
    Operator::general("Range", 1, |b, n| standard(b, n, "Range")).limits("With its third input"),
    Operator::general("Trilu", 1, |b, n| standard(b, n, "Trilu")),
];

/// What the operator of this name in the default domain gives, in its first version.
fn standard(b: &Builder, n: &Node, name: &str) -> Result<Vec<Binding>> {
    FAMILIES.iter().copied().flatten().find(|row| row.name == name).expect("it is in the table").import(b, n)
}

fn causal_convolution(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    require_defaults(n, &[("ndim", 1), ("channels_last", 0), ("dilation", 1), ("state_window", 0)])?;
    standard(b, n, "CausalConvWithState")
}

fn linear_attention(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    require_defaults(n, &[("state_window", 0)])?;
    standard(b, n, "LinearAttention")
}

fn expand_dims(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.unsqueeze(x, axis(n.scalar(1)?.to_i64(), b.rank(x) + 1)?)
}
