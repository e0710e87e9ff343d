//! Non-maximum suppression of one class. Its results are padded with zeros to the greatest number of picks.

use super::arguments::{scalar, sizes};
use super::prelude::*;
use crate::Status;
use crate::graph::{Iteration, Order, View};
use crate::import::suppression::{Boxes, Layout, Suppression, Threshold, overlap};
use ElementType::*;

const LIMITS: &str =
    "float32. Equal scores go in the order of their boxes, and no box is picked twice, unlike in LiteRT";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("NON_MAX_SUPPRESSION_V4", 1, |b, n| suppress(b, n).map(|[picks, _, count]| vec![picks, count]))
        .limits(LIMITS),
    Operator::multiple("NON_MAX_SUPPRESSION_V5", 1, |b, n| suppress(b, n).map(Vec::from)).limits(LIMITS),
];

/// The numbers of the picks, their scores and their count.
fn suppress(b: &Builder, n: &Node) -> Result<[Value; 3]> {
    const SIGMA: usize = 5;
    let [located, scores] = [n.input(0)?, n.input(1)?];
    let [length] = extents(b, scores)?;
    let why = || format!("the boxes {} do not fit the scores {}", b.ty(located), b.ty(scores));
    ensure!([located, scores].map(|x| b.element(x)) == [F32; 2], "its boxes and its scores must be f32");
    let all = b.unsqueeze(b.conform(located, [length.clone(), 4.into()], why)?, 0)?;
    let boxes = Boxes { all, batch: b.scalar(I64, 0)?, layout: Layout::Corners };
    let most = b.cast(scalar(b, n, 2, I32)?, I64)?;
    let slots = sizes(b, n, 2)?.remove(0);
    let rules = Suppression {
        b,
        scores: b.unsqueeze(scores, 0)?,
        room: length.min(slots.room()),
        most,
        overlap: Threshold::AtLeast(scalar(b, n, 3, F32)?),
        least: Some(Threshold::Above(scalar(b, n, 4, F32)?)),
    };
    let sigma = if n.has_input(SIGMA) { scalar(b, n, SIGMA, F32)? } else { b.scalar(F32, 0)? };
    let picks = match n.importer.fold(sigma)? {
        _ if rules.room == 0 => Picks::none(b)?,
        Some(sigma) if sigma.reader()(0).to_f64() == 0.0 => Picks::of(&rules, boxes)?,
        _ => Picks::softly(&rules, boxes, b.check(b.less_equal(0, sigma)?, Status::InvalidValue, sigma)?)?,
    };
    let padded = |x: Value| picks.padded(b, x, &slots);
    Ok([padded(b.cast(picks.numbers, I32)?)?, padded(picks.scores)?, b.cast(picks.count, I32)?])
}

/// The boxes that a class has picked, best first. What follows the first `count` of them has no meaning.
pub(super) struct Picks {
    pub numbers: Value,
    pub scores: Value,
    pub count: Value,
}

impl Picks {
    fn none(b: &Builder) -> Result<Self> {
        let empty = |element| b.full(ValueType::new(element, &[0]), 0);
        Ok(Self { numbers: empty(I64)?, scores: empty(F32)?, count: b.scalar(I64, 0)? })
    }

    /// Those of the only class.
    pub fn of(rules: &Suppression, boxes: Boxes) -> Result<Self> {
        Self::of_class(rules, boxes, rules.b.scalar(I64, 0)?, rules.candidates()?)
    }

    pub fn of_class(rules: &Suppression, boxes: Boxes, row: Value, candidates: Value) -> Result<Self> {
        let b = rules.b;
        let [numbers, count] = rules.pick(boxes, row, candidates)?;
        let numbers = b.cast(b.strided_slice(numbers, 0, 0, 1, &rules.room)?, I64)?;
        Ok(Self { numbers, scores: b.gather(rules.scores, &[row, numbers])?, count })
    }

    /// Each pick also lowers the other scores, by a Gaussian of their overlaps with it. The score of a box that is out
    /// is NaN.
    fn softly(rules: &Suppression, boxes: Boxes, sigma: Value) -> Result<Self> {
        let b = rules.b;
        let initial = b.squeeze(rules.scores, 0)?;
        let numbers = b.iota(b.shape(initial), 0)?;
        let edges = boxes.edges(b, numbers)?;
        let rate = b.select(b.less(0, sigma)?, b.div(-0.5, sigma)?, 0)?;
        let sifted = |scores: Value| b.select(rules.passes(scores)?, scores, f32::NAN);
        let proceed = |scores: Value, count: Value| {
            b.and(b.reduce(ReduceOp::Max, b.equal(scores, scores)?, &[0])?, b.less(count, rules.most)?)
        };
        let pass = |_, carried: &[Value]| -> Result<Iteration> {
            let &[scores, count] = carried else { unreachable!("it carries two values") };
            // A negative score grows, but the reference only notices that when the box has its turn.
            let keys = b.unary(ScalarOp::Neg, b.select(b.less(initial, scores)?, initial, scores)?)?;
            let winner = b.reshape(b.argsort_first(keys, 0, Order::Ascending, 1)?, &[])?;
            let shares = overlap(b, edges, b.take(edges, 1, winner)?)?;
            let lowered = b.mul(scores, b.unary(ScalarOp::Exp, b.mul(b.mul(rate, shares)?, shares)?)?)?;
            let is_out = b.or(rules.overlap.is_passed(b, shares)?, b.equal(numbers, winner)?)?;
            let carried = vec![b.select(is_out, f32::NAN, sifted(lowered)?)?, b.add(count, 1)?];
            let stacked = vec![winner, b.take(scores, 0, winner)?];
            Ok(Iteration { proceed: proceed(carried[0], carried[1])?, carried, stacked })
        };
        let start = [sifted(initial)?, b.scalar(I64, 0)?];
        let results = b.repeat(&rules.room, proceed(start[0], start[1])?, &start, pass)?;
        Ok(Self { count: results[1], numbers: results[2], scores: results[3] })
    }

    /// `x`, whose first axis has an entry for each pick, with zeros after them, up to so many `slots`.
    pub fn padded(&self, b: &Builder, x: Value, slots: &Size) -> Result<Value> {
        let mut shape = b.shape(x);
        let meant = b.select(b.less(b.iota(&shape, 0)?, self.count)?, x, 0)?;
        shape[0] = slots.clone();
        b.view_or(meant, View::identity(shape), 0)
    }
}
