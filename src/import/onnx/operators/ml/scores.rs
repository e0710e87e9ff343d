//! What becomes of a model's raw scores, which have a row for each sample.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use crate::import::onnx::operators::prelude::*;

#[derive(Clone, Copy)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax in which a score of zero stays zero.
    SoftmaxZero,
    Probit,
}

/// What the one score of a classifier with two classes is, and so what the first class gets.
#[derive(Clone, Copy)]
pub(super) enum Single {
    /// The second's probability.
    Probability,
    /// By how much the second leads.
    Margin,
}

impl Transform {
    /// In the order of their numbers.
    pub const ALL: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn of(n: &Node) -> Result<Self> {
        n.choice("post_transform", &Self::ALL)
    }

    pub fn apply(self, b: &Builder, scores: Value) -> Result<Value> {
        match self {
            Self::None => Ok(scores),
            Self::Logistic => b.unary(ScalarOp::Sigmoid, scores),
            Self::Probit => probit(b, scores),
            // A lone score would always become 1.
            Self::Softmax | Self::SoftmaxZero if b.extent(scores, 1)? == 1 => Ok(scores),
            Self::Softmax => b.softmax(scores, 1),
            Self::SoftmaxZero => {
                let is_zero = b.less_equal(b.unary(ScalarOp::Abs, scores)?, 1e-7)?;
                b.softmax(b.select(is_zero, f64::NEG_INFINITY, scores)?, 1)
            }
        }
    }

    /// What a single score is, if this transform says.
    pub fn takes(self) -> Option<Single> {
        match self {
            Self::None => None,
            Self::Probit => Some(Single::Probability),
            Self::Softmax | Self::Logistic | Self::SoftmaxZero => Some(Single::Margin),
        }
    }

    /// The scores of both classes, from a column with one. That is `otherwise`, unless the transform says what it is.
    pub fn apply_to_pair(self, b: &Builder, score: Value, otherwise: Single) -> Result<Value> {
        let first = match self.takes().unwrap_or(otherwise) {
            Single::Probability => b.sub(1, score)?,
            Single::Margin => b.unary(ScalarOp::Neg, score)?,
        };
        self.apply(b, b.concat(&[first, score], 1)?)
    }
}

/// The normal quantile, by Winitzki's approximation to the inverse of erf, which both references use.
fn probit(b: &Builder, probability: Value) -> Result<Value> {
    const A: f64 = 0.147;
    let x = b.sub(b.mul(probability, 2)?, 1)?;
    let log = b.unary(ScalarOp::Log, b.mul(b.sub(1, x)?, b.add(1, x)?)?)?;
    let middle = b.add(b.mul(log, 0.5)?, FRAC_2_PI / A)?;
    let root = b.unary(ScalarOp::Sqrt, b.sub(b.mul(middle, middle)?, b.div(log, A)?)?)?;
    b.mul(b.unary(ScalarOp::Sqrt, b.sub(root, middle)?)?, b.select(b.less(x, 0)?, b.full(b.ty(x), -SQRT_2)?, SQRT_2)?)
}
