//! Cuts a deep product into a sum of shallower ones, each of which adds to the last in its epilogue.
//!
//! Every panel of weights is multiplied by the same rows of the left side. If those do not stay in the cache beside two
//! panels, they come from memory again for each panel.

use crate::graph::{Activations, Op, Result, Rewrite, Value};
use crate::program::LowerOptions;
use crate::program::round::has_bf16_weights;

use crate::tensor::ElementType;

/// With fewer rows than this, a product waits for its weights whatever the left side does.
const FEW_ROWS: usize = 32;
/// About the bytes of cache that each step of depth takes: a column of some 200 rows, and a row of two panels.
const STEP_SIZE: usize = 1024;
/// Each part costs code.
const MAX_PARTS: usize = 64;

pub(super) fn rule(
    rewrite: &Rewrite,
    LowerOptions { machine, rounds, winograd, .. }: LowerOptions,
) -> Result<Option<Value>> {
    let &Rewrite { builder: b, node, inputs, .. } = rewrite;
    if node.op != Op::Dot
        || node.ty.element != ElementType::F32
        || !b.is_constant(inputs[1])
        || b.shape(inputs[1]).is_open()
    {
        return Ok(None);
    }
    let shape = b.shape(inputs[0]).room();
    let rank = node.ty.rank();
    let rows = shape[rank - 2];
    let depth = shape[rank - 1];
    let is_halved = rounds && has_bf16_weights(&b.graph(), inputs[1]);
    let most = machine.cache_size / if is_halved { STEP_SIZE / 2 } else { STEP_SIZE };
    // A crossed product is quicker, and so has less time to wait for its rows.
    let whole = if machine.has_spare_adders && winograd && !is_halved { most } else { most * 3 / 2 };
    if rows < FEW_ROWS || !(whole + 1..=most * MAX_PARTS).contains(&depth) {
        return Ok(None);
    }
    let Some(multiple) = multiple_of_cut(rewrite) else { return Ok(None) };
    let size = depth.div_ceil(depth.div_ceil(most)).next_multiple_of(multiple);
    let part = |start: usize| {
        let range = start..depth.min(start + size);
        b.apply(Op::Dot, &[b.slice(inputs[0], rank - 1, range.clone())?, b.slice(inputs[1], rank - 2, range)?])
    };
    (size..depth).step_by(size).try_fold(part(0)?, |sum, start| b.add(sum, part(start)?)).map(Some)
}

/// What the depth of each part is a multiple of, if the weights may be cut.
///
/// Narrow ones are cut between their blocks. They stay whole if a Gather reads the same panels, or if the left side may
/// become bytes, which take a quarter of the cache.
fn multiple_of_cut(&Rewrite { graph, node, .. }: &Rewrite) -> Option<usize> {
    const USUAL: usize = 16;
    let weights = &graph[graph.unmoved(node.inputs[1])];
    let Op::Dequantize(coding) = &weights.op else { return Some(USUAL) };
    let is_table = |data: Value| graph[graph.unmoved(data)].inputs.first() == weights.inputs.first();
    let is_tied = graph.nodes().any(|(_, node)| node.op == Op::Gather && is_table(node.inputs[0]));
    let short =
        coding.block.iter().zip(&weights.ty.shape).filter(|(block, extent)| **block > 1 && **block < extent.room());
    let multiple = short.map(|(&block, _)| block).max().unwrap_or(USUAL);
    (!is_tied && coding.activations == Activations::Exact).then_some(multiple)
}
