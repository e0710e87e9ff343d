//! Einstein summation, as matrix products of two operands at a time.

use std::collections::BTreeMap;

use super::prelude::*;
use crate::graph::{Affine, View};

pub(super) const OPERATORS: &[Operator] = &[Operator::new("Einsum", 12, einsum).limits("At most 64 operands")];

/// Choosing the order of products takes a time that grows steeply with their number.
const MAX_OPERANDS: usize = 64;

/// What an equation calls an axis. The order is that of an implicit output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis under an ellipsis, counted from its end: the last is -1.
    Ellipsis(isize),
    Letter(char),
}

type Extents = BTreeMap<Label, Size>;

fn einsum(b: &Builder, n: &Node) -> Result<Value> {
    let operands = n.inputs()?;
    let equation = n.attribute::<&str>("equation")?.replace(' ', "");
    ensure!(
        operands.len() <= MAX_OPERANDS,
        Limit,
        "it has {} operands, but the limit is {MAX_OPERANDS}",
        operands.len()
    );
    let (left, right) = equation.split_once("->").map_or((&equation[..], None), |(left, right)| (left, Some(right)));
    ensure!(left.split(',').count() == operands.len(), "{equation:?} does not have {} operands", operands.len());

    let mut terms = Vec::new();
    let mut extents = Extents::new();
    let mut mentions = Vec::new();
    for (text, &x) in left.split(',').zip(&operands) {
        let labels = parse(text, |letters| b.rank(x).saturating_sub(letters))?;
        ensure!(labels.len() == b.rank(x), "the subscripts {text:?} do not fit {}", b.ty(x));
        for (&label, extent) in labels.iter().zip(b.shape(x)) {
            let known = extents.entry(label).or_insert(1.into());
            if *known == 1 {
                *known = extent;
            } else if extent != 1 {
                *known = b.agree(&*known, &extent, || format!("{equation:?} joins extents {known} and {extent}"))?;
            }
        }
        terms.push(Term::new(b, b.widen(x)?, &labels)?);
        mentions.extend(labels);
    }
    let output = output_labels(right, &mentions, &extents)?;

    let result = contract_all(b, terms, &output, &extents)?;
    let order: Vec<Label> = output.iter().copied().filter(|label| result.labels.contains(label)).collect();
    let shape: Shape = output.iter().map(|label| &extents[label]).collect();
    b.narrow(b.reshape(result.transposed(b, &order)?, &shape)?, b.element(operands[0]))
}

/// The labels in `text`. `ellipsis_rank` says how many axes an ellipsis stands for, given the number of letters.
fn parse(text: &str, ellipsis_rank: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after, rank) = match text.split_once("...") {
        Some((before, after)) => (before, after, ellipsis_rank(before.len() + after.len())),
        None => (text, "", 0),
    };
    let are_letters = before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(are_letters, "the subscripts {text:?} must be letters, with at most one ellipsis");
    let ellipsis = (-(rank as isize)..0).map(Label::Ellipsis);
    Ok(before.chars().map(Label::Letter).chain(ellipsis).chain(after.chars().map(Label::Letter)).collect())
}

fn output_labels(text: Option<&str>, mentions: &[Label], extents: &Extents) -> Result<Vec<Label>> {
    let is_once_in = |labels: &[Label], label: &Label| labels.iter().filter(|&other| other == label).count() == 1;
    let is_ellipsis = |label: &Label| matches!(label, Label::Ellipsis(_));
    let known = extents.keys().copied();
    let Some(text) = text else {
        return Ok(known.filter(|label| is_ellipsis(label) || is_once_in(mentions, label)).collect());
    };
    let labels = parse(text, |_| known.filter(is_ellipsis).count())?;
    let are_valid = labels.iter().all(|label| extents.contains_key(label) && is_once_in(&labels, label));
    ensure!(are_valid, "the output's subscripts {text:?} must be distinct, and each occur in an operand");
    Ok(labels)
}

/// Multiplies the terms, always taking next the pair that leaves the fewest elements.
fn contract_all(b: &Builder, mut terms: Vec<Term>, output: &[Label], extents: &Extents) -> Result<Term> {
    let size = |labels: &[Label]| labels.iter().map(|label| extents[label].room() as f64).product::<f64>();
    loop {
        let candidates = (0..terms.len()).flat_map(|j| (0..j).map(move |i| (i, j))).map(|(i, j)| {
            let kept = surviving(&terms, [i, j], output);
            (size(&kept) - size(&terms[i].labels) - size(&terms[j].labels), i, j, kept)
        });
        let Some((_, i, j, kept)) = candidates.min_by(|x, y| x.0.total_cmp(&y.0)) else {
            return terms[0].summed(b, output);
        };
        let right = terms.remove(j);
        terms[i] = terms[i].contract(b, &right, &kept, extents)?;
    }
}

/// The labels of a pair of terms that the output or another term still needs.
fn surviving(terms: &[Term], pair: [usize; 2], output: &[Label]) -> Vec<Label> {
    let others = || terms.iter().enumerate().filter(|(index, _)| !pair.contains(index));
    let mut labels = pair.map(|index| &terms[index].labels[..]).concat();
    labels.sort_unstable();
    labels.dedup();
    labels.retain(|label| output.contains(label) || others().any(|(_, term)| term.labels.contains(label)));
    labels
}

