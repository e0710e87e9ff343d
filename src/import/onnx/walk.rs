//! The walk over a graph.
//!
//! A node that cannot be imported fails only what reads it, because its one reader may be a branch that is never taken.

use super::importer::Importer;
use super::proto::{GraphProto, NodeProto};
use super::scope::{Binding, Scope};
use super::training::{Carrier, Phase, initializer, parameter_inputs};
use super::{operators, order};
use crate::graph::{Op, Result, bail, ensure};
use crate::import::error::About;

/// The most nodes that are imported for one function, counting a loop's body each time that it is read.
const MAX_NODES: usize = 250_000;

impl Importer<'_> {
    /// The outputs of `graph`, whose inputs `scope` has bound.
    pub fn graph(&self, graph: &GraphProto, scope: &Scope) -> Result<Vec<Binding>> {
        self.nodes.set(self.nodes.get() + graph.node.len().max(1));
        ensure!(
            self.nodes.get() <= MAX_NODES,
            Limit,
            "with its loops unrolled, the model passes the limit of {MAX_NODES} nodes"
        );
        self.builder.budget.spend_on_node(graph.footprint() / 32)?;
        for node in order::needed_nodes(graph)? {
            let inputs = node.input.iter().try_for_each(|name| scope.check(name));
            let carrier = Carrier::new(self.phase, node);
            let before = carrier.values();
            if let Err(error) =
                inputs.and_then(|()| self.builder.attempt(|| self.node(node, scope)).about(|| node.place()))
            {
                if self.builder.budget.check().is_err() {
                    return Err(error);
                }
                carrier.restore(&before);
                node.output.iter().filter(|name| !name.is_empty()).for_each(|name| scope.fail(name, error.clone()));
            }
        }
        graph.output.iter().map(|output| self.resolve(&output.name, scope)).collect()
    }

    /// The outputs of `graph` for these inputs, in a scope of its own inside `outer`.
    pub fn subgraph(&self, graph: &GraphProto, outer: &Scope, inputs: Vec<Binding>) -> Result<Vec<Binding>> {
        let scope = Scope::new(graph, Some(outer))?;
        let given = inputs.len();
        // Until version 4 of the format, initializers were listed as further inputs.
        let further = graph.input.get(given..);
        let fits = further
            .is_some_and(|rest| rest.iter().all(|input| graph.initializer_names().any(|name| name == input.name)));
        ensure!(fits, "its subgraph takes {} inputs, but is given {given}", graph.input.len());
        for (input, binding) in graph.input.iter().zip(inputs) {
            scope.replace(&input.name, binding);
        }
        let origin = self.builder.origin();
        let results = self.graph(graph, &scope);
        self.builder.set_origin(origin);
        results
    }

    fn node(&self, proto: &NodeProto, scope: &Scope) -> Result<()> {
        self.builder.set_layer(proto.label());
        if let Some((body, opsets)) = self.model.functions.callee(proto) {
            let inputs = proto.input.iter().filter(|name| !name.is_empty()).map(|name| self.resolve(name, scope));
            let results = self.subgraph(body, &Scope::of_function(opsets), inputs.collect::<Result<_>>()?)?;
            let names = proto.output.iter().filter(|name| !name.is_empty());
            return names.zip(results).try_for_each(|(name, result)| scope.define(name, result));
        }
        let results = operators::apply(self, proto, scope)?;
        let entries = |result: &Binding| if let Binding::Sequence(elements) = result { elements.len() } else { 1 };
        self.builder.budget.spend_on_node(results.iter().map(entries).sum())?;
        if let Phase::Inference(findings) = self.phase {
            let values = parameter_inputs(proto).filter_map(|name| self.resolve(name, scope).ok()?.tensor().ok());
            let stored = |value| initializer(self.builder, value, |op| matches!(op, Op::View(_) | Op::Reshape(_)));
            findings.parameters.borrow_mut().extend(values.filter_map(stored).map(|(name, _)| name));
        }
        for (index, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let Some(result) = results.get(index) else {
                bail!(UnsupportedForm, "its output {index}, {name:?}, is not supported")
            };
            let settled = match *result {
                Binding::Tensor(value) => self.sizes.borrow_mut().settle(self.builder, value)?.into(),
                _ => result.clone(),
            };
            scope.define(name, settled)?;
        }
        Ok(())
    }
}
