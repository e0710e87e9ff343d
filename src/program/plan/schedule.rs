//! When a function's kernels use which of its tensors.

use std::ops::RangeInclusive;

use super::Timeline;
use crate::program::{Program, Storage};

/// When a function's kernels use which of its tensors, which an image does not record.
///
/// A kernel is a position in [`Function::kernels`](crate::stub::Function::kernels), and a tensor one in
/// [`RuntimeBundle::symbols`](crate::stub::RuntimeBundle::symbols).
#[derive(Clone, Debug)]
pub struct Schedule {
    /// For each kernel, the tensor that it writes and those that it reads.
    pub accesses: Vec<(usize, Vec<usize>)>,
    /// Each tensor in the workspace, with the kernels during which it is live.
    pub lives: Vec<(usize, RangeInclusive<usize>)>,
    /// The first kernel during which the most bytes are live.
    pub peak: usize,
}

impl Program {
    pub fn schedule(&self) -> Schedule {
        let timeline = Timeline::of(self);
        let is_placed = |id: &usize| self.buffers[*id].storage != Storage::Unplaced;
        let placed: Vec<usize> = (0..self.buffers.len()).filter(is_placed).collect();
        let symbol = |buffer: usize| placed.partition_point(|&other| other < buffer);
        let kernel = |time: usize| timeline.launches.partition_point(|&(now, _)| now <= time).saturating_sub(1);
        let life = |(id, life): (usize, &Option<RangeInclusive<usize>>)| {
            let life = life.as_ref().filter(|_| matches!(self.buffers[id].storage, Storage::Workspace(_)))?;
            Some((symbol(id), kernel(*life.start())..=kernel(*life.end())))
        };
        let accesses = timeline.launches.iter().map(|(_, launch)| {
            (symbol(launch.buffers[0].0), launch.buffers[1..].iter().map(|buffer| symbol(buffer.0)).collect())
        });
        Schedule {
            accesses: accesses.collect(),
            lives: timeline.lives.iter().enumerate().filter_map(life).collect(),
            peak: kernel(self.peak_time),
        }
    }
}
