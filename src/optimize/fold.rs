//! Constant folding. A broadcast is never stored: what is computed from broadcasts is computed once for each distinct
//! element, and broadcast again.

use super::narrow;
use crate::graph::{Builder, Graph, Literal, Op, Result, Rewrite, Value};
use crate::interpret::run;

/// A node is left to run time if its result has more elements than this, and than twice its constants.
const MAX_GROWTH: usize = 1 << 20;
/// It is also left if it would take more steps than this, and than a few for each element of its constants.
const MAX_WORK: usize = 1 << 25;

pub(super) fn rule(rewrite: &Rewrite) -> Result<Option<Value>> {
    match narrow::kept(rewrite)? {
        None => folded(rewrite)?.map(|constant| narrow::restored(rewrite, constant)).transpose(),
        kept => Ok(kept),
    }
}

/// The same for narrow weights too.
pub(super) fn folded(rewrite: &Rewrite) -> Result<Option<Value>> {
    let &Rewrite { builder: b, graph, value, node, inputs, .. } = rewrite;
    if let Op::Check(_) = node.op {
        return Ok(b.uniform(inputs[0]).filter(|ok| ok.to_i64() != 0).map(|_| inputs[1]));
    }

    let Some(sizes) = inputs.iter().map(|&input| stored_size(&b.graph(), input)).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let given = sizes.iter().sum::<usize>();
    let shape = &node.ty.shape;
    // A view of an iota stays symbolic, so that a gather can see which of its indices are plain coordinates.
    if inputs.is_empty() || node.ty.is_empty() || (matches!(node.op, Op::View(_)) && given == 0) {
        return Ok(None);
    }
    // A product packs its weights through any view, so a rearranged copy of large ones would only cost memory.
    let is_packed =
        || graph.users()[value.index()].iter().all(|&user| graph[user].op == Op::Dot && graph[user].inputs[0] != value);
    if matches!(node.op, Op::View(_))
        && inputs.len() == 1
        && given > MAX_GROWTH
        && node.ty.count() == given
        && is_packed()
    {
        return Ok(None);
    }

    let distinct = match &node.op {
        Op::View(_) if inputs.len() == 1 => {
            let view = b.apply(node.op.clone(), inputs)?;
            b.compacted(view, &b.repeating_axes(view))?
        }
        Op::Map(_) | Op::Gather => {
            let data = usize::from(node.op == Op::Gather);
            let mut axes: Vec<usize> = (0..shape.len()).collect();
            inputs[data..].iter().for_each(|&input| axes.retain(|axis| b.repeating_axes(input).contains(axis)));
            let operands = inputs[data..].iter().map(|&input| b.compacted(input, &axes)).collect::<Result<Vec<_>>>()?;
            b.apply(node.op.clone(), &[&inputs[..data], &operands].concat())?
        }
        op => b.apply(op.clone(), inputs)?,
    };
    if !b.is_known(distinct) {
        return Ok(None);
    }
    let work = b.graph().work(distinct);
    // What a pass computes stays in memory until it ends.
    let is_affordable = || b.budget.affords(work, b.graph().result_bytes(distinct), b.graph().scratch_bytes(distinct));
    if b.ty(distinct).most_elements() > MAX_GROWTH.max(2 * given) || work > MAX_WORK.max(8 * given) || !is_affordable()
    {
        return Ok(None);
    }
    let folded = run(&b.isolate(distinct)?, &[])?.remove(0);
    let name = inputs.iter().zip(sizes).max_by_key(|(_, size)| *size).and_then(|(&largest, _)| name(b, largest));
    b.broadcast(b.literal(Literal { tensor: folded, name })?, shape).map(Some)
}

/// The elements that `value` stores, if it is a constant, an iota or a view of one.
fn stored_size(graph: &Graph, value: Value) -> Option<usize> {
    match &graph[graph.viewed(value)].op {
        Op::Constant(literal) => Some(literal.tensor.len()),
        Op::Iota(_) => Some(0),
        _ => None,
    }
}

fn name(b: &Builder, value: Value) -> Option<std::sync::Arc<str>> {
    let graph = b.graph();
    if let Op::Constant(literal) = &graph[graph.viewed(value)].op { literal.name.clone() } else { None }
}
