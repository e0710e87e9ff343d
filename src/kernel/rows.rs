//! Kernels that need a whole row before they can finish any element of it: softmax and normalization.
//!
//! The input is evaluated once, into a row of scratch memory, which the later passes find in the cache.

use super::builder::Builder;
use super::domain::{Axis, GRAIN, Simplifier};
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::ir::{Reg, SCRATCH, Type, Unary};
use super::math;
use super::reduction::Total;
use crate::graph::{Normalization, ReduceOp};
use crate::size::Index;
use crate::tensor::ElementType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RowOp {
    Softmax,
    /// With the bits of its `f64` epsilon.
    Normalize(Normalization, u64),
}

/// At each point of `kept`, applies `op` to `input` along `axis`, giving the subject of `output`.
///
/// The elements are `f32` or `f64`, and may lie in any way. A row is read once, into scratch memory of its length, before
/// any of it is written. A work item is some whole rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rows {
    pub op: RowOp,
    pub kept: Vec<Axis>,
    pub axis: Axis,
    pub formula: Formula,
    pub input: TermId,
    pub output: Output,
}

impl Rows {
    pub(super) fn emit(mut self, b: &Builder) {
        let indices = [&mut self.output.position].into_iter().chain(self.formula.indices_mut());
        let kept = Simplifier::new(indices, self.kept.len() + 1).reordered(&self.kept, 0);
        let element = self.formula.element(self.input);
        let row = Row { element, length: self.axis.length.index(), start: b.scratch(element, self.axis.room()).into() };
        // A tile gets an open length from memory.
        let count =
            (self.axis.length.is_open() && self.op != RowOp::Softmax).then(|| Index::from(b.scratch(element, 1)));
        b.share(&kept, GRAIN / self.axis.room(), 1, |point, rows| {
            if let Some(count) = &count {
                b.store(SCRATCH, element, count, 1, b.convert(b.index(&row.length), Type::of(element)));
            }
            b.for_each(rows, |i| {
                let point = self.formula.hoist(b, &point.moved(&kept[kept.len() - 1], i), &[self.axis.var]);
                b.vectorized(|| self.emit_row(b, &row, &point, count.as_ref()));
            });
        });
    }

    fn emit_row(&self, b: &Builder, row: &Row, point: &Point, count: Option<&Index>) {
        let axis = self.axis.var;
        let read =
            |start, count| self.formula.emit(b, self.input, &point.moved(axis, start), Lanes { axis, count }, None);
        let factor = match self.op {
            RowOp::Softmax => {
                let keep = |at: &Index, count, weight| _ = row.keep(b, at, count, weight);
                b.div(1.0, row.exponentiate(b, row.fill(b, read), keep))
            }
            RowOp::Normalize(kind, epsilon) => row.center(b, kind, f64::from_bits(epsilon), count, read),
        };
        b.for_each_piece(&row.length, b.lanes(), |start, count| {
            let value = b.mul(row.load(b, &start, count), factor);
            self.formula.write(b, &self.output, &point.moved(axis, start), Lanes { axis, count }, Some(value));
        });
    }
}

/// Floats side by side in scratch memory.
pub(super) struct Row {
    pub element: ElementType,
    pub start: Index,
    pub length: Index,
}

impl Row {
    pub fn load(&self, b: &Builder, at: &Index, count: usize) -> Reg {
        b.load(SCRATCH, self.element, &(self.start.clone() + at.clone()), count, 1)
    }

    /// Stores `value`, and returns it.
    fn keep(&self, b: &Builder, at: &Index, count: usize, value: Reg) -> Reg {
        b.store(SCRATCH, self.element, &(self.start.clone() + at.clone()), count, value);
        value
    }

    fn reduce(&self, b: &Builder, op: ReduceOp, read: impl Fn(Index, usize) -> Reg) -> Reg {
        let total = Total::new(b, op, self.element);
        total.add_line(b, &self.length, read);
        total.of_all_lanes(b)
    }

    /// Fills the row with what `read` gives, and returns the greatest.
    pub fn fill(&self, b: &Builder, read: impl Fn(Index, usize) -> Reg) -> Reg {
        self.greatest(b, |at, count| self.keep(b, &at, count, read(at.clone(), count)))
    }

    /// The same without filling it.
    pub fn greatest(&self, b: &Builder, read: impl Fn(Index, usize) -> Reg) -> Reg {
        // A NaN need not survive the maximum, because its own weight carries it into the sum.
        let total = Total::new(b, ReduceOp::Max, self.element).ignoring_nan();
        total.add_line(b, &self.length, read);
        total.of_all_lanes(b)
    }

    /// Gives `store` the exponential of each element less `greatest`, and returns their sum.
    pub fn exponentiate(&self, b: &Builder, greatest: Reg, store: impl Fn(&Index, usize, Reg)) -> Reg {
        self.reduce(b, ReduceOp::Sum, |at, count| {
            let weight = math::exp_of_negative(b, b.sub(self.load(b, &at, count), greatest));
            store(&at, count, weight);
            weight
        })
    }

    /// Fills the row so that, times the result, it is the normalization of what `read` gives. An open length is at `count`.
    fn center(
        &self,
        b: &Builder,
        kind: Normalization,
        epsilon: f64,
        count: Option<&Index>,
        read: impl Fn(Index, usize) -> Reg,
    ) -> Reg {
        let mean = |read: &dyn Fn(Index, usize) -> Reg| {
            let sum = self.reduce(b, ReduceOp::Sum, read);
            count.map_or_else(
                || b.div(sum, self.length.room() as f64),
                |count| b.div(sum, b.load(SCRATCH, self.element, count, 1, 0)),
            )
        };
        let input = |at: Index, count| self.keep(b, &at, count, read(at.clone(), count));
        let square = |x: Reg| b.mul(x, x);
        let variance = match kind {
            Normalization::RootMeanSquare => mean(&|at, count| square(input(at, count))),
            // A second pass, because the mean of the squares less the square of the mean cancels.
            Normalization::Standard => {
                let center = mean(&input);
                mean(&|at, count| square(self.keep(b, &at, count, b.sub(self.load(b, &at, count), center))))
            }
        };
        b.div(1.0, b.unary(Unary::Sqrt, b.add(variance, epsilon)))
    }
}
