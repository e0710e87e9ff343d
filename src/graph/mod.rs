//! Tensor programs with few operations, over shapes that are fixed or follow from a few [sizes](crate::Size).
//!
//! A [`Module`] holds [`Function`]s, and the constants and placeholders that they share. A function's body is a
//! graph: nodes in dependency order, each with one operation and one result. Graphs are made by a [`Builder`] and
//! never change; a pass reads one and builds another.
//!
//! A model's operators are not operations. Each is a function that calls the builder, so the interpreter, the
//! optimizer and the code generator only know a small closed set.

mod arithmetic;
mod budget;
mod builder;
mod composite;
mod control;
mod cost;
mod error;
mod indexing;
mod interface;
mod module;
mod movement;
mod names;
mod narrow;
mod op;
mod open;
mod provenance;
mod quantized;
mod query;
mod random;
mod rewrite;
mod stored;
mod text;
mod transposed;
mod ty;
mod typing;
mod update;
mod verify;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use arithmetic::Operand;
pub(crate) use budget::{Budget, Holdings, Resource};
pub use builder::Builder;
pub use control::Iteration;
pub use error::GraphError;
pub(crate) use error::{Result, bail, ensure};
pub use module::{Constant, Function, FunctionBuilder, Module, Placeholder, PlaceholderInfo};
pub(crate) use names::Names;
pub use narrow::{Activations, Coding};
pub(crate) use narrow::{Reader, is_code, is_half};
pub(crate) use op::{Attention, Border, Literal, Loop, NanWeights, Op};
pub use op::{Normalization, Order, ReduceOp, ScalarOp, WindowAxis};
pub(crate) use open::Requirement;
pub(crate) use provenance::{Provenance, UntiedCopy};
pub(crate) use rewrite::{Rewrite, inline, rewrite, rewrite_within};
pub(crate) use transposed::Spread;
pub use ty::ValueType;
pub(crate) use typing::MAX_RANK;
pub(crate) use update::Update;
pub use view::{Affine, View};

use crate::tensor::Tensor;

/// The result of a node. It belongs to the builder that returned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

impl Value {
    /// The node's position in its graph, for side tables.
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The names of the model nodes that a node came from.
pub(crate) type Origin = Arc<[Arc<str>]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub ty: ValueType,
    pub origin: Origin,
}

/// A closed computation: it reads only its parameters, its constants and its [free variables](Self::free_variables).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Graph {
    nodes: Vec<Node>,
    pub parameters: Vec<Value>,
    pub results: Vec<Value>,
    pub requirements: Vec<Requirement>,
    /// The last definition of each variable, by its id.
    definitions: BTreeMap<u32, Value>,
    /// Every variable's id is below this.
    variables: u32,
}

impl Graph {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Every node, each after its inputs.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (Value, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index as u32), node))
    }

    /// The nodes that read each value, once for each operand.
    pub fn users(&self) -> Vec<Vec<Value>> {
        let mut users = vec![Vec::new(); self.len()];
        for (value, node) in self.nodes() {
            node.inputs.iter().for_each(|input| users[input.index()].push(value));
        }
        users
    }

    /// How often each value is an operand or a result.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.len()];
        let uses = self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.results);
        uses.for_each(|value| counts[value.index()] += 1);
        counts
    }

    /// The data of `value`, if it is a constant node.
    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        match &self[value].op {
            Op::Constant(literal) => Some(&literal.tensor),
            _ => None,
        }
    }

    fn push(&mut self, node: Node) -> Value {
        let value = Value(self.nodes.len() as u32);
        if let Op::Define(variable) = &node.op {
            self.definitions.insert(variable.id(), value);
        }
        self.nodes.push(node);
        value
    }
}

impl std::ops::Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }
}
