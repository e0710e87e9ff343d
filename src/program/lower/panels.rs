//! Brings the right side of a product into the form in which the kernel reads it.

use super::Lowering;
use crate::graph::{Affine, Resource, Result, Value, View};
use crate::kernel::{Arithmetic, Index, Panels, Tiling, Var, WORD};
use crate::program::layout::{Place, axis_order};
use crate::program::{BufferId, Storage};
use crate::tensor::{Tensor, TensorType, dense_strides, for_each_offset};

/// The right operand of a product.
pub(super) struct Right {
    pub value: Value,
    /// It as `[batch.., depth.., column]`.
    pub matrices: View,
    pub batch: usize,
}

impl Right {
    /// The filter `value`, of this shape, as a matrix for each image and group.
    pub fn filter(value: Value, filter: &[usize], images: usize, groups: usize) -> Self {
        let depth = filter[1];
        let columns = filter[0] / groups;
        let shape = [&[images, groups], &filter[2..], &[depth, columns]].concat();
        let rank = shape.len();
        let mut coordinates: Vec<Affine> =
            [rank - 1, rank - 2].into_iter().chain(2..rank - 2).map(|axis| Affine::axis(axis, rank)).collect();
        coordinates[0].steps[1] = columns as i64;
        Self { value, matrices: View { shape, coordinates }, batch: 2 }
    }
}

/// All that decides the bytes of packed matrices.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Packing {
    /// The address of the data of a constant, which lives as long as the lowering.
    source: usize,
    position: Affine,
    shape: Vec<usize>,
    batch: usize,
    arithmetic: Arithmetic,
    tiling: Tiling,
}

impl Lowering<'_, '_> {
    /// Where the kernel finds `right`, each of whose matrices multiplies this many rows. Only the batch axes of a place
    /// that is not [`Panels::InPlace`] have a meaning.
    pub(super) fn panels(
        &mut self,
        right: &Right,
        rows: usize,
        arithmetic: Arithmetic,
        tiling: Tiling,
    ) -> (Place, Panels) {
        let &Right { value, ref matrices, batch } = right;
        let shape = &matrices.shape;
        match self.locate(value).map(|place| place.viewed(matrices.clone())) {
            Some(place) if self.state.constants.contains_key(&place.buffer) => {
                (self.pack(&place, shape, batch, arithmetic, tiling), Panels::Packed)
            }
            Some(place) if is_worth_gathering(&place, shape, batch, rows, tiling) => {
                (self.gather_panels(value, &place, shape, batch, tiling), Panels::Gathered)
            }
            _ => (self.in_rows(value, matrices, batch), Panels::InPlace),
        }
    }

    /// A constant that holds `factor` times the sum of each column of the constant `right`, and its position over the
    /// batch and the column.
    pub(super) fn column_sums(&mut self, right: &Right, factor: i64, axes: &[Var]) -> Result<(BufferId, Index)> {
        let (source, distinct, sums) = self.column_totals(right, |weight| factor * weight);
        self.state.library.budget.check()?;
        let name = self.state.program[source].name.clone();
        let sums = sums.into_iter().map(|sum| sum as i32).collect::<Vec<_>>();
        let place = Place::row_major(self.state.constant(&name, Tensor::new(&distinct[..], &sums)?), &distinct);
        Ok((place.buffer, place.at(&super::indices(axes))))
    }

    /// The buffer of the constant bytes `right`, the shape of its distinct columns, and the sum of `term` over each.
    pub(super) fn column_totals(&self, right: &Right, term: impl Fn(i64) -> i64) -> (BufferId, Vec<usize>, Vec<i64>) {
        let place = self
            .locate(right.value)
            .expect("a legal product of bytes has constant weights")
            .viewed(right.matrices.clone());
        let shape = &right.matrices.shape;
        let batch = right.batch;
        let last = right.matrices.shape.len() - 1;
        let distinct = [distinct_matrices(&place, shape, batch), vec![shape[last]]].concat();
        // Each sum is held in a few forms.
        let count = distinct.iter().product::<usize>();
        let depth = shape[batch..last].iter().product::<usize>();
        if !self.state.library.budget.count(Resource::Packing, count.saturating_mul(depth + 4 * size_of::<i64>())) {
            return (place.buffer, vec![1; distinct.len()], vec![0]);
        }
        let weights = self.state.constants[&place.buffer].bytes();
        let steps = &place.position.steps;
        let mut sums = Vec::new();
        for_each_offset(&distinct, &[&steps[..batch], &steps[last..]].concat(), place.position.offset, &mut |start| {
            let mut sum = 0;
            for_each_offset(&shape[batch..last], &steps[batch..last], start, &mut |at| {
                sum += term(i64::from(weights[at as usize] as i8))
            });
            sums.push(sum);
        });
        (place.buffer, distinct, sums)
    }

    /// The place of `matrices`, a view of `value`, with columns side by side and rows evenly spaced.
    fn in_rows(&mut self, value: Value, matrices: &View, batch: usize) -> Place {
        let shape = &matrices.shape;
        let rank = matrices.shape.len();
        let flat = [&shape[..batch], &[shape[batch..rank - 1].iter().product(), shape[rank - 1]]].concat();
        let suits = |place: &Place| {
            let rows = place.viewed(matrices.clone()).reshaped(shape, &flat);
            rows.is_some_and(|rows| rows.is_contiguous_along(batch + 1, &flat))
        };
        let mut order = axis_order(self.shape(value).len(), None);
        order.sort_by_key(|&axis| matrices.coordinates[axis].steps.iter().rposition(|&step| step != 0));
        self.require(value, &order, suits).viewed(matrices.clone())
    }

