//! Writes an angle as `n π/2 + r`, where only the quadrant `n mod 4` matters.
//!
//! Near a multiple of π/2 most bits cancel, so a huge angle takes a long product, which a tile skips unless some lane
//! has one. A *word* here is an integer as wide as the angle.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::coefficients::{HALF_PI_PARTS_F32, HALF_PI_PARTS_F64, TWO_OVER_PI_WORDS};
use super::exponential::nearest_integer;
use super::extended::Extended;
use super::{Builder, Format, Reg, by_type, shift_left, shift_right, to_bits, two_to};
use crate::kernel::ir::Binary;

const HALF_PI: [f64; 2] = [FRAC_PI_2, 6.123233995736766e-17];

/// For an `x` that is not negative, gives `r` and a word whose low bits are `n + offset`. Infinity gives NaN.
pub(super) fn reduce(b: &Builder, x: Reg, offset: i64) -> (Extended, Reg) {
    let (r, n) = reduce_moderate(b, x, offset);
    let variables @ [high, low, n] = [r.high, r.low, n].map(|value| b.variable(value));
    // Below this, the products of `n` with the short parts of π/2 are exact.
    let is_huge = b.less_equal(two_to(by_type(x, 12, 20)), x);
    b.when(is_huge, || {
        let (r, n) = reduce_huge(b, x);
        let values = [b.select(b.less(x, f64::INFINITY), r.high, f64::NAN), r.low, b.add(n, offset)];
        for (variable, value) in variables.into_iter().zip(values) {
            b.set(variable, b.select(is_huge, value, variable));
        }
    });
    (Extended { high, low }, n)
}

/// Subtracts the parts of `n π/2` in turn (Cody and Waite).
fn reduce_moderate(b: &Builder, x: Reg, offset: i64) -> (Extended, Reg) {
    let (n, quadrant) = nearest_integer(b, x, FRAC_2_PI, offset);
    let [first, second, third, last] = by_type(x, HALF_PI_PARTS_F32, HALF_PI_PARTS_F64);
    let coarse = Extended::product_plus(b, n, -second, b.mul_add(n, -first, x));
    let fine = Extended::product_plus(b, n, -third, coarse.high);
    (fine.plus_small(b, b.mul_add(n, -last, coarse.low)), quadrant)
}

/// Multiplies, in integers, by the three words of 2/π that bear on `r` and the quadrant (Payne and Hanek).
fn reduce_huge(b: &Builder, x: Reg) -> (Extended, Reg) {
    let width = x.ty.bits();
    let format = Format::of(x);
    let bits = to_bits(b, x);
    let significand = b.or(b.and(bits, (1 << format.fraction_bits) - 1), 1 << format.fraction_bits);
    let [first, second, third] = bits_of_two_over_pi(b, shift_right(b, bits, format.fraction_bits), format);

    // The product modulo 4, in two words, with 2 bits before the point.
    let addend = high_product(b, significand, third);
    let lower = b.add(b.mul(significand, second), addend);
    let [sum, term] = [lower, addend].map(|word| b.xor(word, -1 << (width - 1)));
    let upper = b.add(b.mul(significand, first), high_product(b, significand, second));
    let upper = b.select(b.less(sum, term), b.add(upper, 1), upper);

    // Read with a sign, the fraction is the distance from the nearest integer. A float holds half a word of it exactly.
    let fraction = shift_left(b, upper, 2);
    let piece = |bits, places: u32| b.mul(b.convert(bits, x.ty), two_to(-i64::from(places)));
    let [leading, following] = [!low_half(bits), low_half(bits)].map(|half| piece(b.and(fraction, half), width));
    let (lower_high, lower_low) = halves(b, lower);
    let turn = Extended::sum(b, leading, following)
        .plus(b, piece(lower_high, 3 * width / 2 - 2))
        .plus(b, piece(lower_low, 2 * width - 2));
    let r = turn.times(b, Extended::constant(b, x.ty, HALF_PI));
    (Extended::sum(b, r.high, r.low), shift_right(b, b.add(upper, 1 << (width - 3)), width - 2))
}

/// Three words of 2/π for a number with this biased exponent. Earlier bits add only multiples of 4 to their product.
fn bits_of_two_over_pi(b: &Builder, exponent: Reg, format: Format) -> [Reg; 3] {
    let width = i64::from(exponent.ty.bits());
    // The binary point follows the table's 64th bit.
    let to_start = 62 - format.bias() - i64::from(format.fraction_bits);
    let word = |index: i64| {
        let start = index * width;
        ((TWO_OVER_PI_WORDS[start as usize / 64] << (start % 64)) >> (64 - width)) as i64
    };
    let start = b.add(exponent, to_start);
    let [first, last] = [1, 2].map(|biases| (biases * format.bias() + to_start) / width);
    let mut words = [0, 1, 2, 3].map(|i| b.value(start.ty, word(first + i)));
    for index in first + 1..=last {
        let is_reached = b.less(index * width - 1, start);
        words = std::array::from_fn(|i| b.select(is_reached, word(index + i as i64), words[i]));
    }
    let shift = b.and(start, width - 1);
    let rest = b.sub(width, shift);
    std::array::from_fn(|i| {
        b.or(b.binary(Binary::ShiftLeft, words[i], shift), b.binary(Binary::ShiftRight, words[i + 1], rest))
    })
}

/// The high word of the product of two unsigned words.
fn high_product(b: &Builder, x: Reg, y: Reg) -> Reg {
    let high_half = |word| shift_right(b, word, x.ty.bits() / 2);
    let (x_high, x_low) = halves(b, x);
    let (y_high, y_low) = halves(b, y);
    let (carry, middle) = halves(b, b.add(b.mul(x_high, y_low), high_half(b.mul(x_low, y_low))));
    b.add(b.add(b.mul(x_high, y_high), carry), high_half(b.add(b.mul(x_low, y_high), middle)))
}

/// The high half of a word, and the low one.
fn halves(b: &Builder, word: Reg) -> (Reg, Reg) {
    (shift_right(b, word, word.ty.bits() / 2), b.and(word, low_half(word)))
}

/// The mask of a word's low half.
fn low_half(word: Reg) -> i64 {
    (1 << (word.ty.bits() / 2)) - 1
}
