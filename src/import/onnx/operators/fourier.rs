//! Fourier transforms of whole signals, and of their frames.

use super::checked::extents;
use super::prelude::*;
use super::signal::{optional_size, size};
use crate::graph::{Affine, View};
use crate::import::fourier::{Direction, along_axis, checked_length, half_spectrum, resized, transform};

pub(super) fn dft(b: &Builder, n: &Node) -> Result<Value> {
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

pub(super) fn stft(b: &Builder, n: &Node) -> Result<Value> {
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

fn spectrum(b: &Builder, x: Value, is_one_sided: bool) -> Result<Value> {
    if is_one_sided { half_spectrum(b, x) } else { transform(b, x, Direction::Forward) }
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
