//! Conversions between `F32` and the narrower floats, whose bits are held zero-extended in an `I32`. Both fit a tile.

use super::{Builder, Format, Reg, Type, from_bits, shift_left, shift_right, to_bits, two_to};
use crate::kernel::ir::Unary;
use crate::tensor::{ElementType, NarrowFloat, Specials};

const WIDE: Format = Format::F32;
/// The highest bit of a wide fraction. It makes a NaN quiet, and alone it is 2^-127.
const HALF: i64 = 1 << (WIDE.fraction_bits - 1);

/// What turns a narrow exponent into a wide one, in the place of the wide one.
fn bias_difference(narrow: NarrowFloat) -> i64 {
    (WIDE.bias() - narrow.bias()) << WIDE.fraction_bits
}

fn least_normal(narrow: NarrowFloat) -> f64 {
    two_to(1 - narrow.bias())
}

/// The `F32` with the same value.
pub fn widen(b: &Builder, from: ElementType, bits: Reg) -> Reg {
    if from == ElementType::F16 && b.lanes() > 1 && b.machine.widens_halves() {
        return b.conversion(Unary::WidenHalf, bits, Type::F32);
    }
    let Some(narrow) = NarrowFloat::of(from) else { return widen_exponent(b, bits) };
    let extra_bits = WIDE.fraction_bits - narrow.fraction_bits;
    if narrow.exponent_bits == WIDE.exponent_bits {
        return from_bits(b, shift_left(b, bits, extra_bits));
    }
    let magnitude = b.and(bits, (1 << narrow.sign()) - 1);
    let normal = b.add(shift_left(b, magnitude, extra_bits), bias_difference(narrow));
    let least = least_normal(narrow) / two_to(narrow.fraction_bits.into());
    let subnormal = b.mul(b.convert(magnitude, Type::F32), least);
    let finite = b.select(b.less(magnitude, 1 << narrow.fraction_bits), to_bits(b, subnormal), normal);
    let special = |mask: Reg, wide: i64| b.or(finite, b.and(mask, wide));
    let wide = match narrow.specials {
        Specials::Ieee => special(b.less(narrow.overflow_code() - 1, magnitude), WIDE.infinity()),
        Specials::HighestIsNan => special(b.equal(magnitude, narrow.nan_code()), WIDE.infinity() | HALF),
        Specials::NegativeZeroIsNan => special(b.equal(bits, narrow.nan_code()), WIDE.infinity() | HALF),
        Specials::None => finite,
    };
    from_bits(b, b.or(wide, shift_left(b, b.xor(bits, magnitude), WIDE.sign() - narrow.sign())))
}

/// The bits of the narrow float nearest to an `F32`, with ties to even. [`NarrowFloat`] says what becomes of NaN and
/// of too large a number.
pub fn narrow(b: &Builder, to: ElementType, x: Reg) -> Reg {
    let Some(narrow) = NarrowFloat::of(to) else { return narrow_to_exponent(b, x) };
    let extra_bits = WIDE.fraction_bits - narrow.fraction_bits;
    let magnitude = b.abs(x);
    let bits = to_bits(b, magnitude);
    // Just under a half is added, and a full half to an odd number. A carry moves on into the exponent.
    let increment = b.add(b.and(shift_right(b, bits, extra_bits), 1), (1 << (extra_bits - 1)) - 1);
    let mut rounded = b.add(bits, increment);
    if narrow.exponent_bits == WIDE.exponent_bits {
        rounded = shift_right(b, rounded, extra_bits);
    } else {
        let normal = b.min(shift_right(b, b.sub(rounded, bias_difference(narrow)), extra_bits), narrow.overflow_code());
        // The last place of this number is the least narrow one, so adding it does the rounding.
        let shifter = b.value(Type::F32, least_normal(narrow) * two_to(extra_bits.into()));
        let subnormal = b.sub(to_bits(b, b.add(magnitude, shifter)), to_bits(b, shifter));
        rounded = b.select(b.less(magnitude, least_normal(narrow)), subnormal, normal);
    }
    let is_nan = b.not_equal(x, x);
    let code = b.select(is_nan, narrow.nan_code(), rounded);
    let sign = shift_right(b, b.xor(to_bits(b, x), bits), WIDE.sign() - narrow.sign());
    let sign = match narrow.specials {
        Specials::NegativeZeroIsNan => b.select(b.equal(code, 0), 0, sign),
        Specials::None => b.select(is_nan, 0, sign),
        Specials::Ieee | Specials::HighestIsNan => sign,
    };
    b.or(code, sign)
}

/// An `f8e8m0` is the exponent of an `F32`, except that its ends are 2^-127 and NaN.
fn widen_exponent(b: &Builder, bits: Reg) -> Reg {
    let is_at_an_end = b.or(b.equal(bits, 0), b.equal(bits, 255));
    from_bits(b, b.or(shift_left(b, bits, WIDE.fraction_bits), b.and(is_at_an_end, HALF)))
}

/// The `f8e8m0` nearest to the magnitude of `x`, with ties upward.
fn narrow_to_exponent(b: &Builder, x: Reg) -> Reg {
    let bits = to_bits(b, b.abs(x));
    let exponent = b.min(shift_right(b, b.add(bits, HALF), WIDE.fraction_bits), 255);
    b.select(b.less(bits, HALF + HALF / 2), 0, exponent)
}
