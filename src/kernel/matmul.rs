//! The batch-reduce matmul, to which both `Dot` and `Conv` lower.
//!
//! There is no buffer of patches: the [driver](super::product) reads each tap where it is. The epilogue runs on the
//! accumulators.

mod compact;
mod crossed;
mod narrow;

pub(crate) use crossed::Crossed;
use narrow::Weights;

use super::accumulators::{Accumulators, Arithmetic, Sum};
use super::blocks::Blocks;
use super::builder::Builder;
use super::bytes::WORD;
use super::domain::{Axis, THREADS, lengths};
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::ir::Reg;
use super::lookahead::Lookahead;
use super::matrix::{Matrix, PanelView};
use super::narrow::{BlockProduct, Layout};
use super::packing::{Columns, Packing};
use super::plane::{Pixel, Plane, Slices, Spot};
use super::product::LeftSide;
use super::tiling::Tiling;
use crate::size::{Index, Size};
use crate::target::{Goal, Machine};
use crate::tensor::ElementType::F32;

/// A block has about this many pixels at least, if narrow weights are widened anew for each.
const PIXELS_PER_WIDENING: usize = 256;
/// About the pixels that pay for fetching the weights again.
const PAYING_PIXELS: usize = 200;
/// The tiles of a portion of a block take about so many steps together at least, which is some microseconds.
const STEPS_PER_PORTION: usize = 512;

/// At each point of `batch`, `plane` and `column`, the sum over taps and depth of left times right is the subject of
/// `output`.
///
/// Floats on the left may lie in any way, since they are read one at a time. Bytes and `bf16` lie side by side in depth, and each
/// row of taps is whole words. The right side lies as `panels` says, and the padding of a packed panel is read. `output`
/// is contiguous along `column`. For speed its formula [suits a tile](Formula::suits_tile), and a work item is a portion of a block of
/// pixels by the columns of one tile. For size it is a row, or a part of the only one.
///
/// An open plane has no padding. Open columns or depth are of floats, with one tap and panels that are in place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matmul {
    /// It ends with the axes of `slices`.
    pub batch: Vec<Axis>,
    pub slices: Slices,
    pub plane: Plane,
    pub column: Axis,
    pub depth: Size,
    pub arithmetic: Arithmetic,
    /// The byte that pads the left side, unless taps in the padding would add nothing.
    pub fill: Option<TermId>,
    pub left: Matrix,
    /// Whether the buffer of the left side is known to begin at a whole word.
    pub is_left_aligned: bool,
    pub right: Matrix,
    pub panels: Panels,
    pub reuse: Reuse,
    /// A buffer that says what the sums of each column must be multiplied by, if its weights are scaled.
    pub factors: Option<usize>,
    /// If so, the rows of the left side are balanced.
    pub crossed: Option<Crossed>,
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
    /// In a narrow format, of which `right` gives the first byte. With a product of bytes, the left side is rounded as
    /// that says, and its positions are bytes too.
    Narrow(Layout, Option<BlockProduct>),
}

/// What the cache keeps of the weights, when a loop reads them again and again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reuse {
    /// Nothing that the kernel could gain by.
    None,
    /// They about fill it, so each pass begins with those that the last one ended with. This is the loop's counter.
    Part(Size),
    /// They stay there, so a prefetch would only take the place of a load.
    All,
}

impl Matmul {
    pub(super) fn emit(self, b: &Builder) {
        if b.goal == Goal::Size {
            return self.emit_compact(b);
        }
        let sizes = self.block_and_strip(b.machine);
        let blocks = Blocks::new(&self.plane, &sizes, self.tiling.rows);
        let mut grid = lengths(&self.batch, [blocks.count(), self.column.length.div_ceil(self.tiling.width())]);
        let portions = self.portions(&grid, &blocks.tiles());
        grid.push(portions.clone());
        let item = match &self.reuse {
            Reuse::Part(pass) => b.work_grid_to_and_fro(&grid, pass),
            Reuse::None | Reuse::All => b.work_grid(&grid),
        };
        let [.., block, part, portion] = &item[..] else { unreachable!("the grid ends with these") };
        let point = self.formula.hoist(b, &Point::new(&self.batch, &item), &[]);
        let rows = &self.plane.0[1].axis.length;
        let by_tiles = |most: usize| self.by_tiles(b, &point, &blocks, [block, part, portion], &portions, most);
        if self.plane.0[0].axis.length != 1 || !rows.is_open() {
            return by_tiles(self.plane.pixels());
        }
        // A run chooses by its number of rows: one, a few, or many.
        let mut least = rows.least().max(1) as usize;
        if let Some(lone) = self.lone_tiling().filter(|_| least == 1) {
            b.when_in(&rows.index(), 1, 1, |_| self.lone_row(b, &point, part, lone));
            least = 2;
        }
        for most in [self.most_direct_rows(b.goal).min(rows.room()), rows.room()] {
            b.when_in(&rows.index(), least, (most + 1).saturating_sub(least), |_| by_tiles(most));
            least = least.max(most + 1);
        }
    }

