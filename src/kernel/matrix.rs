//! The sides of a product, in memory.

use super::packing::Packing;
use crate::size::{Index, Size};

/// One side of a product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matrix {
    pub buffer: usize,
    /// Where it starts, over the batch axes.
    pub start: Index,
    /// The distance between neighbours in depth. On the right side taps continue the depth, and a packed one has no
    /// such distance of its own.
    pub depth_step: Size,
}

impl Matrix {
    /// The same matrix, from `start` on.
    pub(super) fn starting_at(&self, start: Index) -> Self {
        Self { start, ..self.clone() }
    }
}

/// The columns of the right side that one tile multiplies by: a panel, a part of one, or several.
pub(super) struct PanelView {
    pub right: Matrix,
    pub columns: usize,
    /// The columns that may be read.
    pub readable: usize,
    /// If they are several packed panels: their packing, and their rows.
    pub several: Option<(Packing, usize)>,
}

impl PanelView {
    pub fn position(&self, row: &Index, column: usize) -> Index {
        self.right.start.clone()
            + match self.several {
                Some((packing, rows)) => packing.position([rows, self.columns], row, column),
                None => row * &self.right.depth_step + column as i64,
            }
    }
}
