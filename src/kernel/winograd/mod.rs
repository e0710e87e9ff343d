//! Convolution with 3 by 3 taps by Winograd's method, which multiplies 2.25 or 4 times less.
//!
//! The output is cut into square *patches*. The input under a patch and the filter are each transformed to a grid of
//! *points*, at each of which a plain product sums over the channels, and the sums are transformed back. A work item
//! takes a block of patches through all three steps in scratch memory, but leaves out the first if the item before had the same block.
//!
//! Bytes are transformed to pairs of `i16`, and give exactly the plain sum. Floats have a [`guard`].

mod filters;
mod guard;
mod open;
mod patch;
mod transform;

pub(crate) use filters::Filters;
use filters::Right;
pub(crate) use patch::Patch;
use transform::Numbers;

use super::accumulators::Arithmetic;
use super::builder::Builder;
use super::bytes::{self, ByteProduct, WORD};
use super::counting::Count;
use super::domain::Axis;
use super::formula::{Formula, Lanes, Output, Point, TermId};
use super::gemm::Gemm;
use super::ir::{Reg, SCRATCH, Type, Unary};
use super::matrix::Matrix;
use super::packing::Packing;
use super::plane::{self, Piece, Pixel, Plane, Spot};
use super::tiling::Tiling;
use crate::size::{Index, Size};
use crate::tensor::ElementType::F32;

/// At each point of `image`, `plane` and `column`, the convolution is the subject of `output`.
///
/// The window is 3 by 3, with no stride or dilation and at most 1 of padding, or none if it is open. The depth of bytes is whole words, and
/// their sums leave [`Patch::shift`] bits free. The padding of packed filters is read. `output` is contiguous along `column`,
/// and its formula [suits a tile](Formula::suits_tile). A work item is a block of patches, with the columns of one panel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Winograd {
    pub image: Axis,
    pub plane: Plane,
    pub column: Axis,
    pub depth: usize,
    pub patch: Patch,
    /// The input, with its channels side by side.
    pub input: Matrix,
    /// If the input is of bytes: how they are multiplied, and the byte that pads them.
    pub bytes: Option<(ByteProduct, TermId)>,
    /// If it is of floats, the buffer that says for each channel how much of the filters' squared weights it has.
    pub gains: Option<usize>,
    /// The buffer of the filters as they are: a packed matrix whose rows are the taps and the channels.
    pub plain: usize,
    /// That of the transformed filters, if they are [stored](Filters::Stored). Its rows are the points and the channels.
    pub transformed: Option<usize>,
    /// That of both. It [serves](Packing::serves) the tiling.
    pub packing: Packing,
    pub tiling: Tiling,
    pub formula: Formula,
    pub output: Output,
}

/// A matrix in scratch memory for each point.
#[derive(Clone, Copy)]
struct Stack {
    start: i64,
    row_step: i64,
    point_step: i64,
}

impl Stack {
    fn new(b: &Builder, points: usize, rows: usize, columns: usize) -> Self {
        // An odd number of cache lines, so that the rows of a tile spread over the cache.
        let row_step =
            if columns.is_multiple_of(128) { columns + 16 } else { columns.next_multiple_of(b.machine.lanes) };
        Self::dense(b, points, rows, row_step)
    }

    fn dense(b: &Builder, points: usize, rows: usize, row_step: usize) -> Self {
        // An odd number of cache lines, so that the points spread over the cache.
        let point_step = ((rows * row_step).div_ceil(16) | 1) * 16;
        Self { start: b.scratch(F32, points * point_step), row_step: row_step as i64, point_step: point_step as i64 }
    }

    /// Fills its matrices of floats with zeros.
    fn clear(&self, b: &Builder, points: usize) {
        let store = |at: Index, lanes| b.store(SCRATCH, F32, &(at + self.start), lanes, b.value(Type::F32, 0.0));
        b.vectorized(|| b.for_each_piece(points * self.point_step as usize, b.lanes(), store));
    }

    fn at(&self, point: &Index, row: &Index) -> Index {
        point * self.point_step + row * self.row_step + self.start
    }
}

/// A block's scratch memory.
struct Stacks {
    inputs: Stack,
    sums: Stack,
    /// Room for filters that are not stored.
    made: Option<Stack>,
}

/// What a work item computes: some columns of a block of patches, in each of some images.
struct Item {
    /// The first of the images, and their number.
    image: Index,
    images: usize,
    /// The most patches of each.
    size: usize,
    panel: Index,
    /// Where the [margin](Winograd::margin) of each patch is in scratch memory.
    margins: i64,
}

