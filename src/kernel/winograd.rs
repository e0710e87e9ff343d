//! Convolution with 3 by 3 taps by Winograd's method, which multiplies 2.25 or 4 times less.
//!
//! The output is cut into square *patches*. The input under a patch and the filter are each transformed to a grid of
//! *points*, at each of which a plain product sums over the channels, and the sums are transformed back. A work item
//! takes a block of patches through all three steps in scratch memory.

use super::builder::Builder;
use super::formula::{Formula, Lanes, Output, Point};
use super::index::{Index, Var};
use super::ir::{Reg, SCRATCH, Type};
use super::matmul::Matrix;
use super::plane::{self, Pixel, Plane, Slide, Spot};
use super::product::Product;
use super::tiling::Tiling;
use crate::graph::WindowAxis;
use crate::target::Target;
use crate::tensor::ElementType::F32;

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

impl Patch {
    /// The patch that makes a convolution over `plane` clearly faster, if any does.
    pub fn choose(target: &Target, images: usize, plane: &Plane, depth: usize, columns: usize) -> Option<Self> {
        let suits = |slide: &Slide| {
            let WindowAxis { size, stride, dilation, padding } = slide.window;
            (size, stride, dilation) == (3, 1, 1) && padding[0].max(padding[1]) <= 1
        };
        // With few channels the rounding errors of the transforms do not average out.
        if !plane.0.iter().all(suits) || depth.min(columns) < 16 || target.lanes() == 1 {
            return None;
        }
        let vectors = |channels: usize| channels.div_ceil(target.lanes()) as f64;
        let cycles = |rows: usize, matrices: usize| {
            let (products, bytes) =
                ((matrices * depth) as f64 * vectors(columns), (4 * matrices * depth * columns) as f64);
            let waiting = if bytes > target.cache_size() as f64 { bytes / STREAMED_BYTES } else { 0.0 };
            (products * rows as f64 / 2.0).hypot(waiting)
        };
        let cost = |patch: Self| {
            let (patches, together) = (patch.grid(plane).pixels(), patch.images(images, plane));
            1.15 * cycles(together * patches, patch.points()) / together as f64
                + 3.0 * (patches * patch.points()) as f64 * (vectors(depth) + vectors(columns))
        };
        let best = [Self::Two, Self::Four].into_iter().min_by(|&a, &b| cost(a).total_cmp(&cost(b)))?;
        (cost(best) < 0.8 * cycles(plane.pixels(), 9)).then_some(best)
    }

    fn side(self) -> usize {
        self as usize + 2
    }

    pub fn points(self) -> usize {
        self.side() * self.side()
    }

    /// The plane whose pixels are the patches of `plane`, and whose taps are the inputs under them.
    fn grid(self, plane: &Plane) -> Plane {
        Plane(plane.0.map(|slide| Slide {
            axis: Var { extent: slide.axis.extent.div_ceil(self as usize), ..slide.axis },
            window: WindowAxis { size: self.side(), stride: self as usize, ..slide.window },
            ..slide
        }))
    }

    /// The patches in a block: whole rows of them if that leaves room in the cache for their transformed inputs.
    pub fn block(self, target: &Target, plane: &Plane, depth: usize) -> usize {
        let (grid, room) = (self.grid(plane), target.cache_size() / 3 / (4 * self.points() * depth));
        let (most, width, height) = (room.clamp(FEWEST_PATCHES, 64), grid.width(), grid.pixels() / grid.width());
        if width > most { most } else { height.div_ceil(height.div_ceil(most / width)) * width }
    }

    /// How many of the `images` share a block, and with it one pass over the weights.
    pub fn images(self, images: usize, plane: &Plane) -> usize {
        let most = if self.grid(plane).pixels() <= FEWEST_PATCHES {
            2 * FEWEST_PATCHES / self.grid(plane).pixels()
        } else {
            1
        };
        (1..=most).rfind(|&count| images.is_multiple_of(count)).unwrap_or(1)
    }

    /// A filter's value at each point, from its taps in row-major order.
    pub fn transform_filter(self, taps: [f32; 9]) -> impl Iterator<Item = f32> {
        let line = move |[a, b, c]: [f64; 3]| match self {
            Self::Two => [a, (a + b + c) / 2.0, (a - b + c) / 2.0, c, 0.0, 0.0],
            Self::Four => {
                let (near, far) = (-(a + c), a / 4.0 + c);
                [a * 1.5, near - b, near + b, far + b / 2.0, far - b / 2.0, c * 6.0].map(|x| x * (1.0 / 6.0))
            }
        };
        let columns = [0, 1, 2].map(|x| line([0, 3, 6].map(|y| f64::from(taps[y + x]))));
        (0..self.side())
            .flat_map(move |y| line(columns.map(|column| column[y])).into_iter().take(self.side()))
            .map(|x| x as f32)
    }

