//! Reductions over chosen axes.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ReduceMax", 1, |b, n| reduce(b, n, 18, |x, axes| b.reduce_keeping(ReduceOp::Max, x, axes))),
    Operator::new("ReduceMean", 1, |b, n| reduce(b, n, 18, |x, axes| b.mean_keeping(x, axes))),
    Operator::new("ReduceMin", 1, |b, n| reduce(b, n, 18, |x, axes| b.reduce_keeping(ReduceOp::Min, x, axes))),
    Operator::new("ReduceSum", 1, |b, n| reduce(b, n, 13, |x, axes| b.reduce_keeping(ReduceOp::Sum, x, axes))),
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
