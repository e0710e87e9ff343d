//! Rectifiers and their smooth relatives.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::operands::{FLOAT_OR_BYTES, operand_type, real_function, rescaled, smooth_function};
use super::prelude::*;
use crate::import::common;
use crate::import::tflite::fixed_point::{look_up, shift_right_rounded};
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ELU", 1, elu).limits(FLOAT_OR_BYTES),
    Operator::new("GELU", 3, gelu),
    Operator::new("HARD_SWISH", 1, hard_swish).limits(FLOAT_OR_BYTES),
    Operator::new("LEAKY_RELU", 2, leaky_relu),
    Operator::new("PRELU", 1, prelu),
    Operator::new("RELU", 3, |b, n| rectify(b, n, Activation::Relu)),
    Operator::new("RELU6", 3, |b, n| rectify(b, n, Activation::Relu6))
        .limits("An output with a scale of its own is rescaled, as in LiteRT"),
    Operator::new("RELU_0_TO_1", 1, |b, n| rectify(b, n, Activation::Relu0To1)),
    Operator::new("RELU_N1_TO_1", 1, |b, n| rectify(b, n, Activation::ReluN1To1)),
];

fn rectify(b: &Builder, n: &Node, activation: Activation) -> Result<Value> {
    if operand_type(n, &[F32, I8, U8, I16])? == F32 {
        return activation.apply(b, n.input(0)?);
    }
    let factor = f64::from(n.input_quantization(0)?.scale) / f64::from(n.output_quantization()?.scale);
    rescaled(b, n.centered_input(0)?, factor, &activation.codes(n)?)
}

fn leaky_relu(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let alpha = n.option(0, 0f32)?;
    if operand_type(n, &[F32, I8, U8, I16])? == F32 {
        return b.select(b.less(x, 0)?, b.mul(x, alpha)?, x);
    }
    sloped(b, n, n.centered_input(0)?, alpha)
}

fn prelu(b: &Builder, n: &Node) -> Result<Value> {
    if operand_type(n, &[F32, I8, U8, I16])? == F32 {
        let x = n.input(0)?;
        return b.select(b.less(x, 0)?, b.mul(x, n.input(1)?)?, x);
    }
    sloped(b, n, b.mul(n.centered_input(0)?, n.centered_input(1)?)?, n.input_quantization(1)?.scale)
}

/// The quantized input where it is not negative, and elsewhere `below`, whose scale is `slope` times the input's.
fn sloped(b: &Builder, n: &Node, below: Value, slope: f32) -> Result<Value> {
    let x = n.centered_input(0)?;
    let codes = Activation::None.codes(n)?;
    let [from, to] = [n.input_quantization(0)?, n.output_quantization()?].map(|q| f64::from(q.scale));
    let below = rescale(b, below, &[Multiplier::new(from * f64::from(slope) / to)?])?;
    let above = rescale(b, x, &[Multiplier::new(from / to)?])?;
    codes.saturate(b, b.add(b.select(b.less(x, 0)?, below, above)?, codes.zero_point)?)
}

fn elu(b: &Builder, n: &Node) -> Result<Value> {
    real_function(b, n, |x| b.select(b.less(x, 0)?, b.unary(ScalarOp::Expm1, x)?, x))
}

fn gelu(b: &Builder, n: &Node) -> Result<Value> {
    let is_approximate = n.flag(0)?;
    let number = |x: f32| match is_approximate {
        true => 0.5 * x * (1.0 + tanh(FRAC_2_PI.sqrt() as f32 * (x + 0.044715 * x * x * x))),
        false => 0.5 * x * libm::erfcf(x * -FRAC_1_SQRT_2 as f32),
    };
    smooth_function(b, n, |x| common::gelu(b, x, is_approximate), number)
}

/// With the roundings of the C library that LiteRT calls, whose last bit can move a knot of a curve.
fn tanh(x: f32) -> f32 {
    let magnitude = match x.abs() {
        small @ ..1.0 => -libm::expm1f(-2.0 * small) / (libm::expm1f(-2.0 * small) + 2.0),
        large => 1.0 - 2.0 / (libm::expm1f(2.0 * large) + 2.0),
    };
    magnitude.copysign(x)
}

fn hard_swish(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let element = operand_type(n, &[F32, I8, U8])?;
    if element == F32 {
        return b.mul(x, b.clamp(b.add(b.mul(x, 1.0 / 6.0)?, 0.5)?, 0, 1)?);
    }
    // The reference works in 16 bits, on an input that is 7 bits finer. In the gate, 3 is the end of that range.
    let from = n.input_quantization(0)?;
    let to = n.output_quantization()?;
    let fine = from.scale / 128.0;
    let to_output = Multiplier::new((fine / to.scale).into())?;
    let to_gate = Multiplier::new((fine / (3.0 / 32768.0)).into())?;
    ensure!(to_output.exponent <= 0, "its output's scale is too fine for its input's");
    let times = |x: i32, m: Multiplier| (x * shift_right_rounded(m.fraction, 16).min(0x7fff) + (1 << 14)) >> 15;
    let doubled = |x: i32, count: i32| (i64::from(x) << count).clamp(-0x8000, 0x7fff) as i32;
    look_up(b, x, element, |code| {
        let x = (code - from.zero_point) << 7;
        let gate = match to_gate.exponent {
            left @ 1.. => doubled(times(doubled(x, left - 1), to_gate), 1),
            right => shift_right_rounded(times(x, to_gate), -right),
        };
        let gated = ((gate + 0x8000) >> 1) * times(x, to_output) / 0x8000;
        shift_right_rounded(gated, -to_output.exponent) + to.zero_point
    })
}
