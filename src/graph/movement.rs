//! Builder methods that rearrange elements without computing on them.

use super::typing::{check_axis, infer};
use super::{Affine, Builder, GraphError, Op, Operand, Result, Value, View, ensure};

impl Builder {
    /// Reads `x` through `view`, which must stay inside it.
    pub fn view(&self, x: Value, view: View) -> Result<Value> {
        infer(&self.graph(), &Op::View(view.clone()), &[x])?;
        let view = view.canonical();
        let source = self.node(x);
        match (&source.op, &source.inputs[..]) {
            (Op::View(inner), &[x]) => self.view(x, view.after(inner)),
            _ if view == View::identity(&source.ty.shape).canonical() => Ok(x),
            _ => self.push(Op::View(view), &[x]),
        }
    }

    /// Reads `x` through `view`, with the scalar `fill` wherever the view leaves `x`.
    pub fn view_or(&self, x: Value, view: View, fill: impl Into<Operand>) -> Result<Value> {
        let fill = self.operand(fill.into(), self.element(x))?;
        infer(&self.graph(), &Op::View(view.clone()), &[x, fill])?;
        if view.stays_inside(&self.shape(x)) {
            return self.view(x, view);
        }
        self.push(Op::View(view.canonical()), &[x, fill])
    }

    /// The adjoint of reading a tensor of `shape` through `view`: each element of `x` is added where the view would
    /// have read it, or dropped if that is outside.
    pub fn unview(&self, x: Value, view: View, shape: &[usize]) -> Result<Value> {
        self.widened(Op::Unview { view: view.canonical(), shape: shape.to_vec() }, &[x])
    }

    /// The elements of `x`, in row-major order, under another shape.
    pub fn reshape(&self, x: Value, shape: &[usize]) -> Result<Value> {
        infer(&self.graph(), &Op::Reshape(shape.to_vec()), &[x])?;
        let source = self.node(x);
        match (&source.op, &source.inputs[..]) {
            _ if source.ty.shape == shape => Ok(x),
            (Op::Reshape(_), &[inner]) => self.reshape(inner, shape),
            (Op::View(view), &[inner]) if let Some(view) = view.reshaped(shape) => self.view(inner, view),
            _ if let Some(view) = View::squeezing(&source.ty.shape, shape) => self.view(x, view),
            _ => self.push(Op::Reshape(shape.to_vec()), &[x]),
        }
    }

    /// `x` with a new axis of extent 1 at `axis`.
    pub fn unsqueeze(&self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        ensure!(axis <= shape.len(), "cannot add axis {axis} to {}", self.ty(x));
        shape.insert(axis, 1);
        self.reshape(x, &shape)
    }

    /// `x` without `axis`, whose extent is 1.
    pub fn squeeze(&self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        ensure!(shape.get(axis) == Some(&1), "cannot remove axis {axis} of {}: its extent is not 1", self.ty(x));
        shape.remove(axis);
        self.reshape(x, &shape)
    }

    /// The tensor whose axis `i` is axis `order[i]` of `x`.
    pub fn transpose(&self, x: Value, order: &[usize]) -> Result<Value> {
        let ty = self.ty(x);
        let is_permutation = order.len() == ty.rank() && (0..ty.rank()).all(|axis| order.contains(&axis));
        ensure!(is_permutation, "{order:?} is not an order of the axes of {ty}");
        self.view(x, View::transposing(&ty.shape, order))
    }

    /// `x` with its axis `from` at position `to`, and the others in their order.
    pub fn move_axis(&self, x: Value, from: usize, to: usize) -> Result<Value> {
        check_axis(from.max(to), &self.ty(x))?;
        let mut order: Vec<usize> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(x, &order)
    }

