//! The walk over a subgraph, and the state that all its operations share.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::node::Node;
use super::schema::{Operation, Subgraph};
use super::{About, Model, bail, operators};
use crate::graph::{Builder, Literal, Result, Value, ensure};
use crate::import::ImportOptions;
use crate::interpret::Folder;
use crate::tensor::Tensor;

/// Imports one model into one function.
pub(super) struct Importer<'a> {
    pub builder: &'a Builder,
    pub model: &'a Model,
    options: &'a ImportOptions,
    /// The values of the model's inputs.
    inputs: &'a [Value],
    folder: RefCell<Folder>,
    /// The constants that have been read, by subgraph and tensor.
    weights: RefCell<BTreeMap<(usize, usize), Tensor>>,
}

/// One run of a subgraph, with the value that each of its tensors has so far.
pub(super) struct Scope<'a> {
    pub graph: &'a Subgraph,
    index: usize,
    values: RefCell<Vec<Option<Value>>>,
}

impl Scope<'_> {
    pub fn define(&self, tensor: usize, value: Value) {
        self.values.borrow_mut()[tensor] = Some(value);
    }
}

impl<'a> Importer<'a> {
    pub fn new(builder: &'a Builder, model: &'a Model, options: &'a ImportOptions, inputs: &'a [Value]) -> Self {
        Self { builder, model, options, inputs, folder: RefCell::default(), weights: RefCell::default() }
    }

    /// The outputs of a subgraph for these inputs.
    pub fn subgraph(&self, index: usize, inputs: &[Value]) -> Result<Vec<Value>> {
        let Some(graph) = self.model.subgraphs.get(index) else { bail!("the model has no subgraph {index}") };
        let (taken, given) = (graph.inputs.len(), inputs.len());
        ensure!(taken == given, "subgraph {index} takes {taken} inputs, but is given {given}");
        let scope = Scope { graph, index, values: RefCell::new(vec![None; graph.tensors.len()]) };
        graph.inputs.iter().zip(inputs).for_each(|(&tensor, &value)| scope.define(tensor, value));
        for (position, operation) in graph.operations.iter().enumerate() {
            let label = match graph.label(operation) {
                "" => format!("#{position}"),
                label => label.to_owned(),
            };
            self.builder.set_layer(&label);
            self.operation(operation, &scope).about(|| format!("node {label:?} ({})", operation.code))?;
        }
        graph.outputs.iter().map(|&tensor| self.resolve(tensor, &scope)).collect()
    }

    fn operation(&self, operation: &Operation, scope: &Scope) -> Result<()> {
        let Some(operator) = operators::find(&operation.code) else { bail!("the operator is not supported") };
        let results = operator.import(self.builder, &Node { importer: self, scope, operation })?;
        let (named, given) = (operation.outputs.len(), results.len());
        ensure!(named <= given, "it has {named} outputs, but the operator gives {given}");
        for (&tensor, value) in operation.outputs.iter().zip(results) {
            let info = &scope.graph.tensors[tensor];
            let (declared, found) = (info.element()?, self.builder.element(value));
            ensure!(declared == found, "its output {:?} holds {declared}, but its inputs give {found}", info.name);
            scope.define(tensor, value);
        }
        Ok(())
    }

    /// The value that a tensor has now.
    pub fn resolve(&self, tensor: usize, scope: &Scope) -> Result<Value> {
        if let Some(value) = scope.values.borrow()[tensor] {
            return Ok(value);
        }
        let info = &scope.graph.tensors[tensor];
        let name = info.name.as_str();
        ensure!(!info.is_variable, "the tensor {name:?} is a variable, which is not supported");
        let Some(stored) = info.constant()? else { bail!("the tensor {name:?} is read before anything writes it") };
        let data = self.options.params.get(name).cloned().unwrap_or(stored);
        let value = self.builder.literal(Literal { tensor: data.clone(), name: Some(name.into()) })?;
        self.weights.borrow_mut().insert((scope.index, tensor), data);
        scope.define(tensor, value);
        Ok(value)
    }

    /// The data of `value`, unless it is only known at run time.
    pub fn fold(&self, value: Value) -> Result<Option<Tensor>> {
        Ok(self.folder.borrow_mut().fold(self.builder, value)?)
    }

    /// The names of the model's inputs that `value` depends on.
    pub fn inputs_behind(&self, value: Value) -> Vec<&str> {
        let ancestors = self.builder.graph().ancestors(&[value], |_| false);
        let inputs = self.model.tensors(&self.model.main().inputs).zip(self.inputs);
        let behind = inputs.filter(|&(_, &input)| !self.builder.is_static(input) && ancestors.contains(&input));
        behind.map(|(info, _)| info.name.as_str()).collect()
    }

    /// The constants that have been read, with their names.
    pub fn into_weights(self) -> Vec<(String, Tensor)> {
        let name = |(graph, tensor): (usize, usize)| self.model.subgraphs[graph].tensors[tensor].name.clone();
        self.weights.take().into_iter().map(|(key, tensor)| (name(key), tensor)).collect()
    }
}
