//! Support-vector machines, as libsvm defines them.

use std::cmp::Ordering;

use super::labels::{Labels, best};
use super::linear::{operands, products};
use super::lists::{floats, positions, weights};
use super::scores::{Single, Transform};
use crate::graph::Iteration;
use crate::import::onnx::operators::prelude::*;
use crate::import::onnx::scope::Binding;
use crate::tensor::ElementType::{Bool, F32, I32};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::general("SVMClassifier", 1, classify), Operator::new("SVMRegressor", 1, regress)];

#[derive(Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

fn regress(b: &Builder, n: &Node) -> Result<Value> {
    let sums = match n.attribute_or("n_supports", 0)? {
        0 => without_vectors(b, n, 1)?,
        count => b.matmul(similarities(b, n, count)?, weights(b, n, "coefficients", &[count, 1])?)?,
    };
    let score = b.add(sums, weights(b, n, "rho", &[1])?)?;
    let score = match n.attribute_or("one_class", false)? {
        true => b.select(b.less(0, score)?, b.full(b.ty(score), 1)?, -1)?,
        false => score,
    };
    Transform::of(n)?.apply(b, score)
}

fn classify(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let labels = Labels::of(n, "ints")?;
    let classes = labels.count();
    let transform = Transform::of(n)?;
    let counts: Vec<usize> = n.attribute_or("vectors_per_class", Vec::new())?;
    if counts.iter().all(|&count| count == 0) {
        n.ignore_attributes(&["prob_a", "prob_b"]);
        let Some(&offset) = floats(n, "rho")?.first() else { bail!("the attribute \"rho\" is missing") };
        let scores = b.add(without_vectors(b, n, classes)?, offset)?;
        return labels.results(b, best(b, scores)?, transform.apply(b, scores)?);
    }
    ensure!(
        classes > 1 && counts.len() == classes,
        "it has vectors for {} classes, and {classes} labels",
        counts.len()
    );
    let margins = margins(b, n, &counts)?;
    let wins = b.cast(b.less(0, margins)?, I32)?;
    let votes = b.reduce(ReduceOp::Sum, against_each(b, wins, classes)?, &[2])?;
    let scores = if !floats(n, "prob_a")?.is_empty() || !floats(n, "prob_b")?.is_empty() {
        let [slope, offset] = ["prob_a", "prob_b"].map(|name| weights(b, n, name, &[pairs(classes).count()]));
        let chances = b.unary(ScalarOp::Sigmoid, b.unary(ScalarOp::Neg, b.add(b.mul(margins, slope?)?, offset?)?)?)?;
        transform.apply(b, coupled(b, against_each(b, b.clamp(chances, 1e-7, 1.0 - 1e-7)?, classes)?)?)?
    } else if classes == 2 {
        transform.apply_to_pair(b, margins, Single::Margin)?
    } else {
        transform.apply(b, margins)?
    };
    labels.results(b, best(b, votes)?, scores)
}

/// The scores of a machine that is only `count` rows of coefficients.
fn without_vectors(b: &Builder, n: &Node, count: usize) -> Result<Value> {
    n.ignore_attributes(&["kernel_type", "kernel_params", "support_vectors"]);
    products(b, n, "coefficients", count)
}

/// The kernel of each row of the input with each of the `count` support vectors.
fn similarities(b: &Builder, n: &Node, count: usize) -> Result<Value> {
    use Kernel::*;
    let kernel =
        n.choice("kernel_type", &[("LINEAR", Linear), ("POLY", Polynomial), ("RBF", Radial), ("SIGMOID", Sigmoid)])?;
    let (gamma, offset, degree) = match floats(n, "kernel_params")?[..] {
        [] => (0.0, 0.0, 0.0),
        [gamma, offset, degree] => (gamma, offset, degree),
        _ => bail!("the attribute \"kernel_params\" must have three numbers"),
    };
    let (x, vectors) = operands(b, n, "support_vectors", count)?;
    let affine = || b.add(b.mul(b.matmul(x, vectors)?, gamma)?, offset);
    match kernel {
        Linear => b.matmul(x, vectors),
        Polynomial => b.map(ScalarOp::Pow, &[affine()?.into(), degree.into()]),
        Sigmoid => b.unary(ScalarOp::Tanh, affine()?),
        Radial => {
            // Expanded into a product, the distance would cancel for features that are far from zero.
            let differences = b.sub(b.unsqueeze(x, 2)?, vectors)?;
            b.unary(ScalarOp::Exp, b.mul(b.reduce(ReduceOp::Sum, b.mul(differences, differences)?, &[1])?, -gamma)?)
        }
    }
}

fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

