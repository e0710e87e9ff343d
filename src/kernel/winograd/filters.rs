//! The right side of the product at each point.

use super::{Stack, Winograd};
use crate::kernel::builder::Builder;
use crate::kernel::ir::SCRATCH;
use crate::kernel::lookahead::Lookahead;
use crate::kernel::matrix::Matrix;
use crate::kernel::packing::Columns;
use crate::size::Index;

/// Where the transformed filters come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filters {
    /// The weights. The best level of an image chooses them for floats.
    Stored,
    /// The kernel makes them in scratch memory, for each block. Stored bytes would grow up to eightfold, and a lower level
    /// may gain from a patch that the best one does not store.
    Made,
}

/// The most channels of floats that are made at once. A row of their points then stays in the first cache, and the plain
/// filters that it is made from in the second.
const CHUNK: usize = 64;

/// Some of the filters at one point: some steps of the sum, for some columns of a panel.
pub(super) struct Right {
    pub point: Index,
    pub matrix: Matrix,
    pub first_step: Index,
    pub steps: usize,
    pub first_column: Index,
    pub columns: usize,
    /// What their product fetches for a later one.
    pub ahead: Option<Lookahead>,
}

/// Some rows of each tap of the plain filters, in some columns.
struct Chunk {
    first: Index,
    rows: usize,
    columns: Columns,
}

impl Winograd {
    /// Runs `body` on the stored filters of `panel` at each point. It fetches those of the next.
    pub(super) fn for_each_stored_matrix(&self, b: &Builder, panel: &Columns, body: impl Fn(Right)) {
        let buffer = self.transformed.expect("the filters are stored");
        let rows = self.patch.points() * self.depth;
        let size = (self.depth * panel.line) as i64;
        b.for_each(self.patch.points(), |point| {
            let start = panel.start(rows) + &point * size;
            let next = Lookahead { buffer, start: &(start.clone() + size) * 4, step: (4 * panel.line).into() };
            let ahead = self.is_beyond_cache(b, rows).then_some(next);
            let matrix = Matrix { buffer, start, depth_step: panel.line.into() };
            let origin = Index::default;
            body(Right {
                point,
                matrix,
                first_step: origin(),
                steps: self.depth,
                first_column: origin(),
                columns: panel.count,
                ahead,
            });
        });
    }

    /// Scratch memory for one row of points of the filters that are made at once.
    pub(super) fn room_for_filters(&self, b: &Builder) -> Stack {
        Stack::dense(b, self.patch.side(), self.chunk_rows() * self.parts(), self.tiling.width())
    }

    /// The same for filters that are made: a chunk of depth, the columns of one tile and a row of points at a time.
    pub(super) fn for_each_made_matrix(&self, b: &Builder, panel: &Columns, to: &Stack, body: impl Fn(Right)) {
        let side = self.patch.side();
        b.for_each_piece(self.rows_of_tap(), self.chunk_rows(), |first, rows| {
            self.packing.for_each_part(b, panel.count, self.tiling.width(), |columns| {
                let chunk = Chunk { first: first.clone(), rows, columns: columns.after(&panel.panel) };
                b.for_each(side, |y| {
                    (0..side)
                        .for_each(|row| b.when_in(&y, row, 1, |_| b.vectorized(|| self.make_row(b, &chunk, row, to))));
                    b.for_each(side, |x| {
                        let point = &y * side as i64 + x.clone();
                        body(Right {
                            matrix: Matrix {
                                buffer: SCRATCH,
                                start: to.at(&x, &0.into()),
                                depth_step: to.row_step.into(),
                            },
                            first_step: first.clone(),
                            steps: rows * self.parts(),
                            first_column: chunk.columns.within.clone(),
                            columns: chunk.columns.count,
                            ahead: self.next_chunk(b, &chunk, &point),
                            point,
                        });
                    });
                });
            });
        });
    }

