//! Finds attention: a product, scaled and masked, whose softmax is the left side of another product.
//!
//! The composite never stores the scores or the weights, so nothing else may need them.

use std::ops::Range;

use crate::graph::ScalarOp::{Add, Cast, Div, Equal, Mul, Not, Select, Sub, Tanh};
use crate::graph::{
    Attention, Builder, Graph, NanWeights, Op, ReduceOp, Result, Rewrite, ScalarOp, Value, ValueType, View, is_half,
};
use crate::size::Size;
use crate::tensor::ElementType;

/// The most nodes between the first product and the softmax.
const MAX_STEPS: usize = 10;
/// The keys among which those that are hidden are skipped. With fewer there is little to gain.
const SKIPPED_KEYS: Range<usize> = 129..i32::MAX as usize;
/// The least penalty that hides a key from any score.
const HIDDEN: f64 = 1e30;

/// What is done to the scores on their way to the softmax. Values are of the old graph.
#[derive(Clone, Copy)]
enum Step {
    Scale(f64),
    /// The hyperbolic tangent of a soft cap.
    Squash,
    /// `Add` or `Sub`.
    Shift(ScalarOp, Value),
    /// Where `condition` is not `kept_if`, the score becomes `fill`.
    Mask {
        condition: Value,
        kept_if: bool,
        fill: Value,
    },
    Regroup,
}

pub(super) fn rule(rewrite: &Rewrite) -> Result<Option<Value>> {
    let &Rewrite { builder: b, node, inputs, graph, .. } = rewrite;
    if node.op != Op::Dot || node.ty.element != ElementType::F32 || node.ty.is_empty() {
        return Ok(None);
    }
    let Some((scores, nan_weights)) = softmax_operand(rewrite, node.inputs[0]) else { return Ok(None) };
    let Some((product, steps)) = trace(rewrite, scores, MAX_STEPS) else { return Ok(None) };
    // Only a cap that comes first can be applied to the product alone.
    let others = steps.iter().skip_while(|step| matches!(step, Step::Scale(_) | Step::Squash | Step::Regroup));
    let caps = steps.iter().filter(|step| matches!(step, Step::Squash)).count();
    if caps > 1 || others.clone().any(|step| matches!(step, Step::Squash)) {
        return Ok(None);
    }
    let mut boundary: Vec<Value> = [&graph[product].inputs[..], &node.inputs[1..]].concat();
    boundary.extend(others.flat_map(|step| match *step {
        Step::Shift(_, bias) => vec![bias],
        Step::Mask { condition, fill, .. } => vec![condition, fill],
        Step::Scale(_) | Step::Squash | Step::Regroup => Vec::new(),
    }));
    rewrite.absorb_origins(&boundary);

    let shape = b.shape(inputs[0]);
    let (batch, [queries, columns]) = shape.split_last_chunk().expect("weights are matrices");
    let depth = &graph[graph[product].inputs[0]].ty.shape.last().expect("so are queries").clone();
    let regrouped = |x: Value, matrix: [&Size; 2]| {
        let x = b.reshape(x, [batch, &b.shape(x)[b.rank(x) - 2..]].concat())?;
        b.apply(Op::View(View::identity([batch, &matrix.map(Size::clone)].concat())), &[x])
    };
    let operand = |old: Value| regrouped(rewrite.copy_of(old), [queries, columns]);
    let [query, keys] = [0, 1].map(|side| unscaled(b, rewrite.copy_of(graph[product].inputs[side])));
    let (query, query_scale) = query?;
    let (keys, key_scale) = keys?;
    let zeros = b.full(b.ty(inputs[0]), 0)?;
    let everywhere = b.full(ValueType::new(ElementType::Bool, &shape[..]), true)?;
    let mut scale = query_scale * key_scale;
    let mut bias = zeros;
    let mut kept = everywhere;
    let mut fill = zeros;
    let mut cap = None;
    for step in steps {
        match step {
            Step::Scale(factor) => {
                *cap.as_mut().unwrap_or(&mut scale) *= factor;
                let scaled = |x: Value| if x == zeros { Ok(x) } else { scaled_once(b, x, factor) };
                (bias, fill) = (scaled(bias)?, scaled(fill)?);
            }
            Step::Squash => cap = Some(1.0),
            Step::Shift(op, amount) => {
                let shifted = |x: Value| match (op, operand(amount)?) {
                    (Add, amount) if x == zeros => Ok(amount),
                    (_, amount) => b.apply(Op::Map(op), &[x, amount]),
                };
                bias = shifted(bias)?;
                fill = if kept == everywhere { fill } else { shifted(fill)? };
            }
            Step::Mask { condition, kept_if, fill: other } => {
                let condition = if kept_if { operand(condition)? } else { b.unary(Not, operand(condition)?)? };
                (kept, fill) = match kept == everywhere {
                    true => (condition, operand(other)?),
                    false => (b.and(kept, condition)?, b.select(condition, fill, operand(other)?)?),
                };
            }
            Step::Regroup => {}
        }
    }
    let op = Op::Attention(Attention { scale: scale.to_bits(), cap: cap.map(f64::to_bits), nan_weights });
    b.apply(
        op,
        &[
            regrouped(query, [queries, depth])?,
            regrouped(keys, [depth, columns])?,
            inputs[1],
            bias,
            kept,
            fill,
            reach(b, [bias, kept, fill])?,
        ],
    )
    .map(Some)
}

