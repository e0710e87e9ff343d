//! Cuts one function into parts.
//!
//! Each *anchor*, a node that computes from the inputs, belongs to one part. Constants and movements cost nothing to
//! repeat, so each part has its own copy of those that it needs, and a broadcast never crosses a cut.
//!
//! Nor does a length that the data decides: each node that uses one is an anchor, in the part that defines it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Partition;
use crate::graph::{Function, Graph, Module, Op, Placeholder, Value};
use crate::runtime::{DeviceId, Result, RuntimeError};

/// One part of a cut that the user gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartLayers {
    /// The names of its layers. A layer that no part names joins the latest part that it reads from.
    pub layers: Vec<String>,
    /// Its device. By default, the one with the most room.
    pub device: Option<DeviceId>,
}

impl PartLayers {
    /// A part with these layers.
    pub fn new(layers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { layers: layers.into_iter().map(Into::into).collect(), device: None }
    }

    /// The same part, on this device.
    pub fn on(self, device: DeviceId) -> Self {
        Self { device: Some(device), ..self }
    }
}

pub(in crate::runtime) fn by_layers(module: &Module, function: &Function, parts: &[PartLayers]) -> Result<Partition> {
    let graph = &function.graph;
    let refuse = |problem: String| Err(RuntimeError::Partition(problem));
    let known: BTreeSet<&str> = graph.nodes().flat_map(|(_, node)| node.origin.iter().map(|name| &**name)).collect();
    let mut named = HashMap::new();
    for (number, layer) in
        parts.iter().enumerate().flat_map(|(n, part)| part.layers.iter().map(move |layer| (n, layer)))
    {
        if !known.contains(layer.as_str()) {
            return refuse(format!("the function has no layer {layer:?}"));
        }
        if named.insert(layer.as_str(), number).is_some_and(|earlier| earlier != number) {
            return refuse(format!("two parts have the layer {layer:?}"));
        }
    }

    let mut cutter = Cutter::new(module, function);
    let mut part_of = vec![0; graph.len()];
    for (value, node) in graph.nodes() {
        let earliest = graph.dependencies(value).map(|input| part_of[input.index()]).max().unwrap_or(0);
        let is_placeable = cutter.is_anchor(value) && !matches!(node.op, Op::Result(_));
        part_of[value.index()] = match node.origin.iter().find_map(|layer| Some((layer, *named.get(&**layer)?))) {
            Some((layer, part)) if is_placeable && part < earliest => {
                return refuse(format!("the layer {layer:?} is in part {part}, but reads from part {earliest}"));
            }
            Some((_, part)) if is_placeable => part,
            _ => earliest,
        };
    }
    if let Some(&(source, user)) =
        cutter.ties.iter().find(|(source, user)| part_of[source.index()] != part_of[user.index()])
    {
        let [source, user] = [source, user].map(|value| graph[value].origin.last().map_or("", |name| name));
        return refuse(format!(
            "the layers {source:?} and {user:?} share a length that the data decides, so one part must have both"
        ));
    }
    let functions = (0..parts.len()).map(|part| cutter.part(&part_of, part)).collect::<Result<_>>()?;
    cutter.finish(functions)
}

pub(super) struct Cutter<'a> {
    /// The function's module, with the placeholders that the cut adds.
    pub module: Module,
    function: &'a Function,
    /// For each node, whether it depends on no input.
    pub is_constant: Vec<bool>,
    /// The pairs of nodes that no cut may separate: a length's definition, and then a later node.
    pub ties: BTreeSet<(Value, Value)>,
    /// The nodes in those pairs.
    tied: BTreeSet<Value>,
    /// The placeholder of each parameter, and of each value that crosses a cut.
    carriers: HashMap<Value, Placeholder>,
    /// A placeholder for each output, so that a state's old value stays until every part has read it.
    renamed: BTreeMap<Placeholder, Placeholder>,
}

impl<'a> Cutter<'a> {
    pub fn new(module: &Module, function: &'a Function) -> Self {
        let mut module = module.with_functions(Vec::new());
        let graph = &function.graph;
        let is_constant = graph.input_free_nodes();
        let ties = ties(graph);
        let tied = ties.iter().flat_map(|&(source, user)| [source, user]).collect();
        let carriers = graph.parameters.iter().copied().zip(function.inputs().iter().copied()).collect();
        let results = function.outputs().iter().zip(&graph.results);
        let renamed = results.map(|(&output, &result)| (output, carrier(&mut module, graph, result))).collect();
        Self { module, function, is_constant, ties, tied, carriers, renamed }
    }

