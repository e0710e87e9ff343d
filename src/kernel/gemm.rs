//! A plain product of two matrices, for kernels that have one among their steps.

use super::accumulators::Arithmetic;
use super::builder::Builder;
use super::domain::Axis;
use super::formula::Point;
use super::ir::Reg;
use super::lookahead::Lookahead;
use super::matrix::{Matrix, PanelView};
use super::plane::{Piece, Pixel, Plane, Slices, Slide, Spot};
use super::product::LeftSide;
use super::tiling::{Extents, Tiling};
use crate::size::{Index, Size};

pub(super) struct Gemm {
    pub arithmetic: Arithmetic,
    pub left: Matrix,
    pub row_step: Size,
    /// Its columns are side by side, and no element past the last is read.
    pub right: Matrix,
    pub rows: Index,
    /// The most rows in any work item.
    pub most_rows: Size,
    pub columns: Size,
    /// The steps of each sum.
    pub depth: Size,
    /// What the tiles fetch between them.
    pub ahead: Option<Lookahead>,
}

impl Gemm {
    /// Calls `finish(row, first column, columns, sums)` for each register of the result.
    pub fn emit(&self, b: &Builder, tiling: Tiling, finish: impl Fn(Index, Index, usize, Reg)) {
        let rows = self.usual_rows();
        let plane =
            Plane([Slide::pointwise(Axis::new(0, 1), 0), Slide::pointwise(Axis::new(1, &rows), &self.row_step)]);
        let left = LeftSide {
            arithmetic: self.arithmetic,
            matrix: self.left.clone(),
            slices: &Slices::default(),
            plane: &plane,
            depth: &self.depth * self.arithmetic.elements(),
            point: &Point::default(),
            fill: None,
        };
        let fixed = self.rows.fixed().map(|_| Piece::Group(plane.cut(&[], tiling.rows)));
        let down = rows.div_ceil(tiling.rows);
        let tiles = &down * self.columns.div_ceil(tiling.width());
        b.for_each_piece(&self.columns, tiling.width(), |column, columns| {
            let right = self.right.starting_at(self.right.start.clone() + column.clone());
            let panel = PanelView { right, columns, readable: columns, several: None };
            let tile = |pixels: &[Pixel], spot: &Spot| {
                let rank = &column.quotient(tiling.width() as i64) * &down + spot.rank.clone();
                let ahead = self.ahead.as_ref().map(|whole| whole.share(&rank, &tiles, self.depth.room()));
                b.vectorized(|| {
                    let sums = left.multiply(b, pixels, spot, &panel, ahead.as_slice());
                    b.independently(sums.by_column(), |sum| {
                        finish(spot.corner[1].clone() + sum.row as i64, column.clone() + sum.column, sum.count, sum.reg)
                    });
                });
            };
            match &fixed {
                Some(all) => all.for_each_tile(b, &Spot::default(), &tile),
                None => plane.for_each_in_row(b, &Spot::default(), &self.rows, tiling.rows, &tile),
            }
        });
    }

    fn usual_rows(&self) -> Size {
        self.rows.fixed().map_or(self.most_rows.clone(), Size::from)
    }

    /// The tiling that suits it best.
    pub fn tiling(&self, b: &Builder) -> Tiling {
        let sizes = Extents { rows: self.usual_rows(), columns: self.columns.room(), depth: self.depth.room() };
        Tiling::choose(b.machine, &sizes, self.arithmetic)
    }
}
