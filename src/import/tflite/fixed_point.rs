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
    Rescaling { multipliers, trailing_axes: 0 }.apply(b, x, 0, Negatives::Exact)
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
        self.requantize_along(b, x, multipliers, b.rank(x).saturating_sub(1))
    }

    /// The same, with the multipliers along `axis`.
    pub fn requantize_along(&self, b: &Builder, x: Value, multipliers: &[Multiplier], axis: usize) -> Result<Value> {
        let rescaling = Rescaling { multipliers, trailing_axes: b.rank(x).saturating_sub(axis + 1) };
        let is_rectified = *self.range.start() >= self.zero_point.into();
        let negatives = if is_rectified { Negatives::Discarded } else { Negatives::Exact };
        self.saturate(b, rescaling.apply(b, x, self.zero_point, negatives)?)
    }

    /// The `f32` or `f64` values `steps`, rounded with ties away from zero, moved by the zero point and saturated.
    pub fn round(&self, b: &Builder, steps: Value) -> Result<Value> {
        // Adding a whole half would also carry the float just below a half.
        let half = if b.element(steps) == ElementType::F32 { 0.5f32.next_down().into() } else { 0.5f64.next_down() };
        let away = b.add(steps, b.select(b.less(steps, 0.0)?, -half, b.scalar(b.element(steps), half)?)?)?;
        let bound = |code: &i64| (code - i64::from(self.zero_point)).clamp(i32::MIN.into(), i32::MAX.into());
        let whole = b.clamp(b.cast(away, ElementType::I32)?, bound(self.range.start()), bound(self.range.end()))?;
        b.cast(b.add(whole, self.zero_point)?, self.element)
    }
}

/// Whether it matters which way a negative tie is rounded.
#[derive(PartialEq)]
enum Negatives {
    Exact,
    Discarded,
}

struct Rescaling<'a> {
    multipliers: &'a [Multiplier],
    /// How many axes follow the one that the multipliers run along.
    trailing_axes: usize,
}

impl Rescaling<'_> {
    /// `x` times the multipliers, plus `offset`.
    fn apply(&self, b: &Builder, x: Value, offset: i32, negatives: Negatives) -> Result<Value> {
        if b.element(x) == ElementType::I64 {
            return b.add(self.apply_wide(b, x)?, offset);
        }
        // A step that would change nothing in any channel is left out.
        let step = |op: ScalarOp, x: Value, identity: i32, operand: &dyn Fn(Multiplier) -> i32| {
            if self.multipliers.iter().all(|&m| operand(m) == identity) { Ok(x) } else { self.map(b, op, x, operand) }
        };
        let x = step(ScalarOp::Shl, x, 0, &|m| m.exponent.max(0))?;
        let mut x = self.map(b, ScalarOp::MulFixed, x, |m| m.fraction)?;
        let last_bit = |m: Multiplier| m.right_shift().min(1);
        if negatives == Negatives::Exact && self.multipliers.iter().any(|&m| last_bit(m) == 1) {
            let sign = b.map(ScalarOp::Shr, &[x.into(), 31.into()])?;
            x = b.add(x, step(ScalarOp::And, sign, -1, &|m| -last_bit(m))?)?;
        }
        // Half is added just before the last bit is shifted out, where it cannot overflow and the offset can join it.
        let x = step(ScalarOp::Shr, x, 0, &|m| m.right_shift() - last_bit(m))?;
        let x = step(ScalarOp::Add, x, 0, &|m| (offset << last_bit(m)) + last_bit(m))?;
        step(ScalarOp::Shr, x, 0, &last_bit)
    }

    /// The sums of 16-bit products are multiplied by only 15 bits of the fraction, and rounded once.
    fn apply_wide(&self, b: &Builder, x: Value) -> Result<Value> {
        ensure!(self.multipliers.iter().all(|m| m.exponent < 15), "its scales give a factor that is out of range");
        let x = self.map(b, ScalarOp::Mul, x, |m| ((i64::from(m.fraction) + (1 << 15)) >> 16).min(0x7fff))?;
        let x = self.map(b, ScalarOp::Add, x, |m| 1i64 << (14 - m.exponent))?;
        b.cast(self.map(b, ScalarOp::Shr, x, |m| i64::from(15 - m.exponent))?, ElementType::I32)
    }

    /// `op` of `x` and a number that each channel's multiplier gives.
    fn map<T: Element + PartialEq>(
        &self,
        b: &Builder,
        op: ScalarOp,
        x: Value,
        operand: impl Fn(Multiplier) -> T,
    ) -> Result<Value> {
        let mut numbers = per_channel(b, self.multipliers.iter().map(|&m| operand(m)))?;
        if b.rank(numbers) == 1 {
            numbers = b.reshape(numbers, [b.fixed_shape(numbers)?, vec![1; self.trailing_axes]].concat())?;
        }
        b.map(op, &[x.into(), numbers.into()])
    }
}

/// Any function of the integers `x`, of 8 or 16 bits, as a table whose entries are saturated to `element`.
pub(super) fn look_up(b: &Builder, x: Value, element: ElementType, function: impl Fn(i32) -> i32) -> Result<Value> {
    use ElementType::*;
    let from @ (I8 | U8 | I16) = b.element(x) else { bail!("it does not support {}", b.ty(x)) };
    let (first, last) = limits(from).into_inner();
    let (least, greatest) = limits(element).into_inner();
    let entry = |index: usize| i64::from(function(first as i32 + index as i32)).clamp(least, greatest).into();
    let table = Tensor::from_fn(TensorType::new(element, [(last - first + 1) as usize]), entry)?;
    b.gather(b.constant(table)?, &[b.cast(b.sub(b.cast(x, I32)?, first)?, I64)?])
}
