//! The weight of each input entry near a position.

use std::collections::HashMap;

use super::position::Scale;
use super::table;
use crate::graph::{Builder, ReduceOp, Resource, Result, ScalarOp, Value};
use crate::size::Size;
use crate::tensor::ElementType::{F64, I64};
use crate::tensor::{Scalar, Tensor};

/// What computing a weight spends of the budget.
const STEPS_PER_TAP: usize = 8;

/// An input entry and its weight.
pub(super) type Tap = (i64, f64);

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
    fn width(&self, b: &Builder, scale: Scale) -> Result<Size> {
        let [most, least] = scale.bounds().map(|scale| self.width_at(scale) as i64);
        if least >= most {
            return Ok(most.into());
        }
        let width = b.cast(b.unary(ScalarOp::Ceil, b.mul(self.reach(b, scale)?, 2.0)?)?, I64)?;
        b.define_size(b.clamp(width, least, most)?, least..=most)
    }

    /// For each of `positions`, a row of adjacent entries, and one of their `f64` weights, which sum to 1. An entry
    /// outside the input has the weight 0.
    pub(super) fn taps(&self, b: &Builder, positions: Value, scale: Scale, input: &Size) -> Result<[Value; 2]> {
        let reach = self.reach(b, scale)?;
        let last = b.cast(b.size_value(input - 1)?, F64)?;
        let position = b.unsqueeze(b.cast(positions, F64)?, 1)?;
        let position = b.clamp(position, b.unary(ScalarOp::Neg, reach)?, b.add(last, reach)?)?;
        let first = b.min(b.add(b.unary(ScalarOp::Floor, b.sub(position, reach)?)?, 1.0)?, last)?;
        let entries = b.add(first, b.cast(b.iota([self.width(b, scale)?], 0)?, F64)?)?;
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

    /// The same rows, one after another, where nothing is open. Away from the edges, positions a whole number apart have
    /// the same weights, so a long axis has few rows to compute.
    pub(super) fn listed(&self, b: &Builder, positions: &[f64], scale: Scale, input: &Size) -> Result<Vec<Tap>> {
        let width = self.width_at(scale.bounds()[0]);
        let interior = width as f64..input.room() as f64 - width as f64;
        let mut distinct = Vec::new();
        let mut rows = HashMap::new();
        let mut row_and_shift = |&position: &f64| {
            let shift = if interior.contains(&position) { position.floor() - interior.start } else { 0.0 };
            let row = rows.entry((position - shift).to_bits()).or_insert_with(|| {
                distinct.push(position - shift);
                distinct.len() - 1
            });
            (*row, shift as i64)
        };
        let shifted: Vec<_> = positions.iter().map(&mut row_and_shift).collect();
        b.budget.spend(Resource::Computing, distinct.len() * width * STEPS_PER_TAP)?;

        let mut taps: Vec<Tap> = Vec::new();
        for part in distinct.chunks(table::CHUNK.div_ceil(width)) {
            let [entries, weights] = table::folded(|b| self.taps(b, b.constant(Tensor::vector(part))?, scale, input))?;
            taps.extend(entries.scalars().map(Scalar::to_i64).zip(weights.scalars().map(Scalar::to_f64)));
        }
        let row = |(row, shift): (usize, i64)| {
            taps[row * width..][..width].iter().map(move |&(entry, weight)| (entry + shift, weight))
        };
        Ok(shifted.into_iter().flat_map(row).collect())
    }
}
