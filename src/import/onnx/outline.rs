//! The [outline](crate::import::outline) of a model.

use std::collections::BTreeMap;

use super::model::Model;
use super::operators;
use super::opsets::Opsets;
use super::order::{needed_nodes, reads};
use super::proto::{GraphProto, NodeProto, TensorTypeProto, TypeProto, ValueInfoProto, canonical_domain};
use crate::import::outline::{Operator, Step};
use crate::tensor::proto::element_type;

impl Model {
    pub fn steps(&self) -> Vec<Step> {
        let step = |node: &NodeProto| {
            let mut operators = Vec::new();
            self.add_operators(node, &self.opsets, &mut operators);
            let named = |name: &&str| !name.is_empty();
            Step {
                place: node.place(),
                reads: reads(node, &|_| true).into_iter().filter(named).map(str::to_owned).collect(),
                writes: node.output.iter().map(String::as_str).filter(named).map(str::to_owned).collect(),
                measures: matches!(&*node.op_type, "Shape" | "Size"),
                is_supported: operators.iter().all(|operator| operator.lack.is_none()),
                operators,
            }
        };
        nodes(&self.graph).into_iter().map(step).collect()
    }

    /// A call counts as the nodes of its function.
    fn add_operators(&self, node: &NodeProto, opsets: &Opsets, all: &mut Vec<Operator>) {
        if let Some((body, opsets)) = self.functions.callee(node) {
            return nodes(body).into_iter().for_each(|inner| self.add_operators(inner, opsets, all));
        }
        let name = match canonical_domain(&node.domain) {
            "" => node.op_type.clone(),
            domain => format!("{domain}.{}", node.op_type),
        };
        all.push(Operator { name, lack: operators::find(node, opsets).err().map(|lack| lack.description) });
        node.subgraphs().flat_map(nodes).for_each(|inner| self.add_operators(inner, opsets, all));
    }

    pub fn foreign_types(&self) -> BTreeMap<String, String> {
        let foreign = |info: &ValueInfoProto| Some((info.name.clone(), foreign_type(info.ty.as_ref()?)?));
        self.graph.input.iter().chain(&self.graph.output).filter_map(foreign).collect()
    }
}

/// Those that are needed, or all if the graph is too broken to tell.
fn nodes(graph: &GraphProto) -> Vec<&NodeProto> {
    needed_nodes(graph).unwrap_or_else(|_| graph.node.iter().collect())
}

fn foreign_type(ty: &TypeProto) -> Option<String> {
    let Some(tensor) = &ty.tensor_type else {
        let kinds = [(&ty.sequence, "sequence"), (&ty.map, "map"), (&ty.sparse, "sparse"), (&ty.optional, "optional")];
        return kinds.into_iter().find(|(field, _)| field.is_some()).map(|(_, kind)| kind.to_owned());
    };
    match tensor.elem_type {
        code if code == 0 || element_type(code.into()).is_ok() => None,
        TensorTypeProto::STRING => Some("string".to_owned()),
        14 => Some("complex64".to_owned()),
        15 => Some("complex128".to_owned()),
        code => Some(format!("type {code}")),
    }
}
