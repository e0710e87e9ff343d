//! Resizing of images. The reference kernels find positions in a different way for each element type.

use super::arguments::sizes;
use super::prelude::*;
use crate::import::resample::{
    self, Alignment, Basis, Curve, Extents, Filter, Method, Scale, Stretch, real, rounded_product,
};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("RESIZE_BILINEAR", 4, bilinear), Operator::new("RESIZE_NEAREST_NEIGHBOR", 4, nearest)];

/// The greatest height or width, which bounds the tables of positions.
const MAX_EXTENT: usize = 1 << 20;
/// The bits of a fixed-point position that follow the point.
const FRACTION_BITS: i64 = 10;

/// How the height or the width changes.
struct Axis {
    index: usize,
    extents: Extents,
    aligns_corners: bool,
    has_half_pixels: bool,
}

impl Axis {
    /// The height and the width. `slot` is that of the first of the two options.
    fn both(b: &Builder, n: &Node, slot: u16) -> Result<[Self; 2]> {
        let ty = b.ty(n.input(0)?);
        let size = sizes(b, n, 1)?;
        let why = || format!("cannot resize {ty} to {size:?}");
        ensure!(ty.rank() == 4 && size.len() == 2, "{}", why());
        for extent in ty.shape[1..3].iter().chain(&size) {
            ensure!(extent.room() <= MAX_EXTENT, "{}", why());
            b.require(1, extent, why)?;
        }
        crate::import::common::reserve_table(
            b,
            4 * size.iter().filter_map(Size::fixed).sum::<usize>(),
            size_of::<i64>(),
        )?;
        let aligns_corners = n.flag(slot)?;
        let has_half_pixels = n.flag(slot + 1)?;
        Ok([1, 2].map(|index| {
            let extents = Extents { input: ty.shape[index].clone(), output: size[index - 1].clone() };
            Self { index, extents, aligns_corners, has_half_pixels }
        }))
    }

    /// The lengths of the input and the output that are laid over each other.
    fn spans(&self, Extents { input, output }: &Extents) -> [Size; 2] {
        let overlap = if self.aligns_corners { (output - 1).indicator() } else { 0.into() };
        [input - &overlap, output - overlap]
    }

    fn offset(&self) -> f32 {
        if self.has_half_pixels { 0.5 } else { 0.0 }
    }

    /// Where the output entries with these `numbers` lie, from the start of the input's first cell.
    fn positions(&self, b: &Builder, extents: &Extents, numbers: Value) -> Result<Value> {
        let [input, output] = self.spans(extents);
        let step = b.div(real(b, &input)?, real(b, &output)?)?;
        rounded_product(b, b.add(b.cast(numbers, ElementType::F32)?, self.offset())?, step)
    }

    /// Reads the entries that `entries` gives for the numbers of the output's, or the nearest that exist.
    fn read(
        &self,
        b: &Builder,
        x: Value,
        entries: impl Fn(&Builder, &Extents, Value) -> Result<Value>,
    ) -> Result<Value> {
        let Extents { input, output } = &self.extents;
        let has_one_ratio = input * output.room() == output * input.room() && !self.aligns_corners;
        self.extents.pick(b, x, self.index, if has_one_ratio { Basis::Numbers } else { Basis::Extents }, entries)
    }

    /// One number for each output entry, in a shape that broadcasts to the image.
    fn column(
        &self,
        b: &Builder,
        element: ElementType,
        compute: impl Fn(&Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        (self.index..3).try_fold(self.extents.column(b, element, compute)?, |column, _| b.unsqueeze(column, 1))
    }
}

fn nearest(b: &Builder, n: &Node) -> Result<Value> {
    Axis::both(b, n, 0)?.into_iter().rev().try_fold(n.input(0)?, |x, axis| {
        let bias = if axis.aligns_corners { 0.5 } else { 0.0 };
        axis.read(b, x, |b, extents, numbers| {
            b.add(b.cast(axis.positions(b, extents, numbers)?, ElementType::F64)?, bias)
        })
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
            let stretch = |Axis { index, extents: Extents { input, output }, .. }| -> Result<_> {
                Ok(Stretch { axis: index, scale: Scale::ratio(b, &output, &input)?, extent: output, alignment })
            };
            let [height, width] = axes.map(stretch);
            let filter = Filter { curve: Curve::Linear, antialias: false, exclude_outside: false };
            resample::resize(b, x, &[height?, width?], Method::Blend(filter))
        }
        _ => bail!("it does not support {}", b.ty(x)),
    }
}

/// Sums are exact in `wide`, so the axes can be blended in turn. Ties round away from zero.
fn blend_fixed(b: &Builder, x: Value, axes: [Axis; 2], wide: ElementType) -> Result<Value> {
    const ONE: i64 = 1 << FRACTION_BITS;
    let sum = axes.into_iter().rev().try_fold(b.cast(x, wide)?, |x, axis| {
        let positions = |b: &Builder, extents: &Extents, numbers: Value| {
            let [input, output] = axis.spans(extents);
            let step = (input * ONE + output.quotient(2)).quotient(output);
            let start = if axis.has_half_pixels { step.quotient(2) - ONE / 2 } else { 0.into() };
            b.max(b.add(b.mul(numbers, step)?, start)?, 0)
        };
        let term = |side: i64| {
            let weights = axis.column(b, wide, |b, numbers| {
                let fractions = b.and(positions(b, &axis.extents, numbers)?, ONE - 1)?;
                if side == 0 { b.sub(ONE, fractions) } else { Ok(fractions) }
            })?;
            b.mul(
                axis.read(b, x, |b, extents, numbers| b.add(b.div(positions(b, extents, numbers)?, ONE)?, side))?,
                weights,
            )
        };
        b.add(term(0)?, term(1)?)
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
        for (axis, is_upper) in axes.iter().zip(corner) {
            let positions =
                |b: &Builder, extents: &Extents, numbers| b.sub(axis.positions(b, extents, numbers)?, axis.offset());
            let round = if is_upper { ScalarOp::Ceil } else { ScalarOp::Floor };
            term = axis.read(b, term, |b, extents, numbers| b.unary(round, positions(b, extents, numbers)?))?;
            weights.push(axis.column(b, ElementType::F64, |b, numbers| {
                let positions = positions(b, &axis.extents, numbers)?;
                let fractions = b.sub(positions, b.max(b.unary(ScalarOp::Floor, positions)?, 0.0)?)?;
                if is_upper { Ok(fractions) } else { b.sub(1.0, fractions) }
            })?);
        }
        sum = b.add(sum, weights.into_iter().try_fold(term, |x, weight| rounded_product(b, x, weight))?)?;
    }
    b.cast(b.add(sum, 0.5)?, ElementType::U8)
}
