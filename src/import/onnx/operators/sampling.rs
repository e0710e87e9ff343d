//! Operators that read an image at positions that are data.
//!
//! Samples have their channels innermost. A position is the same for all channels, so each tap reads whole vectors.

use super::convolution::{add_bias, taps};
use super::prelude::*;
use super::window::{check_fit, space, window};
use crate::graph::WindowAxis;
use crate::import::resample::blending_type;
use crate::import::slide::{Slide, every_window};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("AffineGrid", 20, affine_grid),
    Operator::new("DeformConv", 19, deform_conv),
    Operator::new("GridSample", 16, grid_sample).limits("Cubic up to 6 spatial axes, and linear up to 12"),
];

/// The most entries that one sample blends.
const MAX_TAPS: usize = 4096;
/// A position this far outside an image has no tap inside.
pub(super) const FAR: f64 = 3.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Interpolation {
    Nearest,
    Linear,
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outside {
    Zeros,
    Edge,
    /// A mirror on the centres of the outermost cells.
    MirrorOnCenters,
    /// A mirror on their outer sides.
    MirrorOnSides,
}

/// Images that can be read anywhere.
pub(super) struct Sampler<'b> {
    b: &'b Builder,
    /// `[n, space.., c]`. For [`Outside::Zeros`] it has a border of zeros, to which a gather clamps.
    images: Value,
    space: Vec<Size>,
    interpolation: Interpolation,
    outside: Outside,
}

impl<'b> Sampler<'b> {
    /// `x` is `[n, c, space..]`.
    pub fn new(b: &'b Builder, x: Value, interpolation: Interpolation, outside: Outside) -> Result<Self> {
        let space = space(b, x)?;
        let mut padding = vec![[0, 0]; b.rank(x)];
        padding[1..=space.len()].fill([i64::from(outside == Outside::Zeros); 2]);
        let images = b.pad(b.move_axis(x, 1, b.rank(x) - 1)?, &padding, 0)?;
        Ok(Self { b, images, space, interpolation, outside })
    }

    /// The samples of `image` at `positions`, one for each spatial axis and counted in entries. These all broadcast
    /// together, and the result has the channels as one more axis.
    pub fn sample(&self, image: Value, positions: &[Value]) -> Result<Value> {
        self.combine(ScalarOp::Add, image, positions)
    }

    /// The same, but with the weighted taps combined by `op`.
    pub fn combine(&self, op: ScalarOp, image: Value, positions: &[Value]) -> Result<Value> {
        let b = self.b;
        let beside_channels = |value| b.unsqueeze(value, b.rank(value));
        let mut corners = vec![(vec![beside_channels(image)?], None)];
        for (&position, extent) in positions.iter().zip(&self.space) {
            let taps = self.taps(beside_channels(position)?, extent)?;
            ensure!(corners.len() * taps.len() <= MAX_TAPS, "it cannot interpolate along {} axes", positions.len());
            let mut extended = Vec::new();
            for (index, product) in corners {
                for &(entry, weight) in &taps {
                    let product = product.zip(weight).map(|(product, weight)| b.mul(product, weight)).transpose()?;
                    extended.push(([&index[..], &[entry]].concat(), product.or(weight)));
                }
            }
            corners = extended;
        }
        let channel = b.iota(&b.shape(self.images)[1 + self.space.len()..], 0)?;
        let term = |(index, weight): &(Vec<Value>, Option<Value>)| {
            let entry = b.gather(self.images, &[&index[..], &[channel]].concat())?;
            weight.map_or(Ok(entry), |weight| b.mul(entry, b.cast(weight, b.element(entry))?))
        };
        corners[1..]
            .iter()
            .try_fold(term(&corners[0])?, |total, corner| b.map(op, &[total.into(), term(corner)?.into()]))
    }

    /// The index and the weight of each tap along an axis.
    fn taps(&self, position: Value, extent: &Size) -> Result<Vec<(Value, Option<Value>)>> {
        let b = self.b;
        // An infinite position would have no fraction.
        let position = match self.outside {
            Outside::Zeros | Outside::Edge => b.clamp(position, -FAR, extent + FAR as i64)?,
            Outside::MirrorOnCenters | Outside::MirrorOnSides => position,
        };
        let floor = b.unary(ScalarOp::Floor, position)?;
        let after = b.sub(position, floor)?;
        let before = b.sub(1.0, after)?;
        let (first, weights) = match self.interpolation {
            Interpolation::Nearest => {
                return Ok(vec![(self.index(b.unary(ScalarOp::Round, position)?, extent)?, None)]);
            }
            Interpolation::Linear => (0, vec![before, after]),
            Interpolation::Cubic => {
                // Keys' cubic with a slope of -3/4, at the distances `t` and `1 + t`, where `t + u = 1`.
                let near = |t, u| b.mul(u, b.add(b.mul(b.sub(1.0, b.mul(t, 1.25)?)?, t)?, 1.0)?);
                let far = |t, u| b.mul(b.mul(t, -0.75)?, b.mul(u, u)?);
                (-1, vec![far(after, before)?, near(after, before)?, near(before, after)?, far(before, after)?])
            }
        };
        let tap = |(offset, weight): (i32, Value)| Ok((self.index(b.add(floor, offset)?, extent)?, Some(weight)));
        (first..).zip(weights).map(tap).collect()
    }

