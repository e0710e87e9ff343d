//! The kernel for windows that stay within one channel: depthwise convolution and pooling.
//!
//! Lanes are channels. A tile is some neighbouring pixels of a row, whose windows overlap, so each input that is
//! loaded serves all the pixels that need it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::accumulators::unrolling;
use super::builder::Builder;
use super::domain::{Axis, GRAIN, THREADS, lengths};
use super::formula::{Formula, Lanes, Output, Point};
use super::ir::{Reg, Type};
use super::line_buffer::Picture;
use super::matrix::Matrix;
use super::plane::{self, Pixel, Plane, Slices, Spot};
use super::reduction::Total;
use super::sums::Sums;
use super::sweep::Sweep;
use super::tiling::even;
use crate::graph::ReduceOp;
use crate::size::{Index, Size};
use crate::target::Goal;
use crate::tensor::{ElementType, Scalar};

/// The widest window whose row of taps is written out, rather than looped over.
const MAX_UNROLLED: usize = 7;
/// The most pixels of a row in one work item.
const MAX_BLOCK: usize = 256;

/// At each point of `batch`, `plane` and `channel`, the combination of the window is the subject of `output`.
///
/// The input, the weights and `output` have their channels side by side. For speed the formula
/// [suits a tile](Formula::suits_tile). No tap in the padding is read: it is left out, or multiplies the input's `fill`.
/// A work item is a row of pixels, or a part of the only one, with some or all channels. If the plane or the channels are open, there is no padding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stencil {
    /// The image, and then the axes of `slices`.
    pub batch: Vec<Axis>,
    pub slices: Slices,
    pub plane: Plane,
    pub channel: Axis,
    pub input: Pixels,
    pub taps: Taps,
    /// The type of the results: `f32` or `i32`.
    pub element: ElementType,
    pub formula: Formula,
    pub output: Output,
}

/// The input: of the results' type, or narrower integers that are converted as they are loaded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pixels {
    pub buffer: usize,
    /// Whether that is known to begin at a whole word.
    pub is_aligned: bool,
    /// Where the channel of the image starts.
    pub start: Index,
    pub element: ElementType,
    /// What is subtracted from each integer.
    pub zero: i64,
    /// For the goal of size, the bits of an element that can stand for the padding, if there is one.
    pub fill: Option<u64>,
}

/// How the taps of a window are combined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Taps {
    Pooled(ReduceOp),
    /// Summed with weights: their buffer and type, where the channel starts in it, and the steps between slices, between
    /// rows of taps and between taps.
    Weighted {
        buffer: usize,
        element: ElementType,
        start: Index,
        steps: [Size; 3],
    },
}

impl Stencil {
    pub(super) fn emit(self, b: &Builder) {
        if b.goal == Goal::Size && self.is_compact() {
            let (point, row) = self.share(b, &self.plane.0[0].axis.length);
            return self.emit_compact(b, &point, &row, self.plane.is_padded());
        }
        // Beside the sums, registers hold a row of weights, an input and a product.
        let weights = self.plane.0[1].window.size.min(MAX_UNROLLED);
        let tile = if b.goal == Goal::Size { 1 } else { (b.machine.vector_registers - weights - 2).min(8) };
        let width = self.plane.width();
        let block = if width == self.plane.pixels() { width.min(MAX_BLOCK) } else { width };
        let emit = |point: &Point, channels: &Index, pixels: &[Pixel], spot: &Spot| {
            let tile = |point: &Point, lanes| self.emit_tile(b, point, lanes, pixels, spot, spot);
            b.vectorized(|| b.for_each_vector(point, self.channel.var, channels, tile));
        };
        if self.plane.is_open() {
            let [height, width] = [0, 1].map(|i| &self.plane.0[i].axis.length);
            let item = b.work_grid(&lengths(&self.batch, [height.clone(), width.div_ceil(block)]));
            let [.., y, piece] = &item[..] else { unreachable!("the grid ends with these") };
            return b.in_stretch(piece, width, block, |start, count| {
                b.for_each_piece(count, tile, |x, count| {
                    let spot = Spot { corner: [y.clone(), start.clone() + x], ..Spot::default() };
                    emit(
                        &Point::new(&self.batch, &item),
                        &self.channel.length.index(),
                        &self.plane.inner_pixels(count),
                        &spot,
                    );
                });
            });
        }
        let blocks = self.plane.cut(&[block], tile);
        let mut grid = lengths(&self.batch, [plane::count(&blocks).into()]);
        let channels = self.channels_of_item(b, &grid, block);
        grid.push(self.channel.length.div_ceil(channels));
        let item = b.work_grid(&grid);
        let [.., block, piece] = &item[..] else { unreachable!("the grid ends with these") };
        b.in_stretch(piece, &self.channel.length, channels, |first, count| {
            let point = Point::new(&self.batch, &item).moved(&self.channel, first);
            plane::in_block(b, &blocks, block, &Spot::default(), |block, spot| {
                block.for_each_tile(b, spot, &|pixels, spot| emit(&point, &count, pixels, spot))
            });
        });
    }

