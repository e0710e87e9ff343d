//! Builder methods that rearrange elements without computing on them.

use super::typing::{check_axis, infer};
use super::{Affine, Builder, Op, Operand, Result, Value, View, ensure};
use crate::size::{Shape, Size};

impl Builder {
    /// Reads `x` through `view`, which must stay inside it. Where open sizes decide that, a run in which it does not stops.
    pub fn view(&self, x: Value, view: View) -> Result<Value> {
        let result = self.viewed(x, view.clone())?;
        let why = || format!("a view without a fill reads outside {}", self.ty(x));
        view.excesses(&self.shape(x)).try_for_each(|excess| self.require(excess, 0, why))?;
        Ok(result)
    }

    pub(super) fn viewed(&self, x: Value, view: View) -> Result<Value> {
        infer(&self.graph(), &Op::View(view.clone()), &[x])?;
        let view = view.canonical();
        let source = self.node(x);
        match (&source.op, &source.inputs[..]) {
            // Only a run that stops would come to a view that is then known to leave its source.
            (Op::View(inner), &[x])
                if let whole = view.after(inner)
                    && whole.excesses(&self.shape(x)).all(|excess| excess.is_open()) =>
            {
                self.viewed(x, whole)
            }
            _ if view == View::identity(&source.ty.shape).canonical() => Ok(x),
            _ => self.push(Op::View(view), &[x]),
        }
    }

    /// Reads `x` through `view`, with the scalar `fill` wherever the view leaves `x`.
    pub fn view_or(&self, x: Value, view: View, fill: impl Into<Operand>) -> Result<Value> {
        let fill = self.operand(fill.into(), self.element(x))?;
        infer(&self.graph(), &Op::View(view.clone()), &[x, fill])?;
        if view.stays_inside(&self.shape(x)) {
            return self.viewed(x, view);
        }
        self.push(Op::View(view.canonical()), &[x, fill])
    }

    /// The adjoint of reading a tensor of `shape` through `view`: each element of `x` is added where the view would
    /// have read it, or dropped if that is outside.
    pub fn unview(&self, x: Value, view: View, shape: impl Into<Shape>) -> Result<Value> {
        self.widened(Op::Unview { view: view.canonical(), shape: shape.into() }, &[x])
    }

    /// The elements of `x`, in row-major order, under another shape.
    pub fn reshape(&self, x: Value, shape: impl Into<Shape>) -> Result<Value> {
        let (ty, shape) = (self.ty(x), shape.into());
        let result = self.reshaped(x, shape.clone())?;
        self.agree(ty.count(), shape.count(), || {
            format!("cannot reshape {ty} to {shape:?}: the numbers of elements differ")
        })?;
        Ok(result)
    }

    pub(super) fn reshaped(&self, x: Value, shape: Shape) -> Result<Value> {
        infer(&self.graph(), &Op::Reshape(shape.clone()), &[x])?;
        let source = self.node(x);
        let fits = |inner: Value| infer(&self.graph(), &Op::Reshape(shape.clone()), &[inner]).is_ok();
        let keeps_inside = |view: &View, inner: Value| view.excesses(&self.shape(inner)).all(|excess| excess.is_open());
        match (&source.op, &source.inputs[..]) {
            _ if source.ty.shape == shape => Ok(x),
            (Op::Reshape(_), &[inner]) if fits(inner) => self.reshaped(inner, shape),
            (Op::View(view), &[inner])
                if let Some(view) = view.reshaped(&shape)
                    && keeps_inside(&view, inner) =>
            {
                self.viewed(inner, view)
            }
            _ if let Some(view) = View::squeezing(&source.ty.shape, &shape) => self.viewed(x, view),
            _ => self.push(Op::Reshape(shape), &[x]),
        }
    }

    /// `x` with a new axis of extent 1 at `axis`.
    pub fn unsqueeze(&self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        ensure!(axis <= shape.len(), "cannot add axis {axis} to {}", self.ty(x));
        shape.insert(axis, 1.into());
        self.reshape(x, &shape)
    }

    /// `x` without `axis`, whose extent is 1.
    pub fn squeeze(&self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        let why = || format!("cannot remove axis {axis} of {}: its extent is not 1", self.ty(x));
        ensure!(axis < shape.len(), "{}", why());
        shape[axis] = 1.into();
        let x = self.conform(x, &shape, why)?;
        shape.remove(axis);
        self.reshape(x, shape)
    }

    /// The tensor whose axis `i` is axis `order[i]` of `x`.
    pub fn transpose(&self, x: Value, order: &[usize]) -> Result<Value> {
        let ty = self.ty(x);
        let is_permutation = order.len() == ty.rank() && (0..ty.rank()).all(|axis| order.contains(&axis));
        ensure!(is_permutation, "{order:?} is not an order of the axes of {ty}");
        self.viewed(x, View::transposing(&ty.shape, order))
    }

    /// `x` with its axis `from` at position `to`, and the others in their order.
    pub fn move_axis(&self, x: Value, from: usize, to: usize) -> Result<Value> {
        check_axis(from.max(to), &self.ty(x))?;
        let mut order: Vec<usize> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(x, &order)
    }

    /// Repeats `x` to `shape` by NumPy's rule: axes align at the end, and those of extent 1 repeat. An open extent never does.
    pub fn broadcast(&self, x: Value, shape: impl Into<Shape>) -> Result<Value> {
        let (ty, shape) = (self.ty(x), shape.into());
        let why = || format!("cannot broadcast {ty} to {shape:?}");
        ensure!(ty.rank() <= shape.len(), Misfit, "{}", why());
        let coordinate = |(axis, extent): (usize, &Size)| match shape.len() - ty.rank() + axis {
            _ if *extent == 1 => Ok(Affine::constant(0, shape.len())),
            to => self.agree(extent, &shape[to], why).map(|_| Affine::axis(to, shape.len())),
        };
        let coordinates = ty.shape.iter().enumerate().map(coordinate).collect::<Result<_>>()?;
        self.viewed(x, View { shape, coordinates })
    }

