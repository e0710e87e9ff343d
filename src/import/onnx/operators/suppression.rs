//! Non-maximum suppression, as a loop that passes over the boxes once for each box that it selects.
//!
//! A box that is out of the running has the score NaN, so a pass works on 32-bit lanes alone and needs no sort.

use super::prelude::*;
use super::region::{precomputed, stack};
use super::selection::Selection;
use crate::graph::Iteration;
use crate::import::onnx::scope::Binding;
use crate::tensor::ElementType::{Bool, F32, I32, I64};

pub(super) fn non_max_suppression(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let (boxes, mut scores) = (n.input(0)?, n.input(1)?);
    let (located, scored) = (b.ty(boxes), b.ty(scores));
    let [batches, classes, length] = scored.shape[..] else { bail!("its scores must have three axes, not {scored}") };
    ensure!(located.shape == [batches, length, 4], "the boxes {located} do not fit the scores {scored}");
    ensure!([located.element, scored.element] == [F32; 2], "it needs f32, not {located} and {scored}");
    ensure!(i32::try_from(length).is_ok(), "{length} boxes are too many");
    let most = setting(b, n, 2, I64)?.map_or_else(|| b.scalar(I64, 0), Ok)?;
    let overlap = setting(b, n, 3, F32)?.map_or_else(|| b.scalar(F32, 0), Ok)?;
    if let Some(least) = setting(b, n, 4, F32)? {
        scores = b.select(b.less(least, scores)?, scores, f32::NAN)?;
    }
    let edges = edges(b, boxes, n.attribute_or("center_point_box", false)?)?;
    let limit = n.fold(most)?.map_or(length, |most| most.reader()(0).to_i64().clamp(0, length as i64) as usize);
    if batches * classes * limit == 0 {
        return Ok(vec![b.full(&TensorType::new(I64, [0, 3]), 0)?.into()]);
    }

    // Each class has its own loop, so that one with few boxes stops early.
    let always = b.scalar(Bool, true)?;
    let scores = b.reshape(scores, &[batches * classes, length])?;
    let passes = b.repeat(batches * classes, always, &[], |row, _| -> Result<Iteration> {
        let boxes = Boxes::new(b, b.take(edges, 0, b.div(row, classes as i64)?)?)?;
        let picks = pick(b, &boxes, b.take(scores, 0, row)?, &Limits { room: limit, most, overlap })?;
        Ok(Iteration { proceed: always, carried: Vec::new(), stacked: vec![picks] })
    })?;
    let picks = precomputed(b, &[edges, scores, most, overlap], passes[0])?;
    let selection = Selection::of(b, b.less(0, picks)?)?;
    let mut columns = selection.coordinates(b, &[batches, classes, limit])?;
    columns[2] = b.sub(b.cast(b.gather(b.reshape(picks, &[batches, classes, limit])?, &columns)?, I64)?, 1)?;
    Ok(vec![selection.result(b, n, stack(b, &columns, 1)?, 0)?])
}

/// An optional input of one element, as a scalar. An empty tensor counts as missing.
fn setting(b: &Builder, n: &Node, index: usize, element: ElementType) -> Result<Option<Value>> {
    let Some(value) = n.optional_input(index)?.filter(|&value| !b.ty(value).is_empty()) else { return Ok(None) };
    let ty = b.ty(value);
    ensure!(ty.len() == 1 && ty.element == element, "its input {index} must be one {element}, not {ty}");
    b.reshape(value, &[]).map(Some)
}

/// `[batch, 4, box]`: the low edge of each box in both directions, then the high ones.
fn edges(b: &Builder, boxes: Value, is_centered: bool) -> Result<Value> {
    let boxes = b.transpose(boxes, &[0, 2, 1])?;
    let (first, second) = (b.slice(boxes, 1, 0..2)?, b.slice(boxes, 1, 2..4)?);
    if is_centered {
        let half = b.div(second, 2)?;
        b.concat(&[b.sub(first, half)?, b.add(first, half)?], 1)
    } else {
        b.concat(&[b.min(first, second)?, b.max(first, second)?], 1)
    }
}

/// The [`edges`] of the boxes of one batch, or of one box.
struct Boxes([Value; 4]);

impl Boxes {
    fn new(b: &Builder, edges: Value) -> Result<Self> {
        Self::from_fn(|edge| b.squeeze(b.slice(edges, 0, edge..edge + 1)?, 0))
    }

    fn from_fn(edge: impl Fn(usize) -> Result<Value>) -> Result<Self> {
        Ok(Self([edge(0)?, edge(1)?, edge(2)?, edge(3)?]))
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

struct Limits {
    /// The most boxes that a class can give in any run.
    room: usize,
    /// The most that it may give in this run.
    most: Value,
    overlap: Value,
}

/// The boxes that one class selects, numbered from 1, and then zeros.
fn pick(b: &Builder, boxes: &Boxes, scores: Value, limits: &Limits) -> Result<Value> {
    let length = b.extent(scores, 0)?;
    let (numbers, none) = (b.cast(b.iota(&[length], 0)?, I32)?, length as i64);
    // The first of the boxes that have the best score.
    let best = |scores: Value| {
        let top = b.reduce(ReduceOp::Max, b.select(b.equal(scores, scores)?, scores, f32::NEG_INFINITY)?, &[0])?;
        b.reduce(ReduceOp::Min, b.select(b.equal(scores, top)?, numbers, none)?, &[0])
    };
    let proceed = |next: Value, picked: Value| b.and(b.less(next, none)?, b.less(picked, limits.most)?);
    let first = best(scores)?;
    let pass = |pass: Value, carried: &[Value]| -> Result<Iteration> {
        let (scores, picked) = (carried[0], carried[1]);
        let winner = Boxes::from_fn(|edge| b.take(boxes.0[edge], 0, b.cast(picked, I64)?))?;
        let is_out = b.or(boxes.overlap(b, &winner, limits.overlap)?, b.equal(numbers, picked)?)?;
        let scores = b.select(is_out, f32::NAN, scores)?;
        let next = best(scores)?;
        let proceed = proceed(next, b.add(pass, 1)?)?;
        Ok(Iteration { proceed, carried: vec![scores, next], stacked: vec![b.add(picked, 1)?] })
    };
    Ok(b.repeat(limits.room, proceed(first, b.scalar(I64, 0)?)?, &[scores, first], pass)?[2])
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
