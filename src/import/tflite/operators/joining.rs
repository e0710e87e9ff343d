//! Operators that join tensors along an axis, or part one.

use super::arguments::{axis, axis_input};
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("CONCATENATION", 7, concatenation)
        .limits("No fused activation. Only uint8 inputs may differ in scale"),
    Operator::new("PACK", 5, pack),
    Operator::multiple("SPLIT", 5, split),
    Operator::multiple("SPLIT_V", 3, split_v),
    Operator::multiple("UNPACK", 6, unpack),
];

/// Each input, on the scale of the output.
fn parts(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    (0..n.operation.inputs.len().max(1)).map(|index| part(b, n, index)).collect()
}

fn part(b: &Builder, n: &Node, index: usize) -> Result<Value> {
    let x = n.input(index)?;
    if b.element(x).size() > 2 || !n.input_info(index)?.is_quantized() || !n.output_info(0)?.is_quantized() {
        return Ok(x);
    }
    let from = n.input_quantization(index)?;
    let to = n.output_info(0)?.quantization()?;
    if from == to {
        return Ok(x);
    }
    ensure!(b.element(x) == ElementType::U8, "its input {index} and its output differ in scale or zero point");
    let factor = from.scale * to.scale.recip();
    let bias = -from.zero_point as f32 * factor;
    let code = |code: i32| ((code as f32 * factor + bias).round() as i32).saturating_add(to.zero_point);
    fixed_point::look_up(b, x, ElementType::U8, code)
}

fn concatenation(b: &Builder, n: &Node) -> Result<Value> {
    ensure!(Activation::of(n, 1)? == Activation::None, UnsupportedForm, "a fused activation is not supported");
    let parts = parts(b, n)?;
    b.concat(&parts, axis(n.option(0, 0i32)?, b.rank(parts[0]))?)
}

fn pack(b: &Builder, n: &Node) -> Result<Value> {
    let axis = axis(n.option(1, 0i32)?, b.rank(n.input(0)?) + 1)?;
    let layer = |index| b.unsqueeze(n.input(index)?, axis);
    b.concat(&(0..n.operation.inputs.len()).map(layer).collect::<Result<Vec<_>>>()?, axis)
}

fn split(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(1)?;
    let count = n.operation.outputs.len();
    let axis = axis_input(n, 0, b.rank(x))?;
    pieces(b, x, axis, &vec![b.shape(x)[axis].quotient(count); count])
}

fn split_v(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let mut sizes = n.sizes(1)?;
    let axis = axis_input(n, 2, b.rank(x))?;
    if let Some(open) = sizes.iter().position(|size| size.number() == Some(-1)) {
        sizes[open] = b.extent(x, axis)? - 1 - sizes.iter().sum::<Size>();
    }
    pieces(b, x, axis, &sizes)
}

fn unpack(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = axis(n.option(1, 0i32)?, b.rank(x))?;
    let layers = pieces(b, x, axis, &vec![1.into(); n.operation.outputs.len()])?;
    layers.into_iter().map(|layer| b.squeeze(layer, axis)).collect()
}

fn pieces(b: &Builder, x: Value, axis: usize, sizes: &[Size]) -> Result<Vec<Value>> {
    let why = || format!("the sizes {sizes:?} do not add up to axis {axis} of {}", b.ty(x));
    sizes.iter().try_for_each(|size| b.require(0, size, why))?;
    b.agree(sizes.iter().sum::<Size>(), b.extent(x, axis)?, why)?;
    let mut end = Size::default();
    let piece = |size: &Size| {
        end = &end + size;
        b.strided_slice(x, axis, &end - size, 1, size.positive())
    };
    sizes.iter().map(piece).collect()
}