    fn block_and_strip(&self, machine: &Machine) -> [usize; 2] {
        let depth = match self.panels {
            Panels::Narrow(_, Some(product)) => product.left.row_size() / WORD,
            _ => self.slices.count() * self.depth.room().div_ceil(self.arithmetic.unit()),
        };
        let least = if let Panels::Narrow(_, None) = self.panels { PIXELS_PER_WIDENING } else { 1 };
        // A crossed tile is narrow and quick, so it suffers more from a block that outgrows the cache.
        let paying = PAYING_PIXELS / if self.crossed.is_some() { 2 } else { 1 };
        self.tiling.block_and_strip(machine, &self.plane, [depth, self.column.room()], [least, paying])
    }

    /// Into how many portions to cut the `tiles` of a block, where the items of `grid` alone would leave threads idle. They follow
    /// each other, so one thread does just what it would do without them.
    fn portions(&self, grid: &[Size], tiles: &Size) -> Size {
        let items: usize = grid.iter().map(|count| if count.is_open() { 1 } else { count.room() }).product();
        let fewest_tiles = STEPS_PER_PORTION.div_ceil(self.total_depth().max(1));
        match self.panels {
            // Each would widen the weights again.
            Panels::Narrow(_, None) => 1.into(),
            _ => tiles.div_ceil(fewest_tiles).min((4 * THREADS / items).max(1)),
        }
    }

    /// Multiplies a portion of a block by a part of the columns, in a run whose plane has at most so many `rows`.
    fn by_tiles(
        &self,
        b: &Builder,
        point: &Point,
        blocks: &Blocks,
        [block, part, portion]: [&Index; 3],
        portions: &Size,
        rows: usize,
    ) {
        self.packing.in_part(b, part, &self.column.length, self.tiling.width(), |columns| {
            b.freeing_scratch(|| {
                let weights = self.weights(b, point, &columns, rows);
                let point = point.moved(&self.column, columns.first());
                blocks.for_each_tile(b, block, &|pixels, spot, tiles| {
                    let next =
                        self.next_panel(b, &point, &weights, &columns, (&spot.rank, tiles), self.is_left_over(pixels));
                    let mut ahead: Vec<_> = next.into_iter().chain(self.next_rows(b, &point, pixels, spot)).collect();
                    // A tile of one row may be all that there is, and then it reads its weights best by itself.
                    if self.plane.is_open() && pixels.len() == 1 && self.lone_tiling().is_none() {
                        ahead.clear();
                    }
                    let each = tiles.div_ceil(portions);
                    let rank = if *portions == 1 { Index::default() } else { spot.rank.clone() - portion * &each };
                    b.when_in(&rank, 0, &each, |_| self.tile(b, &point, &weights, pixels, spot, &ahead));
                });
            });
        });
    }

    /// The tiling for a run in which open rows are only one, if that needs its own.
    fn lone_tiling(&self) -> Option<Tiling> {
        match (self.panels, self.arithmetic) {
            (Panels::Packed, Arithmetic::Float | Arithmetic::Bf16) => {
                self.tiling.of_lone_row(self.packing, self.column.room())
            }
            (Panels::Narrow(..), _) if self.most_direct_rows(Goal::Speed) > 0 => {
                Some(self.tiling.of_one_panel(self.packing))
            }
            _ => None,
        }
    }

