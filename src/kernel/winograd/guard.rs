//! Finds the patches of floats that the method would spoil, and convolves those directly.
//!
//! The transforms mix all the inputs under a patch, and only exact arithmetic would part them again. So an output's
//! error follows the largest of them, even one outside its own window, and a NaN or an infinity reaches them all. A patch
//! is *even*, and safe, if its *energy* is not far above that of any of its windows. Energy is the sum of the squares of
//! the inputs, each times the gain of its channel.

use super::Winograd;
use crate::graph::ReduceOp;
use crate::kernel::accumulators::Arithmetic;
use crate::kernel::builder::Builder;
use crate::kernel::counting::Count;
use crate::kernel::formula::{Lanes, Point};
use crate::kernel::gemm::Gemm;
use crate::kernel::ir::{Reg, SCRATCH, Type};
use crate::kernel::matrix::Matrix;
use crate::kernel::reduction::Total;
use crate::size::{Index, Size};
use crate::tensor::ElementType::F32;

/// The most energy in an even patch, over that of its weakest core. It is 9 where all pixels are alike. At this limit
/// the largest error is about 5 × 10⁻⁴ of what the weakest window gives.
const MAX_CONTRAST: f64 = 1024.0;

/// The part of the energy under a patch that the input at `place` belongs to. Each square of 2 by 2 outputs has a *core* of
/// 2 by 2 inputs that all its windows hold, so no window is weaker than its core. The cores come first, then their rim.
fn part(place: [usize; 2], cores: [usize; 2]) -> usize {
    let core = |i: usize| place[i].checked_sub(1).map(|inner| inner / 2).filter(|&core| core < cores[i]);
    core(0).zip(core(1)).map_or(cores[0] * cores[1], |(y, x)| y * cores[1] + x)
}

/// The mask of whether the patch whose [margin](Winograd::margin) is at this place in scratch memory is even.
pub(super) fn is_even(b: &Builder, margin: &Index) -> Reg {
    b.less_equal(0.0, b.load(SCRATCH, F32, margin, 1, 0))
}

impl Winograd {
    /// A number that is at least 0 if a patch with these outputs is even. With an input that is not finite, it is NaN or -∞.
    /// `inputs` has the place under the patch, and the position, of each pixel that is not padding.
    pub(super) fn margin(
        &self,
        b: &Builder,
        gains: usize,
        outputs: &[Index; 2],
        inputs: &[([usize; 2], Index)],
    ) -> Reg {
        let cores = [0, 1].map(|i| outputs[i].room().div_ceil(2));
        let across = cores[1];
        let mut parts = vec![Vec::new(); cores[0] * cores[1] + 1];
        inputs.iter().for_each(|(place, pixel)| parts[part(*place, cores)].push(pixel));
        let totals: Vec<Total> = parts.iter().map(|_| Total::new(b, ReduceOp::Sum, F32)).collect();
        b.for_each_piece(self.depth, b.lanes(), |channel, lanes| {
            let gains = b.load(gains, F32, &channel, lanes, 1);
            let load = |pixel: &&Index| b.load(self.input.buffer, F32, &(channel.clone() + (*pixel).clone()), lanes, 1);
            for (total, pixels) in totals.iter().zip(&parts) {
                // Short chains of multiply-adds run side by side.
                for chain in pixels.chunks(5) {
                    let first = load(&chain[0]);
                    let squares = chain[1..].iter().map(load).fold(b.mul(first, first), |sum, x| b.mul_add(x, x, sum));
                    match lanes == b.lanes() {
                        true => b.accumulate(total.reg, squares, gains),
                        false => b.increase(total.reg, b.select(b.first_lanes(lanes), b.mul(squares, gains), 0.0)),
                    }
                }
            }
        });
        let (rim, cores) = totals.split_last().expect("there is a rim");
        let whole = cores.iter().fold(rim.reg, |sum, core| b.add(sum, core.reg));
        let margin = |core: &Total| {
            b.accumulate(core.reg, whole, b.value(Type::F32, -1.0 / MAX_CONTRAST));
            core.of_all_lanes(b)
        };
        if outputs.iter().all(|outputs| outputs.fixed().is_some()) {
            return cores.iter().map(margin).reduce(|least, margin| b.min(least, margin)).expect("there is a core");
        }
        // A core that lies past the last output does not count.
        let least = b.variable(margin(&cores[0]));
        for (number, core) in cores.iter().enumerate().skip(1) {
            let [below, beside] =
                [(0, number / across), (1, number % across)].map(|(i, at)| outputs[i].clone() + -2 * at as i64);
            b.when_positive(&below.lesser(&beside), || b.set(least, b.min(least, margin(core))));
        }
        least
    }

