//! The output pixels of a sliding window, cut into tiles.
//!
//! Each pixel knows which of its taps lie inside the input, so a tile at the border simply leaves the others out.
//! Neighbouring tiles that look alike become a loop, which is what splits the border from the interior.
//!
//! An open plane has its padding in memory, and so no border. Its tiles are counted as it runs, row by row.

use std::ops::Range;

use super::builder::Builder;
use super::domain::Axis;
use super::formula::Point;
use super::sums::Sums;
use crate::graph::WindowAxis;
use crate::size::{Index, Size};

/// One spatial axis of a window kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slide {
    /// The output's coordinate.
    pub axis: Axis,
    pub window: WindowAxis,
    /// The input's extent.
    pub input: Size,
    /// The distance in memory between neighbours of the input.
    pub step: Size,
}

impl Slide {
    /// An axis along which each output reads just its own input.
    pub fn pointwise(axis: Axis, step: impl Into<Size>) -> Self {
        Self { window: WindowAxis::new(1), input: axis.length.clone(), axis, step: step.into() }
    }

    /// The end of the stretch of windows, from `position` on, that have the same taps inside the input.
    fn end_of_alike(&self, position: usize) -> usize {
        // Both bounds only fall as the window moves on, so the stretch can be bisected.
        let bounds = |position: usize| self.window.tap_bounds(position, self.input.room());
        let mut unsure = position + 1..self.axis.room();
        while !unsure.is_empty() {
            let middle = unsure.start.midpoint(unsure.end);
            unsure = if bounds(middle) == bounds(position) { middle + 1..unsure.end } else { unsure.start..middle };
        }
        unsure.start
    }

    /// Where a tap of the window at `position` is in memory.
    pub fn offset(&self, position: &Index, tap: &Index) -> Index {
        let WindowAxis { stride, dilation, padding, .. } = self.window;
        &(position * stride as i64 + tap * dilation as i64 + -(padding[0] as i64)) * &self.step
    }
}

/// The vertical and the horizontal axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Plane(pub [Slide; 2]);

/// The axes of a window that come before its plane, as the depth of a volume does. They have no padding, so to a tile
/// they are only more taps: it repeats its work on each *slice* of the input.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Slices(pub Vec<Slide>);

impl Slices {
    /// The output's coordinates.
    pub fn axes(&self) -> impl Iterator<Item = Axis> {
        self.0.iter().map(|slide| slide.axis.clone())
    }

    /// The slices under one window.
    pub fn count(&self) -> usize {
        self.0.iter().map(|slide| slide.window.size).product()
    }

    /// Runs `body(number, offset)` on each slice under the window at `point`. Each adds `terms` terms to `sums`.
    pub(super) fn for_each(&self, b: &Builder, sums: &Sums, terms: usize, point: &Point, body: &dyn Fn(Index, Index)) {
        let Some((slide, inner)) = self.0.split_first() else { return body(0.into(), 0.into()) };
        let inner = Self(inner.to_vec());
        sums.for_each(b, slide.window.size, inner.count() * terms, |tap| {
            let first = &tap * inner.count() as i64;
            let start = slide.offset(&point.locate(&slide.axis.index()), &tap);
            inner.for_each(b, sums, terms, point, &|number, offset| {
                body(number + first.clone(), offset + start.clone())
            });
        });
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pixel {
    /// Its coordinates, relative to the first pixel of its tile.
    pub offset: [i64; 2],
    /// Its taps that lie inside the input.
    pub taps: [Range<usize>; 2],
}

/// `count` equal pieces of the plane, the first at `origin` relative to the piece around them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Run {
    origin: [i64; 2],
    step: [i64; 2],
    count: usize,
    piece: Piece,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    Tile(Vec<Pixel>),
    Group(Vec<Run>),
}

/// Where a piece is.
#[derive(Clone, Debug, Default)]
pub(super) struct Spot {
    /// The coordinates of its first pixel.
    pub corner: [Index; 2],
    /// How many tiles of its block come before it.
    pub rank: Index,
}

impl Plane {
    pub fn is_open(&self) -> bool {
        self.0.iter().any(|slide| slide.axis.length.is_open() || slide.input.is_open())
    }

    /// The most pixels in a row.
    pub(super) fn width(&self) -> usize {
        self.0[1].axis.room()
    }

    /// The most in all.
    pub fn pixels(&self) -> usize {
        self.0[0].axis.room() * self.width()
    }

    pub fn taps(&self) -> usize {
        self.0[0].window.size * self.0[1].window.size
    }

