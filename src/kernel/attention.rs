//! Attention, a block of queries at a time. A block's scores stay in scratch memory, and so in the cache, from the
//! first product through the softmax to the second.

use super::accumulators::Arithmetic;
use super::builder::Builder;
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::gemm::Gemm;
use super::index::{Index, Var};
use super::ir::{SCRATCH, Type};
use super::lookahead;
use super::matrix::Matrix;
use super::rows::Row;
use super::tiling::Tiling;
use crate::graph::NanWeights;
use crate::tensor::ElementType::F32;

/// The most queries in a block. Each panel of keys is used for all of them while it is in the first cache.
const MAX_BLOCK: usize = 32;

/// At each point of `batch`, `query` and `feature`, the values weighted by the softmax of `score` along `key` are the
/// subject of `output`. The subject of `score` is the product of a query and a key.
///
/// All are `f32`. The queries may lie in any way. `output` is contiguous along `feature`, and its formula
/// [suits a tile](Formula::suits_tile). A work item is a block of queries, with a row of scratch memory for each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attention {
    pub batch: Vec<Var>,
    pub query: Var,
    pub key: Var,
    pub feature: Var,
    pub depth: usize,
    pub queries: Matrix,
    /// The distance between neighbouring queries.
    pub query_step: i64,
    /// The keys, side by side in each of `depth` rows.
    pub keys: Matrix,
    /// A row of features side by side for each key.
    pub values: Matrix,
    pub nan_weights: NanWeights,
    pub formula: Formula,
    pub score: TermId,
    pub output: Output,
}

/// Some queries, and their place in scratch memory.
struct Block {
    /// At the first of them.
    point: Point,
    first: Index,
    rows: usize,
    weights: i64,
    row_step: i64,
    /// What each row of weights must still be multiplied by.
    factors: i64,
}

impl Block {
    fn row(&self, row: &Index) -> Index {
        row * self.row_step + self.weights
    }
}

impl Attention {
    pub(super) fn emit(self, b: &Builder) {
        // An odd number of cache lines, so that the rows of a tile do not compete for one set of the cache.
        let row_step = (self.key.extent.div_ceil(16) | 1) * 16;
        let tile = Tiling::choose(b.machine, [self.query.extent, self.feature.extent, self.key.extent], 0).rows;
        let size = ((b.machine.cache_size / 8 / (4 * row_step)).min(MAX_BLOCK) / tile).max(1) * tile;
        let size = size.min(self.query.extent);
        let weights = b.scratch(F32, size * row_step);
        let factors = b.scratch(F32, size);
        let grid = self.batch.iter().map(|axis| axis.extent).chain([self.query.extent.div_ceil(size)]);
        let item = b.work_grid(&grid.collect::<Vec<_>>());
        b.in_piece(&item[self.batch.len()], self.query.extent, size, |first, rows| {
            let point = Point::new(&self.batch, &item).moved(self.query, first.clone());
            let block = Block { point, first, rows, weights, row_step: row_step as i64, factors };
            self.multiply_keys(b, &block);
            b.for_each(rows, |row| self.exponentiate(b, &block, &row));
            self.multiply_values(b, &block);
        });
    }

    fn multiply_keys(&self, b: &Builder, block: &Block) {
        let start = block.point.locate(&self.queries.start) + &block.first * self.query_step;
        let gemm = Gemm {
            arithmetic: Arithmetic::Float,
            left: Matrix { start, ..self.queries },
            row_step: self.query_step,
            right: Matrix { start: block.point.locate(&self.keys.start), ..self.keys },
            sizes: [block.rows, self.key.extent, self.depth],
            ahead: None,
        };
        gemm.emit(b, Tiling::choose(b.machine, gemm.sizes, 0), |row, column, count, sum| {
            b.store(SCRATCH, F32, &(block.row(&row) + column), count, sum)
        });
    }

    fn exponentiate(&self, b: &Builder, block: &Block, row: &Index) {
        let line = Row { element: F32, start: block.row(row), length: self.key.extent };
        let point = self.formula.hoist(b, &block.point.moved(self.query, row.clone()), &[self.key]);
        let factor = row.clone() + block.factors;
        b.vectorized(|| {
            self.fetch(b, block, row);
            let score = |at: Index, count| {
                let product = line.load(b, &at, count);
                let lanes = Lanes { axis: self.key, count };
                self.formula.emit(b, self.score, &point.moved(self.key, at), lanes, Some(product))
            };
            b.store(SCRATCH, F32, &factor, 1, line.exponentiate(b, score));
        });
        // If one weight is NaN then so is the sum, and with it every weight of the row.
        if self.nan_weights == NanWeights::Zeroed {
            let stored = b.load(SCRATCH, F32, &factor, 1, 0);
            b.when(b.not_equal(stored, stored), || {
                let clear = |at: &Index| b.store(SCRATCH, F32, at, 1, b.value(Type::F32, 0.0));
                clear(&factor);
                b.for_each(line.length, |at| clear(&(line.start.clone() + at)));
            });
        }
    }

    /// A head is a few cache lines of each row of its tensors, which the hardware does not foresee. So in
    /// self-attention each query fetches the place of its result, and its share of the next head.
    fn fetch(&self, b: &Builder, block: &Block, row: &Index) {
        let length = self.key.extent;
        let features = self.feature.extent;
        let is_dense = self.queries.depth_step == 1 && self.keys.depth_step == length as i64;
        let fits = 4 * length * (2 * self.depth + features) <= b.machine.cache_size / 2;
        let head = self.batch.iter().rfind(|axis| axis.extent > 1);
        let Some(&head) = head.filter(|_| self.query.extent == length && is_dense && fits) else { return };
        let next = block.point.moved(head, 1.into());
        let share = block.first.clone() + row.clone();
        for (matrix, step, count) in [
            (&self.queries, self.query_step, self.depth),
            (&self.keys, self.depth as i64, self.depth),
            (&self.values, self.values.depth_step, features),
        ] {
            lookahead::fetch(b, matrix.buffer, F32, &(next.locate(&matrix.start) + &share * step), count);
        }
        let result = block.point.moved(self.query, row.clone()).moved(self.feature, 0.into());
        self.formula.fetch(b, &self.output, &result, Lanes { axis: self.feature, count: features });
    }

    fn multiply_values(&self, b: &Builder, block: &Block) {
        let gemm = Gemm {
            arithmetic: Arithmetic::Float,
            left: Matrix { buffer: SCRATCH, start: block.weights.into(), depth_step: 1 },
            row_step: block.row_step,
            right: Matrix { start: block.point.locate(&self.values.start), ..self.values },
            sizes: [block.rows, self.feature.extent, self.key.extent],
            ahead: None,
        };
        gemm.emit(b, Tiling::choose(b.machine, gemm.sizes, 0), |row, column, count, sum| {
            let value = b.mul(sum, b.load(SCRATCH, F32, &(row.clone() + block.factors), 1, 0));
            let point = block.point.moved(self.query, row).moved(self.feature, column);
            self.formula.write(b, &self.output, &point, Lanes { axis: self.feature, count }, Some(value));
        });
    }
}
