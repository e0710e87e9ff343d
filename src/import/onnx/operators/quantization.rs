//! Quantization, and arithmetic on quantized tensors.
//!
//! A product subtracts the zero points first, so the zeros that pad a convolution stand for the zero point.

use super::cast::is_float8;
use super::convolution::convolve;
use super::prelude::*;
use crate::graph::{Coding, is_code};
use crate::tensor::ElementType::{F32, F64, I32, U8};
use crate::tensor::proto::element_type;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ConvInteger", 10, |b, n| centered_conv(b, n, n.input(0)?, 2, [1, 3])),
    Operator::new("DequantizeLinear", 10, dequantize_linear),
    Operator::multiple("DynamicQuantizeLinear", 11, |b, n| Ok(quantize_by_range(b, n.input(0)?)?.into())),
    Operator::new("MatMulInteger", 10, |b, n| centered_matmul(b, n, [0, 2], [1, 3])),
    Operator::new("QLinearConv", 10, |b, n| qlinear_conv(b, n, n.input(0)?)),
    Operator::new("QLinearMatMul", 10, qlinear_matmul),
    Operator::new("QuantizeLinear", 10, quantize_linear),
];

fn quantize_linear(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let scale = n.input(1)?;
    let stated = optional_type(n, "output_dtype")?;
    let zero_point = zero_point(b, n, 2, stated.unwrap_or(U8))?;
    let to = b.element(zero_point);
    ensure!(stated.is_none_or(|stated| stated == to), "output_dtype is not the type of the zero point, {to}");
    let precision = match optional_type(n, "precision")?.unwrap_or(b.element(scale)) {
        ElementType::F8E8M0 => F32,
        I32 => F64,
        float => float,
    };
    let x = b.cast(x, precision)?;
    let scale = b.cast(spread(b, n, scale, x)?, precision)?;
    let zero_point = spread(b, n, zero_point, x)?;
    if !n.attribute_or("saturate", true)? && is_float8(to) {
        return b.cast(b.add(b.cast(b.cast(b.div(x, scale)?, precision)?, F32)?, b.widen(zero_point)?)?, to);
    }
    b.quantize(x, scale, zero_point)
}

fn dequantize_linear(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let scale = n.input(1)?;
    let to = optional_type(n, "output_dtype")?.unwrap_or(b.element(scale));
    ensure!(to.is_float() && to.bits() >= 16, "it cannot give {to}: output_dtype must name a wider float");
    let zero_point = zero_point(b, n, 2, b.element(x))?;
    // This also checks that the parameters fit.
    let real = b.dequantize(x, spread(b, n, b.widen(scale)?, x)?, spread(b, n, zero_point, x)?)?;
    let block = n.attribute_or("block_size", 0usize)?;
    let are_weights = [x, scale, zero_point].iter().all(|&operand| b.is_known(operand)) && is_code(b.element(x));
    if !are_weights || block == 0 || b.ty(scale).count().room() <= 1 || b.element(scale) == F64 {
        return b.narrow(real, to);
    }
    let axis = axis(n.attribute_or("axis", 1)?, b.rank(x))?;
    let coding = Coding::along(b.rank(x), axis, block.min(b.shape(x)[axis].room()));
    let zero_point = if b.ty(zero_point).count() == 1 { single(b, zero_point)? } else { zero_point };
    b.narrow(b.dequantize_blocks(coding, x, scale, zero_point)?, to)
}

/// `x` as bytes that span its range and 0, with their scale and their zero point.
pub(super) fn quantize_by_range(b: &Builder, x: Value) -> Result<[Value; 3]> {
    let axes: Vec<usize> = (0..b.rank(x)).collect();
    let low = b.min(b.reduce(ReduceOp::Min, x, &axes)?, 0)?;
    let range = b.sub(b.max(b.reduce(ReduceOp::Max, x, &axes)?, 0)?, low)?;
    let scale = b.select(b.equal(range, 0)?, 1, b.div(range, u8::MAX)?)?;
    let zero_point = b.quantize(b.unary(ScalarOp::Neg, low)?, scale, b.scalar(U8, 0)?)?;
    Ok([b.quantize(x, scale, zero_point)?, scale, zero_point])
}

/// An attribute that names an element type, or none as 0.
fn optional_type(n: &Node, name: &str) -> Result<Option<ElementType>> {
    Ok(n.optional_attribute(name)?.filter(|&code| code != 0).map(element_type).transpose()?)
}

/// The input `index`, or without it a zero of type `element`.
pub(super) fn zero_point(b: &Builder, n: &Node, index: usize, element: ElementType) -> Result<Value> {
    n.optional_input(index)?.map_or_else(|| b.scalar(element, 0), Ok)
}

