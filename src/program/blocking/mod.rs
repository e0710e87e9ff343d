//! Cache blocking between kernels. Work that would pass over more memory than the cache holds is cut into pieces,
//! and so is work that threads could not share.
//!
//! This is a graph pass: a slice is a view and a concatenation is placement, so the pieces need no kernels of their own.

mod bands;
mod depth;
mod totals;

use bands::Bands;

use super::LowerOptions;
use crate::graph::{Graph, Op, Result, rewrite};
use crate::target::Machine;

/// A cut in depth changes the weights, so it is made for the `best` level of the image, whose weights all levels share.
pub(crate) fn block(graph: &Graph, machine: &Machine, best: LowerOptions) -> Result<Graph> {
    let bands = Bands::find(graph, machine);
    rewrite(graph, &|node| match bands.rule(node)? {
        None if matches!(node.node.op, Op::Reduce { .. }) => totals::rule(node),
        None => depth::rule(node, best),
        banded => Ok(banded),
    })
}
