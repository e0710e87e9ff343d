//! Conversions between real numbers and quantized ones, and from one scale to another.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("DEQUANTIZE", 10, |_, n| n.real_input(0)),
    Operator::new("QUANTIZE", 6, quantize).limits("One scale for the whole result"),
];

fn quantize(b: &Builder, n: &Node) -> Result<Value> {
    let codes = Activation::None.codes(n)?;
    let scale = n.output_quantization()?.scale;
    if !b.element(n.input(0)?).is_float() {
        let factor = f64::from(n.input_quantization(0)?.scale) / f64::from(scale);
        return codes.requantize(b, n.centered_input(0)?, &[Multiplier::new(factor)?]);
    }
    codes.round(b, b.div(n.real_input(0)?, scale)?)
}
