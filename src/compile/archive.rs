//! The static library: the object, and the index of its symbols in the form that the target's linker reads.

use std::io::{Seek, Write};

use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream};
use target_lexicon::BinaryFormat;

use super::Compiled;
use crate::emit::{EmitError, Weights};

impl Compiled {
    /// Writes a static library that holds what [`write_object`](Self::write_object) writes, and no date or owner.
    pub fn write_archive(&self, name: &str, weights: Weights, mut out: impl Write + Seek) -> Result<(), EmitError> {
        let mut object = Vec::new();
        self.write_object(name, weights, &mut object)?;
        let kind = match self.target.triple().binary_format {
            BinaryFormat::Coff => ArchiveKind::Coff,
            BinaryFormat::Macho => ArchiveKind::Darwin,
            _ => ArchiveKind::Gnu,
        };
        let members = [NewArchiveMember::new(object, &DEFAULT_OBJECT_READER, format!("{name}.o"))];
        write_archive_to_stream(&mut out, &members, kind, false, None)
            .map_err(|error| EmitError::Object(error.to_string()))
    }
}
