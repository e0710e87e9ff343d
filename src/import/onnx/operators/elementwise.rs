//! Arithmetic on single elements.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Add", 7, |b, n| b.add(n.input(0)?, n.input(1)?)),
    Operator::new("Div", 7, |b, n| b.div(n.input(0)?, n.input(1)?)).limits("Integer division by zero gives 0"),
    Operator::multiple("Dropout", 7, dropout).limits("In training mode, only a ratio of 0"),
    Operator::new("Erf", 9, |b, n| b.unary(ScalarOp::Erf, n.input(0)?)),
    Operator::new("Exp", 6, |b, n| b.unary(ScalarOp::Exp, n.input(0)?)),
    Operator::general("Identity", 1, |_, n| Ok(vec![n.binding(0)?])),
    Operator::new("Max", 6, |b, n| variadic(b, n, ScalarOp::Max)),
    Operator::new("Min", 6, |b, n| variadic(b, n, ScalarOp::Min)),
    Operator::new("Mul", 7, |b, n| b.mul(n.input(0)?, n.input(1)?)),
    Operator::new("Neg", 6, |b, n| b.unary(ScalarOp::Neg, n.input(0)?)),
    Operator::new("Pow", 7, power),
    Operator::new("Reciprocal", 6, |b, n| b.div(1, n.input(0)?)),
    Operator::new("Sqrt", 6, |b, n| b.unary(ScalarOp::Sqrt, n.input(0)?)),
    Operator::new("Sub", 7, |b, n| b.sub(n.input(0)?, n.input(1)?)),
    Operator::new("Sum", 6, |b, n| variadic(b, n, ScalarOp::Add)),
];

/// Combines all the inputs, from left to right.
fn variadic(b: &Builder, n: &Node, op: ScalarOp) -> Result<Value> {
    let inputs = n.inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |total, &x| b.map(op, &[total.into(), x.into()]))
}

/// The exponent may be of another type than the base, which is the type of the result.
fn power(b: &Builder, n: &Node) -> Result<Value> {
    let (base, exponent) = (n.input(0)?, n.input(1)?);
    let common = match (b.element(base), b.element(exponent)) {
        (base, exponent) if base.is_integer() && exponent.is_float() => ElementType::F64,
        _ => b.element(b.widen(base)?),
    };
    b.cast(b.pow(b.cast(base, common)?, b.cast(exponent, common)?)?, b.element(base))
}

fn dropout(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    n.ignore_attributes(&["ratio", "seed"]);
    n.ignore_input(1);
    if n.has_input(2) && n.scalar(2)?.to_i64() != 0 {
        ensure!(n.has_input(1) && n.scalar(1)?.to_f64() == 0.0, "training mode is not supported: export for inference");
    }
    let mask = TensorType::new(if n.opset < 10 { b.element(x) } else { ElementType::Bool }, b.shape(x));
    Ok(vec![x, b.full(&mask, 1)?])
}
