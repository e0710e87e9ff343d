//! The cache of GroupQueryAttention, in which each sequence of a batch has a length of its own.
//!
//! A sequence's new tokens go right after its old ones, and the rows after those become zero, so that whatever a buffer
//! held there cannot reach a result. If each sequence is known to fill the past, that is a plain concatenation.

use super::super::checked::extents;
use super::super::prelude::*;
use crate::Status;
use crate::tensor::ElementType::I64;

/// The inputs that hold the lengths.
const LAST_POSITIONS: usize = 5;
const TOTAL: usize = 6;
const QUERY_COUNTS: usize = 16;

/// Its values are `i64` vectors, with an entry for each sequence.
pub(super) struct Cache<'a> {
    b: &'a Builder,
    layout: Layout,
    /// Whether the past is state. Only earlier steps have written that, so its spare rows need no clearing.
    is_state: bool,
    /// The position of the first query.
    pub positions: Value,
    /// Its row among the keys.
    pub starts: Value,
    /// The rows of the keys that are in use, with the new ones.
    pub ends: Value,
}

enum Layout {
    /// Each sequence fills both the past and the present.
    Full,
    /// The same for the longest sequence of state that grows.
    Ragged,
    /// Row 0 is position 0, and no sequence is longer than `total`. The present has that many rows, or else those of the
    /// past: only sizes tell a cache that grows from a buffer with room to spare.
    Whole { total: Size },
    /// A buffer of the latest tokens. Row 0 of the past is the position `origins`, and the present lacks its first rows.
    Sliding { origins: Value, dropped: Value },
}

/// The keys or the values after a step.
pub(super) struct Updated {
    /// Those that some query may see.
    pub in_use: Value,
    pub present: Value,
}

impl<'a> Cache<'a> {
    /// `keys` are those of the past, and `new` is the extent of the new ones.
    pub fn read(b: &'a Builder, n: &Node, query: Value, keys: Option<Value>, new: &Size) -> Result<Self> {
        let past = &keys.map_or(Ok(0.into()), |keys| b.extent(keys, 2))?;
        let is_state = keys.is_some_and(|keys| b.is_state(keys));
        let [batch, _, queries, _] = extents(b, query)?;
        let per_sequence = |index: usize| b.reshape(integers(b, n, index)?, [batch.clone()]);
        let lengths = b.add(per_sequence(LAST_POSITIONS)?, 1)?;
        // A prompt may be padded at its end.
        let counts = if n.has_input(QUERY_COUNTS) { per_sequence(QUERY_COUNTS)? } else { b.min(lengths, &queries)? };
        let positions = b.sub(lengths, counts)?;

        let within = |x: Value, low: i64, high: Value| b.and(b.less_equal(low, x)?, b.less_equal(x, high)?);
        let counts_fit = within(counts, 0, b.min(lengths, &queries)?)?;
        let mut fits = b.and(within(lengths, 1, total_value(b, n)?)?, counts_fit)?;
        let layout = if n.attribute_or("sliding_window_cache", false)? {
            let origin = |lengths: Value| first_resident(b, n, past, lengths);
            Layout::Sliding { origins: origin(positions)?, dropped: b.sub(origin(lengths)?, origin(positions)?)? }
        } else if is_state && past.is_open() {
            let total = total(b, n, &(past + new))?;
            b.agree(total, past + new, || "total_sequence_length must count the state and the new keys".to_owned())?;
            fits = b.and(
                fits,
                within(b.sub(past, positions)?, 0, b.size_value(if batch == 1 { 0.into() } else { past.clone() })?)?,
            )?;
            if batch == 1 { Layout::Full } else { Layout::Ragged }
        } else {
            let total = total(b, n, &(past + new))?;
            fits = b.and(fits, b.less_equal(positions, past.min(total.max(past) - new))?)?;
            let fill_past =
                n.known_sizes(positions)?.is_some_and(|known| known.iter().all(|position| position == past));
            if fill_past && total == past + new { Layout::Full } else { Layout::Whole { total } }
        };
        let positions = b.check(fits, Status::InvalidValue, positions)?;
        let starts = if let Layout::Sliding { origins, .. } = layout { b.sub(positions, origins)? } else { positions };
        Ok(Self { b, layout, is_state, positions, starts, ends: b.add(starts, counts)? })
    }

