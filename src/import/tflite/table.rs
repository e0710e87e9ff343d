//! Reading the fields of flatbuffer tables by their slots. Each field is verified as it is read.

use std::cell::Cell;

use bytemuck::Pod;
use flatbuffers::{Follow, ForwardsUOffset, InvalidFlatbuffer, Vector, Verifiable, Verifier, VerifierOptions};

use super::bail;
use crate::graph::{GraphError, Result};

/// A flatbuffer.
pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    /// How many more bytes of vectors may be read. Tables can share a vector, so a small file could fill any memory.
    allowance: Cell<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    reader: &'a Reader<'a>,
    pub position: usize,
}

/// A number that a table holds in place.
pub(super) trait Field: Verifiable + for<'a> Follow<'a, Inner = Self> + 'static {}

impl<T: Verifiable + for<'a> Follow<'a, Inner = T> + 'static> Field for T {}

/// A table of any type, which reads as its position.
struct AnyTable;

impl Follow<'_> for AnyTable {
    type Inner = usize;

    unsafe fn follow(_: &[u8], position: usize) -> usize {
        position
    }
}

impl Verifiable for AnyTable {
    fn run_verifier(verifier: &mut Verifier, position: usize) -> Result<(), InvalidFlatbuffer> {
        verifier.visit_table(position)?.finish();
        Ok(())
    }
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: Cell::new(bytes.len().saturating_mul(16)) }
    }

    pub fn root(&self) -> Result<Table<'_>> {
        Ok(self.table(flatbuffers::root::<AnyTable>(self.bytes).map_err(fault)?))
    }

    pub fn table(&self, position: usize) -> Table<'_> {
        Table { reader: self, position }
    }

    fn charge(&self, size: usize) -> Result<()> {
        let Some(left) = self.allowance.get().checked_sub(size) else { bail!("its tables overlap") };
        self.allowance.set(left);
        Ok(())
    }
}

impl<'a> Table<'a> {
    fn field<T: Follow<'a> + Verifiable + 'a>(self, slot: u16) -> Result<Option<T::Inner>> {
        let bytes = self.reader.bytes;
        let offset = flatbuffers::field_index_to_field_offset(slot);
        let options = VerifierOptions { max_tables: usize::MAX, max_apparent_size: usize::MAX, ..Default::default() };
        let mut verifier = Verifier::new(&options, bytes);
        verifier
            .visit_table(self.position)
            .and_then(|table| table.visit_field::<T>("", offset, false))
            .map_err(fault)?;
        // SAFETY: the table, and this field as a `T`, have just been verified.
        Ok(unsafe { flatbuffers::Table::new(bytes, self.position).get::<T>(offset, None) })
    }

    pub fn number<T: Field>(self, slot: u16, default: T) -> Result<T> {
        Ok(self.field::<T>(slot)?.unwrap_or(default))
    }

    pub fn table(self, slot: u16) -> Result<Option<Self>> {
        Ok(self.field::<ForwardsUOffset<AnyTable>>(slot)?.map(|position| Self { position, ..self }))
    }

    /// Reads each of a vector of tables. Like any vector, one that is absent is empty.
    pub fn tables<T>(self, slot: u16, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        let positions = self.field::<ForwardsUOffset<Vector<ForwardsUOffset<AnyTable>>>>(slot)?.unwrap_or_default();
        self.reader.charge(positions.len().saturating_mul(size_of::<T>() / 4))?;
        positions.iter().map(|position| Self { position, ..self }).map(read).collect()
    }

    pub fn bytes(self, slot: u16) -> Result<&'a [u8]> {
        Ok(self.field::<ForwardsUOffset<Vector<u8>>>(slot)?.map_or(&[], |vector| vector.bytes()))
    }

    /// A vector of numbers. It need not be aligned, and converters do not always align it.
    pub fn numbers<T: Pod>(self, slot: u16) -> Result<Vec<T>> {
        // Read as bytes, the vector gives its start and its count.
        let head = self.bytes(slot)?;
        if head.is_empty() {
            return Ok(Vec::new());
        }
        let start = head.as_ptr().addr() - self.reader.bytes.as_ptr().addr();
        let Some(bytes) = self.reader.bytes[start..].get(..head.len().saturating_mul(size_of::<T>())) else {
            bail!("{PAST_THE_END}");
        };
        self.reader.charge(bytes.len())?;
        Ok(bytemuck::pod_collect_to_vec(bytes))
    }

    pub fn text(self, slot: u16) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.numbers(slot)?).into_owned())
    }
}

pub(super) const PAST_THE_END: &str = "a part of it lies past the end of the file";

fn fault(error: InvalidFlatbuffer) -> GraphError {
    let text = match error {
        InvalidFlatbuffer::RangeOutOfBounds { .. } | InvalidFlatbuffer::SignedOffsetOutOfBounds { .. } => PAST_THE_END,
        _ => "one of its tables is malformed",
    };
    GraphError::Invalid(text.to_owned())
}
