//! The state that all the nodes of a function share as they are imported.

use std::cell::{Cell, RefCell};

use super::job::{Branches, Job};
use super::model::Model;
use super::noise::Noise;
use super::opsets::Opsets;
use super::proto::GraphProto;
use super::scope::{Binding, Initializer, Scope};
use super::strings;
use super::training::Phase;
use crate::graph::{Builder, Literal, Result, Value};
use crate::import::ImportOptions;
use crate::import::causes::Causes;
use crate::import::error::About;
use crate::import::options::Carried;
use crate::import::sizes::Sizes;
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
    pub noise: &'a Noise,
    pub options: &'a ImportOptions,
    job: &'a Job<'a>,
    /// The function's inputs, by name.
    inputs: &'a [(&'a str, Value)],
    pub carried: &'a Carried,
    pub sizes: RefCell<Sizes>,
    /// How often the data has decided a size that a node takes as an input.
    pub decided: Cell<usize>,
    /// The nodes that have been walked over.
    pub nodes: Cell<usize>,
    pub walk: Walk,
}

impl<'a> Importer<'a> {
    pub fn new(
        builder: &'a Builder,
        job: &'a Job<'a>,
        phase: &'a Phase<'a>,
        noise: &'a Noise,
        inputs: &'a [(&'a str, Value)],
        carried: &'a Carried,
        walk: Walk,
    ) -> Self {
        let Job { model, branches, options, .. } = job;
        Self {
            builder,
            model,
            branches,
            phase,
            noise,
            options,
            job,
            inputs,
            carried,
            sizes: RefCell::default(),
            decided: Cell::new(0),
            nodes: Cell::new(0),
            walk,
        }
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
            value.map(Binding::from)
        };
        let stored = |initializer: Initializer| match initializer {
            Initializer::Dense(proto) if let Some(strings) = strings::constant(self.builder, proto)? => Ok(strings),
            _ => literal(load(initializer)),
        };
        let subject = || format!("the initializer {name:?}");
        match self.job.copies.get(name, self.options, load) {
            Some(copy) => literal(copy).about(subject),
            None => scope.resolve(name, |initializer| stored(initializer).about(subject)),
        }
    }

    /// The data of `value`, unless it is only known at run time.
    pub fn fold(&self, value: Value) -> Result<Option<Tensor>> {
        self.sizes.borrow_mut().fold(self.builder, value)
    }

    /// Why `value` is not known at compile time.
    pub fn causes(&self, value: Value) -> Causes {
        Causes::of(self.builder, value, self.inputs)
    }
}

pub(super) fn named(name: &str, tensor: Tensor) -> Literal {
    Literal { tensor, name: Some(name.into()) }
}
