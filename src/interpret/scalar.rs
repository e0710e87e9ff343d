//! The meaning of each scalar operation.

use crate::graph::ScalarOp::{self, *};
use crate::tensor::{ElementType, Scalar};

/// Applies an operation of one operand. The caller casts the result to the node's type, which rounds or wraps it.
#[inline]
pub(super) fn unary(op: ScalarOp, element: ElementType, x: Scalar) -> Scalar {
    match x {
        _ if matches!(op, Cast(_)) => x,
        Scalar::Int(x) => Scalar::Int(match op {
            Neg => -x,
            Abs => x.abs(),
            Not if element == ElementType::Bool => 1 - x,
            Not => !x,
            _ => unreachable!("{op:?} is not a unary operation on integers"),
        }),
        Scalar::Float(x) => Scalar::Float(match op {
            Neg => -x,
            Abs => x.abs(),
            Sqrt => x.sqrt(),
            Floor => x.floor(),
            Ceil => x.ceil(),
            Round => x.round_ties_even(),
            Exp => libm::exp(x),
            Expm1 => libm::expm1(x),
            Log => libm::log(x),
            Log1p => libm::log1p(x),
            Tanh => libm::tanh(x),
            Sigmoid if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
            Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
            Erf => libm::erf(x),
            Sin => libm::sin(x),
            Cos => libm::cos(x),
            Atan => libm::atan(x),
            _ => unreachable!("{op:?} is not a unary operation on floats"),
        }),
    }
}

/// Applies an operation of two operands. The caller casts the result to the node's type.
#[inline]
pub(super) fn binary(op: ScalarOp, x: Scalar, y: Scalar) -> Scalar {
    match (x, y) {
        _ if op == Equal => (x == y).into(),
        _ if op == Less => (x < y).into(),
        _ if op == LessEqual => (x <= y).into(),
        (Scalar::Int(x), Scalar::Int(y)) => Scalar::Int(integer(op, x, y)),
        _ => Scalar::Float(float(op, x.to_f64(), y.to_f64())),
    }
}

/// The low 64 bits of the result are exact, however often it is fed back.
fn integer(op: ScalarOp, x: i128, y: i128) -> i128 {
    let shift = || if (0..64).contains(&y) { y } else { 64 };
    match op {
        Add => x.wrapping_add(y),
        Sub => x.wrapping_sub(y),
        Mul => x.wrapping_mul(y),
        MulFixed => (x * y + (1 << 30)) >> 31,
        Div => x.checked_div(y).unwrap_or(0),
        Rem => x.checked_rem(y).unwrap_or(0),
        Min => x.min(y),
        Max => x.max(y),
        Pow if y < 0 && x.abs() != 1 => 0,
        Pow => (0..64)
            .rev()
            .fold(1, |power: i128, bit| power.wrapping_mul(power).wrapping_mul(if y >> bit & 1 == 1 { x } else { 1 })),
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => x << shift(),
        Shr => x >> shift(),
        _ => unreachable!("{op:?} is not a binary operation on integers"),
    }
}

#[inline]
fn float(op: ScalarOp, x: f64, y: f64) -> f64 {
    match op {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Rem => x % y,
        Min | Max if x.is_nan() || y.is_nan() => f64::NAN,
        Min => x.min(y),
        Max => x.max(y),
        Pow => libm::pow(x, y),
        _ => unreachable!("{op:?} is not a binary operation on floats"),
    }
}
