//! Operators that scale or shift each row by a number that its elements give.

use super::operands::{FLOAT_OR_BYTES, operand_type};
use super::prelude::*;
use crate::graph::WindowAxis;
use crate::import::tflite::fixed_math::{exp, inverse_sqrt, log, rescale_by, shl, shr_rounded, tabulate};
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("L2_NORMALIZATION", 2, l2_normalization).limits(FLOAT_OR_BYTES),
    Operator::new("LOCAL_RESPONSE_NORMALIZATION", 1, local_response)
        .limits("Not quantized. As LiteRT's usual kernel: its reference leaves out the last channel of a window"),
    Operator::new("LOG_SOFTMAX", 2, log_softmax).limits("Not uint8 or int16"),
];

/// Combines each row, and keeps its axis.
fn of_rows(b: &Builder, op: ReduceOp, x: Value) -> Result<Value> {
    ensure!(b.rank(x) > 0, "its input must have an axis");
    b.reduce_keeping(op, x, &[b.rank(x) - 1])
}

/// The integers of a result whose quantization the reference fixes.
fn standard_codes(n: &Node, steps: f32, zero_point: i32) -> Result<Codes> {
    let is_standard = n.output_quantization()? == Quantization { scale: 1.0 / steps, zero_point };
    ensure!(is_standard, "its output must have the scale 1/{steps} and the zero point {zero_point}");
    Activation::None.codes(n)
}

fn l2_normalization(b: &Builder, n: &Node) -> Result<Value> {
    ensure!(Activation::of(n, 0)? == Activation::None, UnsupportedForm, "a fused activation is not supported");
    let squares = |x: Value| of_rows(b, ReduceOp::Sum, b.mul(x, x)?);
    let element = operand_type(n, &[F32, I8, U8])?;
    if element == F32 {
        let x = n.input(0)?;
        return b.div(x, b.max(b.unary(ScalarOp::Sqrt, squares(x)?)?, 1e-6)?);
    }
    let x = n.centered_input(0)?;
    let codes = standard_codes(n, 128.0, if element == U8 { 128 } else { 0 })?;
    let (fraction, exponent) = inverse_sqrt(b, squares(x)?)?;
    let steps = match element {
        U8 => rescale_by(b, shl(b, x, 7)?, fraction, exponent)?,
        _ => rescale_by(b, x, fraction, b.add(exponent, 7)?)?,
    };
    codes.saturate(b, b.add(steps, codes.zero_point)?)
}

/// Each channel is scaled by the squares of those within a radius of it.
fn local_response(b: &Builder, n: &Node) -> Result<Value> {
    operand_type(n, &[F32])?;
    let x = n.input(0)?;
    let [batch, height, width, channels] = extents(b, x)?;
    let radius = n.option(0, 0i32)?;
    ensure!(radius >= 0, "its radius must not be negative, but is {radius}");
    let radius = channels.room().min(radius as usize);
    let window = WindowAxis { padding: [radius; 2], ..WindowAxis::new(2 * radius + 1) };
    let squares = b.reshape(b.mul(x, x)?, [batch * height * width, 1.into(), channels])?;
    let sums = b.reshape(b.pool(ReduceOp::Sum, squares, &[window])?, b.shape(x))?;
    let [bias, alpha, beta] = [n.option(1, 0f32)?, n.option(2, 0f32)?, n.option(3, 0f32)?];
    b.mul(x, b.pow(b.add(b.mul(sums, alpha)?, bias)?, -beta)?)
}

fn log_softmax(b: &Builder, n: &Node) -> Result<Value> {
    if operand_type(n, &[F32, I8])? == F32 {
        let x = n.input(0)?;
        let shifted = b.sub(x, of_rows(b, ReduceOp::Max, x)?)?;
        return b.sub(shifted, b.unary(ScalarOp::Log, of_rows(b, ReduceOp::Sum, b.unary(ScalarOp::Exp, shifted)?)?)?);
    }
    let x = b.cast(n.input(0)?, I32)?;
    let codes = standard_codes(n, 16.0, 127)?;
    // Distances from the greatest element have 5 integer bits. One that is too far for that counts for nothing.
    let multiplier = Multiplier::new(f64::from(n.input_quantization(0)?.scale) * f64::from(1 << 26))?;
    let is_near = |steps: Value| b.less_equal(-((31 << 26) >> multiplier.exponent.max(0)), steps);
    let steps = b.sub(x, of_rows(b, ReduceOp::Max, x)?)?;
    let weights = tabulate(b, b.cast(b.add(steps, 255)?, U8)?, 255, |steps| {
        b.select(is_near(steps)?, shr_rounded(b, exp(b, rescale(b, steps, &[multiplier])?, 5)?, 12)?, 0)
    })?;
    let total = log(b, of_rows(b, ReduceOp::Sum, weights)?)?;
    // Anything below -17 saturates, and must not overflow on the way.
    let distance = b.max(rescale(b, steps, &[multiplier])?, -17 << 26)?;
    let code = b.add(shr_rounded(b, b.sub(distance, total)?, 22)?, codes.zero_point)?;
    codes.saturate(b, b.select(is_near(steps)?, code, -128)?)
}
