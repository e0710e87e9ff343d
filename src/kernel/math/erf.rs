//! The error function.

use super::coefficients::{ERF_NEAR_ZERO_F64, ERF_TAIL_F64, ERF_TANGENT_F32};
use super::{Builder, Reg, Type, Unary, clamp, exp_of_negative, polynomial, times_sign};

/// From here on, the result rounds to 1 in either type.
const SATURATED: f64 = 6.0;

/// The error function, within 5 ULP for `F32` and 2 for `F64`, and always in `-1..=1`.
pub fn erf(b: &Builder, x: Reg) -> Reg {
    let x = clamp(b, x, -SATURATED, SATURATED);
    let square = b.mul(x, x);
    if x.ty == Type::F32 {
        // `t / √(1 + t²)` is odd, saturates exactly and damps the error of a large `t`, so one short polynomial serves
        // every argument.
        let t = b.mul(x, polynomial(b, square, ERF_TANGENT_F32));
        return b.div(t, b.unary(Unary::Sqrt, b.mul_add(t, t, 1.0)));
    }
    let magnitude = b.abs(x);
    let near_zero = b.mul_add(x, polynomial(b, square, ERF_NEAR_ZERO_F64), x);
    let ratio = b.div(b.sub(magnitude, 2.0), b.add(magnitude, 2.0));
    let complement = b.mul(exp_of_negative(b, b.sub(0.0, square)), polynomial(b, ratio, ERF_TAIL_F64));
    b.select(b.less(magnitude, 1.0), near_zero, times_sign(b, b.sub(1.0, complement), x))
}