    /// Of the items whose columns a tile of `lone` covers, the first does the work. An item that is wider has several.
    fn lone_row(&self, b: &Builder, point: &Point, part: &Index, lone: Tiling) {
        let tile = |columns: Columns| {
            let weights = self.weights(b, point, &columns, 1);
            let point = point.moved(&self.column, columns.first());
            let ahead = self.next_panel(b, &point, &weights, &columns, (&0.into(), &1.into()), false);
            self.tile(b, &point, &weights, &self.plane.inner_pixels(1), &Spot::default(), ahead.as_slice());
        };
        let width = lone.width().max(self.tiling.width());
        let items = (width / self.tiling.width()) as i64;
        b.when_in(&part.remainder(items), 0, 1, |_| {
            self.packing.in_part(b, &part.quotient(items), &self.column.length, width, |all| {
                match lone.width() < width {
                    true => self.packing.for_each_part(b, all.count, lone.width(), |some| tile(some.after(&all.panel))),
                    false => tile(all),
                }
            });
        });
    }

    fn tile(&self, b: &Builder, point: &Point, weights: &Weights, pixels: &[Pixel], spot: &Spot, ahead: &[Lookahead]) {
        let plain_sums = || self.sums(b, point, weights, pixels, spot, ahead);
        let run = |sums: &dyn Fn() -> Accumulators, result: &dyn Fn(&Sum) -> Reg| {
            b.vectorized(|| {
                self.fetch_results(b, point, pixels, spot, weights.columns());
                self.finish(b, point, &sums(), pixels, spot, result)
            });
        };
        match self.crossed {
            None => run(&plain_sums, &|sum| sum.reg),
            Some(crossed) => {
                // It would not be worth the code.
                let panel = weights.wide().filter(|_| !self.is_left_over(pixels)).map(|panel| (panel, ahead));
                let rows = (self.left.buffer, self.row_starts(point, pixels, spot));
                crossed.tile(b, rows, point.locate(&self.column.index()), panel, &plain_sums, &run);
            }
        }
    }

    /// Whether `pixels` are what open rows leave of whole tiles.
    fn is_left_over(&self, pixels: &[Pixel]) -> bool {
        self.plane.is_open() && pixels.len() < self.tiling.rows
    }

    /// Where each of a tile's `pixels` begins in the left side, if it has one tap.
    fn row_starts(&self, point: &Point, pixels: &[Pixel], spot: &Spot) -> Vec<Index> {
        let Plane(slides) = &self.plane;
        let tap = Index::default();
        let slices = self.slices.0.iter().map(|slide| slide.offset(&point.locate(&slide.axis.index()), &tap));
        let start = slices.fold(point.locate(&self.left.start), |start, offset| start + offset);
        let row = |pixel: &Pixel| {
            let [down, across] = [0, 1].map(|i| slides[i].offset(&(spot.corner[i].clone() + pixel.offset[i]), &tap));
            start.clone() + down + across
        };
        pixels.iter().map(row).collect()
    }

    /// The most rows of the result, over the whole batch.
    fn rows(&self) -> usize {
        self.batch.iter().map(Axis::room).product::<usize>() * self.plane.pixels()
    }

    pub(super) fn taps(&self) -> usize {
        self.slices.count() * self.plane.taps()
    }

    /// The rows of a panel.
    fn total_depth(&self) -> usize {
        self.taps() * self.depth.room() / self.arithmetic.unit()
    }

