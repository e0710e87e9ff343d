//! A plain product of two matrices, of floats or of pairs, for kernels that have one among their steps.

use super::accumulators::Arithmetic;
use super::builder::Builder;
use super::formula::Point;
use super::index::{Index, Var};
use super::ir::Reg;
use super::lookahead::Lookahead;
use super::matrix::{Matrix, PanelView};
use super::plane::{Piece, Plane, Slices, Slide, Spot};
use super::product::LeftSide;
use super::tiling::Tiling;

pub(super) struct Gemm {
    pub arithmetic: Arithmetic,
    pub left: Matrix,
    pub row_step: i64,
    /// Its columns are side by side, and no element past the last is read.
    pub right: Matrix,
    /// Rows, columns and steps of depth.
    pub sizes: [usize; 3],
    /// What the tiles fetch between them.
    pub ahead: Option<Lookahead>,
}

impl Gemm {
    /// Calls `finish(row, first column, columns, sums)` for each register of the result.
    pub fn emit(&self, b: &Builder, tiling: Tiling, finish: impl Fn(Index, Index, usize, Reg)) {
        let [rows, columns, depth] = self.sizes;
        let slide = |id, extent, step| Slide::pointwise(Var { id, extent }, step);
        let plane = Plane([slide(0, 1, 0), slide(1, rows, self.row_step)]);
        let left = LeftSide {
            arithmetic: self.arithmetic,
            matrix: self.left.clone(),
            slices: &Slices::default(),
            plane,
            depth,
            point: &Point::default(),
            fill: None,
        };
        let all = Piece::Group(plane.cut(&[], tiling.rows));
        let tiles = all.tiles() * columns.div_ceil(tiling.width());
        b.for_each_piece(columns, tiling.width(), |column, columns| {
            let right = Matrix { start: self.right.start.clone() + column.clone(), ..self.right };
            let panel = PanelView { right, columns, readable: columns, several: None };
            all.for_each_tile(b, &Spot::default(), &|pixels, spot| {
                let rank = &column.quotient(tiling.width() as i64) * all.tiles() as i64 + spot.rank.clone();
                let ahead = self.ahead.as_ref().map(|whole| whole.share(&rank, tiles, depth));
                b.vectorized(|| {
                    let sums = left.multiply(b, pixels, spot, &panel, ahead.as_slice());
                    b.independently(sums.by_column(), |sum| {
                        finish(spot.corner[1].clone() + sum.row as i64, column.clone() + sum.column, sum.count, sum.reg)
                    });
                });
            });
        });
    }
}
