//! The cache of GroupQueryAttention, in which each sequence of a batch has a length of its own.
//!
//! A cache either grows by the new tokens, or is a buffer with room to spare. Only sizes tell the two apart: the present
//! is as long as the past or as the total length, whichever is more. In both, a sequence's new tokens go right after its
//! old ones, and the rows after those are zero, so that whatever the buffer held there cannot reach a result.

use super::super::checked::extents;
use super::super::prelude::*;
use crate::Status;
use crate::tensor::ElementType::I64;

/// The inputs that hold the lengths.
const LAST_POSITIONS: usize = 5;
const TOTAL: usize = 6;
const QUERY_COUNTS: usize = 16;

pub(super) struct Cache<'a> {
    b: &'a Builder,
    /// No sequence is longer, with its new tokens.
    pub total: Size,
    /// For each sequence, how many tokens it has with the new ones, as `i64`.
    pub lengths: Value,
    /// For each sequence, the position of its first query.
    pub starts: Value,
    /// Whether each sequence is known to fill both the past and the present.
    is_full: bool,
}

impl<'a> Cache<'a> {
    /// `past` is the extent of the past, and `new` that of the new keys.
    pub fn read(b: &'a Builder, n: &Node, query: Value, past: &Size, new: &Size) -> Result<Self> {
        let [batch, _, queries, _] = extents(b, query)?;
        let total = total(b, n, &(past + new))?;
        let lengths = b.add(per_sequence(b, n, LAST_POSITIONS, &batch)?, 1)?;
        let counts = match n.has_input(QUERY_COUNTS) {
            true => per_sequence(b, n, QUERY_COUNTS, &batch)?,
            // A prompt may be padded at its end.
            false => b.min(lengths, &queries)?,
        };
        let starts = b.sub(lengths, counts)?;
        let is_full = total == past + new
            && n.known_sizes(starts)?.is_some_and(|starts| starts.iter().all(|start| start == past));

        let within = |x: Value, low: i64, high: &Size| b.and(b.less_equal(low, x)?, b.less_equal(x, high)?);
        let has_room = within(starts, 0, &past.min(total.max(past) - new))?;
        let fits = b.and(b.and(within(lengths, 1, &total)?, within(counts, 0, &queries)?)?, has_room)?;
        let checked = |x: Value| b.check(fits, Status::InvalidValue, x);
        Ok(Self { b, total, lengths: checked(lengths)?, starts: checked(starts)?, is_full })
    }

    /// The present keys or values.
    pub fn present(&self, past: Option<Value>, new: Value) -> Result<Value> {
        let b = self.b;
        let Some(past) = past else { return b.strided_slice(new, 2, 0, 1, &self.total) };
        let joined = b.concat(&[past, new], 2)?;
        if self.is_full || b.extent(new, 2)? == 0 {
            return Ok(joined);
        }
        let held = b.extent(past, 2)?;
        let rows =
            if self.total.is_at_most(&held) { past } else { b.strided_slice(joined, 2, 0, 1, self.total.max(held))? };
        let row = |x: Value| b.iota([b.extent(x, 2)?, 1.into()], 0);
        let starts = b.reshape(self.starts, [b.extent(self.starts, 0)?, 1.into(), 1.into(), 1.into()])?;
        let old = b.select(b.less(row(rows)?, starts)?, rows, 0)?;
        let places = b.broadcast(b.add(starts, row(new)?)?, b.shape(new))?;
        b.scatter(None, old, new, &b.indices_along(2, places)?)
    }

    /// The rows of a present that some query may see.
    pub fn in_use(&self, present: Value) -> Result<Value> {
        self.b.strided_slice(present, 2, 0, 1, &self.total)
    }
}

/// The total length, which is at most `most`. Exporters take it from the shape of a mask, but it may be data too.
fn total(b: &Builder, n: &Node, most: &Size) -> Result<Size> {
    let total = b.reshape(integers(b, n, TOTAL)?, &[])?;
    let total = n.known_size(total)?.map_or_else(|| n.count(total, most.room()), Ok)?;
    let why = || format!("total_sequence_length is {total}, but the past and the new keys are {most} together");
    b.require(0, &total, why)?;
    b.require(&total, most, why)?;
    Ok(total.positive())
}

fn per_sequence(b: &Builder, n: &Node, index: usize, batch: &Size) -> Result<Value> {
    b.reshape(integers(b, n, index)?, [batch.clone()])
}

fn integers(b: &Builder, n: &Node, index: usize) -> Result<Value> {
    let x = n.input(index)?;
    ensure!(b.element(x).is_integer(), "its input {index} must hold integers, not {}", b.ty(x));
    b.cast(x, I64)
}