impl Winograd {
    pub(super) fn emit(self, b: &Builder) {
        if self.plane.is_open() {
            return self.emit_open(b);
        }
        let grid = self.patch.grid(&self.plane);
        let size = self.block(b);
        // A line is a block of whole rows, or else a row of blocks. Either way few lines differ, so the code is short.
        let line = size.max(grid.width());
        let lines = grid.cut(&[line, size], 1);
        let images = self.patch.images(&self.image.length, &self.plane);
        let groups = self.image.length.quotient(images);
        let rows = plane::count(&lines);
        let across = line.div_ceil(size);
        let at = b.work_grid(&[groups, rows.into(), across.into(), self.panels().into()]);
        let margins = b.scratch(F32, if self.gains.is_some() { images * size } else { 0 });
        let item = Item { image: &at[0] * images as i64, images, size, panel: at[3].clone(), margins };
        let inputs = self.room_for_inputs(b, images * size);

        plane::in_block(b, &lines, &at[1], &Spot::default(), |line, spot| {
            plane::in_block(b, line.parts(), &at[2], spot, |block, spot| {
                b.freeing_scratch(|| self.emit_block(b, &item, inputs, block, spot))
            });
        });
        if self.gains.is_none() {
            return;
        }
        b.for_each(images * size, |rank| {
            let in_line = &at[2] * size as i64 + rank.remainder(size as i64);
            b.when_in(&in_line, 0, line, |in_line| {
                b.when_in(&(&at[1] * line as i64 + in_line), 0, grid.pixels(), |patch| {
                    b.when(b.equal(guard::is_even(b, &(rank.clone() + margins)), 0), || {
                        let image = self.image_point(b, item.image.clone() + rank.quotient(size as i64));
                        let place = patch.coordinates(&[0, 1].map(|i| grid.0[i].axis.room()));
                        let corner = [0, 1].map(|i| &place[i] * self.patch as i64);
                        b.in_piece(&item.panel, self.column.room(), self.packing.width, |start, count| {
                            b.freeing_scratch(|| self.convolve_directly(b, &image, &corner, (&start, count)))
                        });
                    });
                });
            });
        });
    }

    /// Takes a block through the three steps, and stores the patches that are even.
    fn emit_block(&self, b: &Builder, item: &Item, inputs: Stack, block: &Piece, spot: &Spot) {
        let stacks = self.stacks(b, inputs, item.images * item.size);
        let for_each_patch = |body: &dyn Fn(&Point, &Pixel, &Spot)| {
            b.for_each(item.images, |image| {
                let spot = Spot { rank: &image * item.size as i64, ..spot.clone() };
                let point = self.image_point(b, item.image.clone() + image);
                block.for_each_tile(b, &spot, &|patch, spot| body(&point, &patch[0], spot));
            });
        };
        let outputs = |patch: &Pixel| self.outputs(patch).map(Count::count);
        b.once_for_neighbours(&item.panel, || {
            for_each_patch(&|point, patch, spot| {
                self.transform_input(b, point, (patch, &outputs(patch)), spot, &stacks.inputs, item.margins)
            });
        });
        let rows = Size::from(item.images * block.tiles());
        self.multiply_panel(b, &stacks, (&rows.index(), &rows), &item.panel, |first, columns| {
            for_each_patch(&|point, patch, spot| {
                self.when_even(b, spot, item.margins, || {
                    self.finish(
                        b,
                        &point.moved(&self.column, first.clone()),
                        columns,
                        &outputs(patch),
                        spot,
                        &stacks.sums,
                    )
                });
            });
        });
    }

    /// The most patches of a block.
    fn block(&self, b: &Builder) -> usize {
        let filters = if self.transformed.is_some() { Filters::Stored } else { Filters::Made };
        self.patch.block(b.machine, &self.plane, self.steps(), filters)
    }

    fn panels(&self) -> usize {
        self.column.room().div_ceil(self.packing.width)
    }

    fn room_for_inputs(&self, b: &Builder, patches: usize) -> Stack {
        Stack::new(b, self.patch.points(), patches, self.steps())
    }

    fn stacks(&self, b: &Builder, inputs: Stack, patches: usize) -> Stacks {
        let sums = Stack::new(b, self.patch.points(), patches, self.packing.width.min(self.column.room()));
        Stacks { inputs, sums, made: self.transformed.is_none().then(|| self.room_for_filters(b)) }
    }

