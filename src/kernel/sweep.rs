//! How a compact window kernel passes over its input and its output, from the top down. That is what lets the two
//! overlap in memory, and lets such kernels [roll](super::rolled).

use super::domain::Axis;
use super::formula::{Formula, Output};
use super::plane::{Plane, Slide};
use crate::size::Index;
use crate::tensor::ElementType;

/// On one thread the kernel takes the points of `batch` in order, and in each the rows of `plane`. If that is padded, it
/// has copied all that a row reads before it writes any of the row. Nothing about it is open.
pub(super) struct Sweep<'a> {
    pub batch: &'a [Axis],
    pub plane: &'a Plane,
    /// The buffer that the windows read, where in it the channels of the first pixel are, and their type.
    pub input: usize,
    pub pixel: Index,
    pub element: ElementType,
    /// The pixels that it takes at once if there is only one row.
    pub stretch: usize,
    pub formula: &'a Formula,
    pub output: &'a Output,
}

/// A result may take the place of what has been read of `input`, if it begins at least `bytes` before that buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lead {
    pub input: usize,
    pub bytes: usize,
}

/// The bounds of `index` where these `axes` are 0.
fn range_without(index: &Index, axes: &[Axis]) -> (i64, i64) {
    index.substitute(&|var| if axes.iter().any(|axis| axis.var == var) { Index::default() } else { var.into() }).range()
}

impl Sweep<'_> {
    /// Whether only the windows read the input, and they move up through it.
    pub fn is_orderly(&self) -> bool {
        self.plane.0.iter().all(|slide| slide.step.least() >= 0)
            && self.formula.loads().all(|(buffer, ..)| buffer != self.input)
    }

    pub fn has_one_image(&self) -> bool {
        self.batch.iter().all(|axis| axis.room() == 1)
    }

    fn output_size(&self) -> i64 {
        self.formula.element(self.output.value).size() as i64
    }

    /// For each position along `slide`, the first byte of the first image that the windows from there on read.
    pub fn first_read(&self, slide: &Slide) -> impl Fn(usize) -> i64 + use<> {
        let origin = range_without(&self.pixel, self.batch).0;
        let size = self.element.size() as i64;
        let (window, step) = (slide.window, slide.step.most());
        move |position| {
            let first = (position * window.stride).saturating_sub(window.padding[0]);
            (origin + first as i64 * step) * size
        }
    }

    /// For each position along `slide`, the end of what is written there for the first image.
    pub fn written(&self, slide: &Slide) -> Option<impl Fn(usize) -> i64 + use<>> {
        let step = self.output.position.stride(slide.axis.var).filter(|&step| step >= 0)?;
        let last = range_without(&self.output.position, &[self.batch, std::slice::from_ref(&slide.axis)].concat()).1;
        let size = self.output_size();
        Some(move |position: usize| (last + 1 + position as i64 * step) * size)
    }

    pub fn lead(&self) -> Option<Lead> {
        let Plane([vertical, horizontal]) = self.plane;
        let is_by_rows = vertical.axis.room() > 1 || self.plane.is_padded();
        let (slide, stretch) = if is_by_rows { (vertical, 1) } else { (horizontal, self.stretch) };
        let count = slide.axis.room();
        let first_read = self.first_read(slide);
        let written = self.written(slide).filter(|_| self.is_orderly())?;
        let ahead = |first: usize| {
            let unread = first + usize::from(self.plane.is_padded());
            let is_needed = unread < count || !self.has_one_image();
            is_needed.then(|| written((first + stretch).min(count) - 1) - first_read(unread.min(count - 1)))
        };
        let within = (0..count).step_by(stretch).filter_map(ahead).max().unwrap_or(0);
        let drift = match self.batch.iter().filter(|axis| axis.room() > 1).collect::<Vec<_>>()[..] {
            [] => 0,
            [image] => {
                let read = self.pixel.stride(image.var)? * self.element.size() as i64;
                let written = self.output.position.stride(image.var)? * self.output_size();
                let is_one_after_another = read >= first_read(count - 1) - first_read(0);
                is_one_after_another.then_some((written - read).max(0) * (image.room() as i64 - 1))?
            }
            _ => return None,
        };
        Some(Lead { input: self.input, bytes: (within + drift).max(0) as usize })
    }

    /// Whether each row of the output is one of as many equal parts of a buffer of `size` bytes.
    pub fn writes_rows_of(&self, size: usize) -> bool {
        let rows = &self.plane.0[0].axis;
        let within = range_without(&self.output.position, std::slice::from_ref(rows));
        self.output
            .position
            .stride(rows.var)
            .is_some_and(|step| are_rows(rows.room(), step, within, self.output_size(), size))
    }

    /// The same for the input.
    pub fn reads_rows_of(&self, size: usize) -> bool {
        let Plane([vertical, horizontal]) = self.plane;
        let (low, high) = self.pixel.range();
        let within = (low, high + (horizontal.input.most() - 1) * horizontal.step.most());
        are_rows(vertical.input.room(), vertical.step.most(), within, self.element.size() as i64, size)
    }
}

fn are_rows(count: usize, step: i64, (low, high): (i64, i64), element: i64, size: usize) -> bool {
    count as i64 * step * element == size as i64 && 0 <= low && high < step
}
