//! One import of a model, into all its functions.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::model::Model;
use super::proto::GraphProto;
use super::scope::Initializer;
use super::training::Findings;
use super::untie::Copies;
use crate::graph::Budget;
use crate::import::error::About;
use crate::import::options::suggestion;
use crate::import::{ImportError, ImportOptions, common};
use crate::tensor::{ElementType, TensorType};

pub(super) struct Job<'a> {
    pub model: &'a Model,
    pub options: &'a ImportOptions,
    /// The model's, in which nodes may read `copies`.
    pub graph: Cow<'a, GraphProto>,
    pub copies: Copies,
    pub branches: Branches,
    pub findings: Findings,
    pub budget: Arc<Budget>,
}

impl<'a> Job<'a> {
    pub fn new(model: &'a Model, options: &'a ImportOptions) -> Self {
        let budget = common::budget(&model.bytes, model.node_count, options);
        // A classical model has its weights in attributes.
        let attributes = model.graph.all_nodes().into_iter().flat_map(|node| &node.attribute);
        budget.earn(&TensorType::new(
            ElementType::U8,
            [attributes.map(|list| list.floats.len() + list.ints.len()).sum()],
        ));
        let mut graph = Cow::Borrowed(&model.graph);
        // Copies that are all equal would only hide that they are.
        let known: HashSet<&str> = model.graph.initializer_names().collect();
        let copies = match options.training || options.params.keys().any(|name| !known.contains(name.as_str())) {
            true => Copies::new(graph.to_mut(), &model.tensors, &budget, options),
            false => Copies::default(),
        };
        Self { model, options, graph, copies, branches: Branches::default(), findings: Findings::default(), budget }
    }

    pub fn check_bounds(&self) -> Result<(), ImportError> {
        let nodes = self.graph.all_nodes();
        let labels = || nodes.iter().map(|node| node.label());
        match self.options.bounds.keys().find(|name| labels().all(|label| label != *name)) {
            Some(name) => Err(ImportError::Options(format!(
                "the model has no node {name:?} to bound{}",
                suggestion(name, labels())
            ))),
            None => Ok(()),
        }
    }

    pub fn check_params(&self) -> Result<(), ImportError> {
        let copies = self.copies.iter().flat_map(|(copy, original)| copy.names().map(|name| (name, original)));
        let known: HashMap<&str, Initializer> =
            Initializer::all(&self.graph).map(|initializer| (initializer.name(), initializer)).chain(copies).collect();
        for (name, given) in &self.options.params {
            let Some(initializer) = known.get(name.as_str()) else {
                return Err(ImportError::Options(format!("the model has no initializer {name:?} to replace")));
            };
            let ty = initializer.ty().about(|| format!("the initializer {name:?}"))?;
            let given = given.ty();
            if ty != *given {
                return Err(ImportError::Options(format!("the initializer {name:?} is {ty}, but is given {given}")));
            }
        }
        Ok(())
    }
}

/// What became of subgraphs, by their addresses. One can be in both sets, as when a loop around it is unrolled.
#[derive(Default)]
pub(super) struct Branches {
    pub entered: RefCell<HashSet<*const GraphProto>>,
    pub skipped: RefCell<HashSet<*const GraphProto>>,
}

impl Branches {
    pub fn enter(&self, graph: &GraphProto) {
        self.entered.borrow_mut().insert(graph);
    }

    pub fn skip(&self, graph: &GraphProto) {
        self.skipped.borrow_mut().insert(graph);
    }
}
