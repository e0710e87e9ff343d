//! Where the elements of a value lie in its buffer.
//!
//! Layout belongs to buffers, not to the graph. Every buffer is dense and row-major, except that one axis may be moved
//! to the end: a convolution's result has its channels there, and what follows it keeps that layout. It is dense at the
//! sizes of the run, so its strides may be open.

use super::BufferId;
use crate::graph::{Graph, Op, View};
use crate::kernel::Index;
use crate::size::{Shape, Size, reshaped_steps, strides};

/// The element of `buffer` that each index of a value is at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub buffer: BufferId,
    pub offset: Size,
    pub steps: Vec<Size>,
}

impl Place {
    /// A whole buffer, whose axes lie in `order` from the outermost to the innermost.
    pub fn dense(buffer: BufferId, shape: &[Size], order: &[usize]) -> Self {
        let mut steps = vec![Size::default(); shape.len()];
        let strides = strides(&order.iter().map(|&axis| shape[axis].clone()).collect::<Vec<_>>());
        order
            .iter()
            .zip(strides)
            .filter(|(axis, _)| shape[**axis].room() != 1)
            .for_each(|(&axis, stride)| steps[axis] = stride);
        Self { buffer, offset: Size::default(), steps }
    }

    pub fn row_major(buffer: BufferId, shape: &[Size]) -> Self {
        Self::dense(buffer, shape, &axis_order(shape.len(), None))
    }

    pub fn at(&self, index: &[Index]) -> Index {
        Index::strided(&self.offset, &self.steps, index)
    }

    pub fn step(&self, axis: usize) -> Size {
        self.steps[axis].clone()
    }

    /// Whether the elements along `axis` of a value of this shape are side by side.
    pub fn is_contiguous_along(&self, axis: usize, shape: &[Size]) -> bool {
        shape[axis].room() == 1 || self.steps[axis] == 1
    }

    /// The place of a view of the value that is here.
    pub fn viewed(&self, view: View) -> Self {
        let view = view.canonical();
        let coordinates = || self.steps.iter().zip(&view.coordinates);
        let step = |axis: usize| {
            coordinates()
                .filter(|_| view.shape[axis].room() != 1)
                .map(|(step, coordinate)| step * coordinate.steps[axis])
                .sum()
        };
        let offset = coordinates().map(|(step, coordinate)| step * &coordinate.offset).sum::<Size>() + &self.offset;
        Self { buffer: self.buffer, offset, steps: (0..view.shape.len()).map(step).collect() }
    }

    /// The place of the value that is here, which has shape `from`, under the shape `to`.
    pub fn reshaped(&self, from: &[Size], to: &[Size]) -> Option<Self> {
        let steps = reshaped_steps(std::slice::from_ref(&self.steps), from, to)?.remove(0);
        Some(Self { steps, ..self.clone() }.viewed(View::identity(to)))
    }
}

/// The axes in row-major order, but with `innermost` last.
pub(super) fn axis_order(rank: usize, innermost: Option<usize>) -> Vec<usize> {
    (0..rank).filter(|&axis| Some(axis) != innermost).chain(innermost).collect()
}

/// The axis that the kernel of `op`, whose result has this rank, must write contiguously.
pub(super) fn required_axis(op: &Op, rank: usize) -> Option<usize> {
    match *op {
        Op::Conv { .. } | Op::Pool { .. } => Some(1),
        Op::Dot | Op::Attention(_) => Some(rank - 1),
        Op::Softmax { axis } | Op::Normalize { axis, .. } => Some(axis),
        _ => None,
    }
}

/// With this few channels a convolution reads any layout as fast as channels-last, so it is not worth a copy.
pub(super) const FEW_CHANNELS: usize = 4;

/// For each node, whether a window kernel reads it, directly or after elementwise nodes.
fn feeds_window(graph: &Graph) -> Vec<bool> {
    let mut feeds = vec![false; graph.len()];
    for (value, node) in graph.nodes().rev() {
        let operands = match node.op {
            Op::Conv { .. } | Op::Pool { .. } if graph[node.inputs[0]].ty.shape[1].room() > FEW_CHANNELS => {
                &node.inputs[..1]
            }
            Op::Conv { .. } if graph[node.inputs[0]].ty.element.size() < 4 || node.ty.element.is_integer() => {
                &node.inputs[..1]
            }
            Op::Map(_) | Op::Concat { .. } if feeds[value.index()] => &node.inputs,
            _ => &[],
        };
        operands.iter().for_each(|operand| feeds[operand.index()] = true);
    }
    feeds
}

/// For each node, the axis that should be innermost if it is stored, so that its kernel reads and writes in step.
pub(super) fn preferred_axes(graph: &Graph) -> Vec<Option<usize>> {
    let mut preferred: Vec<Option<usize>> = Vec::with_capacity(graph.len());
    for ((_, node), feeds_window) in graph.nodes().zip(feeds_window(graph)) {
        let channels = (feeds_window && matches!(node.op, Op::Map(_) | Op::Gather | Op::Concat { .. })).then_some(1);
        // A broadcast is read as fast in any order, so it decides only if nothing else does.
        let operands = node.inputs.iter().filter(|input| preferred[input.index()].is_some());
        let leader = operands.min_by_key(|&&input| graph.as_view(input).is_some_and(|(view, _)| view.is_broadcast()));
        let inherited = leader.and_then(|&input| Some((preferred[input.index()]?, &graph[input].ty.shape)));
        let shape = &node.ty.shape;
        let follow = |(axis, source): (usize, &Shape)| match &node.op {
            Op::Map(_) | Op::Concat { .. } | Op::Cumulate { .. } => Some(axis),
            Op::View(view) => view.coordinates[axis].steps.iter().position(|&step| step == 1),
            Op::Unview { view, .. } => view.coordinates.iter().position(|coordinate| coordinate.steps[axis] == 1),
            Op::Reshape(_) => {
                let through = |shape: &[Size], axis: usize| shape[..=axis].iter().product::<Size>();
                (0..shape.len())
                    .find(|&other| shape[other] == source[axis] && through(shape, other) == through(source, axis))
            }
            Op::Reduce { axes, .. } if !axes.contains(&axis) => {
                Some(axis - axes.partition_point(|&other| other < axis))
            }
            _ => None,
        };
        preferred.push(required_axis(&node.op, shape.len()).or_else(|| inherited.and_then(follow)).or(channels));
    }
    preferred
}
