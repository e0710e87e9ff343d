//! Resizing of images. The reference kernels find positions in a different way for each element type.

use super::arguments::sizes;
use super::prelude::*;
use crate::import::resample::{self, Alignment, Curve, Filter, Method, Stretch, pick};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("RESIZE_BILINEAR", 4, bilinear), Operator::new("RESIZE_NEAREST_NEIGHBOR", 4, nearest)];

/// The greatest height or width, which bounds the tables of positions.
const MAX_EXTENT: usize = 1 << 20;
/// The bits of a fixed-point position that follow the point.
const FRACTION_BITS: i64 = 10;

/// How the height or the width changes.
#[derive(Clone, Copy)]
struct Axis {
    index: usize,
    input: usize,
    output: usize,
    aligns_corners: bool,
    has_half_pixels: bool,
}

impl Axis {
    /// The height and the width. `slot` is that of the first of the two options.
    fn both(b: &Builder, n: &Node, slot: u16) -> Result<[Self; 2]> {
        let ty = b.ty(n.input(0)?);
        let size = sizes(n, 1)?;
        let fits = ty.rank() == 4 && size.len() == 2;
        let is_extent = |extent| (1..=MAX_EXTENT).contains(extent);
        ensure!(fits && ty.shape[1..3].iter().chain(&size).all(is_extent), "cannot resize {ty} to {size:?}");
        crate::import::common::reserve_table(b, 4 * (size[0] + size[1]), size_of::<i64>())?;
        let aligns_corners = n.flag(slot)?;
        let has_half_pixels = n.flag(slot + 1)?;
        let axis =
            |index| Self { index, input: ty.shape[index], output: size[index - 1], aligns_corners, has_half_pixels };
        Ok([1, 2].map(axis))
    }

    /// The lengths of the input and the output that are laid over each other.
    fn spans(self) -> [usize; 2] {
        [self.input, self.output].map(|extent| extent - usize::from(self.aligns_corners && self.output > 1))
    }

    fn offset(self) -> f32 {
        if self.has_half_pixels { 0.5 } else { 0.0 }
    }

    /// Where each output entry lies, from the start of the input's first cell.
    fn positions(self) -> impl Iterator<Item = f32> + Clone {
        let [input, output] = self.spans().map(|span| span as f32);
        (0..self.output).map(move |entry| (entry as f32 + self.offset()) * (input / output))
    }

    /// Reads the listed entries, or the nearest that exist.
    fn read(self, b: &Builder, x: Value, entries: impl Iterator<Item = i64>) -> Result<Value> {
        pick(b, x, self.index, &entries.map(|entry| entry.clamp(0, self.input as i64 - 1)).collect::<Vec<_>>())
    }

    /// One number for each output entry, in a shape that broadcasts to the image.
    fn column<T: crate::tensor::Element>(self, b: &Builder, numbers: impl Iterator<Item = T>) -> Result<Value> {
        let mut shape = vec![1; 4 - self.index];
        shape[0] = self.output;
        b.constant(Tensor::new(shape, &numbers.collect::<Vec<_>>())?)
    }
}

fn nearest(b: &Builder, n: &Node) -> Result<Value> {
    Axis::both(b, n, 0)?.into_iter().rev().try_fold(n.input(0)?, |x, axis| {
        let round = if axis.aligns_corners { f32::round } else { f32::floor };
        axis.read(b, x, axis.positions().map(|position| round(position) as i64))
    })
}

fn bilinear(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let axes = Axis::both(b, n, 2)?;
    let alignment = match (axes[0].aligns_corners, axes[0].has_half_pixels) {
        (false, false) => Alignment::Start,
        (true, false) => Alignment::Corners,
        (false, true) => Alignment::HalfPixel,
        (true, true) => bail!("it cannot both align corners and have half-pixel centers"),
    };
    match b.element(x) {
        ElementType::I8 => blend_fixed(b, x, axes, ElementType::I32),
        ElementType::I16 => blend_fixed(b, x, axes, ElementType::I64),
        ElementType::U8 => blend_unsigned(b, x, axes),
        element if element.is_float() => {
            let stretch = |Axis { index, input, output, .. }| Stretch {
                axis: index,
                extent: output,
                scale: output as f32 / input as f32,
                alignment,
            };
            let filter = Filter { curve: Curve::Linear, antialias: false, exclude_outside: false };
            resample::resize(b, x, &axes.map(stretch), Method::Blend(filter))
        }
        _ => bail!("it does not support {}", b.ty(x)),
    }
}

/// Sums are exact in `wide`, so the axes can be blended in turn. Ties round away from zero.
fn blend_fixed(b: &Builder, x: Value, axes: [Axis; 2], wide: ElementType) -> Result<Value> {
    const ONE: i64 = 1 << FRACTION_BITS;
    let sum = axes.into_iter().rev().try_fold(b.cast(x, wide)?, |x, axis| {
        let [input, output] = axis.spans().map(|span| span as i64);
        let step = (input * ONE + output / 2) / output;
        let start = if axis.has_half_pixels { step / 2 - ONE / 2 } else { 0 };
        let positions = (0..axis.output as i64).map(|entry| (start + entry * step).max(0));
        let term = |side: i64, weight: fn(i64) -> i64| {
            let weights = b.cast(axis.column(b, positions.clone().map(weight))?, wide)?;
            b.mul(axis.read(b, x, positions.clone().map(|position| position / ONE + side))?, weights)
        };
        b.add(term(0, |position| ONE - position % ONE)?, term(1, |position| position % ONE)?)
    })?;
    let shifted = |x: Value, count: i64| b.map(ScalarOp::Shr, &[x.into(), count.into()]);
    let sign = shifted(sum, 8 * wide.size() as i64 - 1)?;
    b.cast(shifted(b.add(b.add(sum, sign)?, ONE * ONE / 2)?, 2 * FRACTION_BITS)?, b.element(x))
}

/// Four terms in `f32`, each rounded as the reference rounds it, because a tie is common and its last bit decides it.
fn blend_unsigned(b: &Builder, x: Value, axes: [Axis; 2]) -> Result<Value> {
    let mut sum = b.scalar(ElementType::F32, 0)?;
    for corner in [[false, false], [true, false], [false, true], [true, true]] {
        let mut term = x;
        let mut weights = Vec::new();
        for (axis, is_upper) in axes.into_iter().zip(corner) {
            let positions = axis.positions().map(|position| position - axis.offset());
            let round = if is_upper { f32::ceil } else { f32::floor };
            term = axis.read(b, term, positions.clone().map(|position| round(position) as i64))?;
            let fractions = positions.map(|position| position - position.floor().max(0.0));
            weights.push(axis.column(b, fractions.map(|f| f64::from(if is_upper { f } else { 1.0 - f })))?);
        }
        // A product in `f64` is exact, and cannot be fused with the sum.
        let weigh = |x, weight| b.cast(b.mul(b.cast(x, ElementType::F64)?, weight)?, ElementType::F32);
        sum = b.add(sum, weights.into_iter().try_fold(term, weigh)?)?;
    }
    b.cast(b.add(sum, 0.5)?, ElementType::U8)
}
