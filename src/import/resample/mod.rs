//! Resizing, in terms that belong to no model format.
//!
//! Axes are resized one at a time. What each output entry reads, and with which weight, is kept in small [tables](table).

mod filter;
mod position;
mod table;

pub(super) use filter::{Curve, Filter};
pub(super) use position::{Alignment, Rounding, Scale, Stretch};
pub(super) use table::{Basis, Extents, real, rounded_product};

use self::filter::Tap;
use crate::graph::{Builder, ReduceOp, Result, ScalarOp, Value, ensure};
use crate::size::Size;
use crate::tensor::{ElementType, Scalar, Tensor, TensorType};

/// The most entries in the tables of one axis that are constants, and in one row of any.
const MAX_TABLE: usize = 1 << 24;
const MAX_WIDTH: usize = 1 << 18;
/// Up to this many taps are one formula. More are a reduction, so that the graph stays small.
const MAX_UNROLLED: usize = 4;
/// With fewer channels than this, vectors along them would be mostly empty.
const MIN_CHANNELS: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Method {
    Nearest(Rounding),
    Blend(Filter),
}

/// Resizes `x`. Blended integers are rounded to the nearest, and saturate.
pub(super) fn resize(b: &Builder, x: Value, stretches: &[Stretch], method: Method) -> Result<Value> {
    let input = b.shape(x);
    let mut ty = b.ty(x);
    stretches.iter().for_each(|stretch| ty.shape[stretch.axis] = stretch.extent.clone());
    let zeros = b.full(&ty, 0)?;
    if ty.is_empty() {
        return Ok(zeros);
    }
    for Stretch { axis, extent, .. } in stretches {
        b.require(extent.indicator(), &input[*axis], || {
            format!("cannot resize {}, which has no elements, to {ty}", b.ty(x))
        })?;
    }
    let mut stretches: Vec<Stretch> = stretches.iter().filter(|s| s.changes(&input[s.axis])).cloned().collect();
    // What shrinks goes first, and then the inner axes, whose reads are the slowest, while there are fewest of them.
    stretches.sort_by_key(|s| {
        (s.scale.bounds()[0] > 1.0 || s.extent.room() > input[s.axis].room(), std::cmp::Reverse(s.axis))
    });
    for stretch in &stretches {
        let width = if let Method::Blend(filter) = method { filter.width_at(stretch.scale.bounds()[0]) } else { 1 };
        let entries = width.saturating_mul(stretch.extents(&input[stretch.axis]).rows(stretch.basis()).unwrap_or(0));
        ensure!(entries <= MAX_TABLE && width <= MAX_WIDTH, "axis {} of {ty} is too long to resize", stretch.axis);
        super::common::reserve_table(b, entries, size_of::<Tap>())?;
    }

    let y = match method {
        Method::Nearest(rounding) => stretches.iter().try_fold(x, |x, stretch| nearest(b, x, stretch, rounding))?,
        Method::Blend(_) if stretches.is_empty() => x,
        Method::Blend(filter) => {
            ensure!(ty.element != ElementType::Bool, "cannot interpolate between the elements of {}", b.ty(x));
            let y = blend_all(b, b.cast(x, blending_type(ty.element))?, &stretches, filter)?;
            b.narrow(if ty.element.is_float() { y } else { b.unary(ScalarOp::Round, y)? }, ty.element)?
        }
    };
    stretches.iter().try_fold(y, |y, stretch| fill_outside(b, y, stretch, &input[stretch.axis]))
}

/// The float type in which elements of this type are blended.
pub(super) fn blending_type(element: ElementType) -> ElementType {
    if element.size() < 4 || element == ElementType::F32 { ElementType::F32 } else { ElementType::F64 }
}

fn nearest(b: &Builder, x: Value, stretch: &Stretch, rounding: Rounding) -> Result<Value> {
    stretch.extents(&b.extent(x, stretch.axis)?).pick(b, x, stretch.axis, stretch.basis(), |b, extents, numbers| {
        rounding.apply(b, stretch.positions(b, extents, numbers)?, stretch.scale)
    })
}

/// Works with the channels innermost, as convolutions do. Each tap then reads whole vectors.
fn blend_all(b: &Builder, x: Value, stretches: &[Stretch], filter: Filter) -> Result<Value> {
    let shape = b.shape(x);
    let last = b.rank(x) - 1;
    let is_kept = |axis: usize| stretches.iter().all(|stretch| stretch.axis != axis);
    let channels = if !is_kept(last) && last > 1 && is_kept(1) && shape[1].room() >= MIN_CHANNELS { 1 } else { last };
    let y = stretches.iter().try_fold(b.move_axis(x, channels, last)?, |x, stretch| {
        let axis = stretch.axis - usize::from(stretch.axis > channels);
        blend(b, x, &Stretch { axis, ..stretch.clone() }, filter)
    })?;
    b.move_axis(y, last, channels)
}

