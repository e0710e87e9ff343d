//! Shortens the epilogue of a product of integers: constants that are added in a row become one, and the division by
//! the next layer's scale moves back into the factor that the sums are multiplied by anyway.
//!
//! The rule only writes the arithmetic on the constants; a later pass folds it.

use crate::graph::ScalarOp::{Add, Cast, Div, Max, Min, Mul};
use crate::graph::{Builder, Op, Result, Rewrite, Value};
use crate::tensor::ElementType::{F32, I32};

/// More nodes than lie between a product and its quantization.
const MAX_DEPTH: usize = 5;

pub(super) fn rule(rewrite: &Rewrite) -> Result<Option<Value>> {
    let &Rewrite { builder: b, node, inputs, .. } = rewrite;
    let (&Op::Map(op), &[x, constant]) = (&node.op, inputs) else { return Ok(None) };
    if !b.is_constant(constant) || b.is_constant(x) || rewrite.use_count(node.inputs[0]) != 1 {
        return Ok(None);
    }
    let is_tame = b.uniform(constant).is_some_and(|scale| (1e-15..1e15).contains(&scale.to_f64()));
    match (op, node.ty.element) {
        (Add, I32) if let Some([sums, first]) = b.as_map(x, Add).filter(|&[_, first]| b.is_constant(first)) => {
            b.absorb_origin(x);
            b.add(sums, b.add(first, constant)?).map(Some)
        }
        (Mul | Div, F32) if is_tame => rescaled(b, x, &|y| b.apply(Op::Map(op), &[y, constant]), MAX_DEPTH),
        _ => Ok(None),
    }
}

/// `scale(x)` for a positive scale, if `x` is a multiple of integer sums that is then only shifted and clamped.
fn rescaled(b: &Builder, x: Value, scale: &dyn Fn(Value) -> Result<Value>, depth: usize) -> Result<Option<Value>> {
    let node = b.node(x);
    let (&Op::Map(op), &[first, constant]) = (&node.op, &node.inputs[..]) else { return Ok(None) };
    let first = match op {
        _ if !b.is_constant(constant) || depth == 0 => None,
        Mul => b.as_map(first, Cast(F32)).filter(|&[sums]| is_product(b, sums, MAX_DEPTH)).map(|_| first),
        Add | Min | Max => rescaled(b, first, scale, depth - 1)?,
        _ => None,
    };
    let Some(first) = first else { return Ok(None) };
    b.absorb_origin(x);
    b.apply(Op::Map(op), &[first, scale(constant)?]).map(Some)
}

fn is_product(b: &Builder, sums: Value, depth: usize) -> bool {
    match b.as_map(sums, Add) {
        Some([earlier, _]) => depth > 0 && is_product(b, earlier, depth - 1),
        None => matches!(b.node(sums).op, Op::Dot | Op::Conv { .. }),
    }
}
