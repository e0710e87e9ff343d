//! Non-maximum suppression, as loops whose passes follow the number of candidates and not that of the boxes.
//!
//! A class takes its candidates a *heat* at a time, best first. The boxes picked so far knock out those of the heat that
//! they overlap, and then the first that is left is picked, again and again. Only the search for a heat reads all
//! the scores of a class, and a class without candidates is passed over.

use super::prelude::*;
use super::region::{precomputed, stack};
use super::selection::{COUNTED, Selection};
use crate::graph::{Iteration, Order};

use crate::tensor::ElementType::{F32, I32, I64};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("NonMaxSuppression", 10, non_max_suppression).limits(COUNTED)];

/// The most boxes in a heat. Each heat costs a pass over the scores, and each pick a pass over a heat.
const HEAT: usize = 128;

fn non_max_suppression(b: &Builder, n: &Node) -> Result<Value> {
    let boxes = n.input(0)?;
    let scores = n.input(1)?;
    let located = b.ty(boxes);
    let scored = b.ty(scores);
    let [batches, classes, length] = &scored.shape[..] else { bail!("its scores must have three axes, not {scored}") };
    let why = || format!("the boxes {located} do not fit the scores {scored}");
    let boxes = b.conform(boxes, [batches.clone(), length.clone(), 4.into()], why)?;
    ensure!([located.element, scored.element] == [F32; 2], "it needs f32, not {located} and {scored}");
    ensure!(i32::try_from(length.most()).is_ok(), Limit, "{length} boxes are too many");
    let most = setting(b, n, 2, I64)?.map_or_else(|| b.scalar(I64, 0), Ok)?;
    let overlap = setting(b, n, 3, F32)?.map_or_else(|| b.scalar(F32, 0), Ok)?;
    let least = setting(b, n, 4, F32)?;
    let is_centered = n.attribute_or("center_point_box", false)?;
    let limit = length.min(n.most(most)?.unwrap_or(length.room()));
    let rows = batches * classes;
    let room = rows.room().saturating_mul(limit.room());
    if room == 0 {
        return b.full(ValueType::new(I64, &[0, 3]), 0);
    }

    let scores = b.reshape(scores, [rows.clone(), length.clone()])?;
    let candidates = b.reduce(ReduceOp::Sum, b.cast(passes(b, scores, least)?, I32)?, &[1])?;
    let filled = Selection::of(b, b.less(0, candidates)?)?;
    let turn = |turn: Value, _: &[Value]| -> Result<Iteration> {
        let row = b.take(filled.positions, 0, turn)?;
        let batch = b.div(row, classes)?;
        let class = Class { b, boxes, is_centered, batch, scores, row, room: limit.clone(), most, overlap, least };
        let stacked = class.pick(b.cast(b.take(candidates, 0, row)?, I64)?)?;
        Ok(Iteration { proceed: b.less(b.add(turn, 1)?, filled.count)?, carried: Vec::new(), stacked })
    };
    let classes_done = b.repeat(rows, b.less(0, filled.count)?, &[], turn)?;
    let sources: Vec<Value> = [boxes, scores, most, overlap].into_iter().chain(least).collect();
    let [picks, counts] = [0, 1].map(|result| precomputed(b, &sources, classes_done[result]));
    let picks = picks?;
    let counts = counts?;
    let count = n.count(b.reduce(ReduceOp::Sum, counts, &[0])?, room)?;
    precomputed(b, &sources, listed(b, filled.positions, [picks, counts], count, classes)?)
}

/// Whether each of `scores` is that of a candidate.
fn passes(b: &Builder, scores: Value, least: Option<Value>) -> Result<Value> {
    least.map_or_else(|| b.equal(scores, scores), |least| b.less(least, scores))
}

