//! Rounds weights to `bf16`: those of products, and the embeddings that products go on to read. The folder then keeps them narrow.

use crate::graph::{Builder, Graph, Op, Result, Rewrite, ScalarOp, Value, is_half};
use crate::tensor::ElementType::{BF16, F16, F32};

/// A shorter sum gains little, and its weights are often no learned ones, but frequencies or coordinates.
const LEAST_DEPTH: usize = 16;
/// The same for a smaller table.
const LEAST_TABLE: usize = 1 << 16;

pub(super) fn rule(&Rewrite { builder: b, graph, value, node, inputs, .. }: &Rewrite) -> Result<Option<Value>> {
    let room = |operand: usize| b.shape(inputs[operand]).room();
    let is_large = |table: Value| b.ty(b.graph().viewed(table)).most_elements() >= LEAST_TABLE;
    let operand = match node.op {
        _ if node.ty.element != F32 || node.ty.is_empty() => return Ok(None),
        Op::Dot if room(1)[node.ty.rank() - 2] >= LEAST_DEPTH => 1,
        // The filters of a depthwise convolution are few, and its kernel reads floats.
        Op::Conv { groups, .. }
            if room(1)[1..].iter().product::<usize>() >= LEAST_DEPTH && (groups == 1 || room(1)[1] > 1) =>
        {
            1
        }
        Op::Gather if b.is_constant(inputs[0]) && is_large(inputs[0]) && ends_in_products(graph, value) => 0,
        _ => return Ok(None),
    };
    let Some(weights) = rounded(b, inputs[operand])? else { return Ok(None) };
    let mut inputs = inputs.to_vec();
    inputs[operand] = weights;
    b.apply(node.op.clone(), &inputs).map(Some)
}

/// `weights` with the values of `bf16`, if they are known and are not yet that narrow.
fn rounded(b: &Builder, weights: Value) -> Result<Option<Value>> {
    let source = b.graph().viewed(weights);
    let node = b.node(source);
    let is_wider = match node.op {
        Op::Dequantize(_) => b.element(node.inputs[0]) == F16,
        Op::Map(ScalarOp::Cast(_)) if is_half(b.element(node.inputs[0])) => b.element(node.inputs[0]) == F16,
        Op::Constant(_) | Op::Map(_) => b.is_known(source),
        _ => false,
    };
    if !is_wider {
        return Ok(None);
    }
    let whole = [BF16, F32].into_iter().try_fold(source, |x, to| b.apply(Op::Map(ScalarOp::Cast(to)), &[x]))?;
    if source == weights { Ok(Some(whole)) } else { b.apply(b.node(weights).op, &[whole]).map(Some) }
}

/// Whether `value` is only moved, scaled, added and normalized, until it is multiplied, and perhaps added to a product too. A table of
/// anything else, such as thresholds or offsets, must stay exact.
fn ends_in_products(graph: &Graph, value: Value) -> bool {
    let is_product = |op: &Op| matches!(op, Op::Dot | Op::Conv { .. } | Op::Attention(_));
    let mut is_multiplied = false;
    let mut has_product = vec![false; graph.len()];
    let mut has_value = vec![false; graph.len()];
    has_value[value.index()] = true;
    for (own, node) in graph.nodes().filter(|(own, _)| *own > value) {
        let any = |flags: &[bool]| node.inputs.iter().any(|input| flags[input.index()]);
        let passes = matches!(
            node.op,
            Op::Map(ScalarOp::Add | ScalarOp::Mul)
                | Op::View(_)
                | Op::Reshape(_)
                | Op::Concat { .. }
                | Op::Normalize { .. }
                | Op::Check(_)
        );
        if any(&has_value) && !passes && !is_product(&node.op) {
            return false;
        }
        is_multiplied |= is_product(&node.op) && any(&has_value);
        has_product[own.index()] =
            is_product(&node.op) || (matches!(node.op, Op::Map(_) | Op::View(_) | Op::Reshape(_)) && any(&has_product));
        has_value[own.index()] = any(&has_value) && !has_product[own.index()];
    }
    is_multiplied && !graph.results.iter().any(|result| has_value[result.index()])
}
