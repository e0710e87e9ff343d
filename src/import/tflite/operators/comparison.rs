//! Operators that compare elements, choose between them, or convert them.

use super::arguments::axis_input;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ARG_MAX", 3, |b, n| arg_extreme(b, n, ReduceOp::Max)),
    Operator::new("ARG_MIN", 3, |b, n| arg_extreme(b, n, ReduceOp::Min)),
    Operator::new("CAST", 10, |b, n| b.cast(n.input_part(0, n.part)?, n.output_element()?)).complex(),
    Operator::new("EQUAL", 5, equal),
    Operator::new("GREATER", 3, |b, n| in_order(b, n, ScalarOp::Less, [1, 0])).limits(UNSCALED_WORDS),
    Operator::new("GREATER_EQUAL", 3, |b, n| in_order(b, n, ScalarOp::LessEqual, [1, 0])).limits(UNSCALED_WORDS),
    Operator::new("LESS", 3, |b, n| in_order(b, n, ScalarOp::Less, [0, 1])).limits(UNSCALED_WORDS),
    Operator::new("LESS_EQUAL", 2, |b, n| in_order(b, n, ScalarOp::LessEqual, [0, 1])).limits(UNSCALED_WORDS),
    Operator::new("LOGICAL_AND", 1, |b, n| b.and(n.input(0)?, n.input(1)?)),
    Operator::new("LOGICAL_NOT", 1, |b, n| b.unary(ScalarOp::Not, n.input(0)?)),
    Operator::new("LOGICAL_OR", 1, |b, n| b.or(n.input(0)?, n.input(1)?)),
    Operator::new("MAXIMUM", 4, |b, n| extreme(b, n, ReduceOp::Max)),
    Operator::new("MINIMUM", 4, |b, n| extreme(b, n, ReduceOp::Min)),
    Operator::new("NOT_EQUAL", 4, |b, n| b.unary(ScalarOp::Not, equal(b, n)?)),
    Operator::new("SELECT", 4, select),
    Operator::new("SELECT_V2", 2, |b, n| b.select(n.input(0)?, n.input(1)?, n.input(2)?)),
];

const UNSCALED_WORDS: &str = "The scale of int16 takes no part, as in LiteRT";

fn equal(b: &Builder, n: &Node) -> Result<Value> {
    compare(b, n, ScalarOp::Equal, [0, 1])
}

/// LiteRT orders the integers of `i16` as they are. TensorFlow Lite Micro takes them only for GREATER, and always says
/// no.
fn in_order(b: &Builder, n: &Node, op: ScalarOp, order: [usize; 2]) -> Result<Value> {
    if b.element(n.input(0)?) != ElementType::I16 {
        return compare(b, n, op, order);
    }
    b.map(op, &[n.input(order[0])?.into(), n.input(order[1])?.into()])
}

/// Quantized operands are compared as real numbers, rounded to multiples of 1/256.
fn compare(b: &Builder, n: &Node, op: ScalarOp, order: [usize; 2]) -> Result<Value> {
    let is_real = n.input_info(0)?.is_quantized() && b.element(n.input(0)?).size() <= 2;
    let operand = |index: usize| {
        let x = n.input(index)?;
        if !is_real {
            return Ok(x);
        }
        let scale = n.input_quantization(index)?.scale;
        let span = libm::ldexpf(scale, b.element(x).bits() as i32);
        ensure!(span < (1 << 22) as f32, "it does not support {} with the scale {scale}", b.ty(x));
        rescale(b, b.mul(n.centered_input(index)?, 256)?, &[Multiplier::new(scale.into())?])
    };
    b.map(op, &[operand(order[0])?.into(), operand(order[1])?.into()])
}

/// Scales take no part. If either float is NaN, the result is the second.
fn extreme(b: &Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let x = n.input(0)?;
    let y = n.input(1)?;
    if !b.element(x).is_float() {
        return b.map(op.scalar_op(), &[x.into(), y.into()]);
    }
    b.select(if op == ReduceOp::Max { b.less(y, x)? } else { b.less(x, y)? }, x, y)
}

/// The first position of the element that `op` keeps. A NaN is chosen only if it comes first.
fn arg_extreme(b: &Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let mut x = b.widen(n.input(0)?)?;
    let shape = b.shape(x);
    let axis = axis_input(n, 1, b.rank(x))?;
    b.require(1, &shape[axis], || format!("axis {axis} of {} has no element to choose", b.ty(x)))?;
    if b.element(x).is_float() {
        x = b.select(b.equal(x, x)?, x, b.slice(x, axis, 0..1)?)?;
    }
    let best = b.reduce_keeping(op, x, &[axis])?;
    let is_worse = if op == ReduceOp::Max { b.less(x, best)? } else { b.less(best, x)? };
    let positions = b.select(is_worse, shape[axis].most(), b.cast(b.iota(&shape, axis)?, ElementType::I32)?)?;
    b.cast(b.reduce(ReduceOp::Min, positions, &[axis])?, n.output_element()?)
}

/// A condition that is a vector chooses whole entries of the first axis.
fn select(b: &Builder, n: &Node) -> Result<Value> {
    let condition = n.input(0)?;
    let x = n.input(1)?;
    let is_by_row = b.rank(condition) == 1 && b.rank(x) > 1;
    b.select(if is_by_row { b.broadcast_along(condition, 0, b.shape(x))? } else { condition }, x, n.input(2)?)
}
