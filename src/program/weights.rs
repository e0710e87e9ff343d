//! The constants of an image, in the order that kernels first use them.

use std::collections::HashMap;

use castnet_runtime_stub::abi::ALIGNMENT;

#[derive(Debug, Default)]
pub(crate) struct Weights {
    pub bytes: Vec<u8>,
    /// The offsets of the entries that have each length and leading bytes.
    entries: HashMap<(usize, Vec<u8>), Vec<usize>>,
}

impl Weights {
    /// The offset of `data`, which is stored once however often it is added.
    pub(super) fn add(&mut self, data: &[u8]) -> usize {
        self.add_with(data.len(), |entry| entry.copy_from_slice(data))
    }

    /// The same for `size` bytes that start as zeros and that `fill` writes in place.
    pub(super) fn add_with(&mut self, size: usize, fill: impl FnOnce(&mut [u8])) -> usize {
        let end = self.bytes.len();
        let offset = end.next_multiple_of(size.next_power_of_two().min(ALIGNMENT));
        self.bytes.resize(offset + size, 0);
        let (earlier, entry) = self.bytes.split_at_mut(offset);
        fill(entry);
        let alike = self.entries.entry((size, entry[..size.min(256)].to_vec())).or_default();
        if let Some(&known) = alike.iter().find(|&&known| earlier[known..].starts_with(entry)) {
            self.bytes.truncate(end);
            return known;
        }
        alike.push(offset);
        offset
    }
}
