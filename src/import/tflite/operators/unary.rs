//! Mathematical functions of one tensor.

use castnet_runtime_stub::abi::Status;

use super::operands::{NOT_QUANTIZED, UNSCALED, operand_type, plain_input, rescaled, smooth_function, unscaled_input};
use super::prelude::*;
use crate::import::common;
use crate::import::tflite::fixed_math::{inverse_sqrt, rescale_by, tabulate};
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ABS", 5, abs),
    Operator::new("CEIL", 1, |b, n| of_floats(b, n, ScalarOp::Ceil)).limits(NOT_QUANTIZED),
    Operator::new("COS", 2, |b, n| of_floats(b, n, ScalarOp::Cos)).limits(NOT_QUANTIZED),
    Operator::new("EXP", 2, exp),
    Operator::new("FLOOR", 1, |b, n| of_floats(b, n, ScalarOp::Floor)).limits(NOT_QUANTIZED),
    Operator::new("LOG", 2, log),
    Operator::new("NEG", 1, |b, n| b.unary(ScalarOp::Neg, unscaled_input(n, 0)?)).limits(UNSCALED),
    Operator::new("ROUND", 1, |b, n| of_floats(b, n, ScalarOp::Round)).limits(NOT_QUANTIZED),
    Operator::new("RSQRT", 3, rsqrt).limits("Not uint8"),
    Operator::new("SIGN", 2, sign).limits(NOT_QUANTIZED),
    Operator::new("SIN", 2, |b, n| of_floats(b, n, ScalarOp::Sin)).limits(NOT_QUANTIZED),
    Operator::new("SQRT", 2, sqrt).limits("Not uint8"),
    Operator::new("SQUARE", 1, |b, n| b.mul(plain_input(n, 0)?, n.input(0)?)).limits(NOT_QUANTIZED),
];

fn of_floats(b: &Builder, n: &Node, op: ScalarOp) -> Result<Value> {
    operand_type(n, &[F32])?;
    b.unary(op, n.input(0)?)
}

fn abs(b: &Builder, n: &Node) -> Result<Value> {
    if operand_type(n, &[F32, I8, U8, I16, I32])? == I32 || !n.input_info(0)?.is_quantized() {
        return b.unary(ScalarOp::Abs, n.input(0)?);
    }
    let factor = f64::from(n.input_quantization(0)?.scale) / f64::from(n.output_quantization()?.scale);
    rescaled(b, b.unary(ScalarOp::Abs, n.centered_input(0)?)?, factor, &Activation::None.codes(n)?)
}

fn exp(b: &Builder, n: &Node) -> Result<Value> {
    smooth_function(b, n, |x| b.unary(ScalarOp::Exp, x), |x| libm::exp(x.into()) as f32)
}

fn log(b: &Builder, n: &Node) -> Result<Value> {
    let least = n.output_quantization().map_or(0.0, |to| to.scale * f32::from(i16::MIN));
    smooth_function(b, n, |x| b.unary(ScalarOp::Log, x), |x| if x > 0.0 { libm::log(x.into()) as f32 } else { least })
}

fn sign(b: &Builder, n: &Node) -> Result<Value> {
    operand_type(n, &[F32, F64, I32])?;
    common::sign(b, n.input(0)?)
}

fn sqrt(b: &Builder, n: &Node) -> Result<Value> {
    if operand_type(n, &[F32, I8, I16])? == F32 {
        return b.unary(ScalarOp::Sqrt, n.input(0)?);
    }
    let from = n.input_quantization(0)?;
    let to = n.output_quantization()?;
    let codes = Activation::None.codes(n)?;
    let roots = tabulate(b, n.input(0)?, from.zero_point, |steps| {
        let root = b.unary(ScalarOp::Sqrt, b.mul(b.cast(steps, F32)?, from.scale)?)?;
        // Unlike its other tables, the reference rounds this one toward zero.
        codes.saturate(b, b.add(b.cast(b.cast(b.div(root, to.scale)?, I16)?, I32)?, codes.zero_point)?)
    })?;
    unless_negative(b, n, roots)
}

fn rsqrt(b: &Builder, n: &Node) -> Result<Value> {
    /// The fractional bits that the root has before it is brought to the output's scale.
    const BITS: i32 = 20;
    if operand_type(n, &[F32, I8, I16])? == F32 {
        return b.div(1, b.unary(ScalarOp::Sqrt, n.input(0)?)?);
    }
    let from = n.input_quantization(0)?;
    let codes = Activation::None.codes(n)?;
    let scale = f64::from(from.scale).sqrt() * f64::from(n.output_quantization()?.scale);
    let multiplier = Multiplier::new(1.0 / (scale * f64::from(1 << BITS)))?;
    let roots = tabulate(b, n.input(0)?, from.zero_point, |steps| {
        let (fraction, exponent) = inverse_sqrt(b, steps)?;
        let root = rescale_by(b, b.scalar(I32, 1)?, fraction, b.add(exponent, BITS)?)?;
        b.select(b.less(0, steps)?, codes.requantize(b, root, &[multiplier])?, *codes.range.end())
    })?;
    unless_negative(b, n, roots)
}

/// No integer stands for the root of a negative number, so the reference stops the run at one.
fn unless_negative(b: &Builder, n: &Node, roots: Value) -> Result<Value> {
    if i64::from(n.input_quantization(0)?.zero_point) == *fixed_point::limits(b.element(n.input(0)?)).start() {
        return Ok(roots);
    }
    b.check(b.less_equal(0, n.centered_input(0)?)?, Status::InvalidValue, roots)
}
