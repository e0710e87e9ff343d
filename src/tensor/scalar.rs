//! One element of any type, and how it is stored.

use std::fmt;

use half::{bf16, f16};

use super::ElementType;
use super::narrow_float::{NarrowFloat, nearest_power_of_two, power_of_two};

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

/// A Rust type that tensors can hold. Memory safety rests on it, so no other crate can implement it.
pub trait Element: sealed::Sealed + Into<Scalar> {
    /// The element type that it stands for.
    const TYPE: ElementType;
}

/// The value of one element, in a type wide enough to hold any exactly.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Scalar {
    /// An integer, or a `bool` as 0 or 1.
    Int(i128),
    /// A floating-point number.
    Float(f64),
}

macro_rules! elements {
    ($($rust:ty => $element:ident as $kind:ident,)*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const TYPE: ElementType = ElementType::$element;
        }

        impl From<$rust> for Scalar {
            #[inline]
            fn from(value: $rust) -> Self {
                Self::$kind(value.into())
            }
        }
    )*};
}

elements! {
    bool => Bool as Int,
    i8 => I8 as Int,
    i16 => I16 as Int,
    i32 => I32 as Int,
    i64 => I64 as Int,
    u8 => U8 as Int,
    u16 => U16 as Int,
    u32 => U32 as Int,
    u64 => U64 as Int,
    f32 => F32 as Float,
    f64 => F64 as Float,
}

impl Scalar {
    /// The nearest `f64`.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value as an `i64`, rounded toward zero and saturated.
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Int(value) => value.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
            Self::Float(value) => value as i64,
        }
    }

    /// The least value of a type: minus infinity for a float.
    pub(crate) fn lowest(element: ElementType) -> Self {
        if element.is_float() { Self::Float(f64::NEG_INFINITY) } else { Self::Int(integer_range(element).0) }
    }

    /// The greatest value of a type: infinity for a float.
    pub(crate) fn highest(element: ElementType) -> Self {
        if element.is_float() { Self::Float(f64::INFINITY) } else { Self::Int(integer_range(element).1) }
    }

    /// Converts as [`ScalarOp::Cast`](crate::graph::ScalarOp::Cast) does.
    #[inline]
    pub(crate) fn cast(self, to: ElementType) -> Self {
        match (self, to) {
            (Self::Int(value), ElementType::F32) => Self::from(value as f32),
            (Self::Float(value), ElementType::F32) => Self::from(value as f32),
            (_, ElementType::F64) => Self::Float(self.to_f64()),
            (_, ElementType::Bool) => Self::from(self.to_f64() != 0.0),
            _ if to.is_float() => Self::from_bits(to, self.cast(ElementType::F32).to_bits(to)),
            (Self::Int(value), _) => Self::from_bits(to, value as u64),
            (Self::Float(value), _) => {
                let (lowest, highest) = integer_range(to);
                Self::Int((value as i128).clamp(lowest, highest))
            }
        }
    }

    /// The value that the low bits of `bits` encode.
    #[inline]
    pub(crate) fn from_bits(element: ElementType, bits: u64) -> Self {
        let unused = 64 - element.bits();
        match element {
            ElementType::F32 => Self::from(f32::from_bits(bits as u32)),
            ElementType::F64 => Self::from(f64::from_bits(bits)),
            ElementType::F16 => Self::Float(f16::from_bits(bits as u16).into()),
            ElementType::BF16 => Self::Float(bf16::from_bits(bits as u16).into()),
            ElementType::F8E8M0 => Self::Float(power_of_two(bits as u8)),
            _ if let Some(format) = NarrowFloat::of(element) => {
                Self::Float(format.decode((bits << unused >> unused) as i64))
            }
            _ if element.is_signed() => Self::from((bits << unused) as i64 >> unused),
            _ => Self::from(bits << unused >> unused),
        }
    }

    /// The encoding of a value that has been cast to `element`, with the unused bits zero.
    #[inline]
    pub(crate) fn to_bits(self, element: ElementType) -> u64 {
        match (self, element) {
            (Self::Int(value), _) => value as u64 & u64::MAX >> (64 - element.bits()),
            (Self::Float(value), ElementType::F32) => (value as f32).to_bits().into(),
            (Self::Float(value), ElementType::F16) => f16::from_f32(value as f32).to_bits().into(),
            (Self::Float(value), ElementType::BF16) => bf16::from_f32(value as f32).to_bits().into(),
            (Self::Float(value), ElementType::F8E8M0) => nearest_power_of_two(value).into(),
            (Self::Float(value), _) if let Some(format) = NarrowFloat::of(element) => format.encode(value) as u64,
            (Self::Float(value), _) => value.to_bits(),
        }
    }

    /// The element at `position` of an array in little-endian bytes.
    #[inline]
    pub(super) fn read(element: ElementType, bytes: &[u8], position: usize) -> Self {
        let bits = match element.size() {
            1 => bytes[position].into(),
            2 => u16::from_le_bytes(bytes.as_chunks().0[position]).into(),
            4 => u32::from_le_bytes(bytes.as_chunks().0[position]).into(),
            _ => u64::from_le_bytes(bytes.as_chunks().0[position]),
        };
        Self::from_bits(element, bits)
    }
}

/// Stores as many of the low bytes of `bits` as `element` has room for.
#[inline]
pub(super) fn write_bits(element: &mut [u8], bits: u64) {
    match element.len() {
        4 => element.copy_from_slice(&(bits as u32).to_le_bytes()),
        size => element.copy_from_slice(&bits.to_le_bytes()[..size]),
    }
}

fn integer_range(element: ElementType) -> (i128, i128) {
    let count = 1i128 << element.bits();
    if element.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn casts_wrap_integers_and_saturate_floats() {
        assert_eq!(Scalar::from(200).cast(ElementType::I8), Scalar::from(-56));
        assert_eq!(Scalar::from(-1).cast(ElementType::U64), Scalar::from(u64::MAX));
        assert_eq!(Scalar::from(200.7).cast(ElementType::I8), Scalar::from(127));
        assert_eq!(Scalar::from(-2.7).cast(ElementType::I32), Scalar::from(-2));
        assert_eq!(Scalar::from(f64::NAN).cast(ElementType::I64), Scalar::from(0));
        assert_eq!(Scalar::from(f64::NAN).cast(ElementType::Bool), Scalar::from(true));
        assert_eq!(Scalar::from(2049).cast(ElementType::F16), Scalar::from(2048.0));
    }

    #[test]
    fn an_integer_is_rounded_to_f32_once() {
        let just_above_a_tie = (1i64 << 60) + (1 << 36) + 1;
        assert_eq!(Scalar::from(just_above_a_tie).cast(ElementType::F32), Scalar::from(just_above_a_tie as f32));
    }
}
