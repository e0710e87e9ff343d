//! Trees as a file describes them, and as the tables that a run walks.
//!
//! In the tables every split asks whether a [key](super::keys) is above a threshold, so a test for a set of values is a
//! binary search. Equal leaves and equal subtrees are stored once.

use std::collections::HashMap;
use std::hash::Hash;

use super::keys::{Nan, key_at_most, key_below};
use crate::import::common::reserve_table;
use crate::import::onnx::operators::prelude::*;
use crate::import::onnx::order::postorder;
use crate::tensor::Scalar;

/// A node of a file's trees.
pub(super) enum TreeNode {
    /// Its weights, each with its target.
    Leaf(Vec<(usize, f64)>),
    /// With the positions of the nodes for the answers yes and no.
    Branch(Question, [usize; 2]),
}

pub(super) struct Question {
    pub feature: usize,
    pub test: Test,
    pub holds_for_nan: bool,
}

/// None of its numbers is NaN.
pub(super) enum Test {
    AtMost(f64),
    Below(f64),
    Among(Vec<f64>),
}

/// A position in the table of splits or in that of leaves.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Link {
    Split(u32),
    Leaf(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Split {
    pub feature: usize,
    pub nan: Nan,
    pub threshold: i64,
    /// For a key up to the threshold, and for one above. Both come before this split in the table.
    pub children: [Link; 2],
}

/// The targets that a leaf has a say in, ascending, with the bits of its `f64` weights for them.
pub(super) type Leaf = Vec<(usize, u64)>;

pub(super) struct Tables {
    pub splits: Vec<Split>,
    /// The first has no weights.
    pub leaves: Vec<Leaf>,
    pub roots: Vec<Link>,
}

impl Tables {
    /// For features of the type `float`, and weights that `op` combines.
    pub fn new(b: &Builder, nodes: &[TreeNode], roots: &[usize], float: ElementType, op: ReduceOp) -> Result<Self> {
        let children = |node: usize| match &nodes[node] {
            TreeNode::Leaf(_) => &[][..],
            TreeNode::Branch(_, children) => children,
        };
        let Ok(order) = postorder(nodes.len(), children, roots) else { bail!("one of its trees has a cycle") };
        let mut writer = Writer {
            b,
            float,
            splits: Distinct::default(),
            leaves: Distinct::default(),
            sets: HashMap::new(),
            links: vec![None; nodes.len()],
        };
        writer.leaves.add(Leaf::new());
        for node in order {
            match &nodes[node] {
                TreeNode::Leaf(weights) => {
                    writer.links[node] = Some(Link::Leaf(writer.leaves.add(combined(weights, op))))
                }
                TreeNode::Branch(question, children) => writer.branch(node, question, *children)?,
            }
        }
        let roots = roots.iter().map(|&root| writer.link(root)).collect();
        Ok(Self { splits: writer.splits.into_list(), leaves: writer.leaves.into_list(), roots })
    }
}

/// One weight for each target, leaving out those that change nothing.
fn combined(weights: &[(usize, f64)], op: ReduceOp) -> Leaf {
    let mut weights = weights.to_vec();
    weights.sort_by_key(|&(target, _)| target);
    let nothing = Scalar::to_f64(op.identity(ElementType::F64));
    let combine = |so_far: f64, &(_, weight): &(usize, f64)| match op {
        ReduceOp::Min => so_far.min(weight),
        ReduceOp::Max => so_far.max(weight),
        _ => so_far + weight,
    };
    let totals =
        weights.chunk_by(|one, other| one.0 == other.0).map(|same| (same[0].0, same.iter().fold(nothing, combine)));
    totals.filter(|&(_, total)| total != nothing).map(|(target, total)| (target, total.to_bits())).collect()
}

/// A list that holds nothing twice.
struct Distinct<T>(HashMap<T, u32>);

impl<T> Default for Distinct<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Hash + Eq> Distinct<T> {
    fn add(&mut self, item: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(item).or_insert(next)
    }

    fn into_list(self) -> Vec<T> {
        let mut entries: Vec<_> = self.0.into_iter().collect();
        entries.sort_unstable_by_key(|&(_, position)| position);
        entries.into_iter().map(|(item, _)| item).collect()
    }
}

/// A test for some keys. LightGBM spells it as a chain of tests for one each, so it waits for its parent to join it.
#[derive(Clone)]
struct Set {
    feature: usize,
    keys: Vec<i64>,
    holds_nan: bool,
    inside: Link,
    outside: Link,
}

struct Writer<'a> {
    b: &'a Builder,
    float: ElementType,
    splits: Distinct<Split>,
    leaves: Distinct<Leaf>,
    sets: HashMap<usize, Set>,
    links: Vec<Option<Link>>,
}

impl Writer<'_> {
    fn branch(
        &mut self,
        node: usize,
        &Question { feature, ref test, holds_for_nan }: &Question,
        [yes, no]: [usize; 2],
    ) -> Result<()> {
        let float = self.float;
        let yes = self.link(yes);
        let threshold = match *test {
            Test::AtMost(limit) => key_at_most(limit, float),
            Test::Below(limit) => key_below(limit, float),
            Test::Among(ref values) => {
                let joined = self.sets.get(&no).filter(|set| set.feature == feature && set.inside == yes).cloned();
                let mut set = joined.unwrap_or_else(|| Set {
                    feature,
                    keys: Vec::new(),
                    holds_nan: false,
                    inside: yes,
                    outside: self.link(no),
                });
                let exact = values.iter().filter(|&&value| key_below(value, float) < key_at_most(value, float));
                set.keys.extend(exact.map(|&value| key_at_most(value, float)));
                set.holds_nan |= holds_for_nan;
                reserve_table(self.b, set.keys.len(), size_of::<Split>())?;
                self.sets.insert(node, set);
                return Ok(());
            }
        };
        let nan = if holds_for_nan { Nan::Least } else { Nan::Greatest };
        let children = [yes, self.link(no)];
        self.links[node] = Some(self.split(Split { feature, nan, threshold, children }));
        Ok(())
    }

    /// Where a node that has been visited is in the tables.
    fn link(&mut self, node: usize) -> Link {
        if let Some(link) = self.links[node] {
            return link;
        }
        let Set { feature, mut keys, holds_nan, inside, outside } = self.sets.remove(&node).expect("only a set waits");
        keys.sort_unstable();
        keys.dedup();
        let mut cuts: Vec<i64> = keys.iter().flat_map(|&key| [key - 1, key]).collect();
        cuts.extend(holds_nan.then(|| key_at_most(f64::INFINITY, self.float)));
        let link = self.search(feature, &cuts, [outside, inside]);
        *self.links[node].insert(link)
    }

    /// Splits that find the stretch between `cuts` in which a key is. The stretches lead to each of `links` in turn.
    fn search(&mut self, feature: usize, cuts: &[i64], links: [Link; 2]) -> Link {
        let middle = cuts.len() / 2;
        let Some(&threshold) = cuts.get(middle) else { return links[0] };
        let above = if middle % 2 == 1 { links } else { [links[1], links[0]] };
        let children = [self.search(feature, &cuts[..middle], links), self.search(feature, &cuts[middle + 1..], above)];
        self.split(Split { feature, nan: Nan::Greatest, threshold, children })
    }

    fn split(&mut self, split: Split) -> Link {
        if split.children[0] == split.children[1] { split.children[0] } else { Link::Split(self.splits.add(split)) }
    }
}
