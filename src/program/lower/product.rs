//! Lowers products and windows, whose kernels read their operands straight from buffers.
//!
//! Each function returns false, having launched no kernel of its own, if the draft's epilogue cannot run in a tile.

use super::draft::Draft;
use super::{Lowering, axes, indices};
use crate::graph::{Affine, GraphError, Op, ReduceOp, Result, Value, View, WindowAxis};
use crate::interpret::evaluate;
use crate::kernel::{Descriptor, Index, Matmul, Matrix, Panels, Plane, Slide, Stencil, Taps, Tiling, Var};
use crate::program::Storage;
use crate::program::layout::{FEW_CHANNELS, Place, axis_order};
use crate::tensor::{ElementType, TensorType, dense_strides, for_each_offset};

/// A product in the terms of the matmul kernel.
struct Product {
    batch: Vec<Var>,
    plane: Plane,
    column: Var,
    /// The index of the node's result.
    index: Vec<Index>,
    left: (Place, Index, i64),
    right: Value,
    /// The right operand as `[batch.., depth.., column]`.
    matrices: View,
}

impl Lowering<'_, '_> {
    pub(super) fn lower_dot(&mut self, draft: Draft) -> Result<bool> {
        let node = &self.graph[draft.host()];
        let (axes, left) = (axes(&node.ty.shape), self.stored(node.inputs[0]));
        let [ref batch @ .., row, column] = axes[..] else { unreachable!("a product has rows and columns") };
        let unit = Var { id: axes.len() as u32, extent: 1 };
        let plane = Plane([Slide::pointwise(unit, 0), Slide::pointwise(row, left.step(batch.len()))]);
        let (start, depth_step) = (left.at(&indices(batch)), left.step(batch.len() + 1));
        let (right, matrices) = (node.inputs[1], View::identity(self.shape(node.inputs[1])));
        let (batch, index) = (batch.to_vec(), indices(&axes));
        self.launch_product(
            draft,
            Product { batch, plane, column, index, left: (left, start, depth_step), right, matrices },
        )
    }

    pub(super) fn lower_conv(&mut self, mut draft: Draft, window: &[WindowAxis], groups: usize) -> Result<bool> {
        let node = &self.graph[draft.host()];
        let (x, filter) = (node.inputs[0], node.inputs[1]);
        let (depth, columns) = (self.shape(filter)[1], self.shape(filter)[0] / groups);
        if depth == 1 && columns == 1 && groups > 1 {
            let place = self.with_filters_innermost(filter)?;
            let mut steps = [0; 2];
            steps[2 - window.len()..].copy_from_slice(&place.position.steps[2..]);
            let start = place.at(&[Var { id: 1, extent: groups }.into()]);
            let taps = Taps::Weighted { buffer: draft.stream(place.buffer), start, steps };
            return Ok(self.launch_stencil(draft, window, taps));
        }

        let left =
            self.require(x, &axis_order(node.ty.rank(), Some(1)), |place| place.step(1) == 1 || depth <= FEW_CHANNELS);
        let fresh = |n: usize, extent| Var { id: (node.ty.rank() + n) as u32, extent };
        let (group, column) = (fresh(1, groups), fresh(2, columns));
        let (mut image, mut plane, mut index) = self.plane(draft.host(), window, &left);
        // Without a window the pixels, and if possible those of all images, are simply the rows of one matrix.
        if window.iter().all(|axis| *axis == WindowAxis::new(1)) {
            for images in [image.extent, 1] {
                let row = fresh(3, images * plane.pixels());
                let mut rows = Index::from(row).coordinates(&[&[images, 1], &node.ty.shape[2..]].concat());
                if let Some(step) = left.at(&rows).stride(row) {
                    image.extent /= images;
                    rows[0] = rows[0].clone() + Index::from(image);
                    (plane, index) = (Plane([Slide::pointwise(fresh(0, 1), 0), Slide::pointwise(row, step)]), rows);
                    break;
                }
            }
        }
        index[1] = &Index::from(group) * columns as i64 + Index::from(column);
        let (start, depth_step) = (left.at(&[image.into(), &Index::from(group) * depth as i64]), left.step(1));

        let shape = [&[image.extent, groups], &self.shape(filter)[2..], &[depth, columns]].concat();
        let rank = shape.len();
        let mut coordinates: Vec<Affine> =
            [rank - 1, rank - 2].into_iter().chain(2..rank - 2).map(|axis| Affine::axis(axis, rank)).collect();
        coordinates[0].steps[1] = columns as i64;
        let (batch, matrices) = (vec![image, group], View { shape, coordinates });
        self.launch_product(
            draft,
            Product { batch, plane, column, index, left: (left, start, depth_step), right: filter, matrices },
        )
    }

