//! Conversions between `F32` and the narrower floats, whose bits are held zero-extended in an `I32`. Both fit a tile.

use super::{Builder, Format, Reg, Type, from_bits, shift_left, shift_right, to_bits, two_to};
use crate::tensor::ElementType;

const WIDE: Format = Format::F32;

/// The layout of a narrow float. As in IEEE 754, the highest exponent is for infinity and NaN.
fn format(element: ElementType) -> Format {
    match element {
        ElementType::F16 => Format { exponent_bits: 5, fraction_bits: 10 },
        ElementType::BF16 => Format { exponent_bits: 8, fraction_bits: 7 },
        _ => unreachable!("{element:?} is not a narrow float"),
    }
}

/// What turns a narrow exponent into a wide one, in the place of the wide one.
fn bias_difference(narrow: Format) -> i64 {
    (WIDE.bias() - narrow.bias()) << WIDE.fraction_bits
}

/// The `F32` with the same value.
pub fn widen(b: &Builder, from: ElementType, bits: Reg) -> Reg {
    let narrow = format(from);
    let extra_bits = WIDE.fraction_bits - narrow.fraction_bits;
    if narrow.exponent_bits == WIDE.exponent_bits {
        return from_bits(b, shift_left(b, bits, extra_bits));
    }
    let magnitude = b.and(bits, (1 << narrow.sign()) - 1);
    let normal = b.add(shift_left(b, magnitude, extra_bits), bias_difference(narrow));
    let wide = b.or(normal, b.and(b.less(narrow.infinity() - 1, magnitude), WIDE.infinity()));
    let subnormal = b.mul(b.convert(magnitude, Type::F32), narrow.least_normal() * narrow.epsilon());
    let wide = b.select(b.less(magnitude, 1 << narrow.fraction_bits), to_bits(b, subnormal), wide);
    from_bits(b, b.or(wide, shift_left(b, b.xor(bits, magnitude), WIDE.sign() - narrow.sign())))
}

/// The bits of the narrow float nearest to an `F32`, with ties to even. Too large a number gives infinity.
pub fn narrow(b: &Builder, to: ElementType, x: Reg) -> Reg {
    let narrow = format(to);
    let extra_bits = WIDE.fraction_bits - narrow.fraction_bits;
    let magnitude = b.abs(x);
    let bits = to_bits(b, magnitude);
    // Just under a half is added, and a full half to an odd number. A carry moves on into the exponent.
    let increment = b.add(b.and(shift_right(b, bits, extra_bits), 1), (1 << (extra_bits - 1)) - 1);
    let mut rounded = b.add(bits, increment);
    if narrow.exponent_bits == WIDE.exponent_bits {
        rounded = shift_right(b, rounded, extra_bits);
    } else {
        let normal = b.min(shift_right(b, b.sub(rounded, bias_difference(narrow)), extra_bits), narrow.infinity());
        // The last place of this number is the least narrow one, so adding it does the rounding.
        let shifter = b.value(Type::F32, narrow.least_normal() * two_to(extra_bits.into()));
        let subnormal = b.sub(to_bits(b, b.add(magnitude, shifter)), to_bits(b, shifter));
        rounded = b.select(b.less(magnitude, narrow.least_normal()), subnormal, normal);
    }
    let quiet_nan = narrow.infinity() | 1 << (narrow.fraction_bits - 1);
    let sign = shift_right(b, b.xor(to_bits(b, x), bits), WIDE.sign() - narrow.sign());
    b.or(b.select(b.not_equal(x, x), quiet_nan, rounded), sign)
}
