//! The integer arithmetic of TFLite's reference kernels, which round twice: after a multiplication by a fraction of 31
//! bits, with ties upward, and after a shift, with ties away from zero.

use std::ops::RangeInclusive;

use super::bail;
use crate::graph::{Builder, Result, ScalarOp, Value, ensure};
use crate::tensor::{Element, ElementType, Scalar, Tensor, TensorType};

/// The real number `fraction * 2^(exponent - 31)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Multiplier {
    /// At least `2^30` in magnitude, or 0.
    pub fraction: i32,
    /// From -31 to 30.
    pub exponent: i32,
}

impl Multiplier {
    /// The nearest to `real`, or 0 if that is below `2^-32`.
    pub fn new(real: f64) -> Result<Self> {
        ensure!(real.abs() < f64::from((1 << 30) - 1), "its scales give the factor {real}, which is out of range");
        let (fraction, exponent) = libm::frexp(real);
        let (fraction, exponent) = match (fraction * f64::from(1u32 << 31)).round() as i64 {
            0x8000_0000 => (1 << 30, exponent + 1),
            fraction => (fraction as i32, exponent),
        };
        Ok(if exponent < -31 { Self { fraction: 0, exponent: 0 } } else { Self { fraction, exponent } })
    }

    /// What [`rescale`] makes of one `i32`.
    pub fn apply(self, x: i32) -> i32 {
        shift_right_rounded(mul_fixed(x << self.exponent.max(0), self.fraction), self.right_shift())
    }

    fn right_shift(self) -> i32 {
        (-self.exponent).max(0)
    }
}

/// [`ScalarOp::MulFixed`] on numbers, saturated.
pub(super) fn mul_fixed(x: i32, y: i32) -> i32 {
    i32::try_from((i64::from(x) * i64::from(y) + (1 << 30)) >> 31).unwrap_or(i32::MAX)
}

/// `x / 2^count` for a count from 0 to 62, with ties away from zero.
pub(super) fn shift_right_rounded(x: i32, count: i32) -> i32 {
    if count == 0 { x } else { ((i64::from(x) + (1 << (count - 1)) - i64::from(x < 0)) >> count) as i32 }
}

/// The values of an integer type.
pub(super) fn limits(element: ElementType) -> RangeInclusive<i64> {
    Scalar::lowest(element).to_i64()..=Scalar::highest(element).to_i64()
}

/// A vector of `numbers`, or a scalar if they are all the same.
pub(super) fn per_channel<T: Element + PartialEq>(b: &Builder, numbers: impl Iterator<Item = T>) -> Result<Value> {
    let numbers: Vec<T> = numbers.collect();
    let is_uniform = !numbers.is_empty() && numbers.iter().all(|number| *number == numbers[0]);
    b.constant(if is_uniform { Tensor::new([], &numbers[..1])? } else { Tensor::vector(&numbers) })
}

/// `x` times one multiplier, or times one for each entry of its last axis, as `i32`. `x` is `i32` or `i64`.
pub(super) fn rescale(b: &Builder, x: Value, multipliers: &[Multiplier]) -> Result<Value> {
    rescale_and_add(b, x, multipliers, 0, Negatives::Exact)
}

/// The integers of a quantized result.
#[derive(Clone, Debug)]
pub(super) struct Codes {
    pub element: ElementType,
    pub zero_point: i32,
    /// The type's limits, or those of an activation. It is not empty.
    pub range: RangeInclusive<i64>,
}

impl Codes {
    /// The `i32` values `x`, clamped and narrowed.
    pub fn saturate(&self, b: &Builder, x: Value) -> Result<Value> {
        b.cast(b.clamp(x, *self.range.start(), *self.range.end())?, self.element)
    }

    /// `x` [rescaled](rescale), moved by the zero point and saturated.
    pub fn requantize(&self, b: &Builder, x: Value, multipliers: &[Multiplier]) -> Result<Value> {
        let is_rectified = *self.range.start() >= self.zero_point.into();
        let negatives = if is_rectified { Negatives::Discarded } else { Negatives::Exact };
        self.saturate(b, rescale_and_add(b, x, multipliers, self.zero_point, negatives)?)
    }
}

/// Whether it matters which way a negative tie is rounded.
#[derive(PartialEq)]
enum Negatives {
    Exact,
    Discarded,
}

fn rescale_and_add(
    b: &Builder,
    x: Value,
    multipliers: &[Multiplier],
    offset: i32,
    negatives: Negatives,
) -> Result<Value> {
    if b.element(x) == ElementType::I64 {
        return b.add(rescale_wide(b, x, multipliers)?, offset);
    }
    // A step that would change nothing in any channel is left out.
    let step = |op: ScalarOp, x: Value, identity: i32, operand: &dyn Fn(Multiplier) -> i32| {
        if multipliers.iter().all(|&m| operand(m) == identity) {
            return Ok(x);
        }
        b.map(op, &[x.into(), per_channel(b, multipliers.iter().map(|&m| operand(m)))?.into()])
    };
    let x = step(ScalarOp::Shl, x, 0, &|m| m.exponent.max(0))?;
    let mut x =
        b.map(ScalarOp::MulFixed, &[x.into(), per_channel(b, multipliers.iter().map(|m| m.fraction))?.into()])?;
    let last_bit = |m: Multiplier| m.right_shift().min(1);
    if negatives == Negatives::Exact && multipliers.iter().any(|&m| last_bit(m) == 1) {
        let sign = b.map(ScalarOp::Shr, &[x.into(), 31.into()])?;
        x = b.add(x, step(ScalarOp::And, sign, -1, &|m| -last_bit(m))?)?;
    }
    // Half is added just before the last bit is shifted out, where it cannot overflow and the offset can join it.
    let x = step(ScalarOp::Shr, x, 0, &|m| m.right_shift() - last_bit(m))?;
    let x = step(ScalarOp::Add, x, 0, &|m| (offset << last_bit(m)) + last_bit(m))?;
    step(ScalarOp::Shr, x, 0, &last_bit)
}

/// The sums of 16-bit products are multiplied by only 15 bits of the fraction, and rounded once.
fn rescale_wide(b: &Builder, x: Value, multipliers: &[Multiplier]) -> Result<Value> {
    ensure!(multipliers.iter().all(|m| m.exponent < 15), "its scales give a factor that is out of range");
    let each = |number: fn(&Multiplier) -> i64| per_channel(b, multipliers.iter().map(number));
    let product = b.mul(x, each(|m| ((i64::from(m.fraction) + (1 << 15)) >> 16).min(0x7fff))?)?;
    let rounded = b.add(product, each(|m| 1 << (14 - m.exponent))?)?;
    b.cast(b.map(ScalarOp::Shr, &[rounded.into(), each(|m| (15 - m.exponent).into())?.into()])?, ElementType::I32)
}

/// Any function of the integers `x`, of 8 or 16 bits, as a table whose entries are saturated to `element`.
pub(super) fn look_up(b: &Builder, x: Value, element: ElementType, function: impl Fn(i32) -> i32) -> Result<Value> {
    use ElementType::*;
    let from @ (I8 | U8 | I16) = b.element(x) else { bail!("it does not support {}", b.ty(x)) };
    let ((first, last), (least, greatest)) = (limits(from).into_inner(), limits(element).into_inner());
    let entry = |index: usize| i64::from(function(first as i32 + index as i32)).clamp(least, greatest).into();
    let table = Tensor::from_fn(TensorType::new(element, [(last - first + 1) as usize]), entry)?;
    b.gather(b.constant(table)?, &[b.cast(b.sub(b.cast(x, I32)?, first)?, I64)?])
}
