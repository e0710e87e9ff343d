//! How a step changes a weight.

use crate::graph::{Builder, Result, ScalarOp, Value, ensure};
use crate::tensor::ElementType;

/// The rule for a weight `w` whose gradient, with the decay terms, is `g`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Optimizer {
    /// `v = momentum * v - rate * g; w += v`. Without momentum there is no `v` to keep.
    Sgd {
        /// From 0 to below 1.
        momentum: f64,
    },
    /// Adam, with its correction for the first steps.
    Adam {
        /// How slowly the averages of `g` and of `g²` change. Each is from 0 to below 1.
        betas: [f64; 2],
        /// What is added to the divisor.
        epsilon: f64,
    },
    /// Changes no weight, and gives each `g` as an output.
    Gradients,
}

impl Optimizer {
    /// Adam with its usual settings.
    pub const ADAM: Self = Self::Adam { betas: [0.9, 0.999], epsilon: 1e-8 };

    pub(super) fn check(self) -> Result<()> {
        let is_fraction = |x: &f64| (0.0..1.0).contains(x);
        match self {
            Self::Sgd { momentum } => ensure!(is_fraction(&momentum), "the momentum must be from 0 to below 1"),
            Self::Adam { betas, epsilon } => ensure!(
                betas.iter().all(is_fraction) && epsilon > 0.0,
                "Adam's betas must be from 0 to below 1, and its epsilon above 0"
            ),
            Self::Gradients => {}
        }
        Ok(())
    }

    /// The tensors that it keeps for each weight, which start as zeros.
    pub(super) fn state_names(self) -> &'static [&'static str] {
        match self {
            Self::Sgd { momentum: 0.0 } | Self::Gradients => &[],
            Self::Sgd { .. } => &["velocity"],
            Self::Adam { .. } => &["first_moment", "second_moment"],
        }
    }

    /// What to add to a weight, and its new `state`. `step` counts from 1.
    pub(super) fn change(
        self,
        b: &Builder,
        g: Value,
        state: &[Value],
        rate: Value,
        step: Value,
    ) -> Result<(Value, Vec<Value>)> {
        let like_gradient = |x: Value| b.cast(x, b.element(g));
        let descent = b.unary(ScalarOp::Neg, b.cast(rate, ElementType::F64)?)?;
        match (self, state) {
            (Self::Sgd { momentum }, &[velocity]) => {
                let velocity = b.add(b.mul(velocity, momentum)?, b.mul(g, like_gradient(descent)?)?)?;
                Ok((velocity, vec![velocity]))
            }
            (Self::Adam { betas, epsilon }, &[first, second]) => {
                let average = |old: Value, new: Value, beta: f64| b.add(b.mul(old, beta)?, b.mul(new, 1.0 - beta)?);
                let first = average(first, g, betas[0])?;
                let second = average(second, b.mul(g, g)?, betas[1])?;
                let share = |beta: f64| b.sub(1, b.pow(beta, b.cast(step, ElementType::F64)?)?);
                let unbiased = b.mul(second, like_gradient(b.div(1, share(betas[1])?)?)?)?;
                let size = like_gradient(b.div(descent, share(betas[0])?)?)?;
                let change = b.div(b.mul(first, size)?, b.add(b.unary(ScalarOp::Sqrt, unbiased)?, epsilon)?)?;
                Ok((change, vec![first, second]))
            }
            _ => Ok((b.mul(g, like_gradient(descent)?)?, Vec::new())),
        }
    }
}

/// `gradient + l1 * sign(weight) + l2 * weight`
pub(super) fn decayed(b: &Builder, mut gradient: Value, weight: Value, [l1, l2]: [f64; 2]) -> Result<Value> {
    if l1 != 0.0 {
        let step = |mask: Value| b.cast(mask, b.element(weight));
        let sign = b.sub(step(b.less(0, weight)?)?, step(b.less(weight, 0)?)?)?;
        gradient = b.add(gradient, b.mul(sign, l1)?)?;
    }
    if l2 == 0.0 { Ok(gradient) } else { b.add(gradient, b.mul(weight, l2)?) }
}
