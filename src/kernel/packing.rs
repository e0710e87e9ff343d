//! How the right side of a product lies in memory, whichever kernel walks it.
//!
//! The columns are cut into *panels*, one after another, and each is the matrix's rows cut down to its columns. A tile
//! takes a part of a panel, a whole one or several, so one copy of the weights serves every level.

use super::builder::Builder;
use crate::size::{Index, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    /// The columns in a whole panel.
    pub width: usize,
    /// The last panel is padded to a multiple of this.
    pub(super) multiple: usize,
}

/// Some neighbouring columns of one panel. Several whole panels count as one that is as wide.
pub(super) struct Columns {
    pub count: usize,
    /// The first column of the panel, and the elements in each of its rows.
    pub panel: Index,
    pub line: usize,
    /// How many such parts the panel has, which of them this is, and how many of its columns come before.
    pub parts: usize,
    pub part: Index,
    pub within: Index,
}

impl Columns {
    pub fn first(&self) -> Index {
        self.panel.clone() + self.within.clone()
    }

    /// Where their first row is in a packed matrix of so many rows.
    pub fn start(&self, rows: usize) -> Index {
        &self.panel * rows as i64 + self.within.clone()
    }

    /// The same columns, counted from `origin`, which begins a panel.
    pub fn after(self, origin: &Index) -> Self {
        Self { panel: self.panel + origin.clone(), ..self }
    }
}

impl Packing {
    /// Each column in one piece, for a sum across a vector.
    pub const BY_COLUMN: Self = Self { width: 1, multiple: 1 };

    /// Panels that all have this `width`.
    pub fn even(width: usize) -> Self {
        Self { width, multiple: width }
    }

    /// The elements in one row of a panel of this many columns, or of all the panels of a matrix.
    pub fn padded(&self, columns: usize) -> usize {
        columns.next_multiple_of(self.multiple)
    }

    /// Whether a matrix of so many `columns` can be cut into parts of `width` that each lie in one panel, or are whole ones.
    pub fn serves(&self, width: usize, columns: usize) -> bool {
        self.width.is_multiple_of(width) || width.is_multiple_of(self.width) || columns < self.width
    }

    /// Runs `body` on each part of so many `columns`. Parts have the `width` that it [serves](Self::serves), but for the last.
    pub(super) fn for_each_part(&self, b: &Builder, columns: usize, width: usize, body: impl Fn(Columns)) {
        b.for_each_piece(columns, self.width.max(width), |panel, whole| {
            b.for_each_piece(whole, width, |within, count| body(self.part(&panel, whole, within, count, width)));
        });
    }

    /// Runs `body` on the one of those parts that has this `number`. Open columns are never packed, and the last of
    /// their parts comes in pieces.
    pub(super) fn in_part(&self, b: &Builder, number: &Index, columns: &Size, width: usize, body: impl Fn(Columns)) {
        let Some(columns) = columns.fixed() else {
            return b.in_stretch(number, columns, width, |first, count| {
                b.for_each_piece(count, width, |within, count| {
                    body(self.part(&(first.clone() + within), count, 0.into(), count, width))
                });
            });
        };
        let span = self.width.max(width);
        let rest = columns % span;
        let in_whole_panels = (columns - rest) / width;
        b.when_in(number, 0, in_whole_panels, |number| {
            let parts = (span / width) as i64;
            let panel = &number.quotient(parts) * span as i64;
            body(self.part(&panel, span, &number.remainder(parts) * width as i64, width, width));
        });
        b.in_piece(&(number.clone() + -(in_whole_panels as i64)), rest, width, |within, count| {
            body(self.part(&((columns - rest) as i64).into(), rest, within, count, width));
        });
    }

    fn part(&self, panel: &Index, whole: usize, within: Index, count: usize, width: usize) -> Columns {
        let part = within.quotient(width as i64);
        Columns { count, panel: panel.clone(), line: self.padded(whole), parts: whole.div_ceil(width), part, within }
    }

    /// Where an element is, in a packed matrix of this size.
    pub(super) fn position(&self, [rows, columns]: [usize; 2], row: &Index, column: usize) -> Index {
        let panel = column - column % self.width;
        row * self.padded(self.width.min(columns - panel)) as i64 + (panel * rows + column - panel) as i64
    }

    /// Writes a matrix as panels.
    pub fn pack(&self, read: impl Fn(usize, usize) -> [u8; 4], [rows, columns]: [usize; 2], packed: &mut [[u8; 4]]) {
        for (panel, first) in packed.chunks_mut(rows * self.width).zip((0..columns).step_by(self.width)) {
            let count = self.width.min(columns - first);
            for (row, line) in panel.chunks_mut(self.padded(count)).enumerate() {
                line[..count].iter_mut().zip(first..).for_each(|(element, column)| *element = read(row, column));
            }
        }
    }
}
