//! A chain of window kernels that take turns, a row at a time. Between two of them lies a *ring* of only those rows that
//! the second still needs, in place of a whole tensor. No row is computed twice.

use super::builder::Builder;
use super::ir::{Address, SCRATCH};
use super::matmul::Matmul;
use super::plane::Slide;
use super::stencil::Stencil;
use super::sweep::{Lead, Sweep};
use super::tiling::Tiling;
use super::{Descriptor, Summary};
use crate::size::Index;
use crate::target::{Goal, Machine};
use crate::tensor::ElementType::U8;

/// A compact kernel that can compute any one row of its only image.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RowKernel {
    Matmul(Matmul),
    Stencil(Stencil),
}

impl RowKernel {
    /// The kernel of `descriptor`, if it is one. A plain product has its pixels cut into so many `rows`.
    pub fn new(descriptor: &Descriptor, machine: &Machine, rows: usize) -> Option<Self> {
        let kernel = match descriptor {
            Descriptor::Matmul(whole) => {
                let cut = whole.in_rows(rows, |pixels| Tiling::compact(machine, whole.arithmetic, pixels).rows);
                Self::Matmul(cut.unwrap_or_else(|| whole.clone()))
            }
            Descriptor::Stencil(stencil) => Self::Stencil(stencil.clone()),
            _ => return None,
        };
        let is_fit = |sweep: Sweep| {
            let window = sweep.plane.0[0].window;
            sweep.has_one_image() && sweep.is_orderly() && window.padding[0] < window.span()
        };
        kernel.try_sweep().is_some_and(is_fit).then_some(kernel)
    }

    fn try_sweep(&self) -> Option<Sweep<'_>> {
        match self {
            Self::Matmul(kernel) => kernel.sweep(),
            Self::Stencil(kernel) => kernel.sweep(),
        }
    }

    fn sweep(&self) -> Sweep<'_> {
        self.try_sweep().expect("that was checked")
    }

    fn vertical(&self) -> &Slide {
        &self.sweep().plane.0[0]
    }

    /// The number of the buffer that its windows read.
    pub fn input(&self) -> usize {
        self.sweep().input
    }

    /// The ring that can take the place of a buffer of `size` bytes, which this kernel writes and `next` reads.
    pub fn ring_to(&self, next: &Self, size: usize) -> Option<Ring> {
        let rows = self.vertical().axis.room();
        let agree =
            next.vertical().input == rows && self.sweep().writes_rows_of(size) && next.sweep().reads_rows_of(size);
        agree.then(|| Ring { rows: next.vertical().window.span().min(rows), line: size / rows })
    }

    /// The bytes of scratch memory that it needs for itself, if it reads a ring or if not.
    pub fn scratch_size(&self, machine: &Machine, reads_ring: bool) -> usize {
        let b = Builder::new(machine, Goal::Size);
        self.emit_row(&b, &Index::default(), reads_ring);
        b.finish().scratch_size
    }

    fn emit_row(&self, b: &Builder, y: &Index, reads_ring: bool) {
        // A tile's rows must be evenly spaced, which those of a ring are not where it wraps.
        let is_buffered = self.sweep().plane.is_padded() || (reads_ring && self.vertical().window.size > 1);
        match self {
            Self::Matmul(kernel) => kernel.emit_row(b, y, is_buffered),
            Self::Stencil(kernel) => kernel.emit_row(b, y, is_buffered),
        }
    }

    fn descriptor(&self) -> Descriptor {
        match self {
            Self::Matmul(kernel) => Descriptor::Matmul(kernel.clone()),
            Self::Stencil(kernel) => Descriptor::Stencil(kernel.clone()),
        }
    }
}

/// The latest `rows` rows of a tensor, of `line` bytes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ring {
    rows: usize,
    line: usize,
}

impl Ring {
    pub fn size(&self) -> usize {
        self.rows * self.line
    }

    /// Where the ring holds the byte that the tensor would have at `offset`.
    fn wrap(&self, offset: &Index) -> Index {
        let line = self.line as i64;
        &offset.quotient(line).remainder(self.rows as i64) * line + offset.remainder(line)
    }
}

