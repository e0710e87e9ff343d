//! Losses over scores of shape `[n, classes, space..]` and labels of shape `[n, space..]`.

use super::activation::log_softmax;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("NegativeLogLikelihoodLoss", 12, |b, n| widened(b, n.input(0)?, |x| negative_likelihood(b, n, x))),
    Operator::multiple("SoftmaxCrossEntropyLoss", 12, softmax_cross_entropy),
];

#[derive(Clone, Copy)]
enum Reduction {
    Mean,
    Sum,
    None,
}

fn softmax_cross_entropy(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let scores = n.input(0)?;
    let likelihoods = log_softmax(b, b.widen(scores)?, axis(1, b.rank(scores))?)?;
    [negative_likelihood(b, n, likelihoods)?, likelihoods].into_iter().map(|y| b.narrow(y, b.element(scores))).collect()
}

fn negative_likelihood(b: &Builder, n: &Node, likelihoods: Value) -> Result<Value> {
    let labels = n.input(1)?;
    let classes = b.extent(likelihoods, 1)?;
    let mut shape = b.shape(likelihoods);
    shape.remove(1);
    let ty = b.ty(labels);
    let why = || format!("its labels must be integers of shape {shape:?}, not {ty}");
    ensure!(ty.element.is_integer(), "{}", why());
    let labels = b.cast(b.conform(labels, &shape, why)?, ElementType::I64)?;
    let is_ignored = match n.optional_attribute::<i64>("ignore_index")? {
        Some(ignored) => b.equal(labels, ignored)?,
        None => b.full(ValueType::new(ElementType::Bool, &shape[..]), false)?,
    };
    // A negative label does not count from the end: it is out of range.
    let labels = b.select(is_ignored, 0, b.select(b.less(labels, 0)?, &classes, labels)?)?;
    let labels = b.checked_index(labels, &classes)?;

    let weights = match n.optional_input(2)? {
        Some(weights) => {
            b.conform(weights, [classes.clone()], || {
                format!("its weights are {}, for {classes} classes", b.ty(weights))
            })?;
            b.gather(b.widen(weights)?, &[labels])?
        }
        None => b.scalar(b.element(likelihoods), 1)?,
    };
    let chosen = b.squeeze(b.gather(likelihoods, &b.indices_along(1, b.unsqueeze(labels, 1)?)?)?, 1)?;
    let losses = b.mul(b.unary(ScalarOp::Neg, chosen)?, weights)?;

    let counted = |x: Value| b.select(is_ignored, 0, x);
    let total = |x: Value| b.reduce(ReduceOp::Sum, counted(x)?, &(0..shape.len()).collect::<Vec<_>>());
    match n.choice("reduction", &[("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)])? {
        Reduction::Mean => b.div(total(losses)?, total(weights)?),
        Reduction::Sum => total(losses),
        Reduction::None => counted(losses),
    }
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn a_label_is_in_range_or_ignored() {
        let model = |label: i64| {
            let model = TestModel::new(13).input("x", floats(&[2, 2], &[-1.0, -2.0, f32::NEG_INFINITY, -4.0]));
            let model = model.input("labels", tensor(&[2], &[1, label]));
            model.node("NegativeLogLikelihoodLoss", &["x", "labels"], &["y"]).with("ignore_index", -100)
        };
        assert_eq!(model(1).value("y"), floats(&[], &[3.0]));
        assert_eq!(model(-100).value("y"), floats(&[], &[2.0]));
        model(2).refuses("y", "out of range");
        model(-1).refuses("y", "out of range");
    }
}
