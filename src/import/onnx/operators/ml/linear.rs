//! Linear models.

use super::labels::{Labels, best};
use super::lists::{floats, rows, weights};
use super::scores::{Single, Transform};
use crate::import::onnx::operators::prelude::*;
use crate::import::onnx::scope::Binding;
use crate::tensor::ElementType::F32;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::general("LinearClassifier", 1, classify), Operator::new("LinearRegressor", 1, regress)];

fn classify(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    n.ignore_attributes(&["multi_class"]);
    let labels = Labels::of(n, "ints")?;
    let transform = Transform::of(n)?;
    let intercepts = floats(n, "intercepts")?.len();
    let count = if intercepts == 0 { labels.count() } else { intercepts };
    let scores = with_intercepts(b, n, count)?;
    if count == 1 && labels.count() == 2 {
        return labels.results(b, b.less(0, scores)?, transform.apply_to_pair(b, scores, Single::Probability)?);
    }
    ensure!(count > 1 && count == labels.count(), "it has {count} intercepts for {} classes", labels.count());
    labels.results(b, best(b, scores)?, transform.apply(b, scores)?)
}

fn regress(b: &Builder, n: &Node) -> Result<Value> {
    Transform::of(n)?.apply(b, with_intercepts(b, n, n.attribute_or("targets", 1)?)?)
}

fn with_intercepts(b: &Builder, n: &Node, count: usize) -> Result<Value> {
    let scores = products(b, n, "coefficients", count)?;
    if floats(n, "intercepts")?.is_empty() { Ok(scores) } else { b.add(scores, weights(b, n, "intercepts", &[count])?) }
}

/// The product of each row of the input with each of the `count` vectors of the attribute `name`.
pub(super) fn products(b: &Builder, n: &Node, name: &str, count: usize) -> Result<Value> {
    let (x, columns) = operands(b, n, name, count)?;
    b.matmul(x, columns)
}

/// The input, and those vectors as columns.
pub(super) fn operands(b: &Builder, n: &Node, name: &str, count: usize) -> Result<(Value, Value)> {
    ensure!(count > 0, "the attribute {name:?} must hold at least one vector");
    let x = b.cast(rows(b, n)?, F32)?;
    let features = floats(n, name)?.len() / count;
    let columns = b.transpose(weights(b, n, name, &[count, features])?, &[1, 0])?;
    let why = || format!("its {name} are for {features} features, but its input is {}", b.ty(x));
    Ok((b.conform(x, [b.extent(x, 0)?, features.into()], why)?, columns))
}
