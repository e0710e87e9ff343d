//! The [outline](crate::import::outline) of a model: that of each entry in turn.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::entry::Entry;
use super::schema::{Code, Operation};
use super::{Model, operators};
use crate::import::outline::{Operator, Step};

impl Model {
    pub fn steps(&self) -> Vec<Step> {
        self.entries.iter().flat_map(Entry::steps).collect()
    }

    pub fn foreign_types(&self) -> BTreeMap<String, String> {
        let foreign = |entry: &Entry| {
            let ends = entry.main().inputs.iter().chain(&entry.main().outputs);
            let foreign = |&tensor: &usize| Some((entry.name_of(tensor), entry.main().tensors[tensor].foreign_type()?));
            ends.filter_map(foreign).collect::<Vec<_>>()
        };
        self.entries.iter().flat_map(foreign).collect()
    }
}

impl Entry {
    fn steps(&self) -> Vec<Step> {
        let mut counted = HashSet::new();
        let mut verdicts = HashMap::new();
        let step = |operation: &Operation| {
            let mut operators = vec![operator(operation)];
            let callees = operators::callees(&self.bytes, operation);
            let are_callees_supported = *verdicts.entry(callees.clone()).or_insert_with(|| {
                let new =
                    self.reachable_from(callees.clone()).filter(|&graph| counted.insert(std::ptr::from_ref(graph)));
                operators.extend(new.flat_map(|graph| &graph.operations).map(operator));
                self.reachable_from(callees)
                    .flat_map(|graph| &graph.operations)
                    .all(|each| operators::find(each).is_ok())
            });
            Step {
                place: self.main().place(operation),
                reads: operation.inputs.iter().flatten().map(|&tensor| self.name_of(tensor)).collect(),
                writes: operation.outputs.iter().map(|&tensor| self.name_of(tensor)).collect(),
                measures: matches!(operation.code, Code::Builtin("SHAPE" | "RANK")),
                is_supported: are_callees_supported && operators[0].lack.is_none(),
                operators,
            }
        };
        self.main().operations.iter().map(step).collect()
    }

    fn name_of(&self, tensor: usize) -> String {
        let output = self.main().outputs.iter().position(|&output| output == tensor);
        let is_input = self.main().inputs.contains(&tensor);
        output.filter(|_| !is_input).map_or(&self.main().tensors[tensor].name, |at| &self.output_names[at]).clone()
    }
}

fn operator(operation: &Operation) -> Operator {
    let name = match &operation.code {
        Code::Builtin(name) => (*name).to_owned(),
        Code::Custom(name) => name.to_string(),
        Code::Unknown(code) => format!("code {code}"),
    };
    Operator { name, lack: operators::find(operation).err() }
}
