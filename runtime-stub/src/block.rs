//! The framing of a stream: its header, and blocks with checksums up to an end marker.
//!
//! Every byte is either under a checksum or must be zero. A header has a checksum of its own, so a length is never
//! trusted before it is checked, and damage is not taken for truncation. Every payload is aligned to [`ALIGNMENT`].

use crate::StreamError;
use crate::abi::ALIGNMENT;
use crate::checksum::crc32;
use crate::record::{self, BlockHeader, StreamHeader};

/// The bytes that every stream begins with. As in PNG, they do not survive a transfer in text mode.
pub const MAGIC: [u8; 8] = *b"\x89CNB\r\n\x1a\n";

/// The version of the format that this crate writes, and the latest that it reads.
pub const FORMAT_VERSION: u32 = 1;

pub(crate) const STREAM_HEADER_SIZE: usize = 16;
const BLOCK_HEADER_SIZE: usize = 24;

/// The flag of a block that a reader may skip if it does not know its kind.
const OPTIONAL: u16 = 1;

/// The kinds of block.
pub(crate) mod kind {
    pub const TARGET: u16 = 1;
    pub const FUNCTION: u16 = 2;
    pub const CODE: u16 = 3;
    pub const WEIGHTS: u16 = 4;
    pub const TRACE_NAMES: u16 = 5;
    pub const FIXED_INPUTS: u16 = 6;
    /// It begins the blocks of a higher level. They have kinds of their own, which an earlier reader skips.
    pub const LEVEL: u16 = 7;
    pub const LEVEL_FUNCTION: u16 = 8;
    pub const LEVEL_TRACE_NAMES: u16 = 9;
    pub const CLASSES: u16 = 10;
    pub const END: u16 = 0xffff;
}

pub(crate) struct Block<'a> {
    pub kind: u16,
    pub optional: bool,
    pub payload: &'a [u8],
    offset: usize,
    checksum: u32,
}

impl Block<'_> {
    pub fn check_payload(&self) -> Result<(), StreamError> {
        if crc32(self.payload) == self.checksum { Ok(()) } else { Err(StreamError::Damaged { offset: self.offset }) }
    }
}

/// Walks over blocks. It checks headers and padding; [`Block::check_payload`] does the rest.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    offset: usize,
    index: u32,
}

impl<'a> Reader<'a> {
    /// Checks the stream's header.
    pub fn new(bytes: &'a [u8]) -> Result<Self, StreamError> {
        if bytes.is_empty() || bytes.iter().zip(&MAGIC).any(|(byte, magic)| byte != magic) {
            return Err(StreamError::NotAStream);
        }
        let mut reader = Self { bytes, offset: 0, index: 0 };
        let header = reader.take_header(STREAM_HEADER_SIZE)?;
        match record::decode::<StreamHeader>(header.get(MAGIC.len()..).unwrap_or_default())?.version {
            0 => Err(StreamError::Malformed("its format version is 0")),
            FORMAT_VERSION => Ok(reader),
            newer => Err(StreamError::NewerVersion(newer)),
        }
    }

    /// The bytes read so far.
    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn read(&mut self) -> Result<Block<'a>, StreamError> {
        let offset = self.offset;
        let header: BlockHeader = record::decode(self.take_header(BLOCK_HEADER_SIZE)?)?;
        let padding = self.take(padding(self.offset))?;
        if header.index != self.index || padding.iter().any(|&byte| byte != 0) {
            return Err(StreamError::Damaged { offset });
        }
        self.index = self.index.wrapping_add(1);
        let payload = self.take(usize::try_from(header.length).unwrap_or(usize::MAX))?;
        let optional = header.flags & OPTIONAL != 0;
        Ok(Block { kind: header.kind, optional, payload, offset, checksum: header.checksum })
    }

    /// The payloads of one kind up to the next level, from a stream that has been checked already.
    pub fn payloads(mut self, kind: u16) -> impl Iterator<Item = &'a [u8]> + Clone {
        core::iter::from_fn(move || self.read().ok().filter(|block| !matches!(block.kind, kind::LEVEL | kind::END)))
            .filter(move |block| block.kind == kind)
            .map(|block| block.payload)
    }

    /// Moves past the next block that begins a level, and gives its payload.
    pub fn next_level(&mut self) -> Option<&'a [u8]> {
        loop {
            let block = self.read().ok().filter(|block| block.kind != kind::END)?;
            if block.kind == kind::LEVEL {
                return Some(block.payload);
            }
        }
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], StreamError> {
        let taken = self.bytes.get(self.offset..).and_then(|rest| rest.get(..length)).ok_or(StreamError::Truncated)?;
        self.offset += length;
        Ok(taken)
    }

    /// Takes a header, whose last four bytes are the checksum of the others.
    fn take_header(&mut self, size: usize) -> Result<&'a [u8], StreamError> {
        let offset = self.offset;
        match self.take(size)?.split_last_chunk() {
            Some((fields, &checksum)) if crc32(fields) == u32::from_le_bytes(checksum) => Ok(fields),
            _ => Err(StreamError::Damaged { offset }),
        }
    }
}

/// The zeros between a header that ends at `offset` and its payload.
fn padding(offset: usize) -> usize {
    offset.wrapping_neg() % ALIGNMENT
}

/// What comes before each payload in a stream of these kinds and payloads, the last of which is the end marker.
#[cfg(feature = "std")]
pub(crate) fn headers(blocks: &[(u16, impl AsRef<[u8]>)]) -> impl Iterator<Item = Vec<u8>> {
    let seal = |fields: &[u8]| [fields, &crc32(fields).to_le_bytes()].concat();
    let mut first = seal(&[&MAGIC[..], &record::encode(StreamHeader { version: FORMAT_VERSION })].concat());
    let mut offset = 0;
    (0..).zip(blocks).map(move |(index, (kind, payload))| {
        let kind = *kind;
        let payload = payload.as_ref();
        let flags = if matches!(kind, kind::TRACE_NAMES..=kind::CLASSES) { OPTIONAL } else { 0 };
        let fields = BlockHeader { kind, flags, index, length: payload.len() as u64, checksum: crc32(payload) };
        let mut header = core::mem::take(&mut first);
        header.extend(seal(&record::encode(fields)));
        header.resize(header.len() + padding(offset + header.len()), 0);
        offset += header.len() + payload.len();
        header
    })
}
