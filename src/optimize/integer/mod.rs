//! Turns products and pools of quantized tensors into arithmetic on their bytes. It comes first, while the weights are
//! still integers. Whatever it leaves runs as it is written.
//!
//! A window that stays within one channel has no use for a dot-product instruction. It widens each byte as it loads it.

mod coded;
pub(super) mod floats;
mod halves;
mod product;

use std::cell::RefCell;

use coded::Coded;

use crate::graph::{Builder, Graph, Op, Origin, ReduceOp, Result, Rewrite, Value, WindowAxis, rewrite};
use crate::size::Size;
use crate::tensor::ElementType::{F32, I32};

/// The greatest product of two centered bytes.
const MAX_PRODUCT: usize = 255 * 255;

/// Why a product stays as it is.
pub(crate) type Obstacle = &'static str;

pub(super) fn rule(&Rewrite { builder: b, node, inputs, .. }: &Rewrite) -> Result<Option<Value>> {
    match &node.op {
        _ if node.ty.is_empty() || inputs.iter().any(|&input| b.ty(input).is_empty()) => Ok(None),
        Op::Dot | Op::Conv { .. } => match product(b, &node.op, inputs)? {
            Ok(sums) => Ok(Some(sums)),
            Err(_) => halves::product(b, &node.op, inputs),
        },
        Op::Pool { op, window } if node.ty.element == F32 => pool(b, *op, window, inputs[0]),
        _ => Ok(None),
    }
}

/// For each product that depends on an input, its layers, and what keeps it from integer arithmetic if anything does.
pub(crate) fn explain(graph: &Graph) -> Result<Vec<(Origin, Option<Obstacle>)>> {
    let verdicts = RefCell::new(Vec::new());
    rewrite(graph, &|&Rewrite { builder: b, node, inputs, .. }| {
        let is_product = matches!(node.op, Op::Dot | Op::Conv { .. } | Op::Attention(_));
        if is_product && !node.ty.is_empty() && inputs.iter().all(|&input| !b.ty(input).is_empty()) {
            let obstacle = match node.op {
                _ if b.element(inputs[0]).bits() == 8 && node.ty.element == I32 => None,
                Op::Attention(_) => Some(TWO_ACTIVATIONS),
                _ => product(b, &node.op, inputs)?.err(),
            };
            verdicts
                .borrow_mut()
                .extend(inputs.iter().any(|&input| !b.is_constant(input)).then(|| (node.origin.clone(), obstacle)));
        }
        Ok(None)
    })?;
    Ok(verdicts.into_inner())
}

const TWO_ACTIVATIONS: Obstacle = "it multiplies two activations, not an activation by weights";

/// The terms of each sum of a product.
fn depth(b: &Builder, op: &Op, inputs: &[Value]) -> usize {
    let shape = b.shape(inputs[1]).room();
    if *op == Op::Dot { shape[shape.len() - 2] } else { shape[1..].iter().product() }
}

fn is_depthwise(b: &Builder, op: &Op, inputs: &[Value]) -> bool {
    matches!(*op, Op::Conv { groups, .. } if groups > 1 && b.shape(inputs[1])[..2] == [groups, 1])
}

fn product(b: &Builder, op: &Op, inputs: &[Value]) -> Result<Result<Value, Obstacle>> {
    let rank = b.rank(inputs[1]);
    let depth = depth(b, op, inputs);
    let is_float = b.element(inputs[0]).is_float();
    let (x, weights) = match (Coded::find(b, inputs[0])?, Coded::find(b, inputs[1])?) {
        _ if !b.is_constant(inputs[1]) => return Ok(Err(TWO_ACTIVATIONS)),
        _ if b.shape(inputs[1])[rank - 2..].iter().any(Size::is_open) => {
            return Ok(Err("the size of its weights is open"));
        }
        (None, None) => return Ok(Err("neither its input nor its weights are quantized to 8 bits")),
        (_, None) => return Ok(Err("its weights are not integers of at most 8 bits with f32 scales")),
        (Some(x), Some(weights)) if b.element(x.codes).bits() == 8 => (x, weights),
        _ => return Ok(Err("its input is not quantized to 8 bits")),
    };
    let is_uniform = match op {
        Op::Dot => x.is_uniform(b, |axis| axis == rank - 1) && weights.is_uniform(b, |axis| axis == rank - 2),
        _ => x.is_uniform(b, |_| true) && weights.is_uniform(b, |axis| axis != 0),
    };
    let sums = match op {
        _ if !is_uniform => return Ok(Err("a scale or a zero point changes along an axis that it sums over")),
        _ if is_float && depth * MAX_PRODUCT > i32::MAX as usize => return Ok(Err("its sums could overflow 32 bits")),
        Op::Conv { window, .. } if window.is_empty() => return Ok(Err("its window has no axis")),
        _ if is_depthwise(b, op, inputs) => b.apply(op.clone(), &[x.steps(b)?, weights.steps(b)?])?,
        Op::Conv { window, groups, .. } => product::conv(b, x, weights, window, *groups)?,
        _ => product::dot(b, x, weights)?,
    };
    let (Some(x_scale), Some(weight_scale)) = (x.scale, weights.scale) else { return Ok(Ok(sums)) };
    let [x_scale, mut weight_scale] = [x_scale, weight_scale].map(|scale| b.compacted(scale, &b.repeating_axes(scale)));
    if *op != Op::Dot {
        weight_scale = b.move_axis(weight_scale?, 0, 1);
    }
    b.mul(b.cast(sums, F32)?, b.mul(x_scale?, weight_scale?)?).map(Ok)
}

/// A pool of a quantized tensor, as a pool of its steps.
fn pool(b: &Builder, op: ReduceOp, window: &[WindowAxis], x: Value) -> Result<Option<Value>> {
    let Some(coded) = Coded::find(b, x)?.filter(|coded| coded.is_uniform(b, |_| true)) else { return Ok(None) };
    let Some(scale) = coded.scale.filter(|_| is_bounded(b, op, window, x)) else { return Ok(None) };
    let scale = b.compacted(scale, &b.repeating_axes(scale))?;
    let known = crate::interpret::Folder::default().fold(b, scale)?;
    if !known.is_some_and(|scale| scale.scalars().all(|x| x.to_f64() > 0.0 && x.to_f64().is_finite())) {
        return Ok(None);
    }
    b.mul(b.cast(b.pool(op, coded.steps(b)?, window)?, F32)?, scale).map(Some)
}

fn taps(window: &[WindowAxis]) -> usize {
    window.iter().map(|axis| axis.size).fold(1, usize::saturating_mul)
}

/// Whether a pool of centered bytes gives the same numbers in `i32` as in `f32`.
fn is_bounded(b: &Builder, op: ReduceOp, window: &[WindowAxis], x: Value) -> bool {
    match op {
        ReduceOp::Sum => taps(window) < 1 << 16,
        // A window with nothing in it gives the end of the type.
        ReduceOp::Min | ReduceOp::Max => !window.iter().zip(&b.shape(x)[2..]).any(|(axis, input)| axis.may_miss(input)),
        ReduceOp::Product => false,
    }
}
