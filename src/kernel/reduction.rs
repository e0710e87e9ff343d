//! Kernels that combine elements: reductions and running totals.

use super::builder::Builder;
use super::counting::Count;
use super::domain::{Axis, GRAIN, Simplifier};
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::ir::{Binary, Reg, Unary};
use super::sums::Sums;
use crate::graph::ReduceOp;
use crate::size::{Index, Var};
use crate::tensor::ElementType;

/// Independent totals that a loop keeps, so that each addition need not wait for the one before.
const CHAINS: usize = 4;

/// At each point of `kept`, combines `input` over the points of `reduced` into the subject of `output`.
///
/// Buffers may lie in any way. Floats are summed in [blocks](super::sums), in an order that depends on the lanes. A work
/// item is some points of `kept`, each with all its terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduction {
    pub op: ReduceOp,
    pub kept: Vec<Axis>,
    pub reduced: Vec<Axis>,
    pub formula: Formula,
    pub input: TermId,
    pub output: Output,
}

impl Reduction {
    pub(super) fn emit(mut self, b: &Builder) {
        let indices = [&mut self.output.position].into_iter().chain(self.formula.indices_mut());
        let mut simplifier = Simplifier::new(indices, self.kept.len() + self.reduced.len());
        self.kept = simplifier.reordered(&self.kept, 0);
        self.reduced = simplifier.reordered(&self.reduced, 1);
        let across = self.kept[self.kept.len() - 1].var;
        let along = self.reduced[self.reduced.len() - 1].var;
        let reduced: Vec<Var> = self.reduced.iter().map(Var::from).collect();
        // Lanes lie along the axis on which fewer loads must be gathered.
        let gathers =
            |axis| self.formula.loads().filter(|(.., index)| !matches!(index.stride(axis), Some(0 | 1))).count();
        let is_across = across.extent > 1 && gathers(across) <= gathers(along);
        let unit = if is_across { CHAINS * b.machine.lanes } else { 1 };
        let count: usize = self.reduced.iter().map(Axis::room).product();
        b.share(&self.kept, GRAIN / count, unit, |point, length| {
            if is_across {
                let point = self.formula.hoist(b, point, &[&reduced[..], &[across]].concat());
                b.vectorized(|| {
                    let piece = |start, length| self.emit_across(b, &point.moved(across, start), across, length);
                    b.for_each_piece(length, CHAINS * b.lanes(), piece);
                });
            } else {
                b.for_each(length, |i| {
                    let point = self.formula.hoist(b, &point.moved(across, i), &reduced);
                    b.vectorized(|| self.emit_along(b, &point));
                });
            }
        });
    }

    /// Computes `length` neighbouring results, one in each lane.
    fn emit_across(&self, b: &Builder, point: &Point, axis: Var, length: usize) {
        let total = |start: usize| {
            let lanes = Lanes { axis, count: b.lanes().min(length - start) };
            (Index::from(start as i64), lanes, Total::new(b, self.op, self.formula.element(self.input)))
        };
        let totals: Vec<_> = (0..length).step_by(b.lanes()).map(total).collect();
        let sums = Total::sums(totals.iter().map(|(.., total)| total));
        sums.for_each_point(b, &self.reduced, 1, point, &|point| {
            for (start, lanes, total) in &totals {
                total.add(b, self.formula.emit(b, self.input, &point.moved(axis, start.clone()), *lanes, None));
            }
        });
        for (start, lanes, total) in totals {
            self.formula.write(b, &self.output, &point.moved(axis, start), lanes, Some(total.reg));
        }
    }

    /// Computes one result, with neighbouring terms in the lanes.
    fn emit_along(&self, b: &Builder, point: &Point) {
        let (&Axis { var: axis, ref length }, outer) = self.reduced.split_last().expect("there is an axis");
        let total = Total::new(b, self.op, self.formula.element(self.input));
        Total::sums([&total]).for_each_point(b, outer, axis.extent.div_ceil(b.lanes()), point, &|point| {
            total.add_line(b, length, |start, count| {
                self.formula.emit(b, self.input, &point.moved(axis, start), Lanes { axis, count }, None)
            });
        });
        self.formula.write(b, &self.output, point, Lanes { axis, count: 1 }, Some(total.of_all_lanes(b)));
    }
}

