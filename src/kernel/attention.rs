//! Attention, a block of queries at a time. A block's scores stay in scratch memory, and so in the cache, from the
//! first product through the softmax to the second.
//!
//! Keys and values are read where they are, in [panels](panels). So a cache is never copied whole, heads that share it
//! read it once, and the panels past a block's last key are left out.

mod panels;

use std::ops::RangeInclusive;

use super::accumulators::Arithmetic;
use super::builder::Builder;
use super::domain::{Axis, lengths};
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::gemm::Gemm;
use super::ir::{Reg, SCRATCH, Type};

use super::matrix::Matrix;
use super::rows::Row;
use crate::graph::NanWeights;
use crate::size::{Index, Size};
use crate::target::Goal;
use crate::tensor::ElementType::F32;

/// The rows of a block. Each panel is made once for all of them.
const ROWS: RangeInclusive<usize> = 8 * TILE..=16 * TILE;
/// The most for an open number of queries, which cannot be cut evenly. Most sentences are then one block.
const OPEN_ROWS: usize = 32 * TILE;
/// Whole tiles of any usual height.
const TILE: usize = 6;
/// The sums over so many values are put aside, and start again from zero, so that their errors hardly grow with the keys.
const LONG_SUM: usize = 64 * panels::KEYS;

/// At each point of `batch`, `member`, `query` and `feature`, `values` weighted by the softmax of `score` along `key` are the
/// subject of `output`. The subject of `score` is the sum along `depth` of `queries` times `keys`.
///
/// All are `f32`, and may lie in any way. Keys and values do not change along `member`. `output` is contiguous along
/// `feature`, and its formula [suits a tile](Formula::suits_tile). A work item is a block of queries, with a row of scratch
/// memory for each member of each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attention {
    pub batch: Vec<Axis>,
    /// Its length is fixed.
    pub member: Axis,
    pub query: Axis,
    pub key: Axis,
    pub depth: Axis,
    pub feature: Axis,
    pub nan_weights: NanWeights,
    pub formula: Formula,
    pub queries: TermId,
    pub keys: TermId,
    pub values: TermId,
    pub score: TermId,
    /// For each row, an `i32` from which on no key has any weight.
    pub reach: Option<TermId>,
    pub output: Output,
}

/// Rows of floats in scratch memory.
#[derive(Clone, Copy)]
struct Table {
    start: i64,
    step: usize,
}

impl Table {
    fn new(b: &Builder, rows: usize, step: usize) -> Self {
        Self { start: b.scratch(F32, rows * step), step }
    }

    fn at(self, row: &Index, column: &Index) -> Index {
        row * self.step as i64 + column.clone() + self.start
    }

    fn load(self, b: &Builder, row: &Index, column: &Index, count: usize) -> Reg {
        b.load(SCRATCH, F32, &self.at(row, column), count, 1)
    }

    fn store(self, b: &Builder, row: &Index, column: &Index, count: usize, value: Reg) {
        b.store(SCRATCH, F32, &self.at(row, column), count, value);
    }
}

/// The work of one item.
struct Block<'a> {
    b: &'a Builder<'a>,
    kernel: &'a Attention,
    /// At its first row.
    point: Point,
    first: Index,
    count: Index,
    most_rows: Size,
    /// The keys that it looks at: whole panels, or else all.
    seen: Index,
    weights: Table,
    /// The greatest score of each row.
    maxima: Table,
    /// What each row of weights must still be multiplied by.
    factors: Table,
}

impl Attention {
    pub(super) fn emit(self, b: &Builder) {
        // An odd number of cache lines, so that the rows of a tile do not compete for one set of the cache.
        let row_step = ((self.key.room() + self.padding(b)).div_ceil(16) | 1) * 16;
        let size = self.block_size(b);
        let rows = size * self.member.room();
        let [weights, maxima, factors] = [row_step, 1, 1].map(|step| Table::new(b, rows, step));
        let item = b.work_grid(&lengths(&self.batch, [self.query.length.div_ceil(size)]));
        b.in_stretch(&item[self.batch.len()], &self.query.length, size, |first, count| {
            let mut block = Block {
                b,
                kernel: &self,
                point: Point::new(&self.batch, &item).moved(&self.query, first.clone()).moved(&self.member, 0.into()),
                first,
                count,
                most_rows: self.query.length.min(size) * &self.member.length,
                seen: self.key.length.index(),
                weights,
                maxima,
                factors,
            };
            if let Some(reach) = self.reach {
                block.seen = block.keys_within(reach);
            }
            b.freeing_scratch(|| block.multiply_keys());
            // In one pass, each row would wait for its own stores and its own maximum.
            block.for_each_row(|row, point| block.score(&row, &point));
            block.for_each_row(|row, point| b.vectorized(|| block.exponentiate(&row, &point)));
            block.for_each_row(|row, _| block.clear_if_weightless(&row));
            b.freeing_scratch(|| block.multiply_values());
        });
    }

