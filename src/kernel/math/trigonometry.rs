//! Sine, cosine and arctangent.

use std::f64::consts::FRAC_PI_2;

use super::coefficients::{ATAN_F32, ATAN_F64, COS_F32, COS_F64, SIN_F32, SIN_F64};
use super::extended::Extended;
use super::quadrant::reduce;
use super::{Builder, Format, Reg, by_type, from_bits, odd_polynomial, polynomial, shift_left, times_sign, two_to};

/// The sine, within 1 ULP for `F32` and 2 for `F64`.
pub fn sin(b: &Builder, x: Reg) -> Reg {
    times_sign(b, shifted_sine(b, x, 0), x)
}

/// The cosine, within 1 ULP for `F32` and 2 for `F64`.
pub fn cos(b: &Builder, x: Reg) -> Reg {
    shifted_sine(b, x, 1)
}

/// The arctangent, within 2.5 ULP.
pub fn atan(b: &Builder, x: Reg) -> Reg {
    // Above 1, `atan(x) = π/2 - atan(1 / x)`. The upper limit changes no result, and keeps the square normal.
    let magnitude = b.min(two_to(60), b.abs(x));
    let ratio = b.div(b.min(1.0, magnitude), b.max(1.0, magnitude));
    let angle = odd_polynomial(b, ratio, by_type(x, ATAN_F32, ATAN_F64));
    times_sign(b, b.select(b.less(1.0, magnitude), b.sub(FRAC_PI_2, angle), angle), x)
}

/// `sin(|x| + quadrants * π/2)`
fn shifted_sine(b: &Builder, x: Reg, quadrants: i64) -> Reg {
    let (r, n) = reduce(b, b.abs(x), quadrants);
    let [sine, cosine] = reduced_sine_and_cosine(b, r);
    let value = b.select(b.equal(b.and(n, 1), 0), sine, cosine);
    times_sign(b, value, from_bits(b, shift_left(b, n, Format::of(x).sign() - 1)))
}

/// Each adds its leading term last. The low part of the angle counts by the slope, which need only be rough.
fn reduced_sine_and_cosine(b: &Builder, Extended { high, low }: Extended) -> [Reg; 2] {
    let square = b.mul(high, high);
    let tail = |coefficients| b.mul(polynomial(b, square, coefficients), square);
    let parabola = Extended::product_plus(b, square, -0.5, b.value(high.ty, 1.0));
    let sine = b.mul_add(tail(by_type(high, SIN_F32, SIN_F64)), high, b.mul(low, parabola.high));
    let cosine = b.mul_add(tail(by_type(high, COS_F32, COS_F64)), square, b.sub(parabola.low, b.mul(low, high)));
    [b.add(high, sine), b.add(parabola.high, cosine)]
}