    pub(super) fn lower_pool(&mut self, draft: Draft, op: ReduceOp, window: &[WindowAxis]) -> bool {
        self.launch_stencil(draft, window, Taps::Pooled(op))
    }

    /// The image axis and the plane of a window over `input`, and the index of the node's result.
    fn plane(&self, host: Value, window: &[WindowAxis], input: &Place) -> (Var, Plane, Vec<Index>) {
        let node = &self.graph[host];
        let (axes, source) = (axes(&node.ty.shape), self.shape(node.inputs[0]));
        let unit = Slide::pointwise(Var { id: axes.len() as u32, extent: 1 }, 0);
        let slide =
            |i: usize| Slide { axis: axes[2 + i], window: window[i], input: source[2 + i], step: input.step(2 + i) };
        let plane = Plane([2, 1].map(|from_end| window.len().checked_sub(from_end).map_or(unit, slide)));
        (axes[0], plane, indices(&axes))
    }

    fn launch_stencil(&mut self, mut draft: Draft, window: &[WindowAxis], taps: Taps) -> bool {
        let x = self.graph[draft.host()].inputs[0];
        let shape = self.shape(x);
        let place = self.require(x, &axis_order(shape.len(), Some(1)), |place| place.is_contiguous_along(1, shape));
        let (image, plane, index) = self.plane(draft.host(), window, &place);
        let channel = Var { id: 1, extent: shape[1] };
        let output = self.epilogue(&mut draft, &index);
        if !draft.formula.suits_tile(self.state.target, &output, channel) {
            return false;
        }
        let input = (draft.stream(place.buffer), place.at(&index[..2]));
        self.launch(draft, output, |formula, output| {
            Descriptor::Stencil(Stencil { image, plane, channel, input, taps, formula, output })
        });
        true
    }

    /// A depthwise filter with its channels side by side. A constant one is rearranged now.
    fn with_filters_innermost(&mut self, filter: Value) -> Result<Place> {
        let (shape, place) = (self.shape(filter), self.stored(filter));
        let order = axis_order(shape.len(), Some(0));
        let Some(tensor) = self.state.constants.get(&place.buffer) else {
            return Ok(self.require(filter, &order, |place| place.step(0) == 1));
        };
        let flat = tensor.reinterpreted(TensorType::new(ElementType::F32, [tensor.len()]));
        let view =
            View::transposing(shape, &order).after(&View { shape: shape.to_vec(), coordinates: vec![place.position] });
        let ty = TensorType::new(ElementType::F32, &view.shape[..]);
        let packed = evaluate(&Op::View(view), &ty, &[flat]).map_err(|error| GraphError::new(error.to_string()))?;
        let name = self.state.program[place.buffer].name.clone();
        Ok(Place::dense(self.state.constant(&name, packed), shape, &order))
    }

    fn launch_product(&mut self, mut draft: Draft, product: Product) -> Result<bool> {
        let Product { batch, plane, column, index, left: (left, start, depth_step), right, matrices } = product;
        let output = self.epilogue(&mut draft, &index);
        if !draft.formula.suits_tile(self.state.target, &output, column) {
            return Ok(false);
        }
        let rank = matrices.shape.len();
        let depth = matrices.shape[rank - 2];
        let choose = if self.state.shares_weights { Tiling::choose_shared } else { Tiling::choose };
        let tiling = choose(self.state.target, plane.pixels(), column.extent, plane.taps() * depth);
        let (place, panels) = match self.locate(right).map(|place| place.viewed(matrices.clone())) {
            Some(place) if self.state.constants.contains_key(&place.buffer) => {
                (self.pack(&place, &matrices.shape, batch.len(), tiling)?, Panels::Packed)
            }
            Some(place) if is_worth_gathering(&place, &matrices.shape, &batch, plane.pixels(), tiling) => {
                (self.gather_panels(right, &place, &matrices.shape, batch.len(), tiling), Panels::Gathered)
            }
            _ => (self.in_rows(right, &matrices, batch.len()), Panels::InPlace),
        };
        let left = Matrix { buffer: draft.stream(left.buffer), start, depth_step };
        let row_step =
            (batch.len()..rank - 1).rev().find(|&axis| matrices.shape[axis] > 1).map_or(0, |axis| place.step(axis));
        let right =
            Matrix { buffer: draft.stream(place.buffer), start: place.at(&indices(&batch)), depth_step: row_step };
        self.launch(draft, output, |formula, output| {
            Descriptor::Matmul(Matmul { batch, plane, column, depth, left, right, panels, tiling, formula, output })
        });
        Ok(true)
    }

