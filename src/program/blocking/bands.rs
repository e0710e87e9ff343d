//! Runs a chain of light window kernels a band of rows at a time, so that what passes between them stays in the cache.
//!
//! The usual chain is an expansion, a depthwise convolution and a projection. Where windows overlap, neighbouring bands
//! each compute the rows between them. The images of an open batch take turns in a loop.

use std::collections::HashMap;
use std::ops::Range;

use crate::graph::{Graph, Iteration, Node, Op, Result, Rewrite, Value, WindowAxis};
use crate::size::Size;
use crate::target::Machine;
use crate::tensor::ElementType;

const IMAGES: usize = 0;
const ROWS: usize = 2;

/// The most bands of one chain, over all its images. Each costs code.
const MAX_BANDS: usize = 128;
/// About the multiply-adds that take as long as one byte does to go to memory and back.
const OPERATIONS_PER_BYTE: usize = 4;

/// The chains of a graph.
pub(super) struct Bands<'a> {
    graph: &'a Graph,
    /// The bytes that one tensor of a band should have.
    band_size: usize,
    /// The nodes of each chain in order, by the last of them. Only that one is read from outside the chain.
    chains: HashMap<Value, Vec<Value>>,
}

impl<'a> Bands<'a> {
    pub fn find(graph: &'a Graph, machine: &Machine) -> Self {
        let users = graph.users();
        let use_counts = graph.use_counts();
        let is_member = members(graph, machine);
        // For each member, the last node of its chain, and of its stretch of elementwise nodes.
        let mut ends: Vec<Option<[Value; 2]>> = vec![None; graph.len()];
        let mut chains = HashMap::<Value, Vec<Value>>::new();
        for (value, node) in graph.nodes().rev().filter(|(value, _)| is_member[value.index()]) {
            let readers = &users[value.index()];
            let is_result = use_counts[value.index()] > readers.len();
            let shared = readers.first().and_then(|first| ends[first.index()]).filter(|_| !is_result);
            let continues = |reader: &Value| window(&graph[*reader]).is_none() && ends[reader.index()] == shared;
            // An open batch may well be one image.
            let images = Some(&node.ty.shape[IMAGES]).filter(|images| images.is_open()).map_or(1, Size::room);
            let is_large = node.ty.most_bytes() / images > machine.cache_size;
            let [last, stretch] = match (shared, &readers[..]) {
                (Some(ends), _) if readers.iter().all(continues) => ends,
                (Some([last, _]), [_]) if is_large => [last, value],
                _ => [value, value],
            };
            ends[value.index()] = Some([last, stretch]);
            chains.entry(last).or_default().push(value);
        }
        // A chain gains only if a window kernel reads from another, and so lies in another stretch.
        chains.retain(|last, members| {
            members.reverse();
            members.iter().any(|&value| window(&graph[value]).is_some() && ends[value.index()] != Some([*last; 2]))
        });
        Self { graph, band_size: machine.cache_size / 2, chains }
    }

    /// Replaces the last node of a chain with its bands.
    pub fn rule(&self, rewrite: &Rewrite) -> Result<Option<Value>> {
        let is_outermost = std::ptr::eq(rewrite.graph, self.graph);
        let Some(chain) = self.chains.get(&rewrite.value).filter(|_| is_outermost) else { return Ok(None) };
        let Some(bands) = self.cut(chain) else { return Ok(None) };
        let b = rewrite.builder;
        let image = |image: Size| {
            let parts = bands.iter().map(|rows| self.band(rewrite, chain, &image, rows));
            b.concat(&parts.collect::<Result<Vec<_>>>()?, ROWS)
        };
        let images = &rewrite.node.ty.shape[IMAGES];
        if let Some(images) = images.fixed() {
            return b
                .concat(&(0..images).map(|number| image(number.into())).collect::<Result<Vec<_>>>()?, IMAGES)
                .map(Some);
        }
        // A loop stacks its results row-major, so they have their channels last.
        let always = b.scalar(ElementType::Bool, true)?;
        let results = b.repeat(images, always, &[], |pass, _| -> Result<_> {
            let result = image(b.define_size(pass, 0..=images.most() - 1)?)?;
            Ok(Iteration {
                proceed: always,
                carried: Vec::new(),
                stacked: vec![b.move_axis(b.squeeze(result, IMAGES)?, 0, ROWS)?],
            })
        })?;
        b.move_axis(results[0], 3, 1).map(Some)
    }

    /// For each band of an image, the rows of each node. There are none if too much would be computed twice.
    fn cut(&self, chain: &[Value]) -> Option<Vec<HashMap<Value, Range<usize>>>> {
        let shape = self.graph[*chain.last()?].ty.shape.room();
        let largest = chain.iter().map(|&value| 4 * self.graph[value].ty.most_elements() / shape[IMAGES]).max()?;
        let height = shape[ROWS].div_ceil(largest.div_ceil(self.band_size));
        let unrolled = self.graph[*chain.last()?].ty.shape[IMAGES].fixed().unwrap_or(1);
        if unrolled * shape[ROWS].div_ceil(height) > MAX_BANDS {
            return None;
        }
        let band = |first: usize| self.rows(chain, first..shape[ROWS].min(first + height));
        let bands: Vec<_> = (0..shape[ROWS]).step_by(height).map(band).collect::<Option<_>>()?;
        let repeated = chain.iter().map(|value| {
            let node = &self.graph[*value];
            let computed = bands.iter().map(|rows| rows[value].len()).sum::<usize>();
            let row = node.ty.most_elements() / shape[IMAGES] / node.ty.shape[ROWS].room();
            computed.saturating_sub(node.ty.shape[ROWS].room()) * row * operations(self.graph, node)
        });
        (repeated.sum::<usize>() <= OPERATIONS_PER_BYTE * largest).then_some(bands)
    }

