//! The matmul for the goal of size: a few pixels at a time by all the columns, from a line buffer if there is padding.
//!
//! One tile leaves sums in scratch memory, and another runs the epilogue on them. So each has all the registers, the
//! epilogue is written out only once or for one column, and the two need not have the same lanes.

use super::Matmul;
use crate::kernel::accumulators::Arithmetic;
use crate::kernel::builder::Builder;
use crate::kernel::counting::Count;
use crate::kernel::domain::{Axis, lengths};
use crate::kernel::formula::{Lanes, Point};
use crate::kernel::ir::SCRATCH;
use crate::kernel::line_buffer::Picture;
use crate::size::{Index, Var};

use crate::kernel::plane::{Plane, Slide, Spot};
use crate::kernel::sweep::Sweep;
use crate::tensor::{ElementType, Scalar};

/// About how many sums wait for their epilogue: enough to pay for the calls of two tiles.
const KEPT_SUMS: usize = 64;
/// The most operations in an epilogue that is written out for each row of a tile.
const SHORT_EPILOGUE: usize = 48;

/// The sums of some pixels by some columns, in scratch memory.
struct Kept {
    start: i64,
    /// The sums from one pixel to the next.
    line: usize,
    pixels: usize,
    /// The first column, and how many there are.
    origin: Index,
    columns: usize,
}

impl Kept {
    fn position(&self, pixel: &Index, column: Index) -> Index {
        pixel * self.line as i64 + column + self.start
    }
}

impl Matmul {
    pub(super) fn emit_compact(&self, b: &Builder) {
        let Plane([vertical, horizontal]) = &self.plane;
        let width = &horizontal.axis.length;
        let share = if self.plane.is_padded() || vertical.axis.room() > 1 { width.room() } else { self.tiling.rows };
        let item = b.work_grid(&lengths(&self.batch, [vertical.axis.length.clone(), width.div_ceil(share)]));
        let [.., y, piece] = &item[..] else { unreachable!("the grid ends with these") };
        let point = Point::new(&self.batch, &item);
        b.in_stretch(piece, width, share, |start, count| {
            b.freeing_scratch(|| self.emit_stretch(b, &point, [y, &start], count, self.plane.is_padded()));
        });
    }

    /// Computes the row `y` of the only image.
    pub(in crate::kernel) fn emit_row(&self, b: &Builder, y: &Index, is_buffered: bool) {
        let point = Point::new(&self.batch, &vec![Index::default(); self.batch.len()]);
        self.emit_stretch(b, &point, [y, &Index::default()], self.plane.width().count(), is_buffered);
    }

    /// Computes `count` pixels of a row.
    fn emit_stretch(&self, b: &Builder, point: &Point, [y, start]: [&Index; 2], count: Index, is_buffered: bool) {
        let Plane([vertical, horizontal]) = &self.plane;
        let point = self.formula.hoist(b, point, &[]);
        let (source, top) =
            if is_buffered { (self.buffered(b, &point, y), Index::default()) } else { (self.clone(), y.clone()) };
        let span = self.packing.width.max(self.tiling.width());
        let chunk = (KEPT_SUMS / self.tiling.rows / span).max(1) * span;
        let line = chunk.min(self.column.room());
        let scratch = b.scratch(self.arithmetic.element(), self.tiling.rows * line);
        b.for_each_piece(count, self.tiling.rows, |x, pixels| {
            let x = x + start.clone();
            b.for_each_piece(&self.column.length, chunk, |origin, columns| {
                let kept = Kept { start: scratch, line, pixels, origin, columns };
                let spot = Spot { corner: [top.clone(), x.clone()], ..Spot::default() };
                b.vectorized(|| source.keep_sums(b, &point, &spot, &kept));
                let corner = point.moved(&vertical.axis, y.clone()).moved(&horizontal.axis, x.clone());
                b.vectorized(|| self.finish_kept(b, &corner, &kept));
            });
        });
    }

