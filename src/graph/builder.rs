//! The builder's state. Its operations are grouped by kind in the neighbouring files.

use std::cell::{Ref, RefCell};
use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::typing::{check_limits, infer};
use super::{Budget, Graph, Literal, Node, Op, Origin, Requirement, Result, ScalarOp, Value, ValueType, ensure};
use crate::size::{Shape, Variable};
use crate::tensor::{ElementType, Scalar, Tensor};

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
/// by a [cast](Self::cast) to such a type, where they join state, and in a function's outputs.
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
    /// The parameters that are [state](Builder::mark_state).
    carried: HashSet<Value>,
    /// For each node, how much of it is known at compile time.
    knowledge: Vec<Knowledge>,
    /// The variable that each value has become, within each range.
    defined: HashMap<(Value, RangeInclusive<i64>), Variable>,
    /// The requirements of all open regions. Those of the innermost are in `graph` too.
    required: HashSet<Requirement>,
    /// The number of the pass of each loop that is being built.
    passes: Vec<Value>,
    origin: Origin,
    open_regions: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Knowledge {
    Nothing,
    /// Its elements, though not how many of them a run has, as of a bias that is repeated over an open batch.
    Elements,
    All,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self::within(Arc::default())
    }

    pub(super) fn within(budget: Arc<Budget>) -> Self {
        Self { state: RefCell::default(), budget }
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> ValueType {
        self.graph()[value].ty.clone()
    }

    /// The shape of `value`.
    pub fn shape(&self, value: Value) -> Shape {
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
    pub fn full(&self, ty: impl Into<ValueType>, value: impl Into<Scalar>) -> Result<Value> {
        let ValueType { element, shape } = ty.into();
        self.broadcast(self.scalar(element, value)?, shape)
    }

    pub(crate) fn literal(&self, Literal { tensor, name }: Literal) -> Result<Value> {
        self.push(Op::Constant(Literal { tensor: self.budget.keep(tensor)?, name }), &[])
    }

    /// A value that something outside supplies: the caller of a function, or the loop around a body.
    pub(crate) fn parameter(&self, ty: impl Into<ValueType>) -> Result<Value> {
        let ty = ty.into();
        check_limits(&ty)?;
        self.require_extents(&ty.shape);
        Ok(self.state.borrow_mut().append(Op::Parameter, &[], ty))
    }

    /// Notes that a run will update `parameter` in place.
    pub(crate) fn mark_state(&self, parameter: Value) {
        self.state.borrow_mut().carried.insert(parameter);
    }

    /// Whether `value` is [such a parameter](Self::mark_state), perhaps narrowed in name.
    pub(crate) fn is_state(&self, value: Value) -> bool {
        let value = self.unrounded(value).unwrap_or(value);
        self.state.borrow().carried.contains(&value)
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
        // What is read from an empty tensor has room if its extents are open, but no run goes on with any of it.
        if matches!((&key.0, inputs), (Op::View(_) | Op::Reshape(_), [_]) | (Op::Gather, _))
            && !ty.is_empty()
            && self.graph()[inputs[0]].ty.is_empty()
        {
            return self.full(ty, 0);
        }
        self.require_extents(key.0.extents());
        let mut state = self.state.borrow_mut();
        let value = state.append(key.0.clone(), inputs, ty);
        state.known.insert(key, value);
        Ok(value)
    }

    /// The `f32` `wide` as an unrounded value of type `to`. It is a cast, but not the value that asking for one gives.
    pub(super) fn push_unrounded(&self, wide: Value, to: ElementType) -> Value {
        let ty = ValueType::new(to, self.shape(wide));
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

    /// Adds a node in its canonical form, in which chains of views and of reshapes are single nodes. What it needs of open
    /// sizes must have been required already.
    pub(crate) fn apply(&self, op: Op, inputs: &[Value]) -> Result<Value> {
        match (op, inputs) {
            (Op::View(view), &[x]) => self.viewed(x, view),
            (Op::Reshape(shape), &[x]) => self.reshaped(x, shape),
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

    /// Whether the elements of `value` depend on no input. Its shape may be open.
    pub(crate) fn is_constant(&self, value: Value) -> bool {
        self.state.borrow().knowledge[value.index()] >= Knowledge::Elements
    }

    /// Whether `value` can be computed at compile time.
    pub(crate) fn is_known(&self, value: Value) -> bool {
        self.state.borrow().knowledge[value.index()] == Knowledge::All
    }

    /// Whether any size so far is open.
    pub(crate) fn has_variables(&self) -> bool {
        self.graph().variables > 0
    }

    pub(super) fn fresh_variable(&self, name: Option<&str>, range: RangeInclusive<i64>) -> Variable {
        let count = &mut self.state.borrow_mut().graph.variables;
        *count += 1;
        Variable::new(*count - 1, name, range)
    }

    /// Keeps new variables apart from those of `graph`.
    pub(super) fn avoid_variables_of(&self, graph: &Graph) {
        let count = &mut self.state.borrow_mut().graph.variables;
        *count = graph.variables.max(*count);
    }

    /// The variable that the scalar `value` defines.
    pub(super) fn variable_of(&self, value: Value, range: RangeInclusive<i64>) -> Result<Variable> {
        if let Some(variable) = self.state.borrow().defined.get(&(value, range.clone())) {
            return Ok(variable.clone());
        }
        let variable = self.fresh_variable(None, range.clone());
        self.push(Op::Define(variable.clone()), &[value])?;
        self.state.borrow_mut().defined.insert((value, range), variable.clone());
        Ok(variable)
    }

    pub(super) fn add_requirement(&self, requirement: Requirement) {
        let state = &mut *self.state.borrow_mut();
        if requirement.excess.most() > 0 && state.required.insert(requirement.clone()) {
            state.graph.requirements.push(requirement);
        }
    }

    /// What `build` gives. If it fails, a run need not meet what it has required.
    pub(crate) fn attempt<T, E>(&self, build: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let before = self.graph().requirements.len();
        build().inspect_err(|_| {
            let state = &mut *self.state.borrow_mut();
            state.graph.requirements.drain(before..).for_each(|requirement| _ = state.required.remove(&requirement));
        })
    }

    /// The `i64` number of the pass of each loop that is being built, from the outermost.
    pub(crate) fn passes(&self) -> Vec<Value> {
        self.state.borrow().passes.clone()
    }

    pub(crate) fn in_pass<T>(&self, number: Value, build: impl FnOnce() -> T) -> T {
        self.state.borrow_mut().passes.push(number);
        let result = build();
        self.state.borrow_mut().passes.pop();
        result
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

    /// Builds a region's nodes, and gives what it requires too. Later code does not share them, which would make them run
    /// outside the region.
    pub(super) fn in_region<T>(&self, build: impl FnOnce() -> T) -> (T, Vec<Requirement>) {
        let start = self.graph().len();
        let (origin, outer, defined) = {
            let state = &mut *self.state.borrow_mut();
            state.open_regions += 1;
            (state.origin.clone(), std::mem::take(&mut state.graph.requirements), state.graph.variables)
        };
        let result = build();
        let state = &mut *self.state.borrow_mut();
        state.open_regions -= 1;
        for node in &state.graph.nodes[start..] {
            state.known.remove(&(node.op.clone(), node.inputs.clone()));
        }
        state.defined.retain(|_, variable| variable.id() < defined);
        state.origin = origin;
        let own = std::mem::replace(&mut state.graph.requirements, outer);
        own.iter().for_each(|requirement| _ = state.required.remove(requirement));
        (result, own)
    }

    /// The whole of what has been built: the graph that computes `results`, and meets every requirement.
    pub(crate) fn extract(&self, parameters: &[Value], results: &[Value]) -> Result<Graph> {
        let graph = self.graph();
        graph.extract(parameters, results, graph.requirements.clone(), 0)
    }

    /// The graph that computes only `value`, from nothing.
    pub(crate) fn isolate(&self, value: Value) -> Result<Graph> {
        self.graph().extract(&[], &[value], Vec::new(), 0)
    }
}

impl State {
    fn append(&mut self, op: Op, inputs: &[Value], ty: ValueType) -> Value {
        let of_inputs = inputs.iter().map(|input| self.knowledge[input.index()]).min().unwrap_or(Knowledge::All);
        let knowledge = match &op {
            Op::Parameter | Op::If { .. } | Op::Loop(_) | Op::Define(_) => Knowledge::Nothing,
            _ if of_inputs == Knowledge::Nothing || (of_inputs == Knowledge::All && op.variables().is_empty()) => {
                of_inputs
            }
            Op::View(view) if inputs.len() == 1 && view.coordinates.iter().all(|c| !c.offset.is_open()) => {
                Knowledge::Elements
            }
            Op::Map(_) => Knowledge::Elements,
            _ => Knowledge::Nothing,
        };
        self.knowledge.push(knowledge);
        self.graph.push(Node { op, inputs: inputs.to_vec(), ty, origin: self.origin.clone() })
    }
}

impl Graph {
    /// The graph that computes `results` from `parameters` and tests `requirements`, without the nodes that it does not
    /// need. A variable that is defined before the node `start` stays free.
    pub(crate) fn extract(
        &self,
        parameters: &[Value],
        results: &[Value],
        requirements: Vec<Requirement>,
        start: usize,
    ) -> Result<Graph> {
        let roots = self.roots(results, &requirements);
        let mut graph = Graph { requirements, variables: self.variables, ..Graph::default() };
        let mut renamed = HashMap::new();
        for &parameter in parameters {
            let node = Node { op: Op::Parameter, inputs: Vec::new(), ..self[parameter].clone() };
            let value = graph.push(node);
            graph.parameters.push(value);
            renamed.insert(parameter, value);
        }
        for value in
            self.ancestors(&roots, |value| renamed.contains_key(&value) || self.is_defined_before(value, start))
        {
            let mut node = self[value].clone();
            ensure!(node.op != Op::Parameter, "a value from inside a loop is used outside it");
            node.inputs.iter_mut().for_each(|input| *input = renamed[input]);
            renamed.insert(value, graph.push(node));
        }
        graph.results = results.iter().map(|result| renamed[result]).collect();
        Ok(graph)
    }

    /// What is needed to give `results`, with the sizes of their shapes, and to test `requirements`.
    pub(super) fn roots(&self, results: &[Value], requirements: &[Requirement]) -> Vec<Value> {
        let sizes = results
            .iter()
            .flat_map(|&result| &self[result].ty.shape)
            .chain(requirements.iter().map(|requirement| &requirement.excess));
        results.iter().copied().chain(sizes.flat_map(|size| self.definitions_behind(size))).collect()
    }

    pub(super) fn is_defined_before(&self, value: Value, start: usize) -> bool {
        value.index() < start && matches!(self[value].op, Op::Define(_))
    }

    /// `roots` and what they depend on, in order, leaving out each value that is `known` and not looking past it.
    pub(crate) fn ancestors(&self, roots: &[Value], mut known: impl FnMut(Value) -> bool) -> Vec<Value> {
        let mut found = std::collections::BTreeSet::new();
        let mut pending = roots.to_vec();
        while let Some(value) = pending.pop() {
            if !known(value) && found.insert(value) {
                pending.extend(self.dependencies(value));
            }
        }
        found.into_iter().collect()
    }
}
