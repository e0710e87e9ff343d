//! Operators that add, remove, reorder or repeat axes, and those that turn shapes into tensors and back.

use super::arguments::{axes, axis_input, sizes};
use super::prelude::*;
use crate::import::common;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("BROADCAST_ARGS", 1, broadcast_args),
    Operator::new("BROADCAST_TO", 5, |b, n| b.broadcast(n.input(0)?, &sizes(n, 1)?)),
    Operator::new("DENSIFY", 1, |_, n| n.input(0)),
    Operator::new("EXPAND_DIMS", 1, expand_dims),
    Operator::new("FILL", 5, |b, n| b.broadcast(b.reshape(n.input(1)?, &[])?, &sizes(n, 0)?)),
    Operator::new("REVERSE_V2", 4, reverse),
    Operator::new("SHAPE", 1, shape),
    Operator::new("SQUEEZE", 2, squeeze),
    Operator::new("TILE", 3, tile),
    Operator::new("TRANSPOSE", 9, transpose),
    Operator::new("ZEROS_LIKE", 1, |b, n| b.full(&b.ty(n.input(0)?), 0)),
];

fn broadcast_args(b: &Builder, n: &Node) -> Result<Value> {
    let shapes = [n.input(0)?, n.input(1)?];
    let rank = b.extent(shapes[0], 0)?.max(b.extent(shapes[1], 0)?);
    let [x, y] = shapes.map(|shape| b.pad(shape, &[[(rank - b.shape(shape)[0]) as i64, 0]], 1));
    let x = x?;
    let y = y?;
    let common = b.select(b.equal(x, 1)?, y, x)?;
    b.check(b.or(b.equal(y, 1)?, b.equal(y, common)?)?, crate::Status::InvalidValue, common)
}

fn expand_dims(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.unsqueeze(x, axis_input(n, 1, b.rank(x) + 1)?)
}

fn reverse(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let listed = axes(&n.ints(1)?, b.rank(x))?;
    (0..b.rank(x)).filter(|axis| listed.contains(axis)).try_fold(x, |x, axis| b.reverse(x, axis))
}

fn shape(b: &Builder, n: &Node) -> Result<Value> {
    let extents: Vec<i64> = b.shape(n.input(0)?).into_iter().map(|extent| extent as i64).collect();
    b.cast(b.constant(Tensor::vector(&extents))?, n.output_element()?)
}

fn squeeze(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x);
    let listed = axes(&n.ints_option(0)?, b.rank(x))?;
    let goes = |axis: &usize| if listed.is_empty() { shape[*axis] == 1 } else { listed.contains(axis) };
    (0..shape.len()).rev().filter(goes).try_fold(x, |x, axis| b.squeeze(x, axis))
}

fn tile(b: &Builder, n: &Node) -> Result<Value> {
    common::tile(b, n.input(0)?, &sizes(n, 1)?)
}

fn transpose(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.transpose(x, &axes(&n.ints(1)?, b.rank(x))?)
}
