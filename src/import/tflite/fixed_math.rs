//! The exponential, logarithm, reciprocal and inverse root of TFLite's reference kernels, step for step, on `i32`.
//!
//! A number in `Qn` has `n` integer bits, a sign, and `31 - n` fractional bits. The product of a `Qm` and a `Qn` is a
//! `Q(m + n)`, and the greatest `Q0` stands for 1.

use super::fixed_point::limits;
use crate::graph::{Builder, Operand, Result, ScalarOp, Value};
use crate::tensor::ElementType::{I32, I64};

/// `function(x - zero_point)`. For bytes it is a table: the steps of `function` are folded at compile time.
pub(super) fn tabulate(
    b: &Builder,
    x: Value,
    zero_point: i32,
    function: impl FnOnce(Value) -> Result<Value>,
) -> Result<Value> {
    if b.element(x).size() > 1 {
        return function(b.sub(b.cast(x, I32)?, zero_point)?);
    }
    let first = *limits(b.element(x)).start();
    let table = function(b.cast(b.add(b.iota(&[256], 0)?, first - i64::from(zero_point))?, I32)?)?;
    b.gather(table, &[b.cast(b.sub(b.cast(x, I32)?, first)?, I64)?])
}

pub(super) fn times(b: &Builder, x: Value, y: impl Into<Operand>) -> Result<Value> {
    b.map(ScalarOp::MulFixed, &[x.into(), y.into()])
}

pub(super) fn shl(b: &Builder, x: Value, count: impl Into<Operand>) -> Result<Value> {
    b.map(ScalarOp::Shl, &[x.into(), count.into()])
}

pub(super) fn shr(b: &Builder, x: Value, count: impl Into<Operand>) -> Result<Value> {
    b.map(ScalarOp::Shr, &[x.into(), count.into()])
}

/// `x / 2^count`, with ties away from zero.
pub(super) fn shr_rounded(b: &Builder, x: Value, count: impl Into<Operand> + Copy) -> Result<Value> {
    let count = b.add(b.scalar(I32, 0)?, count)?;
    let halves = shr(b, b.add(x, shr(b, x, 31)?)?, b.sub(count, 1)?)?;
    b.select(b.equal(count, 0)?, x, b.sub(halves, shr(b, halves, 1)?)?)
}

fn shl_saturated(b: &Builder, x: Value, count: impl Into<Operand> + Copy) -> Result<Value> {
    let shifted = shl(b, x, count)?;
    let limit = b.map(ScalarOp::Xor, &[shr(b, x, 31)?.into(), i32::MAX.into()])?;
    b.select(b.equal(shr(b, shifted, count)?, x)?, shifted, limit)
}

/// `x * fraction * 2^(exponent - 31)`, for a multiplier that is data.
pub(super) fn rescale_by(b: &Builder, x: Value, fraction: Value, exponent: Value) -> Result<Value> {
    let left = b.max(exponent, 0)?;
    shr_rounded(b, times(b, shl(b, x, left)?, fraction)?, b.sub(left, exponent)?)
}

/// How far `x` can be shifted left without overflow.
pub(super) fn headroom(b: &Builder, x: Value) -> Result<Value> {
    [16, 8, 4, 2, 1].into_iter().try_fold(b.scalar(I32, 0)?, |count, step| {
        let more = b.add(count, step)?;
        b.select(b.equal(shr(b, shl(b, x, more)?, more)?, x)?, more, count)
    })
}

/// `e^x` in `Q0`, for `x <= 0` in `Q(bits)` with up to 5 integer bits.
pub(super) fn exp(b: &Builder, x: Value, bits: i32) -> Result<Value> {
    let constant = |power: f64| (libm::exp(power) * f64::from(1u32 << 31)).round() as i32;
    // A series around -1/8 covers the last quarter, and each bit of the whole quarters is one more factor.
    let quarter = 1 << (29 - bits);
    let rest = b.sub(b.and(x, quarter - 1)?, quarter)?;
    let t = b.add(shl(b, rest, bits)?, 1 << 28)?;
    let square = times(b, t, t)?;
    let higher = b.add(shr_rounded(b, times(b, square, square)?, 2)?, times(b, square, t)?)?;
    let series = b.add(t, shr_rounded(b, b.add(times(b, higher, 715_827_883)?, square)?, 1)?)?;
    let near = b.add(times(b, series, constant(-0.125))?, constant(-0.125))?;
    let quarters = b.sub(rest, x)?;
    let result = (0..bits + 2).try_fold(near, |y, bit| {
        let factor = constant(-0.25 * f64::from(1 << bit));
        b.select(b.equal(b.and(quarters, quarter << bit)?, 0)?, y, times(b, y, factor)?)
    })?;
    b.select(b.equal(x, 0)?, i32::MAX, result)
}

