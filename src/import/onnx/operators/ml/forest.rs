//! Walks the trees of an ensemble.
//!
//! All rows go down a few trees at once, a level in each pass and without a branch, so that a processor overlaps the
//! walks. Splits are numbered from the roots down, and leaves after them. A step keeps the greater of a node and its
//! child, so a walk that has ended stays at its leaf. Weights are combined in the order of the trees, because a vote
//! that is tied must stay tied.

use super::keys::{Nan, keys};
use super::tables::{Leaf, Link, Split, Tables};
use crate::graph::Iteration;
use crate::import::common::reserve_table;
use crate::import::onnx::operators::prelude::*;
use crate::tensor::ElementType::{Bool, I64, U8, U16, U32};

/// So many walks at once hide the cost of a pass. Each further tree makes the others wait for the deepest.
const WALKS: usize = 64;
const MOST_TREES_AT_ONCE: usize = 16;

/// What `op` makes of the weights for each of `targets`, at the leaves that each row of the floats `x` reaches.
pub(super) fn combine(b: &Builder, x: Value, tables: &Tables, op: ReduceOp, targets: usize) -> Result<Value> {
    let rows = b.extent(x, 0)?;
    let float = b.element(x);
    let splits = Splits::new(b, x, tables)?;
    let leaves = Leaves::new(b, &tables.leaves, TensorType::new(float, [targets]), op)?;

    let at_once = (WALKS / rows.least().max(1) as usize).clamp(1, MOST_TREES_AT_ONCE);
    let groups = tables.roots.len().div_ceil(at_once).max(1);
    let at_once = tables.roots.len().div_ceil(groups).max(1);
    let roots = tables.roots.iter().copied().chain(std::iter::repeat(Link::Leaf(0)));
    let roots = table(
        b,
        roots.take(groups * at_once).map(|root| number(tables, root)),
        &[groups, at_once, 1],
        tables.splits.len() + tables.leaves.len(),
    )?;

    let always = b.scalar(Bool, true)?;
    let group = |group, so_far: &[Value]| -> Result<Iteration> {
        let ends = b.unsqueeze(splits.walk(b, b.take(roots, 0, group)?)?, 2)?;
        let totals = leaves.combine(b, so_far[0], b.sub(b.cast(ends, I64)?, tables.splits.len() as i64)?)?;
        Ok(Iteration { proceed: always, carried: vec![totals], stacked: Vec::new() })
    };
    let nothing = b.full(ValueType::new(float, [rows.clone(), targets.into()]), op.identity(float))?;
    Ok(b.repeat(groups, always, &[nothing], group)?[0])
}

fn number(tables: &Tables, link: Link) -> usize {
    match link {
        Link::Split(position) => tables.splits.len() - 1 - position as usize,
        Link::Leaf(position) => tables.splits.len() + position as usize,
    }
}

/// A constant of the narrowest type that holds any number below `end`.
fn table(b: &Builder, numbers: impl Iterator<Item = usize>, shape: &[usize], end: usize) -> Result<Value> {
    let numbers: Vec<i64> = numbers.map(|number| number as i64).collect();
    let holds = |element: &ElementType| end as u64 <= 1 << element.bits();
    let element = [U8, U16, U32].into_iter().find(holds).unwrap_or(I64);
    b.constant(Tensor::new(shape, &numbers)?.converted(element)?)
}

/// The tables of the splits. Their last entry serves all the leaves, since a gather clamps its index.
struct Splits {
    count: usize,
    /// `[features, rows]`. If a NaN must go either way, the features are there twice.
    keys: Value,
    columns: Value,
    thresholds: Value,
    children: Value,
}

impl Splits {
    fn new(b: &Builder, x: Value, tables: &Tables) -> Result<Self> {
        let splits = || tables.splits.iter().rev();
        let count = tables.splits.len();
        let used = splits().map(|split| split.feature + 1).max().unwrap_or(1);
        b.require(used, b.extent(x, 1)?, || format!("its trees read {used} features, but its input is {}", b.ty(x)))?;
        let x = b.transpose(b.slice(x, 1, 0..used)?, &[1, 0])?;
        let mut sides = vec![splits().next().map_or(Nan::Greatest, |split| split.nan)];
        sides.extend(splits().map(|split| split.nan).find(|&nan| nan != sides[0]));
        let keys = b.concat(&sides.iter().map(|&nan| keys(b, x, nan)).collect::<Result<Vec<_>>>()?, 0)?;

        let column = |split: &Split| split.feature + if split.nan == sides[0] { 0 } else { used };
        let thresholds: Vec<i64> = splits().map(|split| split.threshold).chain([0]).collect();
        let children = splits().flat_map(|split| split.children).map(|child| number(tables, child));
        Ok(Self {
            count,
            keys,
            columns: table(b, splits().map(column).chain([0]), &[count + 1], sides.len() * used)?,
            thresholds: b.constant(Tensor::vector(&thresholds).converted(b.element(keys))?)?,
            children: table(b, children.chain([0, 0]), &[count + 1, 2], count + tables.leaves.len())?,
        })
    }

