//! Lowers products and windows, whose kernels read their operands straight from buffers.
//!
//! Each function returns false, having launched no kernel of its own, if the draft's epilogue cannot run in a tile.

use super::draft::Draft;
use super::matmul::{Left, Operands};
use super::panels::Right;
use super::{Lowering, axes, indices};
use crate::graph::{Op, ReduceOp, Result, Value, View, WindowAxis};
use crate::interpret::evaluate;
use crate::kernel::{Descriptor, Index, Pixels, Plane, Slices, Slide, Stencil, Taps, Var, WORD};
use crate::program::fusion::is_stencil;
use crate::program::layout::{FEW_CHANNELS, Place, axis_order};
use crate::tensor::{ElementType, TensorType};

impl Lowering<'_, '_> {
    pub(super) fn lower_dot(&mut self, draft: Draft) -> Result<bool> {
        let node = &self.graph[draft.host()];
        let axes = axes(&node.ty.shape);
        let last = node.ty.rank() - 1;
        let left = match node.ty.element {
            ElementType::F32 => self.stored(node.inputs[0]),
            _ => self.require(node.inputs[0], &axis_order(last + 1, None), |place| place.step(last) == 1),
        };
        let [ref batch @ .., row, column] = axes[..] else { unreachable!("a product has rows and columns") };
        let unit = Var { id: axes.len() as u32, extent: 1 };
        let plane = Plane([Slide::pointwise(unit, 0), Slide::pointwise(row, left.step(batch.len()))]);
        let start = left.at(&indices(batch));
        let depth_step = left.step(batch.len() + 1);
        let right =
            Right { value: node.inputs[1], matrices: View::identity(self.shape(node.inputs[1])), batch: batch.len() };
        let batch = batch.to_vec();
        let index = indices(&axes);
        let left = Left { buffer: left.buffer, start, depth_step };
        self.launch_matmul(draft, Operands { batch, slices: Slices::default(), plane, column, index, left, right })
    }

    pub(super) fn lower_conv(&mut self, mut draft: Draft, window: &[WindowAxis], groups: usize) -> Result<bool> {
        let node = &self.graph[draft.host()];
        let x = node.inputs[0];
        let filter = node.inputs[1];
        let depth = self.shape(filter)[1];
        let columns = self.shape(filter)[0] / groups;
        if is_stencil(self.graph, node) {
            let place = self.with_filters_innermost(filter)?;
            // The filter's slices are evenly spaced, by the step of the last of their axes that has one.
            let (across, within) = place.position.steps[2..].split_at(window.len().saturating_sub(2));
            let mut steps = [across.iter().copied().rfind(|&step| step != 0).unwrap_or(0), 0, 0];
            steps[3 - within.len()..].copy_from_slice(within);
            let start = place.at(&[Var { id: 1, extent: groups }.into()]);
            let taps = Taps::Weighted { buffer: draft.stream(place.buffer), start, steps };
            return Ok(self.launch_stencil(draft, window, taps));
        }

        // The bytes of a word must be side by side, and so must the taps of a row if a word holds several.
        let is_of_bytes = !node.ty.element.is_float();
        let shape = self.shape(x);
        let left = self.require(x, &axis_order(shape.len(), Some(1)), |place| match is_of_bytes {
            true => {
                place.is_contiguous_along(1, shape)
                    && (depth.is_multiple_of(WORD) || place.step(shape.len() - 1) == depth as i64)
            }
            false => place.step(1) == 1 || depth <= FEW_CHANNELS,
        });
        if groups == 1
            && window.len() == 2
            && let Some(method) = self.winograd_method(&draft, window, &left)
        {
            return self.launch_winograd(draft, window, &left, method);
        }
        let fresh = |n: usize, extent| Var { id: (node.ty.rank() + n) as u32, extent };
        let group = fresh(1, groups);
        let column = fresh(2, columns);
        let (mut image, mut plane, mut index) = self.plane(draft.host(), window, &left);
        let mut slices = self.slices(draft.host(), window, &left);
        // Without a window the pixels, and if possible those of all images, are simply the rows of one matrix.
        if window.iter().all(|axis| *axis == WindowAxis::new(1)) {
            for images in [image.extent, 1] {
                let row = fresh(3, images * node.ty.shape[2..].iter().product::<usize>());
                let mut rows = Index::from(row).coordinates(&[&[images, 1], &node.ty.shape[2..]].concat());
                if let Some(step) = left.at(&rows).stride(row) {
                    image.extent /= images;
                    rows[0] = rows[0].clone() + Index::from(image);
                    plane = Plane([Slide::pointwise(fresh(0, 1), 0), Slide::pointwise(row, step)]);
                    index = rows;
                    slices = Slices::default();
                    break;
                }
            }
        }
        index[1] = &Index::from(group) * columns as i64 + Index::from(column);
        let start = left.at(&[image.into(), &Index::from(group) * depth as i64]);
        let depth_step = left.step(1);
        let batch = [image, group].into_iter().chain(slices.axes()).collect();
        let right = Right::filter(filter, self.shape(filter), image.extent, groups);
        let left = Left { buffer: left.buffer, start, depth_step };
        self.launch_matmul(draft, Operands { batch, slices, plane, column, index, left, right })
    }

