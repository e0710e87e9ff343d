//! Conversions between element types.

use super::prelude::*;
use crate::graph::is_half;
use crate::import::onnx::proto::TensorTypeProto;
use crate::import::onnx::scope::Binding;
use crate::tensor::ElementType::*;
use crate::tensor::power_of_two;

const LIMITS: &str = "No strings or complex numbers";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("BitCast", 26, bitcast).limits("No complex numbers"),
    Operator::general("Cast", 6, cast_any).limits(LIMITS),
    Operator::new("CastLike", 15, |b, n| cast(b, n, b.element(n.input(1)?))).limits(LIMITS),
];

#[derive(Clone, Copy)]
enum Rounding {
    Up,
    Down,
    Nearest,
}

/// Converters cast the names of classes to the type that they have.
fn cast_any(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    Ok(vec![match n.binding(0)? {
        strings @ Binding::Strings(..) if n.attribute::<i64>("to")? == i64::from(TensorTypeProto::STRING) => strings,
        _ => cast(b, n, n.attribute("to")?)?.into(),
    }])
}

fn cast(b: &Builder, n: &Node, to: ElementType) -> Result<Value> {
    let x = n.input(0)?;
    let saturates = n.attribute_or("saturate", true)?;
    let modes = [("up", Rounding::Up), ("down", Rounding::Down), ("nearest", Rounding::Nearest)];
    let from = b.element(x);
    let rounding = n.choice("round_mode", &modes)?;
    match to {
        F8E8M0 => {
            let size = b.unary(ScalarOp::Abs, before_narrowing(b, x, to)?)?;
            let limited = b.clamp(size, power_of_two(0), power_of_two(254))?;
            let limited = if saturates { limited } else { b.select(b.equal(limited, size)?, size, f64::NAN)? };
            to_power_of_two(b, limited, rounding)
        }
        // Before opset 24 the specification's table has NaN for an infinity in the FNUZ types, but its reference
        // implementation saturates that too.
        _ if is_float8(to) && saturates => b.cast_saturating(before_narrowing(b, x, to)?, to),
        // A model that was converted to halves may keep its cache in `f32`. Rounding would rewrite all of it in each step.
        _ if from == F32 && is_half(to) && b.is_state(x) => b.narrow(x, to),
        _ if from == to => b.cast(x, to),
        _ if to.is_float() && to.size() < 4 => b.cast(before_narrowing(b, x, to)?, to),
        // A float out of range is undefined. For these types the reference implementation gives 0.
        I2 | U2 | I4 | U4 if from.is_float() => {
            let whole = b.cast(x, I32)?;
            let wrapped = b.cast(whole, to)?;
            b.select(b.equal(b.cast(wrapped, I32)?, whole)?, wrapped, 0)
        }
        _ => b.cast(x, to),
    }
}

/// Whether the attribute `saturate` chooses between the greatest number and infinity or NaN.
pub(super) fn is_float8(element: ElementType) -> bool {
    matches!(element, F8E4M3FN | F8E4M3FNUZ | F8E5M2 | F8E5M2FNUZ)
}

/// An `f32` that rounds to the narrow float `to` as `x` itself would. The nearest `f32` might be a tie that `x` is not.
fn before_narrowing(b: &Builder, x: Value, to: ElementType) -> Result<Value> {
    // The other narrow floats overflow before an integer is too long for `f32`.
    let holds_long_integers = matches!(to, BF16 | F8E8M0);
    match b.element(x) {
        F64 => round_to_odd(b, x),
        I32 | U32 if holds_long_integers => round_to_odd(b, b.cast(x, F64)?),
        I64 | U64 if holds_long_integers => {
            const SPARE_BITS: i64 = (1 << (64 - f64::MANTISSA_DIGITS)) - 1;
            // The sum carries into the lowest bit that is kept if any bit below it is set.
            let odd = b.and(b.or(x, b.add(b.and(x, SPARE_BITS)?, SPARE_BITS)?)?, !SPARE_BITS)?;
            let is_exact = b.less(b.unary(ScalarOp::Abs, b.cast(x, F64)?)?, 1i64 << f64::MANTISSA_DIGITS)?;
            round_to_odd(b, b.cast(b.select(is_exact, x, odd)?, F64)?)
        }
        _ => b.cast(x, F32),
    }
}

/// The `f64` `x` as an `f32`: exactly, or else whichever of its two neighbors has its last bit set.
fn round_to_odd(b: &Builder, x: Value) -> Result<Value> {
    let nearest = b.cast(x, F32)?;
    let bits = b.unary(ScalarOp::Bitcast(I32), nearest)?;
    let back = b.cast(nearest, F64)?;
    let has_grown = b.less(b.unary(ScalarOp::Abs, x)?, b.unary(ScalarOp::Abs, back)?)?;
    let odd = b.or(b.sub(bits, b.cast(has_grown, I32)?)?, 1)?;
    b.unary(ScalarOp::Bitcast(F32), b.select(b.equal(x, back)?, bits, odd)?)
}

