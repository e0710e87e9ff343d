//! Winograd's inner product, for a core whose adders would otherwise be idle. It gets two terms of a sum from one multiplication:
//!
//! ```text
//! (a₀ + b₁)(a₁ + b₀) = a₀b₀ + a₁b₁ + a₀a₁ + b₀b₁
//! ```
//!
//! The last two are a *surplus*. One depends only on the row and the other on the column, so each is summed once and subtracted.
//! The first third of the depth is *crossed* with the second, and the last is multiplied plainly, which fills adders and
//! multipliers alike. Every other pair subtracts where this one adds, so that the surplus of positive numbers does not pile up.
//!
//! The sums round as plain ones do only if the surplus is no larger than the terms. So the rows are [balanced](balancing) against
//! the weights, and a tile with a row that cannot be is multiplied plainly.

mod balancing;

pub(crate) use balancing::Balancing;

use super::accumulators::{Accumulators, Arithmetic, Factor};
use super::builder::Builder;
use super::ir::{Reg, Type};
use super::lookahead::Lookahead;
use super::matrix::PanelView;
use crate::size::Index;
use crate::tensor::ElementType::{F32, I32};

/// The floats in a cache line, which is also the longest vector.
const LINE: usize = 16;

/// What follows the numbers of a balanced row.
#[derive(Clone, Copy)]
enum Entry {
    /// What its sums must be multiplied by.
    Factor,
    Surplus,
    /// A mask.
    IsBalanced,
}

/// The layout of a crossed sum, and of its balanced rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Crossing {
    pub depth: usize,
}

impl Crossing {
    /// How many steps are crossed, each with the one that is so many further.
    pub fn pairs(self) -> usize {
        self.depth / (3 * LINE) * LINE
    }

    /// The sign of the surplus of a pair.
    pub fn sign(pair: usize) -> f64 {
        if pair.is_multiple_of(2) { 1.0 } else { -1.0 }
    }

    /// The floats of a balanced row: an odd number of cache lines, so that a tile's rows spread over the cache.
    pub fn row_size(self) -> usize {
        ((self.depth.div_ceil(LINE) + 1) | 1) * LINE
    }

    fn entry(self, row: &Index, entry: Entry) -> Index {
        row.clone() + (self.depth + entry as usize) as i64
    }
}

/// The balanced rows of one tile, by their positions in a buffer.
pub(super) struct BalancedRows {
    pub crossing: Crossing,
    pub buffer: usize,
    pub rows: Vec<Index>,
}

impl BalancedRows {
    /// The mask that says if they may be crossed.
    pub fn are_all_balanced(&self, b: &Builder) -> Reg {
        let flag = |row: &Index| b.load(self.buffer, I32, &self.crossing.entry(row, Entry::IsBalanced), 1, 0);
        self.rows.iter().map(flag).fold(b.value(Type::I32, -1), |all, flag| b.and(all, flag))
    }

    /// Their product with `panel`, and its surplus.
    pub fn multiply(&self, b: &Builder, panel: &PanelView, ahead: &[Lookahead]) -> Accumulators {
        let sums = Accumulators::new(b, Arithmetic::Float, self.rows.len(), panel.columns);
        let depth = self.crossing.depth;
        let pairs = self.crossing.pairs();
        let add_plainly = |k: Index| {
            let factor = |row: &Index| Factor::At(self.buffer, row.clone() + k.clone());
            sums.step(b, &self.rows.iter().map(factor).enumerate().collect::<Vec<_>>(), panel, &k, 1);
        };
        let loops = sums.loops(depth);
        loops.for_each(b, pairs / 2, 4, |pass| {
            ahead.iter().for_each(|ahead| ahead.fetch(b, &(&pass * 6), 6));
            (0..2).for_each(|pair| self.add_thirds(b, &sums, panel, &(&pass * 2 + pair as i64), Crossing::sign(pair)));
        });
        loops.for_each_piece(b, &((depth - 3 * pairs) as i64).into(), 2, |k, steps| {
            let k = k + 3 * pairs as i64;
            ahead.iter().for_each(|ahead| ahead.fetch(b, &k, steps));
            (0..steps as i64).for_each(|step| add_plainly(k.clone() + step));
        });
        sums
    }

    /// Adds the step `k` of each third. Crossed and plain terms take turns row by row, or each kind of unit would wait for the other.
    fn add_thirds(&self, b: &Builder, sums: &Accumulators, panel: &PanelView, k: &Index, sign: f64) {
        let steps = [0, 1, 2].map(|third| k.clone() + (third * self.crossing.pairs()) as i64);
        let load = |k: &Index, column: usize| {
            b.load(panel.right.buffer, F32, &panel.position(k, column), b.lanes().min(panel.readable - column), 1)
        };
        let weights: Vec<[Reg; 3]> =
            (0..panel.columns).step_by(b.lanes()).map(|column| steps.each_ref().map(|k| load(k, column))).collect();
        let left =
            |row: usize, third: usize| b.load(self.buffer, F32, &(self.rows[row].clone() + steps[third].clone()), 1, 0);
        for row in 0..self.rows.len() {
            let [a0, a1] = [0, 1].map(|third| left(row, third));
            for (vector, &[b0, b1, _]) in weights.iter().enumerate() {
                let [x, y] = if sign > 0.0 { [b.add(a0, b1), b.add(b0, a1)] } else { [b.sub(a0, b1), b.sub(b0, a1)] };
                b.accumulate(sums.at(row, vector), x, y);
            }
            // The sums of a distant row are not waiting for these.
            let other = (row + self.rows.len() / 2) % self.rows.len();
            let a2 = left(other, 2);
            weights.iter().enumerate().for_each(|(vector, &[.., b2])| b.accumulate(sums.at(other, vector), a2, b2));
        }
    }

    /// The product of the original `row`, from a `sum` of the balanced one. If that was crossed, its columns have a `surplus`.
    pub fn restored(&self, b: &Builder, row: usize, sum: Reg, surplus: Option<Reg>) -> Reg {
        let load = |entry| b.load(self.buffer, F32, &self.crossing.entry(&self.rows[row], entry), 1, 0);
        b.mul(surplus.map_or(sum, |surplus| b.sub(b.sub(sum, surplus), load(Entry::Surplus))), load(Entry::Factor))
    }
}
