//! The memory and the work that a graph takes as it stands, before any fusion or planning.

use std::sync::Arc;

use super::{Graph, Op, Value};
use crate::size::Size;
use crate::tensor::Scalar;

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

    /// Its nodes, and those of its regions.
    pub fn operations(&self) -> usize {
        let inside = self.nodes().flat_map(|(_, node)| node.op.regions()).map(|region| region.operations());
        self.len() + inside.sum::<usize>()
    }

    /// The most bytes of computed values that are needed at once, if every node is stored in its turn.
    pub fn peak_live_bytes(&self) -> usize {
        let size = |node: &super::Node| if node.inputs.is_empty() { 0 } else { node.ty.most_bytes() };
        let mut uses_left = self.use_counts();
        let mut live = 0;
        let mut peak = 0;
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
            Op::Dot => operand(0).shape[operand(0).rank() - 1].room(),
            Op::Attention(_) => operand(1).most_elements(),
            Op::Conv { .. } => operand(1).shape[1..].iter().map(Size::room).fold(1, usize::saturating_mul),
            Op::Pool { window, .. } => window.iter().map(|axis| axis.size).fold(1, usize::saturating_mul),
            _ => 1,
        };
        (0..node.inputs.len())
            .map(|position| operand(position).most_elements())
            .fold(node.ty.most_elements().saturating_mul(terms), usize::max)
    }

    /// The [work](Self::work) of all its nodes, if every loop runs to its limit.
    pub fn total_work(&self) -> usize {
        /// What the interpreter takes for a node, however small.
        const OVERHEAD: usize = 16;
        let work = |(value, node): (Value, &super::Node)| {
            let passes = if let Op::Loop(repeat) = &node.op { repeat.limit.room() } else { 1 };
            let inside = node.op.regions().iter().map(|region| region.total_work()).max().unwrap_or(0);
            inside.saturating_mul(passes).saturating_add(self.work(value)).saturating_add(OVERHEAD)
        };
        self.nodes().map(work).fold(0, usize::saturating_add)
    }

    /// The bytes that the interpreter allocates for the result of a node.
    pub fn result_bytes(&self, value: Value) -> usize {
        match self[value].op {
            Op::Constant(_) | Op::Reshape(_) | Op::Check(_) => 0,
            _ => self[value].ty.most_bytes(),
        }
    }

    /// About how many more it needs meanwhile, for operands that it spells out and for totals.
    pub fn scratch_bytes(&self, value: Value) -> usize {
        let node = &self[value];
        let own = match node.op {
            Op::Unview { .. } | Op::Reduce { .. } | Op::Scatter(Some(_)) | Op::Cumulate { .. } | Op::Sort { .. } => {
                node.ty.most_elements().saturating_mul(size_of::<Scalar>() + size_of::<usize>())
            }
            Op::Conv { .. } | Op::Pool { .. } | Op::Softmax { .. } | Op::Normalize { .. } | Op::Attention(_) => {
                self.work(value).saturating_mul(4 * node.ty.element.size())
            }
            Op::Dequantize(_) => node.ty.most_bytes().saturating_mul(4),
            _ => 0,
        };
        node.inputs.iter().map(|&input| self.result_bytes(input)).fold(own, usize::saturating_add)
    }
}
