//! The order in which to import a graph's nodes. The format demands a sorted list, but real exporters break that.

use std::collections::{HashMap, HashSet};

use super::proto::{GraphProto, NodeProto};
use crate::graph::{Result, bail};

/// The nodes that the outputs need, each after those that it reads, and otherwise in the file's order.
pub(super) fn needed_nodes(graph: &GraphProto) -> Result<Vec<&NodeProto>> {
    nodes_needed_by(graph, &|_| true)
}

/// Says whether a subgraph can run.
pub(super) type Runs<'a> = &'a dyn Fn(&GraphProto) -> bool;

/// The [`needed_nodes`], without those that are only read by subgraphs that cannot run.
pub(super) fn nodes_needed_by<'a>(graph: &'a GraphProto, runs: Runs) -> Result<Vec<&'a NodeProto>> {
    let mut producers = HashMap::new();
    for (index, node) in graph.node.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if let Some(other) = producers.insert(name.as_str(), index) {
                bail!("the nodes {:?} and {:?} both give {name:?}", graph.node[other].label(), node.label());
            }
        }
    }
    let producer = |name: &str| producers.get(name).copied();
    let sources: Vec<Vec<usize>> =
        graph.node.iter().map(|node| reads(node, runs).into_iter().filter_map(producer).collect()).collect();
    let sort = |roots: Vec<usize>| match postorder(sources.len(), |node| &sources[node], &roots) {
        Ok(order) => Ok(order),
        Err(cycle) => {
            let names: Vec<String> = cycle.iter().map(|&index| format!("{:?}", graph.node[index].label())).collect();
            bail!("the graph has a cycle: the node {} reads {}", names.join(" reads "), names[0])
        }
    };
    let mut needed = sort(graph.output.iter().filter_map(|output| producer(&output.name)).collect())?;
    needed.sort_unstable();
    Ok(sort(needed)?.into_iter().map(|index| &graph.node[index]).collect())
}

/// What `roots` reach of `count` nodes, each after its sources, or else a cycle. Models are too deep for recursion.
pub(super) fn postorder<'a>(
    count: usize,
    sources: impl Fn(usize) -> &'a [usize],
    roots: &'a [usize],
) -> Result<Vec<usize>, Vec<usize>> {
    #[derive(Clone, Copy)]
    enum Mark {
        New,
        OnPath { depth: usize },
        Done,
    }
    let mut marks = vec![Mark::New; count];
    let mut order = Vec::new();
    // `pending` holds the roots that are left, and then for each node of `path` the sources that are left.
    let mut path = Vec::new();
    let mut pending = vec![roots.iter()];
    while let Some(left) = pending.last_mut() {
        match left.next().map(|&node| (node, marks[node])) {
            Some((node, Mark::New)) => {
                marks[node] = Mark::OnPath { depth: path.len() };
                path.push(node);
                pending.push(sources(node).iter());
            }
            Some((_, Mark::OnPath { depth })) => return Err(path.split_off(depth)),
            Some((_, Mark::Done)) => {}
            None => {
                pending.pop();
                order.extend(path.pop().inspect(|&node| marks[node] = Mark::Done));
            }
        }
    }
    Ok(order)
}

/// The names that `node` reads: its inputs, and what its subgraphs take from around them.
pub(super) fn reads<'a>(node: &'a NodeProto, runs: Runs) -> Vec<&'a str> {
    let captured = node.subgraphs().filter(|graph| runs(graph)).flat_map(|graph| captures(graph, runs));
    node.input.iter().map(String::as_str).chain(captured).collect()
}

/// The names that `graph` takes from around it.
pub(super) fn captures<'a>(graph: &'a GraphProto, runs: Runs) -> Vec<&'a str> {
    let local: HashSet<&str> = graph.local_names().collect();
    let outputs = graph.output.iter().map(|output| output.name.as_str());
    let used = graph.node.iter().flat_map(|node| reads(node, runs)).chain(outputs);
    used.filter(|name| !name.is_empty() && !local.contains(name)).collect()
}
