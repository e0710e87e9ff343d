//! What fills the workspace when it is fullest.

use std::cmp::Reverse;

use super::Timeline;
use crate::program::{Buffer, Program, Storage};

impl Program {
    /// The buffers of a planned program that are live at the peak, largest first. Of two that share their place
    /// because a kernel works in place, only one is there.
    pub fn live_at_peak(&self) -> Vec<&Buffer> {
        let mut timeline = Timeline { now: 0, lives: vec![None; self.buffers.len()], chances: Vec::new() };
        timeline.walk(&self.steps);
        let live_at = |now: usize| {
            let placed = self.buffers.iter().zip(&timeline.lives).filter_map(|(buffer, life)| match buffer.storage {
                Storage::Workspace(offset) if life.as_ref()?.contains(&now) => {
                    Some(((Reverse(buffer.ty.byte_size()), offset), buffer))
                }
                _ => None,
            });
            let mut live: Vec<_> = placed.collect();
            live.sort_by_key(|&(place, _)| place);
            live.dedup_by_key(|&mut (place, _)| place);
            live.into_iter().map(|(_, buffer)| buffer).collect::<Vec<_>>()
        };
        let total = |live: &Vec<&Buffer>| live.iter().map(|buffer| buffer.ty.byte_size()).sum::<usize>();
        (1..=timeline.now).map(live_at).max_by_key(total).unwrap_or_default()
    }
}