    /// The scores without weight that follow a row, so that its exponentials are of whole vectors.
    fn padding(&self, b: &Builder) -> usize {
        let lanes = b.machine.float_lanes;
        if self.key.length.exactly_over(lanes).is_some() { 0 } else { lanes }
    }

    /// The queries in a block. Its scores take no more than most of the cache, nor, if their number is fixed, than a head's
    /// keys and values.
    fn block_size(&self, b: &Builder) -> usize {
        let fitting = b.machine.cache_size * 5 / 8 / (4 * self.key.room());
        let rows = match b.goal {
            Goal::Size => TILE,
            Goal::Speed if !self.query.length.is_open() => {
                fitting.min(self.depth.room() + self.feature.room()).clamp(*ROWS.start(), *ROWS.end())
            }
            // A low block leaves out more of the keys that are out of reach.
            Goal::Speed if self.reach.is_some() => *ROWS.start(),
            Goal::Speed => (fitting / TILE * TILE).clamp(*ROWS.start(), OPEN_ROWS),
        };
        let most = (rows / self.member.room()).max(1);
        // A short last block would make all the panels for little.
        let even = |queries: usize| queries.div_ceil(queries.div_ceil(most)).next_multiple_of(TILE).min(most);
        self.query.length.fixed().map_or(most, even).min(self.query.room())
    }
}

