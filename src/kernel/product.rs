//! The driver of every product: the loops over taps and depth that fill one tile's accumulators.
//!
//! A row of the tile is a pixel, and each tap of its window is the left side at a constant offset. A plain matrix is
//! the case of one tap. Taps in the padding are never read: they are left out, or multiply a fill.

use std::ops::Range;

use super::accumulators::{Accumulators, Arithmetic, Factor};
use super::builder::Builder;
use super::bytes;
use super::formula::Point;
use super::ir::Reg;
use super::lookahead::Lookahead;
use super::matrix::{Matrix, PanelView};
use super::plane::{self, Pixel, Plane, Slices, Slide, Spot};
use super::sums::Sums;
use crate::size::{Index, Size};

/// The windows that a panel is multiplied by.
pub(super) struct LeftSide<'a> {
    pub arithmetic: Arithmetic,
    /// Its start is in the kernel's own variables.
    pub matrix: Matrix,
    pub slices: &'a Slices,
    pub plane: &'a Plane,
    /// The elements under one tap.
    pub depth: Size,
    /// Where along `slices` the windows are.
    pub point: &'a Point,
    /// Gives the byte that pads it, unless taps in the padding would add nothing.
    pub fill: Option<&'a dyn Fn() -> Reg>,
}

/// The sums of one tile, as they are being written.
struct Walk<'a> {
    b: &'a Builder<'a>,
    left: &'a LeftSide<'a>,
    pixels: &'a [Pixel],
    spot: &'a Spot,
    panel: &'a PanelView,
    ahead: &'a [Lookahead],
    sums: Accumulators,
    loops: Sums,
    /// A word of padding, if the tile multiplies any.
    fill: Option<Reg>,
}

/// A row of taps in one slice.
struct TapRow<'a> {
    /// Where the slice is in the left side.
    start: Index,
    y: Index,
    /// The row of the panel at which its weights begin.
    first: Index,
    /// The pixels for which it lies inside the input.
    inside: &'a [usize],
}

impl LeftSide<'_> {
    /// The product of the windows of `pixels`, the first of which is at `spot`, and `panel`.
    pub fn multiply(
        &self,
        b: &Builder,
        pixels: &[Pixel],
        spot: &Spot,
        panel: &PanelView,
        ahead: &[Lookahead],
    ) -> Accumulators {
        let sums = Accumulators::new(b, self.arithmetic, pixels.len(), panel.columns);
        let loops = sums.loops(self.steps(self.slices.count() * self.plane.taps()).room());
        let meets_padding = |pixel: &Pixel| pixel.taps[0].len() * pixel.taps[1].len() < self.plane.taps();
        let fill = self.fill.filter(|_| pixels.iter().any(meets_padding)).map(|byte| bytes::repeated(b, byte()));
        let walk = Walk { b, left: self, pixels, spot, panel, ahead, sums, loops, fill };
        walk.add_windows();
        walk.sums
    }

    /// The steps of the sum, and so the rows of the panel, for so many taps.
    fn steps(&self, taps: usize) -> Size {
        (&self.depth * taps).quotient(self.arithmetic.elements())
    }
}

impl Walk<'_> {
    fn add_windows(&self) {
        let Self { b, left, loops, .. } = self;
        let Plane([vertical, horizontal]) = left.plane;
        let row_steps = left.steps(horizontal.window.size);
        let slice_steps = &row_steps * vertical.window.size;
        let all: Vec<usize> = (0..self.pixels.len()).collect();
        left.slices.for_each(b, loops, slice_steps.room(), left.point, &|slice, offset| {
            for (rows, inside) in plane::stretches(self.pixels, &all, 0, self.filled(vertical)) {
                loops.for_each(b, rows.len(), row_steps.room(), |y| {
                    let y = y + rows.start as i64;
                    let first = &slice * &slice_steps + &y * &row_steps;
                    self.add_row(&TapRow {
                        start: left.matrix.start.clone() + offset.clone(),
                        y,
                        first,
                        inside: &inside,
                    });
                });
            }
        });
    }

    /// The taps along `slide` that add to a pixel even from the padding.
    fn filled(&self, slide: &Slide) -> Range<usize> {
        0..if self.fill.is_some() { slide.window.size } else { 0 }
    }

    fn add_row(&self, row: &TapRow) {
        let Self { b, left, loops, .. } = self;
        let Plane([_, horizontal]) = left.plane;
        // Where taps follow each other in memory as depth does, a row of them is one long sum.
        let is_contiguous = &horizontal.step * horizontal.window.dilation == &left.matrix.depth_step * &left.depth;
        for (taps, inside) in plane::stretches(self.pixels, row.inside, 1, self.filled(horizontal)) {
            let joined = if is_contiguous { taps.len() } else { 1 };
            let steps = left.steps(joined);
            loops.for_each(b, taps.len() / joined, steps.room(), |x| {
                self.add_steps(row, &(x + taps.start as i64), &steps, &inside)
            });
        }
    }

    /// Adds `steps` steps from the tap `x` of `row` on, in which the pixels `inside` read the left side.
    fn add_steps(&self, row: &TapRow, x: &Index, steps: &Size, inside: &[usize]) {
        let Self { b, left, .. } = self;
        let Plane([vertical, horizontal]) = left.plane;
        let tap = |pixel: &Pixel| {
            let [top, side] = [0, 1].map(|i| self.spot.corner[i].clone() + pixel.offset[i]);
            row.start.clone() + vertical.offset(&top, &row.y) + horizontal.offset(&side, x)
        };
        let taps: Vec<Index> = self.pixels.iter().map(tap).collect();
        let stride = &left.matrix.depth_step * left.arithmetic.elements();
        let factor = |pixel: usize, k: &Index| match inside.contains(&pixel) {
            true => Some((pixel, Factor::At(left.matrix.buffer, taps[pixel].clone() + k * &stride))),
            false => self.fill.map(|word| (pixel, Factor::Fill(word))),
        };
        let first = row.first.clone() + x * &left.steps(1);
        let unroll = self.sums.unroll(b, steps.room(), inside.len() == self.pixels.len());
        self.loops.for_each_piece(b, &steps.index(), unroll, |k, steps| {
            for ahead in self.ahead {
                ahead.fetch(b, &(first.clone() + k.clone()), steps);
            }
            for step in (0..steps).step_by(self.sums.stride) {
                let k = k.clone() + step as i64;
                let factors: Vec<_> = (0..self.pixels.len()).filter_map(|pixel| factor(pixel, &k)).collect();
                self.sums.step(b, &factors, self.panel, &(first.clone() + k), self.sums.stride.min(steps - step));
            }
        });
    }
}