fn blend(b: &Builder, x: Value, stretch: &Stretch, filter: Filter) -> Result<Value> {
    let axis = stretch.axis;
    let extents = stretch.extents(&b.extent(x, axis)?);
    let positions = |b: &Builder, numbers| stretch.positions(b, &extents, numbers);
    let Some(rows) = extents.rows(stretch.basis()) else {
        let positions = positions(b, b.iota([stretch.extent.clone()], 0)?)?;
        return blend_open(b, x, axis, filter.taps(b, positions, stretch.scale, &extents.input)?);
    };
    let positions = table::listed(rows, positions, Scalar::to_f64)?;
    blend_fixed(b, x, axis, &extents, &filter.listed(b, &positions, stretch.scale, &extents.input)?)
}

/// Blends by tables that a run computes. A weight of zero is tested for, since it would turn an infinity into NaN.
fn blend_open(b: &Builder, x: Value, axis: usize, [entries, weights]: [Value; 2]) -> Result<Value> {
    let weights = b.cast(weights, b.element(x))?;
    let term = |entries: Value, weights: Value| {
        let weights = b.reshape(weights, [&b.shape(weights)[..], &vec![1.into(); b.rank(x) - axis - 1]].concat())?;
        b.select(b.equal(weights, 0)?, -0.0, b.mul(b.take(x, axis, entries)?, weights)?)
    };
    let Some(width @ ..=MAX_UNROLLED) = b.extent(entries, 1)?.fixed() else {
        return b.reduce(ReduceOp::Sum, term(entries, weights)?, &[axis + 1]);
    };
    let column = |table: Value, tap: usize| b.squeeze(b.slice(table, 1, tap..tap + 1)?, 1);
    let terms = (0..width).map(|tap| term(column(entries, tap)?, column(weights, tap)?));
    sum_in_pairs(b, &terms.collect::<Result<Vec<_>>>()?)
}

/// Blends by constant tables, which hold only those of `all` the taps that have a weight.
fn blend_fixed(b: &Builder, x: Value, axis: usize, extents: &Extents, all: &[Tap]) -> Result<Value> {
    let extent = extents.output.room();
    let rows = || all.chunks(all.len() / extent).map(|row| row.iter().copied().filter(|&(_, weight)| weight != 0.0));
    let width = rows().map(Iterator::count).max().unwrap_or(1);
    // Many taps share one table, and each of a few has its own.
    let count = if width > MAX_UNROLLED { 1 } else { width };
    let size = extent * width / count;
    let mut tables: Vec<_> = (0..count).map(|_| (Vec::with_capacity(size), Vec::with_capacity(size))).collect();
    for (number, tap) in rows().flat_map(|taps| padded(taps.collect(), width)).enumerate() {
        tables[number % count].extend([tap]);
    }
    if width == 1 {
        return extents.pick_listed(b, x, axis, &tables[0].0);
    }
    let shape = if width > MAX_UNROLLED { vec![extent, width] } else { vec![extent] };
    let weighted = |(entries, weights): (Vec<i64>, Vec<f64>)| {
        let taken = b.take(x, axis, b.constant(Tensor::new(&shape[..], &entries)?)?)?;
        let column = [&shape[..], &vec![1; b.rank(x) - axis - 1]].concat();
        b.mul(taken, b.constant(Tensor::from_fn(TensorType::new(b.element(x), column), |i| weights[i].into())?)?)
    };
    let terms = tables.into_iter().map(weighted).collect::<Result<Vec<_>>>()?;

    if width > MAX_UNROLLED { b.reduce(ReduceOp::Sum, terms[0], &[axis + 1]) } else { sum_in_pairs(b, &terms) }
}

/// The sum of up to four terms. In pairs, the halves and quarters of one entry add up to it exactly.
fn sum_in_pairs(b: &Builder, terms: &[Value]) -> Result<Value> {
    let pair = |tap: usize| terms.get(tap + 1).map_or(Ok(terms[tap]), |&next| b.add(terms[tap], next));
    if terms.len() > 2 { b.add(pair(0)?, pair(2)?) } else { pair(0) }
}

/// Makes `width` taps by halving some. A tap of weight zero would turn an infinity into NaN.
fn padded(mut taps: Vec<Tap>, width: usize) -> Vec<Tap> {
    while taps.len() < width {
        for tap in 0..taps.len().min(width - taps.len()) {
            taps[tap].1 /= 2.0;
            taps.push(taps[tap]);
        }
    }
    taps
}

fn fill_outside(b: &Builder, y: Value, stretch: &Stretch, input: &Size) -> Result<Value> {
    let Alignment::Crop { fill, .. } = stretch.alignment else { return Ok(y) };
    let extents = stretch.extents(input);
    let is_inside = |b: &Builder, numbers| {
        let positions = stretch.positions(b, &extents, numbers)?;
        b.and(b.less_equal(0.0, positions)?, b.less_equal(positions, input - 1)?)
    };
    let inside = match extents.rows(stretch.basis()) {
        Some(rows) => match table::listed(rows, is_inside, |inside| inside.to_i64() != 0)? {
            inside if inside.contains(&false) => b.constant(Tensor::vector(&inside))?,
            _ => return Ok(y),
        },
        None => is_inside(b, b.iota([stretch.extent.clone()], 0)?)?,
    };
    b.select(b.broadcast_along(inside, stretch.axis, b.shape(y))?, y, fill)
}
