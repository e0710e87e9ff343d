//! Cuts a function that is too large for any one device.
//!
//! In dependency order, each device takes as many layers as fit. Only a backend knows what a part needs, so each
//! candidate is compiled, and the weights alone bound the search.

use super::Wiring;
use super::cut::Cutter;
use crate::graph::{Function, Module, Op, Value};
use crate::runtime::{Deployment, DeviceId, Result};

type Placed = Vec<(Deployment, DeviceId)>;

/// The parts and their devices, unless the `rooms` of the devices are too small together.
pub(in crate::runtime) fn to_fit(
    module: &Module,
    function: &Function,
    rooms: &[(DeviceId, u64)],
    deploy: impl Fn(&Module, &Function) -> Result<Deployment>,
) -> Result<Option<(Wiring, Placed)>> {
    let mut cutter = Cutter::new(module, function);
    let (layer_of, layers) = layers(function, &cutter);
    let mut ends: Vec<usize> = Vec::new();
    let mut parts = Vec::new();
    let mut placed = Vec::new();
    for &(device, room) in rooms {
        let start = ends.last().copied().unwrap_or(0);
        // `fits` layers are known to fit, and `too_many` not to. All that are left are tried first.
        let mut fits = start;
        let mut too_many = layers + 1;
        let mut best = None;
        while fits + 1 < too_many {
            let end = if too_many > layers { layers } else { fits.midpoint(too_many) };
            let cuts = [&ends[..], &[end]].concat();
            let part_of: Vec<usize> = layer_of.iter().map(|&layer| cuts.partition_point(|&cut| cut <= layer)).collect();
            let part = cutter.part(&part_of, parts.len())?;
            // Folding can shrink weights, but not by so much that this would rule out a part that fits.
            let is_hopeless = part.graph.constant_bytes() as u64 / 4 > room;
            match (!is_hopeless).then(|| deploy(&cutter.module, &part)).transpose()? {
                Some(deployment) if deployment.memory <= room => (fits, best) = (end, Some((part, deployment))),
                _ => too_many = end,
            }
        }
        if let Some((part, deployment)) = best {
            ends.push(fits);
            parts.push(part);
            placed.push((deployment, device));
        }
    }
    if ends.last() != Some(&layers) {
        return Ok(None);
    }
    Ok(Some((cutter.finish(parts)?.wiring, placed)))
}

/// The layer of each node, and the number of layers. A layer is an anchor with the elementwise nodes after it, so that
/// no cut separates a kernel from its epilogue. All that lies between two tied nodes is in one layer too.
fn layers(function: &Function, cutter: &Cutter) -> (Vec<usize>, usize) {
    let graph = &function.graph;
    let mut is_fixed = cutter.is_constant.clone();
    for (parameter, &input) in graph.parameters.iter().zip(function.inputs()) {
        is_fixed[parameter.index()] = cutter.module.placeholder(input).is_static;
    }
    for (value, node) in graph.nodes().filter(|(_, node)| node.op.is_movement(node.inputs.len())) {
        is_fixed[value.index()] = node.inputs.iter().all(|input| is_fixed[input.index()]);
    }
    let is_weight =
        |&input: &Value| is_fixed[input.index()] && !graph.as_view(input).is_some_and(|(view, _)| view.is_broadcast());
    let mut layer_of: Vec<usize> = Vec::new();
    let mut count: usize = 0;
    let mut ties = cutter.ties.iter().peekable();
    // The last node that is tied to one before this.
    let mut reach = None;
    for (value, node) in graph.nodes() {
        while let Some(&(_, user)) = ties.next_if(|(source, _)| *source < value) {
            reach = reach.max(Some(user));
        }
        layer_of.push(if cutter.is_anchor(value) {
            let continues = match node.op {
                _ if Some(value) <= reach => true,
                Op::Map(_) => !node.inputs.iter().any(is_weight),
                Op::Result(_) | Op::Check(_) => true,
                _ => false,
            };
            count += usize::from(count == 0 || !continues);
            count - 1
        } else {
            node.inputs.iter().map(|input| layer_of[input.index()]).max().unwrap_or(0)
        });
    }
    (layer_of, count.max(1))
}
