//! Transposed convolution.

use super::arguments::sizes;
use super::operands::operand_type;
use super::prelude::*;
use crate::graph::{Border, Spread, WindowAxis};
use crate::import::slide::same_padding;
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Convolution2DTransposeBias", 1, mediapipe).custom().limits("MediaPipe's. float32"),
    Operator::new("TRANSPOSE_CONV", 5, transpose_conv),
];

/// The windows down and across of the filters `[m, height, width, c]`.
fn windows(b: &Builder, filter: Value, strides: [usize; 2]) -> Result<[WindowAxis; 2]> {
    let [_, height, width, _] = extents(b, filter)?;
    let taps = [b.fixed(&height)?, b.fixed(&width)?];
    Ok([0, 1].map(|i| WindowAxis { stride: strides[i], ..WindowAxis::new(taps[i]) }))
}

/// Spreads the images `x` by the filters `[m, height, width, c]`.
fn spread(b: &Builder, x: Value, filter: Value, spreads: &[Spread; 2]) -> Result<Value> {
    b.move_axis(b.conv_transpose(b.move_axis(x, 3, 1)?, b.move_axis(filter, 3, 0)?, spreads, 1, Border::Absent)?, 1, 3)
}

fn transpose_conv(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(2)?;
    let filter = n.input(1)?;
    extents::<4>(b, x)?;
    let shape = sizes(b, n, 0)?;
    ensure!(shape.len() == 4, "its first input must be the shape of a batch of images");
    let strides = [n.size_option(2, "stride", 0)?, n.size_option(1, "stride", 0)?];
    let is_same = n.option(0, 0i8)? == 0;
    let activation = Activation::of(n, 3)?;
    let windows = windows(b, filter, strides)?;
    let spreads = [0, 1].map(|i| {
        let extent = shape[1 + i].clone();
        let padding = if is_same { same_padding(windows[i], &extent) } else { 0.into() };
        Spread { window: windows[i], cut: padding.quotient(2), extent }
    });
    let sums = |x: Value, filter: Value| {
        let sums = spread(b, x, filter, &spreads)?;
        let Some(bias) = n.optional_input(3)? else { return Ok(sums) };
        b.add(sums, b.broadcast_along(b.cast(bias, b.element(sums))?, 3, b.shape(sums))?)
    };
    let wide = match b.element(x) {
        F32 => return activation.apply(b, sums(x, n.real_input(1)?)?),
        I8 | U8 => I32,
        I16 => I64,
        element => bail!("it does not support {element}"),
    };
    let sums = sums(b.cast(n.centered_input(2)?, wide)?, b.cast(n.centered_input(1)?, wide)?)?;
    let weights = n.input_info(1)?;
    ensure!(weights.scales.len() == 1 || weights.quantized_axis() == 0, "its filters must each have one scale");
    let [from, to] = [n.input_quantization(2)?, n.output_quantization()?].map(|q| f64::from(q.scale));
    let multipliers = weights.channels()?.into_iter().map(|q| Multiplier::new(from * f64::from(q.scale) / to));
    activation.codes(n)?.requantize(b, sums, &multipliers.collect::<Result<Vec<_>>>()?)
}

/// Its options are a C struct that starts with the padding, where 1 is "same", and the strides across and down.
fn mediapipe(b: &Builder, n: &Node) -> Result<Value> {
    operand_type(n, &[F32])?;
    let fields: Vec<i32> = n.operation.custom_options.chunks_exact(4).map(bytemuck::pod_read_unaligned).collect();
    let [padding @ (1 | 2), across @ (1..), down @ (1..), ..] = fields[..] else { bail!("its options are not valid") };
    let x = n.input(0)?;
    let filter = n.real_input(1)?;
    let strides = [down as usize, across as usize];
    let input = extents::<4>(b, x)?;
    let windows = windows(b, filter, strides)?;
    let is_same = padding == 1;
    let spreads = [0, 1].map(|i| {
        // MediaPipe takes the padding from the input's extent, where TRANSPOSE_CONV takes it from the output's.
        let window = windows[i];
        let padding = if is_same { same_padding(window, &input[1 + i]) } else { 0.into() };
        let last_start = (&input[1 + i] - 1).positive() * window.stride;
        Spread { window, cut: padding.quotient(2), extent: (last_start + window.size - padding).positive() }
    });
    b.add(spread(b, x, filter, &spreads)?, n.real_input(2)?)
}