/// At each point of `kept` and `axis`, makes the combination of `input` so far along `axis` the subject of `output`.
///
/// Buffers may lie in any way. Each element is read before the result at its place is written. A work item is some whole
/// lines, side by side in the lanes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cumulation {
    pub op: ReduceOp,
    pub kept: Vec<Axis>,
    pub axis: Axis,
    pub formula: Formula,
    pub input: TermId,
    pub output: Output,
}

impl Cumulation {
    pub(super) fn emit(mut self, b: &Builder) {
        let indices = [&mut self.output.position].into_iter().chain(self.formula.indices_mut());
        let kept = Simplifier::new(indices, self.kept.len() + 1).reordered(&self.kept, 0);
        let line = |point: &Point, lanes| {
            let total = Total::new(b, self.op, self.formula.element(self.input));
            Total::sums([&total]).for_each_running(b, &self.axis.length, |i, before| {
                let point = point.moved(&self.axis, i);
                total.add(b, self.formula.emit(b, self.input, &point, lanes, None));
                let so_far = before.map_or(total.reg, |before| b.add(before, total.reg));
                self.formula.write(b, &self.output, &point, lanes, Some(so_far));
            });
        };
        b.share(&kept, GRAIN / self.axis.room(), b.machine.lanes, |point, length| {
            b.vectorized(|| b.for_each_vector(point, kept[kept.len() - 1].var, length, line));
        });
    }
}

/// A register that combines values, lane by lane.
#[derive(Clone, Copy)]
pub(super) struct Total {
    op: ReduceOp,
    element: ElementType,
    pub reg: Reg,
    /// The instruction that combines, if a plain one will do.
    instruction: Option<Binary>,
}

impl Total {
    pub fn new(b: &Builder, op: ReduceOp, element: ElementType) -> Self {
        Self { op, element, reg: b.variable(b.element(element, op.identity(element))), instruction: None }
    }

    /// The same maximum of floats, but cheaper: where there is a NaN it is any of the values.
    pub fn ignoring_nan(self) -> Self {
        Self { instruction: Some(Binary::Max), ..self }
    }

    /// The registers of those `totals` that are sums.
    pub fn sums<'a>(totals: impl IntoIterator<Item = &'a Self>) -> Sums {
        Sums::of_reduction(totals.into_iter().filter(|total| total.op == ReduceOp::Sum).map(|total| total.reg))
    }

    pub fn add(&self, b: &Builder, value: Reg) {
        b.set(self.reg, self.combine(b, value, self.reg));
    }

    /// Adds `length` elements, of which `read(start, count)` gives `count` in the first lanes of a register.
    pub fn add_line(&self, b: &Builder, length: impl Count, read: impl Fn(Index, usize) -> Reg) {
        let length = length.count();
        let lanes = b.lanes();
        let stride = CHAINS * b.lanes();
        let (rounds, rest) = if length.room() >= 2 * stride {
            (length.quotient(stride as i64), length.remainder(stride as i64))
        } else {
            (Index::default(), length)
        };
        if rounds.room() > 0 {
            let chains = [(); CHAINS].map(|()| Self { reg: Self::new(b, self.op, self.element).reg, ..*self });
            Self::sums(&chains).for_each(b, &rounds, 1, |round| {
                b.independently(chains.iter().enumerate(), |(chain, total)| {
                    total.add(b, read(&round * stride as i64 + (chain * lanes) as i64, lanes));
                });
            });
            chains.iter().for_each(|chain| self.add(b, chain.reg));
        }
        b.for_each_piece(rest, lanes, |start, count| {
            let value = read(start + &rounds * stride as i64, count);
            let identity = || b.element(self.element, self.op.identity(self.element));
            self.add(b, if count < lanes { b.select(b.first_lanes(count), value, identity()) } else { value });
        });
    }

    /// The combination of the lanes, in each lane.
    pub fn of_all_lanes(&self, b: &Builder) -> Reg {
        let distances = (0..b.lanes().ilog2()).map(|bit| 1 << bit);
        distances.fold(self.reg, |x, distance| self.combine(b, x, b.unary(Unary::SwapLanes(distance), x)))
    }

    fn combine(&self, b: &Builder, x: Reg, y: Reg) -> Reg {
        self.instruction
            .map_or_else(|| b.apply(self.op.scalar_op(), self.element, &[x.into(), y.into()]), |op| b.binary(op, x, y))
    }
}
