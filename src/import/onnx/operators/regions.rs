//! Operators that pool a box of an image into a grid of bins.
//!
//! The number of samples in a bin depends on the box, which is data. So one loop visits the boxes, and another inside
//! it takes one sample of every bin in each pass.

use castnet_runtime_stub::abi::Status;

use super::prelude::*;
use super::sampling::{FAR, Interpolation, Outside, Sampler, entry};
use crate::graph::Iteration;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("MaxRoiPool", 1, max_roi_pool),
    Operator::new("RoiAlign", 10, roi_align).limits("A box that needs over 4096 samples along a bin stops the run"),
];

/// The most samples along one side of a bin of RoiAlign. It keeps a wild box from running for ever.
const MAX_SAMPLES: usize = 4096;

fn roi_align(b: &Builder, n: &Node) -> Result<Value> {
    let bins = [n.attribute_or("output_height", 1usize)?, n.attribute_or("output_width", 1)?];
    let scale = n.attribute_or("spatial_scale", 1.0f32)?;
    let ratio = n.attribute_or("sampling_ratio", 0i64)?;
    ensure!(ratio <= MAX_SAMPLES as i64, Limit, "sampling_ratio is {ratio}, but must be at most {MAX_SAMPLES}");
    let op = n.choice("mode", &[("avg", ReduceOp::Sum), ("max", ReduceOp::Max)])?;
    let shifts = [("half_pixel", true), ("output_half_pixel", false)];
    // Before opset 16 there was no shift, and no attribute.
    let is_shifted = n.opset >= 16 && n.choice("coordinate_transformation_mode", &shifts)?;
    widened(b, n.input(0)?, |x| {
        let boxes = b.widen(n.input(1)?)?;
        let images = n.input(2)?;
        let regions = Regions::new(b, x, boxes, 4, bins)?;
        let images =
            b.conform(images, &b.shape(boxes)[..1], || format!("{} is not one index for each box", b.ty(images)))?;
        let corners = b.sub(b.mul(boxes, scale)?, if is_shifted { 0.5 } else { 0.0 })?;
        let sampler = Sampler::new(b, x, Interpolation::Linear, Outside::Zeros)?;
        regions.each(corners, images, |image, sides| {
            // The start of each bin, the distance between its samples, and their number.
            let divide = |axis: usize| -> Result<[Value; 3]> {
                let [start, end] = sides[axis];
                let length = if is_shifted { b.sub(end, start)? } else { b.max(b.sub(end, start)?, 1.0)? };
                let bin = b.div(length, bins[axis] as f64)?;
                let count = match ratio {
                    1.. => b.scalar(b.element(bin), ratio)?,
                    _ => b.max(b.unary(ScalarOp::Ceil, bin)?, 0.0)?,
                };
                let count = b.check(b.less_equal(count, MAX_SAMPLES as f64)?, Status::InvalidValue, count)?;
                Ok([b.add(start, b.mul(regions.bin_numbers(axis)?, bin)?)?, b.div(bin, count)?, count])
            };
            let axes = [divide(0)?, divide(1)?];
            let counts = axes.map(|[.., count]| count);
            let pooled = regions.pool(op, counts, (MAX_SAMPLES * MAX_SAMPLES).into(), |steps| {
                let position = |axis: usize| {
                    let [starts, spacing, _] = axes[axis];
                    let extent = &regions.space[axis];
                    let at = b.add(starts, b.mul(b.add(steps[axis], 0.5)?, spacing)?)?;
                    // The edge continues for one entry, and beyond that are zeros.
                    let is_outside = b.or(b.less(at, -1.0)?, b.less(extent, at)?)?;
                    b.select(is_outside, -FAR, b.clamp(at, 0.0, extent - 1)?)
                };
                sampler.combine(op.scalar_op(), image, &[position(0)?, position(1)?])
            })?;
            if op == ReduceOp::Max { Ok(pooled) } else { b.div(pooled, b.max(b.mul(counts[0], counts[1])?, 1.0)?) }
        })
    })
}

