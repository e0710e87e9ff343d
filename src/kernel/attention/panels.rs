//! Brings a few keys or values at a time into scratch memory, in the form of the right side of a product.

use super::{Attention, Block, Panel, Stretch, Table};
use crate::kernel::accumulators::Arithmetic;
use crate::kernel::domain::Axis;
use crate::kernel::formula::{Lanes, Point, TermId};
use crate::kernel::ir::{Reg, Type};
use crate::kernel::lookahead::Lookahead;
use crate::size::{Index, Size};

/// The keys of a panel of floats, which then stays in the first cache.
const KEYS: usize = 64;
/// More keys than this may come from main memory, as those of a cache do.
const FETCHED_KEYS: usize = 256;
/// With so many rows, the product by one panel lasts until the next has come.
const MANY_ROWS: i64 = 32;

impl Attention {
    /// The keys of a panel.
    pub(super) fn panel_size(&self) -> usize {
        KEYS * self.arithmetic.unit()
    }
}

impl Block<'_> {
    /// Runs `body` on the number of each panel's first key within `stretch`, and its keys as columns.
    pub(super) fn for_each_key_panel(&self, stretch: &Stretch, body: impl Fn(Index, Panel)) {
        let Self { b, kernel: kernel @ Attention { key, .. }, .. } = self;
        let lanes = b.machine.float_lanes;
        // A whole vector is stored for any piece of keys, with zeros after them.
        let table = Table::new(
            b,
            kernel.steps().room(),
            (kernel.panel_size().min(key.room()) + lanes - 1).next_multiple_of(lanes),
        );
        self.for_each_panel(stretch, |first, point, count| {
            b.vectorized(|| {
                b.for_each_piece(&count, b.lanes(), |at, count| self.store_keys(table, &point, &at, count))
            });
            body(
                first,
                Panel {
                    table,
                    rows: kernel.steps(),
                    columns: count.div_ceil(lanes) * lanes,
                    ahead: self.next_panel(kernel.keys, &point, &kernel.depth, kernel.steps().room()),
                },
            );
        });
    }

    /// The same for values, which are rows. A word has those of neighbouring keys.
    pub(super) fn for_each_value_panel(&self, stretch: &Stretch, body: impl Fn(Index, Panel)) {
        let Self { b, kernel: Attention { key, feature, values, arithmetic, .. }, .. } = self;
        let unit = arithmetic.unit();
        let table = Table::new(b, KEYS.min(key.room()), feature.room());
        self.for_each_panel(stretch, |first, point, count| {
            b.for_each_piece(&count, unit, |row, rows| {
                let points: Vec<Point> = (0..rows as i64).map(|i| point.moved(key, row.clone() + i)).collect();
                b.vectorized(|| {
                    points.iter().for_each(|point| self.fetch_ahead(*values, point, feature));
                    b.for_each_piece(&feature.length, b.lanes(), |at, count| {
                        let read = |point| self.read(*values, point, feature, at.clone(), count);
                        let word = match arithmetic {
                            Arithmetic::Bf16 => b.pair_bf16(
                                read(&points[0]),
                                points.get(1).map_or_else(|| b.value(Type::F32, 0.0), read),
                            ),
                            _ => read(&points[0]),
                        };
                        table.store(b, &row.quotient(unit as i64), &at, count, word);
                    });
                });
            });
            body(
                first,
                Panel {
                    table,
                    rows: count.div_ceil(unit),
                    columns: feature.length.clone(),
                    ahead: self.next_panel(*values, &point, feature, count.room().div_ceil(unit)),
                },
            );
        });
    }

    fn for_each_panel(&self, stretch: &Stretch, body: impl Fn(Index, Point, Size)) {
        let Self { b, kernel: kernel @ Attention { key, .. }, .. } = self;
        let size = kernel.panel_size() as i64;
        let panel = |number: &Index, count: Size| {
            body(number * size, self.point.moved(key, stretch.first.clone() + number * size), count)
        };
        let whole = stretch.count.quotient(size);
        b.for_each(&whole, |number| panel(&number, size.into()));
        let rest = Size::of(key.length.index().remainder(size)).expect("a length is in no loop");
        if rest != 0 {
            b.when_positive(&stretch.count.remainder(size), || panel(&whole, rest));
        }
    }

    /// Stores `count` keys, from the one that is `first` past `point`, as columns of `table`.
    fn store_keys(&self, table: Table, point: &Point, first: &Index, count: usize) {
        let Self { b, kernel: kernel @ Attention { key, depth, keys, formula, .. }, .. } = self;
        let steps = kernel.steps();
        let zero = || b.value(Type::F32, 0.0);
        if !formula.is_contiguous(*keys, depth) {
            return b.for_each(&steps, |row| {
                let line = self.read_step(*keys, &point.moved(depth, row.clone()), key, first.clone(), count);
                let line = if count < b.lanes() { b.select(b.first_lanes(count), line, zero()) } else { line };
                table.store(b, &row, first, b.lanes(), line);
            });
        }
        // Each piece of the depth fetches some whole keys, so that memory is asked for in its order.
        let share = count.div_ceil(steps.room().div_ceil(b.lanes()));
        b.for_each_piece(&steps, b.lanes(), |at, rows| {
            for i in (0..share as i64).filter(|_| count == b.lanes()) {
                let ahead = &at.quotient(b.lanes() as i64) * share as i64 + i;
                self.fetch_ahead(*keys, &point.moved(key, first.clone() + ahead), depth);
            }
            let read =
                |i: usize| self.read_step(*keys, &point.moved(key, first.clone() + i as i64), depth, at.clone(), rows);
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

    /// The same for queries or keys, as a step of their product takes them. A word has an element of each half of the depth.
    pub(super) fn read_step(&self, operand: TermId, point: &Point, axis: &Axis, at: Index, count: usize) -> Reg {
        let Self { b, kernel, .. } = self;
        let first = self.read(operand, point, axis, at.clone(), count);
        match kernel.arithmetic {
            Arithmetic::Bf16 => b.pair_bf16(
                first,
                self.read(operand, &point.moved(&kernel.depth, kernel.steps().index()), axis, at, count),
            ),
            _ => first,
        }
    }

    /// The lines of `operand` along `inner` in the panel after that at `point`, for a product of so many `steps` to fetch. There
    /// are none unless they follow each other, and the product is long enough to hide the wait.
    fn next_panel(&self, operand: TermId, point: &Point, inner: &Axis, steps: usize) -> Option<Lookahead> {
        let Attention { key, formula, .. } = self.kernel;
        let [(buffer, element, index)] = formula.loads_of(operand).collect::<Vec<_>>()[..] else { return None };
        let line = inner.length.fixed().filter(|_| key.room() > FETCHED_KEYS && self.most_rows.least() >= MANY_ROWS)?;
        let keys = self.kernel.panel_size();
        (index.stride(inner.var) == Some(1) && index.stride(key.var) == Some(line as i64)).then(|| {
            let next = point.moved(key, (keys as i64).into()).moved(inner, 0.into());
            Lookahead {
                buffer,
                start: &next.locate(index) * element.size() as i64,
                step: (keys * line * element.size()).div_ceil(steps).into(),
            }
        })
    }

    /// Otherwise this prefetches the line that is a panel after `point`.
    fn fetch_ahead(&self, operand: TermId, point: &Point, inner: &Axis) {
        let Attention { key, formula, .. } = self.kernel;
        if let Some(count) = inner
            .length
            .fixed()
            .filter(|_| key.room() > FETCHED_KEYS && self.next_panel(operand, point, inner, 1).is_none())
        {
            let next = point.moved(key, (self.kernel.panel_size() as i64).into()).moved(inner, 0.into());
            formula.fetch_operands(self.b, operand, &next, Lanes { axis: inner.var, count });
        }
    }
}
