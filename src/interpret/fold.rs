//! Evaluation while a graph is being built, for the values that decide shapes.

use std::collections::HashMap;

use super::{Result, evaluate};
use crate::graph::{Builder, Op, Resource, Value};
use crate::tensor::Tensor;

/// Computes values of one builder on demand, and remembers them. The graph is left as it is, so it keeps the names
/// of the model's weights.
#[derive(Debug, Default)]
pub(crate) struct Folder {
    known: HashMap<Value, Tensor>,
    /// Of those that it has computed.
    bytes: usize,
}

impl Folder {
    /// The data of `value`, or `None` if it depends on an input or an open size.
    pub fn fold(&mut self, builder: &Builder, value: Value) -> Result<Option<Tensor>> {
        if !builder.is_known(value) {
            return Ok(None);
        }
        let graph = builder.graph();
        for needed in graph.ancestors(&[value], |value| self.known.contains_key(&value)) {
            let node = &graph[needed];
            let bytes = self.bytes.saturating_add(graph.result_bytes(needed));
            let steps = if let Op::Constant(_) = node.op { 0 } else { graph.work(needed) };
            let room = builder.budget.require(Resource::Constants, bytes.saturating_add(graph.scratch_bytes(needed)));
            room.and_then(|()| builder.budget.spend(Resource::Computing, steps))
                .map_err(|error| error.within(format!("{} is too large to compute during import", node.ty)))?;
            self.bytes = bytes;
            let operands: Vec<Tensor> = node.inputs.iter().map(|input| self.known[input].clone()).collect();
            self.known.insert(needed, evaluate(&node.op, &node.ty.room(), &operands)?);
        }
        Ok(Some(self.known[&value].clone()))
    }
}
