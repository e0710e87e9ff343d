//! Numbers as integers of the same order, by which trees and tables compare them. That needs no floating point in a
//! microcontroller, makes every kind of comparison one, and lets a NaN go to either side.

use crate::import::onnx::operators::prelude::*;
use crate::tensor::ElementType::{F32, F64, I32, I64};
use crate::tensor::Scalar;

/// Where a NaN lies among the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Nan {
    Greatest,
    Least,
}

/// The keys of `x`, which is `f32`, `f64` or integers. Both zeros have one key.
pub(super) fn keys(b: &Builder, x: Value, nan: Nan) -> Result<Value> {
    let float = b.element(x);
    let integer = match float {
        F32 => I32,
        F64 => I64,
        _ => return b.cast(x, I64),
    };
    let bits = b.unary(ScalarOp::Bitcast(integer), x)?;
    let magnitude = b.and(bits, Scalar::highest(integer))?;
    let key = b.select(b.less(bits, 0)?, b.unary(ScalarOp::Neg, magnitude)?, magnitude)?;
    let extreme = if nan == Nan::Greatest { Scalar::highest(integer) } else { Scalar::lowest(integer) };
    b.select(b.less(key_at_most(f64::INFINITY, float), magnitude)?, extreme, key)
}

/// The key of the greatest number of the type `float` that is at most `limit`, which is no NaN.
pub(super) fn key_at_most(limit: f64, float: ElementType) -> i64 {
    let (nearest, magnitude) = match float {
        F32 => (f64::from(limit as f32), i64::from((limit as f32).abs().to_bits())),
        _ => (limit, limit.abs().to_bits() as i64),
    };
    (if limit < 0.0 { -magnitude } else { magnitude }) - i64::from(nearest > limit)
}

/// The key of the greatest such number that is less than `limit`.
pub(super) fn key_below(limit: f64, float: ElementType) -> i64 {
    -key_at_most(-limit, float) - 1
}

/// What [`keys`] gives for a number of this type, with NaN as the greatest.
pub(super) fn key(number: Scalar, element: ElementType) -> i64 {
    match element {
        F32 if number.to_f64().is_nan() => i32::MAX.into(),
        F64 if number.to_f64().is_nan() => i64::MAX,
        F32 | F64 => key_at_most(number.to_f64(), element),
        _ => number.to_i64(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_compare_as_the_numbers_do() {
        let sizes =
            [0.0, 1e-320, 1e-46, 1.4e-45, 0.1, f64::from(0.1f32), 1.0, f64::from(f32::MAX), 1e39, f64::INFINITY];
        let limits = sizes.map(|size| [size, -size]).concat();
        for float in [F32, F64] {
            for x in limits.iter().map(|&x| Scalar::from(x).cast(float)) {
                for &limit in &limits {
                    assert_eq!(key(x, float) <= key_at_most(limit, float), x.to_f64() <= limit, "{x} <= {limit}");
                    assert_eq!(key(x, float) <= key_below(limit, float), x.to_f64() < limit, "{x} < {limit}");
                }
            }
        }
    }
}
