//! The remainder of floats, by long division of their significands.

use super::{Builder, Format, Reg, Type, by_type, from_exponent, shift_left, shift_right, times_sign, to_bits};
use crate::kernel::ir::Binary;

/// The integer significand and the biased exponent of a finite magnitude, as `I64`.
fn unpack(b: &Builder, x: Reg) -> (Reg, Reg) {
    let fraction_bits = Format::of(x).fraction_bits;
    let bits = b.convert(to_bits(b, x), Type::I64);
    let exponent = b.max(shift_right(b, bits, fraction_bits), 1);
    (b.sub(bits, shift_left(b, b.sub(exponent, 1), fraction_bits)), exponent)
}

/// C's `fmod`, which is exact and has the sign of `x`.
pub fn remainder(b: &Builder, x: Reg, y: Reg) -> Reg {
    let format = Format::of(x);
    let dividend = b.abs(x);
    let divisor = b.abs(y);
    let result = b.variable(b.select(b.less(dividend, divisor), dividend, f64::NAN));
    let is_defined = b.and(b.less(0.0, divisor), b.less(dividend, f64::INFINITY));
    b.when(b.and(is_defined, b.less_equal(divisor, dividend)), || {
        let (significand, top) = unpack(b, dividend);
        let (modulus, bottom) = unpack(b, divisor);
        let rest = b.variable(significand);
        let gap = b.variable(b.sub(top, bottom));
        let spare_bits = 63 - format.fraction_bits;
        let step = || {
            let shift = b.min(gap, i64::from(spare_bits));
            b.set(rest, b.binary(Binary::RemUnsigned, b.binary(Binary::ShiftLeft, rest, shift), modulus));
            b.set(gap, b.sub(gap, shift));
        };
        step();
        // Loops have no early exit, so two are nested, to pass quickly over the steps that are not needed.
        let rounds = ((1 << format.exponent_bits) / spare_bits as usize).isqrt() + 1;
        let while_unfinished = |body: &dyn Fn()| b.when(b.less(0, gap), body);
        let repeat = |body: &dyn Fn()| b.for_each(rounds, |_| while_unfinished(body));
        while_unfinished(&|| repeat(&|| repeat(&step)));

        let power = from_exponent(b, b.convert(bottom, by_type(x, Type::I32, Type::I64)));
        b.set(result, b.mul(b.mul(b.convert(rest, x.ty), format.epsilon()), power));
    });
    times_sign(b, result, x)
}
