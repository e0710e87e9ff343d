//! Fourier transforms, and their windows and filters.

use super::checked::extents;
use super::fourier::{Direction, resized, table, transform, turn};
use super::prelude::*;
use crate::graph::{Affine, View};

const LONG_TRANSFORMS: &str = "At most 2^24 samples in a transform";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("BlackmanWindow", 17, |b, n| cosine_window(b, n, &[0.42, -0.5, 0.08])),
    Operator::new("DFT", 17, dft).limits(LONG_TRANSFORMS),
    Operator::new("HammingWindow", 17, hamming_window),
    Operator::new("HannWindow", 17, |b, n| cosine_window(b, n, &[0.5, -0.5])),
    Operator::new("MelWeightMatrix", 17, mel_weight_matrix),
    Operator::new("STFT", 17, stft).limits(LONG_TRANSFORMS),
];

const MAX_LENGTH: usize = 1 << 24;

fn dft(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let along = match n.opset {
        ..20 => n.attribute_or("axis", 1)?,
        _ if n.has_input(2) => n.scalar(2)?.to_i64(),
        _ => -2,
    };
    let along = axis(along, b.rank(x))?;
    ensure!(along + 1 < b.rank(x), "the last axis holds the parts of a number, and cannot be transformed");
    let is_inverse = n.attribute_or("inverse", false)?;
    let is_one_sided = n.attribute_or("onesided", false)?;
    let given = b.extent(x, along)?;
    let length = match n.optional_sizes(1)?.as_deref() {
        Some([length]) => length.clone(),
        Some(listed) => bail!("the length of a transform must be one number, not {listed:?}"),
        None if is_inverse && is_one_sided => (given - 1) * 2,
        None => given,
    };
    let length = &checked_length(b, &length)?;
    widened(b, x, |x| {
        along_axis(b, x, along, |x| match (is_inverse, is_one_sided) {
            (false, _) => spectrum(b, resized(b, x, length)?, is_one_sided),
            (true, false) => inverse(b, x, length),
            (true, true) => real_inverse(b, x, length),
        })
    })
}

fn stft(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    // PyTorch leaves out the last axis of a real signal.
    let x = if b.rank(x) == 2 { b.unsqueeze(x, 2)? } else { x };
    let [batch, samples, parts] = extents(b, x)?;
    let step = size(n, 1)?;
    let window = n.optional_input(2)?;
    let window_length = window.map(|window| extents(b, window)).transpose()?.map(|[length]| length);
    let length = optional_size(n, 3)?.map(Size::from).or(window_length.clone()).unwrap_or(samples.clone());
    let length = checked_length(b, &length)?;
    if let Some(own) = window_length {
        b.agree(own, &length, || format!("the window must have the frame's length, {length}"))?;
    }
    let why = || format!("{samples} samples have no frames of {length} at a step of {step}");
    ensure!(step > 0, "{}", why());
    b.require(&length, &samples, why)?;
    let sample = Affine { offset: 0.into(), steps: vec![0, step as i64, 1, 0] };
    let frames = View {
        shape: [batch, ((samples - &length).quotient(step) + 1).positive(), length, parts].into(),
        coordinates: vec![Affine::axis(0, 4), sample, Affine::axis(3, 4)],
    };
    widened(b, x, |x| {
        along_axis(b, b.view(x, frames)?, 2, |frames| {
            let weighted = window.map_or(Ok(frames), |window| b.mul(frames, b.widen(window)?))?;
            spectrum(b, weighted, n.attribute_or("onesided", true)?)
        })
    })
}

/// Applies `compute` to the signals along `axis` of `x`, in the layout that [`transform`] takes.
fn along_axis(b: &Builder, x: Value, axis: usize, compute: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    let last = b.rank(x) - 1;
    let is_signal = b.element(x).is_float() && matches!(b.fixed(&b.shape(x)[last])?, 1 | 2);
    ensure!(is_signal, "a signal holds floats, and its last axis has extent 1 or 2, unlike {}", b.ty(x));
    let signals = b.move_axis(x, axis, last)?;
    let shape = b.shape(signals);
    let (rows, signal) = shape.split_at(last - 1);
    let y = compute(b.reshape(signals, [&[rows.iter().product()], signal].concat())?)?;
    b.move_axis(b.reshape(y, [rows, &b.shape(y)[1..]].concat())?, last, axis)
}

fn spectrum(b: &Builder, x: Value, is_one_sided: bool) -> Result<Value> {
    let y = transform(b, x, Direction::Forward)?;
    if is_one_sided { resized(b, y, &(b.shape(y)[2].quotient(2) + 1)) } else { Ok(y) }
}

fn inverse(b: &Builder, x: Value, length: &Size) -> Result<Value> {
    b.div(transform(b, resized(b, x, length)?, Direction::Inverse)?, length)
}

/// The real signal of which `x` is half the spectrum. A bin and its missing mirror image have the same real part.
fn real_inverse(b: &Builder, x: Value, length: &Size) -> Result<Value> {
    let bins = &(length.quotient(2) + 1);
    let twice = b.mul(b.iota([bins.clone()], 0)?, 2)?;
    let is_single = b.or(b.equal(twice, 0)?, b.equal(twice, length)?)?;
    let copies = b.select(is_single, 1, b.scalar(b.element(x), 2)?)?;
    b.slice(inverse(b, b.mul(resized(b, x, bins)?, copies)?, length)?, 1, 0..1)
}

fn checked_length(b: &Builder, length: &Size) -> Result<Size> {
    let why = || format!("a transform must have from 1 to {MAX_LENGTH} samples, not {length}");
    ensure!(length.room() <= MAX_LENGTH, "{}", why());
    b.require(1, length, why)?;
    Ok(length.positive())
}

