//! State that grows, which lies at the strides of its room, and the way between that and a dense tensor.

use std::ops::Range;

use crate::{Length, Symbol};

impl Symbol {
    /// Whether it is state whose shape a run changes, and which is therefore [not dense](Self::next_lengths).
    pub fn grows(&self) -> bool {
        !self.next_lengths.is_empty()
    }

    /// The length of an axis after a run, if that may differ from its length before.
    pub fn next_length(&self, axis: usize) -> Option<&Length> {
        self.next_lengths.get(axis).filter(|&next| Some(next) != self.lengths.get(axis))
    }

    /// Copies a `dense` tensor of this `shape` to where its elements lie in the symbol's `buffer`.
    ///
    /// # Panics
    ///
    /// If the shape does not fit the room, or either slice is too short.
    pub fn copy_in(&self, shape: &[u64], dense: &[u8], buffer: &mut [u8]) {
        self.for_each_row(shape, |in_dense, in_buffer| buffer[in_buffer].copy_from_slice(&dense[in_dense]));
    }

    /// The reverse of [`copy_in`](Self::copy_in), which panics alike.
    pub fn copy_out(&self, shape: &[u64], buffer: &[u8], dense: &mut [u8]) {
        self.for_each_row(shape, |in_dense, in_buffer| dense[in_dense].copy_from_slice(&buffer[in_buffer]));
    }

    /// Gives the bytes of each part that is whole both in a dense tensor and in the buffer.
    fn for_each_row(&self, shape: &[u64], mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        let fits = shape.len() == self.shape.len() && shape.iter().zip(&self.shape).all(|(real, room)| real <= room);
        assert!(fits, "{shape:?} does not fit the room of {:?}", self.name);
        if shape.contains(&0) {
            return;
        }
        let room = if self.grows() { &self.shape } else { shape };
        let bytes = |axes: &[u64]| axes.iter().product::<u64>() as usize * self.element.size();
        let outer = shape.iter().zip(room).rposition(|(real, room)| real < room).unwrap_or(0);
        let size = bytes(&shape[outer..]);
        for row in 0..bytes(shape) / size {
            let mut rest = row;
            let mut start = 0;
            for axis in (0..outer).rev() {
                start += rest % shape[axis] as usize * bytes(&room[axis + 1..]);
                rest /= shape[axis] as usize;
            }
            visit(row * size..(row + 1) * size, start..start + size);
        }
    }
}
