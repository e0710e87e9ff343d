//! Elementary functions in the vector IR, for `F32` and `F64`.
//!
//! Generated code has no C library and no tables, so each function is a range reduction and a polynomial. All follow C
//! for infinities, NaN, signed zeros and subnormal numbers. On `F32`, all but [`remainder`] fit a tile.
//!
//! Errors are stated in units in the last place (ULP) of the result. They hold whether or not the target fuses
//! multiply-adds, and `tests/suite/math.rs` checks them. A clamp takes its bound as the first operand, so that NaN
//! passes through.

mod coefficients;
mod erf;
mod exponential;
mod extended;
mod logarithm;
mod power;
mod quadrant;
mod remainder;
mod storage;
mod trigonometry;

pub(super) use erf::erf;
pub(super) use exponential::{exp, exp_of_negative, expm1, sigmoid, tanh};
pub(super) use logarithm::{log, log1p};
pub(super) use power::pow;
pub(super) use remainder::remainder;
pub(super) use storage::{narrow, widen};
pub(super) use trigonometry::{atan, cos, sin};

use super::builder::Builder;
use super::ir::{Reg, Type, Unary};

/// The layout of a binary floating-point number.
#[derive(Clone, Copy)]
struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Format {
    const F32: Self = Self { exponent_bits: 8, fraction_bits: 23 };
    const F64: Self = Self { exponent_bits: 11, fraction_bits: 52 };

    fn of(x: Reg) -> Self {
        by_type(x, Self::F32, Self::F64)
    }

    fn bias(self) -> i64 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// The position of the sign bit.
    fn sign(self) -> u32 {
        self.exponent_bits + self.fraction_bits
    }

    /// The bits of infinity.
    fn infinity(self) -> i64 {
        ((1 << self.exponent_bits) - 1) << self.fraction_bits
    }

    /// The distance from 1 to the next number.
    fn epsilon(self) -> f64 {
        two_to(-i64::from(self.fraction_bits))
    }

    fn least_normal(self) -> f64 {
        two_to(1 - self.bias())
    }
}

fn two_to(exponent: i64) -> f64 {
    libm::ldexp(1.0, exponent as i32)
}

/// The choice that suits the type of the float `x`.
fn by_type<T>(x: Reg, for_f32: T, for_f64: T) -> T {
    if x.ty == Type::F32 { for_f32 } else { for_f64 }
}

/// Two parts whose sum is ln 2. The first is short enough that its product with any exponent is exact.
fn ln_2_parts(x: Reg) -> [f64; 2] {
    by_type(x, [0.693145751953125, 1.4286068203094173e-6], [0.6931471803691238, 1.9082149292705877e-10])
}

/// Horner's rule, which needs the fewest registers. The lowest power comes first.
fn polynomial(b: &Builder, x: Reg, coefficients: &[f64]) -> Reg {
    let terms = coefficients.iter().rev().map(|&coefficient| b.value(x.ty, coefficient));
    terms.reduce(|sum, term| b.mul_add(sum, x, term)).expect("a polynomial has a term")
}

/// `x + x³ P(x²)`
fn odd_polynomial(b: &Builder, x: Reg, coefficients: &[f64]) -> Reg {
    let square = b.mul(x, x);
    b.mul_add(b.mul(polynomial(b, square, coefficients), square), x, x)
}

fn clamp(b: &Builder, x: Reg, low: f64, high: f64) -> Reg {
    b.min(high, b.max(low, x))
}

/// `x`, negated if the sign bit of `sign` is set.
fn times_sign(b: &Builder, x: Reg, sign: Reg) -> Reg {
    b.xor(x, b.and(sign, -0.0))
}

fn to_bits(b: &Builder, x: Reg) -> Reg {
    b.bitcast(x, by_type(x, Type::I32, Type::I64))
}

fn from_bits(b: &Builder, bits: Reg) -> Reg {
    b.bitcast(bits, if bits.ty == Type::I32 { Type::F32 } else { Type::F64 })
}

fn shift_left(b: &Builder, x: Reg, count: u32) -> Reg {
    b.unary(Unary::ShiftLeft(count), x)
}

fn shift_right(b: &Builder, x: Reg, count: u32) -> Reg {
    b.unary(Unary::ShiftRight(count), x)
}

/// The power of two whose biased exponent is in the low bits of an integer. An exponent of 0 gives 0.
fn from_exponent(b: &Builder, biased: Reg) -> Reg {
    let format = if biased.ty == Type::I32 { Format::F32 } else { Format::F64 };
    from_bits(b, shift_left(b, biased, format.fraction_bits))
}
