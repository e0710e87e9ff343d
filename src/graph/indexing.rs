//! Builder methods for indices that are data: gathers, scatters, sorts and their checks.

use castnet_runtime_stub::abi::Status;

use super::{Builder, Op, Order, ReduceOp, Result, Value, ensure};
use crate::size::{Shape, Size};
use crate::tensor::ElementType;

impl Builder {
    /// The `i64` tensor of this shape that holds each element's own coordinate along `axis`.
    pub fn iota(&self, shape: impl Into<Shape>, axis: usize) -> Result<Value> {
        let shape = shape.into();
        ensure!(axis < shape.len(), "{shape:?} has no axis {axis}");
        self.broadcast_along(self.push(Op::Iota(shape[axis].clone()), &[])?, axis, shape)
    }

    /// `data[indices[0], indices[1], ..]`, for `i64` indices that broadcast together.
    ///
    /// An index outside its axis is clamped; [`Builder::checked_index`] makes it an error instead.
    pub fn gather(&self, data: Value, indices: &[Value]) -> Result<Value> {
        let result = self.push(Op::Gather, &[vec![data], self.broadcast_together(indices)?].concat())?;
        self.require_elements(data, result)?;
        Ok(result)
    }

    /// Stops a run in which `data` has no element for an index to be clamped to, and `indexed` has some.
    fn require_elements(&self, data: Value, indexed: Value) -> Result<()> {
        let why = || format!("cannot index {}, which has no elements", self.ty(data));
        let indices = self.shape(indexed);
        let lacking = |extent: &Size| {
            indices.iter().filter(|count| count.least() <= 0).fold(-extent + 1, |lack, count| lack.min(count))
        };
        let shape = self.shape(data);
        let mut risky = shape.iter().filter(|extent| extent.least() <= 0 && !indices.contains(extent));
        risky.try_for_each(|extent| self.require_with(Status::IndexOutOfRange, lacking(extent), 0, why))
    }

    /// `data` after `data[indices[0], indices[1], ..]` has been combined with each of `updates` in row-major order, or
    /// without `op` replaced by it. The indices are as for [`Builder::gather`], and broadcast to `updates`.
    pub fn scatter(&self, op: Option<ReduceOp>, data: Value, updates: Value, indices: &[Value]) -> Result<Value> {
        let mut inputs = vec![data, updates];
        for &index in indices {
            inputs.push(self.broadcast(index, self.shape(updates))?);
        }
        self.require_elements(data, updates)?;
        if op.is_some() { self.widened(Op::Scatter(op), &inputs) } else { self.push(Op::Scatter(op), &inputs) }
    }

    /// The entries of `data` along `axis` that `indices` lists. The axes of `indices` take the place of `axis`.
    pub fn take(&self, data: Value, axis: usize, indices: Value) -> Result<Value> {
        self.extent(data, axis)?;
        let source = self.shape(data);
        let listed = self.shape(indices);
        let shape = [&source[..axis], &listed, &source[axis + 1..]].concat();
        let index = |from: usize| match from.cmp(&axis) {
            std::cmp::Ordering::Less => self.iota(&shape, from),
            std::cmp::Ordering::Equal => {
                self.reshape(indices, [&listed[..], &vec![1.into(); source.len() - axis - 1]].concat())
            }
            std::cmp::Ordering::Greater => self.iota(&shape, from + listed.len() - 1),
        };
        self.gather(data, &(0..source.len()).map(index).collect::<Result<Vec<_>>>()?)
    }

    /// The indices for [`Builder::gather`] or [`Builder::scatter`] that are `indices` along `axis`, and each
    /// element's own coordinate along the other axes.
    pub fn indices_along(&self, axis: usize, indices: Value) -> Result<Vec<Value>> {
        self.extent(indices, axis)?;
        let shape = self.shape(indices);
        (0..shape.len()).map(|other| if other == axis { Ok(indices) } else { self.iota(&shape, other) }).collect()
    }

    /// Integer `indices` into an axis of this extent, as `i64`, with negative ones counting from the end. A run in
    /// which one is out of range stops with [`Status::IndexOutOfRange`].
    pub fn checked_index(&self, indices: Value, extent: impl Into<Size>) -> Result<Value> {
        ensure!(self.element(indices).is_integer(), "indices must be integers, not {}", self.ty(indices));
        let indices = self.cast(indices, ElementType::I64)?;
        let extent = extent.into();
        let indices = self.select(self.less(indices, 0)?, self.add(indices, &extent)?, indices)?;
        self.check(
            self.and(self.less_equal(0, indices)?, self.less(indices, extent)?)?,
            Status::IndexOutOfRange,
            indices,
        )
    }

    /// `x`, in a run where every element of `ok` is true. Any other run that needs the result stops with `status`.
    pub fn check(&self, ok: Value, status: Status, x: Value) -> Result<Value> {
        let all = self.reduce(ReduceOp::Min, ok, &(0..self.rank(ok)).collect::<Vec<_>>())?;
        self.push(Op::Check(status), &[all, x])
    }

    /// The `i64` positions that sort `x` along `axis`. The sort is stable, and NaN is the greatest value.
    pub fn argsort(&self, x: Value, axis: usize, order: Order) -> Result<Value> {
        self.argsort_first(x, axis, order, self.extent(x, axis)?)
    }

    /// The first `count` positions of [`Builder::argsort`]. A few cost little more than a pass over `x`.
    pub fn argsort_first(&self, x: Value, axis: usize, order: Order, count: impl Into<Size>) -> Result<Value> {
        let count = count.into();
        self.require(&count, self.extent(x, axis)?, || {
            format!("axis {axis} of {} does not have {count} entries to sort", self.ty(x))
        })?;
        self.push(Op::Sort { axis, order, count }, &[self.widen(x)?])
    }
}
