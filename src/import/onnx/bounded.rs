//! Carries a size that depends on the data through the nodes that follow it.

use super::importer::Importer;
use super::proto::NodeProto;
use super::scope::{Binding, Scope};
use crate::graph::Result;

/// The results of a node, any of whose inputs may be bounded.
pub(super) fn import(importer: &Importer, proto: &NodeProto, scope: &Scope) -> Result<Vec<Binding>> {
    importer.apply(proto, scope)
}