    /// `point`, at a pixel of the tile at `spot`.
    pub(super) fn place(&self, point: &Point, spot: &Spot, pixel: &Pixel) -> Point {
        (0..2).fold(point.clone(), |point, i| point.moved(&self.0[i].axis, spot.corner[i].clone() + pixel.offset[i]))
    }

    /// `count` neighbours in a row, all of whose taps are inside.
    pub(super) fn inner_pixels(&self, count: usize) -> Vec<Pixel> {
        let taps = [0, 1].map(|i| 0..self.0[i].window.size);
        (0..count as i64).map(|x| Pixel { offset: [0, x], taps: taps.clone() }).collect()
    }

    /// Cuts the pixels of a fixed plane, in row-major order, into blocks of `sizes[0]`, those into groups of `sizes[1]` and so on, and
    /// the last groups into nearly equal tiles of at most `tile` pixels. It takes time by the runs, not by the pixels.
    pub(super) fn cut(&self, sizes: &[usize], tile: usize) -> Vec<Run> {
        self.cut_range(0..self.pixels(), sizes, tile)
    }

    fn cut_range(&self, range: Range<usize>, sizes: &[usize], tile: usize) -> Vec<Run> {
        let coordinates = |pixel: usize| [pixel / self.width(), pixel % self.width()];
        let relative =
            |pixel: usize, to: usize| [0, 1].map(|i| coordinates(pixel)[i] as i64 - coordinates(to)[i] as i64);
        let mut runs: Vec<Run> = Vec::new();
        let mut start = range.start;
        while start < range.end {
            let left = range.end - start;
            let end = start + sizes.first().map_or(left.div_ceil(left.div_ceil(tile)), |&size| size.min(left));
            let pixel = |pixel: usize| Pixel {
                offset: relative(pixel, start),
                taps: [0, 1].map(|i| self.0[i].window.taps_inside(coordinates(pixel)[i], self.0[i].input.room())),
            };
            let piece = match sizes {
                [] => Piece::Tile((start..end).map(pixel).collect()),
                [_, inner @ ..] => Piece::Group(self.cut_range(start..end, inner, tile)),
            };
            let origin = relative(start, range.start);
            let length = end - start;
            let Some(run) = runs.last_mut().and_then(|run| run.extend(&piece, origin).then_some(run)) else {
                runs.push(Run { origin, step: [0, 0], count: 1, piece });
                start = end;
                continue;
            };
            // Nearly equal tiles begin with the longer ones.
            let as_long = if sizes.is_empty() { (left - 1) % left.div_ceil(tile) + 1 } else { left / length };
            let alike = as_long.min(self.room_for_alike(start, run.step) / length).max(1);
            run.count += alike - 1;
            start += alike * length;
        }
        runs
    }

    /// The pixels from `start` on in which pieces that move by `step` are sure to look alike.
    fn room_for_alike(&self, start: usize, step: [i64; 2]) -> usize {
        let Self([vertical, horizontal]) = self;
        match step {
            [_, 0] => vertical.end_of_alike(start / self.width()) * self.width() - start,
            [0, _] => horizontal.end_of_alike(start % self.width()) - start % self.width(),
            _ => 0,
        }
    }
}

impl Run {
    /// Takes in one more piece, if it is the same as the others and comes next.
    fn extend(&mut self, piece: &Piece, origin: [i64; 2]) -> bool {
        let distance = [0, 1].map(|i| origin[i] - self.origin[i]);
        let step = if self.count == 1 { distance } else { self.step };
        let continues = self.piece == *piece && distance == step.map(|step| step * self.count as i64);
        if continues {
            self.step = step;
            self.count += 1;
        }
        continues
    }

    fn corner(&self, outer: &Spot, member: &Index) -> [Index; 2] {
        [0, 1].map(|i| outer.corner[i].clone() + member * self.step[i] + self.origin[i])
    }
}

impl Spot {
    /// The spot that lies so many rows, pixels and tiles further on.
    pub fn moved(&self, [down, across]: [Index; 2], tiles: Index) -> Self {
        Self {
            corner: [self.corner[0].clone() + down, self.corner[1].clone() + across],
            rank: self.rank.clone() + tiles,
        }
    }
}

/// The number of pieces in `runs`.
pub(super) fn count(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.count).sum()
}

/// The tiles of the largest of them.
pub(super) fn most_tiles(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.piece.tiles()).max().unwrap_or(0)
}

