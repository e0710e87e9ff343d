//! Reductions over chosen axes, and running totals along one.

use super::comparison::is_nan;
use super::elementwise::as_float;
use super::prelude::*;
use crate::graph::Iteration;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ArgMax", 1, |b, n| arg_extreme(b, n, ReduceOp::Max)),
    Operator::new("ArgMin", 1, |b, n| arg_extreme(b, n, ReduceOp::Min)),
    Operator::new("CumProd", 26, |b, n| cumulate(b, n, ReduceOp::Product)),
    Operator::new("CumSum", 11, |b, n| cumulate(b, n, ReduceOp::Sum)),
    Operator::new("LogCumSumExp", 29, log_cumulative_sum_exp),
    Operator::new("ReduceL1", 1, |b, n| reduce(b, n, 18, |x, axes| l1_norm(b, x, axes))),
    Operator::new("ReduceL2", 1, |b, n| reduce(b, n, 18, |x, axes| l2_norm(b, x, axes))),
    Operator::new("ReduceLogSum", 1, |b, n| reduce(b, n, 18, |x, axes| log_sum(b, x, axes))),
    Operator::new("ReduceLogSumExp", 1, |b, n| reduce(b, n, 18, |x, axes| log_sum_exp(b, x, axes))),
    Operator::new("ReduceMax", 1, |b, n| reduce(b, n, 18, |x, axes| b.reduce_keeping(ReduceOp::Max, x, axes))),
    Operator::new("ReduceMean", 1, |b, n| reduce(b, n, 18, |x, axes| b.mean_keeping(x, axes))),
    Operator::new("ReduceMin", 1, |b, n| reduce(b, n, 18, |x, axes| b.reduce_keeping(ReduceOp::Min, x, axes))),
    Operator::new("ReduceProd", 1, |b, n| reduce(b, n, 18, |x, axes| b.reduce_keeping(ReduceOp::Product, x, axes))),
    Operator::new("ReduceSum", 1, |b, n| reduce(b, n, 13, |x, axes| b.reduce_keeping(ReduceOp::Sum, x, axes))),
    Operator::new("ReduceSumSquare", 1, |b, n| reduce(b, n, 18, |x, axes| sum_of_squares(b, x, axes))),
];

