//! After a failed import, lists every operator that the model needs and castnet lacks, so that a user learns of them
//! all at once. Which branches are needed only shows during the import, which leaves a record of them.

use std::collections::{BTreeMap, HashSet};

use super::job::Job;
use super::operators;
use super::order::{Runs, nodes_needed_by};
use super::proto::GraphProto;
use crate::import::ImportError;
use crate::import::error::Lack;

/// The error that lists the operators, unless none is sure to be needed. It includes those of each branch whose
/// condition the import did not reach.
pub(super) fn lacking_operators(job @ Job { graph, branches, .. }: &Job) -> Option<ImportError> {
    let entered = branches.entered.borrow();
    let skipped = branches.skipped.borrow();
    let mut conditional = HashSet::new();
    add_branches(graph, &mut conditional);
    let lacking_without = |doubtful: &HashSet<*const GraphProto>| {
        survey(job, &|graph| {
            entered.contains(&std::ptr::from_ref(graph)) || !doubtful.contains(&std::ptr::from_ref(graph))
        })
    };
    lacking_without(&conditional)?;
    lacking_without(&skipped).map(ImportError::unsupported)
}

fn add_branches(graph: &GraphProto, branches: &mut HashSet<*const GraphProto>) {
    for node in &graph.node {
        for subgraph in node.subgraphs() {
            branches.extend((node.op_type == "If").then_some(std::ptr::from_ref(subgraph)));
            add_branches(subgraph, branches);
        }
    }
}

/// The nodes of each operator that is lacking, if there are any and the graphs are sound.
fn survey<'a>(Job { model, graph, .. }: &'a Job, runs: Runs) -> Option<BTreeMap<Lack, Vec<&'a str>>> {
    let mut lacking: BTreeMap<Lack, Vec<&str>> = BTreeMap::new();
    let mut graphs = vec![(&**graph, &model.opsets)];
    while let Some((graph, opsets)) = graphs.pop() {
        for node in nodes_needed_by(graph, runs).ok()? {
            if let Some(callee) = model.functions.callee(node) {
                graphs.push(callee);
                continue;
            }
            graphs.extend(node.subgraphs().filter(|graph| runs(graph)).map(|graph| (graph, opsets)));
            if let Err(operator) = operators::find(node, opsets) {
                lacking.entry(operator).or_default().push(node.label());
            }
        }
    }
    (!lacking.is_empty()).then_some(lacking)
}
