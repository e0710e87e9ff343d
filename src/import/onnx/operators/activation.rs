//! Activation functions.

use super::prelude::*;
use super::reduction::{Tie, position_of};
use super::shape::merged_from;
use crate::import::common;
use crate::tensor::Scalar;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Celu", 12, celu),
    Operator::new("Clip", 6, clip),
    Operator::new("Elu", 6, |b, n| widened(b, n.input(0)?, |x| elu(b, x, n.attribute_or("alpha", 1.0)?))),
    Operator::new("GeGLU", 29, |b, n| gated(b, n, gelu)),
    Operator::new("Gelu", 20, |b, n| widened(b, n.input(0)?, |x| gelu(b, n, x))),
    Operator::new("Hardmax", 1, |b, n| along_softmax_axis(b, n, hardmax)),
    Operator::new("HardSigmoid", 6, hard_sigmoid),
    Operator::new("HardSwish", 14, hard_swish),
    Operator::new("LeakyRelu", 6, leaky_relu),
    Operator::new("LogSoftmax", 1, |b, n| along_softmax_axis(b, n, log_softmax)),
    Operator::new("Mish", 18, mish),
    Operator::new("PRelu", 7, prelu),
    Operator::new("Relu", 6, |b, n| b.max(n.input(0)?, 0)),
    Operator::new("Selu", 6, selu),
    Operator::new("Shrink", 9, shrink),
    Operator::new("Sigmoid", 6, |b, n| b.unary(ScalarOp::Sigmoid, n.input(0)?)),
    Operator::new("Softmax", 1, |b, n| along_softmax_axis(b, n, Builder::softmax)),
    Operator::new("Softplus", 1, |b, n| widened(b, n.input(0)?, |x| softplus(b, x))),
    Operator::new("Softsign", 1, softsign),
    Operator::new("SwiGLU", 28, |b, n| gated(b, n, swish)),
    Operator::new("Swish", 24, |b, n| widened(b, n.input(0)?, |x| swish(b, n, x))),
    Operator::new("Tanh", 6, |b, n| b.unary(ScalarOp::Tanh, n.input(0)?)),
    Operator::new("ThresholdedRelu", 10, thresholded_relu),
];

fn clip(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let bound = |name: &str, default: f32, index: usize| match n.opset {
        ..11 => b.scalar(b.element(x), n.attribute_or(name, default)?).map(Some),
        11.. => n.optional_input(index)?.map(|bound| b.reshape(bound, &[])).transpose(),
    };
    let x = bound("min", f32::MIN, 1)?.map_or(Ok(x), |low| b.max(x, low))?;
    bound("max", f32::MAX, 2)?.map_or(Ok(x), |high| b.min(x, high))
}

fn hard_sigmoid(b: &Builder, n: &Node) -> Result<Value> {
    let alpha = n.attribute_or("alpha", 0.2f32)?;
    let beta = n.attribute_or("beta", 0.5f32)?;
    widened(b, n.input(0)?, |x| b.clamp(b.add(b.mul(x, alpha)?, beta)?, 0, 1))
}

fn hard_swish(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, n.input(0)?, |x| b.mul(x, b.clamp(b.add(b.mul(x, 1.0 / 6.0)?, 0.5)?, 0, 1)?))
}

fn leaky_relu(b: &Builder, n: &Node) -> Result<Value> {
    let alpha = n.attribute_or("alpha", 0.01f32)?;
    widened(b, n.input(0)?, |x| b.select(b.less(x, 0)?, b.mul(x, alpha)?, x))
}

fn prelu(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let slope = n.input(1)?;
    b.select(b.less(x, 0)?, b.mul(x, b.broadcast(slope, b.shape(x))?)?, x)
}

fn thresholded_relu(b: &Builder, n: &Node) -> Result<Value> {
    let alpha = n.attribute_or("alpha", 1.0f32)?;
    widened(b, n.input(0)?, |x| b.select(b.less(alpha, x)?, x, 0))
}

fn shrink(b: &Builder, n: &Node) -> Result<Value> {
    let bias = n.attribute_or("bias", 0.0f32)?;
    let threshold = n.attribute_or("lambd", 0.5f32)?;
    widened(b, n.input(0)?, |x| {
        let real = if b.element(x).is_integer() { b.cast(x, ElementType::F64)? } else { x };
        // An `f64` cannot hold every 64-bit integer, so a whole bias is applied to the integer itself.
        let (from, bias) = if bias.fract() == 0.0 && bias.abs() < i64::MAX as f32 {
            (x, Scalar::from(bias as i64))
        } else {
            (real, bias.into())
        };
        let above = b.select(b.less(threshold, real)?, b.sub(from, bias)?, 0)?;
        b.select(b.less(real, -threshold)?, b.add(from, bias)?, above)
    })
}

pub(super) fn elu(b: &Builder, x: Value, alpha: f32) -> Result<Value> {
    b.select(b.less(x, 0)?, b.mul(b.unary(ScalarOp::Expm1, x)?, alpha)?, x)
}

fn celu(b: &Builder, n: &Node) -> Result<Value> {
    let alpha = n.attribute_or("alpha", 1.0f32)?;
    widened(b, n.input(0)?, |x| b.select(b.less(x, 0)?, b.mul(b.unary(ScalarOp::Expm1, b.div(x, alpha)?)?, alpha)?, x))
}

fn selu(b: &Builder, n: &Node) -> Result<Value> {
    let alpha = n.attribute_or("alpha", 1.673_263_2)?;
    let gamma = n.attribute_or("gamma", 1.050_701f32)?;
    widened(b, n.input(0)?, |x| b.mul(elu(b, x, alpha)?, gamma))
}

