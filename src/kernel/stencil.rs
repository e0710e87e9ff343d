//! The kernel for windows that stay within one channel: depthwise convolution and pooling.
//!
//! Lanes are channels. A tile is some neighbouring pixels of a row, whose windows overlap, so each input that is
//! loaded serves all the pixels that need it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::builder::Builder;
use super::formula::{Formula, Lanes, Output, Point};
use super::index::{Index, Var};
use super::ir::{Reg, Type};
use super::line_buffer::Picture;
use super::matrix::Matrix;
use super::plane::{self, Pixel, Plane, Slices, Spot};
use super::reduction::Total;
use super::sums::Sums;
use crate::graph::ReduceOp;
use crate::target::Goal;
use crate::tensor::ElementType::{self, F32};
use crate::tensor::Scalar;

/// The widest window whose row of taps is written out, rather than looped over.
const MAX_UNROLLED: usize = 7;
/// The most pixels of a row in one work item.
const MAX_BLOCK: usize = 256;

/// At each point of `batch`, `plane` and `channel`, the combination of the window is the subject of `output`.
///
/// The input, the weights and `output` have their channels side by side, and the formula [suits a tile](Formula::suits_tile).
/// No tap in the padding is read. It is left out, or for size may count as zero. Sums are `f32`. A work item is a row of
/// pixels, or a part of the only one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stencil {
    /// The image, and then the axes of `slices`.
    pub batch: Vec<Var>,
    pub slices: Slices,
    pub plane: Plane,
    pub channel: Var,
    pub input: Pixels,
    pub taps: Taps,
    pub formula: Formula,
    pub output: Output,
}

/// The input: `f32`, or bytes that are converted as they are loaded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pixels {
    pub buffer: usize,
    /// Where the channel of the image starts.
    pub start: Index,
    pub element: ElementType,
    /// What is subtracted from each byte.
    pub zero: i64,
}

impl Pixels {
    /// The stored value that stands for 0.
    fn zero(&self) -> Scalar {
        if self.element.is_float() { Scalar::Float(0.0) } else { self.zero.into() }
    }

    fn widened(&self, b: &Builder, x: Reg) -> Reg {
        b.convert(if self.zero == 0 { x } else { b.sub(x, self.zero) }, Type::F32)
    }
}

/// How the taps of a window are combined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Taps {
    Pooled(ReduceOp),
    /// Summed with weights: their buffer, where the channel starts in it, and the steps between slices, between
    /// rows of taps and between taps.
    Weighted {
        buffer: usize,
        start: Index,
        steps: [i64; 3],
    },
}

impl Stencil {
    pub(super) fn emit(self, b: &Builder) {
        let is_byte =
            (Scalar::lowest(self.input.element)..=Scalar::highest(self.input.element)).contains(&self.input.zero());
        if b.goal == Goal::Size && self.plane.is_padded() && matches!(self.taps, Taps::Weighted { .. }) && is_byte {
            return self.emit_for_size(b);
        }
        // Beside the sums, registers hold a row of weights, an input and a product.
        let weights = self.plane.0[1].window.size.min(MAX_UNROLLED);
        let tile = if b.goal == Goal::Size { 1 } else { (b.machine.vector_registers - weights - 2).min(8) };
        let width = self.plane.width();
        let block = if width == self.plane.pixels() { width.min(MAX_BLOCK) } else { width };
        let blocks = self.plane.cut(&[block], tile);
        let (point, block) = self.share(b, plane::count(&blocks));
        plane::in_block(b, &blocks, &block, &Spot::default(), |block, spot| {
            block.for_each_tile(b, spot, &|pixels, spot| {
                let tile = |point: &Point, lanes| self.emit_tile(b, point, lanes, pixels, spot, spot);
                b.vectorized(|| b.for_each_vector(&point, self.channel, self.channel.extent, tile));
            });
        });
    }

    /// Makes a work item of each of `parts` of each plane, and gives the current one's point and part.
    fn share(&self, b: &Builder, parts: usize) -> (Point, Index) {
        let item = b.work_grid(&self.batch.iter().map(|axis| axis.extent).chain([parts]).collect::<Vec<_>>());
        (Point::new(&self.batch, &item), item[self.batch.len()].clone())
    }

