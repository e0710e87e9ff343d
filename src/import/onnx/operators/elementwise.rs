//! Arithmetic on single elements.

use super::prelude::*;
use crate::import::common;
use crate::import::onnx::training::Phase;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Abs", 6, |b, n| b.unary(ScalarOp::Abs, n.input(0)?)),
    Operator::new("Add", 7, |b, n| b.add(n.input(0)?, n.input(1)?)),
    Operator::new("Ceil", 6, |b, n| b.unary(ScalarOp::Ceil, n.input(0)?)),
    Operator::new("Div", 7, |b, n| b.div(n.input(0)?, n.input(1)?)).limits("Integer division by zero gives 0"),
    Operator::multiple("Dropout", 7, dropout).limits("Outside `castnet train`, training mode only with a ratio of 0"),
    Operator::new("Erf", 9, |b, n| as_float(b, n.input(0)?, |x| b.unary(ScalarOp::Erf, x))),
    Operator::new("Exp", 6, |b, n| b.unary(ScalarOp::Exp, n.input(0)?)),
    Operator::new("Expm1", 29, |b, n| b.unary(ScalarOp::Expm1, n.input(0)?)),
    Operator::new("Floor", 6, |b, n| b.unary(ScalarOp::Floor, n.input(0)?)),
    Operator::general("Identity", 1, |_, n| Ok(vec![n.binding(0)?])),
    Operator::new("Log", 6, |b, n| b.unary(ScalarOp::Log, n.input(0)?)),
    Operator::new("Log1p", 29, |b, n| b.unary(ScalarOp::Log1p, n.input(0)?)),
    Operator::new("Max", 6, |b, n| variadic(b, n, ScalarOp::Max)),
    Operator::new("Mean", 6, mean),
    Operator::new("Min", 6, |b, n| variadic(b, n, ScalarOp::Min)),
    Operator::new("Mod", 10, modulo).limits("An integer divisor of zero gives 0"),
    Operator::new("Mul", 7, |b, n| b.mul(n.input(0)?, n.input(1)?)),
    Operator::new("Neg", 6, |b, n| b.unary(ScalarOp::Neg, n.input(0)?)),
    Operator::new("Pow", 7, power),
    Operator::new("Reciprocal", 6, |b, n| b.div(1, n.input(0)?)),
    Operator::new("Round", 11, |b, n| b.unary(ScalarOp::Round, n.input(0)?)),
    Operator::new("Sign", 9, sign),
    Operator::new("Sqrt", 6, |b, n| b.unary(ScalarOp::Sqrt, n.input(0)?)),
    Operator::new("Sub", 7, |b, n| b.sub(n.input(0)?, n.input(1)?)),
    Operator::new("Sum", 6, |b, n| variadic(b, n, ScalarOp::Add)),
];

/// Like [`widened`], for a function of real numbers that is also defined on integers. Those go through `f64`.
pub(super) fn as_float(b: &Builder, x: Value, compute: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    match b.element(x) {
        element if element.is_integer() => b.cast(compute(b.cast(x, ElementType::F64)?)?, element),
        _ => widened(b, x, compute),
    }
}

/// Combines all the inputs, from left to right, in their widened type.
fn combine(b: &Builder, n: &Node, op: ScalarOp) -> Result<Value> {
    let inputs = n.inputs()?;
    inputs[1..].iter().try_fold(b.widen(inputs[0])?, |total, &x| b.map(op, &[total.into(), b.widen(x)?.into()]))
}

fn variadic(b: &Builder, n: &Node, op: ScalarOp) -> Result<Value> {
    b.narrow(combine(b, n, op)?, b.element(n.input(0)?))
}

fn mean(b: &Builder, n: &Node) -> Result<Value> {
    let inputs = n.inputs()?;
    b.narrow(b.div(combine(b, n, ScalarOp::Add)?, inputs.len() as u64)?, b.element(inputs[0]))
}

