//! The output pixels of a sliding window, cut into tiles.
//!
//! Each pixel knows which of its taps lie inside the input, so a tile at the border simply leaves the others out.
//! Neighbouring tiles that look alike become a loop, which is what splits the border from the interior.

use std::ops::Range;

use super::builder::Builder;
use super::formula::Point;
use super::index::{Index, Var};
use crate::graph::WindowAxis;

/// One spatial axis of a window kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slide {
    /// The output's coordinate.
    pub axis: Var,
    pub window: WindowAxis,
    /// The input's extent.
    pub input: usize,
    /// The distance in memory between neighbours of the input.
    pub step: i64,
}

impl Slide {
    /// An axis along which each output reads just its own input.
    pub fn pointwise(axis: Var, step: i64) -> Self {
        Self { axis, window: WindowAxis::new(1), input: axis.extent, step }
    }

    /// Where a tap of the window at `position` is in memory.
    pub(super) fn offset(&self, position: &Index, tap: &Index) -> Index {
        let WindowAxis { stride, dilation, padding, .. } = self.window;
        &(position * stride as i64 + tap * dilation as i64 + -(padding[0] as i64)) * self.step
    }
}

/// The vertical and the horizontal axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Plane(pub [Slide; 2]);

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
    pub(super) fn width(&self) -> usize {
        self.0[1].axis.extent
    }

    pub fn pixels(&self) -> usize {
        self.0[0].axis.extent * self.width()
    }

    pub fn taps(&self) -> usize {
        self.0[0].window.size * self.0[1].window.size
    }

    /// `point`, at a pixel of the tile at `spot`.
    pub(super) fn place(&self, point: &Point, spot: &Spot, pixel: &Pixel) -> Point {
        (0..2).fold(point.clone(), |point, i| point.moved(self.0[i].axis, spot.corner[i].clone() + pixel.offset[i]))
    }

    /// Cuts the pixels, in row-major order, into blocks of `sizes[0]`, those into groups of `sizes[1]` and so on, and
    /// the last groups into nearly equal tiles of at most `tile` pixels.
    pub(super) fn cut(&self, sizes: &[usize], tile: usize) -> Vec<Run> {
        self.cut_range(0..self.pixels(), sizes, tile)
    }

    fn cut_range(&self, range: Range<usize>, sizes: &[usize], tile: usize) -> Vec<Run> {
        let coordinates = |pixel: usize| [pixel / self.width(), pixel % self.width()];
        let relative =
            |pixel: usize, to: usize| [0, 1].map(|i| coordinates(pixel)[i] as i64 - coordinates(to)[i] as i64);
        let (mut runs, mut start): (Vec<Run>, _) = (Vec::new(), range.start);
        while start < range.end {
            let left = range.end - start;
            let end = start + sizes.first().map_or(left.div_ceil(left.div_ceil(tile)), |&size| size.min(left));
            let pixel = |pixel: usize| Pixel {
                offset: relative(pixel, start),
                taps: [0, 1].map(|i| self.0[i].window.taps_inside(coordinates(pixel)[i], self.0[i].input)),
            };
            let piece = match sizes {
                [] => Piece::Tile((start..end).map(pixel).collect()),
                [_, inner @ ..] => Piece::Group(self.cut_range(start..end, inner, tile)),
            };
            let origin = relative(start, range.start);
            if !runs.last_mut().is_some_and(|run| run.extend(&piece, origin)) {
                runs.push(Run { origin, step: [0, 0], count: 1, piece });
            }
            start = end;
        }
        runs
    }
}

impl Run {
    /// Takes in one more piece, if it is the same as the others and comes next.
    fn extend(&mut self, piece: &Piece, origin: [i64; 2]) -> bool {
        let distance = [0, 1].map(|i| origin[i] - self.origin[i]);
        let step = if self.count == 1 { distance } else { self.step };
        let continues = self.piece == *piece && distance == step.map(|step| step * self.count as i64);
        if continues {
            (self.step, self.count) = (step, self.count + 1);
        }
        continues
    }

    fn corner(&self, outer: &Spot, member: &Index) -> [Index; 2] {
        [0, 1].map(|i| outer.corner[i].clone() + member * self.step[i] + self.origin[i])
    }
}

/// The number of pieces in `runs`.
pub(super) fn count(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.count).sum()
}

/// Runs `body` on the piece of `blocks` that has the number `block`.
pub(super) fn in_block(b: &Builder, blocks: &[Run], block: &Index, body: impl Fn(&Piece, &Spot)) {
    let mut first = 0;
    for run in blocks {
        b.when_in(block, first, run.count, |member| {
            body(&run.piece, &Spot { corner: run.corner(&Spot::default(), &member), rank: Index::default() });
        });
        first += run.count;
    }
}

impl Piece {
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