    /// Repeats `x` to `shape` by NumPy's rule: axes align at the end, and those of extent 1 repeat.
    pub fn broadcast(&self, x: Value, shape: &[usize]) -> Result<Value> {
        let ty = self.ty(x);
        let fits = ty.rank() <= shape.len()
            && ty.shape.iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == to || from == 1);
        ensure!(fits, "cannot broadcast {ty} to {shape:?}");
        let coordinate = |axis: usize| match ty.shape[axis] {
            1 => Affine::constant(0, shape.len()),
            _ => Affine::axis(shape.len() - ty.rank() + axis, shape.len()),
        };
        self.view(x, View { shape: shape.to_vec(), coordinates: (0..ty.rank()).map(coordinate).collect() })
    }

    /// Lays the vector `x` along `axis` of `shape`, repeating it along the other axes.
    pub fn broadcast_along(&self, x: Value, axis: usize, shape: &[usize]) -> Result<Value> {
        ensure!(self.rank(x) == 1 && axis < shape.len(), "cannot lay {} along axis {axis} of {shape:?}", self.ty(x));
        let mut column = vec![1; shape.len() - axis];
        column[0] = self.shape(x)[0];
        self.broadcast(self.reshape(x, &column)?, shape)
    }

    /// The entries `range` of `x` along `axis`.
    pub fn slice(&self, x: Value, axis: usize, range: std::ops::Range<usize>) -> Result<Value> {
        self.strided_slice(x, axis, range.start, 1, range.len())
    }

    /// `count` entries of `x` along `axis`, from `start` in steps of `step`, which may be negative.
    pub fn strided_slice(&self, x: Value, axis: usize, start: usize, step: i64, count: usize) -> Result<Value> {
        check_axis(axis, &self.ty(x))?;
        let mut view = View::identity(&self.shape(x));
        view.shape[axis] = count;
        view.coordinates[axis].offset = start as i64;
        view.coordinates[axis].steps[axis] = step;
        self.view(x, view.canonical())
    }

    /// `x` in reverse order along `axis`.
    pub fn reverse(&self, x: Value, axis: usize) -> Result<Value> {
        let extent = self.shape(x).get(axis).copied().unwrap_or(0);
        self.strided_slice(x, axis, extent.saturating_sub(1), -1, extent)
    }

    /// Adds entries of the scalar `fill` before and after each axis. A negative amount removes entries.
    pub fn pad(&self, x: Value, padding: &[[i64; 2]], fill: impl Into<Operand>) -> Result<Value> {
        let ty = self.ty(x);
        ensure!(padding.len() == ty.rank(), "{ty} cannot take padding for {} axes", padding.len());
        let mut view = View::identity(&ty.shape);
        for (axis, &[before, after]) in padding.iter().enumerate() {
            let extent = usize::try_from(ty.shape[axis] as i128 + i128::from(before) + i128::from(after));
            view.shape[axis] = extent.map_err(|_| GraphError::Invalid(format!("cannot pad {ty} by {padding:?}")))?;
            view.coordinates[axis].offset = before.saturating_neg();
        }
        self.view_or(x, view, fill)
    }

    /// Joins tensors along `axis`.
    pub fn concat(&self, parts: &[Value], axis: usize) -> Result<Value> {
        infer(&self.graph(), &Op::Concat { axis }, parts)?;
        let filled: Vec<Value> = parts.iter().copied().filter(|&part| self.shape(part)[axis] > 0).collect();
        match filled[..] {
            [] => Ok(parts[0]),
            [only] => Ok(only),
            _ => self.push(Op::Concat { axis }, &filled),
        }
    }
}

/// The shape to which NumPy's rule repeats tensors of all these shapes.
pub(super) fn common_shape(shapes: &[Vec<usize>]) -> Result<Vec<usize>> {
    let mut common = vec![1; shapes.iter().map(Vec::len).max().unwrap_or(0)];
    for shape in shapes {
        for (total, &extent) in common.iter_mut().rev().zip(shape.iter().rev()).filter(|(_, extent)| **extent != 1) {
            ensure!(*total == 1 || *total == extent, "the shapes {shapes:?} do not broadcast together");
            *total = extent;
        }
    }
    Ok(common)
}