/// `x` times `factor`, still repeated along the axes that `x` is, so that heads go on sharing a mask.
fn scaled_once(b: &Builder, x: Value, factor: f64) -> Result<Value> {
    b.broadcast(b.mul(b.compacted(x, &b.repeating_axes(x))?, factor)?, b.shape(x))
}

/// For each query, one more than its last key that a mask leaves any weight. Heads and layers with one mask share this.
fn reach(b: &Builder, mask: [Value; 3]) -> Result<Value> {
    let shape = b.shape(mask[0]);
    let last = shape.len() - 1;
    let all = b.full(ValueType::new(ElementType::I32, &shape[..last]), i32::MAX)?;
    let mut repeating = b.repeating_axes(mask[0]);
    repeating.retain(|axis| mask.iter().all(|&part| b.repeating_axes(part).contains(axis)));
    let is_causal = !repeating.contains(&last) && !repeating.contains(&(last - 1));
    if !is_causal || !SKIPPED_KEYS.contains(&shape[last].room()) {
        return Ok(all);
    }
    let [bias, kept, fill] = mask.map(|part| b.compacted(part, &repeating));
    let penalty = b.select(kept?, bias?, fill?)?;
    let counts = b.add(b.cast(b.iota([shape[last].clone()], 0)?, ElementType::I32)?, 1)?;
    // A key has no weight if its penalty is far greater than another's. Without such a gap, every key counts.
    let needed = b.select(b.less(-HIDDEN / 10.0, penalty)?, counts, i32::MAX)?;
    let furthest = b.reduce(ReduceOp::Max, b.select(b.less_equal(penalty, -HIDDEN)?, 0, needed)?, &[last])?;
    b.broadcast(b.select(b.equal(furthest, 0)?, i32::MAX, furthest)?, &shape[..last])
}

/// The operand of `value`, if that only reshapes the axes before the last two.
fn regrouping(graph: &Graph, value: Value) -> Option<Value> {
    let node = &graph[value];
    let source = *node.inputs.first().filter(|_| node.op.is_movement(node.inputs.len()))?;
    let from = &graph[source].ty.shape;
    let to = &node.ty.shape;
    let is_reshape = graph.as_view(value).is_none_or(|(view, _)| View::squeezing(from, to).as_ref() == Some(view));
    (is_reshape && from.last_chunk::<2>()? == to.last_chunk::<2>()?).then_some(source)
}

/// The operand of `value`, if that only takes its first rows and columns, as where a mask spells their number another way.
fn corner(graph: &Graph, value: Value) -> Option<Value> {
    let source = graph.conformed(value);
    let [from, to] = [source, value].map(|x| graph[x].ty.shape.split_last_chunk::<2>().map(|(batch, _)| batch));
    (source != value && from? == to?).then_some(source)
}

/// What `value` was before it was rounded to 16 bits. Eager attention in such a type rounds its scores or its weights.
fn before_rounding(rewrite: &Rewrite, value: Value) -> Option<Value> {
    let graph = rewrite.graph;
    let [halves] = graph.as_map(value, Cast(ElementType::F32))?;
    let element = graph[halves].ty.element;
    let [source] = graph.as_map(halves, Cast(element))?;
    (is_half(element) && rewrite.use_count(halves) == 1).then_some(source)
}

