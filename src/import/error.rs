//! How importers make errors.

use std::collections::BTreeMap;

use super::ImportError;
use crate::graph::{GraphError, Result};
use crate::tensor::proto::ProtoError;

/// Returns a [`GraphError`] with a formatted message. Operators fail with the builder's error type, so that they can
/// return its results as they are.
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::graph::GraphError::new(format!($($message)+)))
    };
}
pub(super) use bail;

/// Says what an error is about.
pub(super) trait About<T> {
    fn about(self, subject: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: std::fmt::Display> About<T> for Result<T, E> {
    fn about(self, subject: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|error| GraphError::new(format!("{}: {error}", subject())))
    }
}

/// The error for an operator's input that is not known at compile time, because it depends on the model's `inputs`.
pub(super) fn not_constant(name: &str, inputs: &[&str]) -> GraphError {
    let flags: Vec<String> = inputs.iter().map(|name| format!("--const {}=FILE", name.escape_debug())).collect();
    let cause = match inputs {
        [] => "comes from a branch or a loop".to_owned(),
        _ => format!("depends on the data of a run-time input: fix that with {}", flags.join(" ")),
    };
    GraphError::new(format!("its input {name:?} must be known at compile time, but {cause}"))
}

impl ImportError {
    /// The error for operators that castnet lacks, each with the names of its nodes.
    pub(super) fn unsupported(lacking: BTreeMap<String, Vec<&str>>) -> Self {
        let describe = |(operator, nodes): (String, Vec<&str>)| match nodes[..] {
            [only] => format!("{operator}: 1 node, {only:?}"),
            _ => format!("{operator}: {} nodes, such as {:?}", nodes.len(), nodes[0]),
        };
        Self::UnsupportedOperators(lacking.into_iter().map(describe).collect())
    }
}

impl From<ProtoError> for GraphError {
    fn from(error: ProtoError) -> Self {
        Self::new(error.to_string())
    }
}
