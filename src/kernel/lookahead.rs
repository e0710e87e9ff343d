//! Memory that is prefetched while a sum runs, a little in each of its steps.

use super::builder::Builder;
use super::index::Index;

const CACHE_LINE: usize = 64;

/// `step` bytes for each step of the sum, from the byte `start` on.
pub(super) struct Lookahead {
    pub buffer: usize,
    pub start: Index,
    pub step: usize,
}

impl Lookahead {
    /// The part that falls to the sum `rank`, when `count` sums of `depth` steps share the work.
    pub fn share(&self, rank: &Index, count: usize, depth: usize) -> Self {
        let step = self.step.div_ceil(count);
        Self { buffer: self.buffer, start: self.start.clone() + rank * (step * depth) as i64, step }
    }

    /// Fetches the bytes of these many steps, from step `k` on.
    pub fn fetch(&self, b: &Builder, k: &Index, steps: usize) {
        for line in (0..self.step * steps).step_by(CACHE_LINE) {
            b.prefetch(self.buffer, self.start.clone() + k * self.step as i64 + line as i64);
        }
    }
}
