//! The kernel that stores a formula at every point: copies, transposes, gathers, scatters and chains of arithmetic.

use super::builder::Builder;
use super::counting::Count;
use super::domain::{Axis, GRAIN, Simplifier};
use super::formula::{Formula, Lanes, MAX_STORE_STEP, Output, Point};
use super::transposition::Transposition;
use crate::size::{Index, Var};

/// A grain that makes any kernel one work item, and that open sizes can still be added to.
const UNSHARED: usize = 1 << 40;

/// At each point of `axes`, stores `output`.
///
/// Buffers may lie in any way. With [`Writes::Distinct`], the points are shared among work items in any order, and the
/// result may take the place of a buffer that is read only at the position that is written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Elementwise {
    pub axes: Vec<Axis>,
    pub formula: Formula,
    pub output: Output,
    pub writes: Writes,
}

/// Whether two points can store to one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Writes {
    Distinct,
    /// They can, so the points are visited in row-major order by one thread.
    Ordered,
    /// They can, and each adds to what is there, so one thread visits them in any order.
    Summed,
}

impl Elementwise {
    pub(super) fn emit(mut self, b: &Builder) {
        let indices = [&mut self.output.position].into_iter().chain(self.formula.indices_mut());
        let mut simplifier = Simplifier::new(indices, self.axes.len());
        let (mut axes, grain) = match self.writes {
            Writes::Distinct => (simplifier.reordered(&self.axes, 0), GRAIN),
            Writes::Ordered => (simplifier.in_order(&self.axes), UNSHARED),
            Writes::Summed => (simplifier.reordered(&self.axes, 0), UNSHARED),
        };
        if let Some(transposition) = Transposition::of(b, &self, &axes) {
            return transposition.emit(b);
        }
        // A few interleaved channels would leave most lanes idle, so the lanes lie along the pixels instead.
        if let [.., pixels, channels] = &mut axes[..]
            && self.writes == Writes::Distinct
            && self.output.position.stride(pixels.var).is_some_and(|step| (1..=MAX_STORE_STEP).contains(&step))
            && pixels.room() >= b.machine.lanes
        {
            std::mem::swap(pixels, channels);
        }
        let axis = axes[axes.len() - 1].var;
        b.share(&axes, grain, b.machine.lanes, |point, length| self.line(b, point, axis, length));
    }

    /// Stores `length` points along `axis`.
    pub(super) fn line(&self, b: &Builder, point: &Point, axis: Var, length: &Index) {
        let point = self.formula.hoist(b, point, &[axis]);
        b.vectorized(|| {
            b.for_each_vector(&point, axis, length, |point, lanes| {
                self.formula.write(b, &self.output, point, lanes, None)
            });
        });
    }
}

impl Builder<'_> {
    /// Runs `body` on each register's worth of the `length` points from `point` along `axis`.
    pub(super) fn for_each_vector(&self, point: &Point, axis: Var, length: impl Count, body: impl Fn(&Point, Lanes)) {
        let visit = |start: Index, count| body(&point.moved(axis, start), Lanes { axis, count });
        self.for_each_piece(length, self.lanes(), visit);
    }
}