/// A row of batch, class and box for each of the `count` picks. Each of the `filled` rows of the scores has had a
/// turn, which gave `counts` of `picks`.
fn listed(b: &Builder, filled: Value, [picks, counts]: [Value; 2], count: Size, classes: &Size) -> Result<Value> {
    let zero = b.scalar(I64, 0)?;
    let always = b.scalar(ElementType::Bool, true)?;
    let pass = |_, carried: &[Value]| -> Result<Iteration> {
        let &[turn, rank] = carried else { unreachable!("it carries two values") };
        let row = b.take(filled, 0, turn)?;
        let class = b.map(ScalarOp::Rem, &[row.into(), classes.into()])?;
        let entry = stack(b, &[b.div(row, classes)?, class, b.cast(b.gather(picks, &[turn, rank])?, I64)?], 0)?;
        let next = b.add(rank, 1)?;
        let is_last = b.equal(next, b.take(counts, 0, turn)?)?;
        let carried = vec![b.add(turn, b.cast(is_last, I64)?)?, b.select(is_last, 0, next)?];
        Ok(Iteration { proceed: always, carried, stacked: vec![entry] })
    };
    Ok(b.repeat(count, always, &[zero, zero], pass)?[2])
}

/// An optional input of one element, as a scalar. An empty tensor counts as missing.
fn setting(b: &Builder, n: &Node, index: usize, element: ElementType) -> Result<Option<Value>> {
    let Some(value) = n.optional_input(index)?.filter(|&value| !b.ty(value).is_empty()) else { return Ok(None) };
    let ty = b.ty(value);
    ensure!(ty.count() == 1 && ty.element == element, "its input {index} must be one {element}, not {ty}");
    b.reshape(value, &[]).map(Some)
}

/// Some boxes, or one: the low edge in both directions, and then the high ones.
struct Boxes([Value; 4]);

impl Boxes {
    fn from_fn(edge: impl Fn(usize) -> Result<Value>) -> Result<Self> {
        Ok(Self([edge(0)?, edge(1)?, edge(2)?, edge(3)?]))
    }

    /// From a tensor whose first axis has the edges.
    fn split(b: &Builder, edges: Value) -> Result<Self> {
        Self::from_fn(|edge| b.reshape(b.slice(edges, 0, edge..edge + 1)?, &b.shape(edges)[1..]))
    }

    fn area(&self, b: &Builder) -> Result<Value> {
        let [top, left, bottom, right] = self.0;
        b.mul(b.max(b.sub(bottom, top)?, 0)?, b.max(b.sub(right, left)?, 0)?)
    }

    /// Whether the boxes meet `other`, in more than `threshold` of their union.
    fn overlap(&self, b: &Builder, other: &Self, threshold: Value) -> Result<Value> {
        let inner = |edge: usize| match edge {
            0 | 1 => b.max(self.0[edge], other.0[edge]),
            _ => b.min(self.0[edge], other.0[edge]),
        };
        let shared = Self::from_fn(inner)?.area(b)?;
        let union = b.sub(b.add(self.area(b)?, other.area(b)?)?, shared)?;
        b.and(b.less(0, shared)?, b.less(threshold, b.div(shared, union)?)?)
    }
}

/// The suppression within one class of one batch.
struct Class<'b> {
    b: &'b Builder,
    boxes: Value,
    is_centered: bool,
    batch: Value,
    /// Those of all classes, and the row that has its own.
    scores: Value,
    row: Value,
    /// The most boxes that it can give in any run.
    room: Size,
    /// The most that it may give in this run.
    most: Value,
    overlap: Value,
    least: Option<Value>,
}

/// Some candidates, best first. What is *left* of it is an `i32` for each: its own place, or `size` once it is out.
struct Heat {
    /// `[4, size]`
    edges: Value,
    size: Size,
}

