//! Normalizations, with the residual sum before them.

use super::super::normalization::{normalize_groups, scale_and_shift, spread_like, statistics};
use super::super::prelude::*;
use super::operands::{Channels, last_axis, per_feature, plus_bias};
use crate::graph::Normalization::{self, RootMeanSquare, Standard};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("GroupNorm", 1, |b, n| widened(b, n.input(0)?, |x| group_norm(b, n, x))),
    Operator::multiple("SkipGroupNorm", 1, skip_group_norm),
    Operator::multiple("SkipLayerNormalization", 1, |b, n| skip_norm(b, n, Standard, n.optional_input(3)?, 4)),
    Operator::multiple("SkipSimplifiedLayerNormalization", 1, |b, n| skip_norm(b, n, RootMeanSquare, None, 3)),
];

fn epsilon(n: &Node) -> Result<f64> {
    n.attribute_or("epsilon", 1e-12f32).map(f64::from)
}

/// Normalizes the widened `x` along its last axis, then scales it and perhaps shifts it.
pub(super) fn layer_norm(
    b: &Builder,
    n: &Node,
    kind: Normalization,
    x: Value,
    scale: Value,
    shift: Option<Value>,
) -> Result<Value> {
    let y = b.mul(b.normalize(kind, x, last_axis(b, x)?, epsilon(n)?)?, per_feature(b, scale, x)?)?;
    shift.map_or(Ok(y), |shift| b.add(y, per_feature(b, shift, x)?))
}

/// The input `bias` is added before the normalization, and `shift` after it.
fn skip_norm(b: &Builder, n: &Node, kind: Normalization, shift: Option<Value>, bias: usize) -> Result<Vec<Value>> {
    let element = b.element(n.input(0)?);
    let x = b.widen(n.input(0)?)?;
    // The bias comes first, since it belongs to a product that made `x`.
    let sum = b.add(plus_bias(b, n, x, bias)?, spread_like(b, n.input(1)?, x)?)?;
    let y = layer_norm(b, n, kind, sum, n.input(2)?, shift)?;
    let [mean, inverse] = statistics(b, kind, sum, last_axis(b, sum)?, epsilon(n)?)?;
    let float = |x: Value| b.cast(x, ElementType::F32);
    Ok(vec![b.narrow(y, element)?, float(mean)?, float(inverse)?, b.narrow(sum, element)?])
}

fn group_norm(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    let groups = n.attribute::<usize>("groups")?.into();
    let normalize = |x: Value| scale_and_shift(b, n, normalize_groups(b, n, x, &groups)?);
    let y = Channels::Last.unless_stated(n)?.around(b, x, normalize)?;
    match n.attribute("activation")? {
        0i64 => Ok(y),
        1 => b.mul(y, b.unary(ScalarOp::Sigmoid, y)?),
        other => bail!("activation is {other}, but must be 0 or 1"),
    }
}

fn skip_group_norm(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let is_last = matches!(Channels::Last.unless_stated(n)?, Channels::Last);
    ensure!(is_last, UnsupportedForm, "its channels must come last");
    let element = b.element(n.input(0)?);
    let x = b.widen(n.input(0)?)?;
    let skip = n.input(3)?;
    let skip = if b.rank(skip) == 2 { b.unsqueeze(b.unsqueeze(skip, 1)?, 1)? } else { skip };
    let sum = b.add(plus_bias(b, n, x, 4)?, spread_like(b, skip, x)?)?;
    Ok(vec![b.narrow(group_norm(b, n, sum)?, element)?, b.narrow(sum, element)?])
}
