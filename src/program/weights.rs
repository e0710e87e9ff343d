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
        let alike = self.entries.entry((data.len(), data[..data.len().min(256)].to_vec())).or_default();
        if let Some(&offset) = alike.iter().find(|&&offset| self.bytes[offset..].starts_with(data)) {
            return offset;
        }
        let offset = self.bytes.len().next_multiple_of(data.len().next_power_of_two().min(ALIGNMENT));
        self.bytes.resize(offset, 0);
        self.bytes.extend_from_slice(data);
        alike.push(offset);
        offset
    }
}
