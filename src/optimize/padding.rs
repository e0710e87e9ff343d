//! Moves explicit padding into the window that reads it, if the padding holds what the window would have used.

use crate::graph::{Affine, Op, ReduceOp, Result, Rewrite, Value};

pub(super) fn rule(&Rewrite { builder: b, node, inputs, .. }: &Rewrite) -> Result<Option<Value>> {
    let mut op = node.op.clone();
    let (window, combine) = match &mut op {
        Op::Conv { window, .. } if node.ty.element.is_float() => (window, ReduceOp::Sum),
        Op::Pool { window, op } => (window, *op),
        _ => return Ok(None),
    };
    let padded = b.node(inputs[0]);
    let (Op::View(view), &[x, fill]) = (&padded.op, &padded.inputs[..]) else { return Ok(None) };
    let (source, rank) = (b.shape(x), view.shape.len());
    if source.len() != rank || b.uniform(fill) != Some(combine.identity(node.ty.element)) {
        return Ok(None);
    }
    for (axis, coordinate) in view.coordinates.iter().enumerate() {
        let steps = if view.shape[axis] == 1 { vec![0; rank] } else { Affine::axis(axis, rank).steps };
        let before = -coordinate.offset;
        let after = view.shape[axis] as i64 - source[axis] as i64 - before;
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
