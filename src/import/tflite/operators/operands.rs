//! What many operators ask of their operands, and do with quantized ones.

use super::prelude::*;
use crate::import::tflite::curve::Curve;
use crate::import::tflite::fixed_math::tabulate;
use ElementType::*;

pub(super) const FLOAT_OR_BYTES: &str = "Not int16";
pub(super) const UNSCALED: &str = "Not int8 or uint8. The scale of int16 takes no part, as in LiteRT";
pub(super) const NOT_QUANTIZED: &str = "Not quantized";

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

/// The same, or `i16`, whose scale the reference does not read.
pub(super) fn unscaled_input(n: &Node, index: usize) -> Result<Value> {
    if n.input_info(index)?.element()? == I16 { n.input(index) } else { plain_input(n, index) }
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
    let from = n.input_quantization(0)?;
    let codes = Activation::None.codes(n)?;
    let inverse = 1.0 / n.output_quantization()?.scale;
    tabulate(b, n.input(0)?, from.zero_point, |steps| {
        let steps = b.cast(b.mul(function(b.mul(b.cast(steps, F32)?, from.scale)?)?, inverse)?, F64)?;
        let rounded = b.add(steps, b.select(b.less(steps, 0)?, b.scalar(F64, -0.5)?, 0.5)?)?;
        codes.saturate(b, b.add(b.cast(b.cast(rounded, I16)?, I32)?, codes.zero_point)?)
    })
}

/// The same, but its reference on `i16` is a [`Curve`] of `number`.
pub(super) fn smooth_function(
    b: &Builder,
    n: &Node,
    function: impl Fn(Value) -> Result<Value>,
    number: impl Fn(f32) -> f32,
) -> Result<Value> {
    if n.input_info(0)?.element()? != I16 {
        return real_function(b, n, function);
    }
    let [from, to] = [n.input_quantization(0)?, n.output_quantization()?];
    ensure!(from.zero_point == 0 && to.zero_point == 0, "its input and its output must have the zero point 0");
    b.cast(Curve::between(from, to).at(b, number, b.cast(n.input(0)?, I32)?)?, I16)
}
