//! Rewrites what has no kernel into what has.
//!
//! Afterwards no view has a fill, every `Dot`, `Conv` and `Pool` is one that the tuned kernels take, and no node that
//! has elements computes them from an empty operand.

use std::cell::Cell;

use super::fusion::is_stencil;
use super::scatter;
use crate::graph::{
    Border, Builder, Graph, Node, Op, ReduceOp, Result, Rewrite, Value, View, WindowAxis, ensure, rewrite,
};
use crate::kernel::WORD;
use crate::size::{Shape, Size};
use crate::target::Goal;
use crate::tensor::{ElementType, Scalar};

/// The most weights that are packed from a broadcast of fewer.
const MAX_REPEATED: usize = 1 << 26;
/// The most windows at one end of an axis that a kernel treats apart.
const MAX_BORDER: usize = 32;

pub(crate) fn legalize(graph: &Graph, goal: Goal) -> Result<Graph> {
    // An expansion can itself hold nodes that need rewriting.
    let changed = Cell::new(false);
    let graph = rewrite(graph, &|node| {
        rule(node, goal).inspect(|replacement| changed.set(changed.get() || replacement.is_some()))
    })?;
    if changed.get() { legalize(&graph, goal) } else { Ok(graph) }
}

fn rule(&Rewrite { builder: b, node, inputs, .. }: &Rewrite, goal: Goal) -> Result<Option<Value>> {
    let is_f32 = node.ty.element == ElementType::F32;
    let is_empty = |operand: usize| b.ty(inputs[operand]).is_empty();
    check_limits(b, node, inputs)?;
    Ok(Some(match &node.op {
        _ if node.ty.is_empty() => return Ok(None),
        Op::View(_) if inputs.len() == 2 && is_empty(0) => b.broadcast(inputs[1], &node.ty.shape)?,
        Op::View(view) if inputs.len() == 2 => padded(b, inputs[0], view, inputs[1])?,
        Op::Reduce { op, .. } | Op::Pool { op, .. } if is_empty(0) => b.full(&node.ty, op.identity(node.ty.element))?,
        // Its padding still counts, if that is not zero or a weight is not finite.
        Op::Conv { border, .. } if is_empty(0) && (inputs.len() == 3 || *border == Border::Filled) => {
            return b.expand(&node.op, inputs);
        }
        Op::Dot | Op::Conv { .. } | Op::Unview { .. } if is_empty(0) => b.full(&node.ty, 0)?,
        Op::Scatter(_) if is_empty(1) => inputs[0],
        Op::Scatter(Some(ReduceOp::Sum)) if is_f32 => return scatter::in_blocks(b, inputs),
        Op::Unview { view, shape } if !view.stays_inside(shape) => {
            let (inner, padding) = enlarged(view, shape);
            let larger: Shape =
                shape.iter().zip(&padding).map(|(extent, [before, after])| before + extent + after).collect();
            ensure!(inner.stays_inside(&larger), Limit, "the sizes of {} are too intricate to scatter to", node.ty);
            let mut cropping = View::identity(shape);
            cropping
                .coordinates
                .iter_mut()
                .zip(padding)
                .for_each(|(coordinate, [before, _])| coordinate.offset = before);
            b.apply(Op::View(cropping), &[b.unview(inputs[0], inner, larger)?])?
        }
        Op::Conv { window, groups, border: Border::Absent }
            if let Some(exact) = with_padding_absent(b, inputs, window, *groups, goal)? =>
        {
            exact
        }
        Op::Conv { window, .. } | Op::Pool { window, .. }
            if let axes = padded_in_memory(b, &node.op, window, inputs, goal)
                && window[..axes].iter().any(is_padded) =>
        {
            padded_first(b, node.op.clone(), inputs, axes)?
        }
        Op::Dot | Op::Conv { .. } if suits_byte_kernel(b, &node.op, inputs, goal) => return Ok(None),
        Op::Pool { op: ReduceOp::Min | ReduceOp::Max, .. }
            if node.ty.element.is_integer() && node.ty.element.size() < 4 =>
        {
            let element = node.ty.element;
            let pooled = b.apply(node.op.clone(), &[b.cast(inputs[0], ElementType::I32)?])?;
            // A window that lies wholly in the padding gives the end of the wider type.
            b.cast(b.clamp(pooled, Scalar::lowest(element), Scalar::highest(element))?, element)?
        }
        Op::Conv { .. } | Op::Pool { .. } if is_stencil(&b.graph(), node, inputs) => return Ok(None),
        Op::Dot if !is_f32 => {
            let rank = node.ty.rank();
            let wide = |x: Value| b.cast(x, node.ty.element);
            let products = b.mul(b.unsqueeze(wide(inputs[0])?, rank)?, b.unsqueeze(wide(inputs[1])?, rank - 2)?)?;
            b.reduce(ReduceOp::Sum, products, &[rank - 1])?
        }
        Op::Dequantize(_) if !inputs.iter().all(|&input| is_whole_constant(b, input)) => {
            return b.expand(&node.op, inputs);
        }
        Op::Attention(_) if !is_f32 || is_empty(1) => return b.expand(&node.op, inputs),
        Op::Conv { .. } | Op::Pool { .. } if !is_f32 => return b.expand(&node.op, inputs),
        _ => return Ok(None),
    }))
}

