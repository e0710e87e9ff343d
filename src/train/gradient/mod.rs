//! Reverse-mode differentiation, from one graph into a builder.
//!
//! A [`Tape`] copies a graph forward, and then walks it backward. A value is *active* if it holds floats that depend on
//! what is being differentiated for. Each rule adds the gradient of a node, its *cotangent*, to those of its active
//! operands. A step function, such as rounding, passes nothing on. The cotangent of a narrow float is an `f32`, in
//! which a small gradient does not vanish.

mod combining;
mod control;
mod movement;
mod product;
mod reach;
mod scalar;

pub(super) use reach::{Reach, reach};

use crate::graph::{Builder, Graph, Node, Op, ReduceOp, Result, Value, inline};
use crate::size::Size;

pub(super) struct Tape<'a> {
    b: &'a Builder,
    graph: &'a Graph,
    /// The copy of each node, or all the results of an `If` or a `Loop`.
    copies: Vec<Vec<Value>>,
    active: Vec<bool>,
}

/// The cotangent of each of some values, where it is not known to be zero.
type Cotangents = Vec<Option<Value>>;

/// One node on the way back.
struct Backward<'a> {
    b: &'a Builder,
    inputs: &'a [Value],
    result: Value,
    cotangent: Value,
}

impl<'a> Tape<'a> {
    /// Computes `graph` on `arguments`, of which the gradient will be taken for those that are `active`.
    pub fn record(b: &'a Builder, graph: &'a Graph, arguments: &[Value], active: &[bool]) -> Result<Self> {
        b.take_on(graph);
        let mut tape = Self { b, graph, copies: vec![Vec::new(); graph.len()], active: activity(graph, active) };
        for (parameter, &argument) in graph.parameters.iter().zip(arguments) {
            tape.copies[parameter.index()] = vec![argument];
        }
        for (value, node) in graph.nodes().filter(|(_, node)| node.op != Op::Parameter) {
            b.set_origin(node.origin.clone());
            let inputs = tape.inputs(node);
            let plain = |region: &Graph| inline(b, region, &inputs[1..], &|_| Ok(None));
            tape.copies[value.index()] = match &node.op {
                Op::Result(_) => inputs,
                Op::If { then, otherwise } => b.branch(inputs[0], || plain(then), || plain(otherwise))?,
                Op::Loop(repeat) => control::record_loop(b, repeat, &inputs)?,
                op => vec![b.apply(op.clone(), &inputs)?],
            };
        }
        Ok(tape)
    }

    pub fn results(&self) -> Vec<Value> {
        self.graph.results.iter().map(|result| self.copies[result.index()][0]).collect()
    }

    fn inputs(&self, node: &Node) -> Vec<Value> {
        let position = if let Op::Result(position) = node.op { position } else { 0 };
        node.inputs.iter().map(|input| self.copies[input.index()][position]).collect()
    }

    /// The cotangents of the parameters, from those of the results. Each is added to its entry of `initial`.
    pub fn pull_back(&self, results: &[Option<Value>], initial: &[Option<Value>]) -> Result<Cotangents> {
        let b = self.b;
        let graph = self.graph;
        let mut sums: Vec<Cotangents> = self.copies.iter().map(|copies| vec![None; copies.len()]).collect();
        let add = |sum: &mut Option<Value>, term: Option<Value>| -> Result<()> {
            *sum = match (*sum, term) {
                (Some(sum), Some(term)) => Some(b.add(sum, term)?),
                (sum, term) => sum.or(term),
            };
            Ok(())
        };
        for (value, &term) in graph.parameters.iter().zip(initial).chain(graph.results.iter().zip(results)) {
            add(&mut sums[value.index()][0], term.filter(|_| self.active[value.index()]))?;
        }
        for (value, node) in graph.nodes().rev().filter(|(_, node)| !node.inputs.is_empty()) {
            let cotangents = std::mem::take(&mut sums[value.index()]);
            if cotangents.iter().all(Option::is_none) {
                continue;
            }
            b.set_origin(node.origin.clone());
            let inputs = self.inputs(node);
            let copies = &self.copies[value.index()];
            let wanted: Vec<bool> = node.inputs.iter().map(|input| self.active[input.index()]).collect();
            let terms = match (&node.op, cotangents[0]) {
                (Op::If { then, otherwise }, _) => {
                    control::branch(b, [then, otherwise], &inputs, &wanted, &cotangents)?
                }
                (Op::Loop(repeat), _) => control::repeat(b, repeat, &inputs, &wanted, copies, &cotangents)?,
                (&Op::Result(position), term) => {
                    add(&mut sums[node.inputs[0].index()][position], term)?;
                    continue;
                }
                (_, None) => continue,
                // Straight into the sum, so that a loop over the rows of a tensor does not add all of it in each pass.
                (Op::Gather, Some(cotangent)) => {
                    let sum = &mut sums[node.inputs[0].index()][0];
                    let so_far = sum.map_or_else(|| zero_cotangent(b, inputs[0]), Ok)?;
                    *sum = Some(b.scatter(Some(ReduceOp::Sum), so_far, cotangent, &inputs[1..])?);
                    continue;
                }
                (op, Some(cotangent)) => {
                    let step = Backward { b, inputs: &inputs, result: copies[0], cotangent };
                    let term = |operand: usize| if wanted[operand] { step.term(op, operand) } else { Ok(None) };
                    (0..inputs.len()).map(term).collect::<Result<_>>()?
                }
            };
            for (input, term) in node.inputs.iter().zip(terms) {
                add(&mut sums[input.index()][0], term)?;
            }
        }
        Ok(graph.parameters.iter().map(|parameter| sums[parameter.index()][0]).collect())
    }
}