    pub fn update(&self, past: Option<Value>, new: Value) -> Result<Updated> {
        let b = self.b;
        let first = |x: Value, rows: &Size| b.strided_slice(x, 2, 0, 1, rows);
        let Some(past) = past else { return Ok(Updated { in_use: new, present: new }) };
        let held = b.extent(past, 2)?;
        let joined = b.concat(&[past, new], 2)?;
        Ok(match &self.layout {
            Layout::Full => Updated { in_use: joined, present: joined },
            Layout::Ragged => {
                // Both are rounded, or else a cache of halves would be widened whole.
                let [zeros, new] = [b.full(b.ty(new), 0)?, new].map(|x| b.cast(x, b.element(past)));
                let present = self.written(b.concat(&[past, zeros?], 2)?, new?)?;
                Updated { in_use: present, present }
            }
            Layout::Whole { total } => {
                let rows = if total.is_at_most(&held) { past } else { first(joined, &total.max(held))? };
                let present = self.written(rows, new)?;
                Updated { in_use: first(present, total)?, present }
            }
            &Layout::Sliding { dropped, .. } => {
                let in_use = self.written(joined, new)?;
                Updated { in_use, present: b.gather(in_use, &self.indices_from(dropped, 2, &b.shape(past))?)? }
            }
        })
    }

    /// `bias`, whose columns are positions, with one for each of so many rows in use.
    pub fn by_row(&self, bias: Value, rows: Size) -> Result<Value> {
        let b = self.b;
        let Layout::Sliding { origins, .. } = self.layout else { return Ok(bias) };
        let [_, heads, queries, positions] = extents(b, bias)?;
        let batch = b.extent(origins, 0)?;
        let shape = |columns: Size| [batch.clone(), heads.clone(), queries.clone(), columns];
        b.gather(b.broadcast(bias, shape(positions))?, &self.indices_from(origins, 3, &shape(rows))?)
    }

    /// `rows` with the new tokens in their places, and zeros after them.
    fn written(&self, rows: Value, new: Value) -> Result<Value> {
        let b = self.b;
        if b.extent(new, 2)? == 0 {
            return Ok(rows);
        }
        let is_old = b.less(b.iota([b.extent(rows, 2)?, 1.into()], 0)?, self.per_sequence(self.starts)?)?;
        let rows = if self.is_state { rows } else { b.select(is_old, rows, 0)? };
        b.scatter(None, rows, new, &self.indices_from(self.starts, 2, &b.shape(new))?)
    }

    /// The indices of a part of this shape, which along `axis` begins at each sequence's entry of `firsts`.
    fn indices_from(&self, firsts: Value, axis: usize, shape: &[Size]) -> Result<Vec<Value>> {
        let b = self.b;
        let mut line = vec![Size::from(1); shape.len()];
        line[axis] = shape[axis].clone();
        b.indices_along(axis, b.broadcast(b.add(self.per_sequence(firsts)?, b.iota(line, axis)?)?, shape)?)
    }

    fn per_sequence(&self, x: Value) -> Result<Value> {
        self.b.reshape(x, [self.b.extent(x, 0)?, 1.into(), 1.into(), 1.into()])
    }
}

/// The first position that a sliding buffer holds of sequences of these lengths. Whenever it overflows, it drops all
/// that the next window does not need.
fn first_resident(b: &Builder, n: &Node, capacity: &Size, lengths: Value) -> Result<Value> {
    let window: i64 = n.attribute("local_window_size")?;
    ensure!(window > 0, "a sliding cache needs a window, but local_window_size is {window}");
    b.require(window, capacity, || format!("a sliding cache of {capacity} rows cannot hold a window of {window}"))?;
    let slack = capacity - window;
    let overflows = b.div(b.add(b.max(b.sub(lengths, capacity)?, 0)?, &slack)?, &slack + 1)?;
    b.mul(overflows, slack + 1)
}

/// The length of the longest sequence, or a bound on it, as an `i64` scalar.
pub(super) fn total_value(b: &Builder, n: &Node) -> Result<Value> {
    b.reshape(integers(b, n, TOTAL)?, &[])
}

/// The same as a size, which is at most `most`. Exporters take it from the shape of a mask, but it may be data too.
fn total(b: &Builder, n: &Node, most: &Size) -> Result<Size> {
    let total = total_value(b, n)?;
    let total = n.known_size(total)?.map_or_else(|| n.count(total, most.room()), Ok)?;
    let why = || format!("total_sequence_length is {total}, but the past and the new keys are {most} together");
    b.require(0, &total, why)?;
    b.require(&total, most, why)?;
    Ok(total.positive())
}

fn integers(b: &Builder, n: &Node, index: usize) -> Result<Value> {
    let x = n.input(index)?;
    ensure!(b.element(x).is_integer(), "its input {index} must hold integers, not {}", b.ty(x));
    b.cast(x, I64)
}
