//! The sorting kernel: a heap of the best entries so far, so that a few of many cost little more than reading them.
//!
//! A key becomes a *rank*, an integer that ascends in the order asked for. An *entry* is a rank and then a position, so
//! no two are equal, and the sort is stable. Tiles compute the ranks and the least of each *group* of them, and scalar
//! code looks only into the groups that can beat the worst entry of the heap.

use super::builder::Builder;
use super::domain::{Axis, lengths};
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::ir::{Reg, SCRATCH, Type, Unary};
use super::reduction::Total;
use crate::graph::{Order, ReduceOp};
use crate::size::{Index, Size};
use crate::tensor::ElementType::{I32, I64};

/// The keys that are ranked at once, and stay in the first cache.
const STRETCH: usize = 2048;

/// At each point of `kept` and `place`, makes the position along `axis` that sorts `input` into that place the subject
/// of `output`.
///
/// Buffers may lie in any way. The sort is stable, NaN is the greatest key, and `place` is no longer than `axis`. A work
/// item is one line, with scratch memory by the extent of `place`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sort {
    pub order: Order,
    pub kept: Vec<Axis>,
    pub axis: Axis,
    pub place: Axis,
    pub formula: Formula,
    pub input: TermId,
    pub output: Output,
}

impl Sort {
    pub(super) fn emit(self, b: &Builder) {
        let point = Point::new(&self.kept, &b.work_grid(&lengths(&self.kept, [])));
        let point = self.formula.hoist(b, &point, &[self.axis.var, self.place.var]);
        let length = self.axis.room();
        let ranked = if self.formula.element(self.input).size() == 8 { I64 } else { I32 };
        let heap = Heap::new(b, &self.place.length, ranked == I32 && length < u32::MAX as usize);
        // The more entries are wanted, the more groups are looked into, and the smaller they had better be.
        let group_size = if length / self.place.room() < 512 { 16 } else { 64 };
        let ranks = b.scratch(ranked, STRETCH.min(length));
        let leasts = b.scratch(ranked, STRETCH.min(length).div_ceil(group_size));
        let least_of = |group: &Index| group.quotient(group_size as i64) + leasts;

        b.for_each_stretch(&self.axis.length, STRETCH, |start, count| {
            let rank_group = |group: Index, count: Index| {
                let least = Total::new(b, ReduceOp::Min, ranked);
                least.add_line(b, count, |at, count| {
                    let at = at + group.clone();
                    let rank = self.rank(b, &point.moved(&self.axis, start.clone() + at.clone()), count);
                    b.store(SCRATCH, ranked, &(at + ranks), count, rank);
                    rank
                });
                b.store(SCRATCH, ranked, &least_of(&group), 1, least.of_all_lanes(b));
            };
            b.vectorized(|| b.for_each_stretch(&count, group_size, rank_group));

            let entry = |rank: Index, at: &Index| {
                heap.entry(b, b.load(SCRATCH, ranked, &rank, 1, 0), b.index(&(start.clone() + at.clone())))
            };
            b.for_each_stretch(&count, group_size, |group, count| {
                b.when(heap.admits(b, &entry(least_of(&group), &group)), || {
                    b.for_each(count, |member| {
                        let at = group.clone() + member;
                        let entry = entry(at.clone() + ranks, &at);
                        b.when(heap.admits(b, &entry), || heap.replace_worst(b, &entry));
                    });
                });
            });
        });

        b.for_each(&self.place.length, |from_end| {
            let point = point.moved(&self.place, (&self.place.length - 1).index() - from_end);
            self.formula.write(b, &self.output, &point, Lanes { axis: self.place.var, count: 1 }, Some(heap.pop(b)));
        });
    }

    /// The ranks of `count` keys from `point` on.
    fn rank(&self, b: &Builder, point: &Point, count: usize) -> Reg {
        let element = self.formula.element(self.input);
        let key = self.formula.emit(b, self.input, point, Lanes { axis: self.axis.var, count }, None);
        let ascending = if element.is_float() { ordered_bits(b, key) } else { b.signed_order(element, key) };
        if self.order == Order::Ascending { ascending } else { b.xor(ascending, -1) }
    }
}

/// An integer that compares as the float `x` does. The two zeros are equal, and every NaN is the greatest.
fn ordered_bits(b: &Builder, x: Reg) -> Reg {
    let bits = b.bitcast(x, if x.ty == Type::F32 { Type::I32 } else { Type::I64 });
    let greatest = i64::MAX >> (64 - x.ty.bits());
    let sign = b.unary(Unary::ShiftRightSigned(x.ty.bits() - 1), bits);
    b.select(b.equal(x, x), b.sub(b.xor(b.and(bits, greatest), sign), sign), greatest)
}

