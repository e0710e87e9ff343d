//! SOFTMAX along the last axis. On integers it takes the steps of the reference, with each of its roundings.
//!
//! `Qm` is a fixed-point number in an `i32`, with `m` bits before the point.

use super::prelude::*;
use crate::import::tflite::curve::Curve;
use crate::import::tflite::fixed_math::headroom;
use crate::import::tflite::fixed_point::{mul_fixed, shift_right_rounded};
use crate::tensor::Element;
use crate::tensor::ElementType::{I8, I16, I32, I64, U8};

pub(super) const OPERATORS: &[Operator] = &[Operator::new("SOFTMAX", 4, softmax)];

fn softmax(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let beta = n.option(0, 0f32)?;
    let Some(axis) = b.rank(x).checked_sub(1) else { bail!("its input must not be a scalar") };
    if b.element(x).is_float() {
        return b.softmax(if beta == 1.0 { x } else { b.mul(x, beta)? }, axis);
    }
    let element = n.output_element()?;
    let output = n.output_quantization()?;
    let factor = f64::from(beta) * f64::from(n.input_quantization(0)?.scale);
    ensure!(factor >= 0.0, "its beta must not be negative, but is {beta}");
    let codes = b.cast(x, I32)?;
    let gaps = b.sub(b.reduce_keeping(ReduceOp::Max, codes, &[axis])?, codes)?;
    let (least, greatest) = fixed_point::limits(element).into_inner();
    let (steps, zero_point) = match (b.element(x), element) {
        (I8, I8 | I16) | (U8, U8) => (of_bytes(b, gaps, factor, element.bits() as i32)?, least),
        (I16, I16) => (of_words(b, gaps, factor)?, 0),
        (from, to) => bail!("it does not support {from} to {to}"),
    };
    let scale = 1.0 / (greatest + 1 - zero_point) as f32;
    // The reference takes a scale that is only near this one.
    let fits = i64::from(output.zero_point) == zero_point && (output.scale / scale - 1.0).abs() < 0.01;
    ensure!(fits, "its output must have the scale {scale} and the zero point {zero_point}");
    b.cast(b.min(b.add(steps, zero_point)?, greatest)?, element)
}

/// The probabilities in units of `2^-bits`, from how far each byte is below the greatest of its row.
fn of_bytes(b: &Builder, gaps: Value, factor: f64, bits: i32) -> Result<Value> {
    // A factor too large for a multiplier leaves only the greatest of a row.
    let multiplier = Multiplier::new(factor * f64::from(1 << 26)).ok();
    let radius = multiplier.map_or(0, |multiplier| (31 << 26) >> multiplier.exponent.max(0));
    let entry =
        |gap: i32| if gap > radius { 0 } else { exp(multiplier.map_or(0, |multiplier| multiplier.apply(-gap))) };
    let powers = pick(b, &(0..256).map(entry).collect::<Vec<_>>(), gaps)?;
    let sum = row_sums(b, shift_rounded(b, powers, b.scalar(I32, 12)?)?, 1 << 19)?;
    let top = top_bit(b, sum)?;
    let inverse = reciprocal(b, shift(b, ScalarOp::Shl, sum, b.sub(30, top)?)?)?;
    shift_rounded(b, times(b, inverse, powers)?, b.add(top, 12 - bits)?)
}

/// `e^x` as Q0, for a Q5 that is not positive.
fn exp(x: i32) -> i32 {
    const QUARTER: i32 = 1 << 24;
    let q0 = |real: f64| (real * f64::from(1u32 << 31)).round() as i32;
    if x == 0 {
        return i32::MAX;
    }
    // A Taylor series around -1/8 covers the last quarter, and each further bit of `x` is a constant factor.
    let part = (x & (QUARTER - 1)) - QUARTER;
    let t = (part << 5) + (1 << 28);
    let square = mul_fixed(t, t);
    let higher = shift_right_rounded(mul_fixed(square, square), 2) + mul_fixed(square, t);
    let series = t + shift_right_rounded(mul_fixed(higher, q0(1.0 / 3.0)) + square, 1);
    let center = q0(libm::exp(-0.125));
    let bits = (0..7).filter(|bit| (part - x) & (QUARTER << bit) != 0);
    bits.fold(center + mul_fixed(center, series), |power, bit| {
        mul_fixed(power, q0(libm::exp(-0.25 * f64::from(1 << bit))))
    })
}

