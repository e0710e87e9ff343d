//! The gates around linear attention and beside a mixture of experts.

use super::super::activation::softplus;
use super::super::normalization::spread_like;
use super::super::prelude::*;
use super::operands::{last_axis, per_feature, plus_bias};
use crate::graph::Normalization;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("GatedAdd", 1, gated_add).limits("No `gate_weight`"),
    Operator::new("GatedRMSNorm", 1, gated_rms_norm),
    Operator::multiple("LinearAttentionGate", 1, linear_attention_gate),
];

fn gated_add(b: &Builder, n: &Node) -> Result<Value> {
    b.add(n.input(0)?, b.mul(n.input(1)?, n.input(2)?)?)
}

/// The scale is as long as a head, and each head of a row is normalized by itself.
fn gated_rms_norm(b: &Builder, n: &Node) -> Result<Value> {
    let epsilon = n.attribute_or("epsilon", 1e-5f32)?;
    let scale = n.input(1)?;
    let depth = b.fixed(&b.extent(scale, 0)?)?;
    ensure!(depth > 0, "the scale must not be empty");
    widened(b, n.input(0)?, |x| {
        let last = last_axis(b, x)?;
        let shape = b.shape(x);
        let heads = b.reshape(x, [&shape[..last], &[shape[last].quotient(depth), depth.into()]].concat())?;
        let unit = b.normalize(Normalization::RootMeanSquare, heads, last + 1, epsilon.into())?;
        let y = b.reshape(b.mul(unit, per_feature(b, scale, unit)?)?, shape)?;
        let gate = spread_like(b, n.input(2)?, x)?;
        let sigmoid = b.unary(ScalarOp::Sigmoid, gate)?;
        let is_silu = n.choice("activation", &[("silu", true), ("swish", true), ("sigmoid", false)])?;
        b.mul(y, if is_silu { b.mul(gate, sigmoid)? } else { sigmoid })
    })
}

/// LinearAttention's decay and, from a fourth input, its rate.
fn linear_attention_gate(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let decay = |x: Value| b.mul(softplus(b, plus_bias(b, n, x, 1)?)?, per_feature(b, n.input(2)?, x)?);
    let rate = n.optional_input(3)?.map(|x| b.unary(ScalarOp::Sigmoid, x));
    std::iter::once(widened(b, n.input(0)?, decay)).chain(rate).collect()
}
