//! The walk over a subgraph, and the state that all its operations share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::entry::Entry;
use super::node::{Node, Part};
use super::resources::Resources;
use super::schema::{Operation, Subgraph};
use super::state::State;
use super::{About, bail, operators};
use crate::graph::{Builder, GraphError, Literal, Result, Value, ensure};
use crate::import::ImportOptions;
use crate::import::causes::Causes;
use crate::import::sizes::Sizes;
use crate::tensor::Tensor;

/// How deep calls of subgraphs may nest, and how many there may be. Each call is imported anew.
const MAX_DEPTH: usize = 16;
const MAX_CALLS: usize = 1 << 14;

/// Imports one model into one function.
pub(super) struct Importer<'a> {
    pub builder: &'a Builder,
    pub entry: &'a Entry,
    pub resources: &'a Resources,
    pub options: &'a ImportOptions,
    /// The values of the model's inputs.
    inputs: &'a [Value],
    state: &'a State,
    pub sizes: RefCell<Sizes>,
    /// The constants that have been read, by subgraph and tensor.
    weights: RefCell<BTreeMap<(usize, usize), Tensor>>,
    depth: Cell<usize>,
    calls: Cell<usize>,
}

/// One run of a subgraph, with the value that each of its tensors has so far: one for each [`Part`].
pub(super) struct Scope<'a> {
    pub graph: &'a Subgraph,
    index: usize,
    values: RefCell<Vec<[Option<Value>; 2]>>,
}

impl Scope<'_> {
    fn define(&self, tensor: usize, part: Part, value: Value) {
        self.values.borrow_mut()[tensor][part as usize] = Some(value);
    }
}

impl<'a> Importer<'a> {
    pub fn new(
        builder: &'a Builder,
        entry: &'a Entry,
        options: &'a ImportOptions,
        inputs: &'a [Value],
        resources: &'a Resources,
        state: &'a State,
    ) -> Self {
        Self {
            builder,
            resources,
            state,
            entry,
            options,
            inputs,
            sizes: RefCell::default(),
            weights: RefCell::default(),
            depth: Cell::new(0),
            calls: Cell::new(0),
        }
    }

    /// The outputs of a subgraph for these inputs.
    pub fn subgraph(&self, index: usize, inputs: &[Value]) -> Result<Vec<Value>> {
        let Some(graph) = self.entry.subgraphs.get(index) else { bail!("the model has no subgraph {index}") };
        let taken = graph.inputs.len();
        let given = inputs.len();
        ensure!(taken == given, "subgraph {index} takes {taken} inputs, but is given {given}");
        self.builder.budget.spend_on_node(graph.tensors.len() / 8 + graph.inputs.len() + graph.outputs.len())?;
        let scope = Scope { graph, index, values: RefCell::new(vec![[None; 2]; graph.tensors.len()]) };
        for (&tensor, &value) in graph.inputs.iter().zip(inputs) {
            let info = &graph.tensors[tensor];
            let found = self.builder.element(value);
            ensure!(info.element()? == found, "the input {:?} of subgraph {index} is given {found}", info.name);
            scope.define(tensor, Part::Real, value);
        }
        for operation in &graph.operations {
            self.builder.set_layer(&graph.layer(operation));
            self.operation(operation, &scope).about(|| graph.place(operation))?;
        }
        let output = |&tensor: &usize| {
            let value = self.resolve(tensor, Part::Real, &scope)?;
            graph.tensors[tensor].element().map(|_| value)
        };
        graph.outputs.iter().map(output).collect()
    }

    /// [`Self::subgraph`] on behalf of an operation.
    pub fn call(&self, index: usize, inputs: &[Value]) -> Result<Vec<Value>> {
        let depth = self.depth.get();
        let origin = self.builder.origin();
        ensure!(depth < MAX_DEPTH, "subgraph {index} calls itself, or lies more than {MAX_DEPTH} calls deep");
        ensure!(self.calls.replace(self.calls.get() + 1) < MAX_CALLS, "subgraphs are called over {MAX_CALLS} times");
        self.depth.set(depth + 1);
        let results = self.subgraph(index, inputs);
        self.depth.set(depth);
        self.builder.set_origin(origin);
        results
    }

