//! The property lists of backends and graphs: pairs of an ID and a value, up to an ID of 0.

use std::ptr::with_exposed_provenance;

use crate::error::{Result, ensure, error};
use crate::pointer::string;
use crate::sequence::Sequence;
use crate::weights::{RawReader, Reader};

const OPTIMIZATION: u64 = 1;
const LOG_LEVEL: u64 = 2;

const BLOCK_STREAM: u64 = 1 << 32;
const WEIGHT_READER: u64 = 1 << 33;
const MAX_SEQUENCE_LENGTH: u64 = 1 << 34;
const SEQUENCE_DIMENSION: u64 = 1 << 35;
const TRACE: u64 = 1 << 36;
pub const ALL: u64 = BLOCK_STREAM | WEIGHT_READER | MAX_SEQUENCE_LENGTH | SEQUENCE_DIMENSION | TRACE;

#[derive(Default)]
pub struct GraphProperties {
    pub format: Format,
    pub reader: Option<Reader>,
    pub sequence: Option<Sequence>,
    pub tracing: Tracing,
}

#[derive(Clone, Copy, Default)]
pub enum Format {
    #[default]
    Onnx,
    BlockStream,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Tracing {
    #[default]
    Off,
    Runs,
    Merged,
}

/// # Safety
///
/// `list` is null or is a property list.
unsafe fn pairs(mut list: *const u64, known: impl Fn(u64) -> bool) -> Result<Vec<(u64, u64)>> {
    let mut pairs = Vec::new();
    // SAFETY: an ID follows each pair.
    while let Some(&id) = unsafe { list.as_ref() }.filter(|&&id| id != 0) {
        ensure!(known(id), UNSUPPORTED_PROPERTY, "the property {id:#x} is not supported");
        // SAFETY: a known ID is followed by one value, and then by another ID.
        unsafe {
            pairs.push((id, list.add(1).read()));
            list = list.add(2);
        }
    }
    Ok(pairs)
}

/// The standard's properties are hints, and change nothing here.
///
/// # Safety
///
/// `list` is null or is a property list.
pub unsafe fn check_backend(list: *const u64) -> Result<()> {
    // SAFETY: the caller's promise is the same.
    for (id, value) in unsafe { pairs(list, |id| matches!(id, OPTIMIZATION | LOG_LEVEL)) }? {
        let is_valid = matches!((id, value), (OPTIMIZATION, 0..=3) | (LOG_LEVEL, 1..=4));
        ensure!(is_valid, INVALID_PROPERTY, "the property {id:#x} cannot be {value}");
    }
    Ok(())
}

/// # Safety
///
/// `list` is null or is a property list, whose pointers are as castnet's header says while the result lives.
pub unsafe fn read_graph(list: *const u64) -> Result<GraphProperties> {
    let mut properties = GraphProperties::default();
    let mut length = None;
    let mut dimension = None;
    // SAFETY: the caller vouches for the list.
    for (id, value) in unsafe { pairs(list, |id| id.is_power_of_two() && id & ALL != 0) }? {
        let invalid = || error!(INVALID_PROPERTY, "the property {id:#x} cannot be {value}");
        match (id, usize::try_from(value).map_err(|_| invalid())?) {
            (BLOCK_STREAM, 0) => properties.format = Format::Onnx,
            (BLOCK_STREAM, 1) => properties.format = Format::BlockStream,
            (TRACE, 0) => properties.tracing = Tracing::Off,
            (TRACE, 1) => properties.tracing = Tracing::Runs,
            (TRACE, 2) => properties.tracing = Tracing::Merged,
            (MAX_SEQUENCE_LENGTH, value @ 1..) => length = Some(value),
            (SEQUENCE_DIMENSION, address) => {
                // SAFETY: the caller vouches for the string.
                let name = unsafe { string(with_exposed_provenance(address)) }.ok_or_else(invalid)?;
                dimension = Some(name.to_string_lossy().into_owned());
            }
            (WEIGHT_READER, address @ 1..) => {
                // SAFETY: it is not null, and the caller vouches for the reader while the result lives.
                properties.reader = Some(unsafe { Reader::new(&*with_exposed_provenance::<RawReader>(address)) }?);
            }
            _ => return Err(invalid()),
        }
    }
    ensure!(length.is_some() || dimension.is_none(), INVALID_PROPERTY, "a sequence dimension needs a maximum length");
    Ok(GraphProperties { sequence: length.map(|length| Sequence { length, dimension }), ..properties })
}
