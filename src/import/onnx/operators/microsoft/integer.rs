//! Products of bytes. Each is written as a product of centered integers, which the optimizer gives to the byte kernels.

use super::super::checked::extents;
use super::super::prelude::*;
use super::super::quantization::{
    Side, centered_factor, product_scale, qlinear_conv, quantize_by_range, requantize, scaled,
};
use super::super::recurrent::{Weights, lstm};
use super::operands::{Channels, plus_bias};
use crate::tensor::ElementType::I32;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("DynamicQuantizeLSTM", 1, dynamic_lstm),
    Operator::new("DynamicQuantizeMatMul", 1, dynamic_matmul),
    Operator::new("MatMulInteger16", 1, matmul_16),
    Operator::new("MatMulIntegerToFloat", 1, matmul_to_float),
    Operator::new("QGemm", 1, gemm),
    Operator::new("QLinearConv", 1, conv),
];

/// A quantized matrix.
#[derive(Clone, Copy)]
pub(super) struct Factor {
    codes: Value,
    scale: Value,
    zero: Option<Value>,
}

impl Factor {
    /// The inputs at these positions.
    pub fn read(n: &Node, [codes, scale, zero]: [usize; 3]) -> Result<Self> {
        Ok(Self { codes: n.input(codes)?, scale: n.input(scale)?, zero: n.optional_input(zero)? })
    }
}

/// The sums of a product, and their scale.
fn product(b: &Builder, left: Factor, right: Factor) -> Result<(Value, Value)> {
    let rows = centered_factor(b, left.codes, left.zero, Side::Left)?;
    let sums = b.matmul(rows, centered_factor(b, right.codes, right.zero, Side::Right)?)?;
    Ok((sums, product_scale(b, [left.codes, right.codes], [left.scale, right.scale])?))
}

/// A product as widened floats.
pub(super) fn float_product(b: &Builder, left: Factor, right: Factor) -> Result<Value> {
    let (sums, scale) = product(b, left, right)?;
    scaled(b, sums, scale)
}

fn matmul_to_float(b: &Builder, n: &Node) -> Result<Value> {
    let y = float_product(b, Factor::read(n, [0, 2, 4])?, Factor::read(n, [1, 3, 5])?)?;
    b.narrow(plus_bias(b, n, y, 6)?, b.element(n.input(2)?))
}

fn dynamic_matmul(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, n.input(0)?, |x| {
        let [codes, scale, zero] = quantize_by_range(b, x)?;
        plus_bias(b, n, float_product(b, Factor { codes, scale, zero: Some(zero) }, Factor::read(n, [1, 2, 3])?)?, 4)
    })
}

fn matmul_16(b: &Builder, n: &Node) -> Result<Value> {
    let factors = [n.input(0)?, n.input(1)?];
    let sums = b.matmul(
        centered_factor(b, factors[0], None, Side::Left)?,
        centered_factor(b, factors[1], None, Side::Right)?,
    )?;
    b.cast(sums, if factors.iter().all(|&x| b.element(x) == ElementType::U16) { ElementType::U32 } else { I32 })
}

/// Without a scale for the result, that is floats.
fn gemm(b: &Builder, n: &Node) -> Result<Value> {
    let factor = |inputs: [usize; 3], transposed: &str| -> Result<_> {
        let factor = Factor::read(n, inputs)?;
        extents::<2>(b, factor.codes)?;
        Ok(Factor { codes: b.move_axis(factor.codes, n.attribute_or(transposed, false)?.into(), 0)?, ..factor })
    };
    let (mut sums, scale) = product(b, factor([0, 1, 2], "transA")?, factor([3, 4, 5], "transB")?)?;
    if let Some(bias) = n.optional_input(6)? {
        sums = b.add(sums, b.broadcast(bias, b.shape(sums))?)?;
    }
    let scale = b.mul(scale, n.attribute_or("alpha", 1.0f32)?)?;
    if n.has_input(7) { requantize(b, n, sums, scale, 7) } else { scaled(b, sums, scale) }
}

fn conv(b: &Builder, n: &Node) -> Result<Value> {
    Channels::First.unless_stated(n)?.around(b, n.input(0)?, |x| qlinear_conv(b, n, x))
}

/// The whole input is quantized by its range, and so is the state at each step.
fn dynamic_lstm(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let prepare = |b: &Builder, x: Value| {
        let [codes, scale, zero] = quantize_by_range(b, x)?;
        b.dequantize(codes, scale, zero)
    };
    lstm(b, n, Weights { input: lstm_weights(b, n, [1, 8, 9])?, recurrent: lstm_weights(b, n, [2, 10, 11])?, prepare })
}

/// They are stored as `[direction, depth, gates]`, with a scale and a zero point for each direction, or for each gate of it.
fn lstm_weights(b: &Builder, n: &Node, [codes, scale, zero]: [usize; 3]) -> Result<Value> {
    let codes = b.transpose(n.input(codes)?, &[0, 2, 1])?;
    let spread = |index: usize| {
        let mut shape = b.shape(n.input(index)?);
        shape.resize(3, 1.into());
        b.broadcast(b.reshape(n.input(index)?, shape)?, b.shape(codes))
    };
    b.dequantize(codes, b.widen(spread(scale)?)?, spread(zero)?)
}
