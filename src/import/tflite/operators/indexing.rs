//! Operators that find, mark or rearrange positions along an axis.

use super::arguments::{axis, scalar, sizes};
use super::prelude::*;
use crate::graph::Order;
use crate::import::indexing::{self, Selection};
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("BUCKETIZE", 1, bucketize),
    Operator::new("MATRIX_DIAG", 1, |b, n| with_diagonal(b, n.input(0)?, None)),
    Operator::new("MATRIX_SET_DIAG", 1, |b, n| with_diagonal(b, n.input(1)?, Some(n.input(0)?))),
    Operator::new("ONE_HOT", 1, one_hot),
    Operator::new("REVERSE_SEQUENCE", 1, reverse_sequence),
    Operator::multiple("TOPK_V2", 3, top_k),
    Operator::new("WHERE", 2, non_zero).limits("The data decides the [size](sizes.md) of the result"),
];

/// How many of the boundaries each element has reached.
fn bucketize(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let boundaries = n.options(|table| table.numbers::<f32>(0))?.unwrap_or_default();
    ensure!(boundaries.is_sorted(), "its boundaries must be in ascending order");
    let element = if b.element(x) == F64 { F64 } else { F32 };
    let boundaries = b.cast(b.constant(Tensor::vector(&boundaries))?, element)?;
    let is_below = b.less(b.unsqueeze(b.cast(x, element)?, b.rank(x))?, boundaries)?;
    b.reduce(ReduceOp::Sum, b.cast(b.unary(ScalarOp::Not, is_below)?, I32)?, &[b.rank(x)])
}

/// `matrices`, or else square ones of zeros, with the rows of `diagonals` on their diagonals.
fn with_diagonal(b: &Builder, diagonals: Value, matrices: Option<Value>) -> Result<Value> {
    let last = axis(-1, b.rank(diagonals))?;
    let square = [&b.shape(diagonals)[..], &[b.extent(diagonals, last)?]].concat();
    let matrices = matrices.map_or_else(|| b.full(ValueType::new(b.element(diagonals), square), 0), Ok)?;
    let shape = b.shape(matrices);
    let why = || format!("the diagonals {} do not fit {}", b.ty(diagonals), b.ty(matrices));
    let [batch @ .., rows, columns] = &shape[..] else { bail!("{}", why()) };
    let diagonals = b.conform(diagonals, [batch, &[Size::min(rows, columns)]].concat(), why)?;
    let row = b.iota(&shape, last)?;
    let places = (0..=last).map(|axis| b.iota(&shape, axis)).collect::<Result<Vec<_>>>()?;
    b.select(b.equal(row, b.iota(&shape, last + 1)?)?, b.gather(diagonals, &places)?, matrices)
}

/// A row of coordinates for each element that is not zero.
fn non_zero(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let Selection { positions, count } = Selection::of(b, b.cast(x, Bool)?)?;
    let found = b.slice(positions, 0, 0.into()..n.size_within(count, b.ty(x).count().most())?.positive())?;
    b.transpose(indexing::coordinates(b, found, &b.shape(x))?, &[1, 0])
}

/// An index that is negative or too large marks nothing.
fn one_hot(b: &Builder, n: &Node) -> Result<Value> {
    let indices = n.input(0)?;
    ensure!(b.element(indices).is_integer(), "indices must be integers, not {}", b.ty(indices));
    let [depth] = &sizes(b, n, 1)?[..] else { bail!("its depth must be one number") };
    let axis = axis(n.option(0, 0i32)?, b.rank(indices) + 1)?;
    let value = |index: usize| scalar(b, n, index, n.output_element()?);
    b.select(indexing::one_hot(b, b.cast(indices, I64)?, axis, depth.clone())?, value(2)?, value(3)?)
}

fn reverse_sequence(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let time = axis(n.option(0, 0i32)?, b.rank(x))?;
    let batch = axis(n.option(1, 0i32)?, b.rank(x))?;
    ensure!(time != batch, "its batch and its sequences must lie along different axes");
    indexing::reverse_sequence(b, x, n.input(1)?, batch, time)
}

fn top_k(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let last = axis(-1, b.rank(x))?;
    let extent = b.extent(x, last)?;
    let k = scalar(b, n, 1, if b.element(n.input(1)?) == I16 { I16 } else { I32 })?;
    let k = n.known_size(k)?.map_or_else(|| n.size_within(k, extent.most() + 1), Ok)?;
    b.require(0, &k, || format!("k is {k}, which is negative"))?;
    let [values, positions] = indexing::top_k(b, x, last, Order::Descending, &k.positive())?;
    let element = n.output_info(1)?.element()?;
    ensure!(element != I16 || extent.most() <= 1 << 15, "i16 cannot hold the positions among {extent} entries");
    Ok(vec![values, b.cast(positions, element)?])
}
