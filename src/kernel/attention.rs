//! Attention, a block of queries and a *stretch* of keys at a time. Their scores stay in scratch memory, and so in the cache, from
//! the first product through the [softmax] to the second.
//!
//! Keys and values are read where they are, in [panels]. So a cache is never copied whole, heads that share it
//! read it once, and the panels past a block's last key are left out.

mod panels;
mod softmax;

use std::ops::RangeInclusive;

use softmax::Softmax;

use super::accumulators::Arithmetic;
use super::builder::Builder;
use super::domain::{Axis, THREADS, lengths};
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::gemm::Gemm;
use super::ir::{Reg, SCRATCH, Type};
use super::lookahead::Lookahead;
use super::matrix::Matrix;
use crate::graph::NanWeights;
use crate::size::{Index, Size};
use crate::target::Goal;
use crate::tensor::ElementType::F32;

/// The rows of a block. Each panel is made once for all of them.
const ROWS: RangeInclusive<usize> = 11 * TILE..=32 * TILE;
/// A low block leaves out more of the keys that are out of reach.
const CAUSAL_ROWS: RangeInclusive<usize> = 8 * TILE..=16 * TILE;
/// Whole tiles of any usual height.
const TILE: usize = 6;
/// The keys of a stretch. Its sums start from zero, so that their errors hardly grow with the keys.
const STRETCH: RangeInclusive<usize> = 256..=4096;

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
    /// For `bf16` the depth is fixed and even.
    pub arithmetic: Arithmetic,
    pub formula: Formula,
    pub queries: TermId,
    pub keys: TermId,
    pub values: TermId,
    pub score: TermId,
    /// For each row, an `i32` from which on no key has any weight.
    pub reach: Option<TermId>,
    pub output: Output,
}

/// Rows of floats, or of words, in scratch memory.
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

    /// The first of a row, in every lane.
    fn get(self, b: &Builder, row: &Index) -> Reg {
        self.load(b, row, &Index::default(), 1)
    }

    fn set(self, b: &Builder, row: &Index, value: Reg) {
        self.store(b, row, &Index::default(), 1, value);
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
}

/// Some of the keys that a block looks at: whole panels, or else up to the very last key.
struct Stretch {
    first: Index,
    count: Index,
}

impl Attention {
    pub(super) fn emit(self, b: &Builder) {
        let size = self.block_size(b);
        let item = b.work_grid(&lengths(&self.batch, [self.query.length.div_ceil(size)]));
        b.in_stretch(&item[self.batch.len()], &self.query.length, size, |first, count| {
            let block = Block {
                b,
                kernel: &self,
                point: Point::new(&self.batch, &item).moved(&self.query, first.clone()).moved(&self.member, 0.into()),
                first,
                count,
                most_rows: self.query.length.min(size) * &self.member.length,
            };
            b.freeing_scratch(|| block.attend(self.stretch_size(b, size * self.member.room())));
        });
    }

    /// The queries in a block: as many as leave enough items for threads.
    fn block_size(&self, b: &Builder) -> usize {
        let heads: usize = self.batch.iter().map(Axis::room).product();
        let (least, most) = if self.reach.is_some() { CAUSAL_ROWS } else { ROWS }.into_inner();
        let rows = match (b.goal, self.query.length.fixed()) {
            (Goal::Size, _) => TILE,
            (Goal::Speed, Some(queries)) => (queries.div_ceil(THREADS.div_ceil(heads)) * self.member.room())
                .next_multiple_of(TILE)
                .clamp(least, most),
            (Goal::Speed, None) if self.reach.is_some() => least,
            // They cannot be cut evenly, and so most sentences are one block.
            (Goal::Speed, None) => most,
        };
        let most = (rows / self.member.room()).max(1);
        // A short last block would make all the panels for little.
        let even = |queries: usize| queries.div_ceil(queries.div_ceil(most)).next_multiple_of(TILE).min(most);
        self.query.length.fixed().map_or(most, even).min(self.query.room())
    }

    /// The keys in a stretch, whose scores for so many `rows` leave most of the cache to the rest.
    fn stretch_size(&self, b: &Builder, rows: usize) -> usize {
        let most = (b.machine.cache_size / 4 / (4 * rows)).clamp(*STRETCH.start(), *STRETCH.end());
        let keys = self.key.room();
        keys.div_ceil(keys.div_ceil(most)).next_multiple_of(self.panel_size()).min(keys)
    }

    /// The steps of the sum over the depth.
    fn steps(&self) -> Size {
        self.depth.length.quotient(self.arithmetic.unit())
    }
}

