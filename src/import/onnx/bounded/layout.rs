//! Rules for operators that keep each entry of a bounded axis apart from the others.

use super::padded::{agreed, is_multiple};
use super::site::{Site, refuse, refuse_two_axes};
use super::sizes::{self, Size};
use crate::graph::{Result, Value, bail, ensure};
use crate::import::onnx::numbers::{axes, axis};
use crate::import::onnx::scope::{Binding, Bounded};
use crate::tensor::ElementType;

pub(super) fn elementwise(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let (x, replaced) = aligned_inputs(site)?;
    let from_end = b.rank(x.padded) - x.axis;
    for index in site.inputs().filter(|index| replaced.iter().all(|(other, _)| other != index)) {
        let ty = b.ty(site.n.input(index)?);
        if ty.rank() >= from_end && ty.shape[ty.rank() - from_end] != 1 {
            return refuse(&format!("pair the fixed size of {ty} with"), x);
        }
    }
    let y = site.tensor(&replaced)?;
    let Some(axis) = b.rank(y).checked_sub(from_end) else { return refuse("take a bound from", x) };
    Ok(vec![x.along(axis).with(y)])
}

/// One of the bounded inputs, and the values for all of them, once they are [aligned](Bounded::align).
fn aligned_inputs(site: &Site) -> Result<(Bounded, Vec<(usize, Value)>)> {
    let mut indices = Vec::new();
    let mut parts = Vec::new();
    for index in site.inputs() {
        if let Some(part) = site.bounded(index)? {
            indices.push(index);
            parts.push(part);
        }
    }
    Bounded::align(site.b, &mut parts)?;
    Ok((parts[0], indices.into_iter().zip(parts.iter().map(|part| part.padded)).collect()))
}

pub(super) fn cast_like(site: &Site) -> Result<Vec<Binding>> {
    let y = site.tensor(&[(0, site.padded(0)?), (1, site.padded(1)?)])?;
    Ok(vec![site.bounded(0)?.map_or(y.into(), |x| x.with(y))])
}

pub(super) fn expand(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let mut sizes = sizes::listed(site, 1)?;
    let mut x = site.padded(0)?;
    let mut bound = site.bounded(0)?;
    let rank = b.rank(x).max(sizes.len());
    let x_shift = rank - b.rank(x);
    let sizes_shift = rank - sizes.len();
    match (bound, sizes::open_axis(site, &sizes)?) {
        (Some(data), Some((open, _))) if data.axis + x_shift != open + sizes_shift => return refuse_two_axes(),
        (Some(data), Some((open, count))) => {
            sizes[open] = Size::Known(1);
            bound = Some(data.along(data.axis + x_shift).counting(agreed(b, data.count, count)?));
        }
        (Some(data), None) => match (data.axis + x_shift).checked_sub(sizes_shift).map(|axis| sizes[axis].most()) {
            Some(extent @ (0 | 2..)) => (x, bound) = (data.fixed(b, extent as usize)?, None),
            _ => bound = Some(data.along(data.axis + x_shift)),
        },
        (None, Some((open, count))) => {
            let axis = open + sizes_shift;
            let is_repeated = axis.checked_sub(x_shift).is_none_or(|axis| b.shape(x)[axis] == 1);
            ensure!(is_repeated, "it cannot expand the fixed size of {} to one that depends on the data", b.ty(x));
            bound = Some(Bounded { padded: x, axis, count });
        }
        (None, None) => {}
    }
    let y = site.tensor(&[(0, x), sizes::worst_case(site, 1, &sizes)?])?;
    Ok(vec![bound.map_or(y.into(), |bound| bound.with(y))])
}

pub(super) fn transpose(site: &Site) -> Result<Vec<Binding>> {
    let x = site.data()?;
    let order = site.n.attribute_or::<Vec<usize>>("perm", (0..site.b.rank(x.padded)).rev().collect())?;
    site.carry(x, order.iter().take_while(|&&axis| axis != x.axis).count())
}

pub(super) fn squeeze(site: &Site) -> Result<Vec<Binding>> {
    let x = site.data()?;
    let Some(listed) = site.n.moved_ints("axes", 13, 1)?.filter(|listed| !listed.is_empty()) else {
        return refuse("tell, without a list of axes, whether to remove", x);
    };
    let removed = axes(&listed, site.b.rank(x.padded))?;
    if removed.contains(&x.axis) {
        return site.apply(&[(0, x.fixed(site.b, 1)?)]);
    }
    site.carry(x, x.axis - removed.iter().filter(|&&axis| axis < x.axis).count())
}

pub(super) fn unsqueeze(site: &Site) -> Result<Vec<Binding>> {
    let x = site.data()?;
    let listed = site.n.moved_ints("axes", 13, 1)?.unwrap_or_default();
    let mut added = axes(&listed, site.b.rank(x.padded) + listed.len())?;
    added.sort_unstable();
    site.carry(x, added.into_iter().fold(x.axis, |axis, added| axis + usize::from(added <= axis)))
}

pub(super) fn flatten(site: &Site) -> Result<Vec<Binding>> {
    let x = site.data()?;
    let at = site.n.attribute_or("axis", 1i64)?;
    let y = site.tensor(&[(0, x.padded)])?;
    let at = if at < 0 { at + site.b.rank(x.padded) as i64 } else { at };
    Ok(vec![Binding::Bounded(regrouped(site, x, y, usize::from(x.axis as i64 >= at))?)])
}