/// The remainder has the sign of the divisor, or with `fmod` that of the dividend.
fn modulo(b: &Builder, n: &Node) -> Result<Value> {
    let divisor = n.input(1)?;
    let remainder = b.map(ScalarOp::Rem, &[n.input(0)?.into(), divisor.into()])?;
    if n.attribute_or("fmod", false)? {
        return Ok(remainder);
    }
    let element = b.element(divisor);
    let is_negative = b.less(divisor, 0)?;
    let signs_agree = b.equal(b.less(remainder, 0)?, is_negative)?;
    let nonzero = b.select(signs_agree, remainder, b.add(remainder, divisor)?)?;
    let zero = b.scalar(element, 0)?;
    let signed_zero = if element.is_float() { b.select(is_negative, -0.0, zero)? } else { zero };
    b.select(b.equal(remainder, 0)?, signed_zero, nonzero)
}

fn sign(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, n.input(0)?, |x| common::sign(b, x))
}

/// The exponent may be of another type than the base, which is the type of the result.
fn power(b: &Builder, n: &Node) -> Result<Value> {
    let base = n.input(0)?;
    let exponent = b.widen(n.input(1)?)?;
    let wide = b.element(b.widen(base)?);
    let other = b.element(exponent);
    let fits = |constant: Tensor| constant.scalars().all(|number| number.cast(wide).cast(other) == number);
    let common = match (wide.is_float(), other.is_float()) {
        _ if wide == other => wide,
        (false, false) => ElementType::I64,
        (true, _) if n.fold(exponent)?.is_some_and(fits) => wide,
        _ => ElementType::F64,
    };
    b.narrow(b.pow(b.cast(base, common)?, b.cast(exponent, common)?)?, b.element(base))
}

fn dropout(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    n.ignore_attributes(&["seed"]);
    let ratio =
        n.optional_input(1)?.map_or_else(|| b.scalar(ElementType::F32, n.attribute_or("ratio", 0.5f32)?), Ok)?;
    let mask = if n.opset < 10 { b.element(x) } else { ElementType::Bool };
    match n.phase() {
        Phase::AsStored if n.has_input(2) && n.scalar(2)?.to_i64() != 0 => ensure!(
            n.has_input(1) && n.scalar(1)?.to_f64() == 0.0,
            "training mode is only for `castnet train`: export the model for inference"
        ),
        Phase::Training(step) => {
            n.ignore_input(2);
            // No other dropout starts from as many nodes, so no two share their noise.
            let salt = (b.graph().len() as i64) << 40;
            let (y, kept) = b.dropout(x, b.reshape(ratio, &[])?, b.add(step.seed(), salt)?)?;
            return Ok(vec![y, b.cast(kept, mask)?]);
        }
        Phase::AsStored | Phase::Inference(_) => n.ignore_input(2),
    }
    Ok(vec![x, b.full(ValueType::new(mask, b.shape(x)), 1)?])
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn a_remainder_takes_the_sign_of_the_divisor_or_of_the_dividend() {
        let model = TestModel::new(13).input("x", tensor(&[5], &[-7, 7, -6, i32::MIN, 5]));
        let model = model.input("y", tensor(&[5], &[3, -3, 3, -1, 0])).node("Mod", &["x", "y"], &["z"]);
        assert_eq!(model.clone().value("z"), tensor(&[5], &[2, -2, 0, 0, 0]));
        assert_eq!(model.with("fmod", 1).value("z"), tensor(&[5], &[-1, 1, 0, 0, 0]));
    }

    #[test]
    fn an_exponent_is_not_rounded_to_the_type_of_the_base() {
        let model = TestModel::new(15).input("x", floats(&[1], &[-1.0])).ints("odd", &[(1 << 24) + 1]);
        assert_eq!(model.node("Pow", &["x", "odd"], &["y"]).value("y"), floats(&[1], &[-1.0]));
    }
}