    /// Multiplies so many transformed patches, of the most that a block has, by the panel with this `number`.
    /// Then it calls `finish(first column, columns)`.
    fn multiply_panel(
        &self,
        b: &Builder,
        stacks: &Stacks,
        rows: (&Index, &Size),
        number: &Index,
        finish: impl Fn(Index, usize),
    ) {
        self.packing.in_part(b, number, &self.column.length, self.packing.width, |panel| {
            if self.chunks() > 1 {
                stacks.sums.clear(b, self.patch.points());
            }
            let multiply = |right: Right| self.multiply(b, rows, stacks, right);
            match &stacks.made {
                None => self.for_each_stored_matrix(b, &panel, multiply),
                Some(to) => self.for_each_made_matrix(b, &panel, to, multiply),
            }
            finish(panel.first(), panel.count);
        });
    }

    /// Runs `body` unless the method would spoil the patch at `spot`.
    fn when_even(&self, b: &Builder, spot: &Spot, margins: i64, body: impl FnOnce()) {
        match self.gains {
            Some(_) => b.when(guard::is_even(b, &(spot.rank.clone() + margins)), body),
            None => body(),
        }
    }

    fn image_point(&self, b: &Builder, image: Index) -> Point {
        self.formula.hoist(b, &Point::new(std::slice::from_ref(&self.image), &[image]), &[])
    }

    /// The outputs along each side of a patch. One at the far edge has as many as it has windows over the input and its
    /// padding.
    fn outputs(&self, patch: &Pixel) -> [usize; 2] {
        [0, 1].map(|i| (self.patch as usize).min(patch.taps[i].end + self.plane.0[i].window.padding[1] - 2))
    }

    pub(super) fn arithmetic(&self) -> Arithmetic {
        if self.bytes.is_some() { Arithmetic::Pairs } else { Arithmetic::Float }
    }

    /// What the inputs and the filters are transformed as.
    fn factors(&self) -> Numbers {
        if self.bytes.is_some() { Numbers::Pairs } else { Numbers::Floats }
    }

    /// The steps of the sum at a point. Those of bytes take the even channels first, and then the odd ones.
    fn steps(&self) -> usize {
        self.depth / self.arithmetic().unit()
    }

    fn transform_input(
        &self,
        b: &Builder,
        point: &Point,
        (patch, outputs): (&Pixel, &[Index; 2]),
        spot: &Spot,
        to: &Stack,
        margins: i64,
    ) {
        let Plane([vertical, horizontal]) = self.patch.grid(&self.plane);
        let side = self.patch.side();
        let numbers = self.factors();
        let position = |y: usize, x: usize| {
            let pixel = vertical.offset(&spot.corner[0], &(y as i64).into())
                + horizontal.offset(&spot.corner[1], &(x as i64).into());
            let is_inside = patch.taps[0].contains(&y) && patch.taps[1].contains(&x);
            is_inside.then(|| point.locate(&self.input.start) + pixel)
        };
        // `load` takes a pixel's position, unless that is in the padding.
        let transform_rows = |load: &dyn Fn(Option<Index>) -> Reg| -> Vec<Vec<Reg>> {
            let row = |y: usize| (0..side).map(|x| load(position(y, x))).collect::<Vec<_>>();
            (0..side).map(|y| transform::input(b, numbers, &row(y))).collect()
        };
        let transform_columns = |rows: Vec<Vec<Reg>>, step: Index, lanes: usize| {
            for x in 0..side {
                let column: Vec<Reg> = rows.iter().map(|row| row[x]).collect();
                for (y, value) in transform::input(b, numbers, &column).into_iter().enumerate() {
                    let at = to.at(&((y * side + x) as i64).into(), &spot.rank) + step.clone();
                    b.store(SCRATCH, self.arithmetic().element(), &at, lanes, value);
                }
            }
        };
        if let Some(gains) = self.gains {
            let places = (0..side).flat_map(|y| (0..side).map(move |x| [y, x]));
            let inputs: Vec<_> = places.filter_map(|[y, x]| Some(([y, x], position(y, x)?))).collect();
            return b.vectorized(|| {
                b.for_each_piece(self.depth, b.lanes(), |channel, lanes| {
                    let load = |pixel: Index| b.load(self.input.buffer, F32, &(pixel + channel.clone()), lanes, 1);
                    let rows = transform_rows(&|pixel| pixel.map_or_else(|| b.value(Type::F32, 0.0), load));
                    transform_columns(rows, channel, b.lanes());
                });
                // The inputs are in the cache by now, and the transform's stores drain meanwhile.
                let margin = self.margin(b, gains, outputs, &inputs);
                b.store(SCRATCH, F32, &(spot.rank.clone() + margins), 1, margin);
            });
        }
        let (product, fill) = self.bytes.expect("only bytes have no gains");
        let words = self.depth / WORD;
        b.vectorized(|| {
            let fill = self.formula.emit(b, fill, point, Lanes { axis: self.column.var, count: 1 }, None);
            let fill = product.left(b, bytes::repeated(b, fill), 0);
            b.for_each_piece(words, b.lanes(), |word, lanes| {
                for part in 0..2 {
                    let load = |pixel: Index| b.load_words(self.input.buffer, pixel + &word * WORD as i64, lanes);
                    let step = word.clone() + i64::from(part) * words as i64;
                    let rows = transform_rows(&|pixel| pixel.map_or(fill, |at| product.left(b, load(at), part)));
                    transform_columns(rows, step, lanes);
                }
            });
        });
    }

