//! Operators that pick entries of a tensor.

use super::prelude::*;
use crate::tensor::Scalar;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("Gather", 1, gather), Operator::new("Slice", 1, slice), Operator::multiple("Split", 2, split)];

/// The most constant indices that are worth looking at during import.
const MAX_INSPECTED_INDICES: usize = 1 << 16;

fn gather(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let indices = n.input(1)?;
    let shape = b.shape(x);
    let listed = b.ty(indices);
    let axis = n.axis(x, 0)?;
    let extent = shape[axis];
    let is_inspected = listed.element.is_integer() && listed.len() <= MAX_INSPECTED_INDICES;
    let Some(known) = (if is_inspected { n.fold(indices)? } else { None }) else {
        return b.take(x, axis, b.checked_index(indices, extent)?);
    };
    let position = |index: Scalar| {
        let index = index.to_i64();
        let extent = extent as i64;
        ensure!((-extent..extent).contains(&index), "the index {index} is outside axis {axis} of {}", b.ty(x));
        Ok(index.rem_euclid(extent))
    };
    b.budget.spend_on_node(known.len() / 8)?;
    let positions = known.scalars().map(position).collect::<Result<Vec<i64>>>()?;
    let Some((start, step)) = progression(&positions) else {
        return b.take(x, axis, b.constant(Tensor::new(listed.shape, &positions)?)?);
    };
    let entries = b.strided_slice(x, axis, start as usize, step, positions.len())?;
    b.reshape(entries, &[&shape[..axis], &listed.shape, &shape[axis + 1..]].concat())
}

/// The start and the step, if `numbers` are evenly spaced.
fn progression(numbers: &[i64]) -> Option<(i64, i64)> {
    let start = numbers.first().copied().unwrap_or(0);
    let step = numbers.get(1).map_or(1, |second| second - start);
    numbers.windows(2).all(|pair| pair[1] - pair[0] == step).then_some((start, step))
}

fn slice(b: &Builder, n: &Node) -> Result<Value> {
    let mut x = n.input(0)?;
    let (Some(starts), Some(ends)) = (n.moved_ints("starts", 10, 1)?, n.moved_ints("ends", 10, 2)?) else {
        bail!("its starts or its ends are missing");
    };
    let count = starts.len();
    let axes = axes(&n.moved_ints("axes", 10, 3)?.unwrap_or_else(|| (0..count as i64).collect()), b.rank(x))?;
    let steps = n.optional_ints(4)?.unwrap_or_else(|| vec![1; count]);
    ensure!([ends.len(), axes.len(), steps.len()] == [count; 3], "its starts, ends, axes and steps differ in length");
    for (i, (axis, step)) in axes.into_iter().zip(steps).enumerate() {
        ensure!(step != 0, "a step must not be 0");
        let extent = b.extent(x, axis)? as i64;
        let [start, end] = [starts[i], ends[i]].map(|bound| if bound < 0 { bound + extent } else { bound });
        let (start, end) = match step {
            1.. => (start.clamp(0, extent), end.clamp(0, extent)),
            _ => (start.max(0).min(extent - 1), end.clamp(-1, extent - 1)),
        };
        let entries = ((end - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
        x = b.strided_slice(x, axis, start.max(0) as usize, step, entries as usize)?;
    }
    Ok(x)
}

fn split(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    let extent = b.extent(x, axis)?;
    let count = n.output_count();
    let stated = n.attribute_or("num_outputs", count)?;
    ensure!(stated == count, "num_outputs is {stated}, but the node has {count} outputs");
    let parts = match n.moved_ints("split", 13, 1)?.filter(|parts| !parts.is_empty()) {
        Some(parts) => sizes(&parts)?,
        None => {
            ensure!(n.opset >= 18 || extent.is_multiple_of(count), "cannot split {extent} into {count} equal parts");
            let part = extent.div_ceil(count);
            (0..count).map(|i| extent.saturating_sub(i * part).min(part)).collect()
        }
    };
    let total = parts.iter().try_fold(0usize, |total, &part| total.checked_add(part));
    ensure!(parts.len() == count && total == Some(extent), "cannot split {extent} into {count} parts of {parts:?}");
    let mut end = 0;
    let next = |part: usize| {
        end += part;
        b.slice(x, axis, end - part..end)
    };
    parts.into_iter().map(next).collect()
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn a_reverse_slice_takes_the_widest_bounds() {
        let model = TestModel::new(13).input("x", counting(&[5])).ints("start", &[i64::MAX]).ints("end", &[i64::MIN]);
        let model = model.ints("step", &[-2]).node("Slice", &["x", "start", "end", "", "step"], &["y"]);
        assert_eq!(model.value("y"), floats(&[3], &[4.0, 2.0, 0.0]));
    }

    #[test]
    fn gather_checks_constant_and_run_time_indices() {
        let model = || TestModel::new(13).input("x", counting(&[5])).node("Gather", &["x", "i"], &["y"]);
        assert_eq!(model().ints("i", &[-1, 2, 0]).value("y"), floats(&[3], &[4.0, 2.0, 0.0]));
        assert_eq!(model().ints("i", &[1, 0, 3]).value("y"), floats(&[3], &[1.0, 0.0, 3.0]));
        model().ints("i", &[5]).refuses("y", "the index 5 is outside");
        model().input("i", tensor(&[], &[5])).refuses("y", &crate::Status::IndexOutOfRange.to_string());
    }
}
