//! Resizing by interpolation. This reads the node, and [`resample`] does the work.

use super::prelude::*;

use crate::import::resample::{self, Alignment, Curve, Filter, Method, Rounding, Scale, Stretch, real};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Resize", 10, resize).limits("`roi` and the scales must be known at compile time"),
    Operator::new("Upsample", 7, upsample),
];

/// The greatest denominator of a scale that is taken for a fraction, and the most extents at which that is tested.
const MAX_DENOMINATOR: usize = 1 << 10;
const MAX_TESTED: usize = 1 << 24;

/// What `sizes` means.
#[derive(Clone, Copy)]
enum Aspect {
    Stretch,
    NotLarger,
    NotSmaller,
}

/// Upsample, and the first Resize.
fn upsample(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let scales = if n.opset < 9 { n.attribute("scales")? } else { floats(n, 1)? };
    let linear = Method::Blend(Filter { curve: Curve::Linear, antialias: false, exclude_outside: false });
    let modes = [("nearest", Method::Nearest(Rounding::ByScale)), ("linear", linear), ("bilinear", linear)];
    let targets = by_scales(b, &b.shape(x), &scales)?.into_iter().enumerate();
    let stretch = |(axis, (extent, scale))| Stretch { axis, extent, scale, alignment: Alignment::Start };
    resample::resize(b, x, &targets.map(stretch).collect::<Vec<_>>(), n.choice("mode", &modes)?)
}

fn resize(b: &Builder, n: &Node) -> Result<Value> {
    if n.opset < 11 {
        return upsample(b, n);
    }
    let x = n.input(0)?;
    let shape = b.shape(x);
    let listed = n.optional_attribute::<Vec<i64>>("axes")?.filter(|listed| !listed.is_empty());
    let axes = listed.map_or(Ok((0..shape.len()).collect()), |listed| axes(&listed, shape.len()))?;
    let extents: Shape = axes.iter().map(|&axis| &shape[axis]).collect();
    let policies =
        [("stretch", Aspect::Stretch), ("not_larger", Aspect::NotLarger), ("not_smaller", Aspect::NotSmaller)];
    let aspect = n.choice("keep_aspect_ratio_policy", &policies)?;
    let scales = floats(n, 2)?;
    let wanted = n.optional_sizes(3)?.unwrap_or_default();
    ensure!(scales.is_empty() != wanted.is_empty(), "it must have either scales or sizes");
    let targets =
        if wanted.is_empty() { by_scales(b, &extents, &scales)? } else { by_sizes(b, &extents, &wanted, aspect)? };

    let alignments = alignments(n, axes.len())?;
    let stretch = |i: usize| {
        let (extent, scale) = targets[i].clone();
        Stretch { axis: axes[i], extent, scale, alignment: alignments[i] }
    };
    resample::resize(b, x, &(0..axes.len()).map(stretch).collect::<Vec<_>>(), method(n)?)
}

/// The elements of a constant input. One that is left out has none.
fn floats(n: &Node, index: usize) -> Result<Vec<f32>> {
    if !n.has_input(index) {
        return Ok(Vec::new());
    }
    Ok(n.constant(index)?.scalars().map(|number| number.to_f64() as f32).collect())
}

/// The new extent and the scale of each axis.
fn by_scales(b: &Builder, extents: &[Size], scales: &[f32]) -> Result<Vec<(Size, Scale)>> {
    let fits = scales.len() == extents.len() && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
    ensure!(fits, "the scales {scales:?} must be {} positive numbers", extents.len());
    let target = |(extent, &scale)| Ok((scaled(b, extent, Scale::Known(scale), 0.0)?, Scale::Known(scale)));
    extents.iter().zip(scales).map(target).collect()
}

/// The `f32` product of `extent` and `scale`, plus `bias`, rounded down.
fn scaled(b: &Builder, extent: &Size, scale: Scale, bias: f64) -> Result<Size> {
    let at = |extent: i64, scale: f32| (f64::from(extent as f32 * scale) + bias) as i64;
    if scale == Scale::Known(1.0) {
        return Ok(extent.clone());
    }
    let [least, most] = scale.bounds();
    let range = at(extent.least(), least)..=at(extent.most(), most);
    if let Scale::Known(scale) = scale {
        if range.start() == range.end() {
            return Ok((*range.end()).into());
        }
        // As a fraction of the extent it follows from the caller's sizes, and can be known to equal another.
        let fractions =
            (1..=MAX_DENOMINATOR as i64).map(|below| ((f64::from(scale) * below as f64).round() as i64, below));
        let mut fractions = fractions.filter(|&(above, below)| above < 1 << 24 && above as f32 / below as f32 == scale);
        if let Some((above, below)) = fractions.next().filter(|_| extent.room() <= MAX_TESTED)
            && let carry = (bias * below as f64) as i64
            && (extent.least()..=extent.most()).all(|extent| at(extent, scale) == (extent * above + carry) / below)
        {
            return Ok((extent * above + carry).quotient(below));
        }
    }
    let product = b.cast(b.mul(real(b, extent)?, scale.value(b)?)?, ElementType::F64)?;
    let least = if matches!(scale, Scale::Known(_)) { *range.start() } else { 0 };
    b.define_size(b.cast(b.add(product, bias)?, ElementType::I64)?, least..=*range.end())
}

