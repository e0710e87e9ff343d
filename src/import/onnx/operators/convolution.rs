//! Convolutions.

use super::prelude::*;
use super::window::{check_fit, space, window};

pub(super) const OPERATORS: &[Operator] = &[Operator::new("Conv", 1, conv)];

fn conv(b: &Builder, n: &Node) -> Result<Value> {
    let y = convolve(b, n, b.widen(n.input(0)?)?, b.widen(n.input(1)?)?)?;
    let y = match n.optional_input(2)? {
        Some(bias) => b.add(y, b.broadcast_along(b.widen(bias)?, 1, &b.shape(y))?)?,
        None => y,
    };
    b.cast(y, b.element(n.input(0)?))
}

/// Convolves as the node's attributes say.
pub(super) fn convolve(b: &Builder, n: &Node, x: Value, filter: Value) -> Result<Value> {
    ensure!(b.rank(x) == b.rank(filter), "the filter {} does not fit the input {}", b.ty(filter), b.ty(x));
    let (space, taps) = (space(b, x)?, space(b, filter)?);
    let stated = n.attribute_or("kernel_shape", taps.clone())?;
    ensure!(stated == taps, "kernel_shape is {stated:?}, but the filter is {}", b.ty(filter));
    let window = window(n, &space, &taps)?;
    check_fit(&window, &space)?;
    b.conv(x, filter, &window, n.attribute_or("group", 1)?)
}
