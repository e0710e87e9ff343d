//! The errors that need no allocator.

use core::fmt;

use crate::abi::{ALIGNMENT, Status};
use crate::{Architecture, Convention, FORMAT_VERSION, Features};

/// Why a stream was refused. None of its code has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamError {
    /// The bytes are empty, or do not begin with the magic number.
    NotAStream,
    /// The bytes end before the end marker does.
    Truncated,
    /// A checksum does not match, padding is not zero, or a block is out of place.
    Damaged {
        /// Where the damaged header or block begins.
        offset: usize,
    },
    /// The stream has this format version, which is later than [`FORMAT_VERSION`].
    NewerVersion(u32),
    /// The stream has a required block of this kind, which this version does not know.
    UnknownBlock(u16),
    /// A record has a value that this version does not know.
    UnknownValue {
        /// What the value stands for, such as `element type`.
        field: &'static str,
        /// The value.
        code: u8,
    },
    /// The checksums match, but the stream breaks the rule of the format that the text names.
    Malformed(&'static str),
    /// The code is for another instruction set.
    WrongArchitecture {
        /// The code's.
        needed: Architecture,
        /// This processor's, if castnet knows it.
        host: Option<Architecture>,
    },
    /// The code is for another calling convention.
    WrongConvention {
        /// The code's.
        needed: Convention,
        /// This system's.
        host: Convention,
    },
    /// The code uses these extensions, which this processor lacks or has switched off.
    MissingFeatures(Features),
    /// Even the lowest level of the code uses these extensions, which the limit on its level rules out.
    AboveLimit(Features),
    /// The limit on the level is for another instruction set than the code.
    ForeignLevel {
        /// The limit's.
        level: Architecture,
        /// The code's.
        code: Architecture,
    },
    /// The stream, or the memory for its code, is not aligned to [`ALIGNMENT`].
    Misaligned,
    /// The memory for the code is too small.
    NoRoomForCode {
        /// The size of the code.
        needed: usize,
    },
}

impl fmt::Display for StreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const COPY: &str = "copy or compile it again";
        const UPGRADE: &str = "upgrade castnet, or compile the model again with this version";
        const RETARGET: &str = "compile the model again with this machine's --target";
        match self {
            Self::NotAStream => f.write_str("not a castnet block stream; `castnet compile MODEL -o OUT.cnb` makes one"),
            Self::Truncated => write!(f, "the stream is truncated; {COPY}"),
            Self::Damaged { offset } => {
                write!(
                    f,
                    "the stream is damaged: the checksum or framing of the block at byte {offset} is wrong; {COPY}"
                )
            }
            Self::NewerVersion(version) => {
                write!(f, "the stream has format version {version}, which is newer than {FORMAT_VERSION}; {UPGRADE}")
            }
            Self::UnknownBlock(kind) => write!(f, "the stream has a required block of unknown kind {kind}; {UPGRADE}"),
            Self::UnknownValue { field, code } => write!(f, "the stream has the unknown {field} {code}; {UPGRADE}"),
            Self::Malformed(fault) => write!(f, "the stream is malformed: {fault}"),
            Self::WrongArchitecture { needed, host } => {
                let host = host.map_or("of another architecture", Architecture::name);
                write!(f, "the code is for {needed}, but this processor is {host}; {RETARGET}")
            }
            Self::WrongConvention { needed, host } => {
                write!(
                    f,
                    "the code has the {needed} calling convention, but this system has the {host} one; {RETARGET}"
                )
            }
            Self::MissingFeatures(missing) => write!(
                f,
                "the code needs features that this processor lacks ({missing}); compile the model with a lower --cpu"
            ),
            Self::AboveLimit(beyond) => write!(f, "the code has no level that low: all of it uses {beyond}"),
            Self::ForeignLevel { level, code } => write!(f, "that level is for {level}, but the code is for {code}"),
            Self::Misaligned => {
                write!(f, "the stream and the memory for its code must be aligned to {ALIGNMENT} bytes")
            }
            Self::NoRoomForCode { needed } => write!(f, "the memory for the code must have at least {needed} bytes"),
        }
    }
}

impl core::error::Error for StreamError {}

/// Why a call of compiled code failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallError {
    /// `io` has the wrong number of pointers.
    IoCount {
        /// How many tensors the function has.
        needed: usize,
    },
    /// The workspace is too small, or not aligned to [`ALIGNMENT`].
    Workspace {
        /// The bytes that the function needs on this many threads.
        needed: u64,
    },
    /// A trace was asked of a function that has no traced entry.
    NotInstrumented,
    /// The code stopped early.
    Stopped(Status),
    /// The code stopped early, with a status that this version does not know.
    UnknownStatus(i32),
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IoCount { needed } => write!(f, "the function takes {needed} tensors"),
            Self::Workspace { needed } => write!(f, "the workspace must have {needed} bytes, aligned to {ALIGNMENT}"),
            Self::NotInstrumented => f.write_str("the function was compiled without tracing"),
            Self::Stopped(status) => write!(f, "the model stopped: {status}"),
            Self::UnknownStatus(code) => write!(f, "the model stopped with status {code}"),
        }
    }
}

impl core::error::Error for CallError {}
