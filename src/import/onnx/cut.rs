//! A model with other outputs. It keeps all its nodes and weights, which options may name, but only the needed ones are
//! ever looked at.

use std::collections::HashSet;

use prost::Message;

use super::model::Model;
use super::order::{needed_nodes, reads};
use super::proto::{GraphProto, ModelProto, NodeProto, ValueInfoProto};
use crate::graph::GraphError;
use crate::import::ImportError;
use crate::import::cut::no_such_tensor;

impl Model {
    /// The model that gives the tensors `names`.
    pub fn cut(&self, names: &[&str]) -> Result<Self, ImportError> {
        let known: HashSet<&str> = self.graph.local_names().filter(|name| !name.is_empty()).collect();
        if let Some(name) = names.iter().find(|name| !known.contains(*name)) {
            return Err(refusal(&self.graph, name));
        }
        // The nodes at hand have their functions inlined, or as many of them as came before one that failed.
        let proto = ModelProto::decode(self.bytes.clone()).map_err(|error| GraphError::Invalid(error.to_string()))?;
        let mut graph = GraphProto { node: proto.graph.unwrap_or_default().node, ..self.graph.clone() };
        let declared = |&name: &&str| {
            let stated = graph.output.iter().chain(&graph.input).find(|info| info.name == name);
            stated.cloned().unwrap_or_else(|| ValueInfoProto { name: name.to_owned(), ty: None })
        };
        graph.output = names.iter().map(declared).collect();
        let read = needed_nodes(&graph)?.into_iter().flat_map(|node| reads(node, &|_| true));
        let read: HashSet<String> =
            read.chain(names.iter().copied()).filter(|name| !name.is_empty()).map(Into::into).collect();
        graph.input.retain(|input| read.contains(&input.name));
        let is_needed = |node: &NodeProto| node.output.iter().any(|name| read.contains(name));
        Ok(Self::new(self.bytes.clone(), graph, &proto.opset_import, proto.functions, self.tensors.clone(), is_needed))
    }
}

/// Why `name`, which `graph` does not define, cannot be an output.
fn refusal(graph: &GraphProto, name: &str) -> ImportError {
    let is_given = |node: &NodeProto| !name.is_empty() && node.output.iter().any(|output| output == name);
    let holds = |node: &&NodeProto| node.subgraphs().flat_map(GraphProto::all_nodes).any(is_given);
    if let Some(node) = graph.node.iter().find(|node| node.label() == name) {
        ImportError::Options(format!("{name:?} is a node, and an output is a tensor: it gives {:?}", node.output))
    } else if let Some(node) = graph.node.iter().find(holds) {
        ImportError::Options(format!(
            "the tensor {name:?} cannot be an output, because it lies inside {}, which gives {:?}",
            node.place(),
            node.output
        ))
    } else {
        no_such_tensor(name, graph.local_names().collect::<Vec<_>>().into_iter())
    }
}