impl Class<'_> {
    /// The `i32` numbers of the boxes that are picked, followed by anything, and their count.
    fn pick(&self, candidates: Value) -> Result<Vec<Value>> {
        let b = self.b;
        let length = b.extent(self.scores, 1)?;
        let size = length.min(HEAT);
        let proceed = |seen: Value, count: Value| b.and(b.less(seen, candidates)?, b.less(count, self.most)?);
        let pass = |pass: Value, carried: &[Value]| -> Result<Iteration> {
            let &[last, picks, count] = carried else { unreachable!("it carries three values") };
            let entrants = b.argsort_first(self.keys(last)?, 0, Order::Ascending, &size)?;
            let heat = Heat { edges: self.edges(entrants)?, size: size.clone() };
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
        let initial = [b.scalar(I64, -1)?, b.full(ValueType::new(I32, [&self.room + 1]), 0)?, none];
        Ok(b.repeat(length.div_ceil(HEAT), proceed(none, none)?, &initial, pass)?.split_off(1))
    }

    /// Keys in whose ascending order the candidates that follow the box `last` come first. Before any box it is -1.
    fn keys(&self, last: Value) -> Result<Value> {
        let b = self.b;
        let scores = b.take(self.scores, 0, self.row)?;
        let bar = b.select(b.less(last, 0)?, f32::INFINITY, b.gather(self.scores, &[self.row, last])?)?;
        let numbers = b.cast(b.iota(b.shape(scores), 0)?, I32)?;
        let loses_tie = b.and(b.equal(scores, bar)?, b.less(b.cast(last, I32)?, numbers)?)?;
        let follows = b.and(passes(b, scores, self.least)?, b.or(b.less(scores, bar)?, loses_tie)?)?;
        b.select(follows, b.unary(ScalarOp::Neg, scores)?, f32::NAN)
    }

    /// The edges of the boxes with these numbers, along a new first axis.
    fn edges(&self, numbers: Value) -> Result<Value> {
        let b = self.b;
        let shape = [&[4.into()], &b.shape(numbers)[..]].concat();
        let along = |values: Tensor| b.broadcast_along(b.constant(values)?, 0, &shape);
        let read = |fields: [i64; 4]| b.gather(self.boxes, &[self.batch, numbers, along(Tensor::vector(&fields))?]);
        let first = read([0, 1, 0, 1])?;
        let second = read([2, 3, 2, 3])?;
        let is_low = along(Tensor::vector(&[true, true, false, false]))?;
        if self.is_centered {
            let half = b.div(second, 2)?;
            b.select(is_low, b.sub(first, half)?, b.add(first, half)?)
        } else {
            b.select(is_low, b.min(first, second)?, b.max(first, second)?)
        }
    }

    /// The places that are `left` of `heat`, without those that the box with the edges `winner` overlaps.
    fn knocked_out(&self, heat: &Heat, left: Value, winner: Value) -> Result<Value> {
        let b = self.b;
        let overlaps = Boxes::split(b, heat.edges)?.overlap(b, &Boxes::split(b, winner)?, self.overlap)?;
        b.select(overlaps, &heat.size, left)
    }

    /// The same, for each of the first `count` of `picks`.
    fn after_earlier_picks(&self, heat: &Heat, left: Value, picks: Value, count: Value) -> Result<Value> {
        let b = self.b;
        let pass = |pass: Value, left: &[Value]| -> Result<Iteration> {
            let winner = self.edges(b.cast(b.take(picks, 0, pass)?, I64)?)?;
            let carried = vec![self.knocked_out(heat, left[0], winner)?];
            Ok(Iteration { proceed: b.less(b.add(pass, 1)?, count)?, carried, stacked: Vec::new() })
        };
        Ok(b.repeat(&self.room, b.less(0, count)?, &[left], pass)?[0])
    }

    /// Picks from what is `left` of `heat`, after `count` earlier picks. Gives the winners' places, and the new count.
    fn run(&self, heat: &Heat, left: Value, count: Value) -> Result<(Value, Value)> {
        let b = self.b;
        let first = |left: Value| b.reduce(ReduceOp::Min, left, &[0]);
        let proceed = |next: Value, count: Value| b.and(b.less(next, &heat.size)?, b.less(count, self.most)?);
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

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn constant_boxes_give_a_plain_tensor_and_ties_go_to_the_first() {
        let boxes = floats(&[1, 3, 4], &[0., 0., 2., 2., 2., 2., 0., 0., 5., 5., 6., 6.]);
        let scores = floats(&[1, 2, 3], &[0.5, 0.5, f32::NEG_INFINITY, 0.1, 0.9, f32::NAN]);
        let model = TestModel::new(11).initializer("b", boxes).initializer("s", scores).ints("most", &[i64::MAX]);
        let outputs = model.node("NonMaxSuppression", &["b", "s", "most"], &["y"]).output("y").try_run().unwrap();
        assert_eq!(outputs, [tensor(&[3, 3], &[0i64, 0, 0, 0, 0, 2, 0, 1, 1])]);
    }
}