    fn transform_input(self, b: &Builder, line: &[Reg]) -> Vec<Reg> {
        match *line {
            [d0, d1, d2, d3] => vec![b.sub(d0, d2), b.add(d1, d2), b.sub(d2, d1), b.sub(d1, d3)],
            [d0, d1, d2, d3, d4, d5] => {
                let (even, odd) = (b.mul_add(d2, -4.0, d4), b.mul_add(d1, -4.0, d3));
                let (wide_even, wide_odd) = (b.sub(d4, d2), b.sub(d3, d1));
                vec![
                    b.mul_add(d0, 4.0, b.sub(even, d2)),
                    b.add(even, odd),
                    b.sub(even, odd),
                    b.mul_add(wide_odd, 2.0, wide_even),
                    b.mul_add(wide_odd, -2.0, wide_even),
                    b.mul_add(wide_odd, -4.0, b.sub(d5, d3)),
                ]
            }
            _ => unreachable!("a line has 4 or 6 points"),
        }
    }

    fn transform_sums(self, b: &Builder, line: &[Reg]) -> Vec<Reg> {
        let (sum, difference) = (b.add(line[1], line[2]), b.sub(line[1], line[2]));
        if self == Self::Two {
            return vec![b.add(line[0], sum), b.sub(difference, line[3])];
        }
        let (wide_sum, wide_difference) = (b.add(line[3], line[4]), b.sub(line[3], line[4]));
        vec![
            b.add(b.add(line[0], sum), wide_sum),
            b.mul_add(wide_difference, 2.0, difference),
            b.mul_add(wide_sum, 4.0, sum),
            b.mul_add(wide_difference, 8.0, b.add(difference, line[5])),
        ]
    }
}

/// At each point of `image`, `plane` and `column`, the convolution is the subject of `output`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Winograd {
    pub image: Var,
    pub plane: Plane,
    pub column: Var,
    pub depth: usize,
    pub patch: Patch,
    /// The input, with its channels side by side.
    pub input: Matrix,
    /// The buffer of the transformed filters: a packed matrix whose rows are the points and then the channels.
    pub weights: usize,
    pub tiling: Tiling,
    pub formula: Formula,
    pub output: Output,
}

/// A matrix in scratch memory for each point, with a row for each patch of a block.
struct Stack {
    start: i64,
    row_step: i64,
    point_step: i64,
}

impl Stack {
    fn new(b: &Builder, points: usize, rows: usize, columns: usize) -> Self {
        // Odd numbers of cache lines, so that the rows of a tile and the points of a patch spread over the cache.
        let row_step =
            if columns.is_multiple_of(128) { columns + 16 } else { columns.next_multiple_of(b.target.lanes()) };
        let point_step = ((rows * row_step).div_ceil(16) | 1) * 16;
        Self { start: b.scratch(F32, points * point_step), row_step: row_step as i64, point_step: point_step as i64 }
    }

    fn at(&self, point: &Index, row: &Index) -> Index {
        point * self.point_step + row * self.row_step + self.start
    }
}

impl Winograd {
    pub(super) fn emit(self, b: &Builder) {
        let (size, columns, width) =
            (self.patch.block(b.target, &self.plane, self.depth), self.column.extent, self.tiling.width());
        let blocks = self.patch.grid(&self.plane).cut(&[size], 1);
        let together = self.patch.images(self.image.extent, &self.plane);
        let groups = self.image.extent / together;
        let [inputs, sums] =
            [self.depth, width.min(columns)].map(|each| Stack::new(b, self.patch.points(), together * size, each));
        // Where blocks are too few to share among threads, the columns are shared too, and the input is transformed again.
        let share =
            if groups * plane::count(&blocks) >= 4 { columns } else { columns.div_ceil(2).next_multiple_of(width) };
        let item = b.work_grid(&[groups, columns.div_ceil(share), plane::count(&blocks)]);
        plane::in_block(b, &blocks, &item[2], |block, spot| {
            let for_each_patch = |body: &dyn Fn(&Point, &Pixel, &Spot)| {
                b.for_each(together, |image| {
                    let spot = Spot { rank: &image * block.tiles() as i64, ..spot.clone() };
                    let point = Point::new(&[self.image], &[&item[0] * together as i64 + image]);
                    let point = self.formula.hoist(b, &point, &[]);
                    block.for_each_tile(b, &spot, &|patch, spot| body(&point, &patch[0], spot));
                });
            };
            for_each_patch(&|point, patch, spot| self.transform_input(b, point, patch, spot, &inputs));
            b.in_piece(&item[1], columns, share, |start, count| {
                b.for_each_piece(count, width, |first, count| {
                    let first = first + start.clone();
                    self.multiply(b, together * block.tiles(), [&inputs, &sums], &first, count);
                    for_each_patch(&|point, patch, spot| {
                        self.finish(b, &point.moved(self.column, first.clone()), count, patch, spot, &sums);
                    });
                });
            });
        });
    }

