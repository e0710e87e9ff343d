//! Attention, a block of queries at a time. A block's scores stay in scratch memory, and so in the cache, from the
//! first product through the softmax to the second.

use super::accumulators::Arithmetic;
use super::builder::Builder;
use super::domain::{Axis, lengths};
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::gemm::Gemm;
use super::ir::{SCRATCH, Type};
use super::lookahead;
use super::matrix::Matrix;
use super::rows::Row;
use super::tiling::{Extents, Tiling};
use crate::graph::NanWeights;
use crate::size::{Index, Size};
use crate::target::Machine;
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
    pub batch: Vec<Axis>,
    pub query: Axis,
    pub key: Axis,
    pub feature: Axis,
    pub depth: Size,
    pub queries: Matrix,
    /// The distance between neighbouring queries.
    pub query_step: Size,
    /// The keys, side by side in each of `depth` rows. So many [columns](Self::key_columns) of those are read.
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
    rows: Index,
    most_rows: Size,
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
    /// The columns that are multiplied for so many keys. Open ones are rounded up to whole vectors, which spares the product a ladder.
    pub fn key_columns(keys: &Size, machine: &Machine) -> Size {
        if keys.is_open() { keys.div_ceil(machine.float_lanes) * machine.float_lanes } else { keys.clone() }
    }

    pub(super) fn emit(self, b: &Builder) {
        // An odd number of cache lines, so that the rows of a tile do not compete for one set of the cache.
        let row_step = (self.key.room().div_ceil(16) | 1) * 16;
        let whole = Extents { rows: self.query.length.clone(), columns: self.feature.room(), depth: self.key.room() };
        let tile = Tiling::choose(b.machine, &whole, 0).rows;
        let size = ((b.machine.cache_size / 8 / (4 * row_step)).min(MAX_BLOCK) / tile).max(1) * tile;
        let size = size.min(self.query.room());
        let weights = b.scratch(F32, size * row_step);
        let factors = b.scratch(F32, size);
        let item = b.work_grid(&lengths(&self.batch, [self.query.length.div_ceil(size)]));
        b.in_stretch(&item[self.batch.len()], &self.query.length, size, |first, rows| {
            let point = Point::new(&self.batch, &item).moved(&self.query, first.clone());
            let block = Block {
                point,
                first,
                rows,
                most_rows: self.query.length.min(size),
                weights,
                row_step: row_step as i64,
                factors,
            };
            self.multiply_keys(b, &block);
            b.for_each(&block.rows, |row| self.exponentiate(b, &block, &row));
            self.multiply_values(b, &block);
        });
    }

    fn multiply_keys(&self, b: &Builder, block: &Block) {
        let start = block.point.locate(&self.queries.start) + &block.first * &self.query_step;
        let gemm = Gemm {
            arithmetic: Arithmetic::Float,
            left: self.queries.starting_at(start),
            row_step: self.query_step.clone(),
            right: self.keys.starting_at(block.point.locate(&self.keys.start)),
            rows: block.rows.clone(),
            most_rows: block.most_rows.clone(),
            columns: Self::key_columns(&self.key.length, b.machine),
            depth: self.depth.clone(),
            ahead: None,
        };
        gemm.emit(b, gemm.tiling(b), |row, column, count, sum| {
            b.store(SCRATCH, F32, &(block.row(&row) + column), count, sum)
        });
    }

    fn exponentiate(&self, b: &Builder, block: &Block, row: &Index) {
        let line = Row { element: F32, start: block.row(row), length: self.key.length.clone() };
        let point = self.formula.hoist(b, &block.point.moved(&self.query, row.clone()), &[self.key.var]);
        let factor = row.clone() + block.factors;
        b.vectorized(|| {
            self.fetch(b, block, row);
            let score = |at: Index, count| {
                let product = line.load(b, &at, count);
                let lanes = Lanes { axis: self.key.var, count };
                self.formula.emit(b, self.score, &point.moved(&self.key, at), lanes, Some(product))
            };
            b.store(SCRATCH, F32, &factor, 1, line.exponentiate(b, score));
        });
        // With no keys, the product with the values is 0 and the factor infinite.
        b.when_positive(&(-&line.length + 1).index(), || b.store(SCRATCH, F32, &factor, 1, b.value(Type::F32, 0.0)));
        // If one weight is NaN then so is the sum, and with it every weight of the row.
        if self.nan_weights == NanWeights::Zeroed {
            let stored = b.load(SCRATCH, F32, &factor, 1, 0);
            b.when(b.not_equal(stored, stored), || {
                let clear = |at: &Index| b.store(SCRATCH, F32, at, 1, b.value(Type::F32, 0.0));
                clear(&factor);
                b.for_each(&line.length, |at| clear(&(line.start.clone() + at)));
            });
        }
    }

    /// A head is a few cache lines of each row of its tensors, which the hardware does not foresee. So in
    /// self-attention each query fetches the place of its result, and its share of the next head.
    fn fetch(&self, b: &Builder, block: &Block, row: &Index) {
        let (Some(depth), Some(features)) = (self.depth.fixed(), self.feature.length.fixed()) else { return };
        let is_dense =
            self.queries.depth_step == 1 && self.keys.depth_step == Self::key_columns(&self.key.length, b.machine);
        let fits = 4 * self.key.room() * (2 * depth + features) <= b.machine.cache_size / 2;
        let head = self.batch.iter().rfind(|axis| axis.room() > 1);
        let Some(head) = head.filter(|_| self.query.length == self.key.length && is_dense && fits) else { return };
        let next = block.point.moved(head, 1.into());
        let share = block.first.clone() + row.clone();
        for (matrix, step, count) in [
            (&self.queries, &self.query_step, depth),
            (&self.keys, &self.depth, depth),
            (&self.values, &self.values.depth_step, features),
        ] {
            lookahead::fetch(b, matrix.buffer, F32, &(next.locate(&matrix.start) + &share * step), count);
        }
        let result = block.point.moved(&self.query, row.clone()).moved(&self.feature, 0.into());
        self.formula.fetch(b, &self.output, &result, Lanes { axis: self.feature.var, count: features });
    }

    fn multiply_values(&self, b: &Builder, block: &Block) {
        let gemm = Gemm {
            arithmetic: Arithmetic::Float,
            left: Matrix { buffer: SCRATCH, start: block.weights.into(), depth_step: 1.into() },
            row_step: block.row_step.into(),
            right: self.values.starting_at(block.point.locate(&self.values.start)),
            rows: block.rows.clone(),
            most_rows: block.most_rows.clone(),
            columns: self.feature.length.clone(),
            depth: self.key.length.clone(),
            ahead: None,
        };
        gemm.emit(b, gemm.tiling(b), |row, column, count, sum| {
            let value = b.mul(sum, b.load(SCRATCH, F32, &(row.clone() + block.factors), 1, 0));
            let point = block.point.moved(&self.query, row).moved(&self.feature, column);
            self.formula.write(b, &self.output, &point, Lanes { axis: self.feature.var, count }, Some(value));
        });
    }
}
