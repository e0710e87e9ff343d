//! Evaluation while a graph is being built, for the values that decide shapes.

use std::collections::HashMap;

use super::{Result, evaluate};
use crate::graph::{Builder, Op, Value, ensure};
use crate::tensor::Tensor;

/// The most bytes in a tensor that is computed during import. Shapes, axes and scales are far smaller.
const MAX_BYTES: usize = 256 << 20;

/// Computes values of one builder on demand, and remembers them. The graph is left as it is, so it keeps the names
/// of the model's weights.
#[derive(Debug, Default)]
pub(crate) struct Folder {
    known: HashMap<Value, Tensor>,
}

impl Folder {
    /// The data of `value`, or `None` if it depends on an input.
    pub fn fold(&mut self, builder: &Builder, value: Value) -> Result<Option<Tensor>> {
        if !builder.is_static(value) {
            return Ok(None);
        }
        let graph = builder.graph();
        for needed in graph.ancestors(&[value], |value| self.known.contains_key(&value)) {
            let node = &graph[needed];
            let is_small = matches!(node.op, Op::Constant(_)) || node.ty.byte_size() <= MAX_BYTES;
            ensure!(is_small, "{} is too large to compute during import: the limit is {MAX_BYTES} bytes", node.ty);
            let operands: Vec<Tensor> = node.inputs.iter().map(|input| self.known[input].clone()).collect();
            self.known.insert(needed, evaluate(&node.op, &node.ty, &operands)?);
        }
        Ok(Some(self.known[&value].clone()))
    }
}