    /// The index for a gather of `entry`, a whole number in a float, which may lie outside.
    fn index(&self, entry: Value, extent: &Size) -> Result<Value> {
        let b = self.b;
        let mirrored = |period: Size, turn: Size| {
            let periods = b.unary(ScalarOp::Floor, b.div(entry, period.max(1))?)?;
            let within = b.sub(entry, b.mul(periods, period.max(1))?)?;
            b.min(within, b.sub(turn, within)?)
        };
        let entry = match self.outside {
            Outside::Zeros => b.add(entry, 1.0)?,
            Outside::MirrorOnCenters if extent.most() > 1 => mirrored(extent * 2 - 2, extent * 2 - 2)?,
            Outside::MirrorOnSides if extent.most() > 1 => mirrored(extent * 2, extent * 2 - 1)?,
            Outside::Edge | Outside::MirrorOnCenters | Outside::MirrorOnSides => entry,
        };
        b.cast(entry, ElementType::I64)
    }
}

/// Entry `index` of `x` along `axis`, without that axis.
pub(super) fn entry(b: &Builder, x: Value, axis: usize, index: usize) -> Result<Value> {
    b.squeeze(b.slice(x, axis, index..index + 1)?, axis)
}

/// Half of `size`, as a scalar of the type of `like`.
fn half(b: &Builder, size: &Size, like: Value) -> Result<Value> {
    match size.number() {
        Some(number) => b.scalar(b.element(like), number as f64 / 2.0),
        None => b.mul(b.scalar(b.element(like), 0.5)?, size),
    }
}

fn grid_sample(b: &Builder, n: &Node) -> Result<Value> {
    use Interpolation::*;
    let x = n.input(0)?;
    let grid = b.widen(n.input(1)?)?;
    let space = space(b, x)?;
    let mut shape = b.shape(grid);
    let last = b.rank(x) - 1;
    let why = || format!("the grid {} does not fit the input {}", b.ty(grid), b.ty(x));
    ensure!(shape.len() == last + 1 && b.element(grid).is_float(), "{}", why());
    shape[0] = b.extent(x, 0)?;
    shape[last] = space.len().into();
    let grid = b.conform(grid, &shape, why)?;
    let corners = n.attribute_or("align_corners", false)?;
    // Opset 20 renamed two modes, and converters often leave the old names.
    let modes = [("linear", Linear), ("nearest", Nearest), ("cubic", Cubic), ("bilinear", Linear), ("bicubic", Cubic)];
    let mode = n.choice("mode", &modes)?;
    let mirror = if corners { Outside::MirrorOnCenters } else { Outside::MirrorOnSides };
    let paddings = [("zeros", Outside::Zeros), ("border", Outside::Edge), ("reflection", mirror)];

    // The grid runs from -1 to 1, and lists the innermost axis first.
    let position = |(i, extent): (usize, &Size)| {
        let from_start = b.add(entry(b, grid, last, space.len() - 1 - i)?, 1.0)?;
        match corners {
            true => b.mul(from_start, half(b, &(extent - 1), grid)?),
            false => b.sub(b.mul(from_start, half(b, extent, grid)?)?, 0.5),
        }
    };
    let positions = space.iter().enumerate().map(position).collect::<Result<Vec<_>>>()?;
    let images = if mode == Nearest { x } else { b.cast(x, blending_type(b.element(x)))? };
    let sampler = Sampler::new(b, images, mode, n.choice("padding_mode", &paddings)?)?;
    let samples = sampler.sample(b.iota(&shape[..last], 0)?, &positions)?;
    b.move_axis(b.narrow(samples, b.element(x))?, last, 1)
}

