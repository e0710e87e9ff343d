//! Brings a few keys or values at a time into scratch memory, in the form of the right side of a product.

use super::{Attention, Block, Panel, Table};
use crate::kernel::domain::Axis;
use crate::kernel::formula::{Lanes, Point, TermId};
use crate::kernel::ir::{Reg, Type};

use crate::size::{Index, Size};

/// The keys of a panel, which then stays in the first cache.
pub(super) const KEYS: usize = 64;
/// More keys than this may come from main memory, as those of a cache do.
const FETCHED_KEYS: usize = 256;

impl Block<'_> {
    /// Runs `body` on the number of each panel's first key, and its keys as columns.
    pub(super) fn for_each_key_panel(&self, body: impl Fn(Index, Panel)) {
        let Self { b, kernel: Attention { key, depth, .. }, .. } = self;
        let lanes = b.machine.float_lanes;
        // A whole vector is stored for any piece of keys, with zeros after them.
        let table = Table::new(b, depth.room(), (KEYS.min(key.room()) + lanes - 1).next_multiple_of(lanes));
        self.for_each_panel(|first, count| {
            let point = self.point.moved(key, first.clone());
            b.vectorized(|| {
                b.for_each_piece(&count, b.lanes(), |at, count| self.store_keys(table, &point, &at, count))
            });
            let columns = count.div_ceil(lanes) * lanes;

            body(first, Panel { table, rows: depth.length.clone(), columns });
        });
    }

    /// The same for values, which are rows.
    pub(super) fn for_each_value_panel(&self, body: impl Fn(Index, Panel)) {
        let Self { b, kernel: Attention { key, feature, values, .. }, .. } = self;
        let table = Table::new(b, KEYS.min(key.room()), feature.room());
        self.for_each_panel(|first, count| {
            let point = self.point.moved(key, first.clone());
            b.for_each(&count, |row| {
                b.vectorized(|| {
                    self.fetch_ahead(*values, &point.moved(key, row.clone()), feature);
                    b.for_each_piece(&feature.length, b.lanes(), |at, count| {
                        let value = self.read(*values, &point.moved(key, row.clone()), feature, at.clone(), count);
                        table.store(b, &row, &at, count, value);
                    });
                });
            });

            body(first, Panel { table, rows: count, columns: feature.length.clone() });
        });
    }

    fn for_each_panel(&self, body: impl Fn(Index, Size)) {
        let Self { b, seen, .. } = self;
        let length = self.kernel.key.length.index();
        b.for_each(seen.quotient(KEYS as i64), |panel| body(&panel * KEYS as i64, KEYS.into()));
        let rest = Size::of(length.remainder(KEYS as i64)).expect("a length is in no loop");
        if rest != 0 {
            b.when_positive(&seen.remainder(KEYS as i64), || body(&length.quotient(KEYS as i64) * KEYS as i64, rest));
        }
    }

    /// Stores `count` keys, from the one that is `first` past `point`, as columns of `table`.
    fn store_keys(&self, table: Table, point: &Point, first: &Index, count: usize) {
        let Self { b, kernel: Attention { key, depth, keys, formula, .. }, .. } = self;
        let zero = || b.value(Type::F32, 0.0);
        if !formula.is_contiguous(*keys, depth) {
            return b.for_each(&depth.length, |row| {
                let line = self.read(*keys, &point.moved(depth, row.clone()), key, first.clone(), count);
                let line = if count < b.lanes() { b.select(b.first_lanes(count), line, zero()) } else { line };
                table.store(b, &row, first, b.lanes(), line);
            });
        }
        // Each piece of the depth fetches some whole keys, so that memory is asked for in its order.
        let share = count.div_ceil(depth.room().div_ceil(b.lanes()));
        b.for_each_piece(&depth.length, b.lanes(), |at, rows| {
            for i in (0..share as i64).filter(|_| count == b.lanes()) {
                let ahead = &at.quotient(b.lanes() as i64) * share as i64 + i;
                self.fetch_ahead(*keys, &point.moved(key, first.clone() + ahead), depth);
            }
            let read =
                |i: usize| self.read(*keys, &point.moved(key, first.clone() + i as i64), depth, at.clone(), rows);
            let lines: Vec<Reg> = (0..b.lanes()).map(|i| if i < count { read(i) } else { zero() }).collect();
            for (row, line) in (0..).zip(&b.transposed(&lines)[..rows]) {
                table.store(b, &(at.clone() + row), first, b.lanes(), *line);
            }
        });
    }

    /// So many elements of `operand` along `axis`, from the one that is `at` past `point`.
    fn read(&self, operand: TermId, point: &Point, axis: &Axis, at: Index, count: usize) -> Reg {
        self.kernel.formula.emit(self.b, operand, &point.moved(axis, at), Lanes { axis: axis.var, count }, None)
    }

    /// Prefetches the line of `operand` along `inner` that is a panel after `point`.
    fn fetch_ahead(&self, operand: TermId, point: &Point, inner: &Axis) {
        let Attention { key, formula, .. } = self.kernel;
        if let Some(count) = inner.length.fixed().filter(|_| key.room() > FETCHED_KEYS) {
            let next = point.moved(key, (KEYS as i64).into()).moved(inner, 0.into());
            formula.fetch_operands(self.b, operand, &next, Lanes { axis: inner.var, count });
        }
    }
}
