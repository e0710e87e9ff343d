//! An image as a C program takes it: an object file, a shared library or C source, and a header that declares what it exports.
//!
//! The third way out, the block stream, is written by `castnet-runtime-stub`, which owns that format.

mod description;
mod elf;
mod header;
mod header_sizes;
mod lengths;
mod levels;
mod names;
mod object;
mod rust;
mod rust_sizes;
mod shared;
mod source;
mod text;

pub(crate) use header::{Linking, header};
pub use names::symbol_prefix;
pub(crate) use object::object;
pub(crate) use rust::rust;
pub(crate) use shared::{check_shared, shared_library};
pub(crate) use source::{source, wasm_module, wasm_object};

use crate::codegen::CodegenError;

/// Where an object's weights go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weights {
    /// In a read-only section of the object, as `NAME_weights`.
    #[default]
    Embedded,
    /// Not in the object. The caller stores the image's weights, and passes their address to each run.
    File,
}

/// Why an object or a header could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EmitError {
    /// The name cannot begin a C identifier.
    #[error("{0:?} cannot begin a C identifier: use a letter, and then letters, digits and underscores")]
    Name(String),
    /// The format cannot hold the image, or a compiler or the writer failed.
    #[error("{0}")]
    Object(String),
}

impl From<CodegenError> for EmitError {
    fn from(error: CodegenError) -> Self {
        Self::Object(error.to_string())
    }
}
