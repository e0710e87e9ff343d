//! Fourier transforms, and their windows and filters.

use super::fourier::{dft, stft};
use super::prelude::*;
use crate::import::fourier::{LONG_TRANSFORMS, table, turn};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("BlackmanWindow", 17, |b, n| cosine_window(b, n, &[0.42, -0.5, 0.08])),
    Operator::new("DFT", 17, dft).limits(LONG_TRANSFORMS),
    Operator::new("HammingWindow", 17, hamming_window),
    Operator::new("HannWindow", 17, |b, n| cosine_window(b, n, &[0.5, -0.5])),
    Operator::new("MelWeightMatrix", 17, mel_weight_matrix),
    Operator::new("STFT", 17, stft).limits(LONG_TRANSFORMS),
];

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

pub(super) fn size(n: &Node, index: usize) -> Result<usize> {
    Ok(sizes(&[n.scalar(index)?.to_i64()])?[0])
}

pub(super) fn optional_size(n: &Node, index: usize) -> Result<Option<usize>> {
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
