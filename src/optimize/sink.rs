//! Moves a reshape or a transpose of a heavy node below the elementwise nodes that follow it. They then have the
//! heavy node's own shape, so they can be folded into its weights or run as its epilogue.

use crate::graph::{Graph, Op, Result, Rewrite, Value};

/// How far back to look for the heavy node. Epilogues are shorter than this.
const MAX_DEPTH: usize = 48;

pub(super) fn rule(&Rewrite { builder: b, node, inputs, .. }: &Rewrite) -> Result<Option<Value>> {
    if !matches!(node.op, Op::Map(_)) || node.ty.is_empty() {
        return Ok(None);
    }
    let found =
        inputs.iter().filter_map(|&input| Some((undo(&b.graph(), input)?, input))).max_by_key(|(_, input)| *input);
    let Some((inverse, moved)) = found else { return Ok(None) };
    let operands = inputs.iter().map(|&input| b.apply(inverse.clone(), &[input])).collect::<Result<Vec<_>>>()?;
    // A broadcast that that shape cannot express would need a division for each element.
    let is_tangled = |(&old, &new): (&Value, &Value)| {
        let graph = b.graph();
        matches!(graph[new].op, Op::Reshape(_)) && graph.as_view(old).is_some_and(|(view, _)| view.is_broadcast())
    };
    if inputs.iter().zip(&operands).any(is_tangled) {
        return Ok(None);
    }
    let result = b.apply(node.op.clone(), &operands)?;
    let movement = b.node(moved);
    b.absorb_origin(moved);
    b.apply(movement.op, &[result]).map(Some)
}

/// The operation that undoes `value`, if that only rearranges what a heavy node has led to.
fn undo(graph: &Graph, value: Value) -> Option<Op> {
    let node = &graph[value];
    let source = *node
        .inputs
        .first()
        .filter(|&&source| node.op.is_movement(node.inputs.len()) && follows_host(graph, source))?;
    let shape = &graph[source].ty.shape;
    match &node.op {
        Op::View(view) => view.inverse(shape).map(Op::View),
        _ => Some(Op::Reshape(shape.clone())),
    }
}

fn follows_host(graph: &Graph, value: Value) -> bool {
    let mut layer = vec![value];
    for _ in 0..MAX_DEPTH {
        if layer.iter().any(|&value| graph[value].op.takes_epilogue()) {
            return true;
        }
        layer = layer
            .iter()
            .filter(|&&value| matches!(graph[value].op, Op::Map(_)))
            .flat_map(|&value| graph[value].inputs.clone())
            .collect();
        layer.sort_unstable();
        layer.dedup();
    }
    false
}