fn hamming_window(b: &Builder, n: &Node) -> Result<Value> {
    if n.opset < 29 {
        return cosine_window(b, n, &[25.0 / 46.0, -21.0 / 46.0]);
    }
    let alpha = n.attribute_or("alpha", 0.54f32)?;
    let beta = n.attribute_or("beta", 0.46f32)?;
    cosine_window(b, n, &[alpha.into(), (-beta).into()])
}

/// A sum of cosines, with these weights for the harmonics from 0 up.
fn cosine_window(b: &Builder, n: &Node, weights: &[f64]) -> Result<Value> {
    let length = size(n, 0)?;
    let period = if n.attribute_or("periodic", true)? { length } else { length.saturating_sub(1) };
    table(b, n.attribute_or("output_datatype", ElementType::F32)?, [length], |[sample]| {
        // A symmetric window of one sample has no period. It is its own centre.
        let (sample, period) = if period == 0 { (1, 2) } else { (sample, period) };
        weights.iter().enumerate().map(|(harmonic, weight)| weight * turn(harmonic * sample, period)[0]).sum()
    })
}

/// Triangles whose corners are evenly spaced on the mel scale, and then rounded down to whole bins.
fn mel_weight_matrix(b: &Builder, n: &Node) -> Result<Value> {
    let bands = size(n, 0)?;
    let length = size(n, 1)?;
    let rate = size(n, 2)?;
    let lower = n.scalar(3)?.to_f64();
    let upper = n.scalar(4)?.to_f64();
    let is_range = 0.0 <= lower && lower <= upper && upper.is_finite();
    ensure!(is_range && rate > 0, "there are no bands from {lower} Hz to {upper} Hz at {rate} samples a second");
    let mel = |hertz: f64| 2595.0 * libm::log10(1.0 + hertz / 700.0);
    // The specification divides by the number of corners, so the last one falls short of the upper edge.
    let first = mel(lower);
    let step = (mel(upper) - mel(lower)) / (bands + 2) as f64;
    let corner = |index: usize| {
        let hertz = 700.0 * (libm::pow(10.0, (first + step * index as f64) / 2595.0) - 1.0);
        ((length + 1) as f64 * hertz / rate as f64).floor()
    };
    table(b, n.attribute_or("output_datatype", ElementType::F32)?, [length / 2 + 1, bands], |[bin, band]| {
        let bin = bin as f64;
        let peak = corner(band + 1);
        let foot = corner(if bin < peak { band } else { band + 2 });
        if bin == peak { 1.0 } else { (1.0 - (bin - peak).abs() / (foot - peak).abs()).max(0.0) }
    })
}

fn size(n: &Node, index: usize) -> Result<usize> {
    Ok(sizes(&[n.scalar(index)?.to_i64()])?[0])
}

fn optional_size(n: &Node, index: usize) -> Result<Option<usize>> {
    n.has_input(index).then(|| size(n, index)).transpose()
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use crate::import::onnx::testing::*;

    #[test]
    fn short_composite_and_prime_lengths_match_the_definition() {
        for length in [1, 7, 64, 67, 400, 257, 2 * 263] {
            let x: Vec<f64> = (0..2 * length).map(|i| ((i * i) % 17) as f64 - 8.0).collect();
            let y = TestModel::new(20).input("x", tensor(&[length, 2], &x)).node("DFT", &["x"], &["y"]).value("y");
            for (bin, found) in y.as_slice::<f64>().unwrap().chunks(2).enumerate() {
                let expected = x.chunks(2).enumerate().fold([0.0; 2], |[real, imaginary], (sample, x)| {
                    let (sin, cos) = (-TAU * (sample * bin % length) as f64 / length as f64).sin_cos();
                    [real + x[0] * cos - x[1] * sin, imaginary + x[0] * sin + x[1] * cos]
                });
                assert!((found[0] - expected[0]).hypot(found[1] - expected[1]) < 1e-9, "bin {bin} of {length}");
            }
        }
    }

    #[test]
    fn half_a_spectrum_restores_a_real_signal() {
        for length in [5, 6] {
            let model = TestModel::new(20).input("x", counting(&[length, 1])).ints("length", &[length as i64]);
            let model = model.node("DFT", &["x"], &["half"]).with("onesided", 1);
            let y = model.node("DFT", &["half", "length"], &["y"]).with("onesided", 1).with("inverse", 1).value("y");
            assert_eq!(y.shape(), [length, 1]);
            assert!(y.scalars().enumerate().all(|(i, found)| (found.to_f64() - i as f64).abs() < 1e-5));
        }
    }

    #[test]
    fn frames_overlap_and_quarter_turns_are_exact() {
        let model = TestModel::new(17).input("x", counting(&[1, 7])).ints("step", &[2]).ints("length", &[4]);
        let expected = floats(&[1, 2, 3, 2], &[6.0, 0.0, -2.0, 2.0, -2.0, 0.0, 14.0, 0.0, -2.0, 2.0, -2.0, 0.0]);
        assert_eq!(model.node("STFT", &["x", "step", "", "length"], &["y"]).value("y"), expected);
    }

    #[test]
    fn absurd_sizes_are_refused() {
        let model = TestModel::new(20).input("x", counting(&[4, 1])).ints("size", &[i64::MAX]);
        model.clone().node("DFT", &["x", "size"], &["y"]).refuses("y", "a transform must have");
        model.node("HannWindow", &["size"], &["y"]).refuses("y", "the limit");
    }
}
