//! Gives weights that an exporter merged a copy each, and those of subgraphs a name that the whole model knows.
//!
//! Exporters store equal tensors once, so all the fresh normalizations of a model share one scale of ones. Tensors that
//! are truly tied, as embeddings are, hold numbers that differ. So each reader of an initializer of one repeated number
//! gets a copy, also if it reads it through `Identity` nodes. Names depend on the file alone, never on sizes or options.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::proto::{GraphProto, NodeProto, SparseTensorProto, TensorProto, canonical_domain};
use super::scope::Initializer;
use super::tensors::TensorReader;
use crate::graph::Names;
use crate::graph::{Budget, Resource, Result, UntiedCopy};
use crate::import::ImportOptions;
use crate::tensor::{Scalar, Tensor};

/// The copies that the nodes of a graph read, by names that no graph defines.
#[derive(Default)]
pub(super) struct Copies {
    /// Each with the position of its original.
    copies: Vec<(UntiedCopy, usize)>,
    positions: HashMap<Arc<str>, usize>,
    originals: Vec<(Original, OnceCell<Result<Tensor>>)>,
}

enum Original {
    Dense(Box<TensorProto>),
    Sparse(Box<SparseTensorProto>),
}

impl Original {
    fn initializer(&self) -> Initializer<'_> {
        match self {
            Self::Dense(proto) => Initializer::Dense(proto),
            Self::Sparse(proto) => Initializer::Sparse(proto),
        }
    }
}

impl Copies {
    /// Makes the nodes of `graph` read copies.
    pub fn new(graph: &mut GraphProto, tensors: &TensorReader, budget: &Budget, options: &ImportOptions) -> Self {
        let mut all = Vec::new();
        add_names(graph, &mut all);
        let names = Names::new(all);
        let claimed = graph.initializer_names().map(str::to_owned).collect();
        let mut walk = Walk { copies: Self::default(), names, claimed, tensors, budget, options };
        walk.graph(graph, None);
        walk.copies
    }

    /// Each copy, with the initializer that it is a copy of.
    pub fn iter(&self) -> impl Iterator<Item = (&UntiedCopy, Initializer<'_>)> {
        self.copies.iter().map(|(copy, original)| (copy, self.originals[*original].0.initializer()))
    }

    /// The data of the copy `name`, if there is one. An initializer is `load`ed once for all its copies.
    pub fn get(
        &self,
        name: &str,
        options: &ImportOptions,
        load: impl FnOnce(Initializer) -> Result<Tensor>,
    ) -> Option<Result<Tensor>> {
        let (copy, original) = &self.copies[*self.positions.get(name)?];
        let (original, loaded) = &self.originals[*original];
        let given = copy.names().into_iter().find_map(|name| options.params.get(name));
        Some(given.cloned().map_or_else(|| loaded.get_or_init(|| load(original.initializer())).clone(), Ok))
    }
}

fn add_names<'a>(graph: &'a GraphProto, names: &mut Vec<&'a str>) {
    names.extend(graph.local_names());
    graph.node.iter().flat_map(NodeProto::subgraphs).for_each(|subgraph| add_names(subgraph, names));
}

/// A place where a graph names a value.
struct Read<'a> {
    place: &'a mut String,
    /// The name that it leads to through `Identity` nodes, if that is another.
    source: Option<String>,
    /// Whether it takes the elements, and does not only rename them or look at their type.
    is_use: bool,
}

impl Read<'_> {
    fn source(&self) -> &str {
        self.source.as_deref().unwrap_or(self.place)
    }
}

struct Walk<'a> {
    copies: Copies,
    names: Names,
    /// The names that stand for an initializer, or for some of its copies.
    claimed: HashSet<String>,
    tensors: &'a TensorReader,
    budget: &'a Budget,
    options: &'a ImportOptions,
}