/// Makes a scale or a zero point broadcast to `x`, be it one for the tensor, for each slice or for each block.
fn spread(b: &Builder, n: &Node, parameter: Value, x: Value) -> Result<Value> {
    let stated_axis = n.attribute_or("axis", 1)?;
    let block = n.attribute_or("block_size", 0usize)?;
    let shape = b.shape(x);
    if b.ty(parameter).count() == 1 {
        return b.reshape(parameter, &[]);
    }
    let axis = axis(stated_axis, shape.len())?;
    if block == 0 {
        return b.broadcast_along(parameter, axis, &shape);
    }
    per_block(b, parameter, x, axis, block)
}

/// A scale or a zero point that is one for each `block` entries of `x` along `axis`, with the shape of `x`.
pub(super) fn per_block(b: &Builder, parameter: Value, x: Value, axis: usize, block: usize) -> Result<Value> {
    let given = b.ty(parameter);
    let shape = b.shape(x);
    let mut blocks = shape.clone();
    blocks[axis] = shape[axis].div_ceil(block);
    let why = || format!("{} in blocks of {block} needs parameters of shape {blocks:?}, not {given}", b.ty(x));
    let repeated = b.repeat_each(b.conform(parameter, &blocks, why)?, axis, block.min(shape[axis].room()))?;
    b.strided_slice(repeated, axis, 0, 1, &shape[axis])
}

/// A scale or a zero point that must be one for the whole tensor, as a scalar.
pub(super) fn single(b: &Builder, parameter: Value) -> Result<Value> {
    ensure!(b.ty(parameter).count() == 1, "{} must be one scale or zero point for the whole tensor", b.ty(parameter));
    b.reshape(parameter, &[])
}

/// A scale or a zero point that may be one for each entry of `x` along `axis`, made to broadcast to `x`.
fn per_channel(b: &Builder, parameter: Value, x: Value, axis: usize) -> Result<Value> {
    if b.ty(parameter).count() == 1 { single(b, parameter) } else { b.broadcast_along(parameter, axis, b.shape(x)) }
}

/// One of the two matrices of a product.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Left,
    Right,
}

/// A scale or a zero point that may be one for each row of the left matrix `x`, or each column of the right.
fn per_line(b: &Builder, parameter: Value, x: Value, side: Side) -> Result<Value> {
    let mut lines = b.shape(x);
    if b.ty(parameter).count() == 1 || lines.len() < 2 {
        return single(b, parameter);
    }
    let (parameter, summed) = match side {
        Side::Left if b.rank(parameter) == 1 => (b.unsqueeze(parameter, 1)?, lines.len() - 1),
        Side::Left => (parameter, lines.len() - 1),
        Side::Right => (parameter, lines.len() - 2),
    };
    lines[summed] = 1.into();
    b.broadcast(parameter, &lines)
}

/// The product of two matrices, each given as the positions of its data and its zero point among the inputs.
fn centered_matmul(b: &Builder, n: &Node, left: [usize; 2], right: [usize; 2]) -> Result<Value> {
    let factor =
        |[data, zero]: [usize; 2], side: Side| centered_factor(b, n.input(data)?, n.optional_input(zero)?, side);
    let left = factor(left, Side::Left)?;
    let right = factor(right, Side::Right)?;
    let element = if b.element(left) == b.element(right) { b.element(left) } else { F32 };
    b.matmul(b.cast(left, element)?, b.cast(right, element)?)
}

/// The matrix `x` less its zero point, if it has one.
pub(super) fn centered_factor(b: &Builder, x: Value, zero: Option<Value>, side: Side) -> Result<Value> {
    b.centered(x, per_line(b, zero.map_or_else(|| b.scalar(b.element(x), 0), Ok)?, x, side)?)
}

/// The convolution of `x`, whose zero point is the input `zero`. The filter is given as for [`centered_matmul`].
fn centered_conv(b: &Builder, n: &Node, x: Value, zero: usize, filter: [usize; 2]) -> Result<Value> {
    let w = n.input(filter[0])?;
    let x_zero = single(b, zero_point(b, n, zero, b.element(x))?)?;
    let w_zero = per_channel(b, zero_point(b, n, filter[1], b.element(w))?, w, 0)?;
    convolve(b, n, b.centered(x, x_zero)?, b.centered(w, w_zero)?)
}

fn qlinear_matmul(b: &Builder, n: &Node) -> Result<Value> {
    let sums = centered_matmul(b, n, [0, 2], [3, 5])?;
    let scale = product_scale(b, [n.input(0)?, n.input(3)?], [n.input(1)?, n.input(4)?])?;
    requantize(b, n, sums, scale, 6)
}

