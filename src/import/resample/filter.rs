//! The weight of each input entry near a position.

use super::position::Scale;
use crate::graph::{Builder, ReduceOp, Result, ScalarOp, Value};
use crate::size::Size;
use crate::tensor::ElementType::{F64, I64};

#[derive(Clone, Copy)]
pub(in crate::import) struct Filter {
    pub curve: Curve,
    /// Whether the curve widens when shrinking, so that every input entry counts.
    pub antialias: bool,
    /// Whether taps outside the input are left out. Otherwise they read its edge.
    pub exclude_outside: bool,
}

/// A tap's weight, as a function of its distance.
#[derive(Clone, Copy)]
pub(in crate::import) enum Curve {
    Linear,
    /// Keys' cubic, with this slope at distance 1.
    Cubic(f64),
}

impl Curve {
    /// The distance from which the weight is zero.
    fn radius(self) -> f64 {
        match self {
            Self::Linear => 1.0,
            Self::Cubic(_) => 2.0,
        }
    }

    /// The weights at distances within the radius.
    fn weights(self, b: &Builder, distance: Value) -> Result<Value> {
        let Self::Cubic(a) = self else { return b.sub(1.0, distance) };
        let [to_one, to_two] = [b.sub(distance, 1.0)?, b.sub(distance, 2.0)?];
        let near = b.mul(to_one, b.sub(b.mul(b.sub(b.mul(a + 2.0, distance)?, 1.0)?, distance)?, 1.0)?)?;
        b.select(b.less(distance, 1.0)?, near, b.mul(b.mul(a, to_one)?, b.mul(to_two, to_two)?)?)
    }
}

impl Filter {
    /// How far the curve reaches, in input entries, as an `f64` scalar.
    fn reach(&self, b: &Builder, scale: Scale) -> Result<Value> {
        let radius = b.scalar(F64, self.curve.radius())?;
        if self.antialias { b.div(radius, b.min(b.cast(scale.value(b)?, F64)?, 1.0)?) } else { Ok(radius) }
    }

    /// The most entries that the curve covers at a scale.
    pub(super) fn width_at(&self, scale: f32) -> usize {
        (2.0 * self.curve.radius() / if self.antialias { f64::from(scale).min(1.0) } else { 1.0 }).ceil() as usize
    }

    /// The same in each run.
    pub(super) fn width(&self, b: &Builder, scale: Scale) -> Result<Size> {
        let [most, least] = scale.bounds().map(|scale| self.width_at(scale) as i64);
        if least >= most {
            return Ok(most.into());
        }
        let width = b.cast(b.unary(ScalarOp::Ceil, b.mul(self.reach(b, scale)?, 2.0)?)?, I64)?;
        b.define_size(b.clamp(width, least, most)?, least..=most)
    }

    /// For each of `positions`, a row of `width` adjacent entries, and one of their `f64` weights, which sum to 1. An entry
    /// outside the input has the weight 0.
    pub(super) fn taps(
        &self,
        b: &Builder,
        positions: Value,
        scale: Scale,
        input: &Size,
        width: &Size,
    ) -> Result<[Value; 2]> {
        let reach = self.reach(b, scale)?;
        let last = b.cast(b.size_value(input - 1)?, F64)?;
        let position = b.unsqueeze(b.cast(positions, F64)?, 1)?;
        let position = b.clamp(position, b.unary(ScalarOp::Neg, reach)?, b.add(last, reach)?)?;
        let first = b.min(b.add(b.unary(ScalarOp::Floor, b.sub(position, reach)?)?, 1.0)?, last)?;
        let entries = b.add(first, b.cast(b.iota([width.clone()], 0)?, F64)?)?;
        let distance = b.unary(ScalarOp::Abs, b.sub(entries, position)?)?;
        let weights = self.curve.weights(b, b.mul(b.div(distance, reach)?, self.curve.radius())?)?;
        let mut weights = b.select(b.less(distance, reach)?, weights, 0.0)?;

        let sum = |x| b.reduce_keeping(ReduceOp::Sum, x, &[1]);
        let [is_before, is_after] = [b.less(entries, 0.0)?, b.less(last, entries)?];
        if !self.exclude_outside {
            for (is_beyond, edge) in [(is_before, b.scalar(F64, 0.0)?), (is_after, last)] {
                let beyond = sum(b.select(is_beyond, weights, 0.0)?)?;
                weights = b.add(weights, b.select(b.equal(entries, edge)?, beyond, 0.0)?)?;
            }
        }
        let weights = b.select(b.or(is_before, is_after)?, 0.0, weights)?;
        let total = sum(weights)?;
        let is_nearest = b.equal(entries, b.clamp(b.unary(ScalarOp::Floor, position)?, 0.0, last)?)?;
        let weights = b.select(b.equal(total, 0.0)?, b.cast(is_nearest, F64)?, b.div(weights, total)?)?;
        Ok([b.cast(entries, I64)?, weights])
    }
}