    /// Like [`Self::pack`], for matrices that are only known at run time.
    fn gather_panels(&mut self, value: Value, from: &Place, shape: &[usize], batch: usize, tiling: Tiling) -> Place {
        let (distinct, ty, steps) = packed_layout(from, shape, batch, Arithmetic::Float, tiling);
        let buffer = self.state.buffer(self.name(value), ty, Storage::Unplaced);
        let last = shape.len() - 1;
        let width = tiling.width();
        let rows = shape[batch..last].iter().product::<usize>();
        let whole = shape[last] / width;
        for (first, panels, columns) in [(0, whole, width), (whole * width, 1, shape[last] % width)] {
            if panels * columns == 0 {
                continue;
            }
            let part = [&distinct[..], &shape[batch..last], &[columns, panels]].concat();
            let lines = dense_strides(&[&shape[batch..last], &[tiling.padded(columns)]].concat());
            let to = Affine {
                offset: (first * rows) as i64,
                steps: [&steps[..batch], &lines, &[(width * rows) as i64]].concat(),
            };
            let mut source = from.clone();
            source.position.offset += first as i64 * from.step(last);
            source.position.steps.push(width as i64 * from.step(last));
            self.copy_as(value, &part, &source, &Place { buffer, position: to });
        }
        Place { buffer, position: Affine { offset: 0, steps } }
    }

    /// Packs the constant matrices at `place` into the weights.
    fn pack(&mut self, place: &Place, shape: &[usize], batch: usize, arithmetic: Arithmetic, tiling: Tiling) -> Place {
        let Affine { offset, steps } = &place.position;
        let last = shape.len() - 1;
        let source = self.state.constants[&place.buffer].clone();
        let (distinct, ty, packed_steps) = packed_layout(place, shape, batch, arithmetic, tiling);
        let fill = |packed: &mut [u8]| {
            let mut targets = packed.as_chunks_mut().0.chunks_mut(ty.shape[batch] * ty.shape[batch + 1]);
            for_each_offset(&distinct, &steps[..batch], *offset, &mut |start| {
                let mut rows = Vec::new();
                let target = targets.next().expect("there is room for each");
                for_each_offset(&shape[batch..last], &steps[batch..last], start, &mut |row| rows.push(row));
                let Arithmetic::Bytes(product) = arithmetic else {
                    let floats = source.bytes().as_chunks().0;
                    let read = |row: usize, column: usize| floats[(rows[row] + column as i64 * steps[last]) as usize];
                    return tiling.pack(read, [rows.len(), shape[last]], target);
                };
                let bytes = source.bytes();
                let words = rows.as_chunks::<WORD>().0;
                let read = |row: usize, column: usize| {
                    product.word(words[row].map(|start| bytes[(start + column as i64 * steps[last]) as usize]))
                };
                tiling.pack(read, [words.len(), shape[last]], target);
            });
        };
        let source = source.bytes().as_ptr().addr();
        let key =
            Packing { source, position: place.position.clone(), shape: shape.to_vec(), batch, arithmetic, tiling };
        let add = || self.state.library.weights.add_with(ty.byte_size(), fill);
        let storage = Storage::Weights(*self.state.packed.entry(key).or_insert_with(add));
        let name = self.state.program[place.buffer].name.clone();
        Place { buffer: self.state.buffer(&name, ty, storage), position: Affine { offset: 0, steps: packed_steps } }
    }
}

/// The extents of the batch of the matrices at `place`, in which a matrix that repeats counts once.
fn distinct_matrices(place: &Place, shape: &[usize], batch: usize) -> Vec<usize> {
    (0..batch).map(|axis| if place.step(axis) == 0 { 1 } else { shape[axis] }).collect()
}

/// For packing the matrices at `place`: the distinct ones; the type
/// of the packed buffer; and the steps of `shape` through it, of which only those of the batch have a meaning.
fn packed_layout(
    place: &Place,
    shape: &[usize],
    batch: usize,
    arithmetic: Arithmetic,
    tiling: Tiling,
) -> (Vec<usize>, TensorType, Vec<i64>) {
    let last = shape.len() - 1;
    let distinct = distinct_matrices(place, shape, batch);
    let matrix = [shape[batch..last].iter().product::<usize>() / arithmetic.unit(), tiling.padded(shape[last])];
    let ty = TensorType::new(arithmetic.element(), [&distinct[..], &matrix].concat());
    let mut steps = vec![0; shape.len()];
    let strides = dense_strides(&ty.shape);
    (0..batch).filter(|&axis| distinct[axis] > 1).for_each(|axis| steps[axis] = strides[axis]);
    (distinct, ty, steps)
}

/// Whether to copy the matrices at `place` into panels. Those that cannot be read where they are need a copy anyway.
/// The others gain if they are read often, because rows that lie far apart compete for a few sets of the cache.
fn is_worth_gathering(place: &Place, shape: &[usize], batch: usize, pixels: usize, tiling: Tiling) -> bool {
    let last = shape.len() - 1;
    let sharing: usize = (0..batch).filter(|&axis| place.step(axis) == 0).map(|axis| shape[axis]).product();
    let is_wide = place.step(last - 1).unsigned_abs() as usize > 2 * tiling.width();
    !place.is_contiguous_along(last, shape) || (is_wide && sharing * pixels >= 16 * tiling.rows)
}
