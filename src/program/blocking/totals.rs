//! Cuts a large reduction with few results in two. A work item never splits a sum, so as one it would leave threads idle.

use crate::graph::{Op, Result, Rewrite, Value};

/// With fewer terms, or more results, it has nothing to gain.
const FEWEST_TERMS: usize = 1 << 15;
const MOST_RESULTS: usize = 256;
/// The least that each of the two reductions combines.
const FEW: usize = 16;

pub(super) fn rule(&Rewrite { builder: b, node, inputs, .. }: &Rewrite) -> Result<Option<Value>> {
    let Op::Reduce { op, ref axes } = node.op else { return Ok(None) };
    let shape = b.shape(inputs[0]).room();
    let Some(position) = axes.iter().position(|&axis| shape[axis] >= FEW) else { return Ok(None) };
    let (outer, inner) = axes.split_at(position + 1);
    let is_large = shape.iter().product::<usize>() >= FEWEST_TERMS
        && inner.iter().map(|&axis| shape[axis]).product::<usize>() >= FEW;
    if !is_large || node.ty.most_elements() > MOST_RESULTS {
        return Ok(None);
    }
    let reduce = |x: Value, axes: &[usize]| b.apply(Op::Reduce { op, axes: axes.to_vec() }, &[x]);
    reduce(reduce(inputs[0], inner)?, outer).map(Some)
}
