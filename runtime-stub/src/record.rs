//! The records of the stream format, field for field. This is the only file that knows bincode.
//!
//! Records borrow from the stream, so decoding allocates nothing. Each is decoded from a slice of its own, and bytes
//! left over are ignored: that is how a later version adds fields.

use bincode::config::{self, Config};
use bincode::de::BorrowDecoder;
use bincode::de::read::Reader;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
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
    /// Of [`SizeRange`].
    pub sizes: Appended<'a>,
}

#[derive(Encode, BorrowDecode)]
pub(crate) struct SizeRange<'a> {
    pub name: &'a str,
    pub low: u64,
    pub high: u64,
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
    /// Of `&[u8]`: the terms of each axis's length.
    pub lengths: Appended<'a>,
}

/// The category of state that grows. It is not that of other state, so that a reader that would take it for dense refuses it.
pub(crate) const GROWING_STATE: u8 = 7;

/// How a run changes state. It may follow a [`Symbol`], and firmware that does not ask for it is spared the code to decode it.
#[derive(Default, Encode, BorrowDecode)]
pub(crate) struct Update<'a> {
    /// As [`Symbol::lengths`].
    pub next_lengths: List<'a>,
    pub keeps_past: bool,
}

impl<'a> Update<'a> {
    /// The one after the symbol in `record`, or the default.
    pub fn after_symbol(record: &'a [u8]) -> Result<Self, Undecodable> {
        let (_, size): (Symbol, _) =
            bincode::borrow_decode_from_slice(record, configuration()).map_err(|_| Undecodable)?;
        if size == record.len() { Ok(Self::default()) } else { decode(&record[size..]) }
    }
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

#[cfg(feature = "std")]
#[derive(Encode, BorrowDecode)]
pub(crate) struct Classes<'a> {
    /// The position of the function among the stream's functions, and of the tensor among its symbols.
    pub function: u32,
    pub symbol: u32,
    /// Of `&str`.
    pub names: List<'a>,
}

/// Records end to end, each behind its length.
#[derive(Clone, Copy, Debug, Default, Encode, BorrowDecode)]
pub(crate) struct List<'a>(pub &'a [u8]);

impl<'a> List<'a> {
    /// Decodes the items one by one. A length that is wrong ends the list, with an error.
    pub fn items<T: BorrowDecode<'a, ()>>(self) -> impl Iterator<Item = Result<T, Undecodable>> + Clone {
        self.records().map(|record| record.and_then(decode))
    }

    /// The same, without decoding them.
    pub fn records(self) -> impl Iterator<Item = Result<&'a [u8], Undecodable>> + Clone {
        let mut rest = self.0;
        core::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            Some(take_item(&mut rest).ok_or(Undecodable))
        })
    }
}

/// A field that the first release lacked. A record may end before it, and it is then empty.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Appended<'a>(pub Option<List<'a>>);

impl<'a> Appended<'a> {
    pub fn list(self) -> List<'a> {
        self.0.unwrap_or_default()
    }
}

impl Encode for Appended<'_> {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        self.0.map_or(Ok(()), |list| list.encode(encoder))
    }
}

impl<'de: 'a, 'a, Context> BorrowDecode<'de, Context> for Appended<'a> {
    fn borrow_decode<D: BorrowDecoder<'de, Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        let is_written = decoder.reader().peek_read(1).is_some();
        is_written.then(|| List::borrow_decode(decoder)).transpose().map(Self)
    }
}

/// Why decoding failed. It holds nothing, since handing a [`StreamError`] up costs firmware much code.
pub(crate) struct Undecodable;

impl From<Undecodable> for StreamError {
    fn from(_: Undecodable) -> Self {
        Self::Malformed("a record cannot be decoded")
    }
}

/// Takes a length and that many bytes from the start of `rest`, which is left empty if it lacks them.
fn take_item<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (&length, after) = core::mem::take(rest).split_first_chunk()?;
    let (item, after) = after.split_at_checked(u64::from_le_bytes(length).try_into().ok()?)?;
    *rest = after;
    Some(item)
}

pub(crate) fn decode<'a, T: BorrowDecode<'a, ()>>(bytes: &'a [u8]) -> Result<T, Undecodable> {
    // bincode's own limit would cost firmware a test in every field.
    let limited = bytes.get(..DECODE_LIMIT).unwrap_or(bytes);
    bincode::borrow_decode_from_slice(limited, configuration()).map(|(record, _)| record).map_err(|_| Undecodable)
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