fn max_roi_pool(b: &Builder, n: &Node) -> Result<Value> {
    let Ok(bins) = n.attribute::<Vec<usize>>("pooled_shape")?.try_into() else { bail!("pooled_shape must be a pair") };
    let scale = n.attribute_or("spatial_scale", 1.0f32)?;
    widened(b, n.input(0)?, |x| {
        let boxes = b.widen(n.input(1)?)?;
        let regions = Regions::new(b, x, boxes, 5, bins)?;
        let images = b.cast(entry(b, boxes, 1, 0)?, ElementType::I64)?;
        let scaled = b.mul(b.slice(boxes, 1, 1..5)?, scale)?;
        let away_from_zero = b.select(b.less(scaled, 0.0)?, b.sub(scaled, 0.5)?, b.add(scaled, 0.5)?)?;
        let corners = b.cast(b.cast(away_from_zero, ElementType::I64)?, b.element(boxes))?;
        let sampler = Sampler::new(b, x, Interpolation::Nearest, Outside::Zeros)?;
        regions.each(corners, images, |image, sides| {
            // The start and the end of each bin, and the greatest length of any.
            let divide = |axis: usize| -> Result<[Value; 3]> {
                let [first, last] = sides[axis];
                let numbers = regions.bin_numbers(axis)?;
                let bin = b.div(b.max(b.add(b.sub(last, first)?, 1.0)?, 1.0)?, bins[axis] as f64)?;
                let bound = |rounding, numbers| {
                    b.clamp(b.add(first, b.unary(rounding, b.mul(numbers, bin)?)?)?, 0.0, &regions.space[axis])
                };
                let starts = bound(ScalarOp::Floor, numbers)?;
                let ends = bound(ScalarOp::Ceil, b.add(numbers, 1.0)?)?;
                Ok([starts, ends, b.reduce(ReduceOp::Max, b.sub(ends, starts)?, &[0, 1])?])
            };
            let axes = [divide(0)?, divide(1)?];
            regions.pool(ReduceOp::Max, axes.map(|[.., count]| count), regions.space.iter().product(), |steps| {
                // A shorter bin repeats its last entry, and an empty one reads a zero.
                let position = |axis: usize| {
                    let [starts, ends, _] = axes[axis];
                    b.select(b.less(starts, ends)?, b.min(b.add(starts, steps[axis])?, b.sub(ends, 1.0)?)?, -FAR)
                };
                sampler.sample(image, &[position(0)?, position(1)?])
            })
        })
    })
}

struct Regions<'b> {
    b: &'b Builder,
    batch: Size,
    space: [Size; 2],
    /// The type of one box's result: `[rows, columns, c]`.
    pooled: ValueType,
}

impl<'b> Regions<'b> {
    /// `boxes` must have `fields` numbers for each box.
    fn new(b: &'b Builder, x: Value, boxes: Value, fields: usize, bins: [usize; 2]) -> Result<Self> {
        let Ok([batch, channels, height, width]) = <[Size; 4]>::try_from(b.shape(x).to_vec()) else {
            bail!("{} must have four axes", b.ty(x))
        };
        let fits = b.rank(boxes) == 2 && b.fixed(&b.shape(boxes)[1])? == fields && b.element(boxes).is_float();
        ensure!(fits, "the boxes are {}, but must be rows of {fields} floats", b.ty(boxes));
        ensure!(!bins.contains(&0), "its output cannot have {bins:?} bins");
        let pooled = ValueType::new(b.element(x), [bins[0].into(), bins[1].into(), channels]);
        Ok(Self { b, batch, space: [height, width], pooled })
    }

    /// 0, 1, 2, ... along `axis` of the bins.
    fn bin_numbers(&self, axis: usize) -> Result<Value> {
        let mut shape = Shape::from(&[1, 1]);
        shape[axis] = self.pooled.shape[axis].clone();
        self.b.cast(self.b.iota(&shape, axis)?, self.pooled.element)
    }

