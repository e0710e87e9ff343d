//! Natural logarithms.
//!
//! Each writes its argument as `2ⁿ (1 + f)` with `1 + f` between √½ and √2. Then `log(1 + f) = 2 atanh(s)` for
//! `s = f / (2 + f)`, whose series is short.

use std::f64::consts::FRAC_1_SQRT_2;

use super::coefficients::{ATANH_TAIL_F32, ATANH_TAIL_F64, LOG_F32, LOG_F64};
use super::extended::Extended;
use super::{Builder, Format, Reg, Unary, by_type, from_bits, ln_2_parts, polynomial, shift_left, to_bits};

/// The `n` and `f` of a positive normal number.
fn reduce_normal(b: &Builder, x: Reg) -> (Reg, Reg) {
    let bits = to_bits(b, x);
    let fraction_bits = Format::of(x).fraction_bits;
    let n = b.unary(Unary::ShiftRightSigned(fraction_bits), b.sub(bits, to_bits(b, b.value(x.ty, FRAC_1_SQRT_2))));
    let significand = from_bits(b, b.sub(bits, shift_left(b, n, fraction_bits)));
    (b.convert(n, x.ty), b.sub(significand, 1.0))
}

/// The `n` and `f` of a positive finite number.
fn reduce(b: &Builder, x: Reg) -> (Reg, Reg) {
    let format = Format::of(x);
    let is_subnormal = b.less(x, format.least_normal());
    let (n, f) = reduce_normal(b, b.select(is_subnormal, b.mul(x, 1.0 / format.epsilon()), x));
    (b.select(is_subnormal, b.sub(n, f64::from(format.fraction_bits)), n), f)
}

/// `n ln 2 + log(1 + f)`, plus a small correction if there is one.
fn assemble(b: &Builder, (n, f): (Reg, Reg), correction: Option<Reg>) -> Reg {
    let [high, low] = ln_2_parts(f);
    let s = b.div(f, b.add(f, 2.0));
    let square = b.mul(s, s);
    // As `2 s = f - s f`, the leading term can be the exact `f`.
    let factor = b.sub(b.mul(square, polynomial(b, square, by_type(f, LOG_F32, LOG_F64))), f);
    let small = correction.map_or_else(|| b.mul(n, low), |correction| b.mul_add(n, low, correction));
    b.mul_add(n, high, b.add(f, b.mul_add(s, factor, small)))
}

/// `logarithm` if `x` is positive and finite, and otherwise the logarithm of `x`.
fn with_special_cases(b: &Builder, x: Reg, logarithm: Reg) -> Reg {
    let not_positive = b.select(b.equal(x, 0.0), b.value(x.ty, f64::NEG_INFINITY), f64::NAN);
    b.select(b.less(0.0, x), b.select(b.less(x, f64::INFINITY), logarithm, x), not_positive)
}

/// The natural logarithm, within 2 ULP.
pub fn log(b: &Builder, x: Reg) -> Reg {
    with_special_cases(b, x, assemble(b, reduce(b, x), None))
}

/// `log(1 + x)`, within 2 ULP.
pub fn log1p(b: &Builder, x: Reg) -> Reg {
    let sum = b.add(x, 1.0);
    // What rounding took from the sum, times the slope of the logarithm.
    let correction = b.div(b.sub(x, b.sub(sum, 1.0)), sum);
    let logarithm = assemble(b, reduce_normal(b, sum), Some(correction));
    b.select(b.equal(sum, 1.0), x, with_special_cases(b, sum, logarithm))
}

/// The logarithm, to about 11 bits more than its type has. The low part means nothing unless the high part is finite.
pub(super) fn extended_log(b: &Builder, x: Reg) -> Extended {
    const THIRD: [f64; 2] = [1.0 / 3.0, f64::EPSILON / 12.0];
    let (n, f) = reduce(b, x);
    let divisor = Extended::sum(b, f, b.value(x.ty, 2.0));
    let quotient = b.div(f, divisor.high);
    let product = Extended::product(b, quotient, divisor.high);
    let rest = b.sub(b.sub(f, product.high), b.mul_add(quotient, divisor.low, product.low));
    let s = Extended { high: quotient, low: b.div(rest, divisor.high) };

    let square = s.times(b, s);
    let tail = b.mul(square.high, polynomial(b, square.high, by_type(x, ATANH_TAIL_F32, ATANH_TAIL_F64)));
    let cubic = square.times(b, s).times(b, Extended::constant(b, x.ty, THIRD).plus(b, tail));
    let atanh = s.plus(b, cubic.high).plus_small(b, cubic.low);

    let [high, low] = ln_2_parts(x);
    let leading = Extended::sum(b, b.mul(n, high), b.mul(atanh.high, 2.0));
    let total = Extended::sum(b, leading.high, b.mul_add(n, low, b.mul_add(atanh.low, 2.0, leading.low)));
    Extended { high: with_special_cases(b, x, total.high), low: total.low }
}
