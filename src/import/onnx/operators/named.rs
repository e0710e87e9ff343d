//! Activation functions that an attribute names, as those of a recurrent or a fused layer.

use super::activation::{elu, softplus};
use super::prelude::*;

type Formula = fn(&Builder, Value, [f32; 2]) -> Result<Value>;

/// A function's name, the defaults of the parameters that it has, and its formula.
type Row = (&'static str, &'static [f32], Formula);

/// Those that ONNX gives to recurrent layers.
pub(super) const RECURRENT: &[&[Row]] = &[STANDARD];

/// With those that only ONNX Runtime knows by name.
pub(super) const ALL: &[&[Row]] = &[STANDARD, FURTHER];

const STANDARD: &[Row] = &[
    ("Affine", &[1.0, 0.0], |b, x, [alpha, beta]| b.add(b.mul(x, alpha)?, beta)),
    ("Elu", &[1.0], |b, x, [alpha, _]| elu(b, x, alpha)),
    ("HardSigmoid", &[0.2, 0.5], hard_sigmoid),
    ("LeakyRelu", &[0.01], |b, x, [alpha, _]| b.select(b.less(x, 0)?, b.mul(x, alpha)?, x)),
    ("Relu", &[], |b, x, _| b.max(x, 0)),
    ("ScaledTanh", &[1.0, 1.0], |b, x, [alpha, beta]| b.mul(b.unary(ScalarOp::Tanh, b.mul(x, beta)?)?, alpha)),
    ("Sigmoid", &[], |b, x, _| b.unary(ScalarOp::Sigmoid, x)),
    ("Softplus", &[], |b, x, _| softplus(b, x)),
    ("Softsign", &[], |b, x, _| b.div(x, b.add(b.unary(ScalarOp::Abs, x)?, 1)?)),
    ("Tanh", &[], |b, x, _| b.unary(ScalarOp::Tanh, x)),
    ("ThresholdedRelu", &[1.0], |b, x, [alpha, _]| b.select(b.less(alpha, x)?, x, 0)),
];

const FURTHER: &[Row] = &[
    ("Clip", &[f32::MIN, f32::MAX], |b, x, [low, high]| b.clamp(x, low, high)),
    ("HardSwish", &[1.0 / 6.0, 0.5], |b, x, parameters| b.mul(x, hard_sigmoid(b, x, parameters)?)),
    ("ParametricSoftplus", &[1.0, 1.0], |b, x, [alpha, beta]| b.mul(softplus(b, b.mul(x, beta)?)?, alpha)),
    ("Selu", &[1.673_263_2, 1.050_701], |b, x, [alpha, gamma]| b.mul(elu(b, x, alpha)?, gamma)),
];

fn hard_sigmoid(b: &Builder, x: Value, [alpha, beta]: [f32; 2]) -> Result<Value> {
    b.clamp(b.add(b.mul(x, alpha)?, beta)?, 0, 1)
}

/// A function, with its parameters.
pub(super) struct Activation(Formula, [f32; 2]);

impl Activation {
    /// One of `known`. It asks `given` for the first and the second parameter, if it has any use for them.
    pub fn named(name: &str, known: &[&[Row]], mut given: impl FnMut(usize) -> Option<f32>) -> Result<Self> {
        let mut rows = known.iter().copied().flatten();
        let Some(&(_, defaults, formula)) = rows.find(|row| row.0.eq_ignore_ascii_case(name)) else {
            bail!(UnsupportedForm, "the activation {name:?} is not supported");
        };
        let parameter = |i: usize| defaults.get(i).map_or(0.0, |&default| given(i).unwrap_or(default));
        Ok(Self(formula, [0, 1].map(parameter)))
    }

    pub fn apply(&self, b: &Builder, x: Value) -> Result<Value> {
        widened(b, x, |x| self.0(b, x, self.1))
    }
}
