//! The discrete Fourier transform, as products with tables of roots of unity.
//!
//! Signals have the axes `[rows, parts, samples]`, where the parts are the real and, unless it is zero, the imaginary.
//! A short transform is one product. A longer one is factored, so that tables grow with the length and not its square.
//! One whose length is open is a convolution, which costs what its greatest length does.

use std::f64::consts::{FRAC_PI_2, PI};

use super::common::{extents, reserve_table};
use crate::graph::{Builder, Result, ScalarOp, Value, View, ensure};
use crate::size::{Shape, Size};
use crate::tensor::{ElementType, Tensor, TensorType};

/// Up to this length, one large product is cheaper than two small ones and the transposes between them.
const MAX_UNFACTORED: usize = 64;
/// Up to this length, a prime's table is cheaper than a convolution.
const MAX_PRIME: usize = 256;
const MAX_LENGTH: usize = 1 << 24;

/// For the manual.
pub(super) const LONG_TRANSFORMS: &str = "At most 2^24 samples in a transform";

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Forward,
    /// Without the division by the length.
    Inverse,
}

impl Direction {
    /// The real and imaginary parts of a `power` of the root of unity that a transform of `length` uses.
    fn root(self, power: usize, length: usize) -> [f64; 2] {
        let [cos, sin] = turn(power, length);
        match self {
            Self::Forward => [cos, -sin],
            Self::Inverse => [cos, sin],
        }
    }
}

/// The cosine and the sine of `numerator / denominator` turns, exact at each quarter.
pub(super) fn turn(numerator: usize, denominator: usize) -> [f64; 2] {
    let quarters = numerator % denominator * 4;
    let (sin, cos) = libm::sincos(FRAC_PI_2 * (quarters % denominator) as f64 / denominator as f64);
    [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][quarters / denominator]
}

/// The constant that holds `entry(index)` at each index.
pub(super) fn table<const N: usize>(
    b: &Builder,
    element: ElementType,
    shape: [usize; N],
    entry: impl Fn([usize; N]) -> f64,
) -> Result<Value> {
    let size = shape.iter().fold(1usize, |size, &extent| size.saturating_mul(extent));
    reserve_table(b, size, element.size())?;
    b.constant(Tensor::from_fn(TensorType::new(element, shape), |mut position| {
        let mut index = [0; N];
        for axis in (0..N).rev() {
            index[axis] = position % shape[axis];
            position /= shape[axis];
        }
        entry(index).into()
    })?)
}

/// The spectrum of each row, which has both parts.
pub(super) fn transform(b: &Builder, x: Value, direction: Direction) -> Result<Value> {
    first_bins(b, x, &b.extent(x, 2)?, direction)
}

/// The bins from 0 to half the length. For a real signal, the others are their mirror images.
pub(super) fn half_spectrum(b: &Builder, x: Value) -> Result<Value> {
    first_bins(b, x, &(b.extent(x, 2)?.quotient(2) + 1), Direction::Forward)
}

fn first_bins(b: &Builder, x: Value, bins: &Size, direction: Direction) -> Result<Value> {
    let convolved = || resized(b, bluestein(b, x, direction)?, bins);
    let Some((length, bins)) = b.extent(x, 2)?.fixed().zip(bins.fixed()) else { return convolved() };
    ensure!(length > 0, "a transform needs at least one sample");
    match (2..=length.isqrt()).rfind(|factor| length % factor == 0) {
        Some(factor) if length > MAX_UNFACTORED => cooley_tukey(b, x, factor, bins, direction),
        None if length > MAX_PRIME => convolved(),
        _ => by_definition(b, x, bins, direction),
    }
}

/// The extents of signals of which only the number may be open.
fn fixed_signals(b: &Builder, x: Value) -> Result<(Size, usize, usize)> {
    let [rows, parts, length] = extents(b, x)?;
    Ok((rows, b.fixed(&parts)?, b.fixed(&length)?))
}

/// `x` as so many `rows` of this shape.
fn in_rows(b: &Builder, x: Value, rows: &Size, shape: &[usize]) -> Result<Value> {
    b.reshape(x, [rows.clone()].into_iter().chain(Shape::from(shape)).collect::<Shape>())
}

fn by_definition(b: &Builder, x: Value, bins: usize, direction: Direction) -> Result<Value> {
    let (rows, parts, length) = fixed_signals(b, x)?;
    let roots = table(b, b.element(x), [parts, length, 2, bins], |[from, sample, to, bin]| {
        let [real, imaginary] = direction.root(sample * bin, length);
        [[real, imaginary], [-imaginary, real]][from][to]
    })?;
    let y = b.matmul(in_rows(b, x, &rows, &[parts * length])?, b.reshape(roots, &[parts * length, 2 * bins])?)?;
    in_rows(b, y, &rows, &[2, bins])
}

/// Lays each row out as a matrix of `height` lines, and transforms its columns and then its lines.
fn cooley_tukey(b: &Builder, x: Value, height: usize, bins: usize, direction: Direction) -> Result<Value> {
    let (rows, parts, length) = fixed_signals(b, x)?;
    let width = length / height;
    let twiddles =
        table(b, b.element(x), [width, 2, height], |[column, part, bin]| direction.root(column * bin, length)[part])?;
    let columns = b.move_axis(in_rows(b, x, &rows, &[parts, height, width])?, 3, 1)?;
    let columns = transform(b, in_rows(b, columns, &(&rows * width), &[parts, height])?, direction)?;
    let columns = multiply(b, in_rows(b, columns, &rows, &[width, 2, height])?, twiddles)?;
    let lines = in_rows(b, b.transpose(columns, &[0, 3, 2, 1])?, &(&rows * height), &[2, width])?;
    let kept = bins.div_ceil(height);
    let lines = in_rows(b, first_bins(b, lines, &kept.into(), direction)?, &rows, &[height, 2, kept])?;
    resized(b, in_rows(b, b.move_axis(lines, 1, 3)?, &rows, &[2, kept * height])?, &bins.into())
}