    /// The form with the least code: a row of output at a time, from a line buffer.
    fn emit_for_size(&self, b: &Builder) {
        let (point, row) = self.share(b, self.plane.0[0].axis.extent);
        let Pixels { buffer, element, .. } = &self.input;
        let start = point.moved(self.channel, Index::default()).locate(&self.input.start);
        let image = Picture {
            pixels: Matrix { buffer: *buffer, start, depth_step: 1 },
            element: *element,
            channels: self.channel.extent,
        };
        let (lines, plane) = self.plane.buffer_lines(b, &image, &row, || b.element(*element, self.input.zero()));
        let input = Pixels { buffer: lines.buffer, start: lines.start + Index::from(self.channel), ..self.input };
        let buffered = Self { plane, input, ..self.clone() };
        b.vectorized(|| {
            b.for_each(plane.width(), |x| {
                let [from, to] =
                    [Index::default(), row.clone()].map(|y| Spot { corner: [y, x.clone()], ..Spot::default() });
                let tile =
                    |point: &Point, lanes| buffered.emit_tile(b, point, lanes, &plane.inner_pixels(1), &from, &to);
                b.for_each_vector(&point, self.channel, self.channel.extent, tile);
            });
        });
    }

    /// Reads the windows of the pixels at `spot`, and writes their results at `to`.
    fn emit_tile(&self, b: &Builder, point: &Point, lanes: Lanes, pixels: &[Pixel], spot: &Spot, to: &Spot) {
        let Plane([vertical, horizontal]) = &self.plane;
        let load = |buffer: usize, element: ElementType, start: &Index, offset: Index| {
            let step = start.stride(self.channel).expect("a strided tensor is affine");
            b.load(buffer, element, &(point.locate(start) + offset), lanes.count, step)
        };
        let op = if let Taps::Pooled(op) = self.taps { op } else { ReduceOp::Sum };
        let total = || match Total::new(b, op, F32) {
            total if op == ReduceOp::Max && self.input.element.is_integer() => total.ignoring_nan(),
            total => total,
        };
        let totals: Vec<Total> = pixels.iter().map(|_| total()).collect();
        // Applies the taps `unrolled` of row `y` of a slice, moved along by `shift`, to the pixels `among` that have them.
        let apply = |[slice, offset, y]: [&Index; 3], shift: Index, unrolled: Range<usize>, among: &[usize]| {
            let weights: Vec<Reg> = match &self.taps {
                Taps::Pooled(_) => Vec::new(),
                Taps::Weighted { buffer, start, steps } => {
                    let row = slice * steps[0] + y * steps[1];
                    let weight = |x| load(*buffer, F32, start, row.clone() + &(shift.clone() + x as i64) * steps[2]);
                    unrolled.clone().map(weight).collect()
                }
            };
            let mut readers: BTreeMap<Index, Vec<(usize, usize)>> = BTreeMap::new();
            for &p in among {
                for x in unrolled.clone().filter(|x| pixels[p].taps[1].contains(x)) {
                    let column =
                        horizontal.offset(&(spot.corner[1].clone() + pixels[p].offset[1]), &(shift.clone() + x as i64));
                    readers.entry(column).or_default().push((p, x - unrolled.start));
                }
            }
            for (column, readers) in readers {
                let Pixels { buffer, element, ref start, .. } = self.input;
                let row = offset.clone() + vertical.offset(&spot.corner[0], y);
                let value = self.input.widened(b, load(buffer, element, start, row + column));
                for (p, tap) in readers {
                    match weights.get(tap) {
                        Some(&weight) => b.accumulate(totals[p].reg, value, weight),
                        None => totals[p].add(b, value),
                    }
                }
            }
        };
        let all = (0..pixels.len()).collect::<Vec<_>>();
        let rows = pixels[0].taps[0].clone();
        let summed = totals.iter().filter(|_| op == ReduceOp::Sum).map(|total| total.reg);
        let loops = Sums::of_product(summed, self.slices.count() * self.plane.taps());
        self.slices.for_each(b, &loops, self.plane.taps(), point, &|slice, offset| {
            loops.for_each(b, rows.len(), horizontal.window.size, |y| {
                let row = [&slice, &offset, &(y + rows.start as i64)];
                if horizontal.window.size <= MAX_UNROLLED {
                    return apply(row, Index::default(), 0..horizontal.window.size, &all);
                }
                for (taps, inside) in plane::stretches(pixels, &all, 1, 0..0) {
                    loops.for_each(b, taps.len(), 1, |shift| apply(row, shift, taps.start..taps.start + 1, &inside));
                }
            });
        });
        b.independently(pixels.iter().zip(totals), |(pixel, total)| {
            self.formula.write(b, &self.output, &self.plane.place(point, to, pixel), lanes, Some(total.reg));
        });
    }
}
