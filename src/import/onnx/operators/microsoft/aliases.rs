//! Operators that ONNX Runtime had before ONNX did, or for more types.

use super::super::FAMILIES;
use super::super::prelude::*;
use crate::import::onnx::scope::Binding;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::general("DequantizeLinear", 1, |b, n| standard(b, n, "DequantizeLinear")),
    Operator::new("ExpandDims", 1, expand_dims),
    Operator::general("GatherND", 1, |b, n| standard(b, n, "GatherND")),
    Operator::general("GridSample", 1, |b, n| standard(b, n, "GridSample")),
    Operator::general("QuantizeLinear", 1, |b, n| standard(b, n, "QuantizeLinear")),
    Operator::general("Range", 1, |b, n| standard(b, n, "Range")).limits("With its third input"),
    Operator::general("Trilu", 1, |b, n| standard(b, n, "Trilu")),
];

/// What the operator of this name in the default domain gives, in its first version.
fn standard(b: &Builder, n: &Node, name: &str) -> Result<Vec<Binding>> {
    FAMILIES.iter().copied().flatten().find(|row| row.name == name).expect("it is in the table").import(b, n)
}

fn expand_dims(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.unsqueeze(x, axis(n.scalar(1)?.to_i64(), b.rank(x) + 1)?)
}
