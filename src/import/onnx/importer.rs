//! The state that all the nodes of a function share as they are imported.

use std::cell::{Cell, RefCell};

use super::job::{Branches, Job};
use super::model::Model;
use super::opsets::Opsets;
use super::proto::GraphProto;
use super::scope::{Binding, Initializer, Scope};
use super::training::Phase;
use crate::graph::{Builder, Literal, Result, Value};
use crate::import::error::About;
use crate::interpret::Folder;
use crate::tensor::Tensor;

/// Gives the outputs of a subgraph for these inputs, inside this scope. The walk over a graph calls operators, so those
/// that have subgraphs get back to it through this pointer.
pub(super) type Walk = fn(&Importer, &GraphProto, &Scope, Vec<Binding>) -> Result<Vec<Binding>>;

/// Imports one model into one function.
pub(super) struct Importer<'a> {
    pub builder: &'a Builder,
    pub model: &'a Model,
    pub branches: &'a Branches,
    pub phase: &'a Phase<'a>,
    job: &'a Job<'a>,
    /// The function's inputs, by name.
    inputs: &'a [(&'a str, Value)],
    folder: RefCell<Folder>,
    /// The nodes that have been walked over.
    pub nodes: Cell<usize>,
    pub walk: Walk,
}

impl<'a> Importer<'a> {
    pub fn new(
        builder: &'a Builder,
        job: &'a Job<'a>,
        phase: &'a Phase<'a>,
        inputs: &'a [(&'a str, Value)],
        walk: Walk,
    ) -> Self {
        let Job { model, branches, .. } = job;
        Self { builder, model, branches, phase, job, inputs, folder: RefCell::default(), nodes: Cell::new(0), walk }
    }

    /// Those that hold in `scope`.
    pub fn opsets<'s>(&'s self, scope: &Scope<'s>) -> &'s Opsets {
        scope.opsets.unwrap_or(&self.model.opsets)
    }

    pub fn resolve(&self, name: &str, scope: &Scope) -> Result<Binding> {
        let load = |initializer: Initializer| match initializer {
            Initializer::Dense(proto) => self.model.tensors.load(proto, &self.builder.budget),
            Initializer::Sparse(proto) => self.model.tensors.load_sparse(proto, &self.builder.budget),
        };
        let literal = |tensor: Result<Tensor>| {
            let value = tensor.and_then(|tensor| self.builder.literal(named(name, tensor)));
            value.about(|| format!("the initializer {name:?}"))
        };
        match self.job.copies.get(name, self.job.options, load) {
            Some(copy) => literal(copy).map(Binding::from),
            None => scope.resolve(name, |initializer| literal(load(initializer))),
        }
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

pub(super) fn named(name: &str, tensor: Tensor) -> Literal {
    Literal { tensor, name: Some(name.into()) }
}