    /// Computes and stores `count` columns, from the column `start` on, of the patch whose first output is at `corner`.
    pub(super) fn convolve_directly(
        &self,
        b: &Builder,
        image: &Point,
        corner: &[Index; 2],
        (start, count): (&Index, usize),
    ) {
        let size = self.patch as usize;
        let depth = 9 * self.depth;
        let width = self.packing.width;
        let windows = self.gather_windows(b, image, corner);
        let sums = b.scratch(F32, size * size * width);
        b.for_each_piece(count, width, |first, count| {
            let first = first + start.clone();
            let line = self.packing.padded(count);
            let gemm = Gemm {
                arithmetic: Arithmetic::Float,
                left: Matrix { buffer: SCRATCH, start: windows.into(), depth_step: 1.into() },
                row_step: depth.into(),
                right: Matrix { buffer: self.plain, start: &first * depth as i64, depth_step: line.into() },
                rows: (size * size).count(),
                most_rows: (size * size).into(),
                columns: self.tiling.padded(count).into(),
                depth: depth.into(),
                ahead: None,
            };
            let place = |pixel: &Index, column: Index| pixel * width as i64 + column + sums;
            gemm.emit(b, self.tiling, |pixel, column, count, sum| {
                b.store(SCRATCH, F32, &place(&pixel, column), count, sum)
            });

            let [vertical, horizontal] = [0, 1].map(|i| &self.plane.0[i].axis);
            b.for_each(size * size, |pixel| {
                when_inside(b, &self.output_at(corner, &pixel), [&vertical.length, &horizontal.length], |[y, x]| {
                    let point = image.moved(vertical, y).moved(horizontal, x).moved(&self.column, first.clone());
                    let write = |column: Index, count: usize| {
                        let sum = b.load(SCRATCH, F32, &place(&pixel, column.clone()), b.lanes(), 1);
                        let lanes = Lanes { axis: self.column.var, count };
                        self.formula.write(b, &self.output, &point.moved(&self.column, column), lanes, Some(sum));
                    };
                    b.vectorized(|| b.for_each_piece(count, b.lanes(), write));
                });
            });
        });
    }

    /// Copies the window of each output of a patch, with its padding, into a row of scratch memory.
    fn gather_windows(&self, b: &Builder, image: &Point, corner: &[Index; 2]) -> i64 {
        let taps = 9 * (self.patch as usize).pow(2);
        let windows = b.scratch(F32, taps * self.depth);
        let clear = |at: Index, lanes| b.store(SCRATCH, F32, &(at + windows), lanes, b.value(Type::F32, 0.0));
        b.vectorized(|| b.for_each_piece(taps * self.depth, b.lanes(), clear));
        b.for_each(taps, |tap| {
            let output = self.output_at(corner, &tap.quotient(9));
            let within = tap.remainder(9).coordinates(&[3, 3]);
            let slides = &self.plane.0;
            let input = [0, 1].map(|i| output[i].clone() + within[i].clone() + -(slides[i].window.padding[0] as i64));
            when_inside(b, &input, [&slides[0].input, &slides[1].input], |[y, x]| {
                let from = image.locate(&self.input.start) + &y * &slides[0].step + &x * &slides[1].step;
                let to = &tap * self.depth as i64 + windows;
                let copy = |channel: Index, lanes: usize| {
                    let value = b.load(self.input.buffer, F32, &(from.clone() + channel.clone()), lanes, 1);
                    b.store(SCRATCH, F32, &(to.clone() + channel), lanes, value);
                };
                b.vectorized(|| b.for_each_piece(self.depth, b.lanes(), copy));
            });
        });
        windows
    }

    /// The coordinates of the output that has this number in its patch.
    fn output_at(&self, corner: &[Index; 2], pixel: &Index) -> [Index; 2] {
        let within = pixel.coordinates(&[self.patch as usize; 2]);
        [0, 1].map(|i| corner[i].clone() + within[i].clone())
    }
}

/// Runs `body` on `place`, if that lies within these extents.
fn when_inside(b: &Builder, place: &[Index; 2], extents: [&Size; 2], body: impl FnOnce([Index; 2])) {
    b.when_in(&place[0], 0, extents[0], |y| b.when_in(&place[1], 0, extents[1], |x| body([y, x])));
}