fn gelu(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    common::gelu(b, x, n.choice("approximate", &[("none", false), ("tanh", true)])?)
}

fn swish(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    b.mul(x, b.unary(ScalarOp::Sigmoid, b.mul(x, n.attribute_or("alpha", 1.0f32)?)?)?)
}

/// The activation of the first input, times the second.
fn gated(b: &Builder, n: &Node, activate: fn(&Builder, &Node, Value) -> Result<Value>) -> Result<Value> {
    let gate = n.input(0)?;
    let x = n.input(1)?;
    let why = || format!("its inputs must be alike, but are {} and {}", b.ty(gate), b.ty(x));
    ensure!(b.element(gate) == b.element(x), "{}", why());
    let x = b.conform(x, b.shape(gate), why)?;
    widened(b, gate, |gate| b.mul(activate(b, n, gate)?, b.widen(x)?))
}

/// `log(1 + e^x)`, without overflow.
pub(super) fn softplus(b: &Builder, x: Value) -> Result<Value> {
    let decay = b.unary(ScalarOp::Exp, b.unary(ScalarOp::Neg, b.unary(ScalarOp::Abs, x)?)?)?;
    b.add(b.max(x, 0)?, b.unary(ScalarOp::Log1p, decay)?)
}

fn mish(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, n.input(0)?, |x| b.mul(x, b.unary(ScalarOp::Tanh, softplus(b, x)?)?))
}

fn softsign(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, n.input(0)?, |x| b.div(x, b.add(b.unary(ScalarOp::Abs, x)?, 1)?))
}

fn hardmax(b: &Builder, x: Value, axis: usize) -> Result<Value> {
    let greatest = position_of(b, ReduceOp::Max, x, axis, Tie::First)?;
    b.cast(b.equal(b.iota(b.shape(x), axis)?, greatest)?, b.element(x))
}

pub(super) fn log_softmax(b: &Builder, x: Value, axis: usize) -> Result<Value> {
    widened(b, x, |x| {
        let shifted = b.sub(x, b.reduce_keeping(ReduceOp::Max, x, &[axis])?)?;
        // The greatest element adds exactly 1 to the sum. Keeping that apart keeps a result near 0 accurate.
        let sum = |x: Value| b.reduce_keeping(ReduceOp::Sum, x, &[axis]);
        let is_greatest = b.equal(shifted, 0)?;
        let ties = b.sub(sum(b.cast(is_greatest, b.element(x))?)?, 1)?;
        let others = sum(b.select(is_greatest, 0, b.unary(ScalarOp::Exp, shifted)?)?)?;
        b.sub(shifted, b.unary(ScalarOp::Log1p, b.add(others, ties)?)?)
    })
}

type AlongAxis = fn(&Builder, Value, usize) -> Result<Value>;

/// Before opset 13, the axis and all those after it count as one.
fn along_softmax_axis(b: &Builder, n: &Node, apply: AlongAxis) -> Result<Value> {
    let x = n.input(0)?;
    if n.opset >= 13 { apply(b, x, n.axis(x, -1)?) } else { along_last_axes(b, x, n.axis(x, 1)?, apply) }
}

/// Applies a function along one axis to `axis` and all those after it.
pub(super) fn along_last_axes(b: &Builder, x: Value, axis: usize, apply: AlongAxis) -> Result<Value> {
    b.reshape(apply(b, merged_from(b, x, axis)?, axis)?, b.shape(x))
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn softmax_flattens_before_opset_13() {
        let model =
            |opset| TestModel::new(opset).input("x", floats(&[1, 2, 2], &[3.0; 4])).node("Softmax", &["x"], &["y"]);
        assert_eq!(model(11).value("y"), floats(&[1, 2, 2], &[0.25; 4]));
        assert_eq!(model(13).value("y"), floats(&[1, 2, 2], &[0.5; 4]));
    }

    #[test]
    fn log_softmax_is_accurate_near_zero_and_with_ties() {
        let model = TestModel::new(13).input("x", floats(&[2, 2], &[0.0, -40.0, 3.0, 3.0]));
        let tiny = -(-40f64).exp() as f32;
        let half = -std::f32::consts::LN_2;
        assert_eq!(model.node("LogSoftmax", &["x"], &["y"]).value("y"), floats(&[2, 2], &[tiny, -40.0, half, half]));
    }

    #[test]
    fn an_empty_name_leaves_out_an_input() {
        let model = TestModel::new(13).input("x", counting(&[3])).initializer("high", floats(&[], &[1.0]));
        assert_eq!(model.node("Clip", &["x", "", "high"], &["y"]).value("y"), floats(&[3], &[0.0, 1.0, 1.0]));
    }

    #[test]
    fn softplus_and_mish_do_not_overflow() {
        for name in ["Softplus", "Mish"] {
            let model = TestModel::new(18).input("x", floats(&[2], &[200.0, f32::MAX]));
            assert_eq!(model.node(name, &["x"], &["y"]).value("y"), floats(&[2], &[200.0, f32::MAX]));
        }
    }

    #[test]
    fn shrink_is_exact_on_wide_integers() {
        let model = TestModel::new(9).input("x", tensor(&[3], &[i64::MIN + 2, 0, i64::MAX - 2]));
        let y = model.node("Shrink", &["x"], &["y"]).with("bias", 1.0).value("y");
        assert_eq!(y, tensor(&[3], &[i64::MIN + 3, 0, i64::MAX - 3]));
    }
}