fn zero_cotangent(b: &Builder, value: Value) -> Result<Value> {
    b.full(b.ty(b.widen(value)?), 0)
}

/// Which nodes are active. An `If` or a `Loop` is if any of its operands is.
fn activity(graph: &Graph, parameters: &[bool]) -> Vec<bool> {
    let mut active = vec![false; graph.len()];
    graph.parameters.iter().zip(parameters).for_each(|(parameter, &is)| active[parameter.index()] = is);
    for (value, node) in graph.nodes() {
        let carries = node.ty.element.is_float() || !node.op.regions().is_empty();
        active[value.index()] =
            carries && (active[value.index()] || node.inputs.iter().any(|input| active[input.index()]));
    }
    active
}

impl Backward<'_> {
    /// What the node adds to the cotangent of one operand.
    fn term(&self, op: &Op, operand: usize) -> Result<Option<Value>> {
        let &Self { b, inputs, cotangent, .. } = self;
        let ty = b.ty(inputs[operand]);
        if ty.is_empty() || b.ty(cotangent).is_empty() {
            return zero_cotangent(b, inputs[operand]).map(Some);
        }
        Ok(Some(match op {
            Op::Map(op) => return self.map(*op, operand),
            Op::View(view) if operand == 0 => movement::adjoint(b, cotangent, view, &ty.shape)?,
            Op::View(view) => self.fill(view)?,
            Op::Unview { view, .. } => b.view_or(cotangent, view.clone(), 0)?,
            Op::Reshape(_) => b.reshape(cotangent, &ty.shape)?,
            &Op::Concat { axis } => {
                let start: Size = inputs[..operand].iter().map(|&part| b.shape(part).remove(axis)).sum();
                b.strided_slice(cotangent, axis, start, 1, &ty.shape[axis])?
            }
            Op::Check(_) => cotangent,
            Op::Reduce { op, axes } => self.reduce(*op, axes)?,
            Op::Scatter(op) => self.scatter(*op, operand)?,
            &Op::Cumulate { op, axis } => self.cumulate(op, axis)?,
            Op::Dot => self.dot(operand)?,
            Op::Conv { window, groups, .. } if operand == 0 => self.conv_input(window, *groups)?,
            Op::Conv { window, groups, .. } => self.conv_filter(window, *groups)?,
            Op::Pool { op: op @ (ReduceOp::Sum | ReduceOp::Min | ReduceOp::Max), window } => self.pool(*op, window)?,
            &Op::Softmax { axis } => self.softmax(axis)?,
            &Op::Normalize { kind, axis, epsilon } => self.normalize(kind, axis, f64::from_bits(epsilon))?,
            Op::Pool { .. } | Op::Attention(_) | Op::Dequantize(_) => return self.through_expansion(op, operand),
            Op::Parameter | Op::Constant(_) | Op::Iota(_) | Op::Size(_) | Op::Define(_) | Op::Sort { .. } => {
                unreachable!("{} is not active", op.name())
            }
            Op::Gather | Op::If { .. } | Op::Loop(_) | Op::Result(_) => unreachable!("the tape handles {}", op.name()),
        }))
    }

    /// The rule for a composite that has none of its own.
    fn through_expansion(&self, op: &Op, operand: usize) -> Result<Option<Value>> {
        let graph = Graph::of_expansion(op, self.inputs.iter().map(|&input| self.b.ty(input)))?;
        let active: Vec<bool> = (0..self.inputs.len()).map(|other| other == operand).collect();
        let origin = self.b.origin();
        let terms = Tape::record(self.b, &graph, self.inputs, &active)?.pull_back(&[Some(self.cotangent)], &[])?;
        self.b.set_origin(origin);
        Ok(terms[operand])
    }
}
