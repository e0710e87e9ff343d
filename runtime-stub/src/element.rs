//! The types of a tensor's elements.

use core::fmt;

macro_rules! element_types {
    ($($(#[$doc:meta])* $variant:ident = $code:literal, $name:literal, $size:literal;)*) => {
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

            /// The bytes that one element takes, which is also its alignment.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => $size,)*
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
    F32 = 1, "f32", 4;
    /// An unsigned 8-bit integer.
    U8 = 2, "u8", 1;
    /// A signed 8-bit integer.
    I8 = 3, "i8", 1;
    /// An unsigned 16-bit integer.
    U16 = 4, "u16", 2;
    /// A signed 16-bit integer.
    I16 = 5, "i16", 2;
    /// A signed 32-bit integer.
    I32 = 6, "i32", 4;
    /// A signed 64-bit integer.
    I64 = 7, "i64", 8;
    /// A byte that is 0 or 1.
    Bool = 9, "bool", 1;
    /// IEEE 754 half precision.
    F16 = 10, "f16", 2;
    /// IEEE 754 double precision.
    F64 = 11, "f64", 8;
    /// An unsigned 32-bit integer.
    U32 = 12, "u32", 4;
    /// An unsigned 64-bit integer.
    U64 = 13, "u64", 8;
    /// The upper half of an `f32`.
    BF16 = 16, "bf16", 2;
}

impl ElementType {
    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an integer type. `Bool` is not one.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// The bits that carry an element's value.
    pub const fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            _ => 8 * self.size() as u32,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
