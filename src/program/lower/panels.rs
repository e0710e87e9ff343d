//! Brings the right side of a product into the form in which the kernel reads it.

use super::Lowering;
use crate::graph::{Affine, Resource, Result, Value, ValueType, View};
use crate::kernel::{Arithmetic, Axis, Index, Packing, Panels, Tiling, WORD};
use crate::program::layout::{Place, axis_order};
use crate::program::stock::{Identical, Matrices};
use crate::program::{BufferId, Storage};
use crate::size::{Shape, Size, strides};
use crate::tensor::{Tensor, for_each_offset};

/// The right operand of a product.
#[derive(Clone)]
pub(super) struct Right {
    pub value: Value,
    /// It as `[batch.., depth.., column]`.
    pub matrices: View,
    pub batch: usize,
}

impl Right {
    /// The filter `value`, of this shape, as a matrix for each image and group.
    pub fn filter(value: Value, filter: &[usize], images: &Size, groups: usize) -> Self {
        let depth = filter[1];
        let columns = filter[0] / groups;
        let fixed = [&[groups], &filter[2..], &[depth, columns]].concat();
        let shape: Shape = [images.clone()].into_iter().chain(fixed.iter().map(Size::from)).collect();
        let rank = shape.len();
        let mut coordinates: Vec<Affine> =
            [rank - 1, rank - 2].into_iter().chain(2..rank - 2).map(|axis| Affine::axis(axis, rank)).collect();
        coordinates[0].steps[1] = columns as i64;
        Self { value, matrices: View { shape, coordinates }, batch: 2 }
    }
}

impl Lowering<'_, '_> {
    /// `right` as a view of a constant, if it is one and nothing in it is open.
    pub(super) fn constant_matrices(&self, right: &Right) -> Option<Matrices> {
        let place = self.locate(right.value)?;
        matrices_at(&place, right, &Identical(self.state.constants.get(&place.buffer)?.clone()))
    }

    /// How `right` is packed, if it is a constant that a kernel has used before.
    pub(super) fn packing_so_far(&mut self, right: &Right) -> Option<Packing> {
        let matrices = self.constant_matrices(right)?;
        Some(self.state.stock.forms(&matrices).packed?.0)
    }

    /// Where the kernel finds `right`, each of whose matrices multiplies this many rows. Only the
    /// batch axes of a place that is not [`Panels::InPlace`] have a meaning.
    pub(super) fn panels(
        &mut self,
        right: &Right,
        rows: usize,
        arithmetic: Arithmetic,
        tiling: Tiling,
        packing: Packing,
    ) -> (Place, Panels) {
        let &Right { value, ref matrices, batch } = right;
        let shape = &matrices.shape;
        match (self.locate(value).map(|place| place.viewed(matrices.clone())), self.constant_matrices(right)) {
            (Some(place), Some(constant)) => {
                (self.packed(place.buffer, &constant, arithmetic, packing), Panels::Packed)
            }
            (Some(place), None) if is_worth_gathering(&place, shape, batch, rows, tiling) => {
                (self.gather_panels(value, &place, shape, batch, packing), Panels::Gathered)
            }
            _ => (self.in_rows(value, matrices, batch), Panels::InPlace),
        }
    }

    /// A constant that holds `factor` times the sum of each column of the constant `right`, and its position over the
    /// batch and the column.
    pub(super) fn column_sums(&mut self, right: &Right, factor: i64, axes: &[Axis]) -> Result<(BufferId, Index)> {
        let (source, distinct, sums) = self.column_totals(right, |weight| factor * weight);
        self.state.stock.weights.budget.check()?;
        let name = self.state.program[source].name.clone();
        let sums = sums.into_iter().map(|sum| sum as i32).collect::<Vec<_>>();
        let place =
            Place::row_major(self.state.constant(&name, Tensor::new(&distinct[..], &sums)?), &Shape::from(&distinct));
        Ok((place.buffer, place.at(&super::indices(axes))))
    }