    pub(super) fn lower_pool(&mut self, draft: Draft, op: ReduceOp, window: &[WindowAxis]) -> bool {
        self.launch_stencil(draft, window, Taps::Pooled(op))
    }

    /// The image axis and the plane of a window over `input`, and the index of the node's result.
    pub(super) fn plane(&self, host: Value, window: &[WindowAxis], input: &Place) -> (Var, Plane, Vec<Index>) {
        let axes = axes(self.shape(host));
        let unit = Slide::pointwise(Var { id: axes.len() as u32, extent: 1 }, 0);
        let slide = |i: usize| self.slide(host, window, input, i);
        let plane = Plane([2, 1].map(|from_end| window.len().checked_sub(from_end).map_or(unit, slide)));
        (axes[0], plane, indices(&axes))
    }

    /// The axes of the same window that come before its plane.
    fn slices(&self, host: Value, window: &[WindowAxis], input: &Place) -> Slices {
        Slices((0..window.len().saturating_sub(2)).map(|i| self.slide(host, window, input, i)).collect())
    }

    fn slide(&self, host: Value, window: &[WindowAxis], input: &Place, i: usize) -> Slide {
        let source = self.shape(self.graph[host].inputs[0]);
        Slide { axis: axes(self.shape(host))[2 + i], window: window[i], input: source[2 + i], step: input.step(2 + i) }
    }

    fn launch_stencil(&mut self, mut draft: Draft, window: &[WindowAxis], taps: Taps) -> bool {
        let x = self.graph[draft.host()].inputs[0];
        let (x, zero) = self.graph.as_widened_bytes(x).unwrap_or((x, 0));
        let shape = self.shape(x);
        let element = self.graph[x].ty.element;
        let place = self.require(x, &axis_order(shape.len(), Some(1)), |place| place.is_contiguous_along(1, shape));
        let (image, plane, index) = self.plane(draft.host(), window, &place);
        let slices = self.slices(draft.host(), window, &place);
        let batch = [image].into_iter().chain(slices.axes()).collect();
        let channel = Var { id: 1, extent: shape[1] };
        let output = self.epilogue(&mut draft, &index);
        if !draft.formula.suits_tile(self.state.options.machine, &output, channel) {
            return false;
        }
        let input = Pixels { buffer: draft.stream(place.buffer), start: place.at(&index[..2]), element, zero };
        self.launch(draft, output, |formula, output| {
            Descriptor::Stencil(Stencil { batch, slices, plane, channel, input, taps, formula, output })
        });
        true
    }

    /// A depthwise filter with its channels side by side. A constant one is rearranged now.
    fn with_filters_innermost(&mut self, filter: Value) -> Result<Place> {
        let shape = self.shape(filter);
        let place = self.stored(filter);
        let order = axis_order(shape.len(), Some(0));
        let Some(tensor) = self.state.constants.get(&place.buffer) else {
            let is_dense =
                |place: &Place| place.position.steps == Place::dense(place.buffer, shape, &order).position.steps;
            return Ok(self.require(filter, &order, is_dense));
        };
        let flat = tensor.reinterpreted(TensorType::new(ElementType::F32, [tensor.len()]));
        let view =
            View::transposing(shape, &order).after(&View { shape: shape.to_vec(), coordinates: vec![place.position] });
        let ty = TensorType::new(ElementType::F32, &view.shape[..]);
        let packed = evaluate(&Op::View(view), &ty, &[flat])?;
        let name = self.state.program[place.buffer].name.clone();
        Ok(Place::dense(self.state.constant(&name, packed), shape, &order))
    }
}
