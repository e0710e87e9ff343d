//! Operators on positions along an axis that mean the same in every format.

use crate::Status;
use crate::graph::{Builder, Order, ReduceOp, Result, ScalarOp, Value, ValueType, ensure};
use crate::size::Size;
use crate::tensor::ElementType::I64;

/// The first `k` entries of `x` along `axis` in this order, and their `i64` positions.
pub(super) fn top_k(b: &Builder, x: Value, axis: usize, order: Order, k: &Size) -> Result<[Value; 2]> {
    b.require(k, b.extent(x, axis)?, || format!("k is {k}, which is more than axis {axis} of {} holds", b.ty(x)))?;
    let indices = b.argsort_first(x, axis, order, k)?;
    Ok([b.gather(x, &b.indices_along(axis, indices)?)?, indices])
}

/// Whether each position along a new `axis` is the one that the `i64` `indices` name.
pub(super) fn one_hot(b: &Builder, indices: Value, axis: usize, depth: Size) -> Result<Value> {
    let mut shape = b.shape(indices);
    shape.insert(axis, depth);
    b.equal(b.unsqueeze(indices, axis)?, b.iota(&shape, axis)?)
}

/// `x` with the start of each sequence reversed. There is one of `lengths` for each entry along the axis `batch`.
pub(super) fn reverse_sequence(b: &Builder, x: Value, lengths: Value, batch: usize, time: usize) -> Result<Value> {
    let shape = b.shape(x);
    let lengths = checked_length(b, per_batch(b, lengths, batch, &shape)?, shape[time].clone())?;
    let step = b.iota(&shape, time)?;
    let source = b.select(b.less(step, lengths)?, b.sub(b.sub(lengths, 1)?, step)?, step)?;
    b.gather(x, &b.indices_along(time, source)?)
}

/// One integer for each entry along `axis`, as `i64` that broadcast to `shape`.
pub(super) fn per_batch(b: &Builder, numbers: Value, axis: usize, shape: &[Size]) -> Result<Value> {
    let ty = b.ty(numbers);
    let batches = &shape[axis];
    let why = || format!("it needs {batches} integers, one a batch, not {ty}");
    ensure!(ty.element.is_integer(), "{}", why());
    let numbers = b.conform(numbers, [batches.clone()], why)?;
    let mut column = vec![Size::from(1); shape.len()];
    column[axis] = batches.clone();
    b.reshape(b.cast(numbers, I64)?, &column)
}

/// `lengths`, in a run where each is from 0 to `most`.
pub(super) fn checked_length(b: &Builder, lengths: Value, most: Size) -> Result<Value> {
    b.check(b.equal(b.clamp(lengths, 0, most)?, lengths)?, Status::IndexOutOfRange, lengths)
}

/// Some positions along an axis.
pub(super) struct Selection {
    /// An `i64` vector, which is zero from `count` on.
    pub positions: Value,
    pub count: Value,
}

impl Selection {
    /// The positions, in row-major order, where `mask` is true.
    pub fn of(b: &Builder, mask: Value) -> Result<Self> {
        let mask = flattened(b, mask)?;
        let ones = b.cast(mask, I64)?;
        let length = b.extent(mask, 0)?;
        // What is not selected goes to a spare last slot.
        let slots = b.select(mask, b.sub(b.cumulate(ReduceOp::Sum, ones, 0)?, 1)?, &length)?;
        let empty = b.full(ValueType::new(I64, [&length + 1]), 0)?;
        let positions = b.scatter(None, empty, b.iota([length.clone()], 0)?, &[slots])?;
        let positions = b.slice(positions, 0, 0.into()..length)?;
        Ok(Self { positions, count: b.reduce(ReduceOp::Sum, ones, &[0])? })
    }
}

pub(super) fn flattened(b: &Builder, x: Value) -> Result<Value> {
    b.reshape(x, [b.ty(x).count()])
}

/// The coordinates of row-major `positions` in a tensor of this shape, with a row for each axis.
pub(super) fn coordinates(b: &Builder, positions: Value, shape: &[Size]) -> Result<Value> {
    let coordinate = |axis: usize| {
        let stride: Size = shape[axis + 1..].iter().product();
        b.unsqueeze(b.map(ScalarOp::Rem, &[b.div(positions, stride)?.into(), (&shape[axis]).into()])?, 0)
    };
    match shape.len() {
        0 => b.full(ValueType::new(I64, [0.into(), b.extent(positions, 0)?]), 0),
        rank => b.concat(&(0..rank).map(coordinate).collect::<Result<Vec<_>>>()?, 0),
    }
}
