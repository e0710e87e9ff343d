//! The constants of an image, in the order that kernels first use them.
//!
//! They lie between two copies of a stamp, which each entry point compares with its own. The stamp depends on the
//! packed bytes alone, so code takes exactly those weights that equal its own, whatever they were packed for.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom};

use castnet_runtime_stub::abi::ALIGNMENT;

use crate::graph::{Budget, Module, Resource};
use crate::tensor::pages;

const STAMP_SIZE: usize = size_of::<u64>();

/// A little-endian word that tells one image's weights from another's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub value: u64,
    /// Where it lies, in the order to read it. The first copy is there in weights of any size, and vouches for that
    /// size. The second is missing from a file that was cut short.
    pub offsets: [usize; 2],
}

impl Stamp {
    /// Whether a file lies between two copies of a stamp for its size.
    pub fn is_on(mut file: impl Read + Seek) -> io::Result<bool> {
        let Some(end) = file.seek(SeekFrom::End(0))?.checked_sub(STAMP_SIZE as u64) else { return Ok(false) };
        let mut word = |offset| {
            let mut bytes = [0; STAMP_SIZE];
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
        };
        let value = word(0)?;
        Ok(end > 0 && value == word(end)? && (value >> 32) as u32 == end as u32)
    }
}

#[derive(Debug)]
pub(crate) struct WeightStore {
    pub bytes: Vec<u8>,
    /// The offsets of the entries that have each length and checksum.
    entries: HashMap<(usize, u32), Vec<usize>>,
    /// Once it has run out, weights are left unwritten, and lowering fails after the node that it is at.
    pub(super) budget: Budget,
}

impl WeightStore {
    pub fn new(module: &Module) -> Self {
        Self { bytes: Vec::new(), entries: HashMap::new(), budget: Budget::new(module.holdings) }
    }

    /// The offset of `data`, which is stored once however often it is added.
    pub(super) fn add(&mut self, data: &[u8]) -> usize {
        self.add_with(data.len(), |entry| entry.copy_from_slice(data))
    }

    /// The same for `size` bytes that start as zeros and that `fill` writes in place.
    pub(super) fn add_with(&mut self, size: usize, fill: impl FnOnce(&mut [u8])) -> usize {
        if size == 0 {
            return 0;
        }
        let end = self.bytes.len();
        let offset = end.max(STAMP_SIZE).next_multiple_of(size.next_power_of_two().min(ALIGNMENT));
        // Past a limit nothing is written, and the budget is left to say which.
        if self.budget.require(Resource::Weights, size).is_err() || !self.budget.count(Resource::Packing, size) {
            self.budget.count(Resource::Weights, size);
            return end;
        }
        // Doubling could ask for far more memory than the limit allows.
        if offset + size > self.bytes.capacity() {
            self.bytes.reserve_exact(offset + size - end + end / 4);
        }
        pages::grow(&mut self.bytes, offset + size);
        let (earlier, entry) = self.bytes.split_at_mut(offset);
        fill(entry);
        let alike = self.entries.entry((size, crc32fast::hash(entry))).or_default();
        if let Some(&known) = alike.iter().find(|&&known| earlier[known..].starts_with(entry)) {
            self.bytes.truncate(end);
            return known;
        }
        alike.push(offset);
        self.budget.count(Resource::Weights, size);
        offset
    }

    /// Stamps the weights, after the last has been added. Empty weights stay empty, because no code reads them.
    pub fn stamp(&mut self) -> Option<Stamp> {
        if self.bytes.is_empty() {
            return None;
        }
        let end = self.bytes.len().next_multiple_of(STAMP_SIZE);
        let value = (end as u64) << 32 | u64::from(crc32fast::hash(&self.bytes));
        self.bytes.reserve_exact(end + STAMP_SIZE - self.bytes.len());
        self.bytes.resize(end + STAMP_SIZE, 0);
        let offsets = [0, end];
        for offset in offsets {
            self.bytes[offset..][..STAMP_SIZE].copy_from_slice(&value.to_le_bytes());
        }
        Some(Stamp { value, offsets })
    }
}
