//! Writes quantization into a graph.
//!
//! Every node keeps its float copy, and a site also gets bytes. Each reader takes one or the other, and whatever no
//! reader takes is dead code. So the model's outputs and the layers that stay in float never read a rounded tensor
//! that they could have had exact.

use std::cell::RefCell;
use std::collections::HashMap;

use super::choices::Choices;
use super::outliers::Scaling;
use super::plan::keeps_scale;
use super::range::Encoding;
use super::weights::FloatMatrix;
use super::{rows, tables};
use crate::graph::{Builder, Graph, Node, Op, ReduceOp, Result, Rewrite, ScalarOp, Value, inline};
use crate::tensor::ElementType::{F32, U8};

impl Choices {
    /// The quantized form of `graph`, which has the nodes that the plan was made for.
    pub fn apply(&self, graph: &Graph) -> Result<Graph> {
        let writer = Writer::new(self, graph);
        writer.rebuild(&|rewrite| writer.node(rewrite), |results| results)
    }

    /// A graph with a result for each quantized layer: what it gives when all the layers before it are in float.
    pub fn apply_to_each(&self, graph: &Graph) -> Result<Graph> {
        let writer = Writer::new(self, graph);
        let results = RefCell::new(Vec::new());
        let rule = |rewrite: &Rewrite| {
            let quantized = writer.node(rewrite)?;
            results.borrow_mut().extend(quantized.filter(|_| self.is_quantized(rewrite.value)));
            Ok(None)
        };
        writer.rebuild(&rule, |_| results.take())
    }
}

/// A tensor of the new graph, as bytes.
#[derive(Clone, Copy)]
struct Bytes {
    codes: Value,
    encoding: Encoding,
    /// Whether its floats are in memory anyway, as the caller's are. Then only products gain from the bytes.
    has_floats: bool,
}

impl Bytes {
    fn dequantize(self, b: &Builder) -> Result<Value> {
        b.dequantize(self.codes, b.scalar(F32, self.encoding.scale)?, b.scalar(U8, self.encoding.zero)?)
    }
}

impl Encoding {
    fn quantize(self, b: &Builder, x: Value) -> Result<Value> {
        b.quantize(x, b.scalar(F32, self.scale)?, b.scalar(U8, self.zero)?)
    }
}

struct Writer<'a> {
    choices: &'a Choices,
    graph: &'a Graph,
    /// By the values of the old graph.
    bytes: RefCell<HashMap<Value, Bytes>>,
}

impl<'a> Writer<'a> {
    fn new(choices: &'a Choices, graph: &'a Graph) -> Self {
        Self { choices, graph, bytes: RefCell::default() }
    }

    /// Applies `rule` to the nodes outside branches and loops, which are the ones that were measured.
    fn rebuild(
        &self,
        rule: &dyn Fn(&Rewrite) -> Result<Option<Value>>,
        results: impl FnOnce(Vec<Value>) -> Vec<Value>,
    ) -> Result<Graph> {
        let b = Builder::new();
        let graph = self.graph;
        let parameters = graph.parameters.iter().map(|&parameter| b.parameter(graph[parameter].ty.clone()));
        let parameters = parameters.collect::<Result<Vec<_>>>()?;
        let outer = |rewrite: &Rewrite| if std::ptr::eq(rewrite.graph, graph) { rule(rewrite) } else { Ok(None) };
        b.extract(&parameters, &results(inline(&b, graph, &parameters, &outer)?))
    }

    fn node(&self, rewrite: &Rewrite) -> Result<Option<Value>> {
        let &Rewrite { builder: b, value, node, inputs, .. } = rewrite;
        let scheme = self.choices.scheme;
        let weights = || FloatMatrix::of_product(self.graph, value);
        if let Some(Scaling::Rows(scaling)) = self.choices.scaling(value) {
            return rows::product(b, inputs[0], weights()?, scaling, scheme).map(Some);
        }
        if node.op == Op::Gather && self.choices.is_quantized(value) {
            return tables::look_up(rewrite, scheme).map(Some);
        }
        let operands = node.inputs.iter().map(|&x| self.bytes_of(rewrite, x)).collect::<Result<Vec<_>>>()?;
        if let Some(&Some(x)) = operands.first() {
            if self.choices.is_quantized(value) {
                return b.apply(node.op.clone(), &[x.dequantize(b)?, weights()?.dequantized(b, scheme)?]).map(Some);
            }
            if keeps_scale(self.graph, value) {
                self.bytes.borrow_mut().insert(value, Bytes { codes: carried(b, node, x)?, ..x });
                return Ok(None);
            }
        }
        if !tolerates_rounding(&node.op) {
            return Ok(None);
        }
        let read = |(bytes, &float): (Option<Bytes>, &Value)| {
            bytes.filter(|bytes| !bytes.has_floats).map_or(Ok(float), |bytes| bytes.dequantize(b))
        };
        let operands = operands.into_iter().zip(inputs).map(read).collect::<Result<Vec<_>>>()?;
        b.apply(node.op.clone(), &operands).map(Some)
    }

    /// The bytes of an operand, if it has any. A site gets them when it is first read.
    fn bytes_of(&self, rewrite: &Rewrite, old: Value) -> Result<Option<Bytes>> {
        let known = self.bytes.borrow().get(&old).copied();
        let (None, Some(&encoding)) = (known, self.choices.sites.get(&old)) else { return Ok(known) };
        let b = rewrite.builder;
        let node = &self.graph[old];
        let reader = b.set_origin(if node.op == Op::Parameter { b.origin() } else { node.origin.clone() });
        let float = rewrite.copy_of(old);
        let codes = match (&node.op, b.node(float)) {
            // Each part is then quantized by the kernel that computes it.
            (&Op::Concat { axis }, joined) if joined.op == node.op => {
                let parts = joined.inputs.iter().map(|&part| encoding.quantize(b, part));
                b.concat(&parts.collect::<Result<Vec<_>>>()?, axis)?
            }
            _ => encoding.quantize(b, float)?,
        };
        b.set_origin(reader);
        let bytes =
            Bytes { codes, encoding, has_floats: node.op == Op::Parameter || self.graph.results.contains(&old) };
        self.bytes.borrow_mut().insert(old, bytes);
        Ok(Some(bytes))
    }
}

/// The codes after an operation that keeps their scale.
fn carried(b: &Builder, node: &Node, x: Bytes) -> Result<Value> {
    match &node.op {
        Op::View(view) if node.inputs.len() == 1 => b.view(x.codes, view.clone()),
        Op::View(view) => b.view_or(x.codes, view.clone(), b.scalar(U8, x.encoding.zero)?),
        Op::Reshape(shape) => b.reshape(x.codes, shape),
        pool => x.encoding.quantize(b, b.apply(pool.clone(), &[x.dequantize(b)?])?),
    }
}

/// Whether a small error in an operand stays small. A comparison, a logarithm or an index would magnify it.
fn tolerates_rounding(op: &Op) -> bool {
    use ScalarOp::{Add, Max, Min, Mul, Sigmoid, Sub, Tanh};
    matches!(
        op,
        Op::Map(Add | Sub | Mul | Min | Max | Sigmoid | Tanh)
            | Op::Pool { .. }
            | Op::Reduce { op: ReduceOp::Sum, .. }
            | Op::Concat { .. }
    )
}
