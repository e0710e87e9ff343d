//! Which products of an optimized graph are worth quantizing, and which tensors then become bytes.
//!
//! A *site* is a tensor that gets a range of its own. It lies as early as its values exist, before the movements and
//! max pools that only carry them to a product, so that it is quantized in the epilogue that computes it. The plan
//! depends on no option, so one profile serves them all.

use std::collections::{BTreeMap, HashMap};

use super::profile::{Place, Side};
use super::tables;
use crate::graph::{Graph, Literal, Op, ReduceOp, Value};
use crate::optimize::integer::Obstacle;
use crate::tensor::ElementType::F32;

/// With fewer weights, quantizing the input costs more than the product saves.
const FEWEST_WEIGHTS: usize = 64;
/// The longest sum of products of centered bytes that cannot overflow an `i32`.
const MAX_DEPTH: usize = i32::MAX as usize / (255 * 255);

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// Each float product with constant weights: the site that it reads, or why it stays as it is.
    pub products: BTreeMap<Value, Result<Value, Obstacle>>,
    pub sites: BTreeMap<Value, Site>,
    /// The lookups in embedding tables, in order.
    pub lookups: Vec<Value>,
    /// How many places there are so far.
    counts: HashMap<(String, Side), u32>,
}

#[derive(Debug, Default)]
pub(super) struct Site {
    pub places: Vec<Place>,
    /// It becomes bytes if any of these products does.
    pub products: Vec<Value>,
}

impl Plan {
    pub fn new(graph: &Graph) -> Self {
        let mut plan = Self::default();
        let is_constant = graph.constant_nodes();
        // What follows from the sizes alone has no site, so that the plan is the same whether they are open or fixed.
        let is_input_free = graph.input_free_nodes();
        for (value, node) in graph.nodes() {
            if !matches!(node.op, Op::Dot | Op::Conv { .. }) || node.ty.element != F32 {
                continue;
            }
            let x = node.inputs[0];
            let weights = node.inputs[1];
            if is_input_free[x.index()] || !is_constant[weights.index()] {
                continue;
            }
            let site = obstacle(graph, value).map_or_else(|| Ok(source(graph, x)), Err);
            if let Ok(site) = site {
                plan.add_place(graph, site, value, Side::Input);
            }
            plan.products.insert(value, site);
        }
        plan.add_stored_outputs(graph);
        plan.lookups = tables::lookups(graph, &plan.sites.keys().copied().collect::<Vec<_>>());
        plan
    }

    /// Adds the results of convolutions that no product reads, but that would be stored as floats on the way to one:
    /// the shorter branch of a residual block, and what a pool averages.
    fn add_stored_outputs(&mut self, graph: &Graph) {
        let mut is_inner = vec![false; graph.len()];
        let sites: Vec<Value> = self.sites.keys().copied().collect();
        graph.ancestors(&sites, |_| false).into_iter().for_each(|value| is_inner[value.index()] = true);
        let use_counts = graph.use_counts();
        // The convolution in whose epilogue each value can be computed. Of several, fusion takes the last.
        let mut hosts: Vec<Option<Value>> = vec![None; graph.len()];
        for (value, node) in graph.nodes().filter(|(value, _)| is_inner[value.index()]) {
            let floats = node.inputs.iter().filter(|x| graph[**x].ty.element == F32 && !self.sites.contains_key(x));
            let mut hosted: Vec<(Value, Value)> = floats.filter_map(|&x| Some((x, hosts[x.index()]?))).collect();
            match node.op {
                Op::Map(_) => {
                    hosts[value.index()] = hosted.iter().map(|&(_, host)| host).max();
                    hosted.retain(|&(_, host)| Some(host) != hosts[value.index()]);
                }
                Op::Pool { .. } => {}
                // Where nothing else reads it, one pass over floats is a small price for the last layer's accuracy.
                Op::Reduce { op: ReduceOp::Sum, .. } => hosted.retain(|(x, _)| use_counts[x.index()] > 1),
                Op::Conv { .. } if self.products.get(&value).is_some_and(Result::is_ok) => {
                    hosts[value.index()] = Some(value);
                    continue;
                }
                _ => continue,
            }
            hosted.into_iter().for_each(|(x, host)| self.add_place(graph, x, host, Side::Output));
        }
    }

    /// Makes `site` a site on this side of `product`.
    fn add_place(&mut self, graph: &Graph, site: Value, product: Value, side: Side) {
        let origin = &graph[if side == Side::Input { product } else { site }].origin;
        let site = self.sites.entry(site).or_default();
        site.products.push(product);
        for layer in origin.iter().map(ToString::to_string).chain(origin.is_empty().then(String::new)) {
            let count = self.counts.entry((layer.clone(), side)).or_default();
            site.places.push(Place { layer, side, index: *count });
            *count += 1;
        }
    }
}

/// The constant that `weights` are, or that they rearrange: folding leaves large weights in their stored order.
pub(super) fn stored(graph: &Graph, weights: Value) -> Option<&Literal> {
    match &graph[graph.viewed(weights)].op {
        Op::Constant(literal) if graph[weights].ty.count() == literal.tensor.len() => Some(literal),
        _ => None,
    }
}

fn obstacle(graph: &Graph, product: Value) -> Option<Obstacle> {
    let node = &graph[product];
    let shape = &graph[node.inputs[1]].ty.shape;
    let depth = if node.op == Op::Dot { shape[shape.len() - 2].clone() } else { shape[1..].iter().product() };
    let Some(weights) = stored(graph, node.inputs[1]).and_then(|weights| weights.tensor.as_slice::<f32>()) else {
        return Some("its weights are repeated or computed, not stored");
    };
    Some(match &node.op {
        _ if weights.len() < FEWEST_WEIGHTS || node.ty.is_empty() => "it is too small to gain from bytes",
        _ if depth.room() > MAX_DEPTH => "its sums could overflow 32 bits",
        // A place for it would renumber those that version 1 profiles have under the same layer's name.
        Op::Conv { window, .. } if !(1..=2).contains(&window.len()) => "its window has over two axes",
        _ if !weights.iter().all(|weight| weight.is_finite()) => "its weights are not all finite",
        _ => return None,
    })
}

/// Whether each element of `value` is one of its first operand's or 0, so that it can keep that operand's scale.
pub(super) fn keeps_scale(graph: &Graph, value: Value) -> bool {
    let node = &graph[value];
    match (&node.op, &node.inputs[..]) {
        (Op::View(_), &[_, fill]) => graph.uniform(fill).is_some_and(|fill| fill.to_f64() == 0.0),
        (op, inputs) => op.is_movement(inputs.len()) || matches!(op, Op::Pool { op: ReduceOp::Max, .. }),
    }
}

/// Where the values of `x` were computed. A slice ends the search, because the rest may have another range.
fn source(graph: &Graph, mut x: Value) -> Value {
    while keeps_scale(graph, x) {
        let node = &graph[x];
        let operand = graph[x].inputs[0];
        if matches!(node.op, Op::View(_)) && !graph[operand].ty.count().is_at_most(node.ty.count()) {
            break;
        }
        x = operand;
    }
    x
}
