//! Losses.

use crate::Status;
use crate::graph::{Builder, ReduceOp, Result, ScalarOp, Value, ensure};
use crate::tensor::{ElementType, TensorType};

/// What training makes small. It is computed from the function's first output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The mean cross-entropy of logits, whose last axis is the classes, with `i64` labels in the shape of the other
    /// axes. A label that is no class stops the step with [`Status::IndexOutOfRange`].
    CrossEntropy,
    /// The mean of the squared differences from labels of the output's own type.
    MeanSquaredError,
    /// The mean of the output itself, for a function that computes its own loss. There are no labels.
    Output,
}

impl Loss {
    pub(super) fn label_type(self, output: &TensorType) -> Result<Option<TensorType>> {
        ensure!(output.element.is_float(), "the first output is {output}, but a loss needs floats");
        ensure!(
            self != Self::CrossEntropy || output.rank() > 0,
            "cross-entropy needs an output with an axis of classes"
        );
        Ok(match self {
            Self::CrossEntropy => Some(TensorType::new(ElementType::I64, &output.shape[..output.rank() - 1])),
            Self::MeanSquaredError => Some(output.clone()),
            Self::Output => None,
        })
    }

    /// The loss, and its gradient with respect to `output`. A run that needs either stops if the loss is not finite.
    pub(super) fn evaluate(self, b: &Builder, output: Value, labels: Option<Value>) -> Result<(Value, Value)> {
        let y = b.widen(output)?;
        let (terms, slope) = match labels {
            None => (y, b.full(b.ty(y), 1)?),
            Some(labels) if self == Self::CrossEntropy => cross_entropy(b, y, labels)?,
            Some(labels) => {
                let error = b.sub(y, b.widen(labels)?)?;
                (b.mul(error, error)?, b.mul(error, 2)?)
            }
        };
        let count = &b.ty(terms).count();
        let loss = b.div(b.reduce(ReduceOp::Sum, terms, &(0..b.rank(terms)).collect::<Vec<_>>())?, count)?;
        let is_finite = b.less(b.unary(ScalarOp::Abs, loss)?, f64::INFINITY)?;
        let checked = |x: Value| b.check(is_finite, Status::LossNotFinite, x);
        Ok((checked(loss)?, checked(b.div(slope, count)?)?))
    }
}

/// The loss of each row of logits, and its gradient.
fn cross_entropy(b: &Builder, logits: Value, labels: Value) -> Result<(Value, Value)> {
    let shape = b.shape(logits);
    let axis = b.rank(logits) - 1;
    let is_class = b.and(b.less_equal(0, labels)?, b.less(labels, &shape[axis])?)?;
    let labels = b.unsqueeze(b.check(is_class, Status::IndexOutOfRange, labels)?, axis)?;
    let shifted = b.sub(logits, b.reduce_keeping(ReduceOp::Max, logits, &[axis])?)?;
    let weights = b.unary(ScalarOp::Exp, shifted)?;
    let total = b.reduce_keeping(ReduceOp::Sum, weights, &[axis])?;
    let terms = b.sub(b.unary(ScalarOp::Log, total)?, b.gather(shifted, &b.indices_along(axis, labels)?)?)?;
    let narrow = |x: Value| b.cast(x, ElementType::I32);
    let is_label = b.equal(narrow(b.iota(&shape, axis)?)?, narrow(labels)?)?;
    Ok((terms, b.sub(b.div(weights, total)?, b.cast(is_label, b.element(logits))?)?))
}
