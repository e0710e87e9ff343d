//! Signatures: the subgraphs that a file offers by name, each with names of its own for its inputs and outputs.

use std::collections::HashSet;

use super::schema::Subgraph;
use super::table::{Reader, Table};
use crate::graph::{Result, bail, ensure};

pub(super) struct Signature {
    pub name: String,
    pub subgraph: usize,
    /// The name and the position of each tensor.
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
}

impl Signature {
    pub fn read_all(file: &[u8]) -> Result<Vec<Self>> {
        let tensor = |table: Table| Ok((table.text(0)?, table.number(1, 0u32)? as usize));
        Reader::new(file).root()?.tables(7, |table| {
            Ok(Self {
                name: table.text(2)?,
                subgraph: table.number(4, 0u32)? as usize,
                inputs: table.tables(0, tensor)?,
                outputs: table.tables(1, tensor)?,
            })
        })
    }

    /// Gives its subgraph its own inputs and outputs, in its own order.
    pub fn set_interface(&self, subgraphs: &mut [Subgraph]) -> Result<()> {
        let Some(graph) = subgraphs.get_mut(self.subgraph) else {
            bail!("the model has no subgraph {}", self.subgraph)
        };
        let count = graph.tensors.len();
        let positions = |tensors: &[(String, usize)]| {
            let position = |(name, index): &(String, usize)| {
                ensure!(*index < count, "{name:?} refers to tensor {index} of {count}");
                Ok(*index)
            };
            tensors.iter().map(position).collect::<Result<Vec<_>>>()
        };
        graph.inputs = positions(&self.inputs)?;
        graph.outputs = positions(&self.outputs)?;
        let distinct: HashSet<_> = graph.inputs.iter().collect();
        ensure!(distinct.len() == graph.inputs.len(), "two of its inputs are one tensor");
        Ok(())
    }
}
