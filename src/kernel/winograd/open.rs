//! Winograd's method over an open plane. A block is some patches in a row of all those of all images.
//!
//! The padding is in memory, so only a patch at the bottom or the right can be cut short. Its input is copied to scratch
//! memory first, and it stores only the outputs that there are.

use super::{Stack, Winograd, guard};
use crate::kernel::builder::{Builder, words};
use crate::kernel::bytes::WORD;
use crate::kernel::counting::Count;
use crate::kernel::formula::Point;
use crate::kernel::ir::{SCRATCH, Type};
use crate::kernel::matrix::Matrix;
use crate::kernel::plane::{Pixel, Spot};
use crate::size::{Index, Size};
use crate::tensor::ElementType::{F32, I32, I64};

impl Winograd {
    pub(super) fn emit_open(&self, b: &Builder) {
        let grid = self.patch.grid(&self.plane);
        let shape = [self.image.length.clone(), grid.0[0].axis.length.clone(), grid.0[1].axis.length.clone()];
        let patches: Size = shape.iter().product();
        let most = self.block(b);
        let blocks = patches.div_ceil(most);
        let size = patches.div_ceil(&blocks);
        let at = b.work_grid(&[blocks, self.panels().into()]);
        let panel = &at[1];

        // Each patch's place is worked out once, and kept in scratch memory.
        let places = b.scratch(I64, 3 * most);
        let first = &at[0] * &size;
        let count = b.bind(b.index(&(patches.index() - first.clone()).positive().lesser(&size.index())), most + 1);
        let slot = |rank: &Index, axis: usize| rank * 3 + (places + axis as i64);
        let place_patches = || {
            b.for_each(&count, |rank| {
                let number = b.bind(b.index(&(first.clone() + rank.clone())), patches.room());
                for (axis, coordinate) in b.coordinates(&number, &shape).iter().enumerate() {
                    b.store(SCRATCH, I64, &slot(&rank, axis), 1, b.index(coordinate));
                }
            });
        };
        let for_each_patch = |body: &dyn Fn(&Point, &Spot)| {
            b.for_each(&count, |rank| {
                let [image, y, x] =
                    [0, 1, 2].map(|axis| b.bind(b.load(SCRATCH, I64, &slot(&rank, axis), 1, 0), shape[axis].room()));
                body(&self.image_point(b, image), &Spot { corner: [y, x], rank });
            });
        };

        let margins = b.scratch(F32, if self.gains.is_some() { most } else { 0 });
        let inputs = self.room_for_inputs(b, most);
        b.once_for_neighbours(panel, || {
            place_patches();
            for_each_patch(&|point, spot| {
                self.by_outputs(b, spot, |outputs| {
                    b.freeing_scratch(|| self.transform_open(b, point, spot, outputs, &inputs, margins))
                });
            });
        });
        b.freeing_scratch(|| {
            let stacks = self.stacks(b, inputs, most);
            self.multiply_panel(b, &stacks, (&count, &size.min(most)), panel, |first, columns| {
                for_each_patch(&|point, spot| {
                    let point = point.moved(&self.column, first.clone());
                    let finish = |outputs: &[Index; 2]| self.finish(b, &point, columns, outputs, spot, &stacks.sums);
                    self.when_even(b, spot, margins, || self.by_outputs(b, spot, finish));
                });
            });
        });
        if self.gains.is_none() {
            return;
        }
        for_each_patch(&|point, spot| {
            b.when(b.equal(guard::is_even(b, &(spot.rank.clone() + margins)), 0), || {
                let corner = [0, 1].map(|i| &spot.corner[i] * self.patch as i64);
                b.in_piece(panel, self.column.room(), self.packing.width, |start, count| {
                    b.freeing_scratch(|| self.convolve_directly(b, point, &corner, (&start, count)));
                });
            });
        });
    }

    /// Runs `body` on the outputs along each side of the patch at `spot`. They are constants if it is whole.
    fn by_outputs(&self, b: &Builder, spot: &Spot, body: impl Fn(&[Index; 2])) {
        let size = self.patch as usize;
        let left = [0, 1].map(|i| b.index(&(self.plane.0[i].axis.length.index() - &spot.corner[i] * size as i64)));
        let is_cut = b.less(b.min(left[0], left[1]), size as i64);
        b.when(b.equal(is_cut, 0), || body(&[size.count(), size.count()]));
        b.when(is_cut, || body(&left.map(|left| b.bind(b.min(left, size as i64), size + 1))));
    }

    fn transform_open(&self, b: &Builder, point: &Point, spot: &Spot, outputs: &[Index; 2], to: &Stack, margins: i64) {
        let side = self.patch.side();
        let patch = Pixel { offset: [0, 0], taps: [0..side, 0..side] };
        if outputs[0].fixed().is_some() {
            return self.transform_input(b, point, (&patch, outputs), spot, to, margins);
        }
        let element = if self.bytes.is_some() { 1 } else { WORD as i64 };
        let pixel = self.depth * element as usize / WORD;
        let copy = b.scratch(I32, side * side * pixel);
        let grid = self.patch.grid(&self.plane);
        b.vectorized(|| {
            let clear = |at: Index, lanes| b.store(SCRATCH, I32, &(at + copy), lanes, b.value(Type::I32, 0));
            b.for_each_piece(side * side * pixel, b.lanes(), clear);
            b.for_each(outputs[0].clone() + 2, |y| {
                b.for_each(outputs[1].clone() + 2, |x| {
                    let from = point.locate(&self.input.start)
                        + grid.0[0].offset(&spot.corner[0], &y)
                        + grid.0[1].offset(&spot.corner[1], &x);
                    let to = &(&y * side as i64 + x) * pixel as i64 + copy;
                    b.for_each_piece(pixel, b.lanes(), |word, lanes| {
                        let value =
                            b.load_access(words(self.input.buffer, &from * element + &word * WORD as i64, lanes));
                        b.store(SCRATCH, I32, &(to.clone() + word), lanes, value);
                    });
                });
            });
        });
        let mut copied = self.clone();
        copied.input = Matrix { buffer: SCRATCH, start: (copy * WORD as i64 / element).into(), depth_step: 1.into() };
        copied.plane.0[0].step = (side * self.depth).into();
        copied.plane.0[1].step = self.depth.into();
        copied.transform_input(
            b,
            point,
            (&patch, outputs),
            &Spot { rank: spot.rank.clone(), ..Spot::default() },
            to,
            margins,
        );
    }
}
