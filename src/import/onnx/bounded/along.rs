//! Rules for operators that work along axes. Along a bounded one, the padding is given a value that has no effect.

use super::padded::agreed;
use super::site::{Site, refuse, refuse_two_axes};
use super::sizes::{self, Size};
use crate::Status;
use crate::graph::{ReduceOp, Result, ScalarOp, bail, ensure};
use crate::import::onnx::numbers::{axes, axis};
use crate::import::onnx::scope::{Binding, Bounded};
use crate::tensor::{ElementType, Scalar};

pub(super) fn split(site: &Site) -> Result<Vec<Binding>> {
    let x = site.data()?;
    if site.n.axis(x.padded, 0)? == x.axis { refuse("split", x) } else { site.carry(x, x.axis) }
}

pub(super) fn softmax(site: &Site) -> Result<Vec<Binding>> {
    let x = site.data()?;
    let is_flattened = site.n.opset < 13;
    let axis = site.n.axis(x.padded, if is_flattened { 1 } else { -1 })?;
    let is_crossed = x.axis == axis || (is_flattened && x.axis > axis);
    let padded = if is_crossed { x.filled(site.b, f32::NEG_INFINITY)? } else { x.padded };
    site.carry(Bounded { padded, ..x }, x.axis)
}

/// The axes that a reduction combines.
fn reduced_axes(site: &Site, rank: usize) -> Result<Vec<usize>> {
    let n = &site.n;
    let listed = n.optional_attribute("axes")?.or(n.optional_ints(1)?).unwrap_or_default();
    let is_all = listed.is_empty() && !n.attribute_or("noop_with_empty_axes", false)?;
    if is_all { Ok((0..rank).collect()) } else { axes(&listed, rank) }
}

/// The results of combining the axes `reduced`, among which the bounded one is not.
fn reduce_others(site: &Site, x: Bounded, reduced: &[usize]) -> Result<Vec<Binding>> {
    let dropped = if site.n.attribute_or("keepdims", true)? { &[] } else { reduced };
    site.carry(x, x.axis - dropped.iter().filter(|&&axis| axis < x.axis).count())
}

/// A reduction on which the identity of `op` has no effect.
fn reduce(site: &Site, op: ReduceOp) -> Result<Vec<Binding>> {
    let b = site.b;
    let x = site.data()?;
    let reduced = reduced_axes(site, b.rank(x.padded))?;
    if !reduced.contains(&x.axis) {
        return reduce_others(site, x, &reduced);
    }
    site.apply(&[(0, x.filled(b, op.identity(b.element(x.padded)))?)])
}

pub(super) fn reduce_sum(site: &Site) -> Result<Vec<Binding>> {
    reduce(site, ReduceOp::Sum)
}

pub(super) fn reduce_product(site: &Site) -> Result<Vec<Binding>> {
    reduce(site, ReduceOp::Product)
}

pub(super) fn reduce_min(site: &Site) -> Result<Vec<Binding>> {
    reduce(site, ReduceOp::Min)
}

pub(super) fn reduce_max(site: &Site) -> Result<Vec<Binding>> {
    reduce(site, ReduceOp::Max)
}

pub(super) fn reduce_mean(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let x = site.data()?;
    let shape = b.shape(x.padded);
    let reduced = reduced_axes(site, b.rank(x.padded))?;
    if !reduced.contains(&x.axis) {
        return reduce_others(site, x, &reduced);
    }
    // The operator would divide by the padded extent, so it only gives the type.
    let ty = b.ty(site.tensor(&[(0, x.padded)])?);
    let terms = b.widen(x.filled(b, 0)?)?;
    let is_narrow = ty.element.is_integer() && ty.element.bits() < 64;
    let sum = b.reduce(ReduceOp::Sum, if is_narrow { b.cast(terms, ElementType::I64)? } else { terms }, &reduced)?;
    let others: usize = reduced.iter().filter(|&&axis| axis != x.axis).map(|&axis| shape[axis]).product();
    let mean = b.div(sum, b.cast(b.mul(x.count, others as i64)?, b.element(sum))?)?;
    Ok(vec![b.reshape(b.narrow(mean, ty.element)?, &ty.shape)?.into()])
}

