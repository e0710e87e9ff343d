//! The shared library, and its header.

use std::ffi::OsStr;
use std::io::Write;

use super::Compiled;
use crate::emit::{self, EmitError, Linking, Weights};

impl Compiled {
    /// Writes a shared library with the symbols of [`write_object`](Self::write_object), and a description of them. The
    /// target must have an operating system that loads ELF. Programs that link the library look for it as `soname`,
    /// which should be the name of its file. Without one, they look where it was when they were linked.
    pub fn write_shared(
        &self,
        name: &str,
        weights: Weights,
        soname: Option<&OsStr>,
        out: impl Write,
    ) -> Result<(), EmitError> {
        let soname = soname.map(OsStr::as_encoded_bytes);
        emit::shared_library(&self.image, &self.labels, &self.target, name, weights, soname, out)
    }

    /// The C header for that library. It also serves the object.
    pub fn shared_header(&self, name: &str, weights: Weights) -> Result<String, EmitError> {
        emit::header(&self.image, &self.target, name, weights, Linking::Shared)
    }
}
