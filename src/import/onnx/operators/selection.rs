//! Operators whose results have a size that depends on the data.
//!
//! Each finds its entries in room for the worst case, and their count becomes a size.

use super::prelude::*;
use super::region::precomputed;
use crate::Status;
use crate::graph::{Iteration, Order};
use crate::import::indexing::{Selection, coordinates, flattened};
use crate::tensor::ElementType::{Bool, I64};

pub(super) const COUNTED: &str = "The data decides the [size](sizes.md) of the result";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Compress", 9, compress).limits(COUNTED),
    Operator::new("NonZero", 9, non_zero).limits(COUNTED),
    Operator::multiple("Unique", 11, unique).limits(COUNTED),
];

/// The entries of a vector that has one for each position of `selection`, up to its count.
fn counted(b: &Builder, n: &Node, selection: &Selection, vector: Value) -> Result<Value> {
    b.slice(vector, 0, 0.into()..n.count(selection.count, b.extent(vector, 0)?.room())?)
}

/// The positions that have a meaning.
fn found(b: &Builder, n: &Node, selection: &Selection) -> Result<Value> {
    counted(b, n, selection, selection.positions)
}

/// The first input with the axis to select along. Without the attribute, that is all its elements in one row.
fn input_and_axis(b: &Builder, n: &Node) -> Result<(Value, usize)> {
    let x = n.input(0)?;
    match n.optional_attribute("axis")? {
        Some(number) => Ok((x, axis(number, b.rank(x))?)),
        None => Ok((flattened(b, x)?, 0)),
    }
}

fn non_zero(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    coordinates(b, found(b, n, &Selection::of(b, b.cast(x, Bool)?)?)?, &b.shape(x))
}

fn compress(b: &Builder, n: &Node) -> Result<Value> {
    let (x, axis) = input_and_axis(b, n)?;
    let condition = n.input(1)?;
    let ty = b.ty(condition);
    ensure!(ty.element == Bool && ty.rank() == 1, "its condition must be a vector of bool, not {ty}");
    let length = ty.count();
    let shared = length.min(b.extent(x, axis)?);
    let mut mask = b.strided_slice(condition, 0, 0, 1, &shared)?;
    if shared != length {
        let excess = b.slice(condition, 0, shared..length)?;
        mask = b.check(b.unary(ScalarOp::Not, excess)?, Status::IndexOutOfRange, mask)?;
    }
    b.take(x, axis, found(b, n, &Selection::of(b, mask)?)?)
}

fn unique(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, axis) = input_and_axis(b, n)?;
    let length = b.extent(x, axis)?;
    let is_sorted = n.attribute_or("sorted", true)?;
    let zeros = b.full(ValueType::new(I64, [length.clone()]), 0)?;
    if length == 0 {
        return Ok(vec![x, zeros, zeros, zeros]);
    }
    let rows = b.move_axis(x, axis, 0)?;
    let rows = b.reshape(rows, [length, b.shape(rows)[1..].iter().product()])?;
    let order = precomputed(b, &[rows], lexical_order(b, rows)?)?;
    let starts = run_starts(b, b.take(rows, 0, order)?)?;
    let ranks = |mask| b.sub(b.cumulate(ReduceOp::Sum, b.cast(mask, I64)?, 0)?, 1);
    let unsorted = |x| b.scatter(None, b.full(b.ty(x), 0)?, x, &[order]);

    // The sort is stable, so each run of equal rows starts with the one that came first.
    let runs = Selection::of(b, starts)?;
    let mut firsts = Selection { positions: b.take(order, 0, runs.positions)?, count: runs.count };
    let mut inverse = unsorted(ranks(starts)?)?;
    if !is_sorted {
        let is_first = unsorted(starts)?;
        inverse = b.take(ranks(is_first)?, 0, b.take(firsts.positions, 0, inverse)?)?;
        firsts = Selection::of(b, is_first)?;
    }
    let counts = b.scatter(Some(ReduceOp::Sum), zeros, b.full(b.ty(zeros), 1)?, &[inverse])?;
    let places = found(b, n, &firsts)?;
    Ok(vec![b.take(x, axis, places)?, places, inverse, counted(b, n, &firsts, counts)?])
}

/// The positions that sort the rows of a matrix: one stable sort for each column, from the last.
fn lexical_order(b: &Builder, rows: Value) -> Result<Value> {
    let length = b.extent(rows, 0)?;
    let width = b.extent(rows, 1)?;
    let unmoved = b.iota([length], 0)?;
    let always = b.scalar(Bool, true)?;
    let pass = |pass: Value, order: &[Value]| -> Result<Iteration> {
        let keys = b.gather(rows, &[order[0], b.sub(&width - 1, pass)?])?;
        let order = b.take(order[0], 0, b.argsort(keys, 0, Order::Ascending)?)?;
        Ok(Iteration { proceed: always, carried: vec![order], stacked: Vec::new() })
    };
    match width.fixed() {
        Some(0) => Ok(unmoved),
        Some(1) => b.argsort(b.squeeze(rows, 1)?, 0, Order::Ascending),
        _ => Ok(b.repeat(&width, always, &[unmoved], pass)?[0]),
    }
}

/// Whether each row differs from the one before it. All NaNs count as one value.
fn run_starts(b: &Builder, rows: Value) -> Result<Value> {
    let length = b.extent(rows, 0)?;
    let before = b.slice(rows, 0, 0.into()..&length - 1)?;
    let after = b.slice(rows, 0, 1.into()..length.clone())?;
    let has_number = b.or(b.equal(before, before)?, b.equal(after, after)?)?;
    let differs = b.and(b.unary(ScalarOp::Not, b.equal(before, after)?)?, has_number)?;
    b.slice(b.pad(b.reduce(ReduceOp::Max, differs, &[1])?, &[[1, 0]], true)?, 0, 0.into()..length)
}

#[cfg(test)]
mod tests {
    use crate::Tensor;
    use crate::import::onnx::testing::*;

    #[test]
    fn a_count_that_is_known_gives_a_plain_tensor() {
        let model = TestModel::new(13).input("x", counting(&[3])).initializer("c", Tensor::vector(&[false, true]));
        let outputs = model.node("Compress", &["x", "c"], &["y"]).output("y").try_run().unwrap();
        assert_eq!(outputs, [floats(&[1], &[1.0])]);
    }

    #[test]
    fn constant_rows_are_made_unique_during_import() {
        let model = TestModel::new(13).initializer("x", tensor(&[3, 2], &[2, 1, 1, 5, 2, 1]));
        let outputs = model.node("Unique", &["x"], &["y"]).with("axis", 0).output("y").try_run().unwrap();
        assert_eq!(outputs, [tensor(&[2, 2], &[1, 5, 2, 1])]);
    }

    #[test]
    fn nan_is_not_zero_and_negative_zero_is() {
        let model = TestModel::new(13).initializer("x", floats(&[3], &[-0.0, f32::NAN, 0.5]));
        assert_eq!(model.node("NonZero", &["x"], &["y"]).value("y"), tensor(&[1, 2], &[1i64, 2]));
    }
}
