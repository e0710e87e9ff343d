//! Where values are wanted in the end. Results, the next values of state and the parts of a concatenation are written straight
//! there whenever their kernel can.

use std::collections::HashMap;

use super::Lowering;
use crate::graph::{Op, Update, Value, View};
use crate::program::Storage;
use crate::program::layout::Place;
use crate::size::Size;

impl Lowering<'_, '_> {
    /// Where each result is computed. One that replaces a parameter, and cannot [update](Update) it in place, waits in a
    /// buffer of its own until the old value has no more readers.
    pub(super) fn stage(&mut self, parameters: &[Place], results: &[Place]) -> Vec<Place> {
        let graph = self.graph;
        let old: HashMap<&Place, Value> = parameters.iter().zip(graph.parameters.iter().copied()).collect();
        let last_stop = graph.last_stop();
        let mut staged = Vec::new();
        for (&result, place) in graph.results.iter().zip(results) {
            let is_callers = matches!(self.state.program[place.buffer].storage, Storage::Io(_));
            let is_direct = old.get(place).is_none_or(|&old| match graph.update(result, old, &self.use_counts) {
                Some(Update::Appends) => true,
                // A run that stops leaves the caller's state as it was.
                Some(Update::Overwrites(first)) => !is_callers || last_stop <= Some(first),
                None => false,
            });
            staged.push(if is_direct { place.clone() } else { self.allocate(result, None) });
            self.state.staged.extend(staged.last().filter(|_| !is_direct).map(|place| place.buffer));
        }
        staged
    }

    /// Passes the place of each result back to the node that computes it, and gives each concatenation a place.
    pub(super) fn propagate_wishes(&mut self, results: &[Place]) {
        for (result, place) in self.graph.results.iter().zip(results) {
            self.wanted[result.index()].get_or_insert_with(|| place.clone());
        }
        // A scatter changes its data in place, so nothing else may read what lies there.
        let mut is_overwritten = vec![false; self.graph.len()];
        for (value, node) in self.graph.nodes().rev().filter(|(_, node)| !node.ty.is_empty()) {
            let overwrites = is_overwritten[value.index()] || matches!(node.op, Op::Scatter(_));
            let source = || self.shape(node.inputs[0]);
            let wishes = match (&node.op, &self.wanted[value.index()]) {
                (&Op::Concat { axis }, _) => {
                    let place = self.destination(value, None);
                    self.wanted[value.index()] = Some(place.clone());
                    self.parts(value, axis, &place).into_iter().map(Some).collect()
                }
                // A product can write its rows in any order, such as the one in which this reshape is no copy.
                (Op::Reshape(_), None) if self.transposes_product(node.inputs[0]) => {
                    vec![Some(self.allocate(node.inputs[0], None))]
                }
                (Op::Scatter(_), Some(place)) => vec![Some(place.clone())],
                (Op::Reshape(shape), Some(place)) => vec![place.reshaped(shape, source())],
                (Op::View(view), Some(place)) => vec![view.inverse(source()).map(|inverse| place.viewed(inverse))],
                (&Op::Result(position), Some(place)) if self.is_settled(place, node.inputs[0]) => {
                    self.wanted_results.insert((node.inputs[0], position), place.clone());
                    Vec::new()
                }
                _ => Vec::new(),
            };
            for (&input, wish) in node.inputs.iter().zip(wishes) {
                let is_free = !overwrites || self.use_counts[input.index()] == 1;
                let wish = wish.filter(|place| is_free && self.is_settled(place, input));
                is_overwritten[input.index()] |= overwrites && wish.is_some();
                self.wanted[input.index()] = self.wanted[input.index()].take().or(wish);
            }
        }
    }

    /// Whether the sizes that say where `place` lies are known before `value` is computed.
    fn is_settled(&self, place: &Place, value: Value) -> bool {
        let mut definitions =
            place.steps.iter().chain([&place.offset]).flat_map(|size| self.graph.definitions_behind(size));
        definitions.all(|definition| definition < value)
    }

    fn transposes_product(&self, value: Value) -> bool {
        self.graph.as_view(value).is_some_and(|(_, source)| matches!(self.graph[source].op, Op::Dot | Op::Attention(_)))
    }

    /// The places of the operands of a concatenation that is at `place`.
    pub(super) fn parts(&self, concat: Value, axis: usize, place: &Place) -> Vec<Place> {
        let mut start = Size::default();
        let part = |&part: &Value| {
            let mut view = View::identity(self.shape(part));
            view.coordinates[axis].offset = start.clone();
            start = &start + &self.shape(part)[axis];
            place.viewed(view)
        };
        self.graph[concat].inputs.iter().map(part).collect()
    }
}
