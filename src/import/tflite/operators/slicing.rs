//! Operators that read or replace a box of a tensor.

use super::prelude::*;
use crate::Status;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("DYNAMIC_UPDATE_SLICE", 6, dynamic_update_slice),
    Operator::new("SLICE", 8, slice),
    Operator::new("STRIDED_SLICE", 8, strided_slice),
];

/// One entry of an input that is a vector of integers, as an `i64` scalar.
fn entry(b: &Builder, n: &Node, input: usize, position: usize) -> Result<Value> {
    let vector = n.input(input)?;
    ensure!(b.element(vector).is_integer(), "positions must be integers, not {}", b.ty(vector));
    b.cast(b.reshape(b.slice(vector, 0, position..position + 1)?, &[])?, ElementType::I64)
}

/// The value of an integer scalar, unless it is only known at run time.
fn known(n: &Node, number: Value) -> Result<Option<i64>> {
    Ok(n.importer.fold(number)?.map(|tensor| tensor.reader()(0).to_i64()))
}

/// A start that would leave the update outside is moved until it fits.
fn dynamic_update_slice(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let update = n.input(1)?;
    let room = b.shape(x);
    let shape = b.shape(update);
    let fits = room.len() == shape.len() && room.iter().zip(&shape).all(|(room, extent)| extent <= room);
    ensure!(fits, "the update {} does not fit {}", b.ty(update), b.ty(x));
    if room == shape {
        return Ok(update);
    }
    let coordinate = |axis: usize| {
        b.add(b.iota(&shape, axis)?, b.clamp(entry(b, n, 2, axis)?, 0, (room[axis] - shape[axis]) as i64)?)
    };
    b.scatter(None, x, update, &(0..shape.len()).map(coordinate).collect::<Result<Vec<_>>>()?)
}

fn slice(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let sizes = n.ints(2)?;
    ensure!(sizes.len() == b.rank(x), "{sizes:?} is not one size for each axis of {}", b.ty(x));
    sizes.into_iter().enumerate().try_fold(x, |x, (axis, size)| {
        let extent = b.shape(x)[axis] as i64;
        let start = entry(b, n, 1, axis)?;
        let first = if size == -1 { n.ints(1)?.get(axis).copied() } else { known(n, start)? };
        let least = first.unwrap_or(0);
        let size = if size == -1 { extent.saturating_sub(least) } else { size };
        let fits = (0..=extent).contains(&least) && (0..=extent - least).contains(&size);
        ensure!(fits, "axis {axis} has {extent} entries, so not {size} from {least}");
        if first.is_some() {
            return b.slice(x, axis, least as usize..(least + size) as usize);
        }
        let start = b.check(b.equal(b.clamp(start, 0, extent - size)?, start)?, Status::IndexOutOfRange, start)?;
        b.take(x, axis, b.add(b.iota(&[size as usize], 0)?, start)?)
    })
}

/// Indexing as in NumPy. Each position of the three vectors is one subscript, and each mask has a bit for it.
fn strided_slice(b: &Builder, n: &Node) -> Result<Value> {
    let mut x = n.input(0)?;
    let strides = n.ints(3)?;
    let count = strides.len();
    let rank = b.rank(x);
    ensure!(count < 32, "it has {count} subscripts, which is more than its masks have bits");
    let mask = |slot| Ok::<_, crate::graph::GraphError>(n.option(slot, 0i32)? as u32 & ((1 << count) - 1));
    let open_start = mask(0)?;
    let open_end = mask(1)?;
    let ellipsis = mask(2)?;
    let new_axis = mask(3)?;
    let shrink = mask(4)?;
    let named = count - (ellipsis | new_axis).count_ones() as usize;
    ensure!(named <= rank && ellipsis.count_ones() <= 1, "its subscripts do not fit {}", b.ty(x));
    let mut axis = 0;
    for (position, stride) in strides.into_iter().enumerate() {
        let has = |mask: u32| mask >> position & 1 == 1;
        if has(ellipsis) {
            axis += rank - named;
            continue;
        }
        ensure!(has(new_axis) || stride != 0, "a stride must not be 0");
        if has(shrink & !new_axis) {
            let index = if has(open_start) { b.scalar(ElementType::I64, 0)? } else { entry(b, n, 1, position)? };
            x = pick(b, n, x, axis, index)?;
            continue;
        }
        x = if has(new_axis) {
            b.unsqueeze(x, axis)?
        } else {
            let start = (!has(open_start)).then(|| bound(b, n, 1, position)).transpose()?;
            let end = (!has(open_end)).then(|| bound(b, n, 2, position)).transpose()?;
            range(b, x, axis, Subscript { start, end, stride, is_end_relative: n.flag(5)? })?
        };
        axis += 1;
    }
    Ok(x)
}

/// An entry that decides a shape.
fn bound(b: &Builder, n: &Node, input: usize, position: usize) -> Result<i64> {
    match known(n, entry(b, n, input, position)?)? {
        Some(bound) => Ok(bound),
        None => Ok(n.ints(input)?[position]),
    }
}

fn pick(b: &Builder, n: &Node, x: Value, axis: usize, index: Value) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    let Some(index) = known(n, index)? else { return b.take(x, axis, b.checked_index(index, extent)?) };
    ensure!((-(extent as i64)..extent as i64).contains(&index), "axis {axis} of {} has no entry {index}", b.ty(x));
    let index = index.rem_euclid(extent as i64) as usize;
    b.squeeze(b.slice(x, axis, index..index + 1)?, axis)
}

/// `start:end:stride`
struct Subscript {
    start: Option<i64>,
    end: Option<i64>,
    stride: i64,
    /// Whether `end` counts from the start.
    is_end_relative: bool,
}

fn range(b: &Builder, x: Value, axis: usize, subscript: Subscript) -> Result<Value> {
    let Subscript { start, end, stride, is_end_relative } = subscript;
    let extent = b.extent(x, axis)? as i64;
    let stride = stride.clamp(-extent - 1, extent + 1);
    let (first, last) = if stride > 0 { (0, extent) } else { (extent - 1, -1) };
    let place = |at: i64| (if at < 0 { at + extent } else { at }).clamp(first.min(last), first.max(last));
    let start = start.map_or(first, place);
    let end = end.map_or(last, |end| place(if is_end_relative { end.saturating_add(start) } else { end }));
    let count = (((end - start) * stride.signum()).max(0) as usize).div_ceil(stride.unsigned_abs() as usize);
    b.strided_slice(x, axis, start.max(0) as usize, stride, count)
}
