//! The types of a tensor's elements.

use core::fmt;

macro_rules! element_types {
    ($($(#[$doc:meta])* $variant:ident = $code:literal, $name:literal, $bits:literal;)*) => {
        /// The type of a tensor's elements. The discriminants are ONNX's, and part of the stream format.
        ///
        /// Elements are little-endian. A type narrower than a byte takes a whole byte, in its low bits, with the
        /// other bits zero.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum ElementType {
            $($(#[$doc])* $variant = $code,)*
        }

        impl ElementType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The short name that messages and the graph's text form use, such as `f32`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The bits that carry an element's value.
            #[inline]
            pub const fn bits(self) -> u32 {
                match self {
                    $(Self::$variant => $bits,)*
                }
            }

            /// The type with this discriminant.
            pub const fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

element_types! {
    /// IEEE 754 single precision.
    F32 = 1, "f32", 32;
    /// An unsigned 8-bit integer.
    U8 = 2, "u8", 8;
    /// A signed 8-bit integer.
    I8 = 3, "i8", 8;
    /// An unsigned 16-bit integer.
    U16 = 4, "u16", 16;
    /// A signed 16-bit integer.
    I16 = 5, "i16", 16;
    /// A signed 32-bit integer.
    I32 = 6, "i32", 32;
    /// A signed 64-bit integer.
    I64 = 7, "i64", 64;
    /// A byte that is 0 or 1.
    Bool = 9, "bool", 1;
    /// IEEE 754 half precision.
    F16 = 10, "f16", 16;
    /// IEEE 754 double precision.
    F64 = 11, "f64", 64;
    /// An unsigned 32-bit integer.
    U32 = 12, "u32", 32;
    /// An unsigned 64-bit integer.
    U64 = 13, "u64", 64;
    /// The upper half of an `f32`.
    BF16 = 16, "bf16", 16;
    /// A float with 4 bits of exponent and 3 of fraction, up to 448. It has NaN but no infinity.
    F8E4M3FN = 17, "f8e4m3fn", 8;
    /// A float with 4 bits of exponent and 3 of fraction, up to 240. It has no infinity, and NaN in the place of -0.
    F8E4M3FNUZ = 18, "f8e4m3fnuz", 8;
    /// The upper half of an `f16`.
    F8E5M2 = 19, "f8e5m2", 8;
    /// A float with 5 bits of exponent and 2 of fraction. It has no infinity, and NaN in the place of -0.
    F8E5M2FNUZ = 20, "f8e5m2fnuz", 8;
    /// An unsigned 4-bit integer.
    U4 = 21, "u4", 4;
    /// A signed 4-bit integer.
    I4 = 22, "i4", 4;
    /// A float with 2 bits of exponent and 1 of fraction, up to 6. It is always finite.
    F4E2M1 = 23, "f4e2m1", 4;
    /// A power of two from 2^-127 to 2^127, or NaN.
    F8E8M0 = 24, "f8e8m0", 8;
    /// An unsigned 2-bit integer.
    U2 = 25, "u2", 2;
    /// A signed 2-bit integer.
    I2 = 26, "i2", 2;
    /// A float with 2 bits of exponent and 3 of fraction, up to 7.5. It is always finite.
    F6E2M3 = 27, "f6e2m3", 6;
    /// A float with 3 bits of exponent and 2 of fraction, up to 28. It is always finite.
    F6E3M2 = 28, "f6e3m2", 6;
}

impl ElementType {
    /// Whether this is a floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        !self.is_integer() && !matches!(self, Self::Bool)
    }

    /// Whether this is a signed integer type.
    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an integer type. `Bool` is not one.
    pub const fn is_integer(self) -> bool {
        self.is_signed() || matches!(self, Self::U2 | Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// The bytes that one element takes, which is also its alignment.
    #[inline]
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
