//! Moves explicit padding into the window that reads it, if the padding holds what the window would have used.

use crate::graph::{Affine, Border, Op, ReduceOp, Result, Rewrite, Value};
use crate::tensor::Scalar;

pub(super) fn rule(rewrite: &Rewrite) -> Result<Option<Value>> {
    let element = rewrite.node.ty.element;
    match rewrite.node.op {
        Op::Conv { border: Border::Filled, .. } if element.is_float() => {
            absorb(rewrite, ReduceOp::Sum.identity(element))
        }
        Op::Pool { op, .. } => absorb(rewrite, op.identity(element)),
        _ => Ok(None),
    }
}

/// The same for a convolution of bytes, whose padding the kernel for speed needs in memory and that for size does not.
pub(super) fn rule_for_bytes(rewrite: &Rewrite) -> Result<Option<Value>> {
    match (&rewrite.node.op, rewrite.inputs) {
        (Op::Conv { .. }, &[_, _, fill]) if let Some(fill) = rewrite.builder.uniform(fill) => absorb(rewrite, fill),
        _ => Ok(None),
    }
}

fn absorb(&Rewrite { builder: b, node, inputs, .. }: &Rewrite, neutral: Scalar) -> Result<Option<Value>> {
    let mut op = node.op.clone();
    let (Op::Conv { window, .. } | Op::Pool { window, .. }) = &mut op else { unreachable!("it has a window") };
    let padded = b.node(inputs[0]);
    let (Op::View(view), &[x, fill]) = (&padded.op, &padded.inputs[..]) else { return Ok(None) };
    let source = b.shape(x);
    let rank = view.shape.len();
    if source.len() != rank || b.uniform(fill) != Some(neutral) {
        return Ok(None);
    }
    for (axis, coordinate) in view.coordinates.iter().enumerate() {
        let steps = if view.shape[axis] == 1 { vec![0; rank] } else { Affine::axis(axis, rank).steps };
        let after = &view.shape[axis] - &source[axis] + &coordinate.offset;
        let (Some(before), Some(after)) = ((-&coordinate.offset).number(), after.number()) else { return Ok(None) };
        match axis.checked_sub(2).map(|spatial| &mut window[spatial].padding) {
            _ if coordinate.steps != steps || before < 0 || after < 0 => return Ok(None),
            Some(padding) => *padding = [padding[0] + before as usize, padding[1] + after as usize],
            None if before + after > 0 => return Ok(None),
            None => {}
        }
    }
    b.absorb_origin(inputs[0]);
    b.apply(op, &[&[x], &inputs[1..]].concat()).map(Some)
}
