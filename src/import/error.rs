//! How importers make errors.

use std::collections::BTreeMap;

use super::ImportError;
use crate::graph::{GraphError, Result};
use crate::tensor::proto::ProtoError;

/// Says what an error is about.
pub(super) trait About<T> {
    fn about(self, subject: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Into<GraphError>> About<T> for Result<T, E> {
    fn about(self, subject: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|error| error.into().within(subject()))
    }
}

/// An operator that castnet lacks.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lack {
    pub description: String,
    /// Whether castnet has it at a later opset.
    pub is_outdated: bool,
}

impl From<String> for Lack {
    fn from(description: String) -> Self {
        Self { description, is_outdated: false }
    }
}

impl ImportError {
    /// The error for operators that castnet lacks, each with the names of its nodes.
    pub(super) fn unsupported(lacking: BTreeMap<Lack, Vec<&str>>) -> Self {
        let describe = |(Lack { description, .. }, nodes): (&Lack, &Vec<&str>)| match nodes[..] {
            [only] => format!("{description}: 1 node, {only:?}"),
            _ => format!("{description}: {} nodes, such as {:?}", nodes.len(), nodes[0]),
        };
        let list = lacking.iter().map(describe).collect();
        if lacking.keys().all(|lack| lack.is_outdated) {
            Self::OutdatedOperators(list)
        } else {
            Self::UnsupportedOperators(list)
        }
    }
}

impl From<ProtoError> for GraphError {
    fn from(error: ProtoError) -> Self {
        match error {
            ProtoError::Element(_) => Self::UnsupportedType(error.to_string()),
            ProtoError::Tensor(error) => error.into(),
            _ => Self::Invalid(error.to_string()),
        }
    }
}
