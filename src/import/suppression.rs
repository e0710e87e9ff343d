//! Non-maximum suppression, as loops whose passes follow the number of candidates and not that of the boxes.
//!
//! A class takes its candidates a *heat* at a time, best first. The boxes picked so far knock out those of the heat
//! that they overlap, and then the first that is left is picked, again and again. Only the search for a heat reads all
//! the scores of a class. Of equal scores, the first is picked first.

use crate::graph::{Builder, Iteration, Order, ReduceOp, Result, ScalarOp, Value, ValueType, ensure};
use crate::size::Size;
use crate::tensor::ElementType::{I32, I64};
use crate::tensor::Tensor;

/// The most boxes in a heat. Each heat costs a pass over the scores, and each pick a pass over a heat.
const HEAT: usize = 128;

/// What a score or an overlap is compared with. NaN passes neither.
#[derive(Clone, Copy)]
pub(super) enum Threshold {
    Above(Value),
    AtLeast(Value),
}

impl Threshold {
    pub fn is_passed(self, b: &Builder, x: Value) -> Result<Value> {
        match self {
            Self::Above(bar) => b.less(bar, x),
            Self::AtLeast(bar) => b.less_equal(bar, x),
        }
    }
}

/// What the four numbers of a box are.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// Any two opposite corners.
    Corners,
    /// The center, and then the size.
    Centered,
}

/// The boxes of one batch.
#[derive(Clone, Copy)]
pub(super) struct Boxes {
    /// `[batches, boxes, 4]`
    pub all: Value,
    pub batch: Value,
    pub layout: Layout,
}

impl Boxes {
    /// The edges of the boxes with these numbers, along a new first axis: the low one in both directions, and then the
    /// high ones.
    pub fn edges(self, b: &Builder, numbers: Value) -> Result<Value> {
        let shape = [&[4.into()], &b.shape(numbers)[..]].concat();
        let along = |values: Tensor| b.broadcast_along(b.constant(values)?, 0, &shape);
        let read = |fields: [i64; 4]| b.gather(self.all, &[self.batch, numbers, along(Tensor::vector(&fields))?]);
        let first = read([0, 1, 0, 1])?;
        let second = read([2, 3, 2, 3])?;
        let is_low = along(Tensor::vector(&[true, true, false, false]))?;
        match self.layout {
            Layout::Corners => b.select(is_low, b.min(first, second)?, b.max(first, second)?),
            Layout::Centered => {
                let half = b.div(second, 2)?;
                b.select(is_low, b.sub(first, half)?, b.add(first, half)?)
            }
        }
    }
}

/// The share of their union in which boxes meet others. Both are given by their [edges](Boxes::edges).
pub(super) fn overlap(b: &Builder, these: Value, those: Value) -> Result<Value> {
    let split = |edges: Value| {
        let edge = |edge: usize| b.reshape(b.slice(edges, 0, edge..edge + 1)?, &b.shape(edges)[1..]);
        Result::<_>::Ok([edge(0)?, edge(1)?, edge(2)?, edge(3)?])
    };
    let area =
        |[top, left, bottom, right]: [Value; 4]| b.mul(b.max(b.sub(bottom, top)?, 0)?, b.max(b.sub(right, left)?, 0)?);
    let [x, y] = [split(these)?, split(those)?];
    let shared = area([b.max(x[0], y[0])?, b.max(x[1], y[1])?, b.min(x[2], y[2])?, b.min(x[3], y[3])?])?;
    let union = b.sub(b.add(area(x)?, area(y)?)?, shared)?;
    b.select(b.less(0, shared)?, b.div(shared, union)?, 0)
}

/// The scores of some classes, and the rules by which each picks its boxes.
pub(super) struct Suppression<'b> {
    pub b: &'b Builder,
    /// `[classes, boxes]`
    pub scores: Value,
    /// The most boxes that a class can give in any run.
    pub room: Size,
    /// The most that it may give in this run, as `i64`.
    pub most: Value,
    /// What knocks a box out.
    pub overlap: Threshold,
    /// What makes it a candidate.
    pub least: Option<Threshold>,
}

impl Suppression<'_> {
    /// The number of candidates of each class.
    pub fn candidates(&self) -> Result<Value> {
        self.b.reduce(ReduceOp::Sum, self.b.cast(self.passes(self.scores)?, I32)?, &[1])
    }

    /// The `i32` numbers of the boxes that the class in `row` picks, followed by anything, and their count.
    pub fn pick(&self, boxes: Boxes, row: Value, candidates: Value) -> Result<[Value; 2]> {
        let b = self.b;
        Class { b, rules: self, boxes, row }.pick(b.cast(b.take(candidates, 0, row)?, I64)?)
    }

    /// Whether each of `scores` is that of a candidate.
    pub fn passes(&self, scores: Value) -> Result<Value> {
        self.least.map_or_else(|| self.b.equal(scores, scores), |least| least.is_passed(self.b, scores))
    }
}

/// The suppression within one class.
struct Class<'b> {
    b: &'b Builder,
    rules: &'b Suppression<'b>,
    boxes: Boxes,
    row: Value,
}

/// Some candidates, best first. What is *left* of it is an `i32` for each: its own place, or `size` once it is out.
struct Heat {
    /// `[4, size]`
    edges: Value,
    size: Size,
}

