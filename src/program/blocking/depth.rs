//! Cuts a deep product into a sum of shallower ones, each of which adds to the last in its epilogue.
//!
//! Every panel of weights is multiplied by the same rows of the left side. If those do not stay in the cache beside two
//! panels, they come from memory again for each panel.

use crate::graph::{Op, Result, Rewrite, Value};
use crate::target::Machine;
use crate::tensor::ElementType;

/// With fewer rows than this, a product waits for its weights whatever the left side does.
const FEW_ROWS: usize = 32;
/// About the bytes of cache that each step of depth takes: a column of some 200 rows, and a row of two panels.
const STEP_SIZE: usize = 1024;
/// Each part costs code.
const MAX_PARTS: usize = 64;

pub(super) fn rule(&Rewrite { builder: b, node, inputs, .. }: &Rewrite, machine: &Machine) -> Result<Option<Value>> {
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
    let most = machine.cache_size / STEP_SIZE;
    if rows < FEW_ROWS || !(most * 3 / 2 + 1..=most * MAX_PARTS).contains(&depth) {
        return Ok(None);
    }
    let size = depth.div_ceil(depth.div_ceil(most)).next_multiple_of(16);
    let part = |start: usize| {
        let range = start..depth.min(start + size);
        b.apply(Op::Dot, &[b.slice(inputs[0], rank - 1, range.clone())?, b.slice(inputs[1], rank - 2, range)?])
    };
    (size..depth).step_by(size).try_fold(part(0)?, |sum, start| b.add(sum, part(start)?)).map(Some)
}
