//! Writes quantization into a graph.
//!
//! Every node keeps its float copy, and a site also gets bytes. Each reader takes one or the other, and whatever no
//! reader takes is dead code. So the model's outputs and the layers that stay in float never read a rounded tensor
//! that they could have had exact.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use wildmatch::WildMatch;

use super::QuantizeOptions;
use super::plan::{Plan, keeps_scale, stored};
use super::profile::Profile;
use super::range::{Encoding, Scheme};
use crate::graph::{Builder, Graph, GraphError, Literal, Op, ReduceOp, Result, Rewrite, ScalarOp, Value, inline};
use crate::interpret::run;
use crate::optimize::integer::Obstacle;
use crate::tensor::ElementType::{F32, I8, U8};
use crate::tensor::Tensor;

/// What a plan comes to under a profile and the options.
#[derive(Debug)]
pub(super) struct Choices {
    /// Each product of the plan, with what keeps it in float if anything does.
    pub products: BTreeMap<Value, Option<Obstacle>>,
    sites: HashMap<Value, Encoding>,
    scheme: Scheme,
}

impl Choices {
    pub fn new(graph: &Graph, plan: Plan, profile: &Profile, options: &QuantizeOptions, kept: &[WildMatch]) -> Self {
        let mut sites = HashMap::new();
        for (&value, site) in &plan.sites {
            let range = profile.histogram(&site.places).map(|histogram| options.ranges.choose(&histogram));
            sites.extend(range.map(|range| (value, options.scheme.encoding(range))));
        }
        let is_kept = |product: Value| graph[product].origin.iter().any(|name| kept.iter().any(|k| k.matches(name)));
        let obstacle = |product, site| match site {
            _ if is_kept(product) => Some("it was asked to stay in float"),
            Ok(site) => (!sites.contains_key(&site)).then_some("the profile has no range for its input"),
            Err(obstacle) => Some(obstacle),
        };
        let products: BTreeMap<_, _> = plan.products.iter().map(|(&p, &site)| (p, obstacle(p, site))).collect();
        sites.retain(|site, _| plan.sites[site].products.iter().any(|product| products[product].is_none()));
        Self { products, sites, scheme: options.scheme }
    }

    /// The products that run on bytes, in order.
    pub fn quantized(&self) -> Vec<Value> {
        self.products.iter().filter(|(_, obstacle)| obstacle.is_none()).map(|(&product, _)| product).collect()
    }

    /// The quantized form of `graph`, which has the nodes that the plan was made for.
    pub fn apply(&self, graph: &Graph) -> Result<Graph> {
        let writer = Writer::new(self, graph);
        writer.rebuild(&|rewrite| writer.node(rewrite), |results| results)
    }

    /// A graph with a result for each quantized product: what it gives when all the layers before it are in float.
    pub fn apply_to_each(&self, graph: &Graph) -> Result<Graph> {
        let (writer, results) = (Writer::new(self, graph), RefCell::new(Vec::new()));
        let rule = |rewrite: &Rewrite| {
            let quantized = writer.node(rewrite)?;
            results.borrow_mut().extend(quantized.filter(|_| self.is_quantized(rewrite.value)));
            Ok(None)
        };
        writer.rebuild(&rule, |_| results.take())
    }

    fn is_quantized(&self, product: Value) -> bool {
        self.products.get(&product) == Some(&None)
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
        let (b, graph) = (Builder::new(), self.graph);
        let parameters = graph.parameters.iter().map(|&parameter| b.parameter(graph[parameter].ty.clone()));
        let parameters = parameters.collect::<Result<Vec<_>>>()?;
        let outer = |rewrite: &Rewrite| if std::ptr::eq(rewrite.graph, graph) { rule(rewrite) } else { Ok(None) };
        b.extract(&parameters, &results(inline(&b, graph, &parameters, &outer)?))
    }

    fn node(&self, rewrite: &Rewrite) -> Result<Option<Value>> {
        let &Rewrite { builder: b, value, node, inputs, .. } = rewrite;
        let operands = node.inputs.iter().map(|&x| self.bytes_of(rewrite, x)).collect::<Result<Vec<_>>>()?;
        if let Some(&Some(x)) = operands.first() {
            if self.choices.is_quantized(value) {
                return b.apply(node.op.clone(), &[x.dequantize(b)?, self.weights(rewrite)?]).map(Some);
            }
            if keeps_scale(self.graph, value) {
                self.bytes.borrow_mut().insert(value, Bytes { codes: carried(b, &node.op, x)?, ..x });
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
        let (b, node) = (rewrite.builder, &self.graph[old]);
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

    /// A product's weights as dequantized `i8`, with a scale for each channel of its result.
    fn weights(&self, &Rewrite { builder: b, node, inputs, .. }: &Rewrite) -> Result<Value> {
        let Literal { name, .. } = stored(self.graph, node.inputs[1]).expect("the plan takes only stored weights");
        let tensor = run(&b.extract(&[], &[inputs[1]])?, &[])?.remove(0);
        let (shape, floats) = (tensor.shape(), tensor.as_slice::<f32>().expect("the plan takes only f32"));
        let axis = if node.op == Op::Dot { shape.len() - 1 } else { 0 };
        let by_channel = || floats.chunks(shape[axis + 1..].iter().product()).zip((0..shape[axis]).cycle());
        let mut magnitudes = vec![0.0f32; shape[axis]];
        for (run, channel) in by_channel() {
            magnitudes[channel] = run.iter().fold(magnitudes[channel], |most, weight| most.max(weight.abs()));
        }
        let scales: Vec<f32> =
            magnitudes.iter().map(|&most| self.choices.scheme.symmetric_scale(most.into())).collect();
        let mut codes = Vec::with_capacity(floats.len());
        for (run, channel) in by_channel() {
            codes.extend(run.iter().map(|weight| (weight / scales[channel]).round_ties_even() as i8));
        }
        let tensor = Tensor::new(shape, &codes).map_err(|error| GraphError::new(error.to_string()))?;
        let scales = b.broadcast_along(b.constant(Tensor::vector(&scales))?, axis, shape)?;
        b.dequantize(b.literal(Literal { tensor, name: name.clone() })?, scales, b.scalar(I8, 0)?)
    }
}

/// The codes after an operation that keeps their scale.
fn carried(b: &Builder, op: &Op, x: Bytes) -> Result<Value> {
    match op {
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