/// Reads the axes, which became an input in opset `moved_in`, for a `combine` that leaves them with extent 1.
fn reduce(
    b: &Builder,
    n: &Node,
    moved_in: i64,
    combine: impl FnOnce(Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let x = n.input(0)?;
    let mut axes = axes(&n.moved_ints("axes", moved_in, 1)?.unwrap_or_default(), b.rank(x))?;
    if !n.attribute_or("noop_with_empty_axes", false)? && axes.is_empty() {
        axes = (0..b.rank(x)).collect();
    }
    let y = combine(x, &axes)?;
    if n.attribute_or("keepdims", true)? { Ok(y) } else { super::shape::without_axes(b, y, &axes) }
}

pub(super) fn l1_norm(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    b.reduce_keeping(ReduceOp::Sum, b.unary(ScalarOp::Abs, x)?, axes)
}

pub(super) fn l2_norm(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    as_float(b, x, |x| b.unary(ScalarOp::Sqrt, sum_of_squares(b, x, axes)?))
}

fn sum_of_squares(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    widened(b, x, |x| b.reduce_keeping(ReduceOp::Sum, b.mul(x, x)?, axes))
}

fn log_sum(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    as_float(b, x, |x| b.unary(ScalarOp::Log, b.reduce_keeping(ReduceOp::Sum, x, axes)?))
}

fn log_sum_exp(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    as_float(b, x, |x| {
        let greatest = b.reduce_keeping(ReduceOp::Max, x, axes)?;
        let shift = b.select(b.less(b.unary(ScalarOp::Abs, greatest)?, f64::INFINITY)?, greatest, 0)?;
        b.add(log_sum(b, b.unary(ScalarOp::Exp, b.sub(x, shift)?)?, axes)?, shift)
    })
}

/// Which of several equal elements is meant.
#[derive(Clone, Copy)]
pub(super) enum Tie {
    First,
    Last,
}

/// The position along `axis`, which is left with extent 1, of the element that `op` keeps. That is a NaN if any is.
pub(super) fn position_of(b: &Builder, op: ReduceOp, x: Value, axis: usize, tie: Tie) -> Result<Value> {
    let shape = b.shape(x);
    let x = b.widen(x)?;
    let is_kept = b.or(b.equal(x, b.reduce_keeping(op, x, &[axis])?)?, is_nan(b, x)?)?;
    let (prefer, last_resort) = match tie {
        Tie::First => (ReduceOp::Min, &shape[axis] - 1),
        Tie::Last => (ReduceOp::Max, 0.into()),
    };
    b.reduce_keeping(prefer, b.select(is_kept, b.iota(&shape, axis)?, last_resort)?, &[axis])
}

fn arg_extreme(b: &Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    let tie = if n.attribute_or("select_last_index", false)? { Tie::Last } else { Tie::First };
    let y = position_of(b, op, x, axis, tie)?;
    let why = || format!("axis {axis} of {} has no element to choose", b.ty(x));
    b.require(b.ty(y).count().indicator(), b.extent(x, axis)?, why)?;
    if n.attribute_or("keepdims", true)? { Ok(y) } else { b.squeeze(y, axis) }
}

fn cumulate(b: &Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let x = n.input(0)?;
    let axis = axis(n.scalar(1)?.to_i64(), b.rank(x))?;
    let reverse = n.attribute_or("reverse", false)?;
    let orient = |x: Value| if reverse { b.reverse(x, axis) } else { Ok(x) };
    let mut delay = vec![[0, 0]; b.rank(x)];
    if n.attribute_or("exclusive", false)? {
        delay[axis] = [1, -1];
    }
    orient(b.cumulate(op, b.pad(orient(x)?, &delay, op.identity(b.element(x)))?, axis)?)
}

/// A loop, because no single shift keeps the exponentials of every prefix in range.
fn log_cumulative_sum_exp(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, n.input(0)?, |x| {
        let axis = n.axis(x, 0)?;
        if b.ty(x).is_empty() {
            return Ok(x);
        }
        let mut ty = b.ty(x);
        ty.shape.remove(axis);
        let proceed = b.scalar(ElementType::Bool, true)?;
        let initial = [b.full(&ty, f64::NEG_INFINITY)?, b.full(&ty, 0)?];
        // `rest` sums the exponentials of all but the greatest element so far, as fractions of that one's.
        let results = b.repeat(b.extent(x, axis)?, proceed, &initial, |position, carried| -> Result<Iteration> {
            let next = b.take(x, axis, position)?;
            let greatest = carried[0];
            let rest = carried[1];
            let low = b.min(next, greatest)?;
            let high = b.max(next, greatest)?;
            // Equal infinities have no difference.
            let ratio = b.select(b.equal(low, high)?, 1, b.unary(ScalarOp::Exp, b.sub(low, high)?)?)?;
            let rest = b.add(b.select(b.less(greatest, next)?, b.mul(rest, ratio)?, rest)?, ratio)?;
            let total = b.add(high, b.unary(ScalarOp::Log1p, rest)?)?;
            Ok(Iteration { proceed, carried: vec![high, rest], stacked: vec![total] })
        })?;
        b.move_axis(results[2], 0, axis)
    })
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn arg_max_breaks_ties_and_finds_nan() {
        let model = |x| TestModel::new(13).input("x", x).node("ArgMax", &["x"], &["y"]).with("axis", 1);
        let ties = model(floats(&[2, 3], &[5.0, 5.0, 1.0, 9.0, f32::NAN, 1.0]));
        assert_eq!(ties.clone().value("y"), tensor(&[2, 1], &[0i64, 1]));
        assert_eq!(ties.with("select_last_index", 1).value("y"), tensor(&[2, 1], &[1i64, 1]));
        model(counting(&[2, 0])).refuses("y", "no element to choose");
    }

    #[test]
    fn sums_of_exponentials_neither_overflow_nor_vanish() {
        let x = floats(&[5], &[f32::NEG_INFINITY, -1000.0, 1000.0, f32::INFINITY, f32::INFINITY]);
        assert_eq!(TestModel::new(29).input("x", x.clone()).node("LogCumSumExp", &["x"], &["y"]).value("y"), x);
        let model =
            TestModel::new(13).input("x", floats(&[2, 2], &[1000.0, 0.0, f32::NEG_INFINITY, f32::NEG_INFINITY]));
        let y = model.node("ReduceLogSumExp", &["x"], &["y"]).with("axes", [1]).value("y");
        assert_eq!(y, floats(&[2, 1], &[1000.0, f32::NEG_INFINITY]));
    }
}
