//! For a machine that [sums in floats](crate::target::Machine::sums_in_floats): a window of bytes that stays within one
//! channel converts each as it loads it, and sums in `f32`, which is exact below 2²⁴.

use super::coded::Coded;
use super::{MAX_PRODUCT, is_bounded, taps};
use crate::graph::{Builder, Op, ReduceOp, Result, Rewrite, ScalarOp, Value};
use crate::interpret::Folder;
use crate::tensor::ElementType::{F32, I32};

pub(in crate::optimize) fn rule(rewrite: &Rewrite) -> Result<Option<Value>> {
    let &Rewrite { builder: b, graph, node, inputs, .. } = rewrite;
    match node.op {
        _ if node.ty.is_empty() => Ok(None),
        Op::Pool { op: ReduceOp::Min | ReduceOp::Max, .. } if node.ty.element.bits() == 8 => {
            b.cast(b.apply(node.op.clone(), &[b.cast(inputs[0], F32)?])?, node.ty.element).map(Some)
        }
        // Sums that are wanted as floats need not be integers in between.
        Op::Map(ScalarOp::Cast(F32)) => {
            let window = &graph[node.inputs[0]];
            if !matches!(window.op, Op::Conv { .. } | Op::Pool { .. }) {
                return Ok(None);
            }
            let operands: Vec<Value> = window.inputs.iter().map(|&input| rewrite.copy_of(input)).collect();
            Ok(in_floats(b, &window.op, &operands)?.map(|(sums, _)| sums))
        }
        _ => in_floats(b, &node.op, inputs)?.map(|(sums, magnitude)| whole(b, sums, magnitude)).transpose(),
    }
}

/// A window of `i32` as one of `f32`, and a bound on its results, if they are exact.
fn in_floats(b: &Builder, op: &Op, inputs: &[Value]) -> Result<Option<(Value, usize)>> {
    let magnitude = match *op {
        Op::Conv { groups, ref window, .. } if groups > 1 && b.shape(inputs[1])[..2] == [groups, 1] => {
            taps(window).saturating_mul(MAX_PRODUCT)
        }
        Op::Pool { op, ref window } if is_bounded(b, op, window, inputs[0]) => taps(window).saturating_mul(255),
        _ => return Ok(None),
    };
    for &input in inputs {
        if magnitude >= 1 << 24 || b.element(input) != I32 || b.ty(input).is_empty() || !is_centered(b, input)? {
            return Ok(None);
        }
    }
    let operands = inputs.iter().map(|&input| b.cast(input, F32)).collect::<Result<Vec<_>>>()?;
    Ok(Some((b.apply(op.clone(), &operands)?, magnitude)))
}

/// Whether no element of `x` is larger than a difference of two bytes.
fn is_centered(b: &Builder, x: Value) -> Result<bool> {
    let widened = b.graph().as_widened(x);
    if let Some((codes, zero)) = widened.filter(|&(codes, _)| b.element(codes).bits() == 8) {
        let least = if b.element(codes).is_signed() { -128 } else { 0 };
        return Ok((least..least + 256).contains(&zero));
    }
    if Coded::find(b, x)?.is_some() {
        return Ok(true);
    }
    // What is too large to compute is simply not known.
    let known = Folder::default().fold(b, x).ok().flatten();
    Ok(known.is_some_and(|known| known.scalars().all(|x| x.to_i64().abs() <= 255)))
}

/// Whole numbers of at most this magnitude, as `i32`.
fn whole(b: &Builder, x: Value, magnitude: usize) -> Result<Value> {
    if magnitude >= 1 << 22 {
        return b.cast(x, I32);
    }
    // From 2²³ on, a float's low bits are its value. Unlike a cast this needs no test for the range, and the
    // subtraction joins the bias.
    const MIDDLE: f32 = (3 << 22) as f32;
    b.add(b.unary(ScalarOp::Bitcast(I32), b.add(x, MIDDLE)?)?, -(MIDDLE.to_bits() as i32))
}
