//! Rules for operators that pick or replace entries.
//!
//! An index into a bounded axis counts from, and is checked against, the count. The padding of a list of indices is
//! never checked.

use super::padded::agreed;
use super::site::{Site, refuse, refuse_two_axes};
use super::sizes::{self, Size};
use crate::Status;
use crate::graph::{Builder, Result, ScalarOp, Value, bail, ensure};
use crate::import::onnx::numbers::axes;
use crate::import::onnx::scope::{Binding, Bounded};
use crate::tensor::ElementType::I64;
use crate::tensor::Tensor;

/// The extent of the first input along `axis`, without its padding.
fn extent(site: &Site, axis: usize) -> Result<Value> {
    match site.bounded(0)? {
        Some(x) if x.axis == axis => Ok(x.count),
        _ => site.b.scalar(I64, site.b.extent(site.padded(0)?, axis)? as i64),
    }
}

/// The extents of the first input along `width` axes from `start`, as a vector.
fn extents(site: &Site, start: usize, width: usize) -> Result<Value> {
    ensure!(width > 0, "its indices name no axis");
    let each = (start..start.saturating_add(width)).map(|axis| site.b.reshape(extent(site, axis)?, &[1]));
    site.b.concat(&each.collect::<Result<Vec<_>>>()?, 0)
}

/// The second input as indices from 0 that are below `extents`, with 0 as their padding.
fn resolved(site: &Site, extents: Value) -> Result<Value> {
    let b = site.b;
    let indices = site.padded(1)?;
    ensure!(b.element(indices).is_integer(), "indices must be integers, not {}", b.ty(indices));
    let indices = b.cast(indices, I64)?;
    let mut indices = b.select(b.less(indices, 0)?, b.add(indices, extents)?, indices)?;
    let mut ok = b.and(b.less_equal(0, indices)?, b.less(indices, extents)?)?;
    if let Some(list) = site.bounded(1)? {
        ok = b.or(ok, b.unary(ScalarOp::Not, list.mask(b)?)?)?;
        indices = b.select(list.mask(b)?, indices, 0)?;
    }
    b.check(ok, Status::IndexOutOfRange, indices)
}

/// The result of a gather, where the bounded axis of the data or of the indices has moved to `axis`.
fn gathered(site: &Site, indices: Value, bounds: [Option<Bounded>; 2]) -> Result<Vec<Binding>> {
    let y = site.tensor(&[(0, site.padded(0)?), (1, indices)])?;
    match bounds {
        [Some(_), Some(_)] => refuse_two_axes(),
        [Some(bound), None] | [None, Some(bound)] => Ok(vec![bound.with(y)]),
        [None, None] => Ok(vec![y.into()]),
    }
}

pub(super) fn gather(site: &Site) -> Result<Vec<Binding>> {
    let data = site.bounded(0)?;
    let axis = site.n.axis(site.padded(0)?, 0)?;
    let added = site.b.rank(site.padded(1)?);
    let list = site.bounded(1)?.map(|list| list.along(axis + list.axis));
    let kept = data.filter(|x| x.axis != axis).map(|x| if x.axis < axis { x } else { x.along(x.axis + added - 1) });
    // Constant indices into another axis stay constant, so that they can become a view.
    let indices = if kept.is_some() { site.padded(1)? } else { resolved(site, extent(site, axis)?)? };
    gathered(site, indices, [kept, list])
}

pub(super) fn gather_elements(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let axis = site.n.axis(site.padded(0)?, 0)?;
    let list = site.bounded(1)?;
    let mut indices = resolved(site, extent(site, axis)?)?;
    match (site.bounded(0)?.filter(|x| x.axis != axis), list) {
        (None, _) => {}
        (Some(x), Some(list)) if x.axis == list.axis => {
            indices = b.check(b.less_equal(list.count, x.count)?, Status::IndexOutOfRange, indices)?;
        }
        (Some(x), _) => return refuse("pair a fixed size with", x),
    }
    gathered(site, indices, [None, list])
}

pub(super) fn gather_nd(site: &Site) -> Result<Vec<Binding>> {
    let batch = site.n.attribute_or("batch_dims", 0usize)?;
    let (rows, width) = tuples(site)?;
    let data = site.bounded(0)?;
    let list = site.bounded(1)?;
    if let Some(&x) = [data, list].iter().flatten().find(|x| x.axis < batch) {
        return refuse("take batches along", x);
    }
    let indices = resolved(site, extents(site, batch, width)?)?;
    let kept = data.filter(|x| x.axis >= batch + width).map(|x| x.along(x.axis - batch - width + rows));
    gathered(site, indices, [kept, list])
}

/// The number of axes over which the second input lists tuples of indices, and the length of a tuple.
fn tuples(site: &Site) -> Result<(usize, usize)> {
    let shape = site.b.shape(site.padded(1)?);
    let Some((&width, rows)) = shape.split_last() else { bail!("its indices must not be a scalar") };
    match site.bounded(1)? {
        Some(list) if list.axis == rows.len() => refuse("read a tuple of indices along", list),
        _ => Ok((rows.len(), width)),
    }
}

