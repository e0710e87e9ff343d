//! Operators that read or write at indices which are data.

use super::arguments::{axis, sizes};
use super::prelude::*;
use crate::import::common::below;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("EMBEDDING_LOOKUP", 6, embedding_lookup),
    Operator::new("GATHER", 8, gather),
    Operator::new("GATHER_ND", 6, gather_nd),
    Operator::new("SCATTER_ND", 1, scatter_nd),
];

/// Only the rows that are read become floats.
fn embedding_lookup(b: &Builder, n: &Node) -> Result<Value> {
    let table = n.input(1)?;
    let numbers = below(b, n.input(0)?, b.extent(table, 0)?)?;
    let rows = |table: Value| b.take(table, 0, numbers);
    let element = n.output_element()?;
    if b.element(table) == element {
        return rows(table);
    }
    ensure!(b.element(table).size() == 1 && element.is_float(), "it cannot read {element} from {}", b.ty(table));
    ensure!(n.input_info(1)?.zero_points.iter().all(|&zero| zero == 0), "a quantized table must have the zero point 0");
    b.cast(rows(n.real_rows(1)?)?, element)
}

fn gather(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let indices = n.input(1)?;
    let source = b.shape(x);
    let mut listed = b.shape(indices);
    let along = axis(n.option(0, 0i32)?, source.len())?;
    let stated = n.option(1, 0i32)?;
    let batch = if stated < 0 { axis(stated, listed.len())? } else { stated as usize };
    let why = || format!("the indices {} do not fit {} with {batch} batch axes", b.ty(indices), b.ty(x));
    ensure!(batch <= along.min(listed.len()), "{}", why());
    listed[..batch].clone_from_slice(&source[..batch]);
    let indices = b.conform(indices, &listed, why)?;
    let shape = [&source[..along], &listed[batch..], &source[along + 1..]].concat();
    let spread =
        [&listed[..batch], &vec![1.into(); along - batch], &listed[batch..], &vec![1.into(); source.len() - along - 1]];
    let coordinate = |from: usize| match from.cmp(&along) {
        std::cmp::Ordering::Less => b.iota(&shape, from),
        std::cmp::Ordering::Equal => b.reshape(below(b, indices, &source[along])?, spread.concat()),
        std::cmp::Ordering::Greater => b.iota(&shape, from + listed.len() - batch - 1),
    };
    b.gather(x, &(0..source.len()).map(coordinate).collect::<Result<Vec<_>>>()?)
}

fn gather_nd(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.gather(x, &coordinates(b, x, n.input(1)?)?)
}

/// Updates of one place add up.
fn scatter_nd(b: &Builder, n: &Node) -> Result<Value> {
    let updates = n.input(1)?;
    let element = b.element(updates);
    let zeros = b.full(ValueType::new(element, sizes(b, n, 2)?), 0)?;
    let places = b.broadcast_together(&coordinates(b, zeros, n.input(0)?)?)?;
    let shape = b.shape(places[0]);
    let updates = b.conform(updates, &shape, || format!("its updates {} must be {shape:?}", b.ty(updates)))?;
    b.scatter(Some(if element == ElementType::Bool { ReduceOp::Max } else { ReduceOp::Sum }), zeros, updates, &places)
}

/// The places in `x` of the slices that the rows of `tuples` name.
fn coordinates(b: &Builder, x: Value, tuples: Value) -> Result<Vec<Value>> {
    let source = b.shape(x);
    let listed = b.shape(tuples);
    let width = listed.last().map_or(Ok(0), |width| b.fixed(width))?;
    ensure!((1..=source.len()).contains(&width), "the indices {} do not fit {}", b.ty(tuples), b.ty(x));
    let rows = &listed[..listed.len() - 1];
    let shape = [rows, &source[width..]].concat();
    let spread = [rows, &vec![1.into(); source.len() - width]].concat();
    let coordinate = |axis: usize| match axis.checked_sub(width) {
        None => b.reshape(below(b, b.slice(tuples, rows.len(), axis..axis + 1)?, &source[axis])?, &spread),
        Some(inner) => b.iota(&shape, rows.len() + inner),
    };
    (0..source.len()).map(coordinate).collect()
}
