//! Functions of 16-bit integers, which the reference kernels follow along 512 straight segments.

use castnet_runtime_stub::Quantization;

use super::fixed_math::shr;
use crate::graph::{Builder, Result, Value};
use crate::tensor::ElementType::{I32, I64};
use crate::tensor::Tensor;

const SEGMENTS: i16 = 512;
/// The bits of a position within a segment.
const BITS: i32 = 7;

/// What the integers of a function stand for.
pub(super) struct Curve {
    /// The arguments at both ends of the range of `i16`.
    pub domain: [f32; 2],
    /// The integer that stands for the result 1.
    pub steps_per_unit: f32,
}

impl Curve {
    pub fn between(from: Quantization, to: Quantization) -> Self {
        let ends = |q: Quantization| [i16::MIN, i16::MAX].map(|code| q.scale * (i32::from(code) - q.zero_point) as f32);
        let [low, high] = ends(to);
        Self { domain: ends(from), steps_per_unit: 65536.0 / (high - low) }
    }

    /// `function` of `x`, which is saturated to 16 bits first. Both are `i32`.
    pub fn at(&self, b: &Builder, function: impl Fn(f32) -> f32, x: Value) -> Result<Value> {
        let knots = self.knots(function);
        let position = b.add(b.clamp(x, i16::MIN, i16::MAX)?, 1 << 15)?;
        let segment = b.cast(shr(b, position, BITS)?, I64)?;
        let entry = |table: &[i16]| b.cast(b.gather(b.constant(Tensor::vector(table))?, &[segment])?, I32);
        let slopes: Vec<i16> = knots.windows(2).map(|ends| ends[1].wrapping_sub(ends[0])).collect();
        let rise = b.mul(entry(&slopes)?, b.and(position, (1 << BITS) - 1)?)?;
        b.add(entry(&knots)?, shr(b, b.add(rise, 1 << (BITS - 1))?, BITS)?)
    }

    /// Each knot but the last moves by half of the error in the middle of its segment.
    fn knots(&self, function: impl Fn(f32) -> f32) -> Vec<i16> {
        let [start, end] = self.domain;
        let width = (end - start) / f32::from(SEGMENTS);
        let place = |index: i16| start + f32::from(index) * width;
        let steps = |x: f32| function(x) * self.steps_per_unit;
        let knot = |index: i16| {
            let value = steps(place(index)).round();
            let error = ((steps(place(index + 1)) + value) / 2.0).round() - steps(place(index) + width / 2.0).round();
            value - (error / 2.0).round()
        };
        (0..SEGMENTS).map(knot).chain([steps(end).round()]).map(|value| value as i16).collect()
    }
}
