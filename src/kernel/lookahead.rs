//! Memory that is prefetched, at once or a little in each step of a sum. An address may lie outside its buffer.

use super::builder::Builder;
use crate::size::{Index, Size};
use crate::tensor::ElementType;

const CACHE_LINE: usize = 64;

/// Fetches `count` elements that lie side by side, from the one at `position` on.
pub(super) fn fetch(b: &Builder, buffer: usize, element: ElementType, position: &Index, count: usize) {
    Lookahead { buffer, start: position * element.size() as i64, step: element.size().into() }.fetch(
        b,
        &0.into(),
        count,
    );
}

/// `step` bytes for each step of the sum, from the byte `start` on.
pub(super) struct Lookahead {
    pub buffer: usize,
    pub start: Index,
    pub step: Size,
}

impl Lookahead {
    /// The part that falls to the sum `rank`, when `count` sums of `depth` steps share the work.
    pub fn share(&self, rank: &Index, count: &Size, depth: usize) -> Self {
        // Each sum has the instructions for its greatest part, which had better not be the whole.
        self.exact_share(rank, &if count.is_open() { count.max(2) } else { count.clone() }, depth)
    }

    /// The same where that part is the whole if a run has only one sum.
    pub fn exact_share(&self, rank: &Index, count: &Size, depth: usize) -> Self {
        let step = self.step.div_ceil(count);
        Self { buffer: self.buffer, start: self.start.clone() + rank * &(&step * depth), step }
    }

    /// Fetches the bytes of these many steps, from step `k` on.
    pub fn fetch(&self, b: &Builder, k: &Index, steps: usize) {
        for line in (0..self.step.room() * steps).step_by(CACHE_LINE) {
            b.prefetch(self.buffer, self.start.clone() + k * &self.step + line as i64);
        }
    }
}
