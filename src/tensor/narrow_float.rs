//! The floats that are narrower than `f32`: their layouts, and the numbers that their bits stand for.

use super::ElementType;

/// A sign, an exponent and a fraction, with subnormal numbers at the least exponent.
#[derive(Clone, Copy)]
pub(crate) struct NarrowFloat {
    pub exponent_bits: u32,
    pub fraction_bits: u32,
    pub specials: Specials,
}

/// Which codes are not finite numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Specials {
    /// The highest exponent is for infinity and NaN.
    Ieee,
    /// The highest magnitude is NaN.
    HighestIsNan,
    /// What would be -0 is NaN, and the bias is greater by one.
    NegativeZeroIsNan,
    None,
}

impl NarrowFloat {
    /// The layout of `element`. `f8e8m0` has none, because it is only an exponent: see [`power_of_two`].
    pub fn of(element: ElementType) -> Option<Self> {
        let (exponent_bits, fraction_bits, specials) = match element {
            ElementType::F16 => (5, 10, Specials::Ieee),
            ElementType::BF16 => (8, 7, Specials::Ieee),
            ElementType::F8E4M3FN => (4, 3, Specials::HighestIsNan),
            ElementType::F8E4M3FNUZ => (4, 3, Specials::NegativeZeroIsNan),
            ElementType::F8E5M2 => (5, 2, Specials::Ieee),
            ElementType::F8E5M2FNUZ => (5, 2, Specials::NegativeZeroIsNan),
            ElementType::F6E2M3 => (2, 3, Specials::None),
            ElementType::F6E3M2 => (3, 2, Specials::None),
            ElementType::F4E2M1 => (2, 1, Specials::None),
            _ => return None,
        };
        Some(Self { exponent_bits, fraction_bits, specials })
    }

    pub fn bias(self) -> i64 {
        (1 << (self.exponent_bits - 1)) - i64::from(self.specials != Specials::NegativeZeroIsNan)
    }

    /// The position of the sign bit.
    pub fn sign(self) -> u32 {
        self.exponent_bits + self.fraction_bits
    }

    /// The greatest finite number.
    pub fn greatest(self) -> f64 {
        self.decode(self.greatest_code())
    }

    fn greatest_code(self) -> i64 {
        let reserved = match self.specials {
            Specials::Ieee => 1 << self.fraction_bits,
            Specials::HighestIsNan => 1,
            Specials::NegativeZeroIsNan | Specials::None => 0,
        };
        (1 << self.sign()) - 1 - reserved
    }

    /// What too large a number becomes: infinity, or without that NaN, or without that the greatest number.
    pub fn overflow_code(self) -> i64 {
        self.greatest_code() + i64::from(self.specials != Specials::None)
    }

    /// What NaN becomes: a quiet NaN, or without that the greatest number.
    pub fn nan_code(self) -> i64 {
        self.overflow_code() | i64::from(self.specials == Specials::Ieee) << (self.fraction_bits - 1)
    }

    pub(super) fn decode(self, code: i64) -> f64 {
        let magnitude = code & ((1 << self.sign()) - 1);
        let value = match self.specials {
            Specials::Ieee if magnitude == self.overflow_code() => f64::INFINITY,
            Specials::NegativeZeroIsNan if code == self.nan_code() => f64::NAN,
            _ if magnitude > self.greatest_code() => f64::NAN,
            _ => {
                let exponent = (magnitude >> self.fraction_bits).max(1);
                (magnitude - ((exponent - 1) << self.fraction_bits)) as f64 * self.last_place(exponent)
            }
        };
        if code == magnitude { value } else { -value }
    }

    /// The code of the nearest number, with ties to even.
    pub(super) fn encode(self, x: f64) -> i64 {
        let magnitude = if x.is_nan() {
            self.nan_code()
        } else {
            let size = x.abs().min(2.0 * self.greatest());
            let exponent = (i64::from(libm::ilogb(size)) + self.bias()).max(1);
            let places = (size / self.last_place(exponent)).round_ties_even() as i64;
            (((exponent - 1) << self.fraction_bits) + places).min(self.overflow_code())
        };
        let has_sign = match self.specials {
            Specials::NegativeZeroIsNan => magnitude != 0,
            Specials::None => !x.is_nan(),
            Specials::Ieee | Specials::HighestIsNan => true,
        };
        magnitude | i64::from(has_sign && x.is_sign_negative()) << self.sign()
    }

    /// The distance between neighboring numbers of this biased exponent.
    fn last_place(self, exponent: i64) -> f64 {
        libm::ldexp(1.0, (exponent - self.bias()) as i32 - self.fraction_bits as i32)
    }
}

/// The number that an `f8e8m0` stands for.
pub(crate) fn power_of_two(code: u8) -> f64 {
    if code == u8::MAX { f64::NAN } else { libm::ldexp(1.0, i32::from(code) - 127) }
}

/// The `f8e8m0` nearest to the magnitude of `x`, with ties upward. Too large a number gives NaN.
pub(super) fn nearest_power_of_two(x: f64) -> u8 {
    if !x.is_finite() {
        return u8::MAX;
    }
    let (fraction, exponent) = libm::frexp(x.abs().max(power_of_two(0)));
    (exponent + 127 - i32::from(fraction < 0.75)).min(255) as u8
}