/// By how much the first class of each pair leads. Each class has so many vectors, with a coefficient for each other class.
fn margins(b: &Builder, n: &Node, counts: &[usize]) -> Result<Value> {
    let others = counts.len() - 1;
    let offsets = weights(b, n, "rho", &[counts.len() * others / 2])?;
    let total = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
    let coefficients = b.transpose(weights(b, n, "coefficients", &[others, total])?, &[1, 0])?;
    let similarities = similarities(b, n, total)?;
    let mut end = 0;
    let of_class = |count: &usize| {
        end += count;
        b.matmul(b.slice(similarities, 1, end - count..end)?, b.slice(coefficients, 0, end - count..end)?)
    };
    let sums = b.concat(&counts.iter().map(of_class).collect::<Result<Vec<_>>>()?, 1)?;
    let firsts = positions(b, pairs(counts.len()).map(|(first, second)| first * others + second - 1))?;
    let seconds = positions(b, pairs(counts.len()).map(|(first, second)| second * others + first))?;
    b.add(b.add(b.take(sums, 1, firsts)?, b.take(sums, 1, seconds)?)?, offsets)
}

/// From the share that the first class of each pair gets, that of each class against each other: `[rows, classes, classes]`.
fn against_each(b: &Builder, shares: Value, classes: usize) -> Result<Value> {
    let count = pairs(classes).count();
    let pair = |first: usize, second: usize| first * (2 * classes - first - 3) / 2 + second - 1;
    let source = |place: usize| {
        let (own, other) = (place / classes, place % classes);
        match own.cmp(&other) {
            Ordering::Less => pair(own, other),
            Ordering::Greater => count + pair(other, own),
            Ordering::Equal => 2 * count,
        }
    };
    let both = b.pad(b.concat(&[shares, b.sub(1, shares)?], 1)?, &[[0, 0], [0, 1]], 0)?;
    b.take(both, 1, b.reshape(positions(b, (0..classes * classes).map(source))?, &[classes, classes])?)
}

/// The probabilities `p` that best explain the chances of each class against each other, by the second method of Wu, Lin
/// and Weng. It lowers `p·Qp` one class at a time. Its tolerance shows in the result, so each row stops by itself.
fn coupled(b: &Builder, chances: Value) -> Result<Value> {
    const MOST_ROUNDS: usize = 100;
    let shape = b.shape(chances);
    let classes = b.fixed(&shape[1])?;
    let reverse = b.transpose(chances, &[0, 2, 1])?;
    let diagonal = b.reduce_keeping(ReduceOp::Sum, b.mul(reverse, reverse)?, &[2])?;
    let is_diagonal = b.equal(b.iota(&shape, 1)?, b.iota(&shape, 2)?)?;
    let q = b.select(is_diagonal, diagonal, b.unary(ScalarOp::Neg, b.mul(chances, reverse)?)?)?;

    let always = b.scalar(Bool, true)?;
    let even = b.full(ValueType::new(F32, &shape[..2]), 1.0 / classes as f64)?;
    let round = |_, carried: &[Value]| -> Result<Iteration> {
        let p = carried[0];
        let qp = b.reduce(ReduceOp::Sum, b.mul(q, b.unsqueeze(p, 1)?)?, &[2])?;
        let error = b.reduce_keeping(ReduceOp::Max, b.unary(ScalarOp::Abs, excess(b, p, qp)?)?, &[1])?;
        let goes_on = b.less_equal(0.005 / classes as f64, error)?;
        let step = |class, carried: &[Value]| -> Result<Iteration> {
            Ok(Iteration {
                proceed: always,
                carried: improved(b, q, class, carried[0], carried[1])?,
                stacked: Vec::new(),
            })
        };
        let better = b.repeat(classes, always, &[p, qp], step)?[0];
        let proceed = b.reduce(ReduceOp::Max, goes_on, &[0, 1])?;
        Ok(Iteration { proceed, carried: vec![b.select(goes_on, better, p)?], stacked: Vec::new() })
    };
    Ok(b.repeat(MOST_ROUNDS, always, &[even], round)?[0])
}

/// `Qp - p·Qp`, which is zero at the solution.
fn excess(b: &Builder, p: Value, qp: Value) -> Result<Value> {
    b.sub(qp, b.reduce_keeping(ReduceOp::Sum, b.mul(p, qp)?, &[1])?)
}

/// `p` and `Qp` after the best change to the probability of one class, scaled to a sum of 1.
fn improved(b: &Builder, q: Value, class: Value, p: Value, qp: Value) -> Result<Vec<Value>> {
    let column = |x| b.unsqueeze(b.take(x, 1, class)?, 1);
    let row = b.take(q, 1, class)?;
    let change = b.unary(ScalarOp::Neg, b.div(column(excess(b, p, qp)?)?, column(row)?)?)?;
    let total = b.add(1, change)?;
    let p = b.select(b.equal(b.iota(b.shape(p), 1)?, class)?, b.add(p, change)?, p)?;
    Ok(vec![b.div(p, total)?, b.div(b.add(qp, b.mul(change, row)?)?, total)?])
}