    fn multiply(
        &self,
        b: &Builder,
        (rows, most_rows): (&Index, &Size),
        Stacks { inputs, sums, .. }: &Stacks,
        right: Right,
    ) {
        let Right { point, matrix, first_step, steps, first_column, columns, ahead } = right;
        let element = self.arithmetic().element();
        let gemm = Gemm {
            arithmetic: self.arithmetic(),
            left: Matrix { buffer: SCRATCH, start: inputs.at(&point, &0.into()) + first_step, depth_step: 1.into() },
            row_step: inputs.row_step.into(),
            right: matrix,
            rows: rows.clone(),
            most_rows: most_rows.clone(),
            columns: self.tiling.padded(columns).into(),
            depth: steps.into(),
            ahead,
        };
        gemm.emit(b, self.tiling, |row, column, count, sum| {
            let at = sums.at(&point, &row) + first_column.clone() + column;
            let sum = if self.chunks() > 1 { b.add(sum, b.load(SCRATCH, element, &at, count, 1)) } else { sum };
            b.store(SCRATCH, element, &at, count, sum)
        });
    }

    fn finish(
        &self,
        b: &Builder,
        point: &Point,
        columns: usize,
        [height, width]: &[Index; 2],
        spot: &Spot,
        from: &Stack,
    ) {
        let size = self.patch as usize;
        let side = self.patch.side();
        let numbers = if self.bytes.is_some() { Numbers::Words } else { Numbers::Floats };

        let corner =
            (0..2).fold(point.clone(), |point, i| point.moved(&self.plane.0[i].axis, &spot.corner[i] * size as i64));
        let transform = |column: Index, count: usize| {
            let load = |y: usize, x: usize| {
                let at = from.at(&((y * side + x) as i64).into(), &spot.rank) + column.clone();
                let sum = b.load(SCRATCH, self.arithmetic().element(), &at, b.lanes(), 1);
                if self.transformed.is_none() { self.patch.weigh(b, numbers, [y, x], sum) } else { sum }
            };
            let line = |x: usize| transform::sums(b, numbers, &(0..side).map(|y| load(y, x)).collect::<Vec<_>>());
            let lines: Vec<Vec<Reg>> = (0..side).map(line).collect();
            let finish_row = |y: usize| {
                let row = transform::sums(b, numbers, &lines.iter().map(|line| line[y]).collect::<Vec<_>>());
                b.independently(row[..width.room()].iter().enumerate(), |(x, &sum)| {
                    b.when_positive(&(width.clone() + -(x as i64)), || {
                        let shift = Unary::ShiftRightSigned(self.patch.shift());
                        let sum = if numbers == Numbers::Words { b.unary(shift, sum) } else { sum };
                        let moves = self.plane.0.iter().zip([y, x]);
                        let pixel = moves
                            .fold(corner.clone(), |point, (slide, by)| point.moved(&slide.axis, (by as i64).into()));
                        let lanes = Lanes { axis: self.column.var, count };
                        self.formula.write(
                            b,
                            &self.output,
                            &pixel.moved(&self.column, column.clone()),
                            lanes,
                            Some(sum),
                        );
                    });
                });
            };
            (0..height.room()).for_each(|y| b.when_positive(&(height.clone() + -(y as i64)), || finish_row(y)));
        };
        b.vectorized(|| b.for_each_piece(columns, b.lanes(), transform));
    }
}