    /// All, unless the items of `grid`, each of so many `pixels`, would leave threads idle. Pieces are equal, and so share their code.
    fn channels_of_item(&self, b: &Builder, grid: &[Size], pixels: usize) -> usize {
        let channels = self.channel.room();
        let items: usize = grid.iter().map(Size::room).product();
        let most = THREADS.div_ceil(items).min(channels * pixels * self.plane.taps() / (4 * GRAIN));
        let is_even = |pieces: &usize| b.goal == Goal::Speed && channels.is_multiple_of(pieces * b.machine.lanes);
        channels / (2..=most).rfind(is_even).unwrap_or(1)
    }

    /// Makes a work item of each of `parts` of each plane, and gives the current one's point and part.
    fn share(&self, b: &Builder, parts: &Size) -> (Point, Index) {
        let item = b.work_grid(&lengths(&self.batch, [parts.clone()]));
        (Point::new(&self.batch, &item), item[self.batch.len()].clone())
    }

    fn is_compact(&self) -> bool {
        !self.plane.is_padded() || self.input.fill.is_some()
    }

    pub(super) fn sweep(&self) -> Option<Sweep<'_>> {
        let is_weights = matches!(self.taps, Taps::Weighted { buffer, .. } if buffer == self.input.buffer);
        (self.is_compact() && self.slices.0.is_empty() && !is_weights).then(|| Sweep {
            batch: &self.batch,
            plane: &self.plane,
            input: self.input.buffer,
            pixel: self.input.start.clone(),
            element: self.input.element,
            stretch: self.plane.width(),
            formula: &self.formula,
            output: &self.output,
        })
    }

    /// Computes the row `y` of the only image.
    pub(super) fn emit_row(&self, b: &Builder, y: &Index, is_buffered: bool) {
        self.emit_compact(b, &Point::new(&self.batch, &vec![Index::default(); self.batch.len()]), y, is_buffered);
    }

    /// The form with the least code: a row of output in which every tile is alike.
    fn emit_compact(&self, b: &Builder, point: &Point, y: &Index, is_buffered: bool) {
        let (source, top) =
            if is_buffered { (self.buffered(b, point, y), Index::default()) } else { (self.clone(), y.clone()) };
        let width = &self.plane.0[1].axis.length;
        b.vectorized(|| {
            b.for_each_piece(width, even(width.room(), b.machine.compact.pixels), |x, count| {
                let [from, to] = [&top, y].map(|y| Spot { corner: [y.clone(), x.clone()], ..Spot::default() });
                let pixels = source.plane.inner_pixels(count);
                let tile = |point: &Point, lanes| source.emit_tile(b, point, lanes, &pixels, &from, &to);
                b.for_each_vector(point, self.channel.var, &self.channel.length, tile);
            });
        });
    }

    /// The same kernel for the output row `y` alone, with its input in a line buffer.
    fn buffered(&self, b: &Builder, point: &Point, y: &Index) -> Self {
        let Pixels { buffer, element, is_aligned, fill, .. } = self.input;
        let start = point.moved(&self.channel, Index::default()).locate(&self.input.start);
        let pixels = Matrix { buffer, start, depth_step: 1.into() };
        let image = Picture { pixels, element, channels: self.channel.room(), is_aligned };
        let fill = || b.element(element, Scalar::from_bits(element, fill.expect("padding has a fill")));
        let (lines, plane) = self.plane.buffer_lines(b, &image, y, fill);
        let input = Pixels { buffer: lines.buffer, start: lines.start + self.channel.index(), ..self.input };
        Self { plane, input, ..self.clone() }
    }

    fn widened(&self, b: &Builder, x: Reg) -> Reg {
        b.convert(if self.input.zero == 0 { x } else { b.sub(x, self.input.zero) }, Type::of(self.element))
    }

    /// Reads the windows of the pixels at `spot`, and writes their results at `to`.
    fn emit_tile(&self, b: &Builder, point: &Point, lanes: Lanes, pixels: &[Pixel], spot: &Spot, to: &Spot) {
        let Plane([vertical, horizontal]) = &self.plane;
        let load = |buffer: usize, element: ElementType, start: &Index, offset: Index| {
            let step = start.stride(self.channel.var).expect("a strided tensor is affine");
            b.load(buffer, element, &(point.locate(start) + offset), lanes.count, step)
        };
        let op = if let Taps::Pooled(op) = self.taps { op } else { ReduceOp::Sum };
        let total = || match Total::new(b, op, self.element) {
            total if op == ReduceOp::Max && self.input.element.is_integer() => total.ignoring_nan(),
            total => total,
        };
        let totals: Vec<Total> = pixels.iter().map(|_| total()).collect();
        // Applies the taps `unrolled` of row `y` of a slice, moved along by `shift`, to the pixels `among` that have them.
        let apply = |[slice, offset, y]: [&Index; 3], shift: Index, unrolled: Range<usize>, among: &[usize]| {
            let weights: Vec<Reg> = match &self.taps {
                Taps::Pooled(_) => Vec::new(),
                Taps::Weighted { buffer, element, start, steps } => {
                    let row = slice * &steps[0] + y * &steps[1];
                    let weight =
                        |x| load(*buffer, *element, start, row.clone() + &(shift.clone() + x as i64) * &steps[2]);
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
                let value = self.widened(b, load(buffer, element, start, row + column));
                for (p, tap) in readers {
                    match weights.get(tap) {
                        Some(&weight) if self.element.is_float() => b.accumulate(totals[p].reg, value, weight),
                        Some(&weight) => b.increase(totals[p].reg, b.mul(value, weight)),
                        None => totals[p].add(b, value),
                    }
                }
            }
        };
        let all = (0..pixels.len()).collect::<Vec<_>>();
        let rows = pixels[0].taps[0].clone();
        let summed = totals.iter().filter(|_| op == ReduceOp::Sum).map(|total| total.reg);
        let loops = Sums::of_product(summed, self.slices.count() * self.plane.taps());
        let products = pixels.len() * horizontal.window.size;
        let is_unrolled = b.goal == Goal::Size && horizontal.window.size <= MAX_UNROLLED && !rows.is_empty();
        let at_once =
            if is_unrolled { unrolling(rows.len(), b.machine.compact.products_per_pass / products) } else { 1 };
        let at_once = if rows.len().is_multiple_of(at_once) { at_once } else { 1 };
        self.slices.for_each(b, &loops, self.plane.taps(), point, &|slice, offset| {
            let add_row = |y: Index| {
                let row = [&slice, &offset, &(y + rows.start as i64)];
                if horizontal.window.size <= MAX_UNROLLED {
                    return apply(row, Index::default(), 0..horizontal.window.size, &all);
                }
                for (taps, inside) in plane::stretches(pixels, &all, 1, 0..0) {
                    loops.for_each(b, taps.len(), 1, |shift| apply(row, shift, taps.start..taps.start + 1, &inside));
                }
            };
            loops.for_each(b, rows.len() / at_once, at_once * horizontal.window.size, |pass| {
                (0..at_once as i64).for_each(|y| add_row(&pass * at_once as i64 + y));
            });
        });
        b.independently(pixels.iter().zip(totals), |(pixel, total)| {
            self.formula.write(b, &self.output, &self.plane.place(point, to, pixel), lanes, Some(total.reg));
        });
    }
}