    /// Makes the points of the row `y`.
    fn make_row(&self, b: &Builder, Chunk { first, rows, columns }: &Chunk, y: usize, to: &Stack) {
        let element = self.arithmetic().element();
        // The nine taps tend to fall in one set of the cache, so all that is wanted of a cache line is loaded at once.
        let make = |row: &Index, strands: &[(Index, usize)]| {
            let tap = |y: usize, x: usize, (column, part): &(Index, usize)| {
                let row = first.clone() + row.clone() + ((3 * y + x) * self.rows_of_tap()) as i64;
                let at = columns.start(9 * self.rows_of_tap()) + &row * columns.line as i64 + column.clone();
                let loaded = b.load(self.plain, element, &at, b.lanes(), 1);
                self.bytes.map_or(loaded, |(product, _)| product.right(b, loaded, *part as u32))
            };
            let lines = [0, 1, 2].map(|x| {
                strands
                    .iter()
                    .map(|strand| self.patch.transform_taps(b, self.factors(), y, |y| tap(y, x, strand)))
                    .collect::<Vec<_>>()
            });
            for x in 0..self.patch.side() {
                for (number, (column, part)) in strands.iter().enumerate() {
                    let at = to.at(&(x as i64).into(), &(row.clone() + (part * rows) as i64)) + column.clone();
                    let value = self.patch.transform_taps(b, self.factors(), x, |x| lines[x][number]);
                    b.store(SCRATCH, element, &at, b.lanes(), value);
                }
            }
        };
        // Two vectors of floats, or both parts of one of bytes.
        let width = 2 * b.lanes() / self.parts();
        b.for_each(*rows, |row| {
            b.for_each_piece(self.tiling.padded(columns.count), width, |first, count| {
                let columns = (0..count as i64).step_by(b.lanes()).map(|column| first.clone() + column);
                let strands = columns.flat_map(|column| (0..self.parts()).map(move |part| (column.clone(), part)));
                make(&row, &strands.collect::<Vec<_>>());
            })
        })
    }

    /// The share of the next chunk, in this panel or the next, that the product at `point` fetches.
    fn next_chunk(&self, b: &Builder, Chunk { first, rows, columns }: &Chunk, point: &Index) -> Option<Lookahead> {
        let points = self.patch.points();
        let sharers = columns.parts * points / 9;
        let rank = &columns.part * points as i64 + point.clone();
        let next = first.quotient(self.chunk_rows() as i64) + 1;
        let tap = &next.quotient(self.chunks() as i64) * 9 + rank.quotient(sharers as i64).remainder(9);
        let row = &tap * self.rows_of_tap() as i64 + &next.remainder(self.chunks() as i64) * self.chunk_rows() as i64;
        let start = &columns.panel * (9 * self.rows_of_tap()) as i64 + &row * columns.line as i64;
        let of_tap =
            Lookahead { buffer: self.plain, start: &start * 4, step: (4 * columns.line / self.parts()).into() };
        self.is_beyond_cache(b, 9 * self.rows_of_tap())
            .then(|| of_tap.share(&rank.remainder(sharers as i64), &sharers.into(), rows * self.parts()))
    }

    /// Whether filters of so many rows must be fetched from afar.
    fn is_beyond_cache(&self, b: &Builder, rows: usize) -> bool {
        4 * rows * self.column.room() > b.machine.cache_size / 2
    }

    /// The steps of the sum that one element of the plain filters gives.
    fn parts(&self) -> usize {
        self.bytes.map_or(1, |(product, _)| product.parts() as usize)
    }

    /// The rows that one tap has in the plain filters.
    fn rows_of_tap(&self) -> usize {
        self.steps() / self.parts()
    }

    /// The chunks that the sum at a point is cut into. That of bytes is whole, since its steps are not in their order.
    pub(super) fn chunks(&self) -> usize {
        if self.bytes.is_some() || self.transformed.is_some() { 1 } else { self.depth.div_ceil(CHUNK) }
    }

    fn chunk_rows(&self) -> usize {
        self.rows_of_tap().div_ceil(self.chunks())
    }
}
