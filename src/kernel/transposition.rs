//! A copy that reads along one axis and writes along another. It moves squares of floats, which it transposes in
//! registers, so that no lane is loaded by itself.

use super::builder::Builder;
use super::domain::{Axis, GRAIN, lengths};
use super::elementwise::{Elementwise, Writes};
use super::formula::{Lanes, Point, Term};
use super::ir::Reg;
use crate::size::Index;
use crate::target::Goal;
use crate::tensor::ElementType::F32;

/// A work item is a block of so many rows and columns.
const SIDE: usize = GRAIN.isqrt();

/// The result is contiguous along `column`, and the source along `row`.
pub(super) struct Transposition<'a> {
    copy: &'a Elementwise,
    outer: Vec<Axis>,
    row: Axis,
    column: Axis,
}

impl<'a> Transposition<'a> {
    /// `copy` over `axes`, if it is one that holds whole squares, and is large enough to be worth their code.
    pub fn of(b: &Builder, copy: &'a Elementwise, axes: &[Axis]) -> Option<Self> {
        let Elementwise { formula, output, writes, .. } = copy;
        let Term::Load(_, source) = formula.term(output.value) else { return None };
        let mut outer = axes.to_vec();
        let column = outer.pop().filter(|axis| output.position.stride(axis.var) == Some(1))?;
        let row = outer.remove(outer.iter().rposition(|axis| source.stride(axis.var) == Some(1))?);
        let lanes = b.machine.float_lanes;
        let is_plain = *writes == Writes::Distinct && formula.element(output.value) == F32 && !formula.has_lookups();
        let is_large = row.room().min(column.room()) >= lanes && row.room() * column.room() >= GRAIN;
        let pays = b.goal == Goal::Speed && lanes > 1 && !formula.is_contiguous(output.value, &column);
        (is_plain && is_large && pays).then_some(Self { copy, outer, row, column })
    }

    pub fn emit(&self, b: &Builder) {
        let Self { outer, row, column, .. } = self;
        let item = b.work_grid(&lengths(outer, [row, column].map(|axis| axis.length.div_ceil(SIDE))));
        b.in_stretch(&item[outer.len()], &row.length, SIDE, |top, rows| {
            b.in_stretch(&item[outer.len() + 1], &column.length, SIDE, |left, columns| {
                let corner = Point::new(outer, &item).moved(row, top.clone()).moved(column, left);
                self.block(b, &corner, &rows, &columns);
            });
        });
    }

    /// Copies the whole squares of a block, then what lies beside them, and then what lies below.
    fn block(&self, b: &Builder, corner: &Point, rows: &Index, columns: &Index) {
        let Self { row, column, .. } = self;
        let side = b.machine.float_lanes as i64;
        let [square_rows, square_columns] = [rows, columns].map(|count| &count.quotient(side) * side);
        b.vectorized(|| {
            b.for_each_piece(&square_rows, b.lanes(), |top, _| {
                let start = corner.moved(row, top);
                b.for_each_piece(&square_columns, b.lanes(), |left, _| self.square(b, &start.moved(column, left)));
            });
        });
        self.lines(b, &corner.moved(column, square_columns), &square_rows, &columns.remainder(side));
        self.lines(b, &corner.moved(row, square_rows), &rows.remainder(side), columns);
    }

    fn square(&self, b: &Builder, corner: &Point) {
        let Self { copy: Elementwise { formula, output, .. }, row, column, .. } = self;
        let lanes = Lanes { axis: row.var, count: b.lanes() };
        let read = |i: i64| formula.emit(b, output.value, &corner.moved(column, i.into()), lanes, None);
        let columns: Vec<Reg> = (0..b.lanes() as i64).map(read).collect();
        for (i, line) in (0i64..).zip(b.transposed(&columns)) {
            b.store(0, F32, &corner.moved(row, i.into()).locate(&output.position), b.lanes(), line);
        }
    }

    fn lines(&self, b: &Builder, corner: &Point, rows: &Index, columns: &Index) {
        if columns.room() > 0 {
            b.for_each(rows, |i| self.copy.line(b, &corner.moved(&self.row, i), self.column.var, columns));
        }
    }
}