fn affine_grid(b: &Builder, n: &Node) -> Result<Value> {
    let size = n.sizes(1)?;
    let corners = n.attribute_or("align_corners", false)?;
    widened(b, n.input(0)?, |theta| {
        let [batch, _, space @ ..] = &size[..] else { bail!("the size {size:?} has too few axes") };
        let rank = space.len();
        let why = || format!("theta, {}, does not fit the size {size:?}", b.ty(theta));
        ensure!(b.element(theta).is_float(), "{}", why());
        let theta = b.conform(theta, [batch.clone(), rank.into(), (rank + 1).into()], why)?;
        let ones = |count: usize| vec![Size::from(1); count];
        let column =
            |i| b.reshape(entry(b, theta, 2, i)?, [vec![batch.clone()], ones(rank), vec![rank.into()]].concat());
        space.iter().enumerate().try_fold(column(rank)?, |sum, (i, extent)| {
            let along = [vec![extent.clone()], ones(rank - i)].concat();
            let from_middle = b.sub(b.cast(b.iota(&along, 0)?, b.element(theta))?, half(b, &(extent - 1), theta)?)?;
            let cells = (extent - i64::from(corners)).max(1);
            b.add(sum, b.mul(column(rank - 1 - i)?, b.div(from_middle, half(b, &cells, theta)?)?)?)
        })
    })
}

/// Samples every tap of every window, and convolves those with a filter that is one row of taps.
fn deform_conv(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, n.input(0)?, |x| {
        let filter = b.widen(n.input(1)?)?;
        let offsets = b.widen(n.input(2)?)?;
        let input = b.shape(x);
        let space = space(b, x)?;
        let taps = taps(b, n, x, filter)?;
        let slides = window(n, &space, &taps)?;
        check_fit(b, &slides, &space)?;
        let batch = &input[0];
        let channels = b.fixed(&input[1])?;
        let rank = space.len();
        let sets = n.attribute_or("offset_group", 1usize)?;
        let divides = (1..=channels.max(1)).contains(&sets) && channels.is_multiple_of(sets);
        ensure!(divides, "offset_group is {sets}, but the input is {}", b.ty(x));
        let windows = every_window(&input, &slides);
        let output = &windows.shape[2 + rank..];
        let pixels: Size = output.iter().product();
        let tap_count = taps.iter().product::<usize>();
        // `[n, (set, tap, count), output..]` as `[(n, set), pixel, tap, count]`.
        let by_pixel = |name: &str, value: Value, count: usize| {
            let expected = [&[batch.clone(), Size::from(sets) * tap_count * count], output].concat();
            let why = || format!("the {name} is {}, but must have the shape {expected:?}", b.ty(value));
            let split = [batch * sets, tap_count.into(), count.into(), pixels.clone()];
            b.move_axis(b.reshape(b.conform(value, &expected, why)?, split)?, 3, 1)
        };
        let offsets = by_pixel("offset", offsets, rank)?;

        let position = |(i, slide): (usize, &Slide)| {
            let axis = slide.window;
            let steps = |shape: &[Size], step: usize, flat: &[Size]| {
                b.reshape(b.cast(b.mul(b.iota(shape, i)?, step as i64)?, b.element(x))?, flat)
            };
            let start = b.sub(steps(output, axis.stride, &[pixels.clone(), 1.into()])?, &slide.padding()[0])?;
            b.add(
                b.add(start, steps(&Shape::from(&taps), axis.dilation, &[tap_count.into()])?)?,
                entry(b, offsets, 3, i)?,
            )
        };
        let positions = slides.iter().enumerate().map(position).collect::<Result<Vec<_>>>()?;
        let images = b.reshape(x, [&[batch * sets, (channels / sets).into()], &space[..]].concat())?;
        let sampler = Sampler::new(b, images, Interpolation::Linear, Outside::Zeros)?;
        let mut samples = sampler.sample(b.iota([batch * sets, 1.into(), 1.into()], 0)?, &positions)?;
        if let Some(mask) = n.optional_input(4)? {
            samples = b.mul(samples, by_pixel("mask", b.widen(mask)?, 1)?)?;
        }

        let samples =
            b.reshape(b.move_axis(samples, 3, 1)?, [batch.clone(), channels.into(), pixels, tap_count.into()])?;
        let weights = b.fixed_shape(filter)?;
        let row = b.reshape(filter, &[weights[0], weights[1], 1, tap_count])?;
        let y = b.conv(samples, row, &[1, tap_count].map(WindowAxis::new), n.attribute_or("group", 1)?)?;
        b.reshape(add_bias(b, y, n.optional_input(3)?)?, [&[batch.clone(), weights[0].into()], output].concat())
    })
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn far_positions_read_only_the_padding() {
        let model = TestModel::new(20).input("x", floats(&[1, 1, 2], &[f32::INFINITY, 5.0]));
        let model = model.input("grid", floats(&[1, 3, 1], &[-9.0, 1e30, f32::INFINITY]));
        let model = model.node("GridSample", &["x", "grid"], &["y"]);
        assert_eq!(model.clone().value("y"), floats(&[1, 1, 3], &[0.0; 3]));
        assert_eq!(model.with("padding_mode", "border").value("y").as_slice::<f32>().unwrap()[1..], [5.0; 2]);
    }
}
