//! Weights that a kernel widens as it loads them: how each format lies in panels, and how it becomes `f32`.
//!
//! A panel is a sequence of *blocks* of depth. Each has a scale for every column, then perhaps a zero point for each,
//! and then its *lines*. A line has a *cell* for each column: one float, or a word of `bf16` or of codes, which are neighbours in depth.
//! So a tile reads all that it needs in one stream. Every panel is whole, and its padding is zero.

mod bytes;
mod floats;
mod rounding;
mod widening;

pub(crate) use bytes::BlockProduct;
pub(crate) use rounding::{Rounded, Rounding};
pub(crate) use widening::Widening;

use super::builder::Builder;
use super::bytes::WORD;
use super::ir::{Access, Address, Reg};
use crate::size::Index;
use crate::tensor::ElementType;

/// How weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    /// Floats, in one block without scales. They have 16 bits, or are a table of `f32` that is also a product's weights.
    Floats(ElementType),
    Codes(Codes),
}

/// Unsigned integers, each of which stands for `(code - zero - its block's zero point) * its block's scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Codes {
    /// 2, 4 or 8.
    pub bits: usize,
    /// The depth of a whole block.
    pub block: usize,
    pub zero: i32,
    pub scales: ElementType,
    /// The type of the blocks' zero points, if they have any.
    pub zeros: Option<ElementType>,
}

impl Format {
    /// What a column has in one line.
    pub fn cell(self) -> ElementType {
        match self {
            Self::Floats(ElementType::BF16) | Self::Codes(_) => ElementType::I32,
            Self::Floats(element) => element,
        }
    }

    /// The depth of one line.
    pub fn unit(self) -> usize {
        match self {
            Self::Floats(element) => self.cell().size() / element.size(),
            Self::Codes(codes) => 8 * WORD / codes.bits,
        }
    }

    /// The byte of its cell that holds the weight at this `step` of a line, and the bit of that byte at which it begins.
    /// Four neighbours have the same bits of the four bytes, so one mask makes a word of them.
    pub fn seat(self, step: &Index) -> [Index; 2] {
        match self {
            Self::Floats(element) => [step * element.size() as i64, Index::default()],
            Self::Codes(codes) => [step.remainder(WORD as i64), &step.quotient(WORD as i64) * codes.bits as i64],
        }
    }

    /// The same as one bit of the cell.
    pub fn shift(self, step: usize) -> u32 {
        let [byte, bit] = self.seat(&(step as i64).into());
        (8 * byte.constant() + bit.constant()) as u32
    }
}

/// Where each part of a narrow matrix is, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub format: Format,
    pub depth: usize,
    /// The columns of a panel.
    pub width: usize,
}

impl Layout {
    /// The depth of a whole block.
    pub fn block(&self) -> usize {
        if let Format::Codes(codes) = self.format { codes.block } else { self.depth }
    }

    /// Where in a block its zero points begin, and where its lines do.
    fn header(&self) -> [usize; 2] {
        let Format::Codes(Codes { scales, zeros, .. }) = self.format else { return [0, 0] };
        let each = zeros.map_or(0, ElementType::size);
        let start = (self.width * scales.size()).next_multiple_of(each.max(1));
        [start, (start + self.width * each).next_multiple_of(WORD)]
    }

    pub fn line_size(&self) -> usize {
        self.width * self.format.cell().size()
    }

    fn block_size(&self, depth: usize) -> usize {
        if depth == 0 { 0 } else { self.header()[1] + depth.div_ceil(self.format.unit()) * self.line_size() }
    }

    pub fn panel_size(&self) -> usize {
        self.depth / self.block() * self.block_size(self.block()) + self.block_size(self.depth % self.block())
    }

    /// The size of a matrix of so many columns.
    pub fn size(&self, columns: usize) -> usize {
        columns.div_ceil(self.width).saturating_mul(self.panel_size())
    }

    /// Where a column has its entry of an array, which is `offset` bytes into a block.
    fn entry(&self, column: &Index, block: &Index, offset: usize, element: ElementType) -> Index {
        let width = self.width as i64;
        let panel = &column.quotient(width) * self.panel_size() as i64;
        let within = &column.remainder(width) * element.size() as i64;
        panel + block * self.block_size(self.block()) as i64 + within + offset as i64
    }

    pub fn scale_at(&self, column: &Index, block: &Index, element: ElementType) -> Index {
        self.entry(column, block, 0, element)
    }

    pub fn zero_at(&self, column: &Index, block: &Index, element: ElementType) -> Index {
        self.entry(column, block, self.header()[0], element)
    }

    pub fn cell_at(&self, column: &Index, block: &Index, line: &Index) -> Index {
        self.entry(column, block, self.header()[1], self.format.cell()) + line * self.line_size() as i64
    }
}

/// The columns of a narrow matrix that one tile reads. No vector of them lies in two panels.
pub(super) struct Strip {
    pub layout: Layout,
    pub buffer: usize,
    /// The byte at which the matrix begins.
    pub start: Index,
    pub first: Index,
    pub columns: usize,
}

impl Strip {
    /// The first column of each vector.
    fn vectors(&self, b: &Builder) -> Vec<Index> {
        (0..self.columns).step_by(b.lanes()).map(|column| self.first.clone() + column as i64).collect()
    }

    fn load(&self, b: &Builder, element: ElementType, byte: Index) -> Reg {
        let address = Address { buffer: self.buffer, offset: self.start.clone() + byte };
        b.load_access(Access { address, element, lanes: b.lanes(), step: (b.lanes() > 1).into(), is_aligned: true })
    }

    fn load_real(&self, b: &Builder, element: ElementType, byte: Index) -> Reg {
        let stored = self.load(b, element, byte);
        if element == ElementType::F32 { stored } else { b.cast(stored, element, ElementType::F32) }
    }
}
