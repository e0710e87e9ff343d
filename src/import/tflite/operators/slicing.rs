//! Operators that read or replace a box of a tensor.

use super::prelude::*;
use crate::Status;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("DYNAMIC_UPDATE_SLICE", 6, dynamic_update_slice),
    Operator::new("SLICE", 8, slice).complex(),
    Operator::new("STRIDED_SLICE", 8, strided_slice).complex(),
];

/// One entry of an input that is a vector of integers, as an `i64` scalar.
fn entry(b: &Builder, n: &Node, input: usize, position: usize) -> Result<Value> {
    let vector = n.input(input)?;
    ensure!(b.element(vector).is_integer(), "positions must be integers, not {}", b.ty(vector));
    b.cast(b.reshape(b.slice(vector, 0, position..position + 1)?, &[])?, ElementType::I64)
}

/// A start that would leave the update outside is moved until it fits.
fn dynamic_update_slice(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let update = n.input(1)?;
    let room = b.shape(x);
    let shape = b.shape(update);
    let why = || format!("the update {} does not fit {}", b.ty(update), b.ty(x));
    ensure!(room.len() == shape.len(), "{}", why());
    shape.iter().zip(&room).try_for_each(|(extent, room)| b.require(extent, room, why))?;
    if room == shape {
        return Ok(update);
    }
    let coordinate =
        |axis: usize| b.add(b.iota(&shape, axis)?, b.clamp(entry(b, n, 2, axis)?, 0, &room[axis] - &shape[axis])?);
    b.scatter(None, x, update, &(0..shape.len()).map(coordinate).collect::<Result<Vec<_>>>()?)
}

fn slice(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let sizes = b.ty(n.input(2)?);
    ensure!(sizes.count() == b.rank(x), "{sizes} is not one size for each axis of {}", b.ty(x));
    (0..b.rank(x)).try_fold(x, |x, axis| {
        let extent = b.extent(x, axis)?;
        let size_of = |value: Value| n.known_size(value)?.map_or_else(|| n.size_within(value, extent.most() + 2), Ok);
        let start = entry(b, n, 1, axis)?;
        let size = size_of(entry(b, n, 2, axis)?)?;
        let is_read = size.least() >= 0 && n.known_size(start)?.is_none();
        let first = if is_read { 0.into() } else { size_of(start)? };
        let count = (-&size).select(&extent - &first, &size);
        let why = || {
            format!(
                "axis {axis} has {extent} entries, so not {} from {first}",
                if size.least() < -1 { &size } else { &count }
            )
        };
        for (least, most) in
            [((-1).into(), &size), (0.into(), &first), (first.clone(), &extent), (&first + &count, &extent)]
        {
            b.require(least, most, why)?;
        }
        if !is_read {
            return b.strided_slice(x, axis, first, 1, count.positive());
        }
        let start = b.check(b.equal(b.clamp(start, 0, extent - &size)?, start)?, Status::IndexOutOfRange, start)?;
        b.take(x, axis, b.add(b.iota([size], 0)?, start)?)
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
            let limit = 2 * b.extent(x, axis)?.most() + 2;
            let bound = |input: usize| n.size_within(entry(b, n, input, position)?, limit);
            let start = (!has(open_start)).then(|| bound(1)).transpose()?;
            let end = (!has(open_end)).then(|| bound(2)).transpose()?;
            range(b, x, axis, Subscript { start, end, stride, is_end_relative: n.flag(5)? })?
        };
        axis += 1;
    }
    Ok(x)
}

fn pick(b: &Builder, n: &Node, x: Value, axis: usize, index: Value) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    let Some(index) = n.known_size(index)? else { return b.take(x, axis, b.checked_index(index, extent)?) };
    let why = || format!("axis {axis} of {} has no entry {index}", b.ty(x));
    b.require(-&extent, &index, why)?;
    b.require(&index + 1, &extent, why)?;
    b.squeeze(b.strided_slice(x, axis, from_start(&index, &extent), 1, 1)?, axis)
}

/// A position, of which a negative one counts from the end.
fn from_start(position: &Size, extent: &Size) -> Size {
    (-position).select(position + extent, position)
}

/// `start:end:stride`
struct Subscript {
    start: Option<Size>,
    end: Option<Size>,
    stride: i64,
    /// Whether `end` counts from the start.
    is_end_relative: bool,
}

fn range(b: &Builder, x: Value, axis: usize, subscript: Subscript) -> Result<Value> {
    let Subscript { start, end, stride, is_end_relative } = subscript;
    let extent = b.extent(x, axis)?;
    let stride = stride.clamp(-extent.most() - 1, extent.most() + 1);
    let [low, high] = if stride > 0 { [0.into(), extent.clone()] } else { [(-1).into(), &extent - 1] };
    let (first, last) = if stride > 0 { (&low, &high) } else { (&high, &low) };
    let place = |at: Size| from_start(&at, &extent).clamp(&low, &high);
    let start = start.map_or(first.clone(), place);
    let end = end.map_or(last.clone(), |end| place(if is_end_relative { end + &start } else { end }));
    let count = ((end - &start) * stride.signum()).positive().div_ceil(stride.abs());
    b.strided_slice(x, axis, start.positive(), stride, b.shortened(count)?)
}