    fn panel(&self, point: &Point, columns: &Columns) -> PanelView {
        let (offset, depth_step) = match self.panels {
            Panels::Packed | Panels::Gathered => (columns.start(self.total_depth()), columns.line.into()),
            Panels::InPlace => (columns.first(), self.right.depth_step.clone()),
            Panels::Narrow(..) => unreachable!("it is widened first"),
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
        weights: &Weights,
        columns: &Columns,
        (rank, tiles): (&Index, &Size),
        is_left_over: bool,
    ) -> Option<Lookahead> {
        let depth = self.total_depth();
        let sharers = tiles * columns.parts;
        let whole = match self.panels {
            _ if self.reuse == Reuse::All => return None,
            Panels::Narrow(layout, _) => self.next_narrow(layout, point, columns),
            Panels::InPlace => return None,
            _ if 4 * depth * self.column.room() <= b.machine.cache_size / 2 || sharers.room() == 1 => return None,
            Panels::Packed | Panels::Gathered => {
                let next =
                    point.locate(&self.right.start) + &(columns.panel.clone() + columns.line as i64) * depth as i64;
                Lookahead { buffer: self.right.buffer, start: &next * 4, step: (4 * columns.line).into() }
            }
        };
        let rank = &columns.part * tiles + rank.clone();
        Some(match weights {
            Weights::Wide(_) if !(is_left_over && self.crossed.is_some()) => whole.share(&rank, &sharers, depth),
            // Narrow weights take so few instructions to fetch that each tile can have them all. What is left over of tall tiles is often all there is.
            _ => whole.exact_share(&rank, &sharers, depth),
        })
    }

    /// The next tile's part of a left side that has outgrown the cache, if that is one stretch of floats. The hardware
    /// would take its rows for as many short streams.
    fn next_rows(&self, b: &Builder, point: &Point, pixels: &[Pixel], spot: &Spot) -> Option<Lookahead> {
        let Plane([vertical, horizontal]) = &self.plane;
        let tap = Index::default();
        let depth = self.depth.fixed()?;
        let line = self.crossed.map_or(depth, |crossed| crossed.crossing.row_size());
        let is_dense = self.left.depth_step == 1 && &horizontal.step * horizontal.window.stride == line;
        let size = WORD / self.arithmetic.unit();
        let is_large = size * self.rows() * depth > b.machine.cache_size / 2;
        let is_float = matches!(self.arithmetic, Arithmetic::Float | Arithmetic::Bf16);
        (is_float && self.taps() == 1 && is_dense && is_large).then(|| {
            let corner = vertical.offset(&spot.corner[0], &tap) + horizontal.offset(&spot.corner[1], &tap);
            let next = point.locate(&self.left.start) + corner + (pixels.len() * line) as i64;
            Lookahead { buffer: self.left.buffer, start: &next * size as i64, step: (WORD * pixels.len()).into() }
        })
    }

    /// If the output has outgrown the cache, the lines that a tile's epilogue needs arrive while its sum runs.
    fn fetch_results(&self, b: &Builder, point: &Point, pixels: &[Pixel], spot: &Spot, count: usize) {
        if self.formula.element(self.output.value).size() * self.rows() * self.column.room() > b.machine.cache_size {
            for pixel in pixels {
                let lanes = Lanes { axis: self.column.var, count };
                self.formula.fetch(b, &self.output, &self.plane.place(point, spot, pixel), lanes);
            }
        }
    }

    fn finish(
        &self,
        b: &Builder,
        point: &Point,
        sums: &Accumulators,
        pixels: &[Pixel],
        spot: &Spot,
        result: &dyn Fn(&Sum) -> Reg,
    ) {
        b.independently(sums.by_column(), |sum @ Sum { row, column, count, .. }| {
            let point = self.plane.place(point, spot, &pixels[row]).moved(&self.column, column.into());
            let factor = self.factors.map(|buffer| b.load(buffer, F32, &point.locate(&self.column.index()), count, 1));
            let value = factor.into_iter().fold(result(&sum), |value, factor| b.mul(value, factor));
            self.formula.write(b, &self.output, &point, Lanes { axis: self.column.var, count }, Some(value));
        });
    }

    fn sums(
        &self,
        b: &Builder,
        point: &Point,
        weights: &Weights,
        pixels: &[Pixel],
        spot: &Spot,
        ahead: &[Lookahead],
    ) -> Accumulators {
        let panel = match weights {
            Weights::Wide(panel) => panel,
            Weights::Narrow(strip, product) => {
                return self.narrow_sums(b, point, (strip, *product), pixels, spot, ahead);
            }
        };
        let fill = self
            .fill
            .map(|fill| move || self.formula.emit(b, fill, point, Lanes { axis: self.column.var, count: 1 }, None));
        let left = LeftSide {
            arithmetic: self.arithmetic,
            matrix: self.left.starting_at(point.locate(&self.left.start)),
            slices: &self.slices,
            plane: &self.plane,
            depth: self.depth.clone(),
            point,
            fill: fill.as_ref().map(|fill| fill as _),
        };
        left.multiply(b, pixels, spot, panel, ahead)
    }
}
