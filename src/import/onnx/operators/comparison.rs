//! Comparisons, logic and operations on bits.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("And", 7, |b, n| b.and(n.input(0)?, n.input(1)?)),
    Operator::new("BitShift", 11, bit_shift),
    Operator::new("BitwiseAnd", 18, |b, n| binary(b, n, ScalarOp::And)),
    Operator::new("BitwiseNot", 18, |b, n| b.unary(ScalarOp::Not, n.input(0)?)),
    Operator::new("BitwiseOr", 18, |b, n| binary(b, n, ScalarOp::Or)),
    Operator::new("BitwiseXor", 18, |b, n| binary(b, n, ScalarOp::Xor)),
    Operator::new("Equal", 7, |b, n| b.equal(n.input(0)?, n.input(1)?)),
    Operator::new("Greater", 7, |b, n| b.less(n.input(1)?, n.input(0)?)),
    Operator::new("GreaterOrEqual", 12, |b, n| b.less_equal(n.input(1)?, n.input(0)?)),
    Operator::new("IsInf", 10, is_infinite),
    Operator::new("IsNaN", 9, |b, n| is_nan(b, n.input(0)?)),
    Operator::new("Less", 7, |b, n| b.less(n.input(0)?, n.input(1)?)),
    Operator::new("LessOrEqual", 12, |b, n| b.less_equal(n.input(0)?, n.input(1)?)),
    Operator::new("Not", 1, |b, n| b.unary(ScalarOp::Not, n.input(0)?)),
    Operator::new("Or", 7, |b, n| b.or(n.input(0)?, n.input(1)?)),
    Operator::new("Where", 9, |b, n| b.select(n.input(0)?, n.input(1)?, n.input(2)?)),
    Operator::new("Xor", 7, |b, n| binary(b, n, ScalarOp::Xor)),
];

fn binary(b: &Builder, n: &Node, op: ScalarOp) -> Result<Value> {
    b.map(op, &[n.input(0)?.into(), n.input(1)?.into()])
}

fn bit_shift(b: &Builder, n: &Node) -> Result<Value> {
    match n.attribute("direction")? {
        "LEFT" => binary(b, n, ScalarOp::Shl),
        "RIGHT" => binary(b, n, ScalarOp::Shr),
        other => bail!("its direction is {other:?}, but must be LEFT or RIGHT"),
    }
}

pub(super) fn is_nan(b: &Builder, x: Value) -> Result<Value> {
    b.unary(ScalarOp::Not, b.equal(x, x)?)
}

fn is_infinite(b: &Builder, n: &Node) -> Result<Value> {
    // A guard against overflow asks about the value in its own type. That is widened, because some narrow floats have no
    // infinity to compare with.
    let x = n.input(0)?;
    let x = b.widen(b.cast(x, b.element(x))?)?;
    ensure!(b.element(x).is_float(), "its input must hold floats, not {}", b.ty(x));
    match (n.attribute_or("detect_negative", true)?, n.attribute_or("detect_positive", true)?) {
        (true, true) => b.equal(b.unary(ScalarOp::Abs, x)?, f64::INFINITY),
        (true, false) => b.equal(x, f64::NEG_INFINITY),
        (false, true) => b.equal(x, f64::INFINITY),
        (false, false) => b.full(ValueType::new(ElementType::Bool, b.shape(x)), false),
    }
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn a_shift_by_the_width_or_more_leaves_only_the_sign() {
        let model = TestModel::new(28).input("x", tensor(&[3], &[-8i8, -8, 8])).input("y", tensor(&[3], &[1i8, 8, -1]));
        let shift = |direction| model.clone().node("BitShift", &["x", "y"], &["z"]).with("direction", direction);
        assert_eq!(shift("RIGHT").value("z"), tensor(&[3], &[-4i8, -1, 0]));
        assert_eq!(shift("LEFT").value("z"), tensor(&[3], &[-16i8, 0, 0]));
        shift("UP").refuses("z", "LEFT or RIGHT");
    }
}
