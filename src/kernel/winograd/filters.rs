//! The right side of the product at each point.
//!
//! Floats are transformed at compile time. Bytes would grow up to eightfold, so they are stored as they are, and
//! transformed in scratch memory.

use super::{Stack, Winograd};
use crate::kernel::builder::Builder;
use crate::kernel::bytes::{ByteProduct, WORD};
use crate::kernel::index::Index;
use crate::kernel::ir::SCRATCH;
use crate::kernel::lookahead::Lookahead;
use crate::kernel::matrix::Matrix;
use crate::tensor::ElementType::I32;

impl Winograd {
    /// Runs `body` on each point and its filters, for the panel of `columns` from `first` on.
    pub(super) fn for_each_stored_matrix(
        &self,
        b: &Builder,
        first: &Index,
        columns: usize,
        body: impl Fn(&Index, Matrix),
    ) {
        let depth = self.depth as i64;
        let padded = self.tiling.padded(columns) as i64;
        b.for_each(self.patch.points(), |point| {
            let start = first * (depth * self.patch.points() as i64) + &point * (depth * padded);
            body(&point, Matrix { buffer: self.weights, start, depth_step: padded });
        });
    }

    /// The same for bytes, whose filters are transformed for one row of points at a time, to stay in the cache.
    pub(super) fn for_each_made_matrix(
        &self,
        b: &Builder,
        product: ByteProduct,
        first: &Index,
        columns: usize,
        to: &Stack,
        body: impl Fn(&Index, Matrix),
    ) {
        let side = self.patch.side();
        let words = self.depth / WORD;
        let padded = self.tiling.padded(columns);
        let transform = |y: usize, word: &Index, column: &Index, part: u32| {
            let tap = |row: usize, x: usize| {
                let line = word.clone() + ((3 * row + x) * words) as i64;
                let at = first * (9 * words) as i64 + &line * padded as i64 + column.clone();
                product.right(b, b.load(self.weights, I32, &at, b.lanes(), 1), part)
            };
            let line = [0, 1, 2].map(|x| self.patch.transform_taps(b, y, |row| tap(row, x)));
            for x in 0..side {
                let at = to.at(&(x as i64).into(), &(word.clone() + i64::from(part) * words as i64)) + column.clone();
                b.store(SCRATCH, I32, &at, b.lanes(), self.patch.transform_taps(b, x, |x| line[x]));
            }
        };
        let transform_row = |y: usize| {
            b.for_each(words, |word| {
                b.for_each_piece(padded, b.lanes(), |column, _| {
                    (0..2).for_each(|part| transform(y, &word, &column, part))
                })
            })
        };
        b.for_each(side, |y| {
            (0..side).for_each(|row| b.when_in(&y, row, 1, |_| b.vectorized(|| transform_row(row))));
            b.for_each(side, |x| {
                let right = Matrix { buffer: SCRATCH, start: to.at(&x, &0.into()), depth_step: to.row_step };
                body(&(&y * side as i64 + x), right);
            });
        });
    }

    /// What the product at `point` fetches of weights that are beyond the cache: the next point's floats, or its share
    /// of the next panel's bytes.
    pub(super) fn lookahead(&self, b: &Builder, point: &Index, first: &Index, columns: usize) -> Option<Lookahead> {
        let points = self.patch.points();
        let padded = self.tiling.padded(columns);
        let (filter_size, distance) = match self.bytes {
            None => (4 * points * self.depth, 4 * self.depth * padded),
            Some(_) => (9 * self.depth, 9 * self.depth * padded),
        };
        let start = first * filter_size as i64 + distance as i64;
        let panel = Lookahead { buffer: self.weights, start, step: filter_size * padded / self.steps() };
        (filter_size * self.column.extent > b.machine.cache_size / 2).then(|| panel.share(point, points, self.steps()))
    }
}