pub(super) fn scatter_elements(site: &Site) -> Result<Vec<Binding>> {
    let axis = site.n.axis(site.padded(0)?, 0)?;
    scatter(site, axis..axis + 1, resolved(site, extent(site, axis)?)?, |room| site.b.scalar(I64, room))
}

pub(super) fn scatter_nd(site: &Site) -> Result<Vec<Binding>> {
    let (_, width) = tuples(site)?;
    let spare = |room| site.b.pad(site.b.constant(Tensor::vector(&[room]))?, &[[0, width as i64 - 1]], 0);
    scatter(site, 0..width, resolved(site, extents(site, 0, width)?)?, spare)
}

/// Scatters at `indices` into the axes `indexed`. The first of them gets one more entry, which takes the updates that
/// are padding. `spare` gives its index from its position.
fn scatter(
    site: &Site,
    indexed: std::ops::Range<usize>,
    indices: Value,
    spare: impl FnOnce(i64) -> Result<Value>,
) -> Result<Vec<Binding>> {
    let b = site.b;
    let data = site.bounded(0)?;
    let x = site.padded(0)?;
    let axis = indexed.start;
    if let Some(x) = data.filter(|x| !indexed.contains(&x.axis)) {
        return refuse("scatter whole slices along", x);
    }
    let y = match (site.bounded(1)?, site.bounded(2)?) {
        (Some(list), Some(updates)) if list.axis == updates.axis => {
            let room = b.extent(x, axis)?;
            let count = agreed(b, list.count, updates.count)?;
            let indices = b.select(list.counting(count).mask(b)?, indices, spare(room as i64)?)?;
            let longer = Bounded { padded: x, axis, count }.resized(b, room + 1)?;
            let y = site.tensor(&[(0, longer), (1, indices), (2, updates.resized(b, list.room(b))?)])?;
            b.slice(y, axis, 0..room)?
        }
        (Some(list), _) => return refuse("pair a fixed size with", list),
        (None, Some(updates)) => site.tensor(&[(0, x), (1, indices), (2, fixed_updates(site, updates)?)])?,
        (None, None) => site.tensor(&[(0, x), (1, indices)])?,
    };
    Ok(vec![data.map_or(y.into(), |x| x.with(y))])
}

/// The updates for indices of a fixed shape, which leave only one count valid.
fn fixed_updates(site: &Site, updates: Bounded) -> Result<Value> {
    let b = site.b;
    let mut shape = b.shape(site.padded(1)?);
    if site.proto.op_type == "ScatterND" {
        let width = shape.pop().unwrap_or(0);
        shape.extend(b.shape(site.padded(0)?).into_iter().skip(width));
    }
    let Some(&extent) = shape.get(updates.axis) else { bail!("its updates have more axes than its indices call for") };
    updates.fixed(b, extent)
}

pub(super) fn slice(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let n = &site.n;
    let x = site.padded(0)?;
    let starts = n.moved_ints("starts", 10, 1)?.unwrap_or_default();
    let listed = n.moved_ints("axes", 10, 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let mut replaced = vec![(0, x)];
    let ends = match n.opset {
        ..10 => n.attribute::<Vec<i64>>("ends")?.into_iter().map(Size::Known).collect(),
        _ => {
            let ends = sizes::listed(site, 2)?;
            // A negative end counts from the back, so it may take more than any positive one.
            let furthest = |end: &Size| if let Size::Open { least: ..0, .. } = end { i64::MAX } else { end.most() };
            replaced.push((2, b.constant(Tensor::vector(&ends.iter().map(furthest).collect::<Vec<_>>()))?));
            ends
        }
    };
    // The operator makes sure that the lists are equally long.
    let y = site.tensor(&replaced)?;
    let steps = n.optional_ints(4)?;
    let mut result = site.bounded(0)?;
    for (i, axis) in axes(&listed, b.rank(x))?.into_iter().enumerate() {
        let is_open = matches!(ends[i], Size::Open { .. });
        if !is_open && result.is_none_or(|result| result.axis != axis) {
            continue;
        }
        if result.is_some_and(|result| result.axis != axis) {
            return refuse_two_axes();
        }
        let whole = Bounded { padded: y, axis, count: extent(site, axis)? };
        let step = steps.as_ref().map_or(1, |steps| steps[i]);
        if starts[i] < 0 || step < 0 {
            return refuse("start from the end of, or step backwards along,", whole);
        }
        result = Some(whole.counting(sliced_count(b, whole.count, starts[i], ends[i].value(site)?, step)?));
    }
    Ok(vec![result.map_or(y.into(), |result| result.with(y))])
}

/// How many of `count` entries a slice takes, whose `start` is not negative and whose `step` is positive.
fn sliced_count(b: &Builder, count: Value, start: i64, end: Value, step: i64) -> Result<Value> {
    let end = b.select(b.less(end, 0)?, b.add(end, count)?, b.min(end, count)?)?;
    let span = b.sub(b.max(end, start)?, start)?;
    b.select(b.less(0, span)?, b.add(b.div(b.sub(span, 1)?, step)?, 1)?, 0)
}
