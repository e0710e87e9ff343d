//! A parsed file.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;

use super::functions::Functions;
use super::opsets::Opsets;
use super::proto::{FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetId};
use super::tensors::TensorReader;
use super::{census, external};
use crate::graph::Result;

/// Its weights still point into the file's bytes.
pub(in crate::import) struct Model {
    pub(super) bytes: Bytes,
    /// As the file has them, before functions are inlined.
    pub(super) node_count: usize,
    pub(super) graph: GraphProto,
    pub(super) opsets: Opsets,
    pub(super) functions: Functions,
    /// Whether the calls in `graph` could be given their bodies. The interface can be read even if not.
    pub(super) expanded: Result<()>,
    pub(super) tensors: TensorReader,
}

/// Why a file gives no model.
pub(in crate::import) enum Unreadable {
    /// What it is instead.
    Found(String),
    /// It can be decoded, but lacks this part.
    Lacks(&'static str),
}

impl Model {
    /// Parses a file whose external data is in `folder`.
    pub fn parse(bytes: Bytes, folder: Option<&Path>) -> Result<Self, Unreadable> {
        census::check(&bytes).map_err(Unreadable::Found)?;
        // Every writer puts the format's version first, and this is the key of that field.
        let starts_well = bytes.first() == Some(&0x08);
        let fault = match ModelProto::decode(bytes.clone()) {
            Err(error) => Unreadable::Found(format!(
                "cut short or corrupt, if it is an ONNX model: download or export it again ({error})"
            )),
            Ok(ModelProto { graph: None, .. }) => Unreadable::Lacks("graph"),
            Ok(ModelProto { opset_import, .. }) if opset_import.is_empty() => Unreadable::Lacks("opset"),
            Ok(ModelProto { graph: Some(graph), opset_import, functions, .. }) => {
                return Ok(Self::new(bytes, graph, &opset_import, functions, TensorReader::new(folder), |_| true));
            }
        };
        Err(if starts_well { fault } else { Unreadable::Found("not an ONNX model".to_owned()) })
    }

    /// Inlines the functions of those nodes of `graph` that are needed.
    pub(super) fn new(
        bytes: Bytes,
        mut graph: GraphProto,
        opsets: &[OperatorSetId],
        functions: Vec<FunctionProto>,
        tensors: TensorReader,
        is_needed: impl Fn(&NodeProto) -> bool,
    ) -> Self {
        let functions = Functions::new(functions, opsets);
        let node_count = graph.node_count() + functions.node_count();
        let expanded = functions.expand(graph.node.iter_mut().filter(|node| is_needed(node)));
        Self { bytes, node_count, graph, opsets: Opsets::new(opsets), functions, expanded, tensors }
    }

    pub fn external_files(&self) -> Vec<PathBuf> {
        external::locations(&self.graph).into_iter().filter_map(|location| self.tensors.path(location)).collect()
    }
}
