//! Evaluation while a graph is being built, for the values that decide shapes.

use std::collections::HashMap;

use super::{Result, evaluate};
use crate::graph::{Builder, Op, Value, ensure};
use crate::tensor::Tensor;

/// The steps that an import may take on constants, and how many more for each element that the model itself holds.
/// Shapes, axes and scales need far fewer.
const MAX_STEPS: usize = 1 << 25;
const STEPS_PER_ELEMENT: usize = 8;

/// Computes values of one builder on demand, and remembers them. The graph is left as it is, so it keeps the names
/// of the model's weights.
#[derive(Debug, Default)]
pub(crate) struct Folder {
    known: HashMap<Value, Tensor>,
    spent: usize,
    earned: usize,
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
            match node.op {
                Op::Constant(_) => self.earned += STEPS_PER_ELEMENT * node.ty.len(),
                _ => self.spent = self.spent.saturating_add(graph.work(needed)),
            }
            let is_affordable = self.spent <= MAX_STEPS + self.earned;
            ensure!(
                is_affordable,
                "{} is too large to compute during import: the limit is {MAX_STEPS} steps in all",
                node.ty
            );
            let operands: Vec<Tensor> = node.inputs.iter().map(|input| self.known[input].clone()).collect();
            self.known.insert(needed, evaluate(&node.op, &node.ty, &operands)?);
        }
        Ok(Some(self.known[&value].clone()))
    }
}