    fn transform_input(&self, b: &Builder, point: &Point, patch: &Pixel, spot: &Spot, to: &Stack) {
        let (Plane([vertical, horizontal]), side) = (self.patch.grid(&self.plane), self.patch.side());
        let transform = |channel: Index, lanes: usize| {
            let load = |y: usize, x: usize| {
                if !patch.taps[0].contains(&y) || !patch.taps[1].contains(&x) {
                    return b.value(Type::F32, 0.0);
                }
                let pixel = vertical.offset(&spot.corner[0], &(y as i64).into())
                    + horizontal.offset(&spot.corner[1], &(x as i64).into());
                b.load(self.input.buffer, F32, &(point.locate(&self.input.start) + pixel + channel.clone()), lanes, 1)
            };
            let row = |y: usize| self.patch.transform_input(b, &(0..side).map(|x| load(y, x)).collect::<Vec<_>>());
            let rows: Vec<Vec<Reg>> = (0..side).map(row).collect();
            for x in 0..side {
                let column: Vec<Reg> = rows.iter().map(|row| row[x]).collect();
                for (y, value) in self.patch.transform_input(b, &column).into_iter().enumerate() {
                    let at = to.at(&((y * side + x) as i64).into(), &spot.rank) + channel.clone();
                    b.store(SCRATCH, F32, &at, b.lanes(), value);
                }
            }
        };
        b.vectorized(|| b.for_each_piece(self.depth, b.lanes(), transform));
    }

    fn multiply(&self, b: &Builder, rows: usize, [inputs, sums]: [&Stack; 2], first: &Index, columns: usize) {
        let (depth, padded) = (self.depth as i64, self.tiling.padded(columns) as i64);
        b.for_each(self.patch.points(), |point| {
            let start = first * (depth * self.patch.points() as i64) + &point * (depth * padded);
            let product = Product {
                left: Matrix { buffer: SCRATCH, start: inputs.at(&point, &0.into()), depth_step: 1 },
                row_step: inputs.row_step,
                right: Matrix { buffer: self.weights, start, depth_step: padded },
                sizes: [rows, padded as usize, self.depth],
                is_streamed: 4 * self.patch.points() * self.depth * self.column.extent > b.target.cache_size() / 2,
            };
            let store =
                |row: Index, column, count, sum| b.store(SCRATCH, F32, &(sums.at(&point, &row) + column), count, sum);
            product.emit(b, self.tiling, store);
        });
    }

    fn finish(&self, b: &Builder, point: &Point, columns: usize, patch: &Pixel, spot: &Spot, from: &Stack) {
        let (size, side) = (self.patch as usize, self.patch.side());
        // A patch at the far edge has as many outputs as it has windows over the input and its padding.
        let [height, width] = [0, 1].map(|i| size.min(patch.taps[i].end + self.plane.0[i].window.padding[1] - 2));
        let corner =
            (0..2).fold(point.clone(), |point, i| point.moved(self.plane.0[i].axis, &spot.corner[i] * size as i64));
        let transform = |column: Index, count: usize| {
            let load = |number: usize| {
                b.load(SCRATCH, F32, &(from.at(&(number as i64).into(), &spot.rank) + column.clone()), b.lanes(), 1)
            };
            let line =
                |x: usize| self.patch.transform_sums(b, &(0..side).map(|y| load(y * side + x)).collect::<Vec<_>>());
            let lines: Vec<Vec<Reg>> = (0..side).map(line).collect();
            for y in 0..height {
                let row = self.patch.transform_sums(b, &lines.iter().map(|line| line[y]).collect::<Vec<_>>());
                b.independently(row[..width].iter().enumerate(), |(x, &sum)| {
                    let moves = self.plane.0.iter().zip([y, x]);
                    let pixel =
                        moves.fold(corner.clone(), |point, (slide, by)| point.moved(slide.axis, (by as i64).into()));
                    let lanes = Lanes { axis: self.column, count };
                    self.formula.write(b, &self.output, &pixel.moved(self.column, column.clone()), lanes, Some(sum));
                });
            }
        };
        b.vectorized(|| b.for_each_piece(columns, b.lanes(), transform));
    }
}