impl Block<'_> {
    fn for_each_row(&self, body: impl Fn(Index, Point)) {
        let Self { b, kernel: Attention { member, query, .. }, .. } = self;
        b.for_each(&self.count, |i| {
            b.for_each(member.room(), |j| {
                body(&i * member.room() as i64 + j.clone(), self.point.moved(query, i.clone()).moved(member, j))
            });
        });
    }

    /// The keys of the panels that any row reaches.
    fn keys_within(&self, reach: TermId) -> Index {
        let Self { b, kernel: Attention { key, formula, .. }, .. } = self;
        let greatest = b.variable(b.value(Type::I32, 0));
        self.for_each_row(|_, point| {
            b.set(greatest, b.max(greatest, formula.emit(b, reach, &point, Lanes { axis: key.var, count: 1 }, None)));
        });
        let within = b.min(b.convert(greatest, Type::I64), b.index(&key.length.index()));
        let whole = &b.bind(within, key.room() + 1).div_ceil(panels::KEYS) * panels::KEYS as i64;
        match key.length.exactly_over(panels::KEYS) {
            Some(_) => whole,
            None => b.bind(b.min(b.index(&whole), b.index(&key.length.index())), key.room() + 1),
        }
    }

    fn multiply_keys(&self) {
        let Self { b, kernel, .. } = self;
        let Attention { depth, formula, .. } = kernel;
        let queries = Table::new(b, self.most_rows.room(), depth.room());
        self.for_each_row(|row, point| {
            b.vectorized(|| {
                b.for_each_piece(&depth.length, b.lanes(), |at, count| {
                    let point = point.moved(depth, at.clone());
                    queries.store(
                        b,
                        &row,
                        &at,
                        count,
                        formula.emit(b, kernel.queries, &point, Lanes { axis: depth.var, count }, None),
                    );
                });
            });
        });
        self.for_each_key_panel(|first, panel| {
            self.multiply(queries, 0.into(), panel, |row, column, count, sum| {
                self.weights.store(b, &row, &(first.clone() + column), count, sum)
            });
        });
    }

    fn line(&self, row: &Index, length: Index) -> Row {
        Row { element: F32, start: self.weights.at(row, &Index::default()), length }
    }

    /// Makes a row of products into scores.
    fn score(&self, row: &Index, point: &Point) {
        let Self { b, kernel, .. } = self;
        let Attention { key, formula, .. } = kernel;
        let line = self.line(row, self.seen.clone());
        let point = formula.hoist(b, point, &[key.var]);
        b.vectorized(|| {
            let greatest = line.fill(b, |at, count| {
                let product = line.load(b, &at, count);
                formula.emit(b, kernel.score, &point.moved(key, at), Lanes { axis: key.var, count }, Some(product))
            });
            self.maxima.store(b, row, &Index::default(), 1, greatest);
            b.for_each_piece(&Size::from(kernel.padding(b)), b.lanes(), |at, count| {
                self.weights.store(b, row, &(self.seen.clone() + at), count, b.value(Type::F32, f64::NEG_INFINITY));
            });
        });
    }

    fn exponentiate(&self, row: &Index, point: &Point) {
        let Self { b, kernel, .. } = self;
        self.fetch_next_head(row, point);
        let whole = kernel.padding(b).max(1);
        let line = self.line(row, &self.seen.div_ceil(whole) * whole as i64);
        let greatest = self.maxima.load(b, row, &Index::default(), 1);
        self.factors.store(b, row, &Index::default(), 1, line.exponentiate(b, greatest));
    }

    fn clear_if_weightless(&self, row: &Index) {
        let Self { b, kernel, .. } = self;
        let key = &kernel.key;
        let origin = Index::default();
        let set_factor = |factor: Reg| self.factors.store(b, row, &origin, 1, factor);
        // With no keys, the product with the values is 0 and the factor infinite.
        b.when_positive(&(-&key.length + 1).index(), || set_factor(b.value(Type::F32, 0.0)));
        // If one weight is NaN then so is the sum, and with it every weight of the row.
        if kernel.nan_weights == NanWeights::Zeroed {
            let factor = self.factors.load(b, row, &origin, 1);
            b.when(b.not_equal(factor, factor), || {
                set_factor(b.value(Type::F32, 0.0));
                b.for_each(&self.seen, |at| self.weights.store(b, row, &at, 1, b.value(Type::F32, 0.0)));
            });
        }
    }

    /// A head is a few cache lines of each row of its tensors, which the hardware does not foresee. So in
    /// self-attention each query fetches the place of its result, and its share of the next head.
    fn fetch_next_head(&self, row: &Index, point: &Point) {
        let Self { b, kernel, .. } = self;
        let Attention { batch, member, query, key, depth, feature, formula, .. } = kernel;
        let is_fixed = !depth.length.is_open() && !feature.length.is_open();
        let fits = 4 * key.room() * (2 * depth.room() + feature.room()) <= b.machine.cache_size / 2;
        let head = batch.iter().rfind(|axis| axis.room() > 1);
        let Some(head) = head.filter(|_| query.length == key.length && member.room() == 1 && is_fixed && fits) else {
            return;
        };
        let next = point.moved(head, 1.into()).moved(key, self.first.clone() + row.clone());
        let whole = |axis: &Axis| Lanes { axis: axis.var, count: axis.room() };
        for (operand, axis) in [(kernel.queries, depth), (kernel.keys, depth), (kernel.values, feature)] {
            formula.fetch_operands(b, operand, &next.moved(axis, 0.into()), whole(axis));
        }
        formula.fetch(b, &kernel.output, &point.moved(feature, 0.into()), whole(feature));
    }

    fn multiply_values(&self) {
        let Self { b, kernel: Attention { key, feature, formula, output, .. }, .. } = self;
        let sums = self.zeros();
        let earlier = (key.room() > LONG_SUM).then(|| self.zeros());
        let total = |row: &Index, at: &Index, count: usize| {
            let sum = sums.load(b, row, at, count);
            earlier.map_or(sum, |earlier| b.add(sum, earlier.load(b, row, at, count)))
        };
        self.for_each_value_panel(|first, panel| {
            if let Some(earlier) = earlier {
                b.when_in(&first.remainder(LONG_SUM as i64), 0, 1, |_| {
                    self.for_each_result(|row, _, at, count| {
                        earlier.store(b, row, &at, count, total(row, &at, count));
                        sums.store(b, row, &at, count, b.value(Type::F32, 0.0));
                    });
                });
            }
            self.multiply(self.weights, first, panel, |row, column, count, sum| {
                sums.store(b, &row, &column, count, b.add(sums.load(b, &row, &column, count), sum))
            });
        });
        self.for_each_result(|row, point, at, count| {
            let value = b.mul(total(row, &at, count), self.factors.load(b, row, &Index::default(), 1));
            formula.write(b, output, &point.moved(feature, at), Lanes { axis: feature.var, count }, Some(value));
        });
    }

    /// A table with a zero for each feature of each row.
    fn zeros(&self) -> Table {
        let b = self.b;
        let table = Table::new(b, self.most_rows.room(), self.kernel.feature.room());
        self.for_each_result(|row, _, at, count| table.store(b, row, &at, count, b.value(Type::F32, 0.0)));
        table
    }

    /// Runs `body(row, its point, first feature, features)` for each vector of the block's results.
    fn for_each_result(&self, body: impl Fn(&Index, &Point, Index, usize)) {
        let Self { b, kernel: Attention { feature, .. }, .. } = self;
        self.for_each_row(|row, point| {
            b.vectorized(|| b.for_each_piece(&feature.length, b.lanes(), |at, count| body(&row, &point, at, count)));
        });
    }

    /// Multiplies the block's rows of `left`, from the column `first` on, by `panel`.
    fn multiply(&self, left: Table, first: Index, panel: Panel, finish: impl Fn(Index, Index, usize, Reg)) {
        let Panel { table, rows, columns } = panel;
        let gemm = Gemm {
            arithmetic: Arithmetic::Float,
            left: Matrix { buffer: SCRATCH, start: left.at(&Index::default(), &first), depth_step: 1.into() },
            row_step: left.step.into(),
            right: Matrix { buffer: SCRATCH, start: table.start.into(), depth_step: table.step.into() },
            rows: &self.count * self.kernel.member.room() as i64,
            most_rows: self.most_rows.clone(),
            columns,
            depth: rows,
            ahead: None,
        };
        gemm.emit(self.b, gemm.tiling(self.b), finish);
    }
}

/// The right side of one of a block's products.
struct Panel {
    table: Table,
    rows: Size,
    columns: Size,
}