/// `1 / 2x` as Q0, for a Q0 of at least a half: three steps of Newton's method in Q2, from `48/17 - 32/17 x`.
fn reciprocal(b: &Builder, x: Value) -> Result<Value> {
    const ONE: i32 = 1 << 29;
    let q2 = |real: f64| (real * f64::from(ONE)).round() as i32;
    let mut y = b.add(times(b, x, b.scalar(I32, q2(-32.0 / 17.0))?)?, q2(48.0 / 17.0))?;
    for _ in 0..3 {
        y = b.add(y, b.mul(times(b, y, b.sub(ONE, times(b, x, y)?)?)?, 4)?)?;
    }
    // Twice `y`, saturated.
    b.add(b.min(y, 2 * ONE)?, b.min(y, 2 * ONE - 1)?)
}

/// The probabilities in units of `2^-15`, from how far each `i16` is below the greatest of its row.
fn of_words(b: &Builder, gaps: Value, factor: f64) -> Result<Value> {
    let multiplier = Multiplier::new(factor / (10.0 / 65535.0))?;
    let curve = |domain| Curve { domain, steps_per_unit: 32768.0 };
    let exponents = b.add(rescale(b, b.unary(ScalarOp::Neg, gaps)?, &[multiplier])?, i16::MAX)?;
    let powers = curve([-10.0, 0.0]).at(b, libm::expf, exponents)?;
    let sum = row_sums(b, powers, 1 << 15)?;
    let top = top_bit(b, sum)?;
    let leading = shift_rounded(b, shift(b, ScalarOp::Shl, sum, b.sub(30, top)?)?, b.scalar(I32, 14)?)?;
    let inverse = curve([0.0, 1.0]).at(b, |x| 1.0 / (1.0 + x), b.sub(leading, 3 << 15)?)?;
    shift_rounded(b, b.mul(powers, inverse)?, top)
}

fn pick<T: Element>(b: &Builder, table: &[T], indices: Value) -> Result<Value> {
    b.gather(b.constant(Tensor::vector(table))?, &[b.cast(indices, I64)?])
}

/// The sum of each row of terms from 0 to `greatest`, saturated.
fn row_sums(b: &Builder, terms: Value, greatest: i32) -> Result<Value> {
    let axis = b.rank(terms) - 1;
    if b.extent(terms, axis)?.room() <= (i32::MAX / greatest) as usize {
        return b.reduce_keeping(ReduceOp::Sum, terms, &[axis]);
    }
    b.cast(b.min(b.reduce_keeping(ReduceOp::Sum, b.cast(terms, I64)?, &[axis])?, i32::MAX)?, I32)
}

/// The position of the highest bit of `x`, which is positive.
fn top_bit(b: &Builder, x: Value) -> Result<Value> {
    b.sub(30, headroom(b, x)?)
}

fn times(b: &Builder, x: Value, y: Value) -> Result<Value> {
    b.map(ScalarOp::MulFixed, &[x.into(), y.into()])
}

fn shift(b: &Builder, op: ScalarOp, x: Value, count: Value) -> Result<Value> {
    b.map(op, &[x.into(), count.into()])
}

/// `x / 2^count` with ties upward, for a count of at least 2.
fn shift_rounded(b: &Builder, x: Value, count: Value) -> Result<Value> {
    let halves = shift(b, ScalarOp::Shr, x, b.sub(count, 1)?)?;
    b.map(ScalarOp::Shr, &[b.add(halves, 1)?.into(), 1.into()])
}
