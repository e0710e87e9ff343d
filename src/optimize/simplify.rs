//! Algebraic identities. Those for floats hold for NaN and the infinities too, though not for the sign of a zero.

use crate::graph::{Builder, Op, Result, Rewrite, ScalarOp, Value};
use crate::tensor::{ElementType, Scalar};

pub(super) fn rule(&Rewrite { builder: b, node, inputs, .. }: &Rewrite) -> Result<Option<Value>> {
    match &node.op {
        Op::Map(op) => match identity(b, *op, inputs)? {
            None => before_broadcast(b, *op, inputs),
            simpler => Ok(simpler),
        },
        Op::Reduce { axes, .. } if axes.iter().all(|&axis| b.shape(inputs[0])[axis] == 1) => {
            b.reshape(inputs[0], &node.ty.shape).map(Some)
        }
        _ => Ok(None),
    }
}

fn identity(b: &Builder, op: ScalarOp, inputs: &[Value]) -> Result<Option<Value>> {
    use ScalarOp::*;
    let x = inputs[0];
    let y = inputs[inputs.len().min(2) - 1];
    let element = b.element(x);
    let known = |value: Value| b.uniform(value);
    let is = |value: Value, number: f64| known(value).is_some_and(|known| known.to_f64() == number);
    let inner = |op: ScalarOp| b.as_map(x, op).map(|[operand]| operand);
    let is_bool = element == ElementType::Bool;
    Ok(Some(match op {
        Add | Sub | Or | Xor if is(y, 0.0) => x,
        Add | Or | Xor if is(x, 0.0) => y,
        Mul | Div | Pow if is(y, 1.0) => x,
        Mul if is(x, 1.0) => y,
        And if is_bool && is(y, 1.0) => x,
        And if is_bool && is(x, 1.0) => y,
        Min | Max | And | Or if x == y => x,
        Max if known(y) == Some(Scalar::lowest(element)) => x,
        Min if known(y) == Some(Scalar::highest(element)) => x,
        Select if known(x).is_some() => inputs[if is(x, 0.0) { 2 } else { 1 }],
        Select if y == inputs[2] => y,
        Select if let Some(condition) = inner(Not) => b.select(condition, inputs[2], y)?,
        Neg | Not if let Some(operand) = inner(op) => operand,
        Cast(to)
            if let Some(source) = inner(Cast(element))
                && is_exact(b.element(source), element) =>
        {
            b.cast(source, to)?
        }
        Pow if is(y, 2.0) => b.mul(x, x)?,
        Pow if is(y, 3.0) => b.mul(b.mul(x, x)?, x)?,
        Pow if element.is_float() && is(y, -1.0) => b.div(1.0, x)?,
        // The reciprocal of a power of two is exact.
        Div if element.is_float()
            && let Some(divisor) = known(y)
            && is_power_of_two(divisor.to_f64()) =>
        {
            b.mul(x, 1.0 / divisor.to_f64())?
        }
        _ => return Ok(None),
    }))
}

fn is_power_of_two(x: f64) -> bool {
    (1e-30..1e30).contains(&x.abs()) && x.to_bits() << 12 == 0
}

/// Whether a cast keeps every value, and its kind: an integer that has been a float saturates where it would wrap.
fn is_exact(from: ElementType, to: ElementType) -> bool {
    match (from.is_float(), to.is_float()) {
        _ if from == ElementType::Bool => to.is_integer() || matches!(to, ElementType::F32 | ElementType::F64),
        (true, true) => to == ElementType::F64 || (to == ElementType::F32 && from != ElementType::F64),
        (false, false) => to.bits() > from.bits() && (to.is_signed() || !from.is_signed()),
        _ => false,
    }
}

/// Computes on operands that all repeat along some axes before repeating them.
fn before_broadcast(b: &Builder, op: ScalarOp, inputs: &[Value]) -> Result<Option<Value>> {
    let shape = b.shape(inputs[0]);
    let repeats = |axis: &usize| inputs.iter().all(|&input| b.repeating_axes(input).contains(axis));
    let axes: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis].room() > 1).filter(repeats).collect();
    if axes.is_empty() {
        return Ok(None);
    }
    let operands = inputs.iter().map(|&input| b.compacted(input, &axes)).collect::<Result<Vec<_>>>()?;
    b.broadcast(b.apply(Op::Map(op), &operands)?, &shape).map(Some)
}