    /// The place of `matrices`, a view of `value`, with columns side by side and rows evenly spaced.
    fn in_rows(&mut self, value: Value, matrices: &View, batch: usize) -> Place {
        let (shape, rank) = (&matrices.shape, matrices.shape.len());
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
        let (distinct, ty, steps) = packed_layout(from, shape, batch, tiling);
        let buffer = self.state.buffer(self.name(value), ty, Storage::Unplaced);
        let (last, width) = (shape.len() - 1, tiling.width());
        let (rows, whole) = (shape[batch..last].iter().product::<usize>(), shape[last] / width);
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

    /// Packs the constant matrices at `place` into the weights. Only the batch axes of the result have a meaning.
    fn pack(&mut self, place: &Place, shape: &[usize], batch: usize, tiling: Tiling) -> Result<Place> {
        let (Affine { offset, steps }, last) = (&place.position, shape.len() - 1);
        let source = self.state.constants[&place.buffer].clone();
        let source = source.as_slice::<f32>().expect("a legal product is of f32");
        let (distinct, ty, packed_steps) = packed_layout(place, shape, batch, tiling);
        let mut packed =
            crate::tensor::Tensor::zeros(ty.clone()).map_err(|error| GraphError::new(error.to_string()))?;
        let mut targets =
            packed.as_slice_mut().expect("it is of f32").chunks_mut(ty.shape[batch] * ty.shape[batch + 1]);
        for_each_offset(&distinct, &steps[..batch], *offset, &mut |start| {
            let mut rows = Vec::new();
            for_each_offset(&shape[batch..last], &steps[batch..last], start, &mut |row| rows.push(row));
            tiling.pack(source, &rows, shape[last], steps[last], targets.next().expect("there is room for each"));
        });

        let storage = Storage::Weights(self.state.library.weights.add(packed.bytes()));
        let name = self.state.program[place.buffer].name.clone();
        Ok(Place { buffer: self.state.buffer(&name, ty, storage), position: Affine { offset: 0, steps: packed_steps } })
    }
}

/// For packing the matrices at `place`: the extents of the batch, in which a matrix that repeats counts once; the type
/// of the packed buffer; and the steps of `shape` through it, of which only those of the batch have a meaning.
fn packed_layout(place: &Place, shape: &[usize], batch: usize, tiling: Tiling) -> (Vec<usize>, TensorType, Vec<i64>) {
    let last = shape.len() - 1;
    let distinct: Vec<usize> = (0..batch).map(|axis| if place.step(axis) == 0 { 1 } else { shape[axis] }).collect();
    let matrix = [shape[batch..last].iter().product(), tiling.padded(shape[last])];
    let ty = TensorType::new(ElementType::F32, [&distinct[..], &matrix].concat());
    let (mut steps, strides) = (vec![0; shape.len()], dense_strides(&ty.shape));
    (0..batch).filter(|&axis| distinct[axis] > 1).for_each(|axis| steps[axis] = strides[axis]);
    (distinct, ty, steps)
}

/// Whether to copy the matrices at `place` into panels. Those that cannot be read where they are need a copy anyway.
/// The others gain if they are read often, because rows that lie far apart compete for a few sets of the cache.
fn is_worth_gathering(place: &Place, shape: &[usize], batch: &[Var], pixels: usize, tiling: Tiling) -> bool {
    let last = shape.len() - 1;
    let sharing: usize = (0..batch.len()).filter(|&axis| place.step(axis) == 0).map(|axis| shape[axis]).product();
    let is_wide = place.step(last - 1).unsigned_abs() as usize > 2 * tiling.width();
    !place.is_contiguous_along(last, shape) || (is_wide && sharing * pixels >= 16 * tiling.rows)
}
