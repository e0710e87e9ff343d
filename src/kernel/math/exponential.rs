//! The exponential, and the functions made from it.
//!
//! Each writes its argument as `n ln 2 + r`, and builds `2ⁿ` from bits. Low arguments are clamped to where those bits
//! are all zero, so that a saturated result comes without subnormal arithmetic, which is slow.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{EXP_F32, EXP_F64, EXPM1_F32, EXPM1_F64, TANH_F32, TANH_F64};
use super::extended::Extended;
use super::{Builder, Format, Reg, by_type, clamp, from_exponent, ln_2_parts, odd_polynomial, polynomial};
use super::{shift_right, times_sign, to_bits, two_to};

/// Beyond this, `exp(-x)` vanishes beside 1 in either type.
const SATURATED: f64 = 40.0;

/// The integer `n` nearest to `x * factor`, as a float, and an integer whose low bits are `n + offset`.
pub(super) fn nearest_integer(b: &Builder, x: Reg, factor: f64, offset: i64) -> (Reg, Reg) {
    // The last place of a number this large is worth 1, so the sum is rounded to an integer.
    let shifter = 1.5 / Format::of(x).epsilon() + offset as f64;
    let shifted = b.mul_add(x, factor, shifter);
    (b.sub(shifted, shifter), to_bits(b, shifted))
}

/// For `x = n ln 2 + r`, gives `r` and an integer whose low bits are `n + offset`.
fn reduce(b: &Builder, x: Reg, offset: i64) -> (Reg, Reg) {
    let (n, exponent) = nearest_integer(b, x, LOG2_E, offset);
    let [high, low] = ln_2_parts(x);
    (b.mul_add(n, -low, b.mul_add(n, -high, x)), exponent)
}

/// The coefficients of `exp(r)` for a reduced `r`.
fn exp_coefficients(r: Reg) -> Vec<f64> {
    [&[1.0][..], by_type(r, EXP_F32, EXP_F64)].concat()
}

/// Limits the argument of `exp` to the range of [`scale`].
fn clamp_for_scale(b: &Builder, x: Reg) -> Reg {
    let bias = Format::of(x).bias() as f64;
    clamp(b, x, -2.0 * bias * LN_2, (bias + 2.0) * LN_2)
}

/// `x * 2ⁿ`, given `n` plus twice the bias. With two factors it reaches both subnormal numbers and infinity.
fn scale(b: &Builder, x: Reg, exponent: Reg) -> Reg {
    let half = shift_right(b, exponent, 1);
    let rest = b.sub(exponent, half);
    b.mul(b.mul(x, from_exponent(b, half)), from_exponent(b, rest))
}

/// `eˣ`, within 3 ULP for `F32` and 2 for `F64`.
pub fn exp(b: &Builder, x: Reg) -> Reg {
    let (r, exponent) = reduce(b, clamp_for_scale(b, x), 2 * Format::of(x).bias());
    scale(b, polynomial(b, r, &exp_coefficients(r)), exponent)
}

/// A shorter [`exp`], as accurate, for an `x` that is not positive. A result below the normal range may be 0.
pub fn exp_of_negative(b: &Builder, x: Reg) -> Reg {
    let bias = Format::of(x).bias();
    let (r, exponent) = reduce(b, b.max(-bias as f64 * LN_2, x), bias);
    b.mul(polynomial(b, r, &exp_coefficients(r)), from_exponent(b, exponent))
}

/// `eˣ` within 1 ULP. The low part of `x` may be anything if the high part is out of range.
pub(super) fn exp_of_extended(b: &Builder, x: Extended) -> Reg {
    let high = clamp_for_scale(b, x.high);
    let low = b.select(b.equal(high, x.high), x.low, 0.0);
    let (n, exponent) = nearest_integer(b, high, LOG2_E, 2 * Format::of(high).bias());
    let [ln_2_high, ln_2_low] = ln_2_parts(high);
    let r = Extended::sum(b, b.mul_add(n, -ln_2_high, high), b.mul_add(n, -ln_2_low, low));
    let linear = Extended::sum(b, b.value(high.ty, 1.0), r.high);
    let small = b.mul_add(r.low, linear.high, linear.low);
    let rest = b.mul_add(b.mul(r.high, r.high), polynomial(b, r.high, by_type(high, EXPM1_F32, EXPM1_F64)), small);
    scale(b, b.add(linear.high, rest), exponent)
}

/// `eˣ - 1`, within 2.5 ULP.
pub fn expm1(b: &Builder, x: Reg) -> Reg {
    let format = Format::of(x);
    let overflowing = (format.bias() as f64 + 1.25) * LN_2;
    // Half of the result is computed, because `2ⁿ` can overflow where the result does not.
    let (r, exponent) = reduce(b, clamp(b, x, -SATURATED, overflowing), format.bias() - 1);
    let reduced = b.mul_add(b.mul(r, r), polynomial(b, r, by_type(x, EXPM1_F32, EXPM1_F64)), r);
    let power = from_exponent(b, exponent);
    let half = b.mul_add(power, reduced, b.sub(power, 0.5));
    b.select(b.less(b.abs(x), format.epsilon() / 4.0), x, b.add(half, half))
}

/// `1 / (1 + e⁻ˣ)`, within 4 ULP for `F32` and 3 for `F64`, and always in `0..=1`.
pub fn sigmoid(b: &Builder, x: Reg) -> Reg {
    // The result is `2ⁿ / (2ⁿ + e⁻ʳ)`. Scaling both terms costs nothing, and keeps `2ⁿ` normal while the result is not.
    let headroom = by_type(x, 32, 64);
    let offset = Format::of(x).bias() + headroom;
    let (r, exponent) = reduce(b, clamp(b, x, -offset as f64 * LN_2, SATURATED), offset);
    let factors = [two_to(headroom), -two_to(headroom)].into_iter().cycle();
    let coefficients: Vec<f64> = exp_coefficients(r).into_iter().zip(factors).map(|(c, factor)| c * factor).collect();
    let power = from_exponent(b, exponent);
    b.div(power, b.add(power, polynomial(b, r, &coefficients)))
}

/// The hyperbolic tangent, within 3.5 ULP, and always in `-1..=1`.
pub fn tanh(b: &Builder, x: Reg) -> Reg {
    // The addition formula, for `|x| = a + r` with `tanh(a) = (2ⁿ - 1) / (2ⁿ + 1)`. The curve flattens faster than the
    // error of `a` grows, so ln 2 needs only one part.
    let magnitude = b.min(SATURATED / 2.0, b.abs(x));
    let (n, exponent) = nearest_integer(b, magnitude, 2.0 * LOG2_E, Format::of(x).bias());
    let reduced = odd_polynomial(b, b.mul_add(n, -LN_2 / 2.0, magnitude), by_type(x, TANH_F32, TANH_F64));
    let power = from_exponent(b, exponent);
    let below = b.sub(power, 1.0);
    let above = b.add(power, 1.0);
    times_sign(b, b.div(b.mul_add(above, reduced, below), b.mul_add(below, reduced, above)), x)
}