impl Walk<'_> {
    /// Returns the reads of what `graph` takes from around it. A subgraph is `given` that many inputs by its node.
    fn graph<'g>(&mut self, graph: &'g mut GraphProto, given: Option<usize>) -> Vec<Read<'g>> {
        let local: HashSet<String> = graph.local_names().map(str::to_owned).collect();
        let sources = identity_sources(&graph.node);
        let mut reads: Vec<Read> = graph.node.iter_mut().flat_map(|node| self.node(node)).collect();
        let outputs = graph.output.iter_mut().filter(|_| given.is_some());
        reads.extend(outputs.map(|output| Read { place: &mut output.name, source: None, is_use: true }));

        let mut outer = Vec::new();
        let mut readers: HashMap<String, Vec<Read>> = HashMap::new();
        for mut read in reads {
            if let Some(source) = sources.get(read.source()) {
                read.source = Some(source.clone());
            }
            match local.contains(read.source()) {
                true => readers.entry(read.source().to_owned()).or_default().push(read),
                false => outer.push(read),
            }
        }
        for input in graph.input.iter().take(given.unwrap_or(0)) {
            readers.remove(&input.name);
        }
        let dense = graph.initializer.iter().map(Initializer::Dense);
        for initializer in dense.chain(graph.sparse_initializer.iter().map(Initializer::Sparse)) {
            if let Some(reads) = readers.remove(initializer.name()) {
                self.initializer(initializer, reads, given.is_none());
            }
        }
        outer
    }

    fn node<'g>(&mut self, node: &'g mut NodeProto) -> Vec<Read<'g>> {
        let is_use =
            |position| !matches!((&*node.op_type, position), ("Identity" | "Shape" | "Size", _) | ("CastLike", 1));
        let given = if node.op_type == "If" { 0 } else { node.input.len() };
        let inputs = node.input.iter_mut().enumerate().filter(|(_, name)| !name.is_empty());
        let mut reads: Vec<Read> =
            inputs.map(|(position, place)| Read { place, source: None, is_use: is_use(position) }).collect();
        for subgraph in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_deref_mut()) {
            reads.extend(self.graph(subgraph, Some(given)));
        }
        reads
    }

    fn initializer(&mut self, initializer: Initializer, reads: Vec<Read>, is_main: bool) {
        let name = initializer.name();
        if !initializer.ty().is_ok_and(|ty| ty.element.is_float())
            || (is_main && self.options.constants.contains_key(name))
        {
            return;
        }
        let is_merged = reads.iter().filter(|read| read.is_use).count() > 1 && self.is_repeated(initializer);
        if is_main && !is_merged {
            return;
        }
        let original = match initializer {
            Initializer::Dense(proto) => Original::Dense(proto.clone().into()),
            Initializer::Sparse(proto) => Original::Sparse(proto.clone().into()),
        };
        self.copies.originals.push((original, OnceCell::new()));
        let source = if is_main { name.into() } else { self.claim(name) };
        if !is_merged {
            let copy = self.copy(&source, &source, true);
            return reads.into_iter().for_each(|read| copy.clone_into(read.place));
        }
        let mut stated: HashMap<String, Arc<str>> = HashMap::from([(name.to_owned(), source.clone())]);
        let mut seen = HashSet::new();
        for read in reads.into_iter().filter(|read| read.is_use) {
            let stated = stated.entry(read.place.clone()).or_insert_with_key(|name| self.claim(name));
            *read.place = self.copy(stated, &source, seen.insert(stated.clone()));
        }
    }

    /// Graphs side by side may repeat a name.
    fn claim(&mut self, name: &str) -> Arc<str> {
        if self.claimed.insert(name.to_owned()) {
            name.into()
        } else {
            self.names.numbered(&format!("{name}_"), 2).into()
        }
    }

    /// Adds a copy of the latest original, and returns its name.
    fn copy(&mut self, stated: &Arc<str>, source: &Arc<str>, is_first: bool) -> String {
        let name = self.names.numbered(&format!("{stated}#"), 1);
        let is_heir = is_first && !self.options.params.contains_key(&name);
        let copy = UntiedCopy { name: name.as_str().into(), stated: stated.clone(), source: source.clone(), is_heir };
        self.copies.positions.insert(copy.name.clone(), self.copies.copies.len());
        self.copies.copies.push((copy, self.copies.originals.len() - 1));
        name
    }

    /// Whether it holds one number, as a weight does that was filled and never trained. A tensor of one element always
    /// does, so there the number must be a round one.
    fn is_repeated(&self, initializer: Initializer) -> bool {
        let Initializer::Dense(proto @ TensorProto { dims, .. }) = initializer else { return false };
        let is_worth_reading = !dims.is_empty() && self.budget.check().is_ok();
        let loaded = is_worth_reading.then(|| self.tensors.load(proto, self.budget).ok()).flatten();
        let Some(tensor) =
            loaded.filter(|tensor| !tensor.is_empty() && self.budget.count(Resource::Computing, tensor.len()))
        else {
            return false;
        };
        let first = tensor.reader()(0);
        let rounded = format!("{:.2e}", first.to_f64()).parse().map(|x| Scalar::Float(x).cast(tensor.element()));
        tensor.scalars().all(|x| x == first) && (tensor.len() > 1 || rounded == Ok(first))
    }
}

/// For each name that an `Identity` gives, the first of the chain that leads to it.
fn identity_sources(nodes: &[NodeProto]) -> HashMap<String, String> {
    let identities =
        nodes.iter().filter(|node| node.op_type == "Identity" && canonical_domain(&node.domain).is_empty());
    let mut pending: HashMap<&String, &String> =
        identities.filter_map(|node| node.output.first().zip(node.input.first())).collect();
    let mut sources: HashMap<String, String> = HashMap::new();
    for mut name in nodes.iter().filter_map(|node| node.output.first()) {
        let mut chain = Vec::new();
        while let Some(from) = pending.remove(name) {
            chain.push(name.clone());
            name = from;
        }
        let source = sources.get(name).unwrap_or(name).clone();
        sources.extend(chain.into_iter().map(|link| (link, source.clone())));
    }
    sources
}