/// Since `2jk = j² + k² - (k - j)²`, a transform is a convolution with a chirp, between two products with it. The
/// convolution is done by transforms whose length is a power of two.
fn bluestein(b: &Builder, x: Value, direction: Direction) -> Result<Value> {
    let [_, parts, length] = extents(b, x)?;
    let padded = (2 * length.room() - 1).next_power_of_two();
    let [filter, chirp] = match length.fixed() {
        Some(length) => fixed_chirps(b, length, padded, direction)?,
        None => open_chirps(b, &length, padded, direction)?,
    };
    let response = b.cast(transform(b, filter, Direction::Forward)?, b.element(x))?;
    let chirp = b.cast(chirp, b.element(x))?;

    let chirped = if parts == 1 { b.mul(x, chirp)? } else { multiply(b, x, chirp)? };
    let spectrum = transform(b, resized(b, chirped, &padded.into())?, Direction::Forward)?;
    let convolved = transform(b, multiply(b, spectrum, response)?, Direction::Inverse)?;
    multiply(b, resized(b, convolved, &length)?, chirp)
}

/// The filter `[1, 2, padded]` of that convolution, and the chirp `[2, length]`, both of `f64`.
fn fixed_chirps(b: &Builder, length: usize, padded: usize, direction: Direction) -> Result<[Value; 2]> {
    let chirp_at = |sample: usize| direction.root(sample * sample, 2 * length);
    let filter = table(b, ElementType::F64, [1, 2, padded], |[_, part, sample]| {
        let [real, imaginary] = chirp_at(sample.min(padded - sample));
        [real, -imaginary][part] / padded as f64
    })?;
    Ok([filter, table(b, ElementType::F64, [2, length], |[part, sample]| chirp_at(sample)[part])?])
}

/// The same as a run computes them, with no exact quarter turns.
fn open_chirps(b: &Builder, length: &Size, padded: usize, direction: Direction) -> Result<[Value; 2]> {
    let chirp = |samples: Value, sign: f64| {
        let power = b.map(ScalarOp::Rem, &[b.mul(samples, samples)?.into(), (length * 2).into()])?;
        let angle = b.div(b.mul(b.cast(power, ElementType::F64)?, sign * PI)?, length)?;
        b.concat(&[b.unary(ScalarOp::Cos, angle)?, b.unary(ScalarOp::Sin, angle)?], 0)
    };
    let sign = direction.root(1, 4)[1];
    let samples = b.iota(&[1, padded], 1)?;
    let filter = b.div(chirp(b.min(samples, b.sub(padded as i64, samples)?)?, -sign)?, padded as f64)?;
    Ok([b.unsqueeze(filter, 0)?, chirp(b.iota([1.into(), length.clone()], 1)?, sign)?])
}

/// The product of complex tensors whose last axis but one holds the two parts.
fn multiply(b: &Builder, x: Value, y: Value) -> Result<Value> {
    let part = |z: Value, part: usize| b.slice(z, b.rank(z) - 2, part..part + 1);
    let times_i = b.concat(&[b.unary(ScalarOp::Neg, part(y, 1)?)?, part(y, 0)?], b.rank(y) - 2)?;
    b.add(b.mul(part(x, 0)?, y)?, b.mul(part(x, 1)?, times_i)?)
}

/// A signal that is cut, or padded with zeros, to `length` samples.
pub(super) fn resized(b: &Builder, x: Value, length: &Size) -> Result<Value> {
    let [rows, parts, _] = extents(b, x)?;
    b.view_or(x, View::identity([rows, parts, length.clone()]), 0)
}

/// Applies `compute` to the signals along `axis` of `x`, in the layout that [`transform`] takes. The last axis of
/// `x`, and of the result, holds the parts.
pub(super) fn along_axis(
    b: &Builder,
    x: Value,
    axis: usize,
    compute: impl FnOnce(Value) -> Result<Value>,
) -> Result<Value> {
    let last = b.rank(x) - 1;
    let is_signal = b.element(x).is_float() && matches!(b.fixed(&b.shape(x)[last])?, 1 | 2);
    ensure!(is_signal, "a signal holds floats, and its last axis has extent 1 or 2, unlike {}", b.ty(x));
    let signals = b.move_axis(x, axis, last)?;
    let shape = b.shape(signals);
    let (rows, signal) = shape.split_at(last - 1);
    let y = compute(b.reshape(signals, [&[rows.iter().product()], signal].concat())?)?;
    b.move_axis(b.reshape(y, [rows, &b.shape(y)[1..]].concat())?, last, axis)
}

/// `length`, in a run where a transform can have it.
pub(super) fn checked_length(b: &Builder, length: &Size) -> Result<Size> {
    let why = || format!("a transform must have from 1 to {MAX_LENGTH} samples, not {length}");
    ensure!(length.room() <= MAX_LENGTH, "{}", why());
    b.require(1, length, why)?;
    Ok(length.positive())
}
