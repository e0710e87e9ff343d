//! A product's plane as blocks of tiles. A block is multiplied by every panel while it is in the cache.

use super::builder::Builder;
use super::plane::{self, Pixel, Plane, Run, Spot};
use crate::size::{Index, Size};

pub(super) enum Blocks<'a> {
    Fixed(Vec<Run>),
    Open(OpenBlocks<'a>),
}

/// A block of an open plane is some whole rows, or a part of the only one.
pub(super) struct OpenBlocks<'a> {
    plane: &'a Plane,
    /// The pixels of a whole tile.
    tile: usize,
    count: Size,
    /// The rows of a whole block, and the tiles in each.
    rows: Size,
    across: Size,
}

/// Is given the pixels of a tile, where it is, and about how many tiles its block has.
pub(super) type Visitor<'a> = &'a dyn Fn(&[Pixel], &Spot, &Size);

impl<'a> Blocks<'a> {
    /// Blocks of about `sizes[0]` pixels. Those of a fixed plane are [cut](Plane::cut) by the further sizes too.
    pub fn new(plane: &'a Plane, sizes: &[usize], tile: usize) -> Self {
        if !plane.is_open() {
            return Self::Fixed(plane.cut(sizes, tile));
        }
        let [height, width] = [0, 1].map(|i| &plane.0[i].axis.length);
        let tiles = width.div_ceil(tile);
        Self::Open(if *height == 1 {
            let count = width.div_ceil(sizes[0]);
            OpenBlocks { plane, tile, rows: 1.into(), across: tiles.div_ceil(&count), count }
        } else {
            let count = height.div_ceil(Size::from(sizes[0]).div_ceil(width));
            OpenBlocks { plane, tile, rows: height.div_ceil(&count), across: tiles, count }
        })
    }

    pub fn count(&self) -> Size {
        match self {
            Self::Fixed(runs) => plane::count(runs).into(),
            Self::Open(blocks) => blocks.count.clone(),
        }
    }

    /// The most in a block.
    pub fn tiles(&self) -> Size {
        match self {
            Self::Fixed(runs) => plane::most_tiles(runs).into(),
            Self::Open(blocks) => &blocks.rows * &blocks.across,
        }
    }

    /// Visits each tile of the block with this `number`.
    pub fn for_each_tile(&self, b: &Builder, number: &Index, visit: Visitor) {
        match self {
            Self::Fixed(runs) => plane::in_block(b, runs, number, &Spot::default(), |block, spot| {
                block.for_each_tile(b, spot, &|pixels, spot| visit(pixels, spot, &block.tiles().into()));
            }),
            Self::Open(blocks) => blocks.for_each_tile(b, number, visit),
        }
    }
}

impl OpenBlocks<'_> {
    fn for_each_tile(&self, b: &Builder, number: &Index, visit: Visitor) {
        let &Self { plane, tile, ref rows, ref across, .. } = self;
        let [height, width] = [0, 1].map(|i| &plane.0[i].axis.length);
        // Where the block starts among `total`, and how many of them it has.
        let share = |total: &Size, each: &Size| {
            let start = b.bind(b.index(&(number * each).lesser(&total.index())), total.room() + 1);
            let count = (total.index() - start.clone()).lesser(&each.index());
            (start, b.bind(b.index(&count), total.room() + 1))
        };
        let ((top, lines), (left, pixels)) = match *height == 1 {
            true => ((0.into(), 1.into()), share(width, &(across * tile))),
            false => (share(height, rows), (0.into(), width.index())),
        };
        b.for_each(lines, |line| {
            let spot = Spot { corner: [top + line.clone(), left], rank: &line * across };
            plane.for_each_in_row(b, &spot, &pixels, tile, &|pixels, spot| visit(pixels, spot, &(rows * across)));
        });
    }
}

impl Plane {
    /// Cuts `count` pixels of a row that has no border, from `spot` on, into tiles of at most `tile`.
    pub(super) fn for_each_in_row(
        &self,
        b: &Builder,
        spot: &Spot,
        count: &Index,
        tile: usize,
        body: &dyn Fn(&[Pixel], &Spot),
    ) {
        b.for_each_whole_piece(count, tile, |x, pixels| {
            body(&self.inner_pixels(pixels), &spot.moved([0.into(), x.clone()], x.quotient(tile as i64)));
        });
    }
}
