//! The state that a function's random operators share. Each run advances it.

use std::cell::Cell;
use std::collections::HashMap;

use super::proto::{GraphProto, NodeProto};
use crate::graph::{Builder, FunctionBuilder, Names, Placeholder, Result, Value, ValueType};
use crate::import::{DeclaredTensor, RANDOM};
use crate::tensor::ElementType::{I64, U64};

const RANDOM_OPERATORS: &[&str] =
    &["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"];

/// What a run adds to the state. It is odd, so no state returns, and large, so the runs after two small seeds never meet.
const STRIDE: u64 = 0xd1b5_4a32_d192_ed03;

/// The state, if `graph` has a random node. A function has it only if it uses such a node.
pub(super) fn declared(graph: &GraphProto) -> Option<DeclaredTensor> {
    let mut names = Names::new(graph.input.iter().chain(&graph.output).map(|info| info.name.as_str()));
    let is_random = graph.all_nodes().iter().any(|node| RANDOM_OPERATORS.contains(&&*node.op_type));
    is_random.then(|| DeclaredTensor { name: names.fresh(RANDOM), element: Some(U64), shape: Some(Vec::new()) })
}

pub(super) struct Noise {
    /// There is one if the model has a random node. It is made first, since it must not be made in a region.
    state: Option<(String, Value)>,
    /// The number of each random node, by its address. It follows from the file alone.
    numbers: HashMap<*const NodeProto, i64>,
    is_used: Cell<bool>,
}

impl Noise {
    pub fn new(b: &Builder, graph: &GraphProto) -> Result<Self> {
        let nodes = graph.all_nodes().into_iter().filter(|node| RANDOM_OPERATORS.contains(&&*node.op_type));
        let numbers: HashMap<_, _> = nodes.map(std::ptr::from_ref).zip(1..).collect();
        let state = declared(graph)
            .map(|state| b.parameter(ValueType::scalar(U64)).map(|value| (state.name, value)))
            .transpose()?;
        Ok(Self { state, numbers, is_used: Cell::new(false) })
    }

    /// The `i64` seed of a random `node` in this run and this pass. A step of training has a seed of its own.
    pub fn seed(&self, b: &Builder, node: &NodeProto, step: Option<Value>) -> Result<Value> {
        self.is_used.set(true);
        let &(_, state) = self.state.as_ref().expect("the model has a random node");
        let own = b.seed_of_pass(step.unwrap_or(state), b.scalar(I64, self.numbers[&std::ptr::from_ref(node)])?)?;
        b.passes().into_iter().try_fold(own, |seed, pass| b.seed_of_pass(seed, pass))
    }

    /// Makes the state one of `function`, if a node has drawn from it.
    pub fn adopt(&self, function: &mut FunctionBuilder) -> Option<Placeholder> {
        let (name, state) = self.state.as_ref().filter(|_| self.is_used.get())?;
        let placeholder = function.add_placeholder(name, ValueType::scalar(U64), None);
        function.adopt(placeholder, *state);
        Some(placeholder)
    }
}

/// Makes a run of `function` leave the next state.
pub(super) fn advance(function: &mut FunctionBuilder, state: Placeholder) -> Result<()> {
    let now = function.read(state)?;
    let next = function.add(now, STRIDE)?;
    function.write(state, next)
}