    /// `[box, c, rows, columns]`. `corners` has the row `[left, top, right, bottom]` for each box. `pool` gets a box's
    /// image, and its two sides along each axis.
    fn each(
        &self,
        corners: Value,
        images: Value,
        pool: impl FnOnce(Value, [[Value; 2]; 2]) -> Result<Value>,
    ) -> Result<Value> {
        let b = self.b;
        let count = self.b.extent(corners, 0)?;
        let ty = ValueType::new(self.pooled.element, [std::slice::from_ref(&count), &self.pooled.shape[..]].concat());
        let zeros = b.full(&ty, 0)?;
        if ty.is_empty() {
            return b.move_axis(zeros, 3, 1);
        }
        let images = b.checked_index(images, &self.batch)?;
        let proceed = b.scalar(ElementType::Bool, true)?;
        let results = b.repeat(count, proceed, &[], |number, _| -> Result<_> {
            let row = b.take(corners, 0, number)?;
            let side = |field| entry(b, row, 0, field);
            let pooled = pool(b.take(images, 0, number)?, [[side(1)?, side(3)?], [side(0)?, side(2)?]])?;
            Ok(Iteration { proceed, carried: Vec::new(), stacked: vec![pooled] })
        })?;
        b.move_axis(results[0], 3, 1)
    }

    /// Combines `sample` over a grid of `counts` steps, which are at most `limit` in all. With none it gives zeros.
    fn pool(
        &self,
        op: ReduceOp,
        counts: [Value; 2],
        limit: Size,
        sample: impl FnOnce([Value; 2]) -> Result<Value>,
    ) -> Result<Value> {
        let b = self.b;
        let element = self.pooled.element;
        let columns = b.cast(counts[1], ElementType::I64)?;
        let total = b.mul(b.cast(counts[0], ElementType::I64)?, columns)?;
        let any = b.less(0, total)?;
        let initial = b.select(any, b.full(&self.pooled, op.identity(element))?, 0)?;
        let results = b.repeat(limit, any, &[initial], |pass, carried| -> Result<_> {
            let row = b.div(pass, columns)?;
            let column = b.map(ScalarOp::Rem, &[pass.into(), columns.into()])?;
            let samples = sample([b.cast(row, element)?, b.cast(column, element)?])?;
            let carried = vec![b.map(op.scalar_op(), &[carried[0].into(), samples.into()])?];
            Ok(Iteration { proceed: b.less(b.add(pass, 1)?, total)?, carried, stacked: Vec::new() })
        })?;
        Ok(results[0])
    }
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    fn aligned(boxes: &[f32], images: &[i64]) -> TestModel {
        let model = TestModel::new(16).input("x", counting(&[1, 1, 4, 4]));
        let model = model.input("boxes", floats(&[images.len(), 4], boxes));
        model.input("images", tensor(&[images.len()], images)).node("RoiAlign", &["x", "boxes", "images"], &["y"])
    }

    #[test]
    fn each_box_has_its_own_number_of_samples() {
        let boxes = [0.0, 0.0, 4.0, 4.0, 1.0, 2.0, 2.0, 3.0, 2.0, 2.0, 2.0, 2.0];
        assert_eq!(aligned(&boxes, &[0; 3]).value("y"), floats(&[3, 1, 1, 1], &[7.5, 9.0, 0.0]));
        assert_eq!(aligned(&[], &[]).value("y"), floats(&[0, 1, 1, 1], &[]));
    }

    #[test]
    fn a_wild_box_stops_the_run() {
        aligned(&[0.0, 0.0, 1e9, 1e9], &[0]).refuses("y", "not allowed");
        aligned(&[0.0, 0.0, 1.0, 1.0], &[1]).refuses("y", "out of range");
    }

    #[test]
    fn a_bin_outside_the_image_is_zero() {
        let model = TestModel::new(17).input("x", floats(&[1, 1, 1, 3], &[-3.0, -1.0, -2.0]));
        let model = model.input("boxes", floats(&[1, 5], &[0.0, 0.0, 0.0, 5.0, 0.0]));
        let y = model.node("MaxRoiPool", &["x", "boxes"], &["y"]).with("pooled_shape", [1, 3]).value("y");
        assert_eq!(y, floats(&[1, 1, 1, 3], &[-1.0, -2.0, 0.0]));
    }
}
