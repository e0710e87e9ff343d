//! The sorting kernel: a bottom-up merge sort of positions, which is stable and whose loops have fixed lengths.

use super::builder::Builder;
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::index::{Index, Var};
use super::ir::{Reg, SCRATCH, Type};
use crate::graph::{Order, ScalarOp};
use crate::tensor::ElementType::{self, I64};

/// At each point of `kept`, makes the positions that sort `input` along `axis` the subject of `output`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sort {
    pub order: Order,
    pub kept: Vec<Var>,
    pub axis: Var,
    pub formula: Formula,
    pub input: TermId,
    pub output: Output,
}

impl Sort {
    pub(super) fn emit(self, b: &Builder) {
        let (axis, length, element) = (self.axis, self.axis.extent, self.formula.element(self.input));
        let lanes = Lanes { axis, count: 1 };
        let point = Point::new(&self.kept, &b.work_grid(&self.kept.iter().map(|axis| axis.extent).collect::<Vec<_>>()));
        // Each pass merges from one list of positions into the other.
        let (keys, lists) = (b.scratch(element, length), b.scratch(I64, 2 * length));
        let list = |pass: Index| &pass.remainder(2) * length as i64 + lists;
        b.for_each(length, |i| {
            let key = self.formula.emit(b, self.input, &point.moved(axis, i.clone()), lanes, None);
            b.store_element(SCRATCH, element, &(i.clone() + keys), (1, 1), key);
            b.store(SCRATCH, I64, &(i.clone() + lists), 1, b.index(&i));
        });

        let passes = length.next_power_of_two().ilog2() as usize;
        let [width, left, left_end, right, right_end] =
            [1, 0, 0, 0, 0].map(|start| b.variable(b.value(Type::I64, start)));
        b.for_each(passes, |pass| {
            b.set(right_end, b.value(Type::I64, 0));
            b.for_each(length, |i| {
                b.when(b.equal(b.index(&i), right_end), || {
                    b.set(left, right_end);
                    b.set(left_end, b.min(b.add(left, width), length as i64));
                    b.set(right, left_end);
                    b.set(right_end, b.min(b.add(right, width), length as i64));
                });
                let [(first, first_key), (second, second_key)] = [left, right].map(|head| {
                    let at = b.bind(b.min(head, length as i64 - 1), length);
                    let position = b.load(SCRATCH, I64, &(at + list(pass.clone())), 1, 0);
                    (position, b.load_element(SCRATCH, element, &(b.bind(position, length) + keys), 1, 0))
                });
                let overtakes = b.and(b.less(right, right_end), self.precedes(b, element, second_key, first_key));
                let takes_right = b.or(b.equal(left, left_end), overtakes);
                b.store(SCRATCH, I64, &(i + list(pass + 1)), 1, b.select(takes_right, second, first));
                b.set(left, b.select(takes_right, left, b.add(left, 1)));
                b.set(right, b.select(takes_right, b.add(right, 1), right));
            });
            b.set(width, b.add(width, width));
        });

        b.for_each(length, |i| {
            let position = b.load(SCRATCH, I64, &(i.clone() + list(Index::from(passes as i64))), 1, 0);
            self.formula.write(b, &self.output, &point.moved(axis, i), lanes, Some(position));
        });
    }

    /// Whether the key `x` belongs strictly before `y`.
    fn precedes(&self, b: &Builder, element: ElementType, x: Reg, y: Reg) -> Reg {
        let (low, high) = if self.order == Order::Ascending { (x, y) } else { (y, x) };
        let only_high_is_nan = b.and(b.equal(low, low), b.not_equal(high, high));
        b.or(b.apply(ScalarOp::Less, element, &[low.into(), high.into()]), only_high_is_nan)
    }
}
