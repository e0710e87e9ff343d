//! What names stand for. Each graph has a scope, which also sees those of the graphs around it.

use std::cell::RefCell;
use std::collections::HashMap;

use super::bail;
use super::proto::{GraphProto, TensorProto};
use crate::graph::{Result, Value, ensure};

/// A value of the model, in terms of the graph's values.
#[derive(Clone, Debug)]
pub(super) enum Binding {
    Tensor(Value),
    Bounded(Bounded),
}

/// A tensor whose extent along `axis` depends on the data. `padded` has room for the worst case, and only its first
/// `count` entries along that axis have a meaning.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounded {
    pub padded: Value,
    pub axis: usize,
    /// An `i64` scalar.
    pub count: Value,
}

impl Binding {
    pub fn tensor(self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(value),
            Self::Bounded(_) => bail!("it cannot take a tensor whose size depends on the data"),
        }
    }
}

impl From<Value> for Binding {
    fn from(value: Value) -> Self {
        Self::Tensor(value)
    }
}

pub(super) struct Scope<'a> {
    outer: Option<&'a Scope<'a>>,
    /// Each joins `bindings` when it is first read, so one that is never read costs nothing and can hold anything.
    initializers: HashMap<&'a str, &'a TensorProto>,
    bindings: RefCell<HashMap<String, Binding>>,
}

impl<'a> Scope<'a> {
    pub fn new(graph: &'a GraphProto, outer: Option<&'a Scope<'a>>) -> Result<Self> {
        ensure!(graph.sparse_initializer.is_empty(), "sparse initializers are not supported");
        let mut initializers = HashMap::new();
        for tensor in &graph.initializer {
            let earlier = initializers.insert(tensor.name.as_str(), tensor);
            ensure!(earlier.is_none_or(|other| other == tensor), "two initializers are named {:?}", tensor.name);
        }
        Ok(Self { outer, initializers, bindings: RefCell::default() })
    }

    /// An empty scope, in which names of `outer` can be given another meaning.
    pub fn inside(outer: &'a Scope<'a>) -> Self {
        Self { outer: Some(outer), initializers: HashMap::new(), bindings: RefCell::default() }
    }

    /// Binds a name that is new to this scope.
    pub fn define(&self, name: &str, binding: Binding) -> Result<()> {
        ensure!(self.get(name).is_none() && !self.initializers.contains_key(name), "{name:?} is defined twice");
        self.replace(name, binding);
        Ok(())
    }

    /// Binds a name, whatever it stood for.
    pub fn replace(&self, name: &str, binding: Binding) {
        self.bindings.borrow_mut().insert(name.to_owned(), binding);
    }

    /// What this scope itself has bound `name` to so far.
    pub fn get(&self, name: &str) -> Option<Binding> {
        self.bindings.borrow().get(name).cloned()
    }

    /// What `name` stands for in the innermost scope that has it. An initializer is `load`ed the first time.
    pub fn resolve(&self, name: &str, load: impl FnOnce(&TensorProto) -> Result<Value>) -> Result<Binding> {
        match (self.get(name), self.initializers.get(name), self.outer) {
            (Some(binding), ..) => Ok(binding),
            (_, Some(tensor), _) => {
                load(tensor).map(Binding::from).inspect(|loaded| self.replace(name, loaded.clone()))
            }
            (.., Some(outer)) => outer.resolve(name, load),
            _ => bail!("no node, input or initializer gives {name:?}"),
        }
    }
}