pub(super) fn reshape(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let x = site.data()?;
    let mut sizes = sizes::listed(site, 1)?;
    let open = sizes::open_axis(site, &sizes)?;
    let inferred = sizes.iter().position(|size| matches!(size, Size::Known(-1)));
    let is_copied = matches!(sizes.get(x.axis), Some(Size::Known(0))) && !site.n.attribute_or("allowzero", false)?;
    let axis = match (open, inferred) {
        (Some(_), _) if is_copied => return refuse_two_axes(),
        (Some((axis, _)), _) => axis,
        _ if is_copied => x.axis,
        (None, Some(axis)) => axis,
        (None, None) => return reshape_to_fixed(site, x, &sizes),
    };
    if open.is_some() && inferred.is_none() {
        sizes[axis] = Size::Known(-1);
    }
    let y = regrouped(site, x, site.tensor(&[(0, x.padded), sizes::worst_case(site, 1, &sizes)?])?, axis)?;
    let count = open.map_or(Ok(y.count), |(_, stated)| agreed(b, y.count, stated))?;
    Ok(vec![Binding::Bounded(y.counting(count))])
}

/// A target of known sizes leaves one count that is valid.
fn reshape_to_fixed(site: &Site, x: Bounded, sizes: &[Size]) -> Result<Vec<Binding>> {
    let elements = sizes.iter().try_fold(1usize, |total, size| total.checked_mul(size.most().try_into().ok()?));
    let each = site.b.ty(x.padded).len().checked_div(x.room(site.b));
    match elements.filter(|&elements| elements > 0).zip(each).and_then(|(elements, each)| elements.checked_div(each)) {
        Some(extent) => site.apply(&[(0, x.fixed(site.b, extent)?), sizes::worst_case(site, 1, sizes)?]),
        None => refuse("find a place in the new shape for", x),
    }
}

/// `y`, which is `x` under another shape, as bounded along `axis`.
fn regrouped(site: &Site, x: Bounded, y: Value, axis: usize) -> Result<Bounded> {
    let b = site.b;
    let around =
        |shape: Vec<usize>, axis: usize| [&shape[..axis], &shape[axis + 1..]].map(|part| part.iter().product());
    let [before, after]: [usize; 2] = around(b.shape(x.padded), x.axis);
    let [new_before, new_after]: [usize; 2] = around(b.shape(y), axis);
    let y = Bounded { padded: y, axis, count: x.count };
    if before != new_before {
        return refuse("merge the axes before it into", x);
    }
    if after == new_after {
        return Ok(y);
    }
    let elements = b.mul(x.count, after as i64)?;
    y.counting(b.div(elements, new_after as i64)?).checked(b, is_multiple(b, elements, new_after)?)
}

pub(super) fn concat(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let axis = axis(site.n.attribute("axis")?, b.rank(site.padded(0)?))?;
    let bounds = site.inputs().map(|index| site.bounded(index)).collect::<Result<Vec<_>>>()?;
    if bounds.iter().flatten().all(|part| part.axis == axis) {
        return join(site, axis);
    }
    let (x, replaced) = aligned_inputs(site)?;
    if replaced.len() < bounds.len() {
        return refuse("pair a fixed size with", x);
    }
    Ok(vec![x.with(site.tensor(&replaced)?)])
}

/// Concatenates along the bounded axis, and closes the gaps that the padding leaves.
fn join(site: &Site, axis: usize) -> Result<Vec<Binding>> {
    let b = site.b;
    let parts = site.inputs().map(|index| Ok((index, site.padded(index)?))).collect::<Result<Vec<_>>>()?;
    let joined = site.tensor(&parts)?;
    let positions = b.iota(&[b.extent(joined, axis)?], 0)?;
    let mut sources = positions;
    let mut count = b.scalar(ElementType::I64, 0)?;
    let mut start = 0;
    for (index, part) in parts {
        sources = b.select(b.less(positions, count)?, sources, b.add(b.sub(positions, count)?, start)?)?;
        let room = b.extent(part, axis)? as i64;
        count = site.bounded(index)?.map_or_else(|| b.add(count, room), |part| b.add(count, part.count))?;
        start += room;
    }
    Ok(vec![Binding::Bounded(Bounded { padded: b.take(joined, axis, sources)?, axis, count })])
}

/// Pads with a constant. The amount after the bounded axis may follow from a count.
pub(super) fn pad(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let n = &site.n;
    let x = site.data()?;
    let rank = b.rank(x.padded);
    let padded_axes = axes(&n.optional_ints(3)?.unwrap_or_else(|| (0..rank as i64).collect()), rank)?;
    let Some(position) = padded_axes.iter().position(|&axis| axis == x.axis) else { return site.carry(x, x.axis) };
    if n.opset < 11 || n.attribute_or("mode", "constant")? != "constant" {
        return refuse("pad, except with a constant and from opset 11,", x);
    }
    let amounts = sizes::listed(site, 1)?;
    ensure!(amounts.len() == 2 * padded_axes.len(), "it needs two amounts for each axis");
    let last = position + padded_axes.len();
    let is_misplaced = |(index, amount): (usize, &Size)| index != last && matches!(amount, Size::Open { .. });
    if amounts.iter().enumerate().any(is_misplaced) {
        bail!("only the amount after axis {} may depend on the data", x.axis);
    }
    let fill = match n.optional_input(2)? {
        Some(fill) => b.reshape(fill, &[])?,
        None => b.scalar(b.element(x.padded), 0)?,
    };
    let padded = site.tensor(&[(0, b.select(x.mask(b)?, x.padded, fill)?), sizes::worst_case(site, 1, &amounts)?])?;
    let count = b.add(b.add(x.count, amounts[position].most())?, amounts[last].value(site)?)?;
    Ok(vec![Binding::Bounded(Bounded { padded, count, ..x }.checked(b, b.less_equal(0, count)?)?)])
}