/// Runs `body` on the piece of `blocks` that has the number `block`. They are the parts of what is at `outer`.
pub(super) fn in_block(b: &Builder, blocks: &[Run], block: &Index, outer: &Spot, body: impl Fn(&Piece, &Spot)) {
    let mut first = 0;
    for run in blocks {
        b.when_in(block, first, run.count, |member| {
            body(&run.piece, &Spot { corner: run.corner(outer, &member), rank: Index::default() });
        });
        first += run.count;
    }
}

impl Piece {
    pub fn parts(&self) -> &[Run] {
        if let Self::Group(runs) = self { runs } else { &[] }
    }

    pub fn tiles(&self) -> usize {
        match self {
            Self::Tile(_) => 1,
            Self::Group(runs) => runs.iter().map(|run| run.count * run.piece.tiles()).sum(),
        }
    }

    pub fn for_each_tile(&self, b: &Builder, spot: &Spot, body: &dyn Fn(&[Pixel], &Spot)) {
        let (runs, mut rank) = match self {
            Self::Tile(pixels) => return body(pixels, spot),
            Self::Group(runs) => (runs, spot.rank.clone()),
        };
        for run in runs {
            let tiles = run.piece.tiles() as i64;
            b.for_each(run.count, |member| {
                let spot = Spot { corner: run.corner(spot, &member), rank: rank.clone() + &member * tiles };
                run.piece.for_each_tile(b, &spot, body);
            });
            rank = rank + run.count as i64 * tiles;
        }
    }
}

/// The stretches of taps along axis `i` over which the same `pixels` are inside the input, each with those pixels.
///
/// They cover the taps `always`, and any others for which some pixel is inside.
pub(super) fn stretches(
    pixels: &[Pixel],
    among: &[usize],
    i: usize,
    always: Range<usize>,
) -> Vec<(Range<usize>, Vec<usize>)> {
    let ranges = among.iter().map(|&p| &pixels[p].taps[i]).chain([&always]);
    let mut edges: Vec<usize> = ranges.flat_map(|taps| [taps.start, taps.end]).collect();
    edges.sort_unstable();
    edges.dedup();
    let inside = |tap: usize| among.iter().copied().filter(|&p| pixels[p].taps[i].contains(&tap)).collect::<Vec<_>>();
    let all = edges.windows(2).map(|pair| (pair[0]..pair[1], inside(pair[0])));
    all.filter(|(taps, inside)| always.contains(&taps.start) || !inside.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pixel of `runs`, with its place in the plane.
    fn pixels(runs: &[Run], corner: [i64; 2]) -> Vec<Pixel> {
        let mut all = Vec::new();
        for (run, member) in runs.iter().flat_map(|run| (0..run.count as i64).map(move |member| (run, member))) {
            let corner = [0, 1].map(|i| corner[i] + run.origin[i] + member * run.step[i]);
            let placed = |pixel: &Pixel| Pixel { offset: [0, 1].map(|i| corner[i] + pixel.offset[i]), ..pixel.clone() };
            match &run.piece {
                Piece::Tile(tile) => all.extend(tile.iter().map(placed)),
                Piece::Group(inner) => all.extend(pixels(inner, corner)),
            }
        }
        all
    }

    #[test]
    fn runs_cover_each_pixel_once_with_its_own_taps() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..1000 {
            let plane = Plane([0, 1].map(|id| {
                let padding = [rng.usize(..9), rng.usize(..9)];
                let window =
                    WindowAxis { size: rng.usize(1..6), stride: rng.usize(1..3), dilation: rng.usize(1..4), padding };
                let input = Size::from(window.span() + rng.usize(..30));
                Slide { axis: Axis::new(id, window.positions(&input)), window, input, step: 1.into() }
            }));
            let size = |_| if rng.bool() { rng.usize(1..20) } else { rng.usize(1..4) * plane.width() };
            let sizes: Vec<usize> = (0..2).map(size).collect();
            let pixel = |number: usize| {
                let place = [number / plane.width(), number % plane.width()];
                let taps = [0, 1].map(|i| plane.0[i].window.taps_inside(place[i], plane.0[i].input.room()));
                Pixel { offset: place.map(|coordinate| coordinate as i64), taps }
            };
            let runs = plane.cut(&sizes[..rng.usize(..3)], rng.usize(1..9));
            assert!(pixels(&runs, [0, 0]).into_iter().eq((0..plane.pixels()).map(pixel)), "{plane:?} {sizes:?}");
        }
    }
}
