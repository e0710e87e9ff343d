//! Sums, differences and products of two tensors, which broadcast together.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ADD", 6, |b, n| sum(b, n, ScalarOp::Add)),
    Operator::new("MUL", 8, mul).complex(),
    Operator::new("SUB", 5, |b, n| sum(b, n, ScalarOp::Sub)),
];

/// Whether the operands stand for real numbers. Wider integers are added as they are, even if they have a scale.
fn is_quantized(n: &Node) -> Result<bool> {
    let info = n.input_info(0)?;
    Ok(info.is_quantized() && info.element()?.size() <= 2)
}

fn plain(b: &Builder, n: &Node, op: ScalarOp) -> Result<Value> {
    Activation::of(n, 0)?.apply(b, b.map(op, &[n.input(0)?.into(), n.input(1)?.into()])?)
}

/// Quantized operands are first brought to a common scale, which is much finer than either of theirs.
fn sum(b: &Builder, n: &Node, op: ScalarOp) -> Result<Value> {
    if !is_quantized(n)? {
        return plain(b, n, op);
    }
    let shift =
        if [0, 1].into_iter().any(|index| n.input(index).is_ok_and(|x| b.element(x).size() > 1)) { 15 } else { 20 };
    let scales = [n.input_quantization(0)?.scale, n.input_quantization(1)?.scale].map(f64::from);
    let common = 2.0 * scales[0].max(scales[1]);
    let operand = |index: usize| {
        let x = n.centered_input(index)?;
        let factor = scales[index] / common;
        let shifted = |count: i32| b.map(ScalarOp::Shl, &[x.into(), count.into()]);
        // The operand of the greater scale is exactly halved.
        if factor == 0.5 { shifted(shift - 1) } else { rescale(b, shifted(shift)?, &[Multiplier::new(factor)?]) }
    };
    let total = b.map(op, &[operand(0)?.into(), operand(1)?.into()])?;
    let factor = common / (f64::from(1 << shift) * f64::from(n.output_quantization()?.scale));
    Activation::of(n, 0)?.codes(n)?.requantize(b, total, &[Multiplier::new(factor)?])
}

fn mul(b: &Builder, n: &Node) -> Result<Value> {
    if n.output_info(0)?.is_complex() {
        return super::complex::product(b, n);
    }
    if !is_quantized(n)? {
        return plain(b, n, ScalarOp::Mul);
    }
    let [x, y, result] =
        [n.input_quantization(0)?, n.input_quantization(1)?, n.output_quantization()?].map(|q| f64::from(q.scale));
    let product = b.mul(n.centered_input(0)?, n.centered_input(1)?)?;
    Activation::of(n, 0)?.codes(n)?.requantize(b, product, &[Multiplier::new(x * y / result)?])
}
