//! Windows for the goal of size. The input rows under one row of output are copied, with their padding, into a *line
//! buffer* in scratch memory. One tile then serves every pixel, where a border would need a dozen others.

use super::builder::Builder;
use super::bytes::{self, WORD};
use super::index::Index;
use super::ir::{Reg, SCRATCH};
use super::matrix::Matrix;
use super::plane::{Pixel, Plane, Slide};
use crate::graph::WindowAxis;
use crate::tensor::ElementType;

/// The image that a window slides over.
pub(super) struct Picture {
    /// Where it starts, and the distance between its channels.
    pub pixels: Matrix,
    pub element: ElementType,
    pub channels: usize,
}

impl Plane {
    pub(super) fn is_padded(&self) -> bool {
        self.0.iter().any(|slide| slide.window.padding != [0, 0])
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
        let &Picture { ref pixels, element, channels } = image;
        let width = (horizontal.axis.extent - 1) * horizontal.window.stride + horizontal.window.span();
        let line = (width * channels) as i64;
        let margin = horizontal.window.padding[0].min(width);
        let start = b.scratch(element, vertical.window.size * width * channels);
        let has_words = element.size() == 1 && channels.is_multiple_of(WORD) && b.machine.lanes > 1;
        let (unit, moved) = if has_words { (WORD, ElementType::I32) } else { (1, element) };
        let for_each_vector = |count: usize, body: &dyn Fn(Index, usize)| {
            b.for_each_piece(count / unit, b.lanes(), |at, lanes| body(&at * unit as i64, lanes));
        };
        let store = |at: Index, lanes, value| b.store(SCRATCH, moved, &at.quotient(unit as i64), lanes, value);

        b.vectorized(|| {
            let fill = if has_words { bytes::repeated(b, fill()) } else { fill() };
            for_each_vector(vertical.window.size * width * channels, &|at, lanes| store(at + start, lanes, fill));
        });
        b.for_each(vertical.window.size, |tap| {
            let row = Slide { step: 1, ..*vertical }.offset(y, &tap);
            b.when_in(&row, 0, vertical.input, |row| {
                let from = pixels.start.clone() + &row * vertical.step;
                let to = &tap * line + start;
                let copy = |x: Index| {
                    for_each_vector(channels, &|channel, lanes| {
                        let at = from.clone() + &x * horizontal.step + &channel * pixels.depth_step;
                        let value = match has_words {
                            true => b.load_words(pixels.buffer, at, lanes),
                            false => b.load(pixels.buffer, element, &at, lanes, pixels.depth_step),
                        };
                        store(to.clone() + &(x.clone() + margin as i64) * channels as i64 + channel, lanes, value);
                    });
                };
                b.vectorized(|| b.for_each(horizontal.input.min(width - margin), copy));
            });
        });
        let unpadded = |window: WindowAxis| WindowAxis { padding: [0, 0], ..window };
        let plane = Self([
            Slide {
                window: WindowAxis::new(vertical.window.size),
                input: vertical.window.size,
                step: line,
                ..*vertical
            },
            Slide { window: unpadded(horizontal.window), input: width, step: channels as i64, ..*horizontal },
        ]);
        (Matrix { buffer: SCRATCH, start: start.into(), depth_step: 1 }, plane)
    }

    /// `count` neighbours in a row, all of whose taps are inside.
    pub(super) fn inner_pixels(&self, count: usize) -> Vec<Pixel> {
        let taps = self.0.map(|slide| 0..slide.window.size);
        (0..count as i64).map(|x| Pixel { offset: [0, x], taps: taps.clone() }).collect()
    }
}
