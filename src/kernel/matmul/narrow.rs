//! The matmul of narrow weights.
//!
//! A tile of a few rows widens them as it loads them, and so waits for no more memory than they take. For more rows, or
//! for windows, a work item first widens its columns into scratch memory, where the usual tiles find them. Codes that
//! are multiplied as bytes need no such copy.

use super::{Matmul, Panels};
use crate::kernel::accumulators::Accumulators;
use crate::kernel::builder::Builder;
use crate::kernel::formula::Point;
use crate::kernel::ir::SCRATCH;
use crate::kernel::lookahead::Lookahead;
use crate::kernel::matrix::{Matrix, PanelView};
use crate::kernel::narrow::{BlockProduct, Format, Layout, Strip};
use crate::kernel::packing::Columns;
use crate::kernel::plane::{Pixel, Spot};
use crate::target::Goal;
use crate::tensor::ElementType::F32;

/// Up to how many tiles it is cheaper for each to widen the weights itself: floats take one instruction, and codes five.
/// Such a tile is not crossed, so there floats count as codes.
const FEW_TILES_OF_FLOATS: usize = 8;
const FEW_TILES_OF_CODES: usize = 2;

/// The right side of one tile.
pub(super) enum Weights {
    Wide(PanelView),
    Narrow(Strip, Option<BlockProduct>),
}

impl Weights {
    pub fn wide(&self) -> Option<&PanelView> {
        if let Self::Wide(panel) = self { Some(panel) } else { None }
    }

    pub fn columns(&self) -> usize {
        match self {
            Self::Wide(panel) => panel.columns,
            Self::Narrow(strip, _) => strip.columns,
        }
    }
}

impl Matmul {
    /// The most rows of the plane for which tiles read narrow weights where they are.
    pub(super) fn most_direct_rows(&self, goal: Goal) -> usize {
        match self.panels {
            Panels::Narrow(_, Some(_)) => usize::MAX,
            Panels::Narrow(..) if self.taps() > 1 || self.plane.is_padded() => 0,
            Panels::Narrow(..) if goal == Goal::Size => usize::MAX,
            Panels::Narrow(Layout { format: Format::Floats(F32), .. }, _) => usize::MAX,
            Panels::Narrow(Layout { format: Format::Floats(_), .. }, _) if self.crossed.is_none() => {
                FEW_TILES_OF_FLOATS * self.tiling.rows
            }
            Panels::Narrow(..) => FEW_TILES_OF_CODES * self.tiling.rows,
            Panels::Packed | Panels::Gathered | Panels::InPlace => 0,
        }
    }

    /// What tiles multiply by for some `columns`, if the plane has at most so many `rows`.
    pub(super) fn weights(&self, b: &Builder, point: &Point, columns: &Columns, rows: usize) -> Weights {
        let Panels::Narrow(layout, product) = self.panels else { return Weights::Wide(self.panel(point, columns)) };
        let start = point.locate(&self.right.start);
        let strip = Strip { layout, buffer: self.right.buffer, start, first: columns.first(), columns: columns.count };
        if rows <= self.most_direct_rows(b.goal) {
            return Weights::Narrow(strip, product);
        }
        let readable = self.tiling.padded(columns.count);
        let start = b.scratch(F32, layout.depth * readable).into();
        let right = Matrix { buffer: SCRATCH, start, depth_step: readable.into() };
        let widen = || strip.widen(b, &right, readable);
        // The compact kernel is inside its tile already.
        if b.goal == Goal::Size {
            widen()
        } else {
            b.vectorized(widen)
        }
        Weights::Wide(PanelView { right, columns: columns.count, readable, several: None })
    }

    /// The narrow panels after those of `columns`, a little for each step of depth.
    pub(super) fn next_narrow(&self, layout: Layout, point: &Point, columns: &Columns) -> Lookahead {
        let size = layout.size(columns.line);
        let before = &columns.panel.quotient(layout.width as i64) * layout.panel_size() as i64;
        let start = point.locate(&self.right.start) + before + size as i64;
        Lookahead { buffer: self.right.buffer, start, step: size.div_ceil(layout.depth).into() }
    }

    pub(super) fn narrow_sums(
        &self,
        b: &Builder,
        point: &Point,
        (strip, product): (&Strip, Option<BlockProduct>),
        pixels: &[Pixel],
        spot: &Spot,
        ahead: &[Lookahead],
    ) -> Accumulators {
        let rows = self.row_starts(point, pixels, spot);
        match product {
            Some(product) => product.multiply(b, strip, self.left.buffer, &rows, ahead),
            None => strip.multiply(b, &self.left, &rows, ahead),
        }
    }
}