impl Block<'_> {
    fn attend(&self, stretch_size: usize) {
        let Self { b, kernel: Attention { key, feature, formula, output, reach, .. }, .. } = self;
        let seen = reach.map_or(key.length.index(), |reach| self.keys_within(reach));
        let queries = self.queries();
        let is_one_stretch = stretch_size == key.room();
        let softmax = Softmax::new(self, stretch_size, is_one_stretch);
        let sums = self.results();
        let attend_to = |stretch: &Stretch| {
            b.freeing_scratch(|| self.multiply_keys(queries, stretch, softmax.scores));
            softmax.weigh(stretch);
            b.freeing_scratch(|| self.multiply_values(softmax.weights, stretch, sums));
        };
        let totals = if is_one_stretch {
            attend_to(&Stretch { first: Index::default(), count: seen });
            sums
        } else {
            let totals = self.results();
            self.clear(totals);
            b.for_each(seen.div_ceil(stretch_size), |number| {
                let first = &number * stretch_size as i64;
                let count = (seen.clone() - first.clone()).lesser(&(stretch_size as i64).into());
                attend_to(&Stretch { first, count: b.bind(b.index(&count), stretch_size + 1) });
                self.for_each_result(|row, _, at, count| {
                    let [total, sum] = [totals, sums].map(|table| table.load(b, row, &at, count));
                    totals.store(b, row, &at, count, b.mul_add(total, softmax.factors.get(b, row), sum));
                });
            });
            totals
        };
        softmax.finish();
        self.for_each_result(|row, point, at, count| {
            let value = b.mul(totals.load(b, row, &at, count), softmax.factors.get(b, row));
            formula.write(b, output, &point.moved(feature, at), Lanes { axis: feature.var, count }, Some(value));
        });
    }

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
        let Self { b, kernel: kernel @ Attention { key, formula, .. }, .. } = self;
        let greatest = b.variable(b.value(Type::I32, 0));
        self.for_each_row(|_, point| {
            b.set(greatest, b.max(greatest, formula.emit(b, reach, &point, Lanes { axis: key.var, count: 1 }, None)));
        });
        let within = b.min(b.convert(greatest, Type::I64), b.index(&key.length.index()));
        let panel = kernel.panel_size();
        let whole = &b.bind(within, key.room() + 1).div_ceil(panel) * panel as i64;
        match key.length.exactly_over(panel) {
            Some(_) => whole,
            None => b.bind(b.min(b.index(&whole), b.index(&key.length.index())), key.room() + 1),
        }
    }

    /// A table that holds them.
    fn queries(&self) -> Table {
        let Self { b, kernel: kernel @ Attention { depth, .. }, .. } = self;
        let table = Table::new(b, self.most_rows.room(), kernel.steps().room());
        self.for_each_row(|row, point| {
            b.vectorized(|| {
                b.for_each_piece(&kernel.steps(), b.lanes(), |at, count| {
                    table.store(b, &row, &at, count, self.read_step(kernel.queries, &point, depth, at.clone(), count));
                });
            });
        });
        table
    }

    fn multiply_keys(&self, queries: Table, stretch: &Stretch, scores: Table) {
        self.for_each_key_panel(stretch, |first, panel| {
            self.multiply(queries, 0.into(), panel, |row, column, count, sum| {
                scores.store(self.b, &row, &(first.clone() + column), count, sum)
            });
        });
    }

    fn multiply_values(&self, weights: Table, stretch: &Stretch, sums: Table) {
        let b = self.b;
        self.clear(sums);
        self.for_each_value_panel(stretch, |first, panel| {
            self.multiply(weights, first, panel, |row, column, count, sum| {
                sums.store(b, &row, &column, count, b.add(sums.load(b, &row, &column, count), sum))
            });
        });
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

    /// A table for each feature of each row.
    fn results(&self) -> Table {
        Table::new(self.b, self.most_rows.room(), self.kernel.feature.room())
    }

    fn clear(&self, results: Table) {
        self.for_each_result(|row, _, at, count| results.store(self.b, row, &at, count, self.b.value(Type::F32, 0.0)));
    }

    /// Runs `body(row, its point, first feature, features)` for each vector of the block's results.
    fn for_each_result(&self, body: impl Fn(&Index, &Point, Index, usize)) {
        let Self { b, kernel: Attention { feature, .. }, .. } = self;
        self.for_each_row(|row, point| {
            b.vectorized(|| b.for_each_piece(&feature.length, b.lanes(), |at, count| body(&row, &point, at, count)));
        });
    }

    /// Multiplies the block's rows of `left`, from the element `first` on, by `panel`.
    fn multiply(&self, left: Table, first: Index, panel: Panel, finish: impl Fn(Index, Index, usize, Reg)) {
        let Panel { table, rows, columns, ahead } = panel;
        let arithmetic = self.kernel.arithmetic;
        let unit = arithmetic.unit();
        let gemm = Gemm {
            arithmetic,
            left: Matrix { buffer: SCRATCH, start: first + left.start * unit as i64, depth_step: 1.into() },
            row_step: (left.step * unit).into(),
            right: Matrix { buffer: SCRATCH, start: table.start.into(), depth_step: table.step.into() },
            rows: &self.count * self.kernel.member.room() as i64,
            most_rows: self.most_rows.clone(),
            columns,
            depth: rows,
            ahead,
        };
        gemm.emit(self.b, gemm.tiling(self.b), finish);
    }
}

/// The right side of one of a block's products.
struct Panel {
    table: Table,
    rows: Size,
    columns: Size,
    /// What the next is made from.
    ahead: Option<Lookahead>,
}
