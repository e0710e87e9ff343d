//! The walk over a graph, and the state that all its nodes share.

use std::cell::RefCell;

use super::node::Node;
use super::proto::{GraphProto, NodeProto};
use super::scope::{Binding, Scope};
use super::{About, Model, bail, bounded, named, operators, order};
use crate::graph::{Builder, Result, Value};
use crate::interpret::Folder;
use crate::tensor::Tensor;

/// Imports one model into one function.
pub(super) struct Importer<'a> {
    pub builder: &'a Builder,
    pub model: &'a Model,
    /// The function's inputs, by name.
    inputs: Vec<(&'a str, Value)>,
    folder: RefCell<Folder>,
}

impl<'a> Importer<'a> {
    pub fn new(builder: &'a Builder, model: &'a Model, inputs: Vec<(&'a str, Value)>) -> Self {
        Self { builder, model, inputs, folder: RefCell::default() }
    }

    /// The outputs of `graph`, whose inputs `scope` has bound.
    pub fn graph(&self, graph: &GraphProto, scope: &Scope) -> Result<Vec<Binding>> {
        for node in order::needed_nodes(graph)? {
            self.node(node, scope).about(|| format!("node {:?} ({})", node.label(), node.op_type.escape_debug()))?;
        }
        graph.output.iter().map(|output| self.resolve(&output.name, scope)).collect()
    }

    fn node(&self, proto: &NodeProto, scope: &Scope) -> Result<()> {
        self.builder.set_layer(proto.label());
        let results = bounded::import(self, proto, scope)?;
        for (index, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let Some(result) = results.get(index) else { bail!("its output {index}, {name:?}, is not supported") };
            scope.define(name, result.clone())?;
        }
        Ok(())
    }

    /// The results of a node's operator.
    pub fn apply(&self, proto: &NodeProto, scope: &Scope) -> Result<Vec<Binding>> {
        let Ok((operator, opset)) = operators::find(proto, &self.model.opsets) else {
            bail!("the operator is not supported");
        };
        let node = Node::new(self, scope, proto, opset);
        let results = operator.import(self.builder, &node)?;
        node.check_all_read()?;
        Ok(results)
    }

    pub fn resolve(&self, name: &str, scope: &Scope) -> Result<Binding> {
        scope.resolve(name, |proto| {
            let tensor = self.model.weights.load(proto);
            tensor
                .and_then(|tensor| self.builder.literal(named(name, tensor)))
                .about(|| format!("the initializer {name:?}"))
        })
    }

    /// The data of `value`, unless it is only known at run time.
    pub fn fold(&self, value: Value) -> Result<Option<Tensor>> {
        Ok(self.folder.borrow_mut().fold(self.builder, value)?)
    }

    /// The names of the function's inputs that `value` depends on.
    pub fn inputs_behind(&self, value: Value) -> Vec<&str> {
        let ancestors = self.builder.graph().ancestors(&[value], |_| false);
        self.inputs.iter().filter(|(_, input)| ancestors.binary_search(input).is_ok()).map(|&(name, _)| name).collect()
    }
}
