//! The three operators for ensembles of decision trees.

use std::collections::{HashMap, HashSet};

use super::features::as_floats;
use super::forest;
use super::labels::{Labels, best};
use super::lists::{check_lengths, numbers, rows};
use super::scores::{Single, Transform};
use super::tables::{Question, Tables, Test, TreeNode};
use crate::import::onnx::operators::prelude::*;
use crate::import::onnx::scope::Binding;
use crate::tensor::ElementType::F32;
use crate::tensor::Scalar;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("TreeEnsemble", 5, ensemble),
    Operator::general("TreeEnsembleClassifier", 1, classify),
    Operator::new("TreeEnsembleRegressor", 1, regress),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aggregate {
    Mean,
    By(ReduceOp),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    AtMost,
    Below,
    AtLeast,
    Above,
    Equal,
    Unequal,
    Member,
}

/// These two are in the order of their numbers.
const AGGREGATES: [(&str, Aggregate); 4] = [
    ("AVERAGE", Aggregate::Mean),
    ("SUM", Aggregate::By(ReduceOp::Sum)),
    ("MIN", Aggregate::By(ReduceOp::Min)),
    ("MAX", Aggregate::By(ReduceOp::Max)),
];
const MODES: [(&str, Mode); 7] = [
    ("BRANCH_LEQ", Mode::AtMost),
    ("BRANCH_LT", Mode::Below),
    ("BRANCH_GTE", Mode::AtLeast),
    ("BRANCH_GT", Mode::Above),
    ("BRANCH_EQ", Mode::Equal),
    ("BRANCH_NEQ", Mode::Unequal),
    ("BRANCH_MEMBER", Mode::Member),
];

fn ensemble(b: &Builder, n: &Node) -> Result<Value> {
    let aggregate = numbered(&AGGREGATES, "aggregate_function", n.attribute_or("aggregate_function", 1)?)?;
    let transform = numbered(&Transform::ALL, "post_transform", n.attribute_or("post_transform", 0)?)?;
    let totals = Trees::by_position(n)?.totals(b, n, aggregate, n.attribute("n_targets")?)?;
    b.cast(transform.apply(b, totals)?, b.element(n.input(0)?))
}

fn regress(b: &Builder, n: &Node) -> Result<Value> {
    let aggregate = n.choice("aggregate_function", &[&AGGREGATES[1..], &AGGREGATES[..1]].concat())?;
    let totals = Trees::by_id(n, "target")?.totals(b, n, aggregate, n.attribute("n_targets")?)?;
    b.cast(Transform::of(n)?.apply(b, with_base(b, totals, &numbers(n, "base_values")?)?)?, F32)
}

fn classify(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let labels = Labels::of(n, "int64s")?;
    let transform = Transform::of(n)?;
    let base = numbers(n, "base_values")?;
    let trees = Trees::by_id(n, "class")?;
    let totals = trees.totals(b, n, Aggregate::By(ReduceOp::Sum), labels.count())?;
    let scored = trees.weights().next().map_or(0, |&(class, _)| class);
    if labels.count() != 2 || trees.weights().any(|&(class, _)| class != scored) {
        let scores = with_base(b, totals, &base)?;
        return labels.results(b, best(b, scores)?, b.cast(transform.apply(b, scores)?, F32)?);
    }
    // Of two classes, the trees score only the second, whichever they name.
    let score = with_base(b, b.slice(totals, 1, scored..scored + 1)?, &base[..base.len().min(1)])?;
    let has_negatives = trees.weights().any(|&(_, weight)| weight < 0.0);
    let single = transform.takes().unwrap_or(if has_negatives { Single::Margin } else { Single::Probability });
    let even = if matches!(single, Single::Margin) { 0.0 } else { 0.5 };
    labels.results(b, b.less(even, score)?, b.cast(transform.apply_to_pair(b, score, single)?, F32)?)
}

fn with_base(b: &Builder, totals: Value, base: &[f64]) -> Result<Value> {
    if base.is_empty() {
        return Ok(totals);
    }
    let targets = b.extent(totals, 1)?;
    ensure!(targets == base.len() || base.len() == 1, "it has {} base values for {targets} targets", base.len());
    b.add(totals, b.constant(Tensor::vector(base).converted(b.element(totals))?)?)
}

fn numbered<T: Copy>(choices: &[(&str, T)], name: &str, number: usize) -> Result<T> {
    let Some(&(_, choice)) = choices.get(number) else { bail!(UnsupportedForm, "{number} means nothing in {name:?}") };
    Ok(choice)
}

