//! Convolutions and fully connected layers: an input times weights, plus a bias, through an activation.

use super::prelude::*;
use super::window::{channels_second, space, window};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("CONV_2D", conv),
    Operator::new("DEPTHWISE_CONV_2D", depthwise_conv),
    Operator::new("FULLY_CONNECTED", fully_connected).limits("Not with shuffled weights"),
];

fn conv(b: &Builder, n: &Node) -> Result<Value> {
    let layer = Layer { activation: Activation::of(n, 3)?, channel_axis: 0, scaling: Scaling::of_convolution(n)? };
    layer.apply(b, n, |x, filter| convolve(b, n, x, filter, 4))
}

/// The depth multiplier follows from the shapes. The option that repeats it is wrong in some files.
fn depthwise_conv(b: &Builder, n: &Node) -> Result<Value> {
    let layer = Layer { activation: Activation::of(n, 4)?, channel_axis: 3, scaling: Scaling::of_convolution(n)? };
    layer.apply(b, n, |x, filter| {
        ensure!(matches!(b.shape(filter)[..], [1, _, _, _]), "its filter must be 1xHxWxC, not {}", b.ty(filter));
        convolve(b, n, x, b.transpose(filter, &[3, 1, 2, 0])?, 5)
    })
}

/// `filter` is `[outputs, height, width, inputs of a group]`. The dilations across and down start at `slot`.
fn convolve(b: &Builder, n: &Node, x: Value, filter: Value, slot: u16) -> Result<Value> {
    let dilations = [n.size_option(slot + 1, "dilation", 1)?, n.size_option(slot, "dilation", 1)?];
    let window = window(n, space(b, x)?, space(b, filter)?, dilations)?;
    let (channels, depth) = (b.extent(x, 3)?, b.extent(filter, 3)?);
    ensure!(depth > 0 && channels.is_multiple_of(depth), "its filter takes {depth} channels, but is given {channels}");
    channels_second(b, x, |x| b.conv(x, b.move_axis(filter, 3, 1)?, &window, channels / depth))
}

fn fully_connected(b: &Builder, n: &Node) -> Result<Value> {
    ensure!(n.option(1, 0i8)? == 0, "shuffled weights are not supported");
    let scaling = if n.input_info(1)?.scales.len() == 1 { Scaling::Single } else { Scaling::Double };
    let layer = Layer { activation: Activation::of(n, 0)?, channel_axis: 0, scaling };
    let (input, weights) = (b.ty(n.input(0)?), b.ty(n.input(1)?));
    let [units, depth @ (1..)] = weights.shape[..] else { bail!("its weights must be a matrix, not {weights}") };
    let keeps_axes = n.flag(2)?;
    let fits = if keeps_axes { input.shape.last() == Some(&depth) } else { input.len().is_multiple_of(depth) };
    ensure!(fits, "its input {input} does not fit its weights {weights}");
    let rows = [input.len() / depth, depth];
    let y = layer.apply(b, n, |x, weights| b.matmul(b.reshape(x, &rows)?, b.transpose(weights, &[1, 0])?))?;
    if keeps_axes { b.reshape(y, &[&input.shape[..input.shape.len() - 1], &[units]].concat()) } else { Ok(y) }
}

/// An operator whose inputs are the data, the weights and perhaps a bias, and whose result has its channels last.
struct Layer {
    activation: Activation,
    /// The axis of the weights that runs over the result's channels.
    channel_axis: usize,
    scaling: Scaling,
}

/// The precision in which the reference multiplies the scales of the input and the weights.
#[derive(Clone, Copy)]
enum Scaling {
    Single,
    Double,
}

impl Scaling {
    fn of_convolution(n: &Node) -> Result<Self> {
        Ok(if n.output_element()? == ElementType::U8 { Self::Single } else { Self::Double })
    }
}

impl Layer {
    fn apply(&self, b: &Builder, n: &Node, product: impl Fn(Value, Value) -> Result<Value>) -> Result<Value> {
        use ElementType::*;
        let (x, bias) = (n.input(0)?, n.optional_input(2)?);
        if b.element(x).is_float() {
            let sums = product(n.real_input(0)?, real_weights(b, n)?)?;
            let sums = with_bias(b, sums, bias.map(|_| n.real_input(2)).transpose()?)?;
            return b.cast(self.activation.apply(b, sums)?, b.element(x));
        }
        let accumulator = match (b.element(x), b.element(n.input(1)?), bias.map(|bias| b.element(bias))) {
            (I8 | I16, I8, None | Some(I32)) | (U8, U8, None | Some(I32)) => I32,
            (I16, I8, Some(I64)) => I64,
            (x, weights, None) => bail!("an input of {x} with weights of {weights} is not supported"),
            (x, weights, Some(bias)) => {
                bail!("an input of {x} with weights of {weights} and a bias of {bias} is not supported")
            }
        };
        let multipliers = self.multipliers(n)?;
        let operand = |index: usize| b.cast(n.centered_input(index)?, accumulator);
        let sums = with_bias(b, product(operand(0)?, operand(1)?)?, bias)?;
        self.activation.codes(n)?.requantize(b, sums, &multipliers)
    }

    fn multipliers(&self, n: &Node) -> Result<Vec<Multiplier>> {
        let (input, weights, output) =
            (n.input_quantization(0)?.scale, n.input_info(1)?, n.output_quantization()?.scale);
        let (channels, axis) = (weights.channels()?, self.channel_axis);
        ensure!(
            channels.len() == 1 || weights.quantized_axis() == axis,
            "the scales of its weights must run along axis {axis}"
        );
        let product = |scale: f32| match self.scaling {
            Scaling::Single => f64::from(input * scale),
            Scaling::Double => f64::from(input) * f64::from(scale),
        };
        channels.iter().map(|channel| Multiplier::new(product(channel.scale) / f64::from(output))).collect()
    }
}

fn real_weights(b: &Builder, n: &Node) -> Result<Value> {
    let weights = n.input(1)?;
    if b.element(weights) != ElementType::U8 {
        return n.real_input(1);
    }
    // The first hybrid models are older than the type INT8, and keep signed weights under the type UINT8.
    let signed = b.unary(ScalarOp::Bitcast(ElementType::I8), weights)?;
    b.mul(b.cast(signed, ElementType::F32)?, n.input_quantization(1)?.scale)
}

fn with_bias(b: &Builder, sums: Value, bias: Option<Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(sums) };
    let channels = b.extent(sums, b.rank(sums) - 1)?;
    ensure!(b.ty(bias).len() == channels, "its bias {} does not fit {channels} channels", b.ty(bias));
    b.add(sums, b.reshape(bias, &[channels])?)
}
