//! Sine, cosine and arctangent.
//!
//! Sine and cosine work in `F64`. They write the magnitude of their argument as `n π/2 + r`, where only the quadrant
//! `n mod 4` matters.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::coefficients::{ATAN_F32, ATAN_F64, COS_F32, COS_F64, HALF_PI_PARTS, SIN_F32, SIN_F64, TWO_OVER_PI_WORDS};
use super::extended::Extended;
use super::{Builder, Format, Reg, Type, Unary, by_type, from_bits, odd_polynomial, polynomial};
use super::{shift_left, shift_right, times_sign, to_bits, two_to};
use crate::kernel::ir::Binary;

/// Below this, `n` has at most 20 bits, and its products with the short parts of π/2 are exact.
const MODERATE: f64 = (1 << 20) as f64;

const HALF_PI: [f64; 2] = [FRAC_PI_2, 6.123233995736766e-17];
const LOW_HALF: i64 = 0xffff_ffff;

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
    let magnitude = b.convert(b.abs(x), Type::F64);
    let [r, n] = reduce_moderate(b, magnitude).map(|value| b.variable(value));
    b.when(b.less_equal(MODERATE, magnitude), || {
        let [huge_r, huge_n] = reduce_huge(b, magnitude);
        b.set(r, b.select(b.less(magnitude, f64::INFINITY), huge_r, f64::NAN));
        b.set(n, huge_n);
    });
    let n = b.add(n, quadrants);
    let square = b.mul(r, r);
    let sine = odd_polynomial(b, r, by_type(x, SIN_F32, SIN_F64));
    let cosine = b.mul_add(square, polynomial(b, square, by_type(x, COS_F32, COS_F64)), 1.0);
    let value = b.select(b.equal(b.and(n, 1), 0), sine, cosine);
    b.convert(times_sign(b, value, from_bits(b, shift_left(b, n, 62))), x.ty)
}

/// `r` and `n`, by subtracting the parts of `n π/2` in turn (Cody and Waite).
fn reduce_moderate(b: &Builder, x: Reg) -> [Reg; 2] {
    let n = b.unary(Unary::Round, b.mul(x, FRAC_2_PI));
    let [first, second, third, last] = HALF_PI_PARTS.map(|part| b.mul(n, -part));
    let r = Extended::sum(b, b.add(x, first), second).plus(b, third).plus_small(b, last);
    [r.rounded(b), b.convert(n, Type::I64)]
}

/// `r` and `n mod 4`, from an integer product with the 192 bits of 2/π that bear on them (Payne and Hanek).
fn reduce_huge(b: &Builder, x: Reg) -> [Reg; 2] {
    let bits = to_bits(b, x);
    let fraction_bits = Format::F64.fraction_bits;
    let significand = b.or(b.and(bits, (1 << fraction_bits) - 1), 1 << fraction_bits);
    let exponent = b.sub(shift_right(b, bits, fraction_bits), Format::F64.bias() + i64::from(fraction_bits));
    // Earlier bits add only multiples of 4 to the product.
    let [first, second, third] = bits_of_two_over_pi(b, b.add(exponent, 62));

    // The product modulo 4, with 2 bits before the point and 126 after it.
    let addend = high_product(b, significand, third);
    let lower = b.add(b.mul(significand, second), addend);
    let carries = b.less(b.xor(lower, i64::MIN), b.xor(addend, i64::MIN));
    let upper = b.add(b.mul(significand, first), high_product(b, significand, second));
    let upper = b.select(carries, b.add(upper, 1), upper);

    // Read with a sign, the fraction is the distance from the nearest integer.
    let fraction = shift_left(b, upper, 2);
    let piece = |bits, exponent| b.mul(b.convert(bits, Type::F64), two_to(exponent));
    let turn = Extended::sum(b, piece(b.and(fraction, !LOW_HALF), -64), piece(b.and(fraction, LOW_HALF), -64))
        .plus(b, piece(shift_right(b, lower, 32), -94))
        .plus(b, piece(b.and(lower, LOW_HALF), -126));
    [turn.times(b, Extended::constant(b, HALF_PI)).rounded(b), shift_right(b, b.add(upper, 1 << 61), 62)]
}

/// Three words of [`TWO_OVER_PI_WORDS`], from the bit at `start` on.
fn bits_of_two_over_pi(b: &Builder, start: Reg) -> [Reg; 3] {
    let index = shift_right(b, start, 6);
    let shift = b.and(start, 63);
    let mut words = [b.value(Type::I64, 0); 4];
    for (position, window) in TWO_OVER_PI_WORDS.windows(words.len()).enumerate() {
        let is_here = b.equal(index, position as i64);
        words = std::array::from_fn(|i| b.select(is_here, window[i] as i64, words[i]));
    }
    std::array::from_fn(|i| {
        // Two shifts, as one of 64 would move nothing.
        let following = b.binary(Binary::ShiftRight, shift_right(b, words[i + 1], 1), b.sub(63, shift));
        b.or(b.binary(Binary::ShiftLeft, words[i], shift), following)
    })
}

/// The high word of the product of two unsigned words.
fn high_product(b: &Builder, x: Reg, y: Reg) -> Reg {
    let halves = |word| (shift_right(b, word, 32), b.and(word, LOW_HALF));
    let (x_high, x_low) = halves(x);
    let (y_high, y_low) = halves(y);
    let (carry, middle) = halves(b.add(b.mul(x_high, y_low), shift_right(b, b.mul(x_low, y_low), 32)));
    b.add(b.add(b.mul(x_high, y_high), carry), shift_right(b, b.add(b.mul(x_low, y_high), middle), 32))
}
