//! Windows for the goal of size. The input rows under one row of output are copied, with their padding, into a *line
//! buffer* in scratch memory. One tile then serves every pixel, where a border would need a dozen others.

use super::accumulators::unrolling;
use super::builder::{Builder, words};
use super::bytes::{self, WORD};
use super::ir::{Access, Address, Reg, SCRATCH};
use super::matrix::Matrix;
use super::plane::{Plane, Slide};
use crate::graph::WindowAxis;
use crate::size::Index;
use crate::tensor::ElementType;

/// The image that a window slides over. No size or distance within it is open.
pub(super) struct Picture {
    /// Where it starts, and the distance between its channels.
    pub pixels: Matrix,
    pub element: ElementType,
    pub channels: usize,
    /// Whether its buffer is known to begin at a whole word.
    pub is_aligned: bool,
}

/// The most registers that a copy moves in one pass.
const MOST_MOVES: usize = 8;

/// How a picture's elements go to a line buffer.
struct Mover<'a> {
    b: &'a Builder<'a>,
    image: &'a Picture,
    /// Whether bytes go four at a time, and whether those are then aligned.
    has_words: bool,
    is_aligned: bool,
}

impl Mover<'_> {
    /// Runs `body` on the registers of each pass over `count` elements: for each, where it begins, and its access there.
    fn for_each_pass(&self, count: usize, body: impl Fn(&[(Index, Access)])) {
        let b = self.b;
        let word = Access { is_aligned: self.is_aligned, ..words(SCRATCH, 0.into(), 1) };
        let single = Access { element: self.image.element, is_aligned: true, ..word.clone() };
        let in_words = if self.has_words { count / WORD } else { 0 };
        for (first, units, size, access) in
            [(0, in_words, WORD, word), (in_words * WORD, count - in_words * WORD, 1, single)]
        {
            let moves = unrolling(units.div_ceil(b.lanes()), b.machine.compact.products_per_pass.min(MOST_MOVES));
            b.for_each_piece(units, moves.max(1) * b.lanes(), |start, units| {
                let register = |unit: usize| {
                    let at = &(start.clone() + unit as i64) * size as i64 + first as i64;
                    (at, Access { lanes: b.lanes().min(units - unit), ..access.clone() })
                };
                body(&(0..units).step_by(b.lanes()).map(register).collect::<Vec<_>>());
            });
        }
    }

    fn address(&self, buffer: usize, position: Index) -> Address {
        Address { buffer, offset: &position * self.image.element.size() as i64 }
    }

    fn fill(&self, to: Index, count: usize, value: Reg) {
        self.for_each_pass(count, |registers| {
            for (at, access) in registers {
                let address = self.address(SCRATCH, to.clone() + at.clone());
                self.b.store_access(Access { address, ..access.clone() }, value);
            }
        });
    }

    /// Copies elements that are `step` apart.
    fn copy(&self, to: Index, from: Index, count: usize, step: i64) {
        self.for_each_pass(count, |registers| {
            for (at, access) in registers {
                let address = self.address(self.image.pixels.buffer, from.clone() + at * step);
                let step = if access.lanes == 1 { 0 } else { step };
                let value = self.b.load_access(Access { address, step, ..access.clone() });
                let address = self.address(SCRATCH, to.clone() + at.clone());
                self.b.store_access(Access { address, ..access.clone() }, value);
            }
        });
    }
}

impl Plane {
    pub fn is_padded(&self) -> bool {
        self.0.iter().any(|slide| slide.window.padding != [0, 0])
    }

    /// The pixels in each row of a line buffer.
    pub(super) fn buffered_width(&self) -> usize {
        let horizontal = &self.0[1];
        (horizontal.axis.room() - 1) * horizontal.window.stride + horizontal.window.span()
    }

    /// Fills a line buffer for the output row `y`. Returns it, with a plane whose first row has its windows there.
    pub(super) fn buffer_lines(
        &self,
        b: &Builder,
        image: &Picture,
        y: &Index,
        fill: impl Fn() -> Reg,
    ) -> (Matrix, Self) {
        let Self([vertical, horizontal]) = self;
        let &Picture { ref pixels, element, channels, .. } = image;
        let width = self.buffered_width();
        let line = (width * channels) as i64;
        let margin = horizontal.window.padding[0].min(width);
        let copied = horizontal.input.room().min(width - margin);
        let start = b.scratch(element, vertical.window.size * width * channels);
        let depth_step = if channels == 1 { 1 } else { pixels.depth_step.most() };
        let distances =
            [pixels.start.clone(), vertical.step.index(), horizontal.step.index(), (channels as i64).into()];
        let is_aligned =
            image.is_aligned && distances.iter().all(|distance| distance.remainder(WORD as i64) == Index::default());
        let has_words = element.size() == 1 && depth_step == 1 && (is_aligned || b.machine.loads_unaligned);
        let mover = Mover { b, image, has_words, is_aligned };
        // A store of one byte takes the lowest of the word.
        let fill = || if has_words { bytes::repeated(b, fill()) } else { fill() };

        b.for_each(vertical.window.size, |tap| {
            let pixel = |x: Index| &tap * line + &x * channels as i64 + start;
            let row = b.index(&Slide { step: 1.into(), ..vertical.clone() }.offset(y, &tap));
            let is_inside = b.and(b.less(-1, row), b.less(row, vertical.input.most()));
            b.when(is_inside, || {
                let from = pixels.start.clone() + &b.bind(row, vertical.input.room()) * &vertical.step;
                b.vectorized(|| {
                    for (x, count) in [(0, margin), (margin + copied, width - margin - copied)] {
                        if count > 0 {
                            mover.fill(pixel((x as i64).into()), count * channels, fill());
                        }
                    }
                    let run = if horizontal.step.most() == depth_step * channels as i64 { copied.max(1) } else { 1 };
                    b.for_each(copied / run, |x| {
                        let from = from.clone() + &x * &horizontal.step;
                        mover.copy(pixel(x + margin as i64), from, run * channels, depth_step);
                    });
                });
            });
            if vertical.window.padding != [0, 0] {
                b.when(b.equal(is_inside, 0), || {
                    b.vectorized(|| mover.fill(pixel(0.into()), width * channels, fill()))
                });
            }
        });
        let unpadded = |window: WindowAxis| WindowAxis { padding: [0, 0], ..window };
        let plane = Self([
            Slide {
                window: WindowAxis::new(vertical.window.size),
                input: vertical.window.size.into(),
                step: line.into(),
                ..vertical.clone()
            },
            Slide {
                window: unpadded(horizontal.window),
                input: width.into(),
                step: channels.into(),
                ..horizontal.clone()
            },
        ]);
        (Matrix { buffer: SCRATCH, start: start.into(), depth_step: 1.into() }, plane)
    }
}
