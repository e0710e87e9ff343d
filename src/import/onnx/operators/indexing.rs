//! Operators that pick entries of a tensor.

use super::checked::as_extent;
use super::prelude::*;
use crate::Status;
use crate::tensor::Scalar;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Gather", 1, gather).strings(),
    Operator::new("Slice", 1, slice).strings(),
    Operator::multiple("Split", 2, split),
];

/// The most constant indices that are worth looking at during import.
const MAX_INSPECTED_INDICES: usize = 1 << 16;

fn gather(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let indices = n.input(1)?;
    let shape = b.shape(x);
    let listed = b.ty(indices);
    let axis = n.axis(x, 0)?;
    let extent = &shape[axis];
    let checked = || b.take(x, axis, b.checked_index(indices, extent)?);
    let viewed = |start: Size, step: i64| {
        let entries = b.strided_slice(x, axis, start, step, listed.count())?;
        b.reshape(entries, [&shape[..axis], &listed.shape, &shape[axis + 1..]].concat())
    };
    let require_inside = |index: &Size| {
        let why = || format!("the index {index} is outside axis {axis} of {}", b.ty(x));
        b.require_with(Status::IndexOutOfRange, index + 1, extent, why)?;
        b.require_with(Status::IndexOutOfRange, -index, extent, why)
    };
    if !listed.element.is_integer() || listed.most_elements() > MAX_INSPECTED_INDICES {
        return checked();
    }
    let Some(known) = n.fold(indices)? else {
        return match n.known_sizes(indices)?.as_deref() {
            Some([index]) => require_inside(index).and_then(|()| viewed(from_start(index, extent), 1)),
            _ => checked(),
        };
    };
    b.budget.spend_on_node(known.len() / 8)?;
    let mut positions: Vec<i64> = known.scalars().map(Scalar::to_i64).collect();
    let ends = [positions.iter().min(), positions.iter().max()].map(|end| end.copied());
    ends.into_iter().flatten().try_for_each(|index| require_inside(&index.into()))?;
    if let Some(extent) = extent.number() {
        positions.iter_mut().for_each(|index| *index = index.rem_euclid(extent));
    }
    let from_end = positions.iter().filter(|&&position| position < 0).count();
    match progression(&positions) {
        Some((start, step)) if from_end == 0 || from_end == positions.len() => {
            viewed(from_start(&start.into(), extent), step)
        }
        _ if from_end == 0 => b.take(x, axis, b.constant(Tensor::new(known.shape(), &positions)?)?),
        _ => checked(),
    }
}

/// A position on an axis of this extent, where a negative one counts from the end.
fn from_start(position: &Size, extent: &Size) -> Size {
    position + (-position).indicator() * extent
}

/// The start and the step, if `numbers` are evenly spaced.
fn progression(numbers: &[i64]) -> Option<(i64, i64)> {
    let start = numbers.first().copied().unwrap_or(0);
    let step = numbers.get(1).map_or(1, |second| second - start);
    numbers.windows(2).all(|pair| pair[1] - pair[0] == step).then_some((start, step))
}

