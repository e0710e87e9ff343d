//! Memory for streams and workspaces. All of it is aligned, and never moves.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::{Deref, DerefMut, Range};
use std::path::Path;

use memmap2::{Mmap, MmapMut};

use crate::abi::ALIGNMENT;
use crate::block::{Reader, STREAM_HEADER_SIZE};
use crate::{LoadError, RunError};

const HUGE_PAGE: usize = 2 << 20;

/// Anonymous memory.
#[derive(Debug)]
pub(super) struct Pages {
    mapping: MmapMut,
    used: Range<usize>,
}

impl Pages {
    /// A large block is laid on whole huge pages, because kernels stride over more small pages than the TLB holds.
    pub fn zeroed(size: usize) -> io::Result<Self> {
        if cfg!(not(target_os = "linux")) || size < HUGE_PAGE / 2 {
            return Ok(Self { mapping: MmapMut::map_anon(size)?, used: 0..size });
        }
        let with_slack = size.checked_add(2 * HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
        let mapping = MmapMut::map_anon(with_slack)?;
        // This is only advice: a kernel without huge pages refuses it, and the memory works all the same.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        let start = mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        Ok(Self { mapping, used: start..start + size })
    }
}

impl Pages {
    /// Memory of which much may never be touched, and then takes none.
    pub fn sparse(size: usize) -> io::Result<Self> {
        let mapping = MmapMut::map_anon(size)?;
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::NoHugePage);
        Ok(Self { mapping, used: 0..size })
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.mapping[self.used.clone()]
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.mapping[self.used.clone()]
    }
}

/// The bytes of a stream.
#[derive(Debug)]
pub(super) enum Storage {
    File(Mmap),
    Anonymous(Pages),
    /// From this offset on.
    Heap(Vec<u8>, usize),
}

impl Storage {
    pub fn open(path: &Path) -> Result<Self, LoadError> {
        let file = File::open(path).map_err(LoadError::Read)?;
        if !file.metadata().map_err(LoadError::Read)?.is_file() {
            return Self::read(file);
        }
        // SAFETY: as with a shared library, the file must not be rewritten in place while it is loaded.
        // `Model::open` says so.
        unsafe { Mmap::map(&file) }.map(Self::File).map_err(LoadError::Read)
    }

    pub fn read(mut reader: impl Read) -> Result<Self, LoadError> {
        // The header comes first, so that a long source of something else is refused at once.
        let mut bytes = Vec::new();
        reader.by_ref().take(STREAM_HEADER_SIZE as u64).read_to_end(&mut bytes).map_err(LoadError::Read)?;
        Reader::new(&bytes)?;
        reader.read_to_end(&mut bytes).map_err(LoadError::Read)?;
        Self::joined(&[bytes])
    }

    pub fn joined(pieces: &[impl AsRef<[u8]>]) -> Result<Self, LoadError> {
        let mut pages =
            Pages::zeroed(pieces.iter().map(|piece| piece.as_ref().len()).sum()).map_err(LoadError::Memory)?;
        let mut rest = &mut *pages;
        pieces.iter().try_for_each(|piece| rest.write_all(piece.as_ref())).map_err(LoadError::Memory)?;
        Ok(Self::Anonymous(pages))
    }

    /// The same, in the memory of the middle piece.
    pub fn joined_in_place([before, mut bytes, after]: [Vec<u8>; 3]) -> Result<Self, LoadError> {
        let middle = bytes.len();
        let more = ALIGNMENT + before.len() + after.len();
        bytes.try_reserve_exact(more).map_err(|error| LoadError::Memory(error.into()))?;
        // It has all its capacity now, and so stays where it is.
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        let place = start + before.len();
        bytes.resize(place + middle, 0);
        bytes.copy_within(..middle, place);
        bytes[start..place].copy_from_slice(&before);
        bytes.extend(after);
        Ok(Self::Heap(bytes, start))
    }
}

impl Deref for Storage {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::File(mapping) => mapping,
            Self::Anonymous(pages) => pages,
            Self::Heap(bytes, start) => &bytes[*start..],
        }
    }
}

/// Aligned scratch memory for one run at a time. Its contents do not matter, so it serves any function that fits.
#[derive(Debug)]
pub struct Workspace(Pages);

impl Workspace {
    /// Allocates `size` bytes. [`workspace_size_for`](crate::RuntimeBundle::workspace_size_for) says how many.
    pub fn new(size: u64) -> Result<Self, RunError> {
        let pages = Pages::zeroed(usize::try_from(size).unwrap_or(usize::MAX));
        pages.map(Self).map_err(|error| RunError::Workspace { size, error })
    }

    /// Its bytes, as the last run left them.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Its bytes, to be overwritten.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
