//! The frame of every pass: read one graph node by node, and build another.
//!
//! Common subexpressions and dead code need no pass of their own. The builder gives one value for equal nodes, and
//! the new graph keeps only what its results need.

use std::cell::OnceCell;

use super::{Budget, Builder, Graph, Iteration, Node, Op, Reader, Result, Value};
use crate::tensor::Scalar;

/// One node on its way into the new graph.
pub(crate) struct Rewrite<'a> {
    pub builder: &'a Builder,
    /// The old graph, and the node as it stands there.
    pub graph: &'a Graph,
    pub value: Value,
    pub node: &'a Node,
    /// Its operands in the new graph.
    pub inputs: &'a [Value],
    copies: &'a [Vec<Value>],
    use_counts: &'a [usize],
    readers: &'a OnceCell<Vec<Option<Reader>>>,
}

impl Rewrite<'_> {
    /// What an earlier value of the old graph has become.
    pub fn copy_of(&self, old: Value) -> Value {
        self.copies[old.index()][0]
    }

    /// How often a value of the old graph is an operand or a result.
    pub fn use_count(&self, old: Value) -> usize {
        self.use_counts[old.index()]
    }

    /// How a value of the old graph is read as weights.
    pub fn reader(&self, old: Value) -> Option<Reader> {
        self.readers.get_or_init(|| self.graph.readers())[old.index()]
    }

    /// Says that the following nodes do the work of all that lies between the old values `operands` and this node.
    pub fn absorb_origins(&self, operands: &[Value]) {
        let is_outside = |old: Value| operands.contains(&old) || self.builder.is_constant(self.copy_of(old));
        for old in self.graph.ancestors(&self.node.inputs, is_outside).into_iter().rev() {
            self.builder.absorb_origin(self.copy_of(old));
        }
    }

    /// Whether in the old graph nothing else read this operand, or any operand of it that is `costly`. Replacing them
    /// then repeats no work.
    pub fn is_only_user(&self, operand: usize, costly: impl Fn(&Op) -> bool) -> bool {
        let operand = self.node.inputs[operand];
        let inner = self.graph[operand]
            .inputs
            .iter()
            .filter(|&&input| !costly(&self.graph[operand].op) && costly(&self.graph[input].op));
        inner.chain([&operand]).all(|value| self.use_counts[value.index()] == 1)
    }
}

/// Gives a node's replacement, or `None` to keep it.
type Rule<'a> = &'a dyn Fn(&Rewrite) -> Result<Option<Value>>;

/// Rebuilds `graph` and its regions through `rule`. A branch whose condition has become constant is resolved.
pub(crate) fn rewrite(graph: &Graph, rule: Rule) -> Result<Graph> {
    rewrite_within(graph, rule, Budget::for_pass(None, graph))
}

/// The same, for a rule that computes constants out of `budget`.
pub(crate) fn rewrite_within(graph: &Graph, rule: Rule, budget: Budget) -> Result<Graph> {
    let builder = Builder::within(budget.into());
    let parameters = graph.parameters.iter().map(|&parameter| builder.parameter(graph[parameter].ty.clone()));
    let parameters = parameters.collect::<Result<Vec<_>>>()?;
    let results = inline(&builder, graph, &parameters, rule)?;
    builder.extract(&parameters, &results)
}

impl Builder {
    /// Prepares for a copy of the nodes of `graph`: requires what it does, and keeps new variables apart from its own.
    pub(crate) fn take_on(&self, graph: &Graph) {
        self.avoid_variables_of(graph);
        graph.requirements.iter().for_each(|requirement| self.add_requirement(requirement.clone()));
    }
}

/// Adds the nodes of `graph` to `builder` through `rule`, with `arguments` for its parameters, and returns its results.
pub(crate) fn inline(builder: &Builder, graph: &Graph, arguments: &[Value], rule: Rule) -> Result<Vec<Value>> {
    builder.take_on(graph);
    let use_counts = graph.use_counts();
    let readers = OnceCell::new();
    // One value for each node, or all the results of an `If` or a `Loop`.
    let mut copies = vec![Vec::new(); graph.len()];
    for (parameter, &argument) in graph.parameters.iter().zip(arguments) {
        copies[parameter.index()] = vec![argument];
    }
    for (value, node) in graph.nodes().filter(|(_, node)| node.op != Op::Parameter) {
        builder.set_origin(node.origin.clone());
        let position = if let Op::Result(position) = node.op { position } else { 0 };
        let inputs: Vec<Value> = node.inputs.iter().map(|input| copies[input.index()][position]).collect();
        copies[value.index()] = match &node.op {
            Op::Result(_) => inputs,
            Op::If { then, otherwise } => {
                let side = |region: &Graph| inline(builder, region, &inputs[1..], rule);
                let known = builder.graph().constant(inputs[0]).map(|condition| condition.reader()(0));
                match known {
                    Some(condition) => side(if condition == Scalar::Int(0) { otherwise } else { then })?,
                    None => builder.branch(inputs[0], || side(then), || side(otherwise))?,
                }
            }
            Op::Loop(repeat) => {
                let (initial, captured) = inputs[1..].split_at(repeat.carried);
                builder.repeat(&repeat.limit, inputs[0], initial, |iteration, carried| -> Result<_> {
                    let results = inline(builder, &repeat.body, &[&[iteration], carried, captured].concat(), rule)?;
                    let (carried, stacked) = results[1..].split_at(repeat.carried);
                    Ok(Iteration { proceed: results[0], carried: carried.to_vec(), stacked: stacked.to_vec() })
                })?
            }
            Op::Define(_) => vec![builder.apply(node.op.clone(), &inputs)?],
            op => match rule(&Rewrite {
                builder,
                graph,
                value,
                node,
                inputs: &inputs,
                copies: &copies,
                use_counts: &use_counts,
                readers: &readers,
            })? {
                Some(replacement) => {
                    let ty = builder.ty(replacement);
                    let why = || format!("{} of type {} was replaced by {ty}", op.name(), node.ty);
                    super::ensure!(ty.element == node.ty.element, "{}", why());
                    // Another way to a size may spell it differently.
                    vec![builder.conform(replacement, &node.ty.shape, why)?]
                }
                None => vec![builder.apply(op.clone(), &inputs)?],
            },
        };
    }
    Ok(graph.results.iter().map(|result| copies[result.index()][0]).collect())
}
