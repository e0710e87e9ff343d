//! The gradients of what combines elements: reductions, scatters, running totals, pools and the row composites.
//!
//! No rule divides by an element that may be zero. Equal extremes share a cotangent, except in a pool, where the first
//! takes it, and in a running extreme, where the last does. Those are PyTorch's choices.

use super::{Backward, movement};
use crate::graph::{Builder, Normalization, ReduceOp, Result, ScalarOp, Value, View, WindowAxis};
use crate::tensor::ElementType;

/// The cotangent of the terms `x` of a combination by `op`. `result` and `g` are those of each term's own combination,
/// and `total(op, f)` combines `f` of all the terms that share it.
fn term_of(
    b: &Builder,
    op: ReduceOp,
    [x, result, g]: [Value; 3],
    total: impl Fn(ReduceOp, &dyn Fn(Value, Value) -> Result<Value>) -> Result<Value>,
) -> Result<Value> {
    let count = |mask: Value| b.cast(mask, b.element(x));
    match op {
        ReduceOp::Sum => Ok(g),
        ReduceOp::Min | ReduceOp::Max => {
            let ties = total(ReduceOp::Sum, &|x, result| count(b.equal(x, result)?))?;
            b.select(b.equal(x, result)?, b.div(g, ties)?, 0)
        }
        ReduceOp::Product => {
            let nonzero = |x: Value| b.select(b.equal(x, 0)?, 1, x);
            let zeros = total(ReduceOp::Sum, &|x, _| count(b.equal(x, 0)?))?;
            let others = b.div(total(ReduceOp::Product, &|x, _| nonzero(x))?, nonzero(x)?)?;
            b.select(b.equal(zeros, count(b.equal(x, 0)?)?)?, b.mul(g, others)?, 0)
        }
    }
}

/// The running sum from the end.
fn sum_onward(b: &Builder, x: Value, axis: usize) -> Result<Value> {
    b.reverse(b.cumulate(ReduceOp::Sum, b.reverse(x, axis)?, axis)?, axis)
}

impl Backward<'_> {
    pub(super) fn reduce(&self, op: ReduceOp, axes: &[usize]) -> Result<Value> {
        let b = self.b;
        let x = self.inputs[0];
        let spread = |y: Value| b.broadcast(axes.iter().try_fold(y, |y, &axis| b.unsqueeze(y, axis))?, b.shape(x));
        let result = spread(self.result)?;
        term_of(b, op, [x, result, spread(self.cotangent)?], |op, f| spread(b.reduce(op, f(x, result)?, axes)?))
    }

    pub(super) fn scatter(&self, op: Option<ReduceOp>, operand: usize) -> Result<Value> {
        let &Self { b, inputs, result, cotangent } = self;
        let data = inputs[0];
        let updates = inputs[1];
        let indices = &inputs[2..];
        let own = |y: Value| if operand == 0 { Ok(y) } else { b.gather(y, indices) };
        if b.ty(updates).is_empty() {
            return Ok(cotangent);
        }
        let Some(op) = op else {
            // Only what was written last to a place has reached the result. The data counts as written first.
            let numbers = b.reshape(b.iota([b.ty(updates).count()], 0)?, b.shape(updates))?;
            let before = b.broadcast(b.scalar(ElementType::I64, -1)?, b.shape(data))?;
            let last = own(b.scatter(None, before, numbers, indices)?)?;
            return b.select(b.equal(last, [before, numbers][operand])?, own(cotangent)?, 0);
        };
        term_of(b, op, [inputs[operand], own(result)?, own(cotangent)?], |op, f| {
            own(b.scatter(Some(op), f(data, result)?, f(updates, b.gather(result, indices)?)?, indices)?)
        })
    }

    pub(super) fn cumulate(&self, op: ReduceOp, axis: usize) -> Result<Value> {
        let &Self { b, result, cotangent: g, .. } = self;
        let x = self.inputs[0];
        match op {
            ReduceOp::Sum => sum_onward(b, g, axis),
            ReduceOp::Min | ReduceOp::Max => {
                let records = b.select(b.equal(x, result)?, b.iota(b.shape(x), axis)?, 0)?;
                let holders = b.indices_along(axis, b.cumulate(ReduceOp::Max, records, axis)?)?;
                b.scatter(Some(ReduceOp::Sum), b.full(b.ty(x), 0)?, g, &holders)
            }
            // The first zero gets what it would if it were 1, and nothing after it matters.
            ReduceOp::Product => {
                let is_zero = b.equal(x, 0)?;
                let zeros = b.cumulate(ReduceOp::Sum, b.cast(is_zero, ElementType::I32)?, axis)?;
                let is_first = b.and(is_zero, b.equal(zeros, 1)?)?;
                let without = b.cumulate(ReduceOp::Product, b.select(is_first, 1, x)?, axis)?;
                let before = b.select(b.equal(zeros, 0)?, b.div(sum_onward(b, b.mul(g, result)?, axis)?, x)?, 0)?;
                b.select(is_first, sum_onward(b, b.mul(g, without)?, axis)?, before)
            }
        }
    }

    pub(super) fn pool(&self, op: ReduceOp, window: &[WindowAxis]) -> Result<Value> {
        let b = self.b;
        let x = self.inputs[0];
        let windows = View::windows(&b.shape(x), window);
        let taps = (2..2 + window.len()).collect::<Vec<_>>();
        let spread = |y: Value| b.broadcast(taps.iter().try_fold(y, |y, &axis| b.unsqueeze(y, axis))?, &windows.shape);
        let mut each = spread(self.cotangent)?;
        if op != ReduceOp::Sum {
            let mut shape = vec![1; windows.shape.len()];
            taps.iter().for_each(|&axis| shape[axis] = window[axis - 2].size);
            let numbers =
                b.reshape(b.cast(b.iota(&[shape.iter().product::<usize>()], 0)?, ElementType::I32)?, &shape)?;
            let holds = b.equal(b.view_or(x, windows.clone(), f64::NAN)?, spread(self.result)?)?;
            let first = b.reduce(ReduceOp::Min, b.select(holds, numbers, i32::MAX)?, &taps)?;
            each = b.select(b.equal(spread(first)?, numbers)?, each, 0)?;
        }
        movement::adjoint(b, each, &windows.canonical(), &b.shape(x))
    }

    pub(super) fn softmax(&self, axis: usize) -> Result<Value> {
        let &Self { b, result, cotangent: g, .. } = self;
        b.mul(result, b.sub(g, b.reduce_keeping(ReduceOp::Sum, b.mul(g, result)?, &[axis])?)?)
    }

    pub(super) fn normalize(&self, kind: Normalization, axis: usize, epsilon: f64) -> Result<Value> {
        let &Self { b, inputs, result, cotangent: g } = self;
        let mean = |x: Value| b.mean_keeping(x, &[axis]);
        let centered = |x: Value| if kind == Normalization::Standard { b.sub(x, mean(x)?) } else { Ok(x) };
        let x = centered(inputs[0])?;
        let factor = b.div(1, b.unary(ScalarOp::Sqrt, b.add(mean(b.mul(x, x)?)?, epsilon)?)?)?;
        b.mul(b.sub(centered(g)?, b.mul(result, mean(b.mul(g, result)?)?)?)?, factor)
    }
}
