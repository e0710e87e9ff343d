//! Writes a matrix product whose left side has a scale for each row, which the graph finds as it runs.
//!
//! A row never saturates, and has no effect on another. One that holds a NaN or an infinity has such a scale, and so
//! gives no finite result. Products with the same left side share its bytes, because the builder merges equal nodes.

use super::outliers::RowScaling;
use super::range::Scheme;
use super::weights::FloatMatrix;
use crate::graph::{Builder, Op, ReduceOp, Result, ScalarOp, Value};
use crate::tensor::ElementType::{F32, I32, U8};
use crate::tensor::Tensor;

/// The steps of the second byte in one step of the first.
const FINE_STEPS: f32 = 256.0;
/// A row whose scale would be less counts as zeros. Both bytes' scales and their reciprocals are then normal numbers.
const LEAST_SCALE: f32 = 2.0 * FINE_STEPS * f32::MIN_POSITIVE;

pub(super) fn product(
    b: &Builder,
    x: Value,
    weights: FloatMatrix,
    scaling: &RowScaling,
    scheme: Scheme,
) -> Result<Value> {
    let channels = &scaling.float_channels;
    if channels.is_empty() {
        return on_bytes(b, x, weights.dequantized(b, scheme)?, scaling, scheme);
    }
    let last = b.rank(x) - 1;
    let positions: Vec<i64> = channels.iter().map(|&channel| channel as i64).collect();
    let taken = b.take(x, last, b.constant(Tensor::vector(&positions))?)?;
    let (taken_weights, other_weights) = weights.split(b, channels)?;
    let in_float = b.apply(Op::Dot, &[taken, taken_weights])?;

    let mask: Vec<f32> =
        (0..b.fixed(&b.shape(x)[last])?).map(|channel| f32::from(!scaling.masked.contains(&channel))).collect();
    let others = if scaling.masked.is_empty() { x } else { b.mul(x, b.constant(Tensor::vector(&mask))?)? };
    b.add(in_float, on_bytes(b, others, other_weights.dequantized(b, scheme)?, scaling, scheme)?)
}

fn on_bytes(b: &Builder, x: Value, weights: Value, scaling: &RowScaling, scheme: Scheme) -> Result<Value> {
    let times_weights = |codes, scale, zero| b.apply(Op::Dot, &[b.dequantize(codes, scale, zero)?, weights]);
    // A reciprocal for each row is cheaper than a division for each element.
    let steps = |scale| b.mul(x, b.div(1.0, scale)?);
    let one = b.scalar(F32, 1.0)?;
    let (scale, zero) = encoding(b, x, scheme)?;
    let codes = b.quantize(steps(scale)?, one, zero)?;
    let coarse = times_weights(codes, scale, zero)?;
    if !scaling.has_second_byte {
        return Ok(coarse);
    }
    let fine_scale = b.div(scale, FINE_STEPS)?;
    let middle = b.scalar(U8, 128)?;
    let kept = b.mul(b.cast(b.centered(codes, zero)?, F32)?, FINE_STEPS)?;
    let lost = b.quantize(b.sub(steps(fine_scale)?, kept)?, one, middle)?;
    b.add(coarse, times_weights(lost, fine_scale, middle)?)
}

/// The scale and the zero point of each row: what [`Scheme::encoding`] gives for its range.
fn encoding(b: &Builder, x: Value, scheme: Scheme) -> Result<(Value, Value)> {
    let end = |op| b.reduce_keeping(op, x, &[b.rank(x) - 1]);
    let below = b.max(b.unary(ScalarOp::Neg, end(ReduceOp::Min)?)?, 0.0)?;
    let above = b.max(end(ReduceOp::Max)?, 0.0)?;
    let usable = |step| b.select(b.less(step, LEAST_SCALE)?, 1.0, step);
    if scheme == Scheme::Asymmetric {
        // The width of the range could overflow.
        let scale = usable(b.add(b.div(below, 255.0)?, b.div(above, 255.0)?)?)?;
        return Ok((scale, b.quantize(below, scale, b.scalar(U8, 0)?)?));
    }
    let is_signed = b.less(0.0, below)?;
    let scale = usable(b.select(is_signed, b.div(b.max(below, above)?, 127.0)?, b.div(above, 255.0)?)?)?;
    let zero = b.select(is_signed, b.scalar(U8, 128)?, 0)?;
    Ok((if scheme == Scheme::PowerOfTwo { next_power_of_two(b, scale)? } else { scale }, zero))
}

/// For a positive normal number. An infinity or a NaN stays.
fn next_power_of_two(b: &Builder, x: Value) -> Result<Value> {
    const FRACTION: i32 = (1 << 23) - 1;
    let bits = b.and(b.add(b.unary(ScalarOp::Bitcast(I32), x)?, FRACTION)?, !FRACTION)?;
    b.select(b.less(x, f32::INFINITY)?, b.unary(ScalarOp::Bitcast(F32), bits)?, x)
}
