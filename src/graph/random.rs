//! Noise. Each number is a hash of a seed and of its own position.

use super::{Builder, Operand, Result, ScalarOp, Value};
use crate::size::Size;
use crate::tensor::ElementType;

impl Builder {
    /// Sets each element of `x` to 0 with probability `ratio`, and scales the rest to keep the mean. Returns that, and
    /// which elements were kept. The `i64` scalar `seed` decides which those are.
    pub fn dropout(&self, x: Value, ratio: impl Into<Operand>, seed: Value) -> Result<(Value, Value)> {
        let ratio = self.cast(self.operand(ratio.into(), ElementType::F32)?, ElementType::F32)?;
        let kept = self.less_equal(ratio, self.uniform_noise(&self.shape(x), seed)?)?;
        let wide = self.widen(x)?;
        // With a ratio of 1 the factor is not used, but an infinite one would make the gradient NaN.
        let share = self.select(self.less(ratio, 1)?, self.sub(1, ratio)?, 1)?;
        let factor = self.div(1, self.cast(share, self.element(wide))?)?;
        Ok((self.narrow(self.select(kept, self.mul(wide, factor)?, 0)?, self.element(x))?, kept))
    }

    /// A seed for the pass with this `i64` number, whose noise is unrelated to that of any other pass or of `seed`.
    pub(crate) fn seed_of_pass(&self, seed: Value, number: Value) -> Result<Value> {
        self.cast(self.draw(seed, number)?, ElementType::I64)
    }

    /// `f32` numbers from 0 to below 1.
    pub(crate) fn uniform_noise(&self, shape: &[Size], seed: Value) -> Result<Value> {
        let bits = self.draw(seed, self.iota([shape.iter().product()], 0)?)?;
        self.reshape(self.mul(self.leading(bits, 24)?, 0.5f64.powi(24))?, shape)
    }

    /// `f32` numbers of the standard normal distribution, by the Box-Muller transform. None is beyond 6.7.
    pub(crate) fn normal_noise(&self, shape: &[Size], seed: Value) -> Result<Value> {
        let bits = self.draw(seed, self.iota([shape.iter().product()], 0)?)?;
        // Half a step keeps the logarithm finite.
        let share = self.mul(self.add(self.leading(bits, 31)?, 0.5)?, 0.5f64.powi(31))?;
        let radius = self.unary(ScalarOp::Sqrt, self.max(self.mul(self.unary(ScalarOp::Log, share)?, -2)?, 0)?)?;
        let rest = self.map(ScalarOp::Shl, &[bits.into(), 32u64.into()])?;
        let angle = self.mul(self.leading(rest, 24)?, std::f64::consts::PI * 0.5f64.powi(24))?;
        self.reshape(self.mul(radius, self.unary(ScalarOp::Cos, angle)?)?, shape)
    }

    /// The first `count` of the 64 `bits`, as an `f32`.
    fn leading(&self, bits: Value, count: u64) -> Result<Value> {
        let leading = self.map(ScalarOp::Shr, &[bits.into(), (64 - count).into()])?;
        self.cast(self.cast(leading, ElementType::I32)?, ElementType::F32)
    }

    /// The `u64` numbers that SplitMix64 gives at these positions.
    fn draw(&self, seed: Value, positions: Value) -> Result<Value> {
        let shifted = |x: Value, bits: u64| self.map(ScalarOp::Shr, &[x.into(), bits.into()]);
        let stirred = |x: Value, bits: u64| self.map(ScalarOp::Xor, &[x.into(), shifted(x, bits)?.into()]);
        let mixed = |x: Value| {
            let x = self.mul(self.cast(x, ElementType::U64)?, 0x9e37_79b9_7f4a_7c15u64)?;
            stirred(
                self.mul(stirred(self.mul(stirred(x, 30)?, 0xbf58_476d_1ce4_e5b9u64)?, 27)?, 0x94d0_49bb_1331_11ebu64)?,
                31,
            )
        };
        mixed(self.add(positions, self.cast(mixed(seed)?, ElementType::I64)?)?)
    }
}
