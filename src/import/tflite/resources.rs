//! Resource variables, which any subgraph reaches by name, and which become state placeholders.
//!
//! As for variable tensors, a buffer of zeros starts a model afresh. One more state tensor tells the first run from
//! the others, so that it can give the variables their first values.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use super::entry::Entry;
use super::naming::Role;
use super::schema::{Code, Operation, Subgraph};
use super::table::Reader;
use super::tensor_info::TensorInfo;
use super::{bail, operators};
use crate::graph::{Builder, FunctionBuilder, Module, Placeholder, PlaceholderInfo, Result, Value, ensure};
use crate::import::{DeclaredTensor, Dimension, STARTED};
use crate::tensor::{ElementType, TensorType};

/// A variable's container and its name in that.
pub(super) type Key = (String, String);

pub(super) struct Resources {
    variables: BTreeMap<Key, (Placeholder, Cell<Value>)>,
    /// Whether there has been a run. Only a model with variables has it.
    started: Option<(Placeholder, Value)>,
    /// Whether a run counts as a start. That of a signature does not, if only others have the CALL_ONCE.
    starts: bool,
}

impl Resources {
    /// Adds and reads a placeholder for each variable.
    pub fn read(function: &mut FunctionBuilder, entry: &Entry) -> Result<Self> {
        let uses = uses(entry)?;
        let mut variables = BTreeMap::new();
        if uses.is_empty() {
            return Ok(Self { variables, started: None, starts: false });
        }
        let starts = starts(entry)?;
        let mut naming = entry.naming.clone();
        let name = naming.claim(Role::State, STARTED);
        let flag = function.add_placeholder(&name, TensorType::new(ElementType::Bool, []), None);
        let started = function.read(flag)?;
        for (key, info) in uses {
            let quantization = info.quantization().ok();
            let placeholder = function.add_placeholder(&naming.claim(Role::State, &key.1), info.ty()?, quantization);
            let value = match (function.read(placeholder)?, quantization.map_or(0, |q| q.zero_point)) {
                (stored, zero_point) if starts && zero_point != 0 => function.select(started, stored, zero_point)?,
                (stored, _) => stored,
            };
            variables.insert(key, (placeholder, value.into()));
        }
        Ok(Self { variables, started: Some((flag, started)), starts })
    }

    pub fn started(&self) -> Option<Value> {
        self.started.map(|(_, value)| value)
    }

    pub fn get(&self, key: &Key) -> Result<Value> {
        Ok(self.cell(key)?.get())
    }

    pub fn set(&self, b: &Builder, key: &Key, value: Value) -> Result<()> {
        let ty = b.ty(self.get(key)?);
        let given = b.ty(value);
        let why = || format!("the variable {:?} is {ty}, but is given {given}", key.1);
        ensure!(ty.element == given.element, "{}", why());
        self.cell(key)?.set(b.conform(value, &ty.shape, why)?);
        Ok(())
    }

    fn cell(&self, key: &Key) -> Result<&Cell<Value>> {
        let Some((_, cell)) = self.variables.get(key) else { bail!("the variable {:?} has no type", key.1) };
        Ok(cell)
    }

    /// The value of every variable, to carry through a branch or a loop.
    pub fn values(&self) -> Vec<Value> {
        self.variables.values().map(|(_, cell)| cell.get()).collect()
    }

    /// Takes such [values](Self::values) from the start of a list, and returns the rest.
    pub fn restore(&self, values: &[Value]) -> Vec<Value> {
        self.variables.values().zip(values).for_each(|((_, cell), &value)| cell.set(value));
        values[self.variables.len()..].to_vec()
    }

    /// Leaves each variable's last value for the next run.
    pub fn write(self, function: &mut FunctionBuilder) -> Result<()> {
        let Some((flag, started)) = self.started else { return Ok(()) };
        function.write(flag, if self.starts { function.scalar(ElementType::Bool, 1)? } else { started })?;
        self.variables.into_values().try_for_each(|(placeholder, cell)| function.write(placeholder, cell.get()))
    }
}

/// The state that [`Resources::read`] adds, in its order.
pub(super) fn declared(entry: &Entry) -> Result<Vec<DeclaredTensor>> {
    let mut module = Module::new();
    Resources::read(&mut module.function("state"), entry)?;
    let declared = |(_, info): (_, &PlaceholderInfo)| DeclaredTensor {
        name: info.name.clone(),
        element: Some(info.ty.element),
        shape: Some(info.ty.shape.iter().copied().map(Dimension::Fixed).collect()),
    };
    Ok(module.placeholders().map(declared).collect())
}

/// The variable that the first input of `operation` stands for.
pub(super) fn key(entry: &Entry, graph: &Subgraph, operation: &Operation) -> Result<Key> {
    let handle = operation.inputs.first().copied().flatten();
    let Some(&position) = handle.and_then(|handle| graph.handles.get(&handle)) else {
        bail!("a variable's handle must come from a VAR_HANDLE in the subgraph that uses it");
    };
    let reader = Reader::new(&entry.bytes);
    Ok((reader.table(position).text(0)?, reader.table(position).text(1)?))
}

/// The subgraphs whose variables are the state of `entry`. All signatures that have such state have the same.
fn sharers(entry: &Entry) -> Vec<&Subgraph> {
    match entry.signature {
        None => entry.reachable().collect(),
        Some(_) if entry.reachable().all(|graph| graph.handles.is_empty()) => Vec::new(),
        Some(_) => entry.subgraphs.iter().collect(),
    }
}

/// Whether a run of `entry` gives the variables all the first values that they get.
fn starts(entry: &Entry) -> Result<bool> {
    let initializers = |graph: &Subgraph| -> BTreeSet<usize> {
        let calls = graph.operations.iter().filter(|operation| operation.code == Code::Builtin("CALL_ONCE"));
        calls.flat_map(|call| operators::callees(&entry.bytes, call)).collect()
    };
    let own: BTreeSet<usize> = entry.reachable().flat_map(initializers).collect();
    let is_all = sharers(entry).into_iter().all(|graph| initializers(graph).is_subset(&own));
    ensure!(is_all || own.is_empty(), UnsupportedForm, "the signatures give the variables different first values");
    Ok(is_all)
}

/// For each variable, the first tensor that is read from it or assigned to it. Only those give its type.
fn uses(entry: &Entry) -> Result<BTreeMap<Key, &TensorInfo>> {
    let mut uses = BTreeMap::new();
    for graph in sharers(entry) {
        for operation in &graph.operations {
            let ((Code::Builtin("READ_VARIABLE"), _, &[tensor])
            | (Code::Builtin("ASSIGN_VARIABLE"), &[_, Some(tensor)], _)) =
                (&operation.code, &operation.inputs[..], &operation.outputs[..])
            else {
                continue;
            };
            uses.entry(key(entry, graph, operation)?).or_insert(&graph.tensors[tensor]);
        }
    }
    Ok(uses)
}