/// Refuses the kernels that would take too long, or too much memory, to build.
fn check_limits(b: &Builder, node: &Node, inputs: &[Value]) -> Result<()> {
    let batch = match node.op {
        _ if node.ty.is_empty() => return Ok(()),
        Op::Dot => node.ty.rank() - 2,
        Op::Conv { .. } => 0,
        _ => return Ok(()),
    };
    let layer = node.origin.join(", ");
    let graph = b.graph();
    if let Some((stored, ty)) =
        inputs.get(1).and_then(|&weights| Some((graph.constant(graph.viewed(weights))?, &graph[weights].ty)))
    {
        let packed = ty.shape[batch..].iter().product::<Size>().room();
        ensure!(
            packed <= stored.len().max(MAX_REPEATED),
            Limit,
            "the weights {ty} of {layer:?} repeat numbers past the limit of {MAX_REPEATED}"
        );
    }
    Ok(())
}

/// Whether `value` is all the elements of a constant, in their order.
fn is_whole_constant(b: &Builder, value: Value) -> bool {
    let graph = b.graph();
    let node = &graph[value];
    let is_reshaped = |source: Value| match &node.op {
        Op::View(view) => {
            View::squeezing(&graph[source].ty.shape, &view.shape).is_some_and(|same| same.canonical() == *view)
        }
        op => matches!(op, Op::Reshape(_)) && !node.ty.shape.is_open(),
    };
    graph.constant(value).is_some()
        || matches!(node.inputs[..], [source] if graph.constant(source).is_some() && is_reshaped(source))
}

fn is_padded(axis: &WindowAxis) -> bool {
    axis.padding != [0, 0]
}

/// How many of the first axes of a window must have their padding in memory. Along the others, a kernel leaves out the
/// taps in the padding.
fn padded_in_memory(b: &Builder, op: &Op, window: &[WindowAxis], inputs: &[Value], goal: Goal) -> usize {
    let before_plane = window.len().saturating_sub(2);
    // An infinite weight times the padding is NaN.
    let may_show = || {
        let multiplies = matches!(op, Op::Conv { border: Border::Filled, .. }) && window.iter().any(is_padded);
        multiplies && b.is_finite(inputs[1]) != Some(true)
    };
    // For size, kernels buffer the lines of one plane.
    let is_whole = has_no_border(b, window, inputs) || (before_plane > 0 && goal == Goal::Size) || may_show();
    if is_whole { window.len() } else { before_plane }
}

/// Whether a kernel cannot treat the windows at the border apart, as it cannot where it does not know their places.
fn has_no_border(b: &Builder, window: &[WindowAxis], inputs: &[Value]) -> bool {
    window.iter().any(has_wide_border) || b.shape(inputs[0])[1..].iter().any(Size::is_open)
}

/// Each window that reaches into the padding in a way of its own needs code of its own.
fn has_wide_border(axis: &WindowAxis) -> bool {
    (axis.padding[0].max(axis.padding[1]) / axis.stride).min(axis.size) > MAX_BORDER
}

/// Another form of a convolution whose padding is absent, if its kernel could multiply that by an infinite weight.
fn with_padding_absent(
    b: &Builder,
    inputs: &[Value],
    window: &[WindowAxis],
    groups: usize,
    goal: Goal,
) -> Result<Option<Value>> {
    if !window.iter().any(is_padded) {
        return Ok(None);
    }
    // For speed, kernels leave out the padding of a plane. For size they do not.
    let multiplied = if goal == Goal::Size { window } else { &window[..window.len().saturating_sub(2)] };
    match b.is_finite(inputs[1]) {
        Some(true) => Ok(None),
        None if !has_no_border(b, window, inputs) => {
            multiplied.iter().position(is_padded).map(|axis| in_pieces(b, inputs, window, groups, axis)).transpose()
        }
        _ => b.expand(&Op::Conv { window: window.to_vec(), groups, border: Border::Absent }, inputs),
    }
}