fn slice(b: &Builder, n: &Node) -> Result<Value> {
    let mut x = n.input(0)?;
    let longest = b.shape(x).iter().map(Size::most).max().unwrap_or(0);
    let bounds = |name: &str, index: usize| match n.opset {
        ..10 => Ok(n.optional_attribute::<Vec<i64>>(name)?.map(|bounds| bounds.into_iter().map(Size::from).collect())),
        10.. => n.has_input(index).then(|| n.sizes_within(index, -longest - 1, longest)).transpose(),
    };
    let (Some(starts), Some(ends)) = (bounds("starts", 1)?, bounds("ends", 2)?) else {
        bail!("its starts or its ends are missing");
    };
    let count = starts.len();
    let axes = axes(&n.moved_ints("axes", 10, 3)?.unwrap_or_else(|| (0..count as i64).collect()), b.rank(x))?;
    let steps = n.optional_ints(4)?.unwrap_or_else(|| vec![1; count]);
    ensure!([ends.len(), axes.len(), steps.len()] == [count; 3], "its starts, ends, axes and steps differ in length");
    for (i, (axis, step)) in axes.into_iter().zip(steps).enumerate() {
        ensure!(step != 0, "a step must not be 0");
        let extent = b.extent(x, axis)?;
        let room = extent.most();
        let step = step.clamp(-room - 1, room + 1);
        let [start, end] = [&starts[i], &ends[i]].map(|bound| from_start(&bound.clamp(-room - 1, room), &extent));
        // A bound that leaves the axis on the side where the slice is empty can stay, which keeps the sizes simple.
        let (mut start, span) = match step {
            1.. => (start.positive(), end.min(&extent) - start.positive()),
            _ => {
                let start = start.positive().min(&extent - 1);
                (start.clone(), start - end.max(-1))
            }
        };
        let mut entries = span.positive().div_ceil(step.abs());
        if entries.is_open()
            && let Some(widest) = decided_width(b, n, i, step)?
        {
            entries = n.count(b.size_value(&entries)?, entries.room().min(extent.room()).min(widest))?;
            if start.is_open() {
                start = b.define_size(b.size_value(start.clamp(0, room))?, 0..=room)?;
            }
        }
        x = b.strided_slice(x, axis, b.shortened(start)?, step, as_extent(b, &entries, room)?)?;
    }
    Ok(x)
}

/// If the data decides the bounds at this `position` of a Slice's lists: the most entries that lie between them.
fn decided_width(b: &Builder, n: &Node, position: usize, step: i64) -> Result<Option<usize>> {
    if n.opset < 10 {
        return Ok(None);
    }
    let bound = |index: usize| {
        let list = b.cast(n.input(index)?, ElementType::I64)?;
        b.slice(b.reshape(list, [b.ty(list).count()])?, 0, position..position + 1)
    };
    let [start, end] = [bound(1)?, bound(2)?];
    if n.known_size(start)?.is_some() && n.known_size(end)?.is_some() {
        return Ok(None);
    }
    let width = n.known_size(b.sub(end, start)?)?.filter(|width| step > 0 && width.least() >= 0);
    Ok(Some(width.map_or(usize::MAX, |width| width.div_ceil(step).room())))
}

fn split(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    let extent = b.extent(x, axis)?;
    let count = n.output_count();
    let stated = n.attribute_or("num_outputs", count)?;
    ensure!(stated == count, "num_outputs is {stated}, but the node has {count} outputs");
    let mut parts = match n.opset {
        ..13 => sizes(&n.attribute_or::<Vec<i64>>("split", Vec::new())?)?.into_iter().map(Size::from).collect(),
        13.. if n.has_input(1) => n.sizes_up_to(1, &extent)?,
        13.. => Vec::new(),
    };
    if parts.is_empty() && n.opset >= 18 {
        let part = extent.div_ceil(count);
        parts = (0..count).map(|i| (&extent - &part * i).clamp(0, &part)).collect();
    } else if parts.is_empty() {
        let part = extent.quotient(count);
        b.agree(&part * count, &extent, || format!("cannot split {extent} into {count} equal parts"))?;
        parts = vec![part; count];
    }
    ensure!(parts.len() == count, "cannot split {extent} into {count} parts of {parts:?}");
    cut(b, x, axis, &parts)
}

/// `x` in `parts` of these lengths along `axis`.
pub(super) fn cut(b: &Builder, x: Value, axis: usize, parts: &[Size]) -> Result<Vec<Value>> {
    let extent = b.extent(x, axis)?;
    let why = || format!("cannot split {extent} into {} parts of {parts:?}", parts.len());
    b.agree(parts.iter().sum::<Size>(), &extent, why)?;
    let mut start = Size::default();
    let next = |part: &Size| {
        let end = b.shortened(&start + part)?;
        b.strided_slice(x, axis, std::mem::replace(&mut start, end), 1, as_extent(b, part, extent.most())?)
    };
    parts.iter().map(next).collect()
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
