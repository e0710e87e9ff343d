//! The records of the stream format, field for field. This is the only file that knows bincode.
//!
//! Records borrow from the stream, so decoding allocates nothing. Each is decoded from a slice of its own, and bytes
//! left over are ignored: that is how a later version adds fields.

use bincode::config::{self, Config};
use bincode::{BorrowDecode, Encode};

use crate::StreamError;

/// The most bytes that one record may have. Code and weights are not records.
const DECODE_LIMIT: usize = 1 << 30;

fn configuration() -> impl Config {
    config::standard().with_little_endian().with_fixed_int_encoding()
}

/// Follows the magic number, in every version of the format.
#[derive(Encode, BorrowDecode)]
pub(crate) struct StreamHeader {
    pub version: u32,
}

#[derive(Encode, BorrowDecode)]
pub(crate) struct BlockHeader {
    pub kind: u16,
    pub flags: u16,
    /// The number of blocks before this one, which shows a block that was lost or moved whole.
    pub index: u32,
    pub length: u64,
    pub checksum: u32,
}

#[derive(Encode, BorrowDecode)]
pub(crate) struct Target<'a> {
    pub architecture: u8,
    pub convention: u8,
    pub features: u64,
    pub triple: &'a str,
}

#[derive(Encode, BorrowDecode)]
pub(crate) struct Level {
    pub features: u64,
}

#[derive(Clone, Copy, Debug, Encode, BorrowDecode)]
pub(crate) struct Function<'a> {
    pub name: &'a str,
    pub entry: u64,
    pub traced_entry: Option<u64>,
    pub weights_size: u64,
    pub workspace_size: u64,
    pub thread_workspace_size: u64,
    pub peak_live_size: u64,
    pub stack_size: u64,
    /// Of [`Symbol`].
    pub symbols: List<'a>,
}

#[derive(Encode, BorrowDecode)]
pub(crate) struct Symbol<'a> {
    pub name: &'a str,
    pub category: u8,
    pub element: u8,
    /// One `u64` for each axis.
    pub shape: &'a [u8],
    pub offset: u64,
    pub size: u64,
    /// Of [`Bound`].
    pub bounds: List<'a>,
    /// The scale and the zero point.
    pub quantization: Option<(f32, i32)>,
}

#[derive(Encode, BorrowDecode)]
pub(crate) struct Bound {
    pub axis: u32,
    pub count: u32,
}

#[cfg(feature = "std")]
#[derive(Encode, BorrowDecode)]
pub(crate) struct TraceNames<'a> {
    /// The position of the function among the stream's functions.
    pub function: u32,
    /// Of [`Kernel`].
    pub kernels: List<'a>,
}

#[cfg(feature = "std")]
#[derive(Encode, BorrowDecode)]
pub(crate) struct Kernel<'a> {
    pub name: &'a str,
    pub operations: u64,
    /// Of `&str`.
    pub nodes: List<'a>,
}

#[cfg(feature = "std")]
#[derive(Encode, BorrowDecode)]
pub(crate) struct FixedInputs<'a> {
    /// The position of the function among the stream's functions.
    pub function: u32,
    /// Of [`FixedInput`].
    pub inputs: List<'a>,
}

#[cfg(feature = "std")]
#[derive(Encode, BorrowDecode)]
pub(crate) struct FixedInput<'a> {
    pub name: &'a str,
    pub element: u8,
    pub checksum: u32,
}

/// Records end to end, each behind its length.
#[derive(Clone, Copy, Debug, Encode, BorrowDecode)]
pub(crate) struct List<'a>(pub &'a [u8]);

impl<'a> List<'a> {
    /// Decodes the items one by one. A length that is wrong ends the list, with an error.
    pub fn items<T: BorrowDecode<'a, ()>>(self) -> impl Iterator<Item = Result<T, StreamError>> + Clone {
        let mut rest = self.0;
        core::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            Some(split::<&[u8]>(core::mem::take(&mut rest)).and_then(|(item, after)| {
                rest = after;
                decode(item)
            }))
        })
    }
}

fn split<'a, T: BorrowDecode<'a, ()>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), StreamError> {
    // bincode's own limit would cost firmware a test in every field.
    bincode::borrow_decode_from_slice(bytes.get(..DECODE_LIMIT).unwrap_or(bytes), configuration())
        .ok()
        .and_then(|(record, length)| Some((record, bytes.get(length..)?)))
        .ok_or(StreamError::Malformed("a record cannot be decoded"))
}

pub(crate) fn decode<'a, T: BorrowDecode<'a, ()>>(bytes: &'a [u8]) -> Result<T, StreamError> {
    split(bytes).map(|(record, _)| record)
}

#[cfg(feature = "std")]
pub(crate) fn encode(record: impl Encode) -> Vec<u8> {
    bincode::encode_to_vec(record, configuration()).expect("integers and slices always encode into a Vec")
}

/// The bytes of a [`List`] of these encoded records.
#[cfg(feature = "std")]
pub(crate) fn encode_list(records: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    records.flat_map(|record| encode(record.as_slice())).collect()
}
