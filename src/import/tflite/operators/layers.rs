//! Convolutions and fully connected layers: an input times weights, plus a bias, through an activation.

use super::prelude::*;
use super::window::{space, window};
use crate::import::slide::{windows, zero_padded};
use crate::tensor::ElementType::{F64, I8, I16, I32, I64, U8};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("CONV_2D", 8, conv),
    Operator::new("DEPTHWISE_CONV_2D", 7, depthwise_conv),
    Operator::new("FULLY_CONNECTED", 17, fully_connected).limits("Not with shuffled weights"),
];

fn conv(b: &Builder, n: &Node) -> Result<Value> {
    let y = Layer::Conv.apply(b, n, |x, filter| convolve(b, n, x, filter, 4))?;
    b.move_axis(y, 1, 3)
}

/// The depth multiplier follows from the shapes, so the option that repeats it is not read.
fn depthwise_conv(b: &Builder, n: &Node) -> Result<Value> {
    let y = Layer::Depthwise.apply(b, n, |x, filter| {
        ensure!(matches!(b.fixed_shape(filter)?[..], [1, _, _, _]), "its filter must be 1xHxWxC, not {}", b.ty(filter));
        convolve(b, n, x, b.transpose(filter, &[3, 1, 2, 0])?, 5)
    })?;
    b.move_axis(y, 1, 3)
}

/// `filter` is `[outputs, height, width, inputs of a group]`. The dilations across and down start at `slot`.
fn convolve(b: &Builder, n: &Node, x: Value, filter: Value, slot: u16) -> Result<Value> {
    let dilations = [n.size_option(slot + 1, "dilation", 1)?, n.size_option(slot, "dilation", 1)?];
    let [height, width] = space(b, filter)?;
    let slides = window(b, n, space(b, x)?, [b.fixed(&height)?, b.fixed(&width)?], dilations)?;
    let channels = b.fixed(&b.extent(x, 3)?)?;
    let depth = b.fixed(&b.extent(filter, 3)?)?;
    ensure!(depth > 0 && channels.is_multiple_of(depth), "its filter takes {depth} channels, but is given {channels}");
    b.conv(
        b.move_axis(zero_padded(b, x, 1, &slides)?, 3, 1)?,
        b.move_axis(filter, 3, 1)?,
        &windows(&slides),
        channels / depth,
    )
}

fn fully_connected(b: &Builder, n: &Node) -> Result<Value> {
    ensure!(n.option(1, 0i8)? == 0, UnsupportedForm, "shuffled weights are not supported");
    let input = b.ty(n.input(0)?);
    let weights = b.ty(n.input(1)?);
    let (units, depth) = match &weights.shape[..] {
        [units, depth] if *depth != 0 => (units.clone(), depth.clone()),
        _ => bail!("its weights must be a matrix, not {weights}"),
    };
    let keeps_axes = n.flag(2)?;
    let why = || format!("its input {input} does not fit its weights {weights}");
    let count = match input.shape.split_last() {
        Some((last, outer)) if keeps_axes => b.agree(last, &depth, why).map(|_| outer.iter().product())?,
        None if keeps_axes => bail!("{}", why()),
        _ => input.count().quotient(&depth),
    };
    b.agree(&count * &depth, input.count(), why)?;
    let rows = Shape::from([count, depth]);
    let y = Layer::FullyConnected
        .apply(b, n, |x, weights| b.matmul(b.reshape(x, &rows)?, b.transpose(weights, &[1, 0])?))?;
    if keeps_axes { b.reshape(y, [&input.shape[..input.shape.len() - 1], &[units]].concat()) } else { Ok(y) }
}

/// An operator whose inputs are the data, the weights and perhaps a bias.
#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Conv,
    Depthwise,
    FullyConnected,
}

impl Layer {
    /// The channels of the product are its axis 1. All that follows keeps its layout, and so runs as its epilogue.
    fn apply(self, b: &Builder, n: &Node, product: impl Fn(Value, Value) -> Result<Value>) -> Result<Value> {
        let activation = Activation::of(
            n,
            match self {
                Self::Conv => 3,
                Self::Depthwise => 4,
                Self::FullyConnected => 0,
            },
        )?;
        let element = b.element(n.input(0)?);
        let bias = n.optional_input(2)?;
        if element.is_float() {
            let sums = product(n.real_input(0)?, n.real_weights(1)?)?;
            let sums = with_bias(b, sums, bias.map(|_| n.real_input(2)).transpose()?)?;
            return b.cast(activation.apply(b, sums)?, element);
        }
        let accumulator = accumulator(element, b.element(n.input(1)?), bias.map(|bias| b.element(bias)))?;
        let operand = |index: usize| b.cast(n.centered_input(index)?, accumulator);
        let sums = with_bias(b, product(operand(0)?, operand(1)?)?, bias)?;
        let codes = activation.codes(n)?;
        let factors = self.factors(n)?;
        if let (Self::FullyConnected, U8, &[factor]) = (self, element, &factors[..]) {
            // Only LiteRT has this kernel, and it rounds once.
            return codes.round(b, b.mul(b.cast(sums, F64)?, factor)?);
        }
        codes.requantize_along(b, sums, &factors.into_iter().map(Multiplier::new).collect::<Result<Vec<_>>>()?, 1)
    }

    /// From the scale of the sums to that of the result: one factor, or one for each channel.
    fn factors(self, n: &Node) -> Result<Vec<f64>> {
        let input = n.input_quantization(0)?.scale;
        let weights = n.input_info(1)?;
        let output = n.output_quantization()?.scale;
        let channels = weights.channels()?;
        let axis = if self == Self::Depthwise { 3 } else { 0 };
        ensure!(
            channels.len() == 1 || weights.quantized_axis() == axis,
            "the scales of its weights must run along axis {axis}"
        );
        Ok(channels.iter().map(|channel| f64::from(input) * f64::from(channel.scale) / f64::from(output)).collect())
    }
}

fn accumulator(x: ElementType, weights: ElementType, bias: Option<ElementType>) -> Result<ElementType> {
    match (x, weights, bias) {
        (I8, I8, None | Some(I32)) | (U8, U8, None | Some(I32)) | (I16, I8, Some(I32)) => Ok(I32),
        (I16, I8, None | Some(I64)) => Ok(I64),
        (_, _, None) => bail!(UnsupportedForm, "an input of {x} with weights of {weights} is not supported"),
        (_, _, Some(bias)) => {
            bail!(UnsupportedForm, "an input of {x} with weights of {weights} and a bias of {bias} is not supported")
        }
    }
}

/// The channels are axis 1.
pub(super) fn with_bias(b: &Builder, sums: Value, bias: Option<Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(sums) };
    let channels = b.extent(sums, 1)?;
    b.agree(b.ty(bias).count(), &channels, || format!("its bias {} does not fit {channels} channels", b.ty(bias)))?;
    b.add(sums, b.broadcast_along(b.reshape(bias, [channels])?, 1, b.shape(sums))?)
}