/// One or two `I64` words that compare in turn. The position is in the last.
struct Entry(Vec<Reg>);

impl Entry {
    fn precedes(&self, b: &Builder, other: &Self) -> Reg {
        let last = self.0.len() - 1;
        (0..last).rfold(b.less(self.0[last], other.0[last]), |by_later, word| {
            b.or(b.less(self.0[word], other.0[word]), b.and(b.equal(self.0[word], other.0[word]), by_later))
        })
    }

    fn select(b: &Builder, mask: Reg, then: &Self, otherwise: &Self) -> Self {
        Self(then.0.iter().zip(&otherwise.0).map(|(&then, &otherwise)| b.select(mask, then, otherwise)).collect())
    }
}

/// A full binary tree in scratch memory, in which no entry precedes one below it. The root is slot 1.
///
/// The slots that are wanted start as the worst possible entry, and the others as the best, which never rises.
struct Heap {
    start: i64,
    slots: usize,
    /// Whether a rank and a position fit one word together.
    is_packed: bool,
}

impl Heap {
    fn new(b: &Builder, wanted: &Size, is_packed: bool) -> Self {
        let mut heap = Self { start: 0, slots: (wanted.room() + 1).next_power_of_two(), is_packed };
        heap.start = b.scratch(I64, heap.slots * heap.words());
        b.for_each(wanted, |slot| heap.store(b, &(slot + 1), &heap.uniform(b, i64::MAX)));
        b.for_each(&(-wanted + heap.slots - 1), |slot| {
            heap.store(b, &(slot + wanted.index() + 1), &heap.uniform(b, i64::MIN))
        });
        heap
    }

    fn words(&self) -> usize {
        if self.is_packed { 1 } else { 2 }
    }

    fn uniform(&self, b: &Builder, word: i64) -> Entry {
        Entry(vec![b.value(Type::I64, word); self.words()])
    }

    fn entry(&self, b: &Builder, rank: Reg, position: Reg) -> Entry {
        let rank = b.convert(rank, Type::I64);
        Entry(if self.is_packed {
            vec![b.or(b.unary(Unary::ShiftLeft(32), rank), position)]
        } else {
            vec![rank, position]
        })
    }

    fn admits(&self, b: &Builder, entry: &Entry) -> Reg {
        entry.precedes(b, &self.load(b, &1.into()))
    }

    /// Follows the worse child down to a leaf, with no branch. Each slot on the way keeps the worse of that child and
    /// of what was carried down, and the other is carried on.
    fn replace_worst(&self, b: &Builder, entry: &Entry) {
        let carried = Entry(entry.0.iter().map(|&word| b.variable(word)).collect());
        let slot = b.variable(b.value(Type::I64, 1));
        b.for_each(self.slots.ilog2() as usize - 1, |_| {
            let parent = b.bind(slot, self.slots / 2);
            let [left, right] = [0, 1].map(|side| self.load(b, &(&parent * 2 + side)));
            let goes_right = left.precedes(b, &right);
            let child = Entry::select(b, goes_right, &right, &left);
            let sinks = carried.precedes(b, &child);
            self.store(b, &parent, &Entry::select(b, sinks, &child, &carried));
            let next = Entry::select(b, sinks, &carried, &child);
            carried.0.iter().zip(next.0).for_each(|(&word, next)| b.set(word, next));
            let twice = b.add(slot, slot);
            b.set(slot, b.select(goes_right, b.add(twice, 1), twice));
        });
        self.store(b, &b.bind(slot, self.slots), &carried);
    }

    /// Removes the worst entry, and gives its position.
    fn pop(&self, b: &Builder) -> Reg {
        let word = self.load(b, &1.into()).0[self.words() - 1];
        self.replace_worst(b, &self.uniform(b, i64::MIN));
        if self.is_packed { b.and(word, i64::from(u32::MAX)) } else { word }
    }

    fn position(&self, slot: &Index, word: usize) -> Index {
        slot * self.words() as i64 + (self.start + word as i64)
    }

    fn load(&self, b: &Builder, slot: &Index) -> Entry {
        Entry((0..self.words()).map(|word| b.load(SCRATCH, I64, &self.position(slot, word), 1, 0)).collect())
    }

    fn store(&self, b: &Builder, slot: &Index, entry: &Entry) {
        for (word, &value) in entry.0.iter().enumerate() {
            b.store(SCRATCH, I64, &self.position(slot, word), 1, value);
        }
    }
}