impl Class<'_> {
    fn pick(&self, candidates: Value) -> Result<[Value; 2]> {
        let b = self.b;
        let length = b.extent(self.rules.scores, 1)?;
        ensure!(i32::try_from(length.most()).is_ok(), Limit, "{length} boxes are too many");
        let size = length.min(HEAT);
        let proceed = |seen: Value, count: Value| b.and(b.less(seen, candidates)?, b.less(count, self.rules.most)?);
        let pass = |pass: Value, carried: &[Value]| -> Result<Iteration> {
            let &[last, picks, count] = carried else { unreachable!("it carries three values") };
            let entrants = b.argsort_first(self.keys(last)?, 0, Order::Ascending, &size)?;
            let heat = Heat { edges: self.boxes.edges(b, entrants)?, size: size.clone() };
            let places = b.cast(b.iota([size.clone()], 0)?, I32)?;
            let seen = b.mul(pass, &size)?;
            let is_candidate = b.less(places, b.cast(b.sub(candidates, seen)?, I32)?)?;
            let left = self.after_earlier_picks(&heat, b.select(is_candidate, places, &size)?, picks, count)?;
            let (winners, new_count) = self.run(&heat, left, count)?;

            let winners = b.cast(b.take(entrants, 0, winners)?, I32)?;
            let picks = b.scatter(None, picks, winners, &[b.add(b.iota([size.clone()], 0)?, count)?])?;
            let last = b.reshape(b.slice(entrants, 0, &size - 1..size.clone())?, &[])?;
            let proceed = proceed(b.add(seen, &size)?, new_count)?;
            Ok(Iteration { proceed, carried: vec![last, picks, new_count], stacked: Vec::new() })
        };
        // What is scattered past the room is clamped to a spare slot.
        let none = b.scalar(I64, 0)?;
        let initial = [b.scalar(I64, -1)?, b.full(ValueType::new(I32, [&self.rules.room + 1]), 0)?, none];
        let results = b.repeat(length.div_ceil(HEAT), proceed(none, none)?, &initial, pass)?;
        Ok([results[1], results[2]])
    }

    /// Keys in whose ascending order the candidates that follow the box `last` come first. Before any box it is -1.
    fn keys(&self, last: Value) -> Result<Value> {
        let b = self.b;
        let scores = b.take(self.rules.scores, 0, self.row)?;
        let bar = b.select(b.less(last, 0)?, f32::INFINITY, b.gather(self.rules.scores, &[self.row, last])?)?;
        let numbers = b.cast(b.iota(b.shape(scores), 0)?, I32)?;
        let loses_tie = b.and(b.equal(scores, bar)?, b.less(b.cast(last, I32)?, numbers)?)?;
        let follows = b.and(self.rules.passes(scores)?, b.or(b.less(scores, bar)?, loses_tie)?)?;
        b.select(follows, b.unary(ScalarOp::Neg, scores)?, f32::NAN)
    }

    /// The places that are `left` of `heat`, without those that the box with the edges `winner` overlaps.
    fn knocked_out(&self, heat: &Heat, left: Value, winner: Value) -> Result<Value> {
        let b = self.b;
        let overlaps = self.rules.overlap.is_passed(b, overlap(b, heat.edges, winner)?)?;
        b.select(overlaps, &heat.size, left)
    }

    /// The same, for each of the first `count` of `picks`.
    fn after_earlier_picks(&self, heat: &Heat, left: Value, picks: Value, count: Value) -> Result<Value> {
        let b = self.b;
        let pass = |pass: Value, left: &[Value]| -> Result<Iteration> {
            let winner = self.boxes.edges(b, b.cast(b.take(picks, 0, pass)?, I64)?)?;
            let carried = vec![self.knocked_out(heat, left[0], winner)?];
            Ok(Iteration { proceed: b.less(b.add(pass, 1)?, count)?, carried, stacked: Vec::new() })
        };
        Ok(b.repeat(&self.rules.room, b.less(0, count)?, &[left], pass)?[0])
    }

    /// Picks from what is `left` of `heat`, after `count` earlier picks. Gives the winners' places, and the new count.
    fn run(&self, heat: &Heat, left: Value, count: Value) -> Result<(Value, Value)> {
        let b = self.b;
        let first = |left: Value| b.reduce(ReduceOp::Min, left, &[0]);
        let proceed = |next: Value, count: Value| b.and(b.less(next, &heat.size)?, b.less(count, self.rules.most)?);
        let pass = |_, carried: &[Value]| -> Result<Iteration> {
            let &[left, picked, count] = carried else { unreachable!("it carries three values") };
            let place = b.cast(picked, I64)?;
            let winner = b.take(heat.edges, 1, place)?;
            let left = self.knocked_out(heat, b.select(b.equal(left, picked)?, &heat.size, left)?, winner)?;
            let carried = vec![left, first(left)?, b.add(count, 1)?];
            Ok(Iteration { proceed: proceed(carried[1], carried[2])?, carried, stacked: vec![place] })
        };
        let best = first(left)?;
        let results = b.repeat(&heat.size, proceed(best, count)?, &[left, best, count], pass)?;
        Ok((results[3], results[2]))
    }
}
