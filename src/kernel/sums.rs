//! Sums of floats whose error hardly grows with their length.
//!
//! A register that takes term after term rounds each to the size of the whole, and at last stops growing. So a long
//! loop runs in *blocks*, and those in blocks of blocks. The sums so far wait in scratch memory while a block starts
//! from zero in the same registers, so the loop's body is the same code, and needs no more of them.

use super::builder::Builder;
use super::counting::Count;
use super::domain::Axis;
use super::formula::Point;
use super::ir::{Reg, SCRATCH, Type};
use crate::size::Index;
use crate::tensor::ElementType::{F32, F64};

/// The most terms in a block of a reduction, and the most blocks in a larger one.
const BLOCK: usize = 64;
/// A product's tile has many sums to put aside, so its blocks are longer, and those of usual layers are one.
const PRODUCT_BLOCK: usize = 512;
const SHORT_PRODUCT: usize = 4096;

/// Registers to which loops add in place.
pub(super) struct Sums {
    /// None if the sums need no blocks.
    regs: Vec<Reg>,
    block: usize,
}

impl Sums {
    pub fn of_reduction(regs: impl IntoIterator<Item = Reg>) -> Self {
        Self { regs: regs.into_iter().filter(|reg| reg.ty.is_float()).collect(), block: BLOCK }
    }

    /// Those of a tile of a product, each of which gets this many terms in all.
    pub fn of_product(regs: impl IntoIterator<Item = Reg>, terms: usize) -> Self {
        Self { block: PRODUCT_BLOCK, ..Self::of_reduction(regs.into_iter().filter(|_| terms > SHORT_PRODUCT)) }
    }

    /// Runs `body` for each index below `count`. Each pass adds up to `terms` terms to each sum.
    pub fn for_each(&self, b: &Builder, count: impl Count, terms: usize, body: impl Fn(Index)) {
        self.in_blocks(b, 0.into(), count.count(), terms, None, &|pass, _| body(pass));
    }

    /// [`Builder::for_each_piece`], for a body that adds a term to each sum for each entry of its piece.
    pub fn for_each_piece(&self, b: &Builder, total: &Index, size: usize, body: impl Fn(Index, usize)) {
        self.for_each(b, total.quotient(size as i64), size, |piece| body(&piece * size as i64, size));
        b.for_rest(total, size, body);
    }

    /// [`Builder::for_each_point`], for a body that adds up to `terms` terms to each sum.
    pub fn for_each_point(&self, b: &Builder, axes: &[Axis], terms: usize, point: &Point, body: &dyn Fn(&Point)) {
        let Some((axis, inner)) = axes.split_first() else { return body(point) };
        let each = inner.iter().map(Axis::room).product::<usize>() * terms;
        self.for_each(b, &axis.length, each, |i| self.for_each_point(b, inner, terms, &point.moved(axis, i), body));
    }

    /// For a lone sum: runs `body` for each index below `count`, and gives it the sum of the blocks before its own.
    pub fn for_each_running(&self, b: &Builder, count: impl Count, body: impl Fn(Index, Option<Reg>)) {
        self.in_blocks(b, 0.into(), count.count(), 1, None, &body);
    }

    fn in_blocks(
        &self,
        b: &Builder,
        start: Index,
        count: Index,
        terms: usize,
        before: Option<Reg>,
        body: &dyn Fn(Index, Option<Reg>),
    ) {
        let least = (self.block / terms.max(1)).max(1);
        if self.regs.is_empty() || count.room() <= least {
            return b.for_each(count, |pass| body(start + pass, before));
        }
        let size =
            std::iter::successors(Some(least), |size| Some(size * BLOCK)).find(|size| size * BLOCK >= count.room());
        b.for_each_stretch(count, size.expect("the sizes have no end"), |first, count| {
            let before = match self.regs[..] {
                [sum] => Some(before.map_or_else(|| b.variable(sum), |before| b.add(before, sum))),
                _ => None,
            };
            self.apart(b, || self.in_blocks(b, start.clone() + first, count, terms, before, body));
        });
    }

    /// Lets `block` add to sums that start from zero, and then adds what they were before.
    fn apart(&self, b: &Builder, block: impl FnOnce()) {
        let ty = self.regs[0].ty;
        let element = if ty == Type::F32 { F32 } else { F64 };
        b.freeing_scratch(|| {
            let start = b.scratch(element, self.regs.len() * b.lanes());
            let places = || (start..).step_by(b.lanes()).map(Index::from).zip(&self.regs);
            for (place, &sum) in places() {
                b.store(SCRATCH, element, &place, b.lanes(), sum);
                b.set(sum, b.bits(ty, 0));
            }
            block();
            places().for_each(|(place, &sum)| b.increase(sum, b.load(SCRATCH, element, &place, b.lanes(), 1)));
        });
    }
}