    fn operation(&self, operation: &Operation, scope: &Scope) -> Result<()> {
        let Ok(operator) = operators::find(operation) else { return Err(GraphError::UnsupportedOperator) };
        let tensors =
            operation.inputs.iter().flatten().chain(&operation.outputs).map(|&index| &scope.graph.tensors[index]);
        if let Some(info) = tensors.clone().find(|info| info.is_complex() && !operator.takes_complex) {
            bail!(UnsupportedType, "it does not support the complex numbers of {:?}", info.name);
        }
        self.builder.budget.spend_on_node(tensors.map(|info| 1 + info.scales.len() + info.name.len() / 8).sum())?;
        let is_complex = operation.outputs.iter().any(|&tensor| scope.graph.tensors[tensor].is_complex());
        [Part::Real].into_iter().chain(is_complex.then_some(Part::Imaginary)).try_for_each(|part| {
            let node = Node { importer: self, scope, operation, part };
            self.define_outputs(&node, operator.import(self.builder, &node)?)
        })
    }

    fn define_outputs(&self, &Node { scope, operation, part, .. }: &Node, results: Vec<Value>) -> Result<()> {
        // A handle is no value: those who use it look up the operation that names its variable.
        let outputs = operation.outputs.iter().filter(|&&tensor| !scope.graph.tensors[tensor].is_handle());
        let named = outputs.clone().count();
        let given = results.len();
        ensure!(named <= given, "it has {named} outputs, but the operator gives {given}");
        for (&tensor, value) in outputs.zip(results) {
            let info = &scope.graph.tensors[tensor];
            let declared = info.part_element()?;
            let found = self.builder.element(value);
            ensure!(declared == found, "its output {:?} holds {declared}, but its inputs give {found}", info.name);
            let value = self.sizes.borrow_mut().settle(self.builder, value)?;
            if info.is_variable { self.update(tensor, scope, value)? } else { scope.define(tensor, part, value) }
        }
        Ok(())
    }

    /// The value that a part of a tensor has now.
    pub fn resolve(&self, tensor: usize, part: Part, scope: &Scope) -> Result<Value> {
        if let Some(value) = scope.values.borrow()[tensor][part as usize] {
            return Ok(value);
        }
        let info = &scope.graph.tensors[tensor];
        let name = info.name.as_str();
        ensure!(!info.is_handle(), "the handle {name:?} can only be read from or assigned to, not passed on");
        if info.is_variable {
            let variable = self.state.get(tensor).filter(|_| scope.index == self.entry.root);
            let Some(value) = variable else { bail!("the variable {name:?} must be in the main subgraph") };
            return Ok(value);
        }
        let Some(stored) = info.constant(&self.builder.budget)? else {
            bail!("the tensor {name:?} is read before anything writes it")
        };
        let data = self.options.params.get(name).cloned().unwrap_or(stored);
        let b = self.builder;
        let mut value = b.literal(Literal { tensor: data.clone(), name: Some(name.into()) })?;
        if info.is_complex() {
            value = part.of(b, value)?;
        }
        self.weights.borrow_mut().insert((scope.index, tensor), data);
        scope.define(tensor, part, value);
        Ok(value)
    }

    /// Gives a variable tensor a new value.
    pub fn update(&self, tensor: usize, scope: &Scope, value: Value) -> Result<()> {
        ensure!(scope.index == self.entry.root, "state must be in the main subgraph");
        self.state.set(self.builder, tensor, value)
    }

    /// The data of `value`, unless it is only known at run time.
    pub fn fold(&self, value: Value) -> Result<Option<Tensor>> {
        self.sizes.borrow_mut().fold(self.builder, value)
    }

    /// Why `value` is not known at compile time.
    pub fn causes(&self, value: Value) -> Causes {
        let names = self.entry.tensors(&self.entry.main().inputs).map(|info| info.name.as_str());
        Causes::of(self.builder, value, &names.zip(self.inputs.iter().copied()).collect::<Vec<_>>())
    }

    /// The constants that have been read, with their names. One that was renamed is also listed as the file calls it,
    /// because that is the name that a stored profile may know it by.
    pub fn into_weights(self) -> Vec<(String, Tensor)> {
        let mut weights = Vec::new();
        for ((graph, index), tensor) in self.weights.take() {
            let info = &self.entry.subgraphs[graph].tensors[index];
            weights.extend((info.stated_name != info.name).then(|| (info.stated_name.clone(), tensor.clone())));
            weights.push((info.name.clone(), tensor));
        }
        weights
    }
}
