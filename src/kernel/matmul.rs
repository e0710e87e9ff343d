//! The batch-reduce matmul, to which both `Dot` and `Conv` lower.
//!
//! There is no buffer of patches: the [driver](super::product) reads each tap where it is. The epilogue runs on the
//! accumulators.

mod compact;

use super::accumulators::{Accumulators, Arithmetic, Sum};
use super::builder::Builder;
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::index::{Index, Var};
use super::lookahead::Lookahead;
use super::matrix::{Matrix, PanelView};
use super::packing::{Columns, Packing};
use super::plane::{self, Pixel, Plane, Slices, Spot};
use super::product::LeftSide;
use super::tiling::Tiling;
use crate::target::Goal;

/// At each point of `batch`, `plane` and `column`, the sum over taps and depth of left times right is the subject of
/// `output`.
///
/// Floats on the left may lie in any way, since they are read one at a time. Bytes lie side by side in depth, and each
/// row of taps is whole words. The right side lies as `panels` says, and the padding of a packed panel is read. `output`
/// is contiguous along `column`. For speed its formula [suits a tile](Formula::suits_tile), and a work item is a block of
/// pixels by the columns of one tile. For size it is a row, or a part of the only one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matmul {
    /// It ends with the axes of `slices`.
    pub batch: Vec<Var>,
    pub slices: Slices,
    pub plane: Plane,
    pub column: Var,
    pub depth: usize,
    pub arithmetic: Arithmetic,
    /// The byte that pads the left side, unless taps in the padding would add nothing.
    pub fill: Option<TermId>,
    pub left: Matrix,
    /// Whether the buffer of the left side is known to begin at a whole word.
    pub is_left_aligned: bool,
    pub right: Matrix,
    pub panels: Panels,
    /// It [serves](Packing::serves) the tiling.
    pub packing: Packing,
    pub tiling: Tiling,
    pub formula: Formula,
    pub output: Output,
}

/// How the columns of the right side lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Panels {
    /// As [`Packing::pack`] writes them.
    Packed,
    /// The same, but the padding of the last panel holds anything.
    Gathered,
    /// Side by side in each row.
    InPlace,
}

impl Matmul {
    pub(super) fn emit(self, b: &Builder) {
        if b.goal == Goal::Size {
            return self.emit_compact(b);
        }
        let columns = self.column.extent;
        let width = self.tiling.width();
        let depth = self.slices.count() * self.depth.div_ceil(self.arithmetic.unit());
        let sizes = self.tiling.block_and_strip(b.machine, &self.plane, columns, depth);
        let blocks = self.plane.cut(&sizes, self.tiling.rows);
        let grid = self.batch.iter().map(|axis| axis.extent).chain([plane::count(&blocks), columns.div_ceil(width)]);
        let item = b.work_grid(&grid.collect::<Vec<_>>());
        let [.., block, part] = &item[..] else { unreachable!("the grid ends with these") };
        let point = self.formula.hoist(b, &Point::new(&self.batch, &item), &[]);
        self.packing.in_part(b, part, columns, width, |columns| {
            let panel = self.panel(&point, &columns);
            let point = point.moved(self.column, columns.first());
            plane::in_block(b, &blocks, block, &Spot::default(), |block, spot| {
                block.for_each_tile(b, spot, &|pixels, spot| {
                    let weights = self.next_panel(b, &point, &columns, &spot.rank, block.tiles());
                    let ahead: Vec<_> = weights.into_iter().chain(self.next_rows(b, &point, pixels, spot)).collect();
                    b.vectorized(|| {
                        self.fetch_results(b, &point, pixels, spot, columns.count);
                        self.finish(b, &point, &self.sums(b, &point, &panel, pixels, spot, &ahead), pixels, spot)
                    });
                });
            });
        });
    }

    /// The rows of the result, over the whole batch.
    fn rows(&self) -> usize {
        self.batch.iter().map(|axis| axis.extent).product::<usize>() * self.plane.pixels()
    }

    pub(super) fn taps(&self) -> usize {
        self.slices.count() * self.plane.taps()
    }

    /// The rows of a panel.
    fn total_depth(&self) -> usize {
        self.taps() * self.depth / self.arithmetic.unit()
    }