    /// The buffer of the constant bytes `right`, the shape of its distinct columns, and the sum of `term` over each.
    pub(super) fn column_totals(&self, right: &Right, term: impl Fn(i64) -> i64) -> (BufferId, Vec<usize>, Vec<i64>) {
        let known = self.locate(right.value).zip(self.constant_matrices(right));
        let (place, Matrices { offset, steps, shape, batch, .. }) =
            known.expect("a legal product of bytes has constant weights");
        let last = shape.len() - 1;
        let distinct = [&shape[..batch], &shape[last..]].concat();
        // Each sum is held in a few forms.
        let count = distinct.iter().product::<usize>();
        let depth = shape[batch..last].iter().product::<usize>();
        if !self.state.stock.weights.budget.count(Resource::Packing, count.saturating_mul(depth + 4 * size_of::<i64>()))
        {
            return (place.buffer, vec![1; distinct.len()], vec![0]);
        }
        let weights = self.state.constants[&place.buffer].bytes();

        let mut sums = Vec::new();
        for_each_offset(&distinct, &[&steps[..batch], &steps[last..]].concat(), offset, &mut |start| {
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
        let flat = [&shape[..batch], &[shape[batch..rank - 1].iter().product(), shape[rank - 1].clone()]].concat();
        let suits = |place: &Place| {
            let rows = place.viewed(matrices.clone()).reshaped(shape, &flat);
            rows.is_some_and(|rows| rows.is_contiguous_along(batch + 1, &flat))
        };
        let mut order = axis_order(self.shape(value).len(), None);
        order.sort_by_key(|&axis| matrices.coordinates[axis].steps.iter().rposition(|&step| step != 0));
        self.require(value, &order, suits).viewed(matrices.clone())
    }

    /// Like [`Self::packed`], for matrices that are only known at run time.
    fn gather_panels(&mut self, value: Value, from: &Place, shape: &[Size], batch: usize, packing: Packing) -> Place {
        let distinct = distinct_matrices(from, shape, batch);
        let (ty, steps) = packed_layout(&[&distinct, &shape[batch..]].concat(), batch, Arithmetic::Float, packing);
        let buffer = self.state.buffer(self.name(value), ty, Storage::Unplaced);
        let last = shape.len() - 1;
        let width = packing.width;
        let rows: Size = shape[batch..last].iter().product();
        let whole = shape[last].room() / width;
        for (first, panels, columns) in [(0, whole, width), (whole * width, 1, shape[last].room() % width)] {
            if panels * columns == 0 {
                continue;
            }
            let part = [&distinct[..], &shape[batch..last], &[columns.into(), panels.into()]].concat();
            let lines = strides(&[&shape[batch..last], &[packing.padded(columns).into()]].concat());
            let to =
                Place { buffer, offset: &rows * first, steps: [&steps[..batch], &lines, &[&rows * width]].concat() };
            let mut source = from.clone();
            source.offset = source.offset + from.step(last) * first;
            source.steps.push(from.step(last) * width);
            self.copy_as(value, &part, &source, &to);
        }
        Place { buffer, offset: Size::default(), steps }
    }

    /// The place in the weights of `matrices`, which are in the buffer `source`. They are packed if they are not yet.
    fn packed(&mut self, source: BufferId, matrices: &Matrices, arithmetic: Arithmetic, packing: Packing) -> Place {
        let (ty, steps) = packed_layout(&Shape::from(&matrices.shape), matrices.batch, arithmetic, packing);
        let stock = &mut *self.state.stock;
        let factors = stock.forms(matrices).factors().cloned();
        let offset = match stock.forms(matrices).packed {
            Some((_, offset)) => offset,
            None => stock.weights.add_with(ty.most_bytes(), |packed| {
                pack(matrices, factors.as_ref(), packing, packed.as_chunks_mut().0)
            }),
        };
        stock.forms(matrices).packed = Some((packing, offset));
        let name = self.state.program[source].name.clone();
        Place { buffer: self.state.buffer(&name, ty, Storage::Weights(offset)), offset: Size::default(), steps }
    }
}

/// `right`, which is at this `place` of the constant `source`, if nothing in it is open.
pub(super) fn matrices_at(place: &Place, right: &Right, source: &Identical) -> Option<Matrices> {
    let place = place.viewed(right.matrices.clone());
    let shape = &right.matrices.shape;
    let shape =
        Shape::from([&distinct_matrices(&place, shape, right.batch), &shape[right.batch..]].concat()).fixed()?;
    let steps = place.steps.iter().zip(&shape).map(|(step, &extent)| if extent == 1 { Some(0) } else { step.number() });
    Some(Matrices {
        source: source.clone(),
        offset: place.offset.number()?,
        steps: steps.collect::<Option<_>>()?,
        shape,
        batch: right.batch,
    })
}

/// Writes each of `matrices` as panels of floats, or of words. Each column is divided by its factor, if there are any.
fn pack(
    &Matrices { ref source, offset, ref steps, ref shape, batch }: &Matrices,
    factors: Option<&Tensor>,
    packing: Packing,
    packed: &mut [[u8; 4]],
) {
    let last = shape.len() - 1;
    let bytes = source.0.bytes();
    let mut targets = packed.chunks_mut(packed.len() / shape[..batch].iter().product::<usize>());
    for_each_offset(&shape[..batch], &steps[..batch], offset, &mut |start| {
        let mut rows = Vec::new();
        for_each_offset(&shape[batch..last], &steps[batch..last], start, &mut |row| rows.push(row));
        let target = targets.next().expect("there is room for each");
        let at = |row: i64, column: usize| (row + column as i64 * steps[last]) as usize;
        if let Some(factors) = factors.and_then(Tensor::as_slice::<f32>) {
            let floats = bytes.as_chunks().0;
            let scales: Vec<f32> =
                factors.iter().map(|factor| if *factor == 0.0 { 1.0 } else { factor.recip() }).collect();
            let scaled =
                |row: usize, column| (f32::from_le_bytes(floats[at(rows[row], column)]) * scales[column]).to_le_bytes();
            packing.pack(scaled, [rows.len(), shape[last]], target);
        } else if source.0.element().is_float() {
            let floats = bytes.as_chunks().0;
            packing.pack(|row, column| floats[at(rows[row], column)], [rows.len(), shape[last]], target);
        } else {
            let words = rows.as_chunks::<WORD>().0;
            packing.pack(
                |row, column| words[row].map(|row| bytes[at(row, column)]),
                [words.len(), shape[last]],
                target,
            );
        }
    });
}

/// The extents of the batch of the matrices at `place`, in which a matrix that repeats counts once.
fn distinct_matrices(place: &Place, shape: &[Size], batch: usize) -> Vec<Size> {
    (0..batch).map(|axis| if place.step(axis) == 0 { 1.into() } else { shape[axis].clone() }).collect()
}

/// For packing distinct matrices of this shape: the type of the packed buffer, and the steps of `shape` through it, of
/// which only those of the batch have a meaning.
fn packed_layout(shape: &[Size], batch: usize, arithmetic: Arithmetic, packing: Packing) -> (ValueType, Vec<Size>) {
    let last = shape.len() - 1;
    let matrix = [
        shape[batch..last].iter().product::<Size>().quotient(arithmetic.unit()),
        packing.padded(shape[last].room()).into(),
    ];
    let ty = ValueType::new(arithmetic.element(), [&shape[..batch], &matrix].concat());
    let mut steps = vec![Size::default(); shape.len()];
    let strides = strides(&ty.shape);
    (0..batch).filter(|&axis| shape[axis].room() > 1).for_each(|axis| steps[axis] = strides[axis].clone());
    (ty, steps)
}

/// Whether to copy the matrices at `place` into panels. Those that cannot be read where they are need a copy anyway.
/// The others gain if they are read often, because rows that lie far apart compete for a few sets of the cache.
fn is_worth_gathering(place: &Place, shape: &[Size], batch: usize, pixels: usize, tiling: Tiling) -> bool {
    let last = shape.len() - 1;
    let sharing: usize = (0..batch).filter(|&axis| place.step(axis) == 0).map(|axis| shape[axis].room()).product();
    let is_wide = place.step(last - 1).most().unsigned_abs() as usize > 2 * tiling.width();
    let can_be_packed = !shape[batch..].iter().any(Size::is_open);
    can_be_packed && (!place.is_contiguous_along(last, shape) || (is_wide && sharing * pixels >= 16 * tiling.rows))
}
