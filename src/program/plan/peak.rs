//! What fills the workspace when it is fullest.

use std::cmp::Reverse;

use super::Timeline;
use crate::program::{Buffer, Program, Storage};

impl Program {
    /// The buffers of a planned program that are live at the peak, largest first. Of two that share their place
    /// because a kernel works in place, only one is there.
    pub fn live_at_peak(&self) -> Vec<&Buffer> {
        let lives = self.buffers.iter().zip(Timeline::of(self).lives);
        let placed = lives.filter_map(|(buffer, life)| match buffer.storage {
            Storage::Workspace(offset) if life?.contains(&self.peak_time) => {
                Some(((Reverse(buffer.ty.byte_size()), offset), buffer))
            }
            _ => None,
        });
        let mut live: Vec<_> = placed.collect();
        live.sort_by_key(|&(place, _)| place);
        live.dedup_by_key(|&mut (place, _)| place);
        live.into_iter().map(|(_, buffer)| buffer).collect()
    }
}
