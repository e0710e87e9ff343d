//! The builder's state. Its operations are grouped by kind in the neighbouring files.

use std::cell::{Ref, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::typing::{check_limits, infer};
use super::{Budget, Graph, Literal, Node, Op, Origin, Result, ScalarOp, Value, ensure};
use crate::tensor::{ElementType, Scalar, Tensor, TensorType};

/// The most nodes that one builder makes.
const MAX_NODES: usize = 500_000;
/// The most model nodes that one node remembers. Of more, it keeps the first and the last.
const MAX_ORIGINS: usize = 64;

/// Adds nodes to a graph, checking each as it comes. [`Module::function`](super::Module::function) makes one.
///
/// Methods take `&self`, so calls nest: `b.add(b.mul(x, y)?, 1.0)?`. Asking twice for the same operation on the
/// same operands gives the same value.
///
/// Floats narrower than `f32` are computed in `f32`, and stay that exact from one operation to the next. They are rounded
/// by a [cast](Self::cast) to such a type, and in a function's outputs.
#[derive(Debug)]
pub struct Builder {
    state: RefCell<State>,
    pub(crate) budget: Arc<Budget>,
}

#[derive(Debug, Default)]
struct State {
    /// Every node so far, those of regions included.
    graph: Graph,
    known: HashMap<(Op, Vec<Value>), Value>,
    /// The `f32` behind each [unrounded](super::stored) value, and the other way round.
    unrounded: HashMap<Value, Value>,
    narrowed: HashMap<(Value, ElementType), Value>,
    /// For each node, whether it depends on no parameter and no control flow.
    is_constant: Vec<bool>,
    origin: Origin,
    open_regions: usize,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self::within(Arc::default())
    }

    pub(super) fn within(budget: Arc<Budget>) -> Self {
        Self { state: RefCell::default(), budget }
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> TensorType {
        self.graph()[value].ty.clone()
    }

    /// The shape of `value`.
    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.ty(value).shape
    }

    /// The number of axes of `value`.
    pub fn rank(&self, value: Value) -> usize {
        self.graph()[value].ty.rank()
    }

    /// The element type of `value`.
    pub fn element(&self, value: Value) -> ElementType {
        self.graph()[value].ty.element
    }

    /// Names the layer that the following nodes belong to, for errors, traces and reports.
    pub fn set_layer(&self, name: &str) {
        self.set_origin(Arc::new([name.into()]));
    }

    /// A constant.
    pub fn constant(&self, tensor: Tensor) -> Result<Value> {
        self.literal(Literal { tensor, name: None })
    }

    /// A constant of rank 0.
    pub fn scalar(&self, element: ElementType, value: impl Into<Scalar>) -> Result<Value> {
        self.constant(Tensor::scalar(element, value))
    }

    /// A tensor that holds `value` everywhere. It takes no memory.
    pub fn full(&self, ty: &TensorType, value: impl Into<Scalar>) -> Result<Value> {
        self.broadcast(self.scalar(ty.element, value)?, &ty.shape)
    }

    pub(crate) fn literal(&self, Literal { tensor, name }: Literal) -> Result<Value> {
        self.push(Op::Constant(Literal { tensor: self.budget.keep(tensor)?, name }), &[])
    }

    /// A value that something outside supplies: the caller of a function, or the loop around a body.
    pub(crate) fn parameter(&self, ty: TensorType) -> Result<Value> {
        check_limits(&ty)?;
        Ok(self.state.borrow_mut().append(Op::Parameter, &[], ty))
    }

    /// Adds a node as it is given, unless it would round what it only moves.
    pub(super) fn push(&self, op: Op, inputs: &[Value]) -> Result<Value> {
        let count = self.graph().len();
        ensure!(inputs.iter().all(|input| input.index() < count), "a value is from another builder");
        self.budget.spend_on_node(inputs.len())?;
        let key = (op, inputs.to_vec());
        if let Some(&value) = self.state.borrow().known.get(&key) {
            return Ok(value);
        }
        ensure!(count < MAX_NODES, Limit, "the graph passes the limit of {MAX_NODES} operations");
        let ty = infer(&self.graph(), &key.0, inputs)?;
        if let Some(value) = self.moved_unrounded(&key.0, inputs, ty.element)? {
            return Ok(value);
        }
        let mut state = self.state.borrow_mut();
        let value = state.append(key.0.clone(), inputs, ty);
        state.known.insert(key, value);
        Ok(value)
    }

    /// The `f32` `wide` as an unrounded value of type `to`. It is a cast, but not the value that asking for one gives.
    pub(super) fn push_unrounded(&self, wide: Value, to: ElementType) -> Value {
        let ty = TensorType::new(to, self.shape(wide));
        let mut state = self.state.borrow_mut();
        state.narrowed.get(&(wide, to)).copied().unwrap_or_else(|| {
            let value = state.append(Op::Map(ScalarOp::Cast(to)), &[wide], ty);
            state.narrowed.insert((wide, to), value);
            state.unrounded.insert(value, wide);
            value
        })
    }

    /// The `f32` behind `value`, if that is unrounded.
    pub(super) fn unrounded(&self, value: Value) -> Option<Value> {
        self.state.borrow().unrounded.get(&value).copied()
    }

    /// Adds a node in its canonical form, in which chains of views and of reshapes are single nodes.
    pub(crate) fn apply(&self, op: Op, inputs: &[Value]) -> Result<Value> {
        match (op, inputs) {
            (Op::View(view), &[x]) => self.view(x, view),
            (Op::Reshape(shape), &[x]) => self.reshape(x, &shape),
            (op, _) => self.push(op, inputs),
        }
    }

    /// The nodes so far. Nothing can be added while the result is held.
    pub(crate) fn graph(&self) -> Ref<'_, Graph> {
        Ref::map(self.state.borrow(), |state| &state.graph)
    }

    pub(crate) fn node(&self, value: Value) -> Node {
        self.graph()[value].clone()
    }

    /// Whether `value` can be computed at compile time.
    pub(crate) fn is_constant(&self, value: Value) -> bool {
        self.state.borrow().is_constant[value.index()]
    }

    /// The origin of the following nodes.
    pub(crate) fn origin(&self) -> Origin {
        self.state.borrow().origin.clone()
    }

    /// Sets the origin of the following nodes, and returns the one that it replaces.
    pub(crate) fn set_origin(&self, origin: Origin) -> Origin {
        std::mem::replace(&mut self.state.borrow_mut().origin, origin)
    }

    /// Says that the following nodes also do the work of `value`.
    pub(crate) fn absorb_origin(&self, value: Value) {
        let mut state = self.state.borrow_mut();
        let absorbed = &state.graph[value].origin;
        let mut names: Vec<_> =
            absorbed.iter().chain(state.origin.iter().filter(|name| !absorbed.contains(name))).cloned().collect();
        if names.len() > MAX_ORIGINS {
            names.drain(MAX_ORIGINS / 2..names.len() - MAX_ORIGINS / 2);
        }
        state.origin = names.into();
    }

    /// Whether a branch or a loop's body is being built.
    pub(crate) fn is_in_region(&self) -> bool {
        self.state.borrow().open_regions > 0
    }

    /// Builds a region's nodes. Later code does not share them, which would make them run outside the region.
    pub(super) fn in_region<T>(&self, build: impl FnOnce() -> T) -> T {
        let start = self.graph().len();
        let origin = self.state.borrow().origin.clone();
        self.state.borrow_mut().open_regions += 1;
        let result = build();
        let state = &mut *self.state.borrow_mut();
        state.open_regions -= 1;
        for node in &state.graph.nodes[start..] {
            state.known.remove(&(node.op.clone(), node.inputs.clone()));
        }
        state.origin = origin;
        result
    }

    /// See [`Graph::extract`].
    pub(crate) fn extract(&self, parameters: &[Value], results: &[Value]) -> Result<Graph> {
        self.graph().extract(parameters, results)
    }
}