    fn keep_sums(&self, b: &Builder, point: &Point, spot: &Spot, kept: &Kept) {
        let pixels = self.plane.inner_pixels(kept.pixels);
        self.packing.for_each_part(b, kept.columns, self.tiling.width(), |columns| {
            let first = columns.first();
            b.freeing_scratch(|| {
                let weights = self.weights(b, point, &columns.after(&kept.origin), kept.pixels);
                for sum in self.sums(b, point, &weights, &pixels, spot, &[]).by_column() {
                    let position = kept.position(&(sum.row as i64).into(), first.clone() + sum.column);
                    b.store(SCRATCH, self.arithmetic.element(), &position, sum.count, sum.reg);
                }
            });
        });
    }

    fn finish_kept(&self, b: &Builder, corner: &Point, kept: &Kept) {
        let is_unrolled = b.machine.compact.products_per_pass > 1 && self.formula.operations() <= SHORT_EPILOGUE;
        b.for_each_piece(kept.columns, b.lanes(), |column, count| {
            let finish = |pixel: Index| {
                let sum = b.load(SCRATCH, self.arithmetic.element(), &kept.position(&pixel, column.clone()), count, 1);
                let point = corner.moved(&self.plane.0[1].axis, pixel);
                let point = point.moved(&self.column, kept.origin.clone() + column.clone());
                self.formula.write(b, &self.output, &point, Lanes { axis: self.column.var, count }, Some(sum));
            };
            if is_unrolled {
                b.independently((0..kept.pixels as i64).map(Index::from), finish);
            } else {
                b.for_each(kept.pixels, finish);
            }
        });
    }

    fn left_element(&self) -> ElementType {
        if let Arithmetic::Bytes(product) = self.arithmetic { product.element() } else { self.arithmetic.element() }
    }

    /// The same product for the output row `y` alone, with its left side in a line buffer.
    fn buffered(&self, b: &Builder, point: &Point, y: &Index) -> Self {
        let element = self.left_element();
        let neutral = if let Arithmetic::Bytes(product) = self.arithmetic { -product.offset() } else { 0 };
        let image = Picture {
            pixels: self.left.starting_at(point.locate(&self.left.start)),
            element,
            channels: self.depth.room(),
            is_aligned: self.is_left_aligned,
        };
        let (left, plane) = self.plane.buffer_lines(b, &image, y, || match self.fill {
            Some(fill) => self.formula.emit(b, fill, point, Lanes { axis: self.column.var, count: 1 }, None),
            None => b.element(element, Scalar::from(neutral).cast(element)),
        });
        Self { left, plane, ..self.clone() }
    }

    pub(in crate::kernel) fn sweep(&self) -> Option<Sweep<'_>> {
        let channel = Index::from(Var { id: u32::MAX, extent: self.depth.room() });
        (self.slices.0.is_empty() && self.right.buffer != self.left.buffer).then(|| Sweep {
            batch: &self.batch,
            plane: &self.plane,
            input: self.left.buffer,
            pixel: self.left.start.clone() + &channel * &self.left.depth_step,
            element: self.left_element(),
            stretch: self.tiling.rows,
            formula: &self.formula,
            output: &self.output,
        })
    }

    /// The same product with its pixels in so many `rows`, if they are now one plain row that can be cut so.
    pub(in crate::kernel) fn in_rows(&self, rows: usize, tile_rows: impl Fn(usize) -> usize) -> Option<Self> {
        let Plane([unit, all]) = &self.plane;
        let is_plain =
            self.plane.taps() == 1 && unit.axis.length == 1 && *all == Slide::pointwise(all.axis.clone(), &all.step);
        if !is_plain || self.plane.is_padded() {
            return None;
        }
        let y = Axis::new(unit.axis.var.id as usize, rows);
        let x = Axis::new(all.axis.var.id as usize, all.axis.length.exactly_over(rows)?);
        let pixel = &y.index() * &x.length + x.index();
        let mut cut = self.clone();
        cut.tiling.rows = tile_rows(x.room());
        cut.plane = Plane([Slide::pointwise(y, &all.step * &x.length), Slide::pointwise(x, &all.step)]);
        for index in cut.formula.indices_mut().chain([&mut cut.output.position]) {
            *index = index.substitute(&|var| if var == all.axis.var { pixel.clone() } else { var.into() });
        }
        Some(cut)
    }
}
