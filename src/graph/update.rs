//! How the next value of some state, or of what a loop carries, follows from the old one.

use super::{Graph, Op, Value, View};
use crate::size::{Size, Variable};

/// What computing a next value in the memory of the old one does to that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Update {
    /// The old elements stay, whoever else reads them.
    Appends,
    /// They change from this node on, and nothing else reads them.
    Overwrites(Value),
}

impl Graph {
    /// `value`, or what it is the start of. That is how a shape gets another spelling.
    pub fn conformed(&self, value: Value) -> Value {
        let is_start = |(view, _): &(&View, Value)| **view == View::identity(&view.shape).canonical();
        self.as_view(value).filter(is_start).map_or(value, |(_, source)| source)
    }

    /// Whether `next` is `old`, or a concatenation that begins with it.
    pub fn extends(&self, next: Value, old: Value) -> bool {
        self.conformed(next) == old || self.appending_axis(next, old).is_some()
    }

    /// The axis along which `next` is a concatenation that begins with `old`.
    pub fn appending_axis(&self, next: Value, old: Value) -> Option<usize> {
        let Op::Concat { axis } = self[next].op else { return None };
        let first = self[next].inputs[0];
        (self.conformed(first) == old && self[first].ty.shape[axis] == self[old].ty.shape[axis]).then_some(axis)
    }

    /// How `next` can be computed in the memory of `old`, if it can. `uses` are the [counts](Self::use_counts).
    pub fn update(&self, next: Value, old: Value, uses: &[usize]) -> Option<Update> {
        let is_private = |value: Value| uses[value.index()] == 1;
        let node = &self[next];
        if self.extends(next, old) {
            return Some(Update::Appends);
        } else if let Op::Scatter(_) = node.op {
            let data = node.inputs[0];
            let is_whole =
                data == old || (self.appending_axis(data, old).is_some() && is_private(self[data].inputs[0]));
            return (is_whole && is_private(data) && is_private(old)).then_some(Update::Overwrites(next));
        }
        match self.sides(next, old)?.iter().all(|&(side, next, old)| side.extends(next, old)) {
            true => Some(Update::Appends),
            false => is_private(old).then_some(Update::Overwrites(node.inputs[0])),
        }
    }

    /// Whether `next` extends `old` in every run but a first, in which one of `sizes` is 0.
    pub fn keeps_past(&self, next: Value, old: Value, sizes: &[Variable]) -> bool {
        let is_first_run = |side: &Self| {
            side.requirements.iter().any(|requirement| sizes.iter().any(|size| requirement.excess == Size::from(size)))
        };
        let keeps = |&(side, next, old): &(&Self, Value, Value)| side.extends(next, old) || is_first_run(side);
        self.extends(next, old) || self.sides(next, old).is_some_and(|sides| sides.iter().all(keeps))
    }

    /// If `next` is the result of a branch that captures `old`: each side, with what both are inside it.
    fn sides(&self, next: Value, old: Value) -> Option<[(&Self, Value, Value); 2]> {
        let Op::Result(position) = self[next].op else { return None };
        let branch = &self[self[next].inputs[0]];
        let Op::If { then, otherwise } = &branch.op else { return None };
        let captured = branch.inputs[1..].iter().position(|&input| input == old)?;
        Some([then, otherwise].map(|side| (&**side, side.results[position], side.parameters[captured])))
    }

    /// The last node at which a run may stop.
    pub fn last_stop(&self) -> Option<Value> {
        let may_stop = |region: &Self| !region.requirements.is_empty() || region.last_stop().is_some();
        let stops = |op: &Op| {
            matches!(op, Op::Check(_) | Op::Define(_)) || op.regions().into_iter().any(|region| may_stop(region))
        };
        self.nodes().rev().find(|(_, node)| stops(&node.op)).map(|(value, _)| value)
    }
}
