//! What a model is made of, in the same terms for every format. It needs no sizes, and exists for a model that cannot be
//! imported.

use std::collections::{BTreeMap, HashSet};

use super::{Model, ModelFile};
use crate::graph::GraphError;

/// The most inner tensors that a tail reads. With more, what castnet lacks is spread through the model.
const MAX_CUT: usize = 16;

pub(crate) struct Outline {
    /// Each after those that it reads.
    pub(super) steps: Vec<Step>,
    pub(super) inputs: Vec<String>,
    pub(super) outputs: Vec<String>,
    /// The inputs and outputs whose types castnet lacks, each with what it is instead.
    pub foreign_types: BTreeMap<String, String>,
}

/// A node of the main graph that a run needs.
pub(super) struct Step {
    /// What errors call it.
    pub place: String,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    /// Whether it looks only at the shapes of what it reads.
    pub measures: bool,
    /// Its own, and those of the nodes inside it. A subgraph that several steps share counts in the first.
    pub operators: Vec<Operator>,
    /// Whether castnet has every operator that it may run.
    pub is_supported: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Operator {
    pub name: String,
    /// How errors describe it, if castnet lacks it.
    pub lack: Option<String>,
}

/// The part of a model before a tail.
pub(crate) struct Head {
    /// The model's own that are left, and then the tensors that the tail reads.
    pub outputs: Vec<String>,
    /// The nodes that are not in the tail.
    nodes: usize,
    all_nodes: usize,
}

impl Head {
    /// What to call the rest of the model.
    pub fn tail(&self) -> String {
        format!("a tail of {} of the model's {} nodes", self.all_nodes - self.nodes, self.all_nodes)
    }
}

impl ModelFile {
    pub(crate) fn outline(&self) -> Outline {
        let (steps, foreign_types) = match &self.model {
            Model::Onnx(model) => (model.steps(), model.foreign_types()),
            Model::Tflite(model) => (model.steps(), model.foreign_types()),
        };
        let [inputs, outputs] =
            [&self.inputs, &self.outputs].map(|all| all.iter().map(|tensor| tensor.name.clone()).collect());
        Outline { steps, inputs, outputs, foreign_types }
    }
}

impl Outline {
    /// Each operator, with the number of its nodes.
    pub fn operators(&self) -> BTreeMap<&Operator, usize> {
        let mut counts = BTreeMap::new();
        self.steps
            .iter()
            .flat_map(|step| &step.operators)
            .for_each(|operator| *counts.entry(operator).or_default() += 1);
        counts
    }

    /// The results of the nodes that hold an operator that castnet lacks.
    pub fn unsupported(&self) -> HashSet<String> {
        let lacking = self.steps.iter().filter(|step| !step.is_supported);
        lacking.flat_map(|step| step.writes.clone()).collect()
    }

    /// The position of the step in which `error` arose.
    pub(super) fn position_of(&self, mut error: &GraphError) -> Option<usize> {
        while let GraphError::Within { place, error: inner } = error {
            if let Some(position) = self.steps.iter().position(|step| step.place == *place) {
                return Some(position);
            }
            error = inner;
        }
        None
    }

    /// What is left without the tensors `lost`, the nodes that give them and all that follows, if that is only a tail.
    pub fn head(&self, lost: &HashSet<String>) -> Option<Head> {
        let foreign = self.inputs.iter().filter(|input| self.foreign_types.contains_key(*input));
        let mut lost: HashSet<&String> = lost.iter().chain(foreign).collect();
        // Weights and shapes are no results, so only what is computed from the inputs' elements can end the head.
        let inputs: HashSet<&String> = self.inputs.iter().collect();
        let mut computed = HashSet::new();
        let mut last = Vec::new();
        let mut nodes = 0;
        for Step { reads, writes, measures, .. } in &self.steps {
            if reads.iter().chain(writes).any(|name| lost.contains(name)) {
                lost.extend(writes);
                last.extend(reads.iter().filter(|name| !measures && computed.contains(name)));
                continue;
            }
            nodes += 1;
            if !measures && reads.iter().any(|name| inputs.contains(name) || computed.contains(name)) {
                computed.extend(writes);
            }
        }
        let mut outputs: Vec<&String> = self.outputs.iter().filter(|name| !lost.contains(name)).collect();
        let own = outputs.len();
        let mut listed: HashSet<&String> = outputs.iter().copied().collect();
        outputs.extend(last.into_iter().filter(|name| listed.insert(name)));
        let is_tail = own < self.outputs.len()
            && outputs.len() - own <= MAX_CUT
            && outputs.iter().any(|name| computed.contains(name));
        is_tail.then(|| Head { outputs: outputs.into_iter().cloned().collect(), nodes, all_nodes: self.steps.len() })
    }
}