    /// Lays the vector `x` along `axis` of `shape`, repeating it along the other axes.
    pub fn broadcast_along(&self, x: Value, axis: usize, shape: impl Into<Shape>) -> Result<Value> {
        let shape = shape.into();
        ensure!(self.rank(x) == 1 && axis < shape.len(), "cannot lay {} along axis {axis} of {shape:?}", self.ty(x));
        let mut column = vec![Size::from(1); shape.len() - axis];
        column[0] = self.shape(x).remove(0);
        self.broadcast(self.reshape(x, &column)?, shape)
    }

    /// The entries `range` of `x` along `axis`.
    pub fn slice(&self, x: Value, axis: usize, range: std::ops::Range<impl Into<Size>>) -> Result<Value> {
        let (start, end) = (range.start.into(), range.end.into());
        self.strided_slice(x, axis, &start, 1, (end - &start).positive())
    }

    /// `count` entries of `x` along `axis`, from `start` in steps of `step`, which may be negative.
    pub fn strided_slice(
        &self,
        x: Value,
        axis: usize,
        start: impl Into<Size>,
        step: i64,
        count: impl Into<Size>,
    ) -> Result<Value> {
        check_axis(axis, &self.ty(x))?;
        let mut view = View::identity(self.shape(x));
        view.shape[axis] = count.into();
        view.coordinates[axis].offset = start.into();
        view.coordinates[axis].steps[axis] = step;
        self.view(x, view.canonical())
    }

    /// `x` with each entry along `axis` there `count` times in a row.
    pub(crate) fn repeat_each(&self, x: Value, axis: usize, count: usize) -> Result<Value> {
        let mut split = self.shape(x);
        let mut joined = self.shape(x);
        split.insert(axis + 1, count.into());
        let repeated = self.broadcast(self.unsqueeze(x, axis + 1)?, &split)?;
        joined[axis] = &joined[axis] * count;
        self.reshape(repeated, &joined)
    }

    /// `x` in reverse order along `axis`.
    pub fn reverse(&self, x: Value, axis: usize) -> Result<Value> {
        let extent = self.shape(x).get(axis).cloned().unwrap_or_default();
        self.strided_slice(x, axis, &extent - 1, -1, extent)
    }

    /// Adds entries of the scalar `fill` before and after each axis. A negative amount removes entries.
    pub fn pad(&self, x: Value, padding: &[[i64; 2]], fill: impl Into<Operand>) -> Result<Value> {
        self.pad_by(x, &padding.iter().map(|amounts| amounts.map(Size::from)).collect::<Vec<_>>(), fill)
    }

    /// The same, by amounts that may be open.
    pub fn pad_by(&self, x: Value, padding: &[[Size; 2]], fill: impl Into<Operand>) -> Result<Value> {
        let ty = self.ty(x);
        ensure!(padding.len() == ty.rank(), "{ty} cannot take padding for {} axes", padding.len());
        let mut view = View::identity(&ty.shape);
        for (axis, [before, after]) in padding.iter().enumerate() {
            let extent = before + after + &ty.shape[axis];
            self.require(0, &extent, || format!("cannot pad {ty} by {padding:?}"))?;
            view.shape[axis] = extent.positive();
            view.coordinates[axis].offset = -before;
        }
        self.view_or(x, view, fill)
    }

    /// Joins tensors along `axis`.
    pub fn concat(&self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts = self.alike_but_along(parts, axis)?;
        infer(&self.graph(), &Op::Concat { axis }, &parts)?;
        let filled: Vec<Value> = parts.iter().copied().filter(|&part| self.shape(part)[axis] != 0).collect();
        match filled[..] {
            [] => Ok(parts[0]),
            [only] => Ok(only),
            _ => self.push(Op::Concat { axis }, &filled),
        }
    }

    /// `parts` with the same sizes along every other axis, if open ones keep them from having those.
    fn alike_but_along(&self, parts: &[Value], axis: usize) -> Result<Vec<Value>> {
        let shapes: Vec<Shape> = parts.iter().map(|&part| self.shape(part)).collect();
        if !shapes.iter().any(Shape::is_open)
            || shapes.iter().any(|shape| shape.len() != shapes[0].len() || axis >= shape.len())
        {
            return Ok(parts.to_vec());
        }
        let why = || format!("cannot concatenate tensors of the shapes {shapes:?} along axis {axis}");
        let mut common = shapes[0].clone();
        for shape in &shapes[1..] {
            for other in (0..shape.len()).filter(|&other| other != axis) {
                common[other] = self.agree(&common[other], &shape[other], why)?;
            }
        }
        let conformed = |(&part, shape): (&Value, &Shape)| {
            common[axis] = shape[axis].clone();
            self.conform(part, &common, why)
        };
        parts.iter().zip(&shapes).map(conformed).collect()
    }

    /// The shape to which NumPy's rule repeats tensors of all these shapes.
    pub(crate) fn common_shape(&self, shapes: &[Shape]) -> Result<Shape> {
        let mut common = vec![Size::from(1); shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
        let why = || format!("the shapes {shapes:?} do not broadcast together");
        for shape in shapes {
            for (total, extent) in common.iter_mut().rev().zip(shape.iter().rev()).filter(|(_, extent)| **extent != 1) {
                *total = if *total == 1 { extent.clone() } else { self.agree(&*total, extent, why)? };
            }
        }
        Ok(common.into())
    }
}
