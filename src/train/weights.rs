//! Tells a model's weights from its other constants, which a file stores alike.
//!
//! A weight is a named tensor of floats that reaches the computation as a filter, a factor, a term or a table. So these
//! are not: what only divides or is subtracted (scales, means), what only passes through a square root (variances), the
//! scale of an integer tensor, a bound, an exponent, a mask of huge numbers or of zeros and ones, zeros that a loop only
//! starts from, and a single number, unless it is the filter or the bias of a product.

use std::sync::Arc;

use crate::graph::{Graph, Literal, Loop, Node, Op, ScalarOp, Value};
use crate::tensor::Tensor;

/// Masks stand for minus infinity with numbers at least this large. Only the filter or the bias of a layer
/// may come near it, as one does that predicts a price.
const MASK_MAGNITUDE: f64 = 1e4;

/// Calls `visit` with each named constant of `graph` and of its regions, and with whether it is used as a weight.
pub(super) fn survey(graph: &Graph, visit: &mut dyn FnMut(&Arc<str>, &Tensor, bool)) {
    let is_constant = constant_elements(graph);
    // Whether each constant value is used as a weight, and whether directly by a product.
    let mut is_used = vec![false; graph.len()];
    let mut is_in_product = vec![false; graph.len()];
    let mut is_in_layer = vec![false; graph.len()];
    let is_layer = |value: Value| {
        is_product(graph, value) && source(graph, value).inputs.iter().any(|input| is_constant[input.index()])
    };
    for (value, node) in graph.nodes().rev() {
        let v = value.index();
        node.op.regions().into_iter().for_each(|region| survey(region, visit));
        for (position, input) in node.inputs.iter().enumerate() {
            is_used[input.index()] |= (is_used[v] || !is_constant[v]) && takes_weight(graph, node, position);
            is_in_product[input.index()] |= match node.op {
                Op::Dot | Op::Conv { .. } => true,
                Op::Map(ScalarOp::Add) => is_product(graph, node.inputs[1 - position]),
                Op::View(_) | Op::Reshape(_) | Op::Map(ScalarOp::Cast(_)) => is_in_product[v],
                _ => false,
            };
            is_in_layer[input.index()] |= match node.op {
                Op::Dot | Op::Conv { .. } => true,
                Op::Map(ScalarOp::Add) => is_layer(node.inputs[1 - position]),
                Op::View(_) | Op::Reshape(_) | Op::Map(ScalarOp::Cast(_)) => is_in_layer[v],
                _ => false,
            };
        }
        if let Op::Constant(Literal { name: Some(name), tensor }) = &node.op {
            let has_size = tensor.len() > 1 || (tensor.len() == 1 && tensor.ty().rank() > 0 && is_in_product[v]);
            let is_plausible = || !is_huge_mask(tensor, is_in_layer[v]);
            visit(name, tensor, tensor.element().is_float() && is_used[v] && has_size && is_plausible());
        }
    }
}

/// For each node, whether its elements depend on no input. How many it has may.
fn constant_elements(graph: &Graph) -> Vec<bool> {
    let mut is_constant: Vec<bool> = Vec::new();
    for (_, node) in graph.nodes() {
        let is_opaque = matches!(node.op, Op::Parameter | Op::Size(_)) || !node.op.regions().is_empty();
        is_constant.push(!is_opaque && node.inputs.iter().all(|input| is_constant[input.index()]));
    }
    is_constant
}

fn takes_weight(graph: &Graph, node: &Node, position: usize) -> bool {
    use ScalarOp::*;
    match node.op {
        Op::Map(Sub | Div) | Op::View(_) | Op::Gather => position == 0,
        Op::Map(Mul) => !is_from_integers(graph, node.inputs[1 - position]) && !is_mask(graph, node.inputs[position]),
        // What is clamped by one number, or raised to a power that is no root, is neither a bound nor a variance.
        Op::Map(Min | Max) => graph.uniform(node.inputs[1 - position]).is_some(),
        Op::Map(Pow) => position == 0 && graph.uniform(node.inputs[1]).is_some_and(|power| power.to_f64() >= 1.0),
        Op::Map(Sqrt | Rem | Floor | Ceil | Round | Bitcast(_)) | Op::Dequantize(_) => false,
        Op::Loop(Loop { carried, .. }) if position <= carried => !is_zeros(graph, node.inputs[position]),
        _ => node.ty.element.is_float() || !node.op.regions().is_empty(),
    }
}

/// The node that makes the numbers of `value`, before they are moved or converted from one float type to another.
fn source(graph: &Graph, value: Value) -> &Node {
    let converts =
        |node: &Node| matches!(node.op, Op::Map(ScalarOp::Cast(_))) && graph[node.inputs[0]].ty.element.is_float();
    let mut node = &graph[value];
    while converts(node) || node.op.is_movement(node.inputs.len()) {
        node = &graph[node.inputs[0]];
    }
    node
}

fn is_huge_mask(tensor: &Tensor, is_in_layer: bool) -> bool {
    let sizes = || tensor.scalars().map(|x| x.to_f64().abs());
    let is_huge = |size: f64| size >= MASK_MAGNITUDE;
    let looks_like_one = || sizes().any(|size| size == 0.0) && sizes().all(|size| size == 0.0 || is_huge(size));
    !sizes().all(f64::is_finite) || (sizes().any(is_huge) && (!is_in_layer || looks_like_one()))
}

/// Whether `value` is a constant of zeros and ones. A weight may start as either, but not as both.
fn is_mask(graph: &Graph, value: Value) -> bool {
    let Op::Constant(Literal { tensor, .. }) = &source(graph, value).op else { return false };
    let numbers = || tensor.scalars().map(|x| x.to_f64());
    numbers().all(|x| x == 0.0 || x == 1.0) && numbers().any(|x| x == 0.0) && numbers().any(|x| x == 1.0)
}

fn is_product(graph: &Graph, value: Value) -> bool {
    matches!(source(graph, value).op, Op::Dot | Op::Conv { .. })
}

/// Exporters store the first state of a recurrent layer, which is zeros, as they store a weight.
fn is_zeros(graph: &Graph, value: Value) -> bool {
    matches!(&source(graph, value).op, Op::Constant(Literal { tensor, .. }) if tensor.scalars().all(|x| x.to_f64() == 0.0))
}

fn is_from_integers(graph: &Graph, value: Value) -> bool {
    let node = source(graph, value);
    matches!(node.op, Op::Map(ScalarOp::Cast(_))) && graph[node.inputs[0]].ty.element.is_integer()
}
