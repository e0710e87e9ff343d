//! NonMaxSuppression: each class of each batch takes a turn, and one without candidates is passed over.

use super::prelude::*;
use super::region::{precomputed, stack};
use super::selection::COUNTED;
use crate::graph::Iteration;
use crate::import::indexing::Selection;
use crate::import::suppression::{Boxes, Layout, Suppression, Threshold};
use crate::tensor::ElementType::{F32, I64};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("NonMaxSuppression", 10, non_max_suppression).limits(COUNTED)];

fn non_max_suppression(b: &Builder, n: &Node) -> Result<Value> {
    let boxes = n.input(0)?;
    let scores = n.input(1)?;
    let located = b.ty(boxes);
    let scored = b.ty(scores);
    let [batches, classes, length] = &scored.shape[..] else { bail!("its scores must have three axes, not {scored}") };
    let why = || format!("the boxes {located} do not fit the scores {scored}");
    let boxes = b.conform(boxes, [batches.clone(), length.clone(), 4.into()], why)?;
    ensure!([located.element, scored.element] == [F32; 2], "it needs f32, not {located} and {scored}");
    let most = setting(b, n, 2, I64)?.map_or_else(|| b.scalar(I64, 0), Ok)?;
    let overlap = setting(b, n, 3, F32)?.map_or_else(|| b.scalar(F32, 0), Ok)?;
    let least = setting(b, n, 4, F32)?;
    let layout = if n.attribute_or("center_point_box", false)? { Layout::Centered } else { Layout::Corners };
    let limit = length.min(n.most(most)?.unwrap_or(length.room()));
    let rows = batches * classes;
    let room = rows.room().saturating_mul(limit.room());
    if room == 0 {
        return b.full(ValueType::new(I64, &[0, 3]), 0);
    }

    let scores = b.reshape(scores, [rows.clone(), length.clone()])?;
    let suppression = Suppression {
        b,
        scores,
        room: limit,
        most,
        overlap: Threshold::Above(b.max(overlap, 0)?),
        least: least.map(Threshold::Above),
    };
    let candidates = suppression.candidates()?;
    let filled = Selection::of(b, b.less(0, candidates)?)?;
    let turn = |turn: Value, _: &[Value]| -> Result<Iteration> {
        let row = b.take(filled.positions, 0, turn)?;
        let boxes = Boxes { all: boxes, batch: b.div(row, classes)?, layout };
        let stacked = suppression.pick(boxes, row, candidates)?.to_vec();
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