/// Such a convolution in pieces along one `axis` of its window. Each has only its taps inside the input.
fn in_pieces(b: &Builder, inputs: &[Value], window: &[WindowAxis], groups: usize, axis: usize) -> Result<Value> {
    let slide = window[axis];
    let length = b.extent(inputs[0], 2 + axis)?.room();
    let whole = b.ty(b.conv(inputs[0], inputs[1], window, groups)?);
    let mut pieces = Vec::new();
    let mut first = 0;
    while first < whole.shape[2 + axis].room() {
        let taps = slide.taps_inside(first, length);
        let count =
            (first..whole.shape[2 + axis].room()).take_while(|&at| slide.taps_inside(at, length) == taps).count();
        let mut window = window.to_vec();
        window[axis] = WindowAxis { size: taps.len(), padding: [0, 0], ..slide };
        pieces.push(if taps.is_empty() {
            b.slice(b.full(&whole, 0)?, 2 + axis, 0..count)?
        } else {
            let start = first * slide.stride + taps.start * slide.dilation - slide.padding[0];
            let read = b.slice(inputs[0], 2 + axis, start..start + (count - 1) * slide.stride + window[axis].span())?;
            b.apply(Op::Conv { window, groups, border: Border::Absent }, &[read, b.slice(inputs[1], 2 + axis, taps)?])?
        });
        first += count;
    }
    b.concat(&pieces, 2 + axis)
}

/// A convolution or a pool of a copy of its input that is padded along the first `axes` of the window.
fn padded_first(b: &Builder, mut op: Op, inputs: &[Value], axes: usize) -> Result<Value> {
    let combining = if let Op::Pool { op, .. } = op { op } else { ReduceOp::Sum };
    let fill = inputs
        .get(2)
        .copied()
        .map_or_else(|| b.scalar(b.element(inputs[0]), combining.identity(b.element(inputs[0]))), Ok)?;
    let mut padding = vec![[0, 0]; b.rank(inputs[0])];
    if let Op::Conv { window, .. } | Op::Pool { window, .. } = &mut op {
        for (amounts, axis) in padding[2..].iter_mut().zip(&mut window[..axes]) {
            *amounts = std::mem::take(&mut axis.padding).map(|amount| amount as i64);
        }
    }
    b.apply(op, &[&[b.pad(inputs[0], &padding, fill)?], &inputs[1..]].concat())
}

/// Whether a product is of bytes by constant weights, and sums whole words.
fn suits_byte_kernel(b: &Builder, op: &Op, inputs: &[Value], goal: Goal) -> bool {
    let graph = b.graph();
    let ty = b.ty(inputs[1]);
    let shape = ty.shape.room();
    let has_words = match op {
        Op::Conv { window, groups, .. } if !window.is_empty() => {
            let across = window[window.len() - 1];
            let is_in_memory = goal == Goal::Size || window.iter().all(|axis| axis.padding == [0, 0]);
            let is_one_run = *groups == 1 && across.dilation == 1 && is_in_memory;
            shape[1].is_multiple_of(WORD) || (is_one_run && (across.size * shape[1]).is_multiple_of(WORD))
        }
        _ => *op == Op::Dot && shape[shape.len() - 2].is_multiple_of(WORD),
    };
    has_words
        && b.element(inputs[1]) == ElementType::I8
        && graph.is_fixed_constant(inputs[1], ty.rank().saturating_sub(2))
}

/// How far `view` reaches before and after each axis of `source`, and the same view of a source padded that much.
fn enlarged(view: &View, source: &[Size]) -> (View, Vec<[Size; 2]>) {
    let mut inner = view.clone();
    let mut padding = Vec::new();
    for (coordinate, extent) in inner.coordinates.iter_mut().zip(source) {
        let (low, high) = coordinate.range(&view.shape);
        let amounts = [-low, high + 1 - extent].map(|amount| amount.positive());
        coordinate.offset = &coordinate.offset + &amounts[0];
        padding.push(amounts);
    }
    (inner, padding)
}

/// Padding as concatenation: the border is filled by a kernel of its own, and the interior needs no test.
fn padded(b: &Builder, mut x: Value, view: &View, fill: Value) -> Result<Value> {
    let (inner, padding) = enlarged(view, &b.shape(x));
    for (axis, [before, after]) in padding.into_iter().enumerate().rev() {
        let border = |extent: Size| {
            let mut shape = b.shape(x);
            shape[axis] = extent;
            b.broadcast(fill, &shape)
        };
        x = b.concat(&[border(before)?, x, border(after)?], axis)?;
    }
    b.apply(Op::View(inner), &[x])
}
