//! Powers, as `exp(y log |x|)`. The exponential magnifies the error of its argument, so that has extra precision.

use super::exponential::exp_of_extended;
use super::extended::Extended;
use super::logarithm::extended_log;
use super::{Builder, Reg, Unary, clamp, times_sign};

/// An even exponent so large that any base but ±1 overflows or vanishes.
const SATURATED: f64 = 1e20;

/// C's `pow`, within 1 ULP for `F32` and 2 for `F64`.
pub fn pow(b: &Builder, x: Reg, y: Reg) -> Reg {
    let y = clamp(b, y, -SATURATED, SATURATED);
    let logarithm = extended_log(b, b.abs(x));
    let magnitude = exp_of_extended(b, Extended::product(b, y, logarithm.high).plus_small(b, b.mul(y, logarithm.low)));

    let has_fraction = |value| b.not_equal(b.unary(Unary::Floor, value), value);
    let is_fractional = has_fraction(y);
    let is_odd = b.and(has_fraction(b.mul(y, 0.5)), b.xor(is_fractional, -1));
    let is_complex = b.and(is_fractional, b.and(b.less(f64::NEG_INFINITY, x), b.less(x, 0.0)));
    let power = b.select(is_complex, f64::NAN, b.select(is_odd, times_sign(b, magnitude, x), magnitude));
    b.select(b.or(b.equal(x, 1.0), b.equal(y, 0.0)), 1.0, power)
}