/// Rounds an `f32` that is NaN or within the range of `f8e8m0`.
fn to_power_of_two(b: &Builder, x: Value, rounding: Rounding) -> Result<Value> {
    let nearest = b.widen(b.cast(x, F8E8M0)?)?;
    let power = match rounding {
        Rounding::Up => b.select(b.less(nearest, x)?, b.mul(nearest, 2.0)?, nearest)?,
        Rounding::Down => b.select(b.less(x, nearest)?, b.mul(nearest, 0.5)?, nearest)?,
        Rounding::Nearest => x,
    };
    b.cast(power, F8E8M0)
}

fn bitcast(b: &Builder, n: &Node) -> Result<Value> {
    // ONNX counts the whole byte of a `bool`.
    let stored = |element: ElementType| if element == Bool { U8 } else { element };
    let x = n.input(0)?;
    let to: ElementType = n.attribute("to")?;
    let from = b.element(x);
    ensure!(stored(from).bits() == stored(to).bits(), "{from} and {to} do not have the same number of bits");
    b.cast(b.unary(ScalarOp::Bitcast(stored(to)), b.cast(x, stored(from))?)?, to)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::onnx::testing::*;

    const INFINITY: f64 = f64::INFINITY;

    fn casting(x: Tensor, to: ElementType) -> TestModel {
        TestModel::new(25).input("x", x).node("Cast", &["x"], &["y"]).with("to", to as i64)
    }

    fn values(model: TestModel) -> Vec<f64> {
        model.value("y").scalars().map(|y| y.to_f64()).collect()
    }

    #[test]
    fn float8_saturates_unless_told_not_to() {
        let x = Tensor::vector(&[1e6, -INFINITY, f64::NAN, -0.0]);
        for (to, saturated, unsaturated) in [
            (F8E4M3FN, [0x7e, 0xfe, 0x7f, 0x80], [0x7f, 0xff, 0x7f, 0x80]),
            (F8E4M3FNUZ, [0x7f, 0xff, 0x80, 0], [0x80, 0x80, 0x80, 0]),
            (F8E5M2, [0x7b, 0xfb, 0x7e, 0x80], [0x7c, 0xfc, 0x7e, 0x80]),
            (F8E5M2FNUZ, [0x7f, 0xff, 0x80, 0], [0x80, 0x80, 0x80, 0]),
            (F4E2M1, [7, 15, 7, 8], [7, 15, 7, 8]),
        ] {
            assert_eq!(casting(x.clone(), to).value("y").bytes(), saturated, "{to}");
            assert_eq!(casting(x.clone(), to).with("saturate", 0).value("y").bytes(), unsaturated, "{to}");
        }
    }

    #[test]
    fn powers_of_two_round_as_asked() {
        let x = Tensor::vector(&[1.0, 1.0 + 1e-12, 1.5 - 1e-12, 1.5, 1.2 * power_of_two(0), 0.0, 1e300, f64::NAN]);
        let codes = |model: TestModel| model.value("y").bytes().to_vec();
        let model = casting(x, F8E8M0);
        assert_eq!(codes(model.clone()), [127, 128, 128, 128, 1, 0, 254, 255]);
        assert_eq!(codes(model.clone().with("round_mode", "down")), [127, 127, 127, 127, 0, 0, 254, 255]);
        let nearest = model.with("round_mode", "nearest").with("saturate", 0);
        assert_eq!(codes(nearest), [127, 127, 127, 128, 0, 255, 255, 255]);
    }

    #[test]
    fn wide_numbers_are_rounded_once() {
        let around = |tie: f64| Tensor::vector(&[tie.next_down(), tie, tie.next_up(), -tie.next_up()]);
        assert_eq!(values(casting(around(2049.0), F16)), [2048.0, 2048.0, 2050.0, -2050.0]);
        assert_eq!(values(casting(around(19.0), F8E4M3FN)), [18.0, 20.0, 20.0, -20.0]);
        assert_eq!(values(casting(Tensor::vector(&[1e300, 1e-300]), BF16)), [INFINITY, 0.0]);
        let expected = |shift: u32| [256i64, 258, -258, 3].map(|y| (y << if y == 3 { 0 } else { shift }) as f64);
        let short = 257i32 << 22;
        let long = 257i64 << 54;
        assert_eq!(values(casting(Tensor::vector(&[short, short + 1, -short - 1, 3]), BF16)), expected(22));
        assert_eq!(values(casting(Tensor::vector(&[long, long + 1, -long - 1, 3]), BF16)), expected(54));
    }

    #[test]
    fn a_float_that_the_shortest_integers_cannot_hold_gives_zero() {
        assert_eq!(values(casting(Tensor::vector(&[-9.0f32, -1.9, 7.9, 8.0]), I4)), [0.0, -1.0, 7.0, 0.0]);
    }

    #[test]
    fn what_has_no_meaning_here_is_refused() {
        let model = |operator, to: i64| {
            TestModel::new(26).input("x", counting(&[2])).node(operator, &["x"], &["y"]).with("to", to)
        };
        model("Cast", 8).refuses("y", "string is not supported");
        model("BitCast", 14).refuses("y", "complex64 is not supported");
        model("BitCast", F16 as i64).refuses("y", "same number of bits");
    }
}
