//! Conversions between real numbers and quantized ones, and from one scale to another.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("DEQUANTIZE", |_, n| n.real_input(0)),
    Operator::new("QUANTIZE", quantize).limits("One scale for the whole result"),
];

fn quantize(b: &Builder, n: &Node) -> Result<Value> {
    let (codes, scale) = (Activation::None.codes(n)?, n.output_quantization()?.scale);
    if !b.element(n.input(0)?).is_float() {
        let factor = f64::from(n.input_quantization(0)?.scale) / f64::from(scale);
        return codes.requantize(b, n.centered_input(0)?, &[Multiplier::new(factor)?]);
    }
    let steps = b.div(n.real_input(0)?, scale)?;
    // Ties go away from zero. Adding a whole half would also carry the float just below a half.
    let nearly_half = b.scalar(ElementType::F32, 0.5f32.next_down())?;
    let away = b.add(steps, b.select(b.less(steps, 0.0)?, -0.5f32.next_down(), nearly_half)?)?;
    let [least, greatest] = [codes.range.start(), codes.range.end()].map(|code| code - i64::from(codes.zero_point));
    let whole = b.clamp(b.cast(away, ElementType::I32)?, least.max(i32::MIN.into()), greatest.min(i32::MAX.into()))?;
    b.cast(b.add(whole, codes.zero_point)?, codes.element)
}
