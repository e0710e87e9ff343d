//! What the constant folder leaves narrow: the weights of products, and the tables of Gathers.

use crate::graph::{Builder, Coding, Literal, Op, Reader, Result, Rewrite, ScalarOp, Value, is_half};
use crate::tensor::ElementType::F32;

/// What takes the place of a node that must not be folded.
pub(super) fn kept(rewrite: &Rewrite) -> Result<Option<Value>> {
    let &Rewrite { builder: b, graph, value, node, inputs, .. } = rewrite;
    let has_halves = || is_half(b.element(inputs[0])) && b.graph().is_fixed_constant(inputs[0], usize::MAX);
    let is_multiplied = |old: Value| rewrite.reader(old) == Some(Reader::Product);
    let is_table = |old: Value| rewrite.reader(old) == Some(Reader::Gather);
    Ok(Some(match node.op {
        _ if node.ty.is_empty() => return Ok(None),
        Op::Dequantize(_) if rewrite.reader(value).is_some() => b.apply(node.op.clone(), inputs)?,
        Op::Map(ScalarOp::Cast(F32)) if has_halves() && rewrite.reader(value).is_some() => widened(b, inputs[0])?,
        // A product packs its weights through any view.
        Op::View(_) if inputs.len() == 1 && has_halves() && is_multiplied(value) => b.apply(node.op.clone(), inputs)?,
        // A table that is a product's weights too, or their transpose, is read where the product has them.
        Op::View(_)
            if inputs.len() == 1 && b.is_known(inputs[0]) && is_table(value) && is_multiplied(node.inputs[0]) =>
        {
            b.apply(node.op.clone(), inputs)?
        }
        Op::Gather
            if has_halves()
                && is_multiplied(graph.viewed(node.inputs[0]))
                && !b.is_known(b.apply(Op::Gather, inputs)?) =>
        {
            b.cast(b.apply(Op::Gather, &[&[widened(b, inputs[0])?], &inputs[1..]].concat())?, node.ty.element)?
        }
        _ => return Ok(None),
    }))
}

/// The `constant` that a node was folded to. It is narrowed again if it is weights that are only widened floats, in an
/// order that no product could have packed them from, as the filters of a transposed convolution are.
pub(super) fn restored(rewrite: &Rewrite, constant: Value) -> Result<Value> {
    let &Rewrite { builder: b, graph, value, .. } = rewrite;
    let source = graph.as_map(graph.unmoved(value), ScalarOp::Cast(F32)).map(|[source]| graph[source].ty.element);
    match (source.filter(|&element| is_half(element)), b.node(constant).op) {
        (Some(element), Op::Constant(Literal { tensor, name })) if rewrite.reader(value).is_some() => {
            widened(b, b.literal(Literal { tensor: tensor.converted(element)?, name })?)
        }
        _ => Ok(constant),
    }
}

/// A constant of 16-bit floats, or a view of one, as `f32`.
fn widened(b: &Builder, halves: Value) -> Result<Value> {
    let source = b.graph().viewed(halves);
    let whole = b.apply(Op::Dequantize(Coding::default()), &[source])?;
    if source == halves { Ok(whole) } else { b.apply(b.node(halves).op, &[whole]) }
}