pub(super) fn arg_extreme(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let x = site.data()?;
    let axis = site.n.axis(x.padded, 0)?;
    if axis != x.axis {
        return reduce_others(site, x, &[axis]);
    }
    // Padding that repeats the last entry can only win where that entry does.
    let last = b.sub(x.count, 1)?;
    let repeated = b.take(x.padded, axis, b.min(b.iota(&[x.room(b)], 0)?, last)?)?;
    let position = b.min(site.tensor(&[(0, repeated)])?, last)?;
    Ok(vec![b.check(b.less_equal(0, last)?, Status::InvalidValue, position)?.into()])
}

pub(super) fn top_k(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let n = &site.n;
    let data = site.bounded(0)?;
    let mut x = site.padded(0)?;
    let axis = n.axis(x, -1)?;
    let asked = if n.opset < 10 { vec![Size::Known(n.attribute("k")?)] } else { sizes::listed(site, 1)? };
    let [k] = asked[..] else { bail!("k must be one number") };
    let open = sizes::open_axis(site, &asked)?;
    let room = b.extent(x, axis)? as i64;
    let mut fits = b.less_equal(k.value(site)?, room)?;
    match data {
        Some(data) if data.axis == axis => {
            // The sort is stable, so padding that ties with an entry stays behind it.
            let last = match (n.attribute_or("largest", true)?, b.element(x)) {
                (true, element) => Scalar::lowest(element),
                (false, element) if element.is_float() => f32::NAN.into(),
                (false, element) => Scalar::highest(element),
            };
            x = data.filled(b, last)?;
            fits = b.less_equal(k.value(site)?, data.count)?;
        }
        Some(_) if open.is_some() => return refuse_two_axes(),
        Some(data) => return site.carry(data, data.axis),
        None => {}
    }
    let x = b.check(fits, Status::InvalidValue, x)?;
    let Some((_, count)) = open else { return site.apply(&[(0, x)]) };
    let count = b.check(fits, Status::InvalidValue, count)?;
    let results = site.tensors(&[(0, x), sizes::worst_case(site, 1, &[Size::Known(k.most().min(room))])?])?;
    Ok(results.into_iter().map(|padded| Binding::Bounded(Bounded { padded, axis, count })).collect())
}

pub(super) fn non_zero(site: &Site) -> Result<Vec<Binding>> {
    site.apply(&[(0, site.data()?.filled(site.b, 0)?)])
}

pub(super) fn compress(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let mut condition = site.bounded(1)?.map_or_else(|| site.n.input(1), |condition| condition.filled(b, false))?;
    if let Some(x) = site.bounded(0)? {
        let shape = b.shape(x.padded);
        let each: usize = match site.n.optional_attribute("axis")? {
            Some(number) if axis(number, shape.len())? == x.axis => 1,
            Some(_) => return refuse_two_axes(),
            None if shape[..x.axis].iter().all(|&extent| extent == 1) => shape[x.axis + 1..].iter().product(),
            None => return refuse("merge the axes before it into", x),
        };
        let is_inside = b.less(b.iota(&b.shape(condition), 0)?, b.mul(x.count, each as i64)?)?;
        let ok = b.or(is_inside, b.unary(ScalarOp::Not, condition)?)?;
        condition = b.check(ok, Status::IndexOutOfRange, condition)?;
    }
    site.apply(&[(0, site.padded(0)?), (1, condition)])
}

pub(super) fn non_max_suppression(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let (boxes, scores) = match (site.bounded(0)?, site.bounded(1)?) {
        (Some(boxes), Some(scores)) if (boxes.axis, scores.axis) == (1, 2) => (boxes, scores),
        _ => bail!("only the number of boxes may depend on the data, and then in both the boxes and the scores"),
    };
    ensure!(b.element(scores.padded).is_float(), "its scores must be floats");
    let count = agreed(b, scores.count, boxes.count)?;
    // A box whose score is NaN is never selected.
    let filled = scores.counting(count).filled(b, f32::NAN)?;
    site.apply(&[(0, boxes.resized(b, scores.room(b))?), (1, filled)])
}
