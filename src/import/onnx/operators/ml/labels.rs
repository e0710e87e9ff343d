//! The classes of a classifier.

use crate::import::onnx::operators::prelude::*;
use crate::import::onnx::operators::reduction::{Tie, position_of};
use crate::import::onnx::scope::Binding;
use crate::import::onnx::strings::Names;
use crate::tensor::ElementType::I64;

pub(super) const OPERATORS: &[Operator] = &[Operator::general("ZipMap", 1, zip)
    .limits("It gives [its matrix](models.md#classical-models), as an output of the model")];

pub(super) enum Labels {
    Numbers(Vec<i64>),
    Names(Names),
}

impl Labels {
    /// Those of a node, whose attribute for numbers is `classlabels_{numbers}`.
    pub fn of(n: &Node, numbers: &str) -> Result<Self> {
        let numbers: Vec<i64> = n.attribute_or(&format!("classlabels_{numbers}"), Vec::new())?;
        let names: Vec<&str> = n.attribute_or("classlabels_strings", Vec::new())?;
        ensure!(numbers.is_empty() != names.is_empty(), "it must list its classes either as numbers or as strings");
        Ok(if names.is_empty() {
            Self::Numbers(numbers)
        } else {
            Self::Names(names.into_iter().map(str::to_owned).collect())
        })
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Numbers(numbers) => numbers.len(),
            Self::Names(names) => names.len(),
        }
    }

    /// A classifier's results, from a column with the position of each row's class, which may be `bool`.
    pub fn results(self, b: &Builder, positions: Value, scores: Value) -> Result<Vec<Binding>> {
        let positions = b.cast(b.squeeze(positions, 1)?, I64)?;
        let labels = match self {
            Self::Numbers(numbers) => b.take(b.constant(Tensor::vector(&numbers))?, 0, positions)?.into(),
            Self::Names(names) => Binding::Strings(positions, names),
        };
        Ok(vec![labels, scores.into()])
    }
}

/// A column with the position of the first greatest score in each row.
pub(super) fn best(b: &Builder, scores: Value) -> Result<Value> {
    position_of(b, ReduceOp::Max, scores, 1, Tie::First)
}

fn zip(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let scores = super::lists::rows(b, n)?;
    let names = match Labels::of(n, "int64s")? {
        Labels::Numbers(numbers) => numbers.iter().map(i64::to_string).collect(),
        Labels::Names(names) => names,
    };
    let why = || format!("it has {} classes, but its input is {}", names.len(), b.ty(scores));
    Ok(vec![Binding::Maps(b.conform(scores, [b.extent(scores, 0)?, names.len().into()], why)?, names)])
}
