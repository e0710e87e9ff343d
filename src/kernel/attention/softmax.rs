//! The softmax of a block, a stretch at a time. Weights are relative to the greatest score so far, and what was summed
//! before a greater one is scaled down to match.

use super::{Attention, Block, Stretch, Table};
use crate::graph::NanWeights;
use crate::kernel::accumulators::Arithmetic;
use crate::kernel::formula::{Lanes, Point, Term};
use crate::kernel::ir::{Reg, SCRATCH, Type};
use crate::kernel::math;
use crate::kernel::rows::Row;
use crate::size::{Index, Size};
use crate::tensor::ElementType::F32;

/// The greatest score starts as this, so that a stretch of scores that are all minus infinity has no weight.
const LOWEST: f64 = f32::MIN as f64;

pub(super) struct Softmax<'a> {
    block: &'a Block<'a>,
    is_one_stretch: bool,
    /// It is given the products of a stretch.
    pub scores: Table,
    /// Each row lies over the scores of the one before, which are done with.
    pub weights: Table,
    /// For each row, its greatest score and the sum of its weights.
    maxima: Table,
    masses: Table,
    /// What each row's results must be multiplied by: those before a stretch, and in the end all.
    pub factors: Table,
}

impl<'a> Softmax<'a> {
    pub fn new(block: &'a Block<'a>, stretch_size: usize, is_one_stretch: bool) -> Self {
        let b = block.b;
        let rows = block.most_rows.room();
        // An odd number of cache lines, so that the rows of a tile do not compete for one set of the cache.
        let step = ((stretch_size + block.padding()).div_ceil(16) | 1) * 16;
        let weights = Table::new(b, rows + 1, step);
        let scores = Table { start: weights.start + step as i64, step };
        let [maxima, masses, factors] = [(); 3].map(|()| Table::new(b, rows, 1));
        if !is_one_stretch {
            block.for_each_row(|row, _| {
                maxima.set(b, &row, b.value(Type::F32, LOWEST));
                masses.set(b, &row, b.value(Type::F32, 0.0));
            });
        }
        Self { block, is_one_stretch, scores, weights, maxima, masses, factors }
    }

    /// Makes the products of a stretch into weights.
    pub fn weigh(&self, stretch: &Stretch) {
        let block = self.block;
        // In one pass, each row would wait for its own stores and its own maximum.
        block.for_each_row(|row, point| self.score(stretch, &row, &point));
        block.for_each_row(|row, point| block.b.vectorized(|| self.exponentiate(stretch, &row, &point)));
        if block.kernel.nan_weights == NanWeights::Zeroed {
            block.for_each_row(|row, _| self.clear_if_nan(stretch, &row));
        }
    }

    /// Sets the last factors.
    pub fn finish(&self) {
        let Block { b, kernel: Attention { key, member, nan_weights, .. }, count, .. } = self.block;
        let for_each_vector = |factor: &dyn Fn(Reg) -> Reg| {
            b.vectorized(|| {
                b.for_each_piece(count * member.room() as i64, b.lanes(), |rows, count| {
                    let origin = Index::default();
                    self.factors.store(b, &rows, &origin, count, factor(self.masses.load(b, &rows, &origin, count)));
                });
            });
        };
        for_each_vector(&|mass| match nan_weights {
            NanWeights::Zeroed => b.select(b.less(0.0, mass), b.div(1.0, mass), 0.0),
            _ => b.div(1.0, mass),
        });
        // With no keys, the product with the values is 0 and the factor infinite.
        b.when_positive(&(-&key.length + 1).index(), || for_each_vector(&|_| b.value(Type::F32, 0.0)));
    }

    fn line(&self, row: &Index, length: Index) -> Row {
        Row { element: F32, start: self.scores.at(row, &Index::default()), length }
    }

    /// Makes a row of products into scores.
    fn score(&self, stretch: &Stretch, row: &Index, point: &Point) {
        let Block { b, kernel: kernel @ Attention { key, formula, .. }, .. } = self.block;
        let line = self.line(row, stretch.count.clone());
        let point = formula.hoist(b, point, &[key.var]).moved(key, stretch.first.clone());
        b.vectorized(|| {
            let read = |at: Index, count| {
                let product = line.load(b, &at, count);
                formula.emit(b, kernel.score, &point.moved(key, at), Lanes { axis: key.var, count }, Some(product))
            };
            let greatest =
                if *formula.term(kernel.score) == Term::Subject { line.greatest(b, read) } else { line.fill(b, read) };
            let before = if self.is_one_stretch { b.value(Type::F32, LOWEST) } else { self.maxima.get(b, row) };
            let greatest = b.max(greatest, before);
            self.maxima.set(b, row, greatest);
            if !self.is_one_stretch {
                self.factors.set(b, row, math::exp_of_negative(b, b.sub(before, greatest)));
            }
            b.for_each_piece(&Size::from(self.block.padding()), b.lanes(), |at, count| {
                self.scores.store(b, row, &(stretch.count.clone() + at), count, b.value(Type::F32, f64::NEG_INFINITY));
            });
        });
    }

    fn exponentiate(&self, stretch: &Stretch, row: &Index, point: &Point) {
        let b = self.block.b;
        if self.is_one_stretch {
            self.block.fetch_next_head(row, point);
        }
        let store = |at: &Index, count, weight| self.store_weights(row, at, count, weight);
        let mass = self.line(row, self.padded(stretch)).exponentiate(b, self.maxima.get(b, row), store);
        let with_earlier = || b.mul_add(self.masses.get(b, row), self.factors.get(b, row), mass);
        self.masses.set(b, row, if self.is_one_stretch { mass } else { with_earlier() });
    }

    /// If one weight is NaN then so is the mass from there on, and with it every weight of the row.
    fn clear_if_nan(&self, stretch: &Stretch, row: &Index) {
        let b = self.block.b;
        let mass = self.masses.get(b, row);
        b.when(b.not_equal(mass, mass), || {
            self.factors.set(b, row, b.value(Type::F32, 0.0));
            b.for_each(self.padded(stretch), |at| self.store_weights(row, &at, 1, b.value(Type::F32, 0.0)));
        });
    }

    fn padded(&self, stretch: &Stretch) -> Index {
        let whole = self.block.padding().max(1);
        &stretch.count.div_ceil(whole) * whole as i64
    }

    fn store_weights(&self, row: &Index, at: &Index, count: usize, weights: Reg) {
        let Block { b, kernel, .. } = self.block;
        match kernel.arithmetic {
            Arithmetic::Bf16 => {
                b.store_bf16(SCRATCH, &(&self.weights.at(row, &0.into()) * 2 + at.clone()), count, weights)
            }
            _ => self.weights.store(b, row, at, count, weights),
        }
    }
}

impl Block<'_> {
    /// The scores without weight that follow a row, so that its exponentials are of whole vectors.
    fn padding(&self) -> usize {
        let lanes = self.b.machine.float_lanes;
        if self.kernel.key.length.exactly_over(lanes).is_some() { 0 } else { lanes }
    }
}
