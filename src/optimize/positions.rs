//! Computes large tables of positions, such as a causal mask, in 32 bits.
//!
//! Models count positions in `i64`, which does not fill vectors. In `i32` such a table is cheap enough for each reader to
//! compute for itself, and is then never stored.

use crate::graph::ScalarOp::{Abs, Add, Cast, Equal, Less, LessEqual, Max, Min, Mul, Neg, Sub};
use crate::graph::{Builder, Op, Result, Rewrite, Value};
use crate::tensor::ElementType::{I32, I64};

/// A smaller table is folded, or cheap to store.
const MIN_ELEMENTS: usize = 1 << 20;
/// How far back to look for the positions.
const MAX_DEPTH: usize = 6;
/// The greatest magnitude that is narrowed. One more still fits.
const MAX_MAGNITUDE: u64 = i32::MAX as u64 - 1;

pub(super) fn rule(&Rewrite { builder: b, node, inputs, .. }: &Rewrite) -> Result<Option<Value>> {
    let Op::Map(op @ (Equal | Less | LessEqual | Cast(_))) = node.op else { return Ok(None) };
    if node.ty.most_elements() <= MIN_ELEMENTS || b.element(inputs[0]) != I64 {
        return Ok(None);
    }
    let known: Vec<Option<u64>> = inputs.iter().map(|&input| magnitude(b, input, MAX_DEPTH)).collect();
    let Some(limit) = known.iter().flatten().max().map(|&greatest| greatest as i64 + 1) else { return Ok(None) };
    let mut operands = Vec::new();
    for (&input, known) in inputs.iter().zip(known) {
        let distinct = b.compacted(input, &b.repeating_axes(input))?;
        operands.push(match known {
            Some(_) => narrowed(b, input)?,
            // Beyond the other side's range, all numbers compare alike.
            None if b.ty(distinct).most_elements() < node.ty.most_elements() => {
                b.broadcast(b.cast(b.clamp(distinct, -limit, limit)?, I32)?, &node.ty.shape)?
            }
            None => return Ok(None),
        });
    }
    if let Cast(to) = op { b.cast(operands[0], to) } else { b.apply(node.op.clone(), &operands) }.map(Some)
}

/// A bound on the magnitude of the `i64` `value`, if that and all that it is computed from can be narrowed.
fn magnitude(b: &Builder, value: Value, depth: usize) -> Option<u64> {
    let node = b.node(value);
    let operand = |position: usize| magnitude(b, node.inputs[position], depth.checked_sub(1)?);
    let bound = match &node.op {
        Op::Iota(size) | Op::Size(size) => size.most().unsigned_abs().max(size.least().unsigned_abs()),
        Op::Constant(literal) if literal.tensor.len() <= MIN_ELEMENTS => {
            literal.tensor.as_slice::<i64>()?.iter().map(|x| x.unsigned_abs()).max()?
        }
        op if op.is_movement(node.inputs.len()) => operand(0)?,
        Op::Map(Neg | Abs) => operand(0)?,
        Op::Map(Min | Max) => operand(0)?.max(operand(1)?),
        Op::Map(Add | Sub) => operand(0)? + operand(1)?,
        Op::Map(Mul) => operand(0)?.max(1) * operand(1)?.max(1),
        _ => return None,
    };
    (bound <= MAX_MAGNITUDE).then_some(bound)
}

/// `value`, which has a [`magnitude`], computed in `i32`.
fn narrowed(b: &Builder, value: Value) -> Result<Value> {
    let node = b.node(value);
    if node.inputs.is_empty() {
        return b.cast(value, I32);
    }
    b.apply(node.op, &node.inputs.iter().map(|&input| narrowed(b, input)).collect::<Result<Vec<_>>>()?)
}
