//! The versions of operators.

use std::collections::HashMap;

use super::proto::{OperatorSetId, canonical_domain};
use crate::graph::{GraphError, Result};

/// The newest version of the default domain whose changes the functions follow.
pub(super) const NEWEST_OPSET: i64 = 29;

/// The version of each domain that a model uses.
pub(super) struct Opsets(HashMap<String, i64>);

impl Opsets {
    pub fn new(imports: &[OperatorSetId]) -> Self {
        Self(imports.iter().map(|id| (canonical_domain(&id.domain).to_owned(), id.version)).collect())
    }

    pub fn of(&self, domain: &str) -> Option<i64> {
        self.0.get(domain).copied()
    }

    /// Refuses an opset in which operators may have changed their meaning.
    pub fn check(&self) -> Result<()> {
        let opset = self.of("").unwrap_or(0);
        if opset <= NEWEST_OPSET { Ok(()) } else { Err(GraphError::NewerOpset { opset, newest: NEWEST_OPSET }) }
    }
}