/// A tensor with a label of its own on each axis. It has no axis of extent 1, so nothing is left to broadcast.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

impl Term {
    /// Reads `x` along the diagonal of each label that it repeats.
    fn new(b: &Builder, x: Value, written: &[Label]) -> Result<Self> {
        let source = b.shape(x);
        let first_axis = |axis: usize| written.iter().position(|&label| label == written[axis]).unwrap_or(axis);
        let why = || format!("a diagonal of {} needs axes of one extent", b.ty(x));
        let source: Shape = (0..source.len()).map(|axis| &source[first_axis(axis)]).collect();
        let x = b.conform(x, &source, why)?;
        let kept: Vec<usize> =
            (0..source.len()).filter(|&axis| first_axis(axis) == axis && source[axis] != 1).collect();
        let labels: Vec<Label> = kept.iter().map(|&axis| written[axis]).collect();
        let coordinate =
            |own| Affine { offset: 0.into(), steps: labels.iter().map(|label| (label == own).into()).collect() };
        let shape = kept.iter().map(|&axis| &source[axis]).collect();
        let value = b.view(x, View { shape, coordinates: written.iter().map(coordinate).collect() })?;
        Ok(Self { value, labels })
    }

    /// Sums over every axis that is not `kept`.
    fn summed(&self, b: &Builder, kept: &[Label]) -> Result<Self> {
        let (labels, dropped): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| kept.contains(label));
        Ok(Self { value: b.reduce(ReduceOp::Sum, self.value, &self.axes(&dropped))?, labels })
    }

    /// The product with `other`, summed over every axis that is not `kept`.
    fn contract(&self, b: &Builder, other: &Self, kept: &[Label], extents: &Extents) -> Result<Self> {
        let left = self.summed(b, &[kept, &other.labels].concat())?;
        let right = other.summed(b, &[kept, &self.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<_>) = left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<_>) = shared.iter().partition(|label| kept.contains(label));
        let columns: Vec<Label> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();

        let shape = |labels: &[Label]| labels.iter().map(|label| &extents[label]).collect::<Shape>();
        let matrices = |term: &Self, rows: &[Label], columns: &[Label]| {
            let matrix = [rows, columns].map(|labels| shape(labels).iter().product());
            let labels = [&batch, rows, columns].concat();
            let ordered = b.conform(term.transposed(b, &labels)?, shape(&labels), String::new)?;
            b.reshape(ordered, [&shape(&batch)[..], &matrix].concat())
        };
        let left = matrices(&left, &rows, &inner)?;
        let right = matrices(&right, &inner, &columns)?;
        let product = if inner.is_empty() { b.mul(left, right)? } else { b.matmul(left, right)? };
        let labels = [batch, rows, columns].concat();
        Ok(Self { value: b.reshape(product, shape(&labels))?, labels })
    }

    fn transposed(&self, b: &Builder, order: &[Label]) -> Result<Value> {
        b.transpose(self.value, &self.axes(order))
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    fn einsum(equation: &'static str, shapes: &[&[usize]]) -> TestModel {
        let names = &["a", "b", "c"][..shapes.len()];
        let inputs = names.iter().zip(shapes);
        let model = inputs.fold(TestModel::new(12), |model, (name, shape)| model.input(name, counting(shape)));
        model.node("Einsum", names, &["y"]).with("equation", equation)
    }

    #[test]
    fn an_implicit_output_is_the_ellipsis_and_then_the_single_letters_in_order() {
        assert_eq!(einsum("a...B", &[&[2, 3, 4]]).value("y").shape(), [3, 4, 2]);
        assert_eq!(einsum("ii", &[&[3, 3]]).value("y"), floats(&[], &[12.0]));
    }

    #[test]
    fn axes_of_extent_one_broadcast() {
        assert_eq!(einsum("...i, ...i", &[&[2, 1, 2], &[2, 2]]).value("y"), floats(&[2, 2], &[1.0, 3.0, 3.0, 13.0]));
        assert_eq!(einsum("ij,j->i", &[&[2, 1], &[3]]).value("y"), floats(&[2], &[0.0, 3.0]));
    }

    #[test]
    fn products_are_ordered_to_stay_small() {
        // Left to right, the first product would be beyond the limit on a tensor's size.
        let y = einsum("i,j,j->i", &[&[300_000], &[300_000], &[300_000]]).value("y");
        assert_eq!(y.shape(), [300_000]);
    }

    #[test]
    fn bad_equations_are_refused() {
        einsum("ij->k", &[&[2, 2]]).refuses("y", "each occur in an operand");
        einsum("ij->ii", &[&[2, 2]]).refuses("y", "must be distinct");
        einsum("i..", &[&[2, 2]]).refuses("y", "must be letters");
        einsum("ijk...", &[&[2, 2]]).refuses("y", "do not fit");
        einsum("ii", &[&[2, 1]]).refuses("y", "a diagonal");
        einsum("i,i", &[&[2], &[3]]).refuses("y", "joins extents 2 and 3");
    }
}