    /// The rows of each node that some rows of the last one are computed from, unless they lie wholly in padding.
    fn rows(&self, chain: &[Value], last: Range<usize>) -> Option<HashMap<Value, Range<usize>>> {
        let mut rows = HashMap::from([(*chain.last()?, last)]);
        let mut needed = HashMap::new();
        for value in chain.iter().rev() {
            let node = &self.graph[*value];
            let own = rows.remove(value)?;
            let (source, _) = self.source(node, &own);
            if source.is_empty() {
                return None;
            }
            rows.extend(node.inputs.iter().map(|&input| (input, source.clone())));
            needed.insert(*value, own);
        }
        Some(needed)
    }

    /// The rows of its operands from which a node computes `rows`, and the padding around them.
    fn source(&self, node: &Node, rows: &Range<usize>) -> (Range<usize>, [usize; 2]) {
        let Some(axis) = window(node).map(|window| window[0]) else { return (rows.clone(), [0, 0]) };
        let top = axis.padding[0];
        let bottom = axis.padding[0] + self.graph[node.inputs[0]].ty.shape[ROWS].room();
        let start = rows.start * axis.stride;
        let end = (rows.end - 1) * axis.stride + axis.span();
        let [first, last] = [start, end].map(|row| row.clamp(top, bottom) - top);
        (first..last, [top.saturating_sub(start), end.saturating_sub(bottom)])
    }

    fn band(
        &self,
        rewrite: &Rewrite,
        chain: &[Value],
        image: &Size,
        rows: &HashMap<Value, Range<usize>>,
    ) -> Result<Value> {
        let b = rewrite.builder;
        let mut made = HashMap::new();
        for value in chain {
            let node = &self.graph[*value];
            let (source, padding) = self.source(node, &rows[value]);
            b.set_origin(node.origin.clone());
            let operand = |(position, input): (usize, &Value)| match made.get(input) {
                Some(&band) => Ok(band),
                None if position > 0 && window(node).is_some() => Ok(rewrite.copy_of(*input)),
                None => {
                    b.slice(b.slice(rewrite.copy_of(*input), IMAGES, image.clone()..image + 1)?, ROWS, source.clone())
                }
            };
            let operands = node.inputs.iter().enumerate().map(operand).collect::<Result<Vec<_>>>()?;
            let mut op = node.op.clone();
            if let Op::Conv { window, .. } | Op::Pool { window, .. } = &mut op {
                window[0].padding = padding;
            }
            made.insert(*value, b.apply(op, &operands)?);
        }
        Ok(made[&rewrite.value])
    }
}

fn window(node: &Node) -> Option<&[WindowAxis]> {
    if let Op::Conv { window, .. } | Op::Pool { window, .. } = &node.op { Some(window) } else { None }
}

/// The multiply-adds for an element of a node.
fn operations(graph: &Graph, node: &Node) -> usize {
    match &node.op {
        Op::Conv { .. } => graph[node.inputs[1]].ty.shape.room()[1..].iter().product(),
        Op::Pool { window, .. } => window.iter().map(|axis| axis.size).product(),
        _ => 1,
    }
}

/// For each node, whether it is a light window kernel or could be part of the epilogue of one.
fn members(graph: &Graph, machine: &Machine) -> Vec<bool> {
    let is_constant = graph.constant_nodes();
    // Each band reads all the weights, and would leave Winograd's patches part empty.
    let is_light = |filter: Value, rows: usize| {
        let ty = &graph[filter].ty;
        is_constant[filter.index()]
            && ty.most_bytes() <= machine.cache_size / 8
            && (rows == 1 || ty.shape[1].room() < 16)
    };
    let mut is_member = Vec::new();
    let mut hosts = Vec::<Option<usize>>::new();
    for (value, node) in graph.nodes() {
        let host = match node.op {
            Op::Map(_) => node.inputs.iter().filter_map(|input| hosts[input.index()]).max(),
            _ => node.op.takes_epilogue().then_some(value.index()),
        };
        let is_of_images = || {
            let is_float = node.ty.element == ElementType::F32 && graph.as_widened(node.inputs[0]).is_none();
            is_float
                && node.ty.rank() == 4
                && !node.ty.is_empty()
                && [value, node.inputs[0]].iter().all(|&x| !graph[x].ty.shape[1..].iter().any(Size::is_open))
        };
        is_member.push(match &node.op {
            Op::Map(_) => host.is_some_and(|host| is_member[host]),
            Op::Pool { .. } => is_of_images(),
            Op::Conv { window, .. } => is_of_images() && is_light(node.inputs[1], window[0].size),
            _ => false,
        });
        hosts.push(host);
    }
    is_member
}
