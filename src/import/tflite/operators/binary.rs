//! Divisions, powers and squared differences of two tensors, which broadcast together, and the sum of many.

use castnet_runtime_stub::abi::Status;

use super::operands::{NOT_QUANTIZED, UNSCALED, operand_type, plain_input, unscaled_input};
use super::prelude::*;
use crate::import::tflite::fixed_math::{headroom, reciprocal, rescale_by, shl, tabulate, times};
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ADD_N", 1, add_n).limits("Not uint8 or int16"),
    Operator::new("DIV", 2, div).limits("A quotient so small that the reference shifts it by over 31 bits is 0"),
    Operator::new("FLOOR_DIV", 3, floor_div).limits(UNSCALED),
    Operator::new("FLOOR_MOD", 2, floor_mod).limits(UNSCALED),
    Operator::new("POW", 1, |b, n| b.pow(plain_input(n, 0)?, n.input(1)?)).limits(NOT_QUANTIZED),
    Operator::new("SQUARED_DIFFERENCE", 2, squared_difference).limits("Not uint8"),
];

fn add_n(b: &Builder, n: &Node) -> Result<Value> {
    let is_quantized = operand_type(n, &[F32, I8, I32])? == I8;
    let term = |index: usize| {
        if !is_quantized {
            return n.input(index);
        }
        ensure!(n.input_quantization(index)? == n.input_quantization(0)?, "its inputs must be quantized alike");
        n.centered_input(index)
    };
    let total = (1..n.operation.inputs.len()).try_fold(term(0)?, |total, index| b.add(total, term(index)?))?;
    if is_quantized { requantize_sum(b, n, total) } else { Ok(total) }
}

/// The `i8` result of ADD_N or CUMSUM, from a sum of centered inputs. Their reference starts from the integer 0
/// and not from the zero point, so every sum has that as one more term.
pub(super) fn requantize_sum(b: &Builder, n: &Node, total: Value) -> Result<Value> {
    const BITS: i32 = 19;
    let from = n.input_quantization(0)?;
    let to = n.output_quantization()?;
    let multiplier = Multiplier::new(f64::from(from.scale) / (f64::from(1 << BITS) * f64::from(to.scale)))?;
    Activation::None.codes(n)?.requantize(b, shl(b, b.sub(total, from.zero_point)?, BITS)?, &[multiplier])
}

fn squared_difference(b: &Builder, n: &Node) -> Result<Value> {
    let shift = match operand_type(n, &[F32, I8, I16, I32])? {
        I8 => 7,
        I16 => 0,
        _ => return b.sub(n.input(0)?, n.input(1)?).and_then(|difference| b.mul(difference, difference)),
    };
    let scales = [n.input_quantization(0)?.scale, n.input_quantization(1)?.scale].map(f64::from);
    let common = 2.0 * scales[0].max(scales[1]);
    let operand = |index: usize| {
        rescale(b, shl(b, n.centered_input(index)?, shift)?, &[Multiplier::new(scales[index] / common)?])
    };
    let difference = b.sub(operand(0)?, operand(1)?)?;
    let factor = common * common / (f64::from(1 << (2 * shift)) * f64::from(n.output_quantization()?.scale));
    Activation::None.codes(n)?.requantize(b, b.mul(difference, difference)?, &[Multiplier::new(factor)?])
}

/// `result`, in a run where no integer `divisor` is 0.
fn unless_by_zero(b: &Builder, divisor: Value, result: Value) -> Result<Value> {
    if b.element(divisor).is_float() {
        return Ok(result);
    }
    b.check(b.unary(ScalarOp::Not, b.equal(divisor, 0)?)?, Status::InvalidValue, result)
}

fn div(b: &Builder, n: &Node) -> Result<Value> {
    let element = operand_type(n, &[F32, I8, U8, I16, I32])?;
    let activation = Activation::of(n, 0)?;
    let x = n.input(0)?;
    let y = n.input(1)?;
    ensure!(b.element(y) == element, "it cannot divide {} by {}", b.ty(x), b.ty(y));
    if matches!(element, F32 | I32) {
        return unless_by_zero(b, y, activation.apply(b, b.div(x, y)?)?);
    }
    let [above, below, result] = [n.input_quantization(0)?, n.input_quantization(1)?, n.output_quantization()?];
    let multiplier = Multiplier::new(f64::from(above.scale) / (f64::from(below.scale) * f64::from(result.scale)))?;
    let inverse = |steps: Value| reciprocal(b, b.unary(ScalarOp::Abs, steps)?);
    let fraction = tabulate(b, y, below.zero_point, |steps| Ok(inverse(steps)?.0))?;
    let exponent = tabulate(b, y, below.zero_point, |steps| b.add(inverse(steps)?.1, multiplier.exponent))?;
    let x = n.centered_input(0)?;
    let y = n.centered_input(1)?;
    let x = b.select(b.less(y, 0)?, b.sub(0, x)?, x)?;
    let room = headroom(b, x)?;
    let codes = activation.codes(n)?;
    let quotient = times(b, shl(b, x, room)?, fraction)?;
    // A quotient that would be shifted left is far beyond 16 bits already.
    let exponent = b.min(b.sub(exponent, room)?, 0)?;
    let steps = rescale_by(b, quotient, b.scalar(I32, multiplier.fraction)?, exponent)?;
    unless_by_zero(b, y, codes.saturate(b, b.add(b.clamp(steps, -1 << 16, 1 << 16)?, codes.zero_point)?)?)
}

/// The remainder of a division toward zero, and where it shows that rounding down gives another quotient.
fn remainder(b: &Builder, x: Value, y: Value) -> Result<(Value, Value)> {
    let rest = b.map(ScalarOp::Rem, &[x.into(), y.into()])?;
    Ok((rest, b.select(b.less(y, 0)?, b.less(0, rest)?, b.less(rest, 0)?)?))
}

fn floor_div(b: &Builder, n: &Node) -> Result<Value> {
    let x = unscaled_input(n, 0)?;
    let y = n.input(1)?;
    if b.element(x) == F32 {
        // In `f32` a quotient just below an integer could be rounded up to it.
        return b.cast(b.unary(ScalarOp::Floor, b.div(b.cast(x, F64)?, b.cast(y, F64)?)?)?, F32);
    }
    unless_by_zero(b, y, b.sub(b.div(x, y)?, b.cast(remainder(b, x, y)?.1, b.element(x))?)?)
}

fn floor_mod(b: &Builder, n: &Node) -> Result<Value> {
    let x = unscaled_input(n, 0)?;
    let y = n.input(1)?;
    let (rest, is_across) = remainder(b, x, y)?;
    unless_by_zero(b, y, b.select(is_across, b.add(rest, y)?, rest)?)
}