/// The scores, if `weights` is their softmax along the last axis, perhaps with each NaN replaced by 0.
fn softmax_operand(rewrite: &Rewrite, weights: Value) -> Option<(Value, NanWeights)> {
    let graph = rewrite.graph;
    if rewrite.use_count(weights) != 1 {
        return None;
    }
    if let Some(source) = regrouping(graph, weights).or_else(|| before_rounding(rewrite, weights)) {
        return softmax_operand(rewrite, source);
    }
    let (softmax, nan_weights, uses) = match graph.as_map(weights, Select) {
        Some([is_number, p, zero]) => {
            let is_guard = graph.as_map(is_number, Equal) == Some([p, p]) && graph.uniform(zero)?.to_f64() == 0.0;
            (is_guard && rewrite.use_count(is_number) == 1).then_some((p, NanWeights::Zeroed, 3))?
        }
        None => (weights, NanWeights::Kept, 1),
    };
    let node = &graph[softmax];
    let is_softmax = node.op == Op::Softmax { axis: node.ty.rank() - 1 } && rewrite.use_count(softmax) == uses;
    is_softmax.then(|| (node.inputs[0], nan_weights))
}

/// The product that `scores` come from, and the steps from there.
fn trace(rewrite: &Rewrite, scores: Value, steps_left: usize) -> Option<(Value, Vec<Step>)> {
    let graph = rewrite.graph;
    let node = &rewrite.graph[scores];
    let factor = |value: Value| graph.uniform(value).map(|number| number.to_f64()).filter(|x| is_tame(*x));
    let candidates = match (&node.op, &node.inputs[..]) {
        _ if rewrite.use_count(scores) != 1 || steps_left == 0 => return None,
        (Op::Dot, _) => return Some((scores, Vec::new())),
        (Op::Map(Mul), &[x, y] | &[y, x]) if let Some(factor) = factor(y) => vec![(x, Step::Scale(factor))],
        (Op::Map(Div), &[x, y]) => vec![(x, Step::Scale(1.0 / factor(y)?))],
        (Op::Map(Tanh), &[x]) => vec![(x, Step::Squash)],
        (Op::Map(Add), &[x, y]) => vec![(x, Step::Shift(Add, y)), (y, Step::Shift(Add, x))],
        (Op::Map(Sub), &[x, y]) => vec![(x, Step::Shift(Sub, y))],
        (Op::Map(Select), &[condition, x, y]) => vec![
            (x, Step::Mask { condition, kept_if: true, fill: y }),
            (y, Step::Mask { condition, kept_if: false, fill: x }),
        ],
        (Op::Map(Cast(_)), _) => return trace(rewrite, before_rounding(rewrite, scores)?, steps_left - 1),
        _ => vec![(regrouping(graph, scores).or_else(|| corner(graph, scores))?, Step::Regroup)],
    };
    candidates.into_iter().find_map(|(earlier, step)| {
        trace(rewrite, earlier, steps_left - 1).map(|(product, steps)| (product, [steps, vec![step]].concat()))
    })
}

/// Whether a few such factors can be multiplied together without leaving the range of `f32`.
fn is_tame(factor: f64) -> bool {
    (1e-3..=1e3).contains(&factor.abs())
}

/// `x` without a constant factor, and that factor.
fn unscaled(b: &Builder, x: Value) -> Result<(Value, f64)> {
    let node = b.node(x);
    let factor = |value: Value| b.uniform(value).map(|number| number.to_f64()).filter(|x| is_tame(*x));
    Ok(match (&node.op, &node.inputs[..]) {
        (Op::Map(Mul), &[x, y] | &[y, x]) if let Some(factor) = factor(y) => (x, factor),
        (Op::Map(Div), &[x, y]) if let Some(divisor) = factor(y) => (x, 1.0 / divisor),
        (op, &[source]) if b.ends_few_movements(x) => {
            let (source, factor) = unscaled(b, source)?;
            (b.apply(op.clone(), &[source])?, factor)
        }
        _ => (x, 1.0),
    })
}