    /// The node at which each row ends from each node of the column `roots`, as `[trees, rows]`.
    fn walk(&self, b: &Builder, roots: Value) -> Result<Value> {
        let goes_on = |nodes| b.less(b.cast(b.reduce(ReduceOp::Min, nodes, &[0, 1])?, I64)?, self.count as i64);
        let level = |_, nodes: &[Value]| -> Result<Iteration> {
            let nodes = self.step(b, nodes[0])?;
            Ok(Iteration { proceed: goes_on(nodes)?, carried: vec![nodes], stacked: Vec::new() })
        };
        let nodes = self.step(b, roots)?;
        Ok(b.repeat(self.count, goes_on(nodes)?, &[nodes], level)?[0])
    }

    /// The next node for each row. Where all rows are at the same one, vectors take the step.
    fn step(&self, b: &Builder, nodes: Value) -> Result<Value> {
        let at = b.cast(nodes, I64)?;
        let column = b.cast(b.gather(self.columns, &[at])?, I64)?;
        let key = b.gather(self.keys, &[column, b.iota([b.extent(self.keys, 1)?], 0)?])?;
        let is_above = b.less(b.gather(self.thresholds, &[at])?, key)?;
        let child = |side| b.gather(self.children, &[at, side]);
        let child = match b.extent(nodes, 1)? == b.extent(key, 1)? {
            true => child(b.cast(is_above, I64)?)?,
            false => b.select(is_above, child(b.scalar(I64, 1)?)?, child(b.scalar(I64, 0)?)?)?,
        };
        b.max(nodes, child)
    }
}

/// Each leaf has weights for equally many neighbouring targets. That is one, in boosted trees and in pure leaves.
struct Leaves {
    op: ReduceOp,
    weights: Value,
    /// The first target of each, unless all have weights for every target.
    firsts: Option<Value>,
}

impl Leaves {
    /// `totals` is the type of a row's results.
    fn new(b: &Builder, leaves: &[Leaf], totals: TensorType, op: ReduceOp) -> Result<Self> {
        let span = |leaf: &Leaf| Some(leaf.last()?.0 - leaf[0].0 + 1);
        let width = leaves.iter().filter_map(span).max().unwrap_or(1);
        let first = |leaf: &Leaf| leaf.first().map_or(0, |&(target, _)| target.min(totals.len() - width));
        reserve_table(b, leaves.len().saturating_mul(width), totals.element.size())?;
        let weights = Tensor::from_fn(TensorType::new(totals.element, [leaves.len(), width]), |place| {
            let leaf = &leaves[place / width];
            let found = leaf.binary_search_by_key(&(first(leaf) + place % width), |&(target, _)| target);
            found.map_or(op.identity(totals.element), |entry| f64::from_bits(leaf[entry].1).into())
        })?;
        let firsts = (width < totals.len()).then(|| table(b, leaves.iter().map(first), &[leaves.len()], totals.len()));
        Ok(Self { op, weights: b.constant(weights)?, firsts: firsts.transpose()? })
    }

    /// `totals`, with the weights of the leaves that are `reached`, which is `[trees, rows, 1]`.
    fn combine(&self, b: &Builder, totals: Value, reached: Value) -> Result<Value> {
        let weights = b.gather(self.weights, &[reached, b.iota([b.extent(self.weights, 1)?], 0)?])?;
        let shape = b.shape(weights);
        let mut targets = b.iota(&shape, 2)?;
        if let Some(firsts) = self.firsts {
            targets = b.add(targets, b.cast(b.gather(firsts, &[reached])?, I64)?)?;
        }
        b.scatter(Some(self.op), totals, weights, &[b.iota(&shape, 1)?, targets])
    }
}
