//! An entry with other outputs, and only the operations and the inputs that those need.
//!
//! State that is still read goes on being updated, and so does a variable that another signature reads.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::Entry;
use super::resources::{self, Key};
use super::schema::{Code, Operation, Subgraph};
use super::{Model, operators};
use crate::import::ImportError;
use crate::import::cut::no_such_tensor;

/// What carries a value from one operation to another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Tensor(usize),
    Variable(Key),
}

impl Model {
    /// Each entry gives those of `names` that it has, and stays whole if it has none.
    pub fn cut(&self, names: &[&str]) -> Result<Self, ImportError> {
        let known = self.entries.iter().flat_map(Entry::named_tensors).map(|(name, _)| name).collect::<Vec<_>>();
        if let Some(name) = names.iter().find(|name| !known.contains(name)) {
            return Err(no_such_tensor(name, known.into_iter()));
        }
        let entries = self.entries.iter().map(|entry| entry.cut(names)).collect::<Result<_, _>>()?;
        Ok(Self { bytes: self.bytes.clone(), entries })
    }
}

impl Entry {
    /// The tensors of the main subgraph, the outputs first. A signature's outputs also have the subgraph's names.
    fn named_tensors(&self) -> impl Iterator<Item = (&str, usize)> {
        let outputs = self.output_names.iter().map(String::as_str).zip(self.main().outputs.iter().copied());
        outputs.chain(self.main().tensors.iter().map(|info| info.name.as_str()).zip(0..))
    }

    fn cut(&self, names: &[&str]) -> Result<Self, ImportError> {
        let find = |name: &&str| self.named_tensors().find(|(known, _)| known == name);
        let outputs: Vec<(&str, usize)> = names.iter().filter_map(find).collect();
        let mut entry = self.clone();
        if outputs.is_empty() {
            return Ok(entry);
        }
        let is_state = |&&(name, tensor): &&(&str, usize)| {
            self.main().tensors[tensor].is_variable && self.output_names.iter().all(|output| output != name)
        };
        if let Some((name, _)) = outputs.iter().find(is_state) {
            return Err(ImportError::Options(format!("the tensor {name:?} is state, so it cannot be an output too")));
        }
        let (needed, runs) = self.needed_by(outputs.iter().map(|&(_, tensor)| tensor));
        let is_needed = |tensor: usize| needed.contains(&Place::Tensor(tensor));
        entry.output_names = outputs.iter().map(|&(name, _)| name.to_owned()).collect();
        let main = &mut entry.subgraphs[self.root];
        main.outputs = outputs.iter().map(|&(_, tensor)| tensor).collect();
        main.operations.retain(|operation| runs[operation.position]);
        main.inputs.retain(|&tensor| is_needed(tensor));
        main.handles.retain(|&tensor, _| is_needed(tensor));
        main.tensors.iter_mut().enumerate().for_each(|(tensor, info)| info.is_variable &= is_needed(tensor));
        Ok(entry)
    }

    /// All that `outputs` need, and whether each operation must run for that.
    fn needed_by(&self, outputs: impl Iterator<Item = usize>) -> (BTreeSet<Place>, Vec<bool>) {
        let operations = &self.main().operations;
        let mut writers = BTreeMap::<Place, Vec<&Operation>>::new();
        for operation in operations {
            self.writes(operation).into_iter().for_each(|place| writers.entry(place).or_default().push(operation));
        }
        let own: Vec<_> = self.reachable().map(std::ptr::from_ref).collect();
        let others = self
            .subgraphs
            .iter()
            .filter(|&graph| self.signature.is_some() && !own.contains(&std::ptr::from_ref(graph)));
        let shared = others.flat_map(|graph| self.accesses(graph, &graph.operations, "READ_VARIABLE"));
        let mut pending: Vec<Place> = outputs.map(Place::Tensor).chain(shared).collect();
        let mut needed = BTreeSet::new();
        let mut runs = vec![false; operations.len()];
        while let Some(place) = pending.pop() {
            for operation in writers.remove(&place).unwrap_or_default() {
                if !std::mem::replace(&mut runs[operation.position], true) {
                    pending.extend(operation.inputs.iter().flatten().copied().map(Place::Tensor));
                    pending.extend(self.variables(operation, "READ_VARIABLE"));
                    let states = operation.outputs.iter().filter(|&&tensor| self.main().tensors[tensor].is_variable);
                    pending.extend(states.copied().map(Place::Tensor));
                }
            }
            needed.insert(place);
        }
        (needed, runs)
    }

    fn writes(&self, operation: &Operation) -> Vec<Place> {
        // A recurrent layer updates its variable inputs in place, and an unknown operator may.
        let updates = match operation.code {
            Code::Builtin(name) => ["LSTM", "RNN", "SVDF"].iter().any(|layer| name.ends_with(layer)),
            Code::Custom(_) | Code::Unknown(_) => true,
        };
        let updated =
            operation.inputs.iter().flatten().filter(|&&input| updates && self.main().tensors[input].is_variable);
        let tensors = operation.outputs.iter().chain(updated).copied().map(Place::Tensor);
        tensors.chain(self.variables(operation, "ASSIGN_VARIABLE")).collect()
    }

    /// The variables that the operator `access` is applied to, by `operation` or in the subgraphs that it runs.
    fn variables(&self, operation: &Operation, access: &'static str) -> Vec<Place> {
        let callees = self.reachable_from(operators::callees(&self.bytes, operation));
        let inner = callees.flat_map(|graph| self.accesses(graph, &graph.operations, access));
        inner.chain(self.accesses(self.main(), std::slice::from_ref(operation), access)).collect()
    }

    /// A handle that cannot be followed is an error when its operation is imported.
    fn accesses(&self, graph: &Subgraph, operations: &[Operation], access: &'static str) -> Vec<Place> {
        let accesses = operations.iter().filter(|operation| operation.code == Code::Builtin(access));
        accesses.filter_map(|operation| resources::key(self, graph, operation).ok()).map(Place::Variable).collect()
    }
}
