//! Cuts a scatter that may add very many terms to one element into blocks, each of which adds to a tensor of its own.
//!
//! A scatter adds in memory, term after term, and would drift as any long sum does. Where there are too many elements
//! for enough such tensors, it adds in `f64` instead.

use crate::graph::{Affine, Builder, MAX_RANK, Op, ReduceOp, Result, Value, View};
use crate::tensor::ElementType::F64;
use crate::tensor::TensorType;

/// The terms that one block may add to one element.
const BLOCK: usize = 256;
/// Fewer blocks gain too little.
const FEWEST_BLOCKS: usize = 8;
/// The updates for each partial sum, at least. That keeps the sums cheap to clear and to add.
const UPDATES_PER_SUM: usize = 4;

/// The most terms that `f32` may add to one element. `f64` is exact enough for any number, but fills no vectors.
const MOST_IN_F32: usize = 1 << 16;

/// What a scatter that adds floats gives, if it is long enough to need another form.
pub(super) fn in_blocks(b: &Builder, inputs: &[Value]) -> Result<Option<Value>> {
    let &[data, updates, ref indices @ ..] = inputs else { unreachable!("a scatter has these operands") };
    let whole = b.ty(data).room();
    let shape = b.shape(updates).room();
    let is_fixed = !b.shape(data).is_open() && !b.shape(updates).is_open();
    let colliding = (0..shape.len()).filter(|&axis| !indices.iter().any(|&index| counts_along(b, index, axis)));
    let Some(axis) = colliding.clone().max_by_key(|&axis| shape[axis]) else { return Ok(None) };
    let terms: usize = colliding.map(|axis| shape[axis]).product();
    let most = (terms / BLOCK).min(b.ty(updates).most_elements() / (UPDATES_PER_SUM * whole.len())).min(shape[axis]);
    let takes_blocks = is_fixed && most >= FEWEST_BLOCKS && shape.len().max(whole.rank()) < MAX_RANK;
    if terms / if takes_blocks { most } else { 1 } > MOST_IN_F32 {
        let sums = b.scatter(Some(ReduceOp::Sum), b.cast(data, F64)?, b.cast(updates, F64)?, indices)?;
        return b.cast(sums, whole.element).map(Some);
    }
    if !takes_blocks {
        return Ok(None);
    }

    let length = shape[axis].div_ceil(most);
    let blocks = shape[axis] / length;
    let mut blocked = View::identity([&[blocks], &shape[..]].concat());
    blocked.shape[1 + axis] = length.into();
    blocked.coordinates.remove(0);
    blocked.coordinates[axis].steps[0] = length as i64;
    let in_blocks = |&x: &Value| b.view(x, blocked.clone());
    let places = [b.iota(&blocked.shape, 0)].into_iter().chain(indices.iter().map(in_blocks));
    let zeros = b.full(TensorType::new(whole.element, [&[blocks], &whole.shape[..]].concat()), 0)?;
    let sums = b.scatter(Some(ReduceOp::Sum), zeros, in_blocks(&updates)?, &places.collect::<Result<Vec<_>>>()?)?;

    let rest = |&x: &Value| b.slice(x, axis, blocks * length..shape[axis]);
    let places = indices.iter().map(rest).collect::<Result<Vec<_>>>()?;
    let begun = b.scatter(Some(ReduceOp::Sum), data, rest(&updates)?, &places)?;
    b.add(begun, b.reduce(ReduceOp::Sum, sums, &[0])?).map(Some)
}

/// Whether `index` is the position along `axis`, so that updates which differ there do not meet.
fn counts_along(b: &Builder, index: Value, axis: usize) -> bool {
    let graph = b.graph();
    let position = Affine::axis(axis, graph[index].ty.rank());
    matches!(graph[graph.viewed(index)].op, Op::Iota(_))
        && graph.as_view(index).is_none_or(|(view, _)| view.coordinates == [position])
}
