//! Resource variables, which any subgraph reaches by name, and which become state placeholders.
//!
//! As for variable tensors, a buffer of zeros starts a model afresh. One more state tensor tells the first run from
//! the others, so that it can give the variables their first values.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::naming::Role;
use super::schema::{Code, Operation, Subgraph, TensorInfo};
use super::table::Reader;
use super::{Model, bail};
use crate::graph::{Builder, FunctionBuilder, Module, Placeholder, PlaceholderInfo, Result, Value, ensure};
use crate::import::{DeclaredTensor, Dimension, STARTED};
use crate::tensor::{ElementType, TensorType};

/// A variable's container and its name in that.
pub(super) type Key = (String, String);

pub(super) struct Resources {
    variables: BTreeMap<Key, (Placeholder, Cell<Value>)>,
    /// Whether there has been a run. Only a model with variables has it.
    started: Option<(Placeholder, Value)>,
}

impl Resources {
    /// Adds and reads a placeholder for each variable.
    pub fn read(function: &mut FunctionBuilder, model: &Model) -> Result<Self> {
        let uses = uses(model)?;
        let mut variables = BTreeMap::new();
        if uses.is_empty() {
            return Ok(Self { variables, started: None });
        }
        let mut naming = model.naming.clone();
        let name = naming.claim(Role::State, STARTED);
        let flag = function.add_placeholder(&name, TensorType::new(ElementType::Bool, []), None);
        let started = function.read(flag)?;
        for (key, info) in uses {
            let quantization = info.quantization().ok();
            let placeholder = function.add_placeholder(&naming.claim(Role::State, &key.1), info.ty()?, quantization);
            let value = match (function.read(placeholder)?, quantization.map_or(0, |q| q.zero_point)) {
                (stored, 0) => stored,
                (stored, zero_point) => function.select(started, stored, zero_point)?,
            };
            variables.insert(key, (placeholder, value.into()));
        }
        Ok(Self { variables, started: Some((flag, started)) })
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
        let Some((flag, _)) = self.started else { return Ok(()) };
        function.write(flag, function.scalar(ElementType::Bool, 1)?)?;
        self.variables.into_values().try_for_each(|(placeholder, cell)| function.write(placeholder, cell.get()))
    }
}

/// The state that [`Resources::read`] adds, in its order.
pub(super) fn declared(model: &Model) -> Result<Vec<DeclaredTensor>> {
    let mut module = Module::new();
    Resources::read(&mut module.function("state"), model)?;
    let declared = |(_, info): (_, &PlaceholderInfo)| DeclaredTensor {
        name: info.name.clone(),
        element: Some(info.ty.element),
        shape: Some(info.ty.shape.iter().copied().map(Dimension::Fixed).collect()),
    };
    Ok(module.placeholders().map(declared).collect())
}

/// The variable that the first input of `operation` stands for.
pub(super) fn key(model: &Model, graph: &Subgraph, operation: &Operation) -> Result<Key> {
    let handle = operation.inputs.first().copied().flatten();
    let Some(&position) = handle.and_then(|handle| graph.handles.get(&handle)) else {
        bail!("a variable's handle must come from a VAR_HANDLE in the subgraph that uses it");
    };
    let reader = Reader::new(&model.bytes);
    Ok((reader.table(position).text(0)?, reader.table(position).text(1)?))
}

/// For each variable, the first tensor that is read from it or assigned to it. Only those give its type.
fn uses(model: &Model) -> Result<BTreeMap<Key, &TensorInfo>> {
    let mut uses = BTreeMap::new();
    for graph in model.reachable() {
        for operation in &graph.operations {
            let ((Code::Builtin("READ_VARIABLE"), _, &[tensor])
            | (Code::Builtin("ASSIGN_VARIABLE"), &[_, Some(tensor)], _)) =
                (&operation.code, &operation.inputs[..], &operation.outputs[..])
            else {
                continue;
            };
            uses.entry(key(model, graph, operation)?).or_insert(&graph.tensors[tensor]);
        }
    }
    Ok(uses)
}