fn by_sizes(b: &Builder, extents: &[Size], wanted: &[Size], aspect: Aspect) -> Result<Vec<(Size, Scale)>> {
    ensure!(wanted.len() == extents.len(), "the sizes {wanted:?} must be {} numbers", extents.len());
    let scales = wanted.iter().zip(extents).map(|(new, old)| Scale::ratio(b, new, old)).collect::<Result<Vec<_>>>()?;
    let op = match aspect {
        Aspect::Stretch => return Ok(wanted.iter().cloned().zip(scales).collect()),
        Aspect::NotLarger => ScalarOp::Min,
        Aspect::NotSmaller => ScalarOp::Max,
    };
    let scale = scales[1..].iter().try_fold(scales[0], |scale, &other| scale.extreme(b, op, other))?;
    let target = |(extent, wanted): (&Size, &Size)| {
        let new = scaled(b, extent, scale, 0.5)?;
        // This changes no run's extent, but limits its room.
        Ok((if new.is_open() && op == ScalarOp::Min { new.min(wanted) } else { new }, scale))
    };
    extents.iter().zip(wanted).map(target).collect()
}

fn alignments(n: &Node, count: usize) -> Result<Vec<Alignment>> {
    use Alignment::*;
    let fill = n.attribute_or("extrapolation_value", 0.0)?;
    // A crop has its own alignment for each axis.
    let modes = [
        ("half_pixel", Some(HalfPixel)),
        ("half_pixel_symmetric", Some(Centered)),
        ("pytorch_half_pixel", Some(HalfPixelOrFirst)),
        ("align_corners", Some(Corners)),
        ("asymmetric", Some(Start)),
        ("tf_half_pixel_for_nn", Some(OutputHalfPixel)),
        ("tf_crop_and_resize", None),
    ];
    if let Some(alignment) = n.choice("coordinate_transformation_mode", &modes)? {
        n.ignore_input(1);
        return Ok(vec![alignment; count]);
    }
    let roi = floats(n, 1)?;

    if roi.is_empty() {
        return Ok(vec![Crop { start: 0.0, end: 1.0, fill }; count]);
    }
    let fits = roi.len() == 2 * count && roi.iter().all(|number| number.is_finite());
    ensure!(fits, "the roi {roi:?} must be {count} starts and {count} ends");
    Ok((0..count).map(|i| Crop { start: roi[i], end: roi[count + i], fill }).collect())
}

fn method(n: &Node) -> Result<Method> {
    use Rounding::*;
    let roundings = [("round_prefer_floor", HalfDown), ("round_prefer_ceil", HalfUp), ("floor", Down), ("ceil", Up)];
    let nearest = Method::Nearest(n.choice("nearest_mode", &roundings)?);
    let antialias = n.attribute_or("antialias", false)?;
    let exclude_outside = n.attribute_or("exclude_outside", false)?;
    let blend = |curve| Method::Blend(Filter { curve, antialias, exclude_outside });
    let cubic = Curve::Cubic(n.attribute_or("cubic_coeff_a", -0.75f32)?.into());
    n.choice("mode", &[("nearest", nearest), ("linear", blend(Curve::Linear)), ("cubic", blend(cubic))])
}

#[cfg(test)]
mod tests {
    use crate::Tensor;
    use crate::import::onnx::testing::*;

    fn resized(x: Tensor, size: i64) -> TestModel {
        TestModel::new(19).input("x", x).ints("sizes", &[size]).node("Resize", &["x", "", "", "sizes"], &["y"])
    }

    #[test]
    fn an_exact_sample_is_untouched_by_its_neighbours() {
        let x = [0.1, f32::INFINITY, 0.7, f32::NAN, 0.3];
        for mode in ["linear", "cubic"] {
            let model = resized(floats(&[5], &x), 9).with("mode", mode);
            let y = model.with("coordinate_transformation_mode", "align_corners").value("y");
            let y = y.as_slice::<f32>().unwrap();
            assert_eq!([y[0], y[2], y[4], y[8]], [x[0], x[1], x[2], x[4]], "{mode}");
        }
    }

    #[test]
    fn blended_integers_round_and_saturate() {
        let y = resized(tensor(&[2], &[0u8, 255]), 4).with("mode", "cubic").value("y");
        assert_eq!(y, tensor(&[4], &[0u8, 58, 197, 255]));
    }

    #[test]
    fn the_first_resize_rounds_up_when_it_shrinks() {
        let scaled = |scale| {
            let model = TestModel::new(10).input("x", counting(&[4])).initializer("scales", floats(&[1], &[scale]));
            model.node("Resize", &["x", "scales"], &["y"]).value("y")
        };
        assert_eq!(scaled(0.75), floats(&[3], &[0.0, 2.0, 3.0]));
        assert_eq!(scaled(1.5), floats(&[6], &[0.0, 0.0, 1.0, 2.0, 2.0, 3.0]));
    }

    #[test]
    fn a_crop_applies_to_an_axis_that_keeps_its_extent() {
        let model = TestModel::new(19).input("x", counting(&[3])).initializer("roi", floats(&[2], &[0.25, 1.25]));
        let model = model.ints("sizes", &[3]).node("Resize", &["x", "roi", "", "sizes"], &["y"]).with("mode", "linear");
        let model = model.with("coordinate_transformation_mode", "tf_crop_and_resize").with("extrapolation_value", 9.0);
        assert_eq!(model.value("y"), floats(&[3], &[0.5, 1.5, 9.0]));
    }

    #[test]
    fn absurd_sizes_are_refused() {
        resized(counting(&[2]), 1 << 30).refuses("y", "too long");
        resized(counting(&[0]), 2).refuses("y", "no elements");
    }
}