impl State {
    fn append(&mut self, op: Op, inputs: &[Value], ty: TensorType) -> Value {
        let opaque = matches!(op, Op::Parameter | Op::If { .. } | Op::Loop(_));
        self.is_constant.push(!opaque && inputs.iter().all(|input| self.is_constant[input.index()]));
        self.graph.push(Node { op, inputs: inputs.to_vec(), ty, origin: self.origin.clone() })
    }
}

impl Graph {
    /// The graph that computes `results` from `parameters`, without the nodes that it does not need.
    pub(crate) fn extract(&self, parameters: &[Value], results: &[Value]) -> Result<Graph> {
        let mut graph = Graph::default();
        let mut renamed = HashMap::new();
        for &parameter in parameters {
            let node = Node { op: Op::Parameter, inputs: Vec::new(), ..self[parameter].clone() };
            let value = graph.push(node);
            graph.parameters.push(value);
            renamed.insert(parameter, value);
        }
        for value in self.ancestors(results, |value| renamed.contains_key(&value)) {
            let mut node = self[value].clone();
            ensure!(node.op != Op::Parameter, "a value from inside a loop is used outside it");
            node.inputs.iter_mut().for_each(|input| *input = renamed[input]);
            renamed.insert(value, graph.push(node));
        }
        graph.results = results.iter().map(|result| renamed[result]).collect();
        Ok(graph)
    }

    /// `roots` and what they depend on, in order, leaving out each value that is `known` and not looking past it.
    pub(crate) fn ancestors(&self, roots: &[Value], mut known: impl FnMut(Value) -> bool) -> Vec<Value> {
        let mut found = std::collections::BTreeSet::new();
        let mut pending = roots.to_vec();
        while let Some(value) = pending.pop() {
            if !known(value) && found.insert(value) {
                pending.extend(&self[value].inputs);
            }
        }
        found.into_iter().collect()
    }
}