    pub fn is_anchor(&self, value: Value) -> bool {
        let node = &self.function.graph[value];
        let is_free =
            self.is_constant[value.index()] || node.op == Op::Parameter || node.op.is_movement(node.inputs.len());
        !is_free || self.tied.contains(&value)
    }

    /// The function for one part. `part_of` has the part of each node, and none reads from a later part than its own.
    pub fn part(&mut self, part_of: &[usize], part: usize) -> Result<Function> {
        let mut inputs = self.function.inputs().iter().map(|&input| self.module.placeholder(input));
        if let Some(state) = inputs.find(|info| info.next_shape.is_some()) {
            return Err(super::grows(&state.name));
        }
        let graph = &self.function.graph;
        let is_own = |value: Value| part_of[value.index()] == part;
        let later = graph.nodes().map(|(value, _)| value).filter(|&value| part_of[value.index()] > part);
        let later: Vec<Value> =
            later.filter(|&value| self.is_anchor(value) || graph.results.contains(&value)).collect();
        let mut passed_on = self.boundary(&later, |value| part_of[value.index()] <= part);
        passed_on.retain(|&value| is_own(value) && self.is_anchor(value));

        let results = self.function.outputs().iter().zip(&graph.results).filter(|(_, result)| is_own(**result));
        let mut outputs: Vec<(Placeholder, Value)> =
            results.map(|(output, &result)| (self.renamed[output], result)).collect();
        for value in passed_on {
            outputs
                .push((*self.carriers.entry(value).or_insert_with(|| carrier(&mut self.module, graph, value)), value));
        }
        // Nothing but a requirement may need a length.
        let required = graph.requirements.iter().flat_map(|requirement| graph.definitions_behind(&requirement.excess));
        let definitions: Vec<Value> = required.filter(|&value| is_own(value)).collect();
        let roots: Vec<Value> = outputs.iter().map(|&(_, value)| value).chain(definitions.iter().copied()).collect();
        let inputs =
            self.boundary(&roots, |value| !is_own(value)).into_iter().map(|value| (self.carriers[&value], value));
        let name = format!("{}.{part}", self.function.name());
        Ok(self.function.excerpt(name, &inputs.collect::<Vec<_>>(), &outputs, &definitions)?)
    }

    /// The parameters, and the anchors that are `outside`, that `roots` need.
    fn boundary(&self, roots: &[Value], outside: impl Fn(Value) -> bool) -> Vec<Value> {
        let graph = &self.function.graph;
        let mut found = BTreeSet::new();
        graph.ancestors(roots, |value| {
            let stops = graph[value].op == Op::Parameter || (self.is_anchor(value) && outside(value));
            found.extend(stops.then_some(value));
            stops
        });
        found.into_iter().collect()
    }

    pub fn finish(self, parts: Vec<Function>) -> Result<Partition> {
        Partition::new(
            self.module.with_functions(parts),
            self.function.inputs(),
            self.function.outputs(),
            &self.renamed,
        )
    }
}

fn ties(graph: &Graph) -> BTreeSet<(Value, Value)> {
    let mut ties = BTreeSet::new();
    for (value, node) in graph.nodes() {
        let in_shapes = node.inputs.iter().chain([&value]).flat_map(|&x| graph[x].ty.shape.variables());
        let definitions = in_shapes.chain(node.op.variables()).filter_map(|variable| graph.definition(&variable));
        ties.extend(definitions.map(|definition| (definition, value)));
    }
    for requirement in &graph.requirements {
        let definitions = || graph.definitions_behind(&requirement.excess);
        ties.extend(definitions().filter_map(|definition| Some((definition, definitions().max()?))));
    }
    ties
}

/// A new placeholder for `value`, with a name that no other has.
fn carrier(module: &mut Module, graph: &Graph, value: Value) -> Placeholder {
    let name = format!("{}#{}", graph[value].origin.last().map_or("", |name| name), module.placeholders().count());
    module.add_placeholder(&name, graph[value].ty.clone())
}
