//! What names stand for. Each graph has a scope, which also sees those of the graphs around it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::numbers::sizes;
use super::opsets::Opsets;
use super::proto::{GraphProto, SparseTensorProto, TensorProto};
use super::strings::Names;
use crate::graph::{GraphError, Result, Value, bail, ensure};
use crate::tensor::TensorType;

/// A value of the model, in terms of the graph's values.
#[derive(Clone, Debug)]
pub(super) enum Binding {
    Tensor(Value),

    /// A sequence whose length is known at compile time.
    Sequence(Rc<[Value]>),
    OpenSequence(OpenSequence),
    /// An optional. Whether it holds a value is always known at compile time.
    Optional(Option<Box<Binding>>),
    /// A tensor of [strings](super::strings), as their `i64` positions in a list.
    Strings(Value, Names),
    /// A sequence of maps from the same keys to numbers, as a matrix with a column for each key.
    Maps(Value, Names),
}

/// A sequence whose length only a run knows.
#[derive(Clone, Debug)]
pub(super) struct OpenSequence {
    pub first: Rc<[Value]>,
    /// The elements after those: stacked along a new first axis, or else joined.
    pub rest: Value,
    /// The axis along which they are joined, if they differ in length. They can no longer be told apart.
    pub joined: Option<usize>,
}

impl Binding {
    pub fn tensor(self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(value),
            other => bail!("it cannot take {}", other.kind()),
        }
    }

    pub fn elements(&self) -> Result<Rc<[Value]>> {
        match self {
            Self::Sequence(elements) => Ok(elements.clone()),
            Self::OpenSequence(_) => bail!(NotConstant, "it cannot take {}", self.kind()),
            other => bail!("it needs a sequence, not {}", other.kind()),
        }
    }

    /// What kind of value this is, for messages.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Tensor(_) => "a tensor",

            Self::Sequence(_) => "a sequence",
            Self::OpenSequence(_) => "a sequence whose length only a run knows",
            Self::Optional(_) => "an optional",
            Self::Strings(..) => "strings",
            Self::Maps(..) => "a sequence of maps",
        }
    }
}

impl From<Value> for Binding {
    fn from(value: Value) -> Self {
        Self::Tensor(value)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Initializer<'a> {
    Dense(&'a TensorProto),
    Sparse(&'a SparseTensorProto),
}

impl<'a> Initializer<'a> {
    pub fn all(graph: &'a GraphProto) -> impl Iterator<Item = Self> {
        graph.initializer.iter().map(Self::Dense).chain(graph.sparse_initializer.iter().map(Self::Sparse))
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Dense(tensor) | Self::Sparse(SparseTensorProto { values: tensor, .. }) => &tensor.name,
        }
    }

    pub fn ty(self) -> Result<TensorType> {
        match self {
            Self::Dense(tensor) => Ok(tensor.ty()?),
            Self::Sparse(sparse) => Ok(TensorType::new(sparse.values.ty()?.element, sizes(&sparse.dims)?)),
        }
    }
}

#[derive(Default)]
pub(super) struct Scope<'a> {
    outer: Option<&'a Scope<'a>>,
    /// Those of the function that the scope is in, if it is in one.
    pub opsets: Option<&'a Opsets>,
    /// Each joins `bindings` when it is first read, so one that is never read costs nothing and can hold anything.
    /// That may happen inside a branch or a loop, which is sound because a constant belongs to no region.
    initializers: HashMap<&'a str, Initializer<'a>>,
    bindings: RefCell<HashMap<String, Binding>>,
    /// Why a name has no value.
    failures: RefCell<HashMap<String, GraphError>>,
}

impl<'a> Scope<'a> {
    pub fn new(graph: &'a GraphProto, outer: Option<&'a Scope<'a>>) -> Result<Self> {
        let mut initializers = HashMap::new();
        for initializer in Initializer::all(graph) {
            let name = initializer.name();
            let earlier = initializers.insert(name, initializer);
            ensure!(earlier.is_none_or(|other| other == initializer), "two initializers are named {name:?}");
        }
        Ok(Self { initializers, ..outer.map(Self::inside).unwrap_or_default() })
    }

    /// An empty scope, in which names of `outer` can be given another meaning.
    pub fn inside(outer: &'a Scope<'a>) -> Self {
        Self { outer: Some(outer), opsets: outer.opsets, ..Self::default() }
    }

    /// The scope of a function's body, which sees no other.
    pub fn of_function(opsets: &'a Opsets) -> Self {
        Self { opsets: Some(opsets), ..Self::default() }
    }

    /// Binds a name that is new to this scope.
    pub fn define(&self, name: &str, binding: Binding) -> Result<()> {
        ensure!(self.get(name).is_none() && !self.initializers.contains_key(name), "{name:?} is defined twice");
        self.replace(name, binding);
        Ok(())
    }

    pub fn is_outermost(&self) -> bool {
        self.outer.is_none() && self.opsets.is_none()
    }

    /// Binds a name, whatever it stood for.
    pub fn replace(&self, name: &str, binding: Binding) {
        self.bindings.borrow_mut().insert(name.to_owned(), binding);
    }

    /// What this scope itself has bound `name` to so far.
    pub fn get(&self, name: &str) -> Option<Binding> {
        self.bindings.borrow().get(name).cloned()
    }

    /// Records that the node which gives `name` could not be imported.
    pub fn fail(&self, name: &str, error: GraphError) {
        self.failures.borrow_mut().insert(name.to_owned(), error);
    }

    /// Fails as the node that gives `name` did, if it did.
    pub fn check(&self, name: &str) -> Result<()> {
        self.owner(name).failures.borrow().get(name).cloned().map_or(Ok(()), Err)
    }

    /// What `name` stands for in the innermost scope that has it. An initializer is `load`ed the first time.
    pub fn resolve(&self, name: &str, load: impl FnOnce(Initializer) -> Result<Binding>) -> Result<Binding> {
        self.check(name)?;
        let owner = self.owner(name);
        match (owner.get(name), owner.initializers.get(name)) {
            (Some(binding), _) => Ok(binding),
            (_, Some(&initializer)) => load(initializer).inspect(|loaded| owner.replace(name, loaded.clone())),
            _ => bail!("no node, input or initializer gives {name:?}"),
        }
    }

    /// The innermost scope that has `name`, or else the outermost.
    fn owner(&self, name: &str) -> &Self {
        let is_here = self.bindings.borrow().contains_key(name)
            || self.initializers.contains_key(name)
            || self.failures.borrow().contains_key(name);
        self.outer.filter(|_| !is_here).map_or(self, |outer| outer.owner(name))
    }
}
