//! Model-local functions.
//!
//! Before anything is imported, each call gets its own copy of the function's body, as its only attribute. In the
//! copy, references to attributes have their values, the inputs that the call leaves out are left out of the nodes,
//! and each node's name starts with that of the call. Its inputs and outputs are those that the call names.

use std::collections::{HashMap, HashSet};

use super::opsets::Opsets;
use super::order::captures;
use super::proto::{
    AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetId, ValueInfoProto, canonical_domain,
};
use crate::graph::{Result, bail, ensure};
use crate::import::error::About;

/// How deep calls and subgraphs may nest.
const MAX_DEPTH: usize = 64;
/// The most nodes in all copies of bodies together.
const MAX_NODES: usize = 250_000;
/// The most bytes of memory that they take.
const MAX_BYTES: usize = 256 << 20;

/// The definitions, by domain, name and overload.
pub(super) struct Functions(HashMap<[String; 3], Function>);

struct Function {
    proto: FunctionProto,
    opsets: Opsets,
}

fn key(domain: &str, name: &str, overload: &str) -> [String; 3] {
    [canonical_domain(domain), name, overload].map(str::to_owned)
}

impl Functions {
    /// A function uses the model's version of each domain that it does not import itself.
    pub fn new(protos: Vec<FunctionProto>, model_opsets: &[OperatorSetId]) -> Self {
        let entry = |proto: FunctionProto| {
            let opsets = Opsets::new(&[model_opsets, &proto.opset_import].concat());
            (key(&proto.domain, &proto.name, &proto.overload), Function { proto, opsets })
        };
        Self(protos.into_iter().map(entry).collect())
    }

    /// The nodes of all the definitions.
    pub fn node_count(&self) -> usize {
        self.0.values().flat_map(|function| &function.proto.node).map(NodeProto::node_count).sum()
    }

    /// Gives every call among `nodes`, or inside them, its body.
    pub fn expand<'a>(&self, nodes: impl IntoIterator<Item = &'a mut NodeProto>) -> Result<()> {
        Expansion { functions: self, active: Vec::new(), nodes: 0, bytes: 0 }.calls(nodes, 0)
    }

    /// The body of `node` and the opsets that hold in it, if it is an [expanded](Self::expand) call.
    pub fn callee<'a>(&'a self, node: &'a NodeProto) -> Option<(&'a GraphProto, &'a Opsets)> {
        Some((node.subgraphs().next()?, &self.find(node)?.opsets))
    }

    fn find(&self, node: &NodeProto) -> Option<&Function> {
        self.0.get(&key(&node.domain, &node.op_type, &node.overload))
    }
}

struct Expansion<'a> {
    functions: &'a Functions,
    /// The functions whose bodies are being expanded.
    active: Vec<&'a Function>,
    nodes: usize,
    bytes: usize,
}

impl<'a> Expansion<'a> {
    fn calls<'n>(&mut self, nodes: impl IntoIterator<Item = &'n mut NodeProto>, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, Limit, "functions and subgraphs nest deeper than the limit of {MAX_DEPTH}");
        for node in nodes {
            match self.functions.find(node) {
                Some(function) => self.call(node, function, depth)?,
                None => {
                    for subgraph in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_deref_mut()) {
                        self.calls(&mut subgraph.node, depth + 1)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn call(&mut self, call: &mut NodeProto, function: &'a Function, depth: usize) -> Result<()> {
        let name = &function.proto.name;
        let is_recursive = self.active.iter().any(|&active| std::ptr::eq(active, function));
        ensure!(
            !is_recursive,
            UnsupportedForm,
            "the function {name:?} calls itself at node {:?}: recursion is not supported",
            call.label()
        );
        let mut body =
            self.body(call, function).about(|| format!("node {:?} ({})", call.label(), name.escape_debug()))?;
        self.active.push(function);
        self.calls(&mut body.node, depth + 1)?;
        self.active.pop();
        call.attribute = vec![AttributeProto { g: Some(Box::new(body)), ..AttributeProto::default() }];
        Ok(())
    }

    fn body(&mut self, call: &NodeProto, Function { proto, opsets }: &Function) -> Result<GraphProto> {
        opsets.check()?;
        let formal = proto.input.iter().chain(&proto.output).map(|name| size_of::<ValueInfoProto>() + name.len());
        self.spend(1, proto.node.iter().map(NodeProto::footprint).chain(formal).sum())?;
        let mut body = GraphProto {
            node: proto.node.clone(),
            input: named_by(&call.input, &proto.input, "inputs")?,
            output: named_by(&call.output, &proto.output, "outputs")?,
            ..GraphProto::default()
        };
        self.specialize(&mut body, call, proto, proto.input.iter().map(String::as_str).collect())?;
        Ok(body)
    }

    /// Fits a function's body, or a subgraph of it, to `call`. Of the `omitted` names, those that `graph` does not
    /// define stand for inputs that were left out.
    fn specialize(
        &mut self,
        graph: &mut GraphProto,
        call: &NodeProto,
        function: &FunctionProto,
        mut omitted: HashSet<&str>,
    ) -> Result<()> {
        for name in graph.local_names() {
            omitted.remove(name);
        }
        for node in &mut graph.node {
            self.spend(1, call.label().len())?;
            node.name = format!("{}/{}", call.label(), node.label());
            node.input.iter_mut().filter(|name| omitted.contains(name.as_str())).for_each(String::clear);
            for mut attribute in std::mem::take(&mut node.attribute) {
                if !attribute.ref_attr_name.is_empty() {
                    node.attribute.extend(self.referenced(attribute, call, function)?);
                    continue;
                }
                if let Some(subgraph) = &mut attribute.g {
                    self.specialize(subgraph, call, function, omitted.clone())?;
                }
                node.attribute.push(attribute);
            }
        }
        Ok(())
    }

    /// The attribute that takes the place of `reference`. With no value and no default, there is none.
    fn referenced(
        &mut self,
        reference: AttributeProto,
        call: &NodeProto,
        function: &FunctionProto,
    ) -> Result<Option<AttributeProto>> {
        let mut values = call.attribute.iter().chain(&function.attribute_proto);
        let Some(value) = values.find(|value| value.name == reference.ref_attr_name) else { return Ok(None) };
        if let Some(name) = value.g.as_ref().and_then(|graph| captures(graph, &|_| true).pop()) {
            bail!("the graph {:?} is passed to a function, so it cannot read the outer value {name:?}", value.name);
        }
        self.spend(value.g.as_deref().map_or(0, GraphProto::node_count), value.footprint())?;
        Ok(Some(AttributeProto { name: reference.name, ..value.clone() }))
    }

    fn spend(&mut self, nodes: usize, bytes: usize) -> Result<()> {
        self.nodes += nodes;
        self.bytes += bytes;
        let fits = self.nodes <= MAX_NODES && self.bytes <= MAX_BYTES;
        ensure!(
            fits,
            Limit,
            "inlining the model's functions passes the limit of {MAX_NODES} nodes or {MAX_BYTES} bytes"
        );
        Ok(())
    }
}

/// Those of a function's `formal` inputs or outputs for which a call has an `actual` name.
fn named_by(actual: &[String], formal: &[String], what: &str) -> Result<Vec<ValueInfoProto>> {
    let fits = actual.iter().skip(formal.len()).all(String::is_empty);
    ensure!(fits, "it has {} {what}, but the function has {}", actual.len(), formal.len());
    let named = formal.iter().zip(actual).filter(|(_, actual)| !actual.is_empty());
    Ok(named.map(|(name, _)| ValueInfoProto { name: name.clone(), ty: None }).collect())
}