/// The trees of a node.
struct Trees {
    nodes: Vec<TreeNode>,
    roots: Vec<usize>,
}

/// The attributes with an entry for each branch, which all three operators have.
struct Branches {
    features: Vec<usize>,
    tracks_nan: Vec<i64>,
    yes: Vec<i64>,
    no: Vec<i64>,
}

impl Branches {
    fn of(n: &Node, count: usize) -> Result<Self> {
        n.ignore_attributes(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
        let list = |name| {
            let list: Vec<i64> = n.attribute(name)?;
            check_lengths(&[("nodes_modes", count), (name, list.len())]).map(|()| list)
        };
        // A leaf's entry may be negative. Any other such feature is one that the input lacks.
        let features = list("nodes_featureids")?.into_iter().map(|id| id.try_into().unwrap_or(i32::MAX as usize));
        let tracks_nan = n.attribute_or("nodes_missing_value_tracks_true", Vec::new())?;
        Ok(Self {
            features: features.collect(),
            tracks_nan,
            yes: list("nodes_truenodeids")?,
            no: list("nodes_falsenodeids")?,
        })
    }

    /// The branch at `position`, which compares with `values`: the members of a set, or else one number.
    fn node(&self, position: usize, mode: Mode, values: &[f64], [yes, no]: [usize; 2]) -> TreeNode {
        let is_nan_true = mode == Mode::Unequal || self.tracks_nan.get(position).is_some_and(|&tracks| tracks != 0);
        let among = || Test::Among(values.iter().copied().filter(|value| !value.is_nan()).collect());
        let (test, is_negated) = match (mode, values) {
            (Mode::AtMost | Mode::Above, &[limit]) if !limit.is_nan() => (Test::AtMost(limit), mode == Mode::Above),
            (Mode::Below | Mode::AtLeast, &[limit]) if !limit.is_nan() => (Test::Below(limit), mode == Mode::AtLeast),
            _ => (among(), mode == Mode::Unequal),
        };
        let question = Question { feature: self.features[position], test, holds_for_nan: is_nan_true != is_negated };
        TreeNode::Branch(question, if is_negated { [no, yes] } else { [yes, no] })
    }
}

impl Trees {
    /// Those whose nodes have a number within their tree. The attributes for their weights begin with `prefix`.
    fn by_id(n: &Node, prefix: &str) -> Result<Self> {
        let modes: Vec<&str> = n.attribute("nodes_modes")?;
        let values = numbers(n, "nodes_values")?;
        let trees: Vec<i64> = n.attribute("nodes_treeids")?;
        let ids: Vec<i64> = n.attribute("nodes_nodeids")?;
        check_lengths(&[
            ("nodes_modes", modes.len()),
            ("nodes_values", values.len()),
            ("nodes_treeids", trees.len()),
            ("nodes_nodeids", ids.len()),
        ])?;
        let branches = Branches::of(n, modes.len())?;
        let positions: HashMap<(i64, i64), usize> = trees.iter().copied().zip(ids).zip(0..).collect();
        ensure!(positions.len() == modes.len(), "two nodes of one of its trees have the same number");
        let find = |tree: i64, id: i64| {
            let Some(&position) = positions.get(&(tree, id)) else { bail!("its tree {tree} has no node {id}") };
            Ok(position)
        };
        let node = |(at, &mode): (usize, &&str)| match MODES[..6].iter().find(|&&(name, _)| name == mode) {
            Some(&(_, mode)) => {
                let children = [find(trees[at], branches.yes[at])?, find(trees[at], branches.no[at])?];
                Ok(branches.node(at, mode, &values[at..=at], children))
            }
            None if mode == "LEAF" => Ok(TreeNode::Leaf(Vec::new())),
            None => bail!(UnsupportedForm, "{mode:?} means nothing in \"nodes_modes\""),
        };
        let mut nodes = modes.iter().enumerate().map(node).collect::<Result<Vec<_>>>()?;

        let names = ["treeids", "nodeids", "ids", "weights"].map(|name| format!("{prefix}_{name}"));
        let leaf_trees: Vec<i64> = n.attribute_or(&names[0], Vec::new())?;
        let leaf_ids: Vec<i64> = n.attribute_or(&names[1], Vec::new())?;
        let targets: Vec<usize> = n.attribute_or(&names[2], Vec::new())?;
        let weights = numbers(n, &names[3])?;
        let lengths = [leaf_trees.len(), leaf_ids.len(), targets.len(), weights.len()];
        check_lengths(&names.iter().map(String::as_str).zip(lengths).collect::<Vec<_>>())?;
        for ((tree, id), weight) in leaf_trees.into_iter().zip(leaf_ids).zip(targets.into_iter().zip(weights)) {
            // Some converters give branches weights too, which never count.
            if let TreeNode::Leaf(weights) = &mut nodes[find(tree, id)?] {
                weights.push(weight);
            }
        }
        let mut begun = HashSet::new();
        Ok(Self { nodes, roots: (0..trees.len()).filter(|&at| begun.insert(trees[at])).collect() })
    }

