//! Lowers pools and depthwise convolutions.
//!
//! Each function returns false, having launched no kernel of its own, if the kernel cannot run the draft's epilogue.

use super::draft::Draft;
use super::panels::Right;
use super::{LowerOptions, Lowering};
use crate::graph::{Affine, Op, ReduceOp, Result, ScalarOp, Value, ValueType, View, WindowAxis};
use crate::interpret::evaluate;
use crate::kernel::{Axis, Descriptor, Packing, Pixels, Stencil, Taps};
use crate::program::layout::{Place, axis_order};
use crate::size::Size;
use crate::target::Goal;
use crate::tensor::ElementType::{self, I8, I16, I32};
use crate::tensor::{Scalar, Tensor, TensorType};

/// What a window reads: a value, and a number to subtract from each of its integers.
#[derive(Clone, Copy)]
struct Source {
    value: Value,
    zero: i64,
    /// An element that does to a window what padding does.
    fill: Option<Scalar>,
}

fn holds(element: ElementType, number: Scalar) -> bool {
    element.is_float() || (Scalar::lowest(element)..=Scalar::highest(element)).contains(&number)
}

impl Lowering<'_, '_> {
    pub(super) fn lower_pool(&mut self, draft: Draft, op: ReduceOp, window: &[WindowAxis]) -> bool {
        let source = self.source(draft.host(), op, window);
        self.launch_stencil(draft, window, source, Taps::Pooled(op))
    }

    pub(super) fn lower_depthwise(&mut self, mut draft: Draft, window: &[WindowAxis]) -> Result<bool> {
        let node = &self.graph[draft.host()];
        let channel = Axis::new(1, &node.ty.shape[1]);
        let mut source = self.source(draft.host(), ReduceOp::Sum, window);
        let place =
            self.widened_filters(draft.host()).map_or_else(|| self.with_filters_innermost(node.inputs[1]), Ok)?;
        // Where every tap is multiplied, the padding too, the zero point can leave the loop.
        if let Some(weights) = self.state.constants.get(&place.buffer)
            && (self.state.options.goal, node.ty.element) == (Goal::Size, I32)
            && (source.zero != 0 && source.fill.is_some())
        {
            let mut corrections = vec![0i32; channel.room()];
            for (weight, channel) in weights.scalars().zip((0..channel.room()).cycle()) {
                corrections[channel] = corrections[channel].wrapping_sub((weight.to_i64() * source.zero) as i32);
            }
            let name = self.state.program[place.buffer].name.clone();
            draft.correction = Some((self.state.constant(&name, Tensor::vector(&corrections)), channel.index()));
            source.zero = 0;
        }
        // The filter's slices are evenly spaced, by the step of the last of their axes that has one.
        let (across, within) = place.steps[2..].split_at(window.len().saturating_sub(2));
        let mut steps = [across.iter().rfind(|&step| *step != 0).cloned().unwrap_or_default(), 0.into(), 0.into()];
        steps[3 - within.len()..].clone_from_slice(within);
        let element = self.state.program[place.buffer].ty.element;
        let start = place.at(&[channel.index()]);
        let taps = Taps::Weighted { buffer: draft.stream(place.buffer), element, start, steps };
        Ok(self.launch_stencil(draft, window, source, taps))
    }

    fn source(&self, host: Value, op: ReduceOp, window: &[WindowAxis]) -> Source {
        let x = self.graph[host].inputs[0];
        let (value, zero) = self.graph.as_widened(x).unwrap_or((x, 0));
        let ty = &self.graph[value].ty;
        let may_miss = window.iter().zip(&ty.shape[2..]).any(|(axis, input)| axis.may_miss(input));
        let fill = match op {
            _ if value == x => Some(op.identity(ty.element)),
            ReduceOp::Min | ReduceOp::Max => (!may_miss).then(|| op.identity(ty.element)),
            _ => Some(Scalar::from(op.identity(I32).to_i64() + zero)).filter(|&fill| holds(ty.element, fill)),
        };
        Source { value, zero, fill }
    }

    fn launch_stencil(&mut self, mut draft: Draft, window: &[WindowAxis], source: Source, taps: Taps) -> bool {
        let ValueType { element: stored, shape } = &self.graph[source.value].ty;
        let place = self.window_input(source.value, |place| place.is_contiguous_along(1, shape));
        let (image, plane, index) = self.plane(draft.host(), window, &place);
        let slices = self.slices(draft.host(), window, &place);
        let batch = [image].into_iter().chain(slices.axes()).collect();
        let channel = Axis::new(1, &shape[1]);
        let element = self.graph[draft.host()].ty.element;
        let output = self.epilogue(&mut draft, &index);
        if !self.takes_epilogue(&draft, &output, channel.var) {
            return false;
        }
        let input = Pixels {
            buffer: draft.stream(place.buffer),
            is_aligned: self.state.is_aligned(place.buffer),
            start: place.at(&index[..2]),
            element: *stored,
            zero: source.zero,
            fill: source.fill.map(|fill| fill.to_bits(*stored)),
        };
        self.launch(draft, output, |formula, output| {
            Descriptor::Stencil(Stencil { batch, slices, plane, channel, input, taps, element, formula, output })
        });
        true
    }

    /// The narrow filter of the depthwise `host`, widened into the workspace with its channels side by side. The goal of
    /// size has no room for that.
    fn widened_filters(&mut self, host: Value) -> Option<Place> {
        let LowerOptions { machine, goal, .. } = self.state.options;
        let filter = Some(self.graph[host].inputs[1]).filter(|_| goal == Goal::Speed)?;
        let shape = self.shape(filter);
        let taps = self.graph[filter].ty.shape.room();
        let packed = self.narrow_panels(&Right::filter(filter, &taps, &1.into(), 1))?;
        let line = taps[0].next_multiple_of(machine.float_lanes);
        let buffer = self.widen_panels(host, &packed, Packing::even(line));
        Some(Place::dense(buffer, &[&[line.into()], &shape[1..]].concat(), &axis_order(shape.len(), Some(0))))
    }

    /// A depthwise filter with its channels side by side. A constant one is rearranged now, and its integers narrowed.
    fn with_filters_innermost(&mut self, filter: Value) -> Result<Place> {
        let ValueType { element, shape } = &self.graph[filter].ty;
        let place = self.stored(filter);
        let order = axis_order(shape.len(), Some(0));
        let steps = place.steps.iter().map(Size::number).collect::<Option<_>>().filter(|_| !place.offset.is_open());
        let Some((tensor, steps)) = self.state.data(place.buffer).zip(steps) else {
            let is_dense = |place: &Place| place.steps == Place::dense(place.buffer, shape, &order).steps;
            return Ok(self.require(filter, &order, is_dense));
        };
        let flat = tensor.reinterpreted(TensorType::new(*element, [tensor.len()]));
        let view = View::transposing(shape, &order)
            .after(&View { shape: shape.clone(), coordinates: vec![Affine { offset: place.offset, steps }] });
        let ty = TensorType::new(*element, view.shape.room());
        let mut packed = evaluate(&Op::View(view), &ty, &[flat])?;
        let fits = |&narrow: &ElementType| *element == I32 && packed.scalars().all(|weight| holds(narrow, weight));
        if let Some(narrow) = [I8, I16].into_iter().find(fits) {
            packed = evaluate(&Op::Map(ScalarOp::Cast(narrow)), &TensorType::new(narrow, ty.shape), &[packed])?;
        }
        let name = self.state.program[place.buffer].name.clone();
        Ok(Place::dense(self.state.constant(&name, packed), shape, &order))
    }
}