/// The scale of the sums in the product of two matrices, from the scales of those.
pub(super) fn product_scale(b: &Builder, [left, right]: [Value; 2], scales: [Value; 2]) -> Result<Value> {
    let mut rows = per_line(b, scales[0], left, Side::Left)?;
    let mut columns = per_line(b, scales[1], right, Side::Right)?;
    // A product with a vector lacks that vector's axis.
    if b.rank(right) == 1 && b.rank(rows) > 0 {
        rows = b.squeeze(rows, b.rank(rows) - 1)?;
    }
    if b.rank(left) == 1 && b.rank(columns) > 0 {
        columns = b.squeeze(columns, b.rank(columns) - 2)?;
    }
    b.mul(b.widen(rows)?, b.widen(columns)?)
}

/// QLinearConv, with `x` for its first input.
pub(super) fn qlinear_conv(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    let mut sums = centered_conv(b, n, x, 2, [3, 5])?;
    if let Some(bias) = n.optional_input(8)? {
        sums = b.add(sums, b.broadcast_along(bias, 1, b.shape(sums))?)?;
    }
    let scale = b.mul(b.widen(single(b, n.input(1)?)?)?, b.widen(per_channel(b, n.input(4)?, sums, 1)?)?)?;
    requantize(b, n, sums, scale, 6)
}

/// Quantizes sums of products, which have `scale`, by the input `target` and the next. The scales become one factor
/// first, as they do in the reference implementation and in ONNX Runtime, because the order decides how a near tie rounds.
pub(super) fn requantize(b: &Builder, n: &Node, sums: Value, scale: Value, target: usize) -> Result<Value> {
    let factor = b.div(scale, b.widen(single(b, n.input(target)?)?)?)?;
    let steps = scaled(b, sums, factor)?;
    b.quantize(steps, b.scalar(b.element(steps), 1)?, single(b, n.input(target + 1)?)?)
}

/// The real numbers that sums of products stand for.
pub(super) fn scaled(b: &Builder, sums: Value, scale: Value) -> Result<Value> {
    b.dequantize(sums, scale, b.scalar(b.element(sums), 0)?)
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;
    use crate::{ElementType, Tensor};

    fn model(operator: &str, inputs: &[Tensor]) -> TestModel {
        let names = &["a", "b", "c", "d", "e", "f", "g", "h", "i"][..inputs.len()];
        let model = names.iter().zip(inputs).fold(TestModel::new(25), |model, (name, x)| model.input(name, x.clone()));
        model.node(operator, names, &["y"])
    }

    fn one<T: crate::Element>(value: T) -> Tensor {
        tensor(&[], &[value])
    }

    #[test]
    fn ties_go_to_even_before_the_zero_point_is_added() {
        let x = floats(&[6], &[1.0, 3.0, -1.0, 1e30, -1e30, f32::INFINITY]);
        let y = model("QuantizeLinear", &[x, one(2f32), one(1i8)]).value("y");
        assert_eq!(y, tensor(&[6], &[1i8, 3, 1, 127, -128, 127]));
    }

    #[test]
    fn the_scale_divides_in_the_precision_asked_for() {
        // The product with the reciprocal of 41 is just below the tie.
        assert_eq!(model("QuantizeLinear", &[one(61.5f32), one(41f32)]).value("y"), one(2u8));
        let quantize = model("QuantizeLinear", &[one(2.5001f32), one(1f32)]);
        assert_eq!(quantize.clone().value("y"), one(3u8));
        assert_eq!(quantize.with("precision", ElementType::F16 as i64).value("y"), one(2u8));
    }

    #[test]
    fn the_last_block_may_be_short() {
        let dequantize = model("DequantizeLinear", &[tensor(&[1, 3], &[1i8, 2, 3]), floats(&[1, 2], &[2.0, 10.0])]);
        assert_eq!(dequantize.clone().with("block_size", 2).value("y"), floats(&[1, 3], &[2.0, 4.0, 30.0]));
        dequantize.with("block_size", 3).refuses("y", "parameters of shape [1, 1]");
    }

    #[test]
    fn a_vector_of_zero_points_goes_with_rows_on_the_left_and_columns_on_the_right() {
        let x = tensor(&[2, 2], &[1u8, 2, 3, 4]);
        let zeros = tensor(&[2], &[1u8, 4]);
        let y = model("MatMulInteger", &[x.clone(), x, zeros.clone(), zeros]).value("y");
        assert_eq!(y, tensor(&[2, 2], &[2, 0, 0, 2]));
    }

    #[test]
    fn a_convolution_pads_with_the_zero_point_and_scales_each_channel() {
        let image = [tensor(&[1, 1, 1], &[13u8]), one(1f32), one(10u8)];
        let filter = [tensor(&[2, 1, 2], &[9i8, 2, 9, 4]), floats(&[2], &[1.0, 2.0]), tensor(&[2], &[1i8, 2])];
        let rest = [one(2f32), one(101u8), tensor(&[2], &[2, -10])];
        let y = model("QLinearConv", &[image, filter, rest].concat()).with("pads", [1, 0]).value("y");
        assert_eq!(y, tensor(&[1, 2, 1], &[103u8, 97]));
    }
}
