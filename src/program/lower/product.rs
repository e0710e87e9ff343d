//! Lowers products and convolutions, whose kernels read their operands straight from buffers.
//!
//! Each function returns false, having launched no kernel of its own, if the draft's epilogue cannot run in a tile.

use super::draft::Draft;
use super::matmul::{Left, Operands};
use super::panels::Right;
use super::{Lowering, axes, indices};
use crate::graph::{Result, Value, View, WindowAxis};
use crate::kernel::{Axis, Index, Plane, Slices, Slide, WORD};
use crate::program::fusion::is_stencil;
use crate::program::layout::{FEW_CHANNELS, Place, axis_order};
use crate::size::Size;
use crate::target::Goal;
use crate::tensor::ElementType;

impl Lowering<'_, '_> {
    pub(super) fn lower_dot(&mut self, mut draft: Draft) -> Result<bool> {
        let node = &self.graph[draft.host()];
        let axes = draft.over(&node.ty.shape);
        let last = node.ty.rank() - 1;
        let left = match self.left_element(&draft) {
            ElementType::F32 => self.stored(node.inputs[0]),
            _ => self.require(node.inputs[0], &axis_order(last + 1, None), |place| place.step(last) == 1),
        };
        let (batch, row, column) = (&axes[..last - 1], axes[last - 1].clone(), axes[last].clone());
        let unit = Axis::new(axes.len(), 1);
        let plane = Plane([Slide::pointwise(unit, 0), Slide::pointwise(row, left.step(batch.len()))]);
        let start = left.at(&indices(batch));
        let depth_step = left.step(batch.len() + 1);
        let right =
            Right { value: node.inputs[1], matrices: View::identity(self.shape(node.inputs[1])), batch: batch.len() };
        let batch = batch.to_vec();
        let index = indices(&axes);
        let left = Left { buffer: left.buffer, start, depth_step };
        self.launch_product(draft, Operands { batch, slices: Slices::default(), plane, column, index, left, right })
    }

    pub(super) fn lower_conv(&mut self, draft: Draft, window: &[WindowAxis], groups: usize) -> Result<bool> {
        let node = &self.graph[draft.host()];
        let x = node.inputs[0];
        let filter = node.inputs[1];
        let taps = self.graph[filter].ty.shape.room();
        let depth = taps[1];
        let columns = taps[0] / groups;
        if is_stencil(self.graph, node, &node.inputs) {
            return self.lower_depthwise(draft, window);
        }

        // The elements of a word must be side by side, and so must the taps of a row if a word holds several.
        let in_word = WORD / self.left_element(&draft).size();
        let shape = self.shape(x);
        let left = self.window_input(x, |place| match in_word {
            1 => place.step(1) == 1 || depth <= FEW_CHANNELS,
            _ => {
                place.is_contiguous_along(1, shape)
                    && (depth.is_multiple_of(in_word) || place.step(shape.len() - 1) == depth)
            }
        });
        if groups == 1
            && window.len() == 2
            && self.left_element(&draft) != ElementType::BF16
            && let Some(method) = self.winograd_method(&draft, window, &left)
        {
            return self.launch_winograd(draft, window, &left, method);
        }
        let fresh = |n: usize, length: Size| Axis::new(node.ty.rank() + n, length);
        let group = fresh(1, groups.into());
        let column = fresh(2, columns.into());
        let (mut image, mut plane, mut index) = self.plane(draft.host(), window, &left);
        let mut slices = self.slices(draft.host(), window, &left);
        // Without a window the pixels, and if possible those of all images, are simply the rows of one matrix.
        if window.iter().all(|axis| *axis == WindowAxis::new(1)) {
            for images in [image.length.clone(), 1.into()] {
                let row = fresh(3, node.ty.shape[2..].iter().product::<Size>() * &images);
                let mut rows = row.index().coordinates_in(&[&[images.clone(), 1.into()], &node.ty.shape[2..]].concat());
                if let Some(step) = left.at(&rows).step(row.var).and_then(Size::of) {
                    image = Axis::new(0, image.length.quotient(images));
                    rows[0] = rows[0].clone() + image.index();
                    plane = Plane([Slide::pointwise(fresh(0, 1.into()), 0), Slide::pointwise(row, step)]);
                    index = rows;
                    slices = Slices::default();
                    break;
                }
            }
        }
        index[1] = &group.index() * columns as i64 + column.index();
        let start = left.at(&[image.index(), &group.index() * depth as i64]);
        let depth_step = left.step(1);
        let right = Right::filter(filter, &taps, &image.length, groups);
        let batch = [image, group].into_iter().chain(slices.axes()).collect();
        let left = Left { buffer: left.buffer, start, depth_step };
        self.launch_product(draft, Operands { batch, slices, plane, column, index, left, right })
    }

    /// A place of the input `x` of a window that passes `suits`, or else one with its channels innermost.
    pub(super) fn window_input(&mut self, x: Value, suits: impl Fn(&Place) -> bool) -> Place {
        let shape = self.shape(x);
        // A line buffer is filled by constant distances.
        let may_be_buffered = self.state.options.goal == Goal::Size && !shape[1..].iter().any(Size::is_open);
        self.require(x, &axis_order(shape.len(), Some(1)), |place| {
            suits(place) && !(may_be_buffered && place.steps[1..].iter().any(Size::is_open))
        })
    }

    /// The image axis and the plane of a window over `input`, and the index of the node's result.
    pub(super) fn plane(&self, host: Value, window: &[WindowAxis], input: &Place) -> (Axis, Plane, Vec<Index>) {
        let axes = axes(self.shape(host));
        let unit = Slide::pointwise(Axis::new(axes.len(), 1), 0);
        let slide = |i: usize| self.slide(host, window, input, i);
        let plane = Plane([2, 1].map(|from_end| window.len().checked_sub(from_end).map_or(unit.clone(), slide)));
        (axes[0].clone(), plane, indices(&axes))
    }

    /// The axes of the same window that come before its plane.
    pub(super) fn slices(&self, host: Value, window: &[WindowAxis], input: &Place) -> Slices {
        Slices((0..window.len().saturating_sub(2)).map(|i| self.slide(host, window, input, i)).collect())
    }

    fn slide(&self, host: Value, window: &[WindowAxis], input: &Place, i: usize) -> Slide {
        let source = self.shape(self.graph[host].inputs[0]);
        Slide {
            axis: Axis::new(2 + i, &self.shape(host)[2 + i]),
            window: window[i],
            input: source[2 + i].clone(),
            step: input.step(2 + i),
        }
    }
}
