//! The sides of a product, in memory.

use super::index::Index;

/// One side of a product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matrix {
    pub buffer: usize,
    /// Where it starts, over the batch axes.
    pub start: Index,
    /// The distance between neighbours in depth. On the right side taps continue the depth, and a packed one has no
    /// such distance of its own.
    pub depth_step: i64,
}

/// The columns of the right side that one tile multiplies by.
pub(super) struct Panel {
    pub right: Matrix,
    pub columns: usize,
    /// The columns that may be read.
    pub readable: usize,
}
