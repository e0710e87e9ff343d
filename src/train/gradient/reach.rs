//! Finds the values that a result depends on, but only through operations that have no gradient.

use crate::graph::{Graph, Node, Op, ScalarOp};

/// How a value reaches a result.
#[derive(Clone, Copy)]
pub(in crate::train) enum Reach<'a> {
    Never,
    /// Every way passes a node without a gradient, such as this one.
    Blocked(&'a Node),
    Smooth,
}

impl Reach<'_> {
    /// Notes one more way. Returns whether it is better than those before.
    fn join(&mut self, other: Self) -> bool {
        let is_better =
            matches!((*self, other), (Self::Never, Self::Blocked(_)) | (Self::Never | Self::Blocked(_), Self::Smooth));
        if is_better {
            *self = other;
        }
        is_better
    }
}

/// How each parameter of `graph` reaches something, from how its first `results` do.
pub(in crate::train) fn reach<'a>(graph: &'a Graph, results: &[Reach<'a>]) -> Vec<Reach<'a>> {
    // An `If` or a `Loop` has an entry for each of its results.
    let entries = |node: &Node| node.op.regions().first().map_or(1, |region| region.results.len().max(1));
    let mut ways: Vec<Vec<Reach>> = graph.nodes().map(|(_, node)| vec![Reach::Never; entries(node)]).collect();
    for (value, &way) in graph.results.iter().zip(results) {
        ways[value.index()][0].join(way);
    }
    for (value, node) in graph.nodes().rev() {
        let position = if let Op::Result(position) = node.op { position } else { 0 };
        for (input, way) in node.inputs.iter().zip(operands(node, &ways[value.index()])) {
            ways[input.index()][position].join(way);
        }
    }
    graph.parameters.iter().map(|parameter| ways[parameter.index()][0]).collect()
}

/// The same for the operands of one node. A condition holds no floats, so the node that makes it is what blocks.
fn operands<'a>(node: &'a Node, results: &[Reach<'a>]) -> Vec<Reach<'a>> {
    let mut best = Reach::Never;
    results.iter().for_each(|&way| _ = best.join(way));
    let is_step = matches!(node.op, Op::Map(ScalarOp::Floor | ScalarOp::Ceil | ScalarOp::Round | ScalarOp::Bitcast(_)));
    match &node.op {
        Op::If { then, otherwise } => {
            let mut ways = reach(then, results);
            ways.iter_mut().zip(reach(otherwise, results)).for_each(|(way, other)| _ = way.join(other));
            [vec![best], ways].concat()
        }
        Op::Loop(repeat) => {
            let mut ends = [&[best], &results[..repeat.body.results.len() - 1]].concat();
            loop {
                let mut starts = reach(&repeat.body, &ends);
                let carried = 1..1 + repeat.carried;
                if carried.clone().filter(|&position| ends[position].join(starts[position])).count() == 0 {
                    starts[..carried.end].copy_from_slice(&ends[..carried.end]);
                    return starts;
                }
            }
        }
        _ if matches!(best, Reach::Never) => Vec::new(),
        _ if is_step || !node.ty.element.is_float() => vec![Reach::Blocked(node); node.inputs.len()],
        _ => vec![best; node.inputs.len()],
    }
}
