//! Whether Winograd's method pays, with which patches, and how many of them make a block.

use super::filters::Filters;
use crate::graph::WindowAxis;
use crate::kernel::accumulators::Arithmetic;
use crate::kernel::domain::Axis;
use crate::kernel::plane::{Plane, Slide};
use crate::size::Size;
use crate::target::Machine;

/// The outputs along one side of a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Patch {
    Two = 2,
    Four = 4,
}

/// About the bytes that a core reads from beyond its own cache in a cycle.
const STREAMED_BYTES: f64 = 7.0;
/// The patches that a block holds even if they overflow the cache.
const FEWEST_PATCHES: usize = 16;

/// About the cycles that it takes to make a vector of filters for one point.
fn filter_cycles(arithmetic: Arithmetic) -> f64 {
    if arithmetic == Arithmetic::Float { 2.0 } else { 5.0 }
}

/// The fixed plane that an open one is judged by. Each side is the geometric mean of its range.
fn usual(plane: &Plane) -> Plane {
    Plane(plane.0.clone().map(|slide| {
        let length = &slide.axis.length;
        let middle = (length.least().max(1) as usize * length.room()).isqrt();
        let input = if slide.input.is_open() { (middle + 2).into() } else { slide.input };
        Slide { axis: Axis::new(slide.axis.var.id as usize, middle), input, ..slide }
    }))
}

impl Patch {
    /// The patches that make a convolution over `plane` clearly faster, the fastest first, if each has the `filters` given.
    /// Without them it would multiply as `direct` says.
    pub fn candidates(
        machine: &Machine,
        direct: Arithmetic,
        plane: &Plane,
        images: &Size,
        [depth, columns]: [usize; 2],
        filters: impl Fn(Self) -> Filters,
    ) -> Vec<Self> {
        let plane = &usual(plane);
        // What the method multiplies, and about how many times as fast as for floats a sum is, with it and without.
        let (arithmetic, speed, direct_speed) = match direct {
            Arithmetic::Bf16 => (Arithmetic::Float, 1.0, 2.0),
            Arithmetic::Bytes(_) => (Arithmetic::Pairs, 2.0, 3.2),
            Arithmetic::Float | Arithmetic::Pairs => (direct, 1.0, 1.0),
        };
        let suits = |slide: &Slide| {
            let WindowAxis { size, stride, dilation, padding } = slide.window;
            (size, stride, dilation) == (3, 1, 1) && padding[0].max(padding[1]) <= 1
        };
        // With few channels the rounding errors of the transforms do not average out.
        if !plane.0.iter().all(suits) || depth.min(columns) < 16 || machine.lanes == 1 {
            return Vec::new();
        }
        let vectors = |channels: usize| channels.div_ceil(machine.lanes) as f64;

        let cycles = |rows: usize, matrices: usize, stored: usize| {
            let products = (matrices * depth) as f64 * vectors(columns);
            let bytes = (4 * stored * depth * columns) as f64;
            let is_streamed = arithmetic == Arithmetic::Float && bytes > machine.cache_size as f64;
            (products * rows as f64 / 2.0).hypot(if is_streamed { bytes / STREAMED_BYTES } else { 0.0 })
        };
        let cost = |patch: Self| {
            let patches = patch.grid(plane).pixels();
            let together = patch.images(images, plane);
            let steps = depth / arithmetic.unit();
            let blocks = patches.div_ceil(patch.block(machine, plane, steps, filters(patch)));
            let (stored, making) = match filters(patch) {
                Filters::Stored => (patch.points(), 0.0),
                Filters::Made => (9, filter_cycles(arithmetic) * (blocks * patch.points() * steps) as f64),
            };
            (1.15 * cycles(together * patches, patch.points(), stored) / speed + making * vectors(columns))
                / together as f64
                + 3.0 * (patches * patch.points()) as f64 * (vectors(depth) + vectors(columns)) / speed
        };
        let mut patches = vec![Self::Two, Self::Four];
        patches.retain(|&patch| cost(patch) < 0.8 * cycles(plane.pixels(), 9, 9) / direct_speed);
        patches.sort_by(|&a, &b| cost(a).total_cmp(&cost(b)));
        patches
    }

    pub(super) fn side(self) -> usize {
        self as usize + 2
    }

    pub fn points(self) -> usize {
        self.side() * self.side()
    }

    /// The plane whose pixels are the patches of `plane`, and whose taps are the inputs under them.
    pub(super) fn grid(self, plane: &Plane) -> Plane {
        Plane(plane.0.clone().map(|slide| Slide {
            axis: Axis::new(slide.axis.var.id as usize, slide.axis.length.div_ceil(self as usize)),
            window: WindowAxis { size: self.side(), stride: self as usize, ..slide.window },
            ..slide
        }))
    }

    /// The patches in a block, if possible whole rows of them. They are few, so that threads have enough blocks. If `filters` are made for
    /// each block, or the plane is open, there are more, as far as the cache has room for their transformed inputs, each of which is `depth` words.
    pub fn block(self, machine: &Machine, plane: &Plane, depth: usize, filters: Filters) -> usize {
        let grid = self.grid(plane);
        let room = machine.cache_size / 3 / (4 * self.points() * depth);
        let most = if filters == Filters::Made || plane.is_open() {
            room.clamp(FEWEST_PATCHES, 2 * FEWEST_PATCHES)
        } else {
            FEWEST_PATCHES
        };
        if plane.is_open() {
            return most.min(grid.pixels());
        }
        let width = grid.width();
        let height = grid.pixels() / grid.width();
        let evened = |count: usize, most: usize| count.div_ceil(count.div_ceil(most));
        if width > most { evened(width, most) } else { evened(height, most / width) * width }
    }

    /// The rows of the products of a block that has at `most` so many.
    pub fn rows(self, images: &Size, plane: &Plane, most: usize) -> Size {
        if !plane.is_open() {
            return most.into();
        }
        (self.grid(plane).0.iter().map(|slide| &slide.axis.length).product::<Size>() * images).min(most)
    }

    /// How many of the `images` share a block, and with it one pass over the weights.
    pub fn images(self, images: &Size, plane: &Plane) -> usize {
        let Some(images) = images.fixed().filter(|_| !plane.is_open()) else { return 1 };
        let most = if self.grid(plane).pixels() <= FEWEST_PATCHES {
            2 * FEWEST_PATCHES / self.grid(plane).pixels()
        } else {
            1
        };
        (1..=most).rfind(|&count| images.is_multiple_of(count)).unwrap_or(1)
    }
}
