//! Mathematical functions of one tensor.

use castnet_runtime_stub::abi::Status;

use super::prelude::*;
use crate::import::tflite::fixed_math::{inverse_sqrt, rescale_by, tabulate};
use ElementType::*;

pub(super) const FLOAT_OR_BYTES: &str = "Not int16";
pub(super) const NOT_QUANTIZED: &str = "Not quantized";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ABS", abs),
    Operator::new("CEIL", |b, n| of_floats(b, n, ScalarOp::Ceil)).limits(NOT_QUANTIZED),
    Operator::new("COS", |b, n| of_floats(b, n, ScalarOp::Cos)).limits(NOT_QUANTIZED),
    Operator::new("EXP", |b, n| real_function(b, n, |x| b.unary(ScalarOp::Exp, x))).limits(FLOAT_OR_BYTES),
    Operator::new("FLOOR", |b, n| of_floats(b, n, ScalarOp::Floor)).limits(NOT_QUANTIZED),
    Operator::new("LOG", |b, n| real_function(b, n, |x| b.unary(ScalarOp::Log, x))).limits(FLOAT_OR_BYTES),
    Operator::new("NEG", |b, n| b.unary(ScalarOp::Neg, plain_input(n, 0)?)).limits(NOT_QUANTIZED),
    Operator::new("ROUND", |b, n| of_floats(b, n, ScalarOp::Round)).limits(NOT_QUANTIZED),
    Operator::new("RSQRT", rsqrt).limits("Not uint8 or int16"),
    Operator::new("SIN", |b, n| of_floats(b, n, ScalarOp::Sin)).limits(NOT_QUANTIZED),
    Operator::new("SQRT", sqrt).limits("Not uint8 or int16"),
    Operator::new("SQUARE", |b, n| b.mul(plain_input(n, 0)?, n.input(0)?)).limits(NOT_QUANTIZED),
];

/// The element type of the first input, which must be one of `supported`.
pub(super) fn operand_type(n: &Node, supported: &[ElementType]) -> Result<ElementType> {
    let element = n.input_info(0)?.element()?;
    ensure!(supported.contains(&element), "it does not support {element}");
    Ok(element)
}

/// An input of a type that is never quantized.
pub(super) fn plain_input(n: &Node, index: usize) -> Result<Value> {
    let element = n.input_info(index)?.element()?;
    ensure!(matches!(element, F32 | I32 | I64), "it does not support {element}");
    n.input(index)
}

/// The `i32` values `x` times `factor`, as `codes`.
pub(super) fn rescaled(b: &Builder, x: Value, factor: f64, codes: &Codes) -> Result<Value> {
    if factor == 1.0 {
        return codes.saturate(b, b.add(x, codes.zero_point)?);
    }
    codes.requantize(b, x, &[Multiplier::new(factor)?])
}

/// A function whose reference on bytes is a table of its values in `f32`, rounded with ties away from zero.
pub(super) fn real_function(b: &Builder, n: &Node, function: impl Fn(Value) -> Result<Value>) -> Result<Value> {
    if operand_type(n, &[F32, I8, U8])? == F32 {
        return function(n.input(0)?);
    }
    let (from, codes) = (n.input_quantization(0)?, Activation::None.codes(n)?);
    let inverse = 1.0 / n.output_quantization()?.scale;
    tabulate(b, n.input(0)?, from.zero_point, |steps| {
        let steps = b.cast(b.mul(function(b.mul(b.cast(steps, F32)?, from.scale)?)?, inverse)?, F64)?;
        let rounded = b.add(steps, b.select(b.less(steps, 0)?, b.scalar(F64, -0.5)?, 0.5)?)?;
        codes.saturate(b, b.add(b.cast(b.cast(rounded, I16)?, I32)?, codes.zero_point)?)
    })
}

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

fn sqrt(b: &Builder, n: &Node) -> Result<Value> {
    if operand_type(n, &[F32, I8])? == F32 {
        return b.unary(ScalarOp::Sqrt, n.input(0)?);
    }
    let (from, to, codes) = (n.input_quantization(0)?, n.output_quantization()?, Activation::None.codes(n)?);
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
    if operand_type(n, &[F32, I8])? == F32 {
        return b.div(1, b.unary(ScalarOp::Sqrt, n.input(0)?)?);
    }
    let (from, codes) = (n.input_quantization(0)?, Activation::None.codes(n)?);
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
    if n.input_quantization(0)?.zero_point == i32::from(i8::MIN) {
        return Ok(roots);
    }
    b.check(b.less_equal(0, n.centered_input(0)?)?, Status::InvalidValue, roots)
}