    fn panel(&self, point: &Point, columns: &Columns) -> PanelView {
        let (offset, depth_step) = match self.panels {
            Panels::Packed | Panels::Gathered => (columns.start(self.total_depth()), columns.line as i64),
            Panels::InPlace => (columns.first(), self.right.depth_step),
        };
        let right = Matrix { buffer: self.right.buffer, start: point.locate(&self.right.start) + offset, depth_step };
        let readable = if self.panels == Panels::Packed { self.tiling.padded(columns.count) } else { columns.count };
        let is_several = self.panels != Panels::InPlace && columns.count > self.packing.width;
        PanelView {
            right,
            columns: columns.count,
            readable,
            several: is_several.then(|| (self.packing, self.total_depth())),
        }
    }

    /// Weights come from main memory, in bursts that the hardware cannot foresee: the first tile to use a panel would
    /// wait for all of it. So each of a block's tiles, in each part of a panel, fetches its share of the next panel.
    fn next_panel(
        &self,
        b: &Builder,
        point: &Point,
        columns: &Columns,
        rank: &Index,
        tiles: usize,
    ) -> Option<Lookahead> {
        let depth = self.total_depth();
        let is_large = 4 * depth * self.column.extent > b.machine.cache_size / 2;
        let next = point.locate(&self.right.start) + &(columns.panel.clone() + columns.line as i64) * depth as i64;
        let whole = Lookahead { buffer: self.right.buffer, start: &next * 4, step: 4 * columns.line };
        let sharers = columns.parts * tiles;
        (self.panels != Panels::InPlace && is_large && sharers > 1)
            .then(|| whole.share(&(&columns.part * tiles as i64 + rank.clone()), sharers, depth))
    }

    /// The next tile's part of a left side that has outgrown the cache, if that is one stretch of floats. The hardware
    /// would take its rows for as many short streams.
    fn next_rows(&self, b: &Builder, point: &Point, pixels: &[Pixel], spot: &Spot) -> Option<Lookahead> {
        let Plane([vertical, horizontal]) = &self.plane;
        let tap = Index::default();
        let is_dense =
            self.left.depth_step == 1 && horizontal.step * horizontal.window.stride as i64 == self.depth as i64;
        let is_large = 4 * self.rows() * self.depth > b.machine.cache_size / 2;
        (self.arithmetic == Arithmetic::Float && self.taps() == 1 && is_dense && is_large).then(|| {
            let corner = vertical.offset(&spot.corner[0], &tap) + horizontal.offset(&spot.corner[1], &tap);
            let next = point.locate(&self.left.start) + corner + (pixels.len() * self.depth) as i64;
            Lookahead { buffer: self.left.buffer, start: &next * 4, step: 4 * pixels.len() }
        })
    }

    /// If the output has outgrown the cache, the lines that a tile's epilogue needs arrive while its sum runs.
    fn fetch_results(&self, b: &Builder, point: &Point, pixels: &[Pixel], spot: &Spot, count: usize) {
        if self.formula.element(self.output.value).size() * self.rows() * self.column.extent > b.machine.cache_size {
            for pixel in pixels {
                let lanes = Lanes { axis: self.column, count };
                self.formula.fetch(b, &self.output, &self.plane.place(point, spot, pixel), lanes);
            }
        }
    }

    fn finish(&self, b: &Builder, point: &Point, sums: &Accumulators, pixels: &[Pixel], spot: &Spot) {
        b.independently(sums.by_column(), |Sum { row, column, count, reg }| {
            let point = self.plane.place(point, spot, &pixels[row]).moved(self.column, column.into());
            self.formula.write(b, &self.output, &point, Lanes { axis: self.column, count }, Some(reg));
        });
    }

    fn sums(
        &self,
        b: &Builder,
        point: &Point,
        panel: &PanelView,
        pixels: &[Pixel],
        spot: &Spot,
        ahead: &[Lookahead],
    ) -> Accumulators {
        let fill = self
            .fill
            .map(|fill| move || self.formula.emit(b, fill, point, Lanes { axis: self.column, count: 1 }, None));
        let left = LeftSide {
            arithmetic: self.arithmetic,
            matrix: Matrix { start: point.locate(&self.left.start), ..self.left },
            slices: &self.slices,
            plane: self.plane,
            depth: self.depth,
            point,
            fill: fill.as_ref().map(|fill| fill as _),
        };
        left.multiply(b, pixels, spot, panel, ahead)
    }
}
