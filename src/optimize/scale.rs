//! Folds constant scales and shifts that follow a product into its weights and its bias. Batch normalization is one
//! of each.
//!
//! The rule only writes the arithmetic on the constants; the next pass folds it. Narrow weights stay as they are.

use crate::graph::{Builder, Op, Result, Rewrite, ScalarOp, Value};

/// `product + bias`, where the product's weights and the bias are constant.
struct Layer {
    product: Value,
    bias: Option<Value>,
}

pub(super) fn rule(rewrite: &Rewrite) -> Result<Option<Value>> {
    let &Rewrite { builder: b, node, inputs, .. } = rewrite;
    let Op::Map(op @ (ScalarOp::Add | ScalarOp::Sub | ScalarOp::Mul | ScalarOp::Div)) = node.op else {
        return Ok(None);
    };
    let side = usize::from(b.is_constant(inputs[0]) && matches!(op, ScalarOp::Add | ScalarOp::Mul));
    let x = inputs[side];
    let constant = inputs[1 - side];
    let layer = layer(b, x).filter(|_| node.ty.element.is_float() && rewrite.is_only_user(side, is_product));
    let Some(Layer { product, bias }) = layer else { return Ok(None) };
    let Some(vector) = per_channel(b, product, constant)?.filter(|_| is_tame(b, op, constant)) else { return Ok(None) };

    let combine = |x: Value, y: Value| b.apply(Op::Map(op), &[x, y]);
    let (product, bias) = match (op, bias) {
        (ScalarOp::Add | ScalarOp::Sub, None) => return Ok(None),
        (ScalarOp::Add | ScalarOp::Sub, Some(bias)) => (product, Some(combine(bias, constant)?)),
        _ => {
            let old = b.node(product);
            let weights = old.inputs[1];
            let axis = if old.op == Op::Dot { old.ty.rank() - 1 } else { 0 };
            let weights = combine(weights, b.broadcast_along(vector, axis, b.shape(weights))?)?;
            b.absorb_origin(product);
            (b.apply(old.op, &[old.inputs[0], weights])?, bias.map(|bias| combine(bias, constant)).transpose()?)
        }
    };
    b.absorb_origin(x);
    bias.map_or(Ok(product), |bias| b.add(product, bias)).map(Some)
}

fn is_product(op: &Op) -> bool {
    matches!(op, Op::Dot | Op::Conv { .. })
}

fn layer(b: &Builder, value: Value) -> Option<Layer> {
    let graph = b.graph();
    let (product, bias) = match graph.as_map(value, ScalarOp::Add) {
        Some([x, y]) if b.is_constant(x) => (y, Some(x)),
        Some([x, y]) if b.is_constant(y) => (x, Some(y)),
        _ => (value, None),
    };
    let node = &graph[product];
    let has_weights = is_product(&node.op)
        && b.is_constant(node.inputs[1])
        && !matches!(graph[graph.unmoved(node.inputs[1])].op, Op::Dequantize(_))
        && !graph.as_view(node.inputs[1]).is_some_and(|(view, _)| view.is_broadcast());
    (has_weights && !node.ty.is_empty()).then_some(Layer { product, bias })
}

/// `constant` as a vector with one entry for each of the product's channels, if it varies along no other axis.
fn per_channel(b: &Builder, product: Value, constant: Value) -> Result<Option<Value>> {
    let shape = b.shape(product);
    let channel = if b.node(product).op == Op::Dot { shape.len() - 1 } else { 1 };
    let others: Vec<usize> = (0..shape.len()).filter(|&axis| axis != channel).collect();
    let repeating = b.repeating_axes(constant);
    if shape[channel].is_open() || !others.iter().all(|axis| repeating.contains(axis)) {
        return Ok(None);
    }
    b.reshape(b.compacted(constant, &others)?, &shape[channel..=channel]).map(Some)
}

/// Whether `constant` is known, and cannot make finite weights overflow or turn into NaN.
fn is_tame(b: &Builder, op: ScalarOp, constant: Value) -> bool {
    let range = if op == ScalarOp::Div { 1e-15..=f64::MAX } else { 0.0..=1e15 };
    let graph = b.graph();
    graph
        .constant(graph.viewed(constant))
        .filter(|tensor| b.budget.affords(tensor.len(), 0, 0))
        .is_some_and(|tensor| tensor.scalars().all(|x| range.contains(&x.to_f64().abs())))
}
