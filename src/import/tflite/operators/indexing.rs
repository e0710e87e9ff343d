//! Operators that find, mark or rearrange positions along an axis.

use super::arguments::{axis, scalar, sizes};
use super::prelude::*;
use crate::graph::Order;
use crate::import::indexing;
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ONE_HOT", 1, one_hot),
    Operator::new("REVERSE_SEQUENCE", 1, reverse_sequence),
    Operator::multiple("TOPK_V2", 3, top_k),
];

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