/// Computes what its stages would, one after another, but stores only the result of the last.
///
/// Each stage but the first reads the one before it through a ring. There is one work item.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rolled {
    pub stages: Vec<Stage>,
    pub rings: Vec<Ring>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stage {
    pub kernel: RowKernel,
    /// What each of its buffers is in the whole.
    pub buffers: Vec<Home>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Home {
    Buffer(usize),
    Ring(usize),
}

/// The first stage computes a row at each *tick*. A later one computes its row `y` at the tick `y * period + delay`, which
/// is when the last row under that window has just been made.
#[derive(Clone, Copy)]
struct Timing {
    period: usize,
    delay: usize,
}

fn timings<'a>(kernels: impl Iterator<Item = &'a RowKernel>) -> Vec<Timing> {
    let mut timings = vec![Timing { period: 1, delay: 0 }];
    for window in kernels.skip(1).map(|kernel| kernel.vertical().window) {
        let Timing { period, delay } = timings[timings.len() - 1];
        timings.push(Timing {
            period: period.saturating_mul(window.stride),
            delay: delay.saturating_add(period.saturating_mul(window.span() - 1 - window.padding[0])),
        });
    }
    timings
}

impl Rolled {
    /// How far before the input of the first of these `kernels` the result of the last may begin, if they roll.
    pub fn lead(kernels: &[&RowKernel]) -> Option<Lead> {
        let [first, .., last] = kernels else { return None };
        let Timing { period, delay } = *timings(kernels.iter().copied()).last()?;
        let first_read = first.sweep().first_read(first.vertical());
        let written = last.sweep().written(last.vertical())?;
        let ahead = |y: usize| {
            let unread = y * period + delay + 1;
            (unread < first.vertical().axis.room()).then(|| written(y) - first_read(unread))
        };
        let bytes = (0..last.vertical().axis.room()).map_while(ahead).fold(0, i64::max);
        Some(Lead { input: first.input(), bytes: bytes as usize })
    }

    /// The ticks that these `kernels` take, if they roll.
    pub fn ticks(kernels: &[&RowKernel]) -> usize {
        let end = |(kernel, timing): (&&RowKernel, Timing)| {
            timing.period.saturating_mul(kernel.vertical().axis.room()).saturating_add(timing.delay)
        };
        kernels.iter().zip(timings(kernels.iter().copied())).map(end).max().unwrap_or(0)
    }

    pub(super) fn summaries(&self) -> impl Iterator<Item = Summary> {
        self.stages.iter().map(|stage| stage.kernel.descriptor().summary())
    }

    pub(super) fn emit(self, b: &Builder) {
        let starts: Vec<i64> = self.rings.iter().map(|ring| b.scratch(U8, ring.size())).collect();
        let kernels: Vec<&RowKernel> = self.stages.iter().map(|stage| &stage.kernel).collect();
        b.for_each(Self::ticks(&kernels), |tick| {
            for (number, (stage, timing)) in self.stages.iter().zip(timings(kernels.iter().copied())).enumerate() {
                let relocate = |address: &Address| match stage.buffers.get(address.buffer) {
                    None => address.clone(),
                    Some(&Home::Buffer(buffer)) => Address { buffer, ..address.clone() },
                    Some(&Home::Ring(ring)) => {
                        Address { buffer: SCRATCH, offset: self.rings[ring].wrap(&address.offset) + starts[ring] }
                    }
                };
                at_its_ticks(b, &tick, timing, stage.kernel.vertical().axis.room(), |y| {
                    for mut statement in b.nested(|| b.freeing_scratch(|| stage.kernel.emit_row(b, &y, number > 0))) {
                        statement.relocate(&relocate);
                        b.push(statement);
                    }
                });
            }
        });
    }
}

/// Runs `body` on that one of so many `rows` whose time `tick` is, if any.
fn at_its_ticks(b: &Builder, tick: &Index, Timing { period, delay }: Timing, rows: usize, body: impl FnOnce(Index)) {
    b.when_in(tick, delay, (rows - 1) * period + 1, |since| {
        let is_due = b.equal(b.index(&since.remainder(period as i64)), 0);
        b.when(is_due, || body(b.bind(b.index(&since.quotient(period as i64)), rows)));
    });
}
