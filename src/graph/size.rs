//! The memory that a graph takes as it stands, before any fusion or planning.

use std::sync::Arc;

use super::{Graph, Op};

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
}
