//! Operators on positions along an axis that mean the same in every format.

use crate::Status;
use crate::graph::{Builder, Order, Result, Value, ensure};
use crate::size::Size;
use crate::tensor::ElementType;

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
    b.reshape(b.cast(numbers, ElementType::I64)?, &column)
}

/// `lengths`, in a run where each is from 0 to `most`.
pub(super) fn checked_length(b: &Builder, lengths: Value, most: Size) -> Result<Value> {
    b.check(b.equal(b.clamp(lengths, 0, most)?, lengths)?, Status::IndexOutOfRange, lengths)
}
