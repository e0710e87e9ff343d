//! The memory and the work that a graph takes as it stands, before any fusion or planning.

use std::sync::Arc;

use super::{Graph, Op, Value};

impl Op {
    /// The graphs inside it.
    pub fn regions(&self) -> Vec<&Arc<Graph>> {
        match self {
            Self::If { then, otherwise } => vec![then, otherwise],
            Self::Loop(repeat) => vec![&repeat.body],
            _ => Vec::new(),
        }
    }
}

impl Graph {
    /// The bytes of its constants, those of its regions included.
    pub fn constant_bytes(&self) -> usize {
        let bytes = |op: &Op| match op {
            Op::Constant(literal) => literal.tensor.ty().byte_size(),
            _ => op.regions().iter().map(|region| region.constant_bytes()).sum(),
        };
        self.nodes().map(|(_, node)| bytes(&node.op)).sum()
    }

    /// The most bytes of computed values that are needed at once, if every node is stored in its turn.
    pub fn peak_live_bytes(&self) -> usize {
        let size = |node: &super::Node| if node.inputs.is_empty() { 0 } else { node.ty.byte_size() };
        let (mut uses_left, mut live, mut peak) = (self.use_counts(), 0, 0);
        for (_, node) in self.nodes() {
            live += size(node);
            let inside = node.op.regions().iter().map(|region| region.peak_live_bytes()).max();
            peak = peak.max(live + inside.unwrap_or(0));
            for &input in &node.inputs {
                uses_left[input.index()] -= 1;
                live -= if uses_left[input.index()] == 0 { size(&self[input]) } else { 0 };
            }
        }
        peak
    }

    /// About how many steps the interpreter takes for a node, which has to spell out its operands.
    pub fn work(&self, value: Value) -> usize {
        let node = &self[value];
        let operand = |position: usize| &self[node.inputs[position]].ty;
        let terms = match &node.op {
            Op::Dot => operand(0).shape[operand(0).rank() - 1],
            Op::Attention(_) => operand(1).len(),
            Op::Conv { .. } => operand(1).shape[1..].iter().copied().fold(1, usize::saturating_mul),
            Op::Pool { window, .. } => window.iter().map(|axis| axis.size).fold(1, usize::saturating_mul),
            _ => 1,
        };
        (0..node.inputs.len())
            .map(|position| operand(position).len())
            .fold(node.ty.len().saturating_mul(terms), usize::max)
    }
}
