//! The kernel that prepares the left side of a crossed product.

use super::{Crossing, Entry};
use crate::graph::ReduceOp;
use crate::kernel::builder::Builder;
use crate::kernel::domain::{Axis, GRAIN};
use crate::kernel::ir::{Reg, SCRATCH, Type, Unary};
use crate::kernel::lookahead::fetch;
use crate::kernel::reduction::Total;
use crate::size::Index;
use crate::tensor::ElementType::{F32, I32};

/// A row's *level* is the root of the typical product of a pair, so it is what its surplus grows with. A number
/// that is less by this factor is faint.
const FAINT: f64 = 8.0;
/// One that is greater by this factor, or a level so far from 1, could take a square out of the range of floats.
const EXTREME: f64 = 1e7;

/// Writes a copy of each row, scaled by a power of two so that its level is that of the weights, and its [`Entry`]s.
///
/// A row is balanced if it is not extreme, and at least one in [`Balancing::SHARE`] of its numbers is not faint. Every column of the
/// weights has fewer tiny ones than that, so no sum is made of nothing but terms far below its surplus. Any other row is copied as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Balancing {
    /// Their variables are 0 and 1.
    pub rows: [Axis; 2],
    pub input: usize,
    /// Where a row begins in it. Its numbers are side by side.
    pub position: Index,
    pub crossing: Crossing,
    /// The bits of the weights' level, as `f32`.
    pub level: u32,
}

impl Balancing {
    pub const SHARE: usize = 8;

    pub(in crate::kernel) fn emit(self, b: &Builder) {
        let [outer, inner] = &self.rows;
        let position = &(&outer.index() * &inner.length + inner.index()) * self.crossing.row_size() as i64;
        let grain = (2 * GRAIN / self.crossing.depth).max(1);
        let levels = Index::from(b.scratch(F32, grain));
        b.share(&self.rows, grain, 1, |point, count| {
            // In one pass, each row would wait for its own level.
            let next = self.position.step(inner.var).map_or(Index::default(), |step| &step * grain as i64);
            let for_each_row = |body: &dyn Fn([&Index; 3])| {
                b.for_each(count, |i| {
                    let point = point.moved(inner, i.clone());
                    b.vectorized(|| {
                        body([&point.locate(&self.position), &(levels.clone() + i.clone()), &point.locate(&position)])
                    });
                });
            };
            for_each_row(&|[from, level, _]| b.store(SCRATCH, F32, level, 1, self.level_of(b, from)));
            for_each_row(&|[from, level, to]| {
                self.choose_factor(b, from, b.load(SCRATCH, F32, level, 1, 0), to, &(from.clone() + next.clone()))
            });
            for_each_row(&|[from, _, to]| self.copy(b, from, to));
        });
    }

    fn load(&self, b: &Builder, row: &Index, at: Index, count: usize) -> Reg {
        b.load(self.input, F32, &(row.clone() + at), count, 1)
    }

    /// The sum over a row of a `term` of the product of each pair.
    fn sum_of_pairs(&self, b: &Builder, row: &Index, term: impl Fn(Reg) -> Reg) -> Total {
        let pairs = self.crossing.pairs();
        let total = Total::new(b, ReduceOp::Sum, F32);
        total.add_line(b, pairs, |at, count| {
            term(b.mul(self.load(b, row, at.clone(), count), self.load(b, row, at + pairs as i64, count)))
        });
        total
    }

    fn level_of(&self, b: &Builder, row: &Index) -> Reg {
        let energy = self.sum_of_pairs(b, row, |product| b.mul(product, product)).of_all_lanes(b);
        b.unary(Unary::Sqrt, b.unary(Unary::Sqrt, b.mul(energy, 1.0 / self.crossing.pairs() as f64)))
    }

    /// It only computes, so it fetches the place of the copy, and the row of the `next` item.
    fn choose_factor(&self, b: &Builder, row: &Index, level: Reg, to: &Index, next: &Index) {
        let depth = self.crossing.depth;
        let least = b.mul(level, 1.0 / FAINT);
        let penalty = b.div(-(depth as f64) / EXTREME, level);
        // Each number that is not faint counts one, less a penalty that only tells for an extreme one, and then outweighs them all.
        let votes = Total::new(b, ReduceOp::Sum, F32);
        votes.add_line(b, depth, |at, count| {
            if 4 * depth * self.rows.iter().map(Axis::room).product::<usize>() > b.machine.cache_size / 4 {
                fetch(b, 0, F32, &(to.clone() + at.clone()), count);
                fetch(b, self.input, F32, &(next.clone() + at.clone()), count);
            }
            let magnitude = b.abs(self.load(b, row, at, count));
            b.mul_add(magnitude, penalty, b.and(b.bitcast(b.less(least, magnitude), Type::F32), 1.0))
        });
        let is_tame = b.and(b.less(1.0 / EXTREME, level), b.less(level, EXTREME));
        let is_balanced = b.and(is_tame, b.less((depth / Self::SHARE) as f64, votes.of_all_lanes(b)));
        let ratio = b.mul(level, std::f64::consts::SQRT_2 / f64::from(f32::from_bits(self.level)));
        let power_of_two = b.and(ratio, f64::INFINITY);
        b.store(0, F32, &self.crossing.entry(to, Entry::Factor), 1, b.select(is_balanced, power_of_two, 1.0));
        b.store(0, I32, &self.crossing.entry(to, Entry::IsBalanced), 1, is_balanced);
    }

    fn copy(&self, b: &Builder, row: &Index, to: &Index) {
        let scale = b.div(1.0, b.load(0, F32, &self.crossing.entry(to, Entry::Factor), 1, 0));
        b.for_each_piece(self.crossing.depth, b.lanes(), |at, count| {
            b.store(0, F32, &(to.clone() + at.clone()), count, b.mul(self.load(b, row, at, count), scale));
        });
        // The first lane gets the even pairs less the odd ones.
        let products = self.sum_of_pairs(b, row, |product| product).reg;
        let differences = b.sub(products, b.unary(Unary::SwapLanes(1), products));
        let surplus =
            (1..b.lanes().ilog2()).fold(differences, |x, bit| b.add(x, b.unary(Unary::SwapLanes(1 << bit), x)));
        b.store(0, F32, &self.crossing.entry(to, Entry::Surplus), 1, b.mul(b.mul(surplus, scale), scale));
    }
}