    /// Those with one list of branches and one of leaves.
    fn by_position(n: &Node) -> Result<Self> {
        let tensor = |name| -> Result<Vec<f64>> {
            Ok(n.tensor_attribute(name)?.map_or(Vec::new(), |tensor| tensor.scalars().map(Scalar::to_f64).collect()))
        };
        let modes = tensor("nodes_modes")?;
        let splits = tensor("nodes_splits")?;
        let yes_is_leaf: Vec<i64> = n.attribute("nodes_trueleafs")?;
        let no_is_leaf: Vec<i64> = n.attribute("nodes_falseleafs")?;
        let count = modes.len();
        check_lengths(&[
            ("nodes_modes", count),
            ("nodes_splits", splits.len()),
            ("nodes_trueleafs", yes_is_leaf.len()),
            ("nodes_falseleafs", no_is_leaf.len()),
        ])?;
        let branches = Branches::of(n, count)?;
        let targets: Vec<usize> = n.attribute("leaf_targetids")?;
        let weights = tensor("leaf_weights")?;
        check_lengths(&[("leaf_targetids", targets.len()), ("leaf_weights", weights.len())])?;

        let find = |id: i64, is_leaf: i64| {
            let (kind, range) =
                if is_leaf == 0 { ("branch", 0..count) } else { ("leaf", count..count + weights.len()) };
            let Some(position) = usize::try_from(id).ok().and_then(|id| range.clone().nth(id)) else {
                bail!("it has no {kind} {id}")
            };
            Ok(position)
        };
        let members = tensor("membership_values")?;
        let mut sets = members.split(|member| member.is_nan());
        let mut nodes = Vec::new();
        for (at, &mode) in modes.iter().enumerate() {
            let mode = numbered(&MODES, "nodes_modes", mode as usize)?;
            let Some(values) = (if mode == Mode::Member { sets.next() } else { Some(&splits[at..=at]) }) else {
                bail!("the attribute \"membership_values\" has too few sets")
            };
            let children = [find(branches.yes[at], yes_is_leaf[at])?, find(branches.no[at], no_is_leaf[at])?];
            nodes.push(branches.node(at, mode, values, children));
        }
        let roots =
            n.attribute::<Vec<i64>>("tree_roots")?.into_iter().map(|root| find(root, 0)).collect::<Result<_>>()?;
        nodes.extend(targets.into_iter().zip(weights).map(|weight| TreeNode::Leaf(vec![weight])));
        Ok(Self { nodes, roots })
    }

    fn weights(&self) -> impl Iterator<Item = &(usize, f64)> {
        self.nodes.iter().flat_map(|node| if let TreeNode::Leaf(weights) = node { &weights[..] } else { &[] })
    }

    /// For each row of the input, the aggregate for each of `targets`. It is 0 where no leaf has a say.
    fn totals(&self, b: &Builder, n: &Node, aggregate: Aggregate, targets: usize) -> Result<Value> {
        let named = self.weights().map(|&(target, _)| target).max().unwrap_or(0);
        ensure!(named < targets, "it has {targets} targets, so there is no target {named}");
        let x = as_floats(b, rows(b, n)?)?;
        let op = if let Aggregate::By(op) = aggregate { op } else { ReduceOp::Sum };
        let totals = forest::combine(b, x, &Tables::new(b, &self.nodes, &self.roots, b.element(x), op)?, op, targets)?;
        match aggregate {
            Aggregate::Mean => b.div(totals, self.roots.len() as f64),
            Aggregate::By(ReduceOp::Sum) => Ok(totals),
            Aggregate::By(op) => b.select(b.equal(totals, op.identity(b.element(x)))?, 0, totals),
        }
    }
}