/// `2 / (1 + x)` in `Q2`, for `x` in `Q0`, by Newton's method from `48/17 - 32/17 * (1 + x) / 2`.
fn two_over_one_plus(b: &Builder, x: Value) -> Result<Value> {
    let divisor = b.add(shr(b, x, 1)?, 1 << 30)?;
    (0..3).try_fold(b.add(times(b, divisor, -1_010_580_540)?, 1_515_870_810)?, |y, _| {
        let error = b.sub(1 << 29, times(b, divisor, y)?)?;
        b.add(y, shl_saturated(b, times(b, y, error)?, 2)?)
    })
}

/// `1 / (1 + x)`, in `Q0`.
pub(super) fn one_over_one_plus(b: &Builder, x: Value) -> Result<Value> {
    shl_saturated(b, two_over_one_plus(b, x)?, 1)
}

/// `(1 - x) / (1 + x)`, in `Q0`.
pub(super) fn one_minus_over_one_plus(b: &Builder, x: Value) -> Result<Value> {
    shl_saturated(b, b.sub(two_over_one_plus(b, x)?, 1 << 29)?, 2)
}

/// The fraction and the exponent of `1 / x`, for a positive integer.
pub(super) fn reciprocal(b: &Builder, x: Value) -> Result<(Value, Value)> {
    let room = headroom(b, x)?;
    let mantissa = b.and(shl(b, x, b.add(room, 1)?)?, i32::MAX)?;
    Ok((one_over_one_plus(b, mantissa)?, b.sub(room, 30)?))
}

const SQRT_HALF: i32 = 1_518_500_250;

/// The fraction and the exponent of `1 / sqrt(x)`, for an integer that counts as 1 if it is less.
pub(super) fn inverse_sqrt(b: &Builder, x: Value) -> Result<(Value, Value)> {
    let pairs = b.sub(shr(b, headroom(b, x)?, 1)?, 1)?;
    let scaled = b.select(b.less(pairs, 0)?, shr(b, x, 2)?, shl(b, x, b.add(pairs, pairs)?)?)?;
    let half = shr_rounded(b, shr(b, scaled, 1)?, 1)?;
    // Newton's method in `Q3`, from 1.
    let root = (0..5).try_fold(b.scalar(I32, 1 << 28)?, |y, _| {
        let cube = shl_saturated(b, times(b, times(b, y, y)?, y)?, 6)?;
        shl_saturated(b, b.sub(times(b, y, 3 << 27)?, times(b, half, cube)?)?, 3)
    })?;
    let exponent = b.sub(pairs, 11)?;
    let is_one = b.less_equal(x, 1)?;
    let fraction = shl(b, times(b, root, SQRT_HALF)?, b.max(exponent, 0)?)?;
    Ok((b.select(is_one, i32::MAX, fraction)?, b.select(is_one, 0, b.min(exponent, 0)?)?))
}

/// `log(x)` in `Q5`, for `x >= 1` in `Q12`.
pub(super) fn log(b: &Builder, x: Value) -> Result<Value> {
    const FOURTH_ROOT_OF_HALF: i32 = 1_805_811_301;
    const LOG_2: i32 = 1_488_522_236;
    // `x` is split into a power of `sqrt(2)`, whose binary logarithm is in `Q6`, and a rest near the fourth root.
    let room = headroom(b, x)?;
    let other_room = headroom(b, times(b, x, SQRT_HALF)?)?;
    let power = |room: Value, quarters: i32| b.sub(quarters << 23, shl(b, room, 25)?);
    let power = b.max(power(room, 45)?, power(other_room, 47)?)?;
    let rest = shl_saturated(b, times(b, shl(b, x, room)?, SQRT_HALF)?, 1)?;
    let rest = b.min(rest, shl_saturated(b, x, other_room)?)?;
    // The logarithm of the rest is a ratio of polynomials.
    let mean = b.add(shr(b, rest, 1)?, FOURTH_ROOT_OF_HALF / 2 + 1)?;
    let t = shl(b, b.sub(rest, FOURTH_ROOT_OF_HALF)?, 1)?;
    let square = times(b, t, t)?;
    let numerator = b.add(times(b, t, rest)?, times(b, times(b, t, square)?, 117_049_297)?)?;
    let inner = b.add(b.add(t, 1_057_819_769)?, times(b, square, 127_690_142)?)?;
    let inverse = one_over_one_plus(b, b.add(times(b, mean, inner)?, times(b, t, 638_450_708)?)?)?;
    shl_saturated(b, b.add(times(b, power, LOG_2)?, times(b, shr_rounded(b, numerator, 6)?, inverse)?)?, 1)
}
