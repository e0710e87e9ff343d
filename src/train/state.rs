//! The placeholders that all the steps of a module share.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::names::Names;
use super::weights::survey;
use super::{Optimizer, TrainOptions, Weight};
use crate::graph::{
    Budget, Function, Graph, GraphError, Literal, Module, Placeholder, Resource, Result, Value, ensure,
};
use crate::tensor::{ElementType, Tensor, TensorType};

pub(super) struct State {
    pub tensors: Vec<Changing>,
    /// See [`Training::constants`](super::Training::constants).
    pub constants: Vec<String>,
    pub learning_rate: Placeholder,
    /// The `i64` number of steps made so far.
    pub count: Placeholder,
    pub initial: Vec<(Placeholder, Tensor)>,
    /// Every name of the original module, and those of the shared placeholders.
    taken: HashSet<String>,
}

/// A tensor of the model that steps change.
pub(super) struct Changing {
    pub weight: Weight,
    /// The constant that it takes the place of, unless it was a placeholder already.
    pub constant: Option<Literal>,
    /// The optimizer's tensors for it, or `None` for a running statistic.
    pub optimizer: Option<Vec<Placeholder>>,
}

/// The graph that computes a function's first output during training, and then its updates.
pub(super) fn training_graph(Function { graph, training_form, .. }: &Function) -> Result<Graph> {
    training_form.as_ref().map_or_else(|| part(graph, &graph.results[..1]), |form| Ok(form.graph.clone()))
}

/// What `graph` needs for these of its results.
fn part(graph: &Graph, results: &[Value]) -> Result<Graph> {
    graph.extract(&graph.parameters, results, graph.requirements.clone(), 0)
}

impl State {
    /// Finds what to train in `original`, and adds its placeholders to `module`.
    pub fn new(original: &Module, module: &mut Module, options: &TrainOptions) -> Result<Self> {
        let (constants, statistics) = named_constants(original)?;
        let marked: Vec<_> = original.placeholders().filter(|(_, info)| info.is_trainable).collect();
        let names = || constants.iter().map(|(name, ..)| &**name).chain(marked.iter().map(|(_, info)| &*info.name));
        let copies = &original.provenance.copies;
        let naming = Names::new(copies);
        let known = || names().chain(copies.iter().flat_map(|copy| copy.names()));
        for pattern in &options.frozen {
            ensure!(known().any(|name| naming.matches(pattern, name)), "no tensor of the model matches {pattern:?}");
        }
        let is_free = |name: &str| !options.frozen.iter().any(|pattern| naming.matches(pattern, name));

        let mut taken: HashSet<String> = original.placeholders().map(|(_, info)| info.name.clone()).collect();
        taken.extend(known().map(str::to_owned));
        let mut add = |module: &mut Module, name: &str, ty: TensorType| {
            let name = unique(&taken, name);
            taken.insert(name.clone());
            module.add_placeholder(&name, ty)
        };
        let learning_rate = add(module, "learning_rate", TensorType::new(ElementType::F32, []));
        let count = add(module, "step_count", TensorType::new(ElementType::I64, []));
        let mut tensors = Vec::new();
        let mut initial = vec![(count, Tensor::scalar(ElementType::I64, 0))];

        let mut found = Vec::new();
        for (placeholder, info) in marked.iter().filter(|(_, info)| is_free(&info.name)) {
            ensure!(info.ty.element.is_float(), "{:?} is trainable, but holds {}", info.name, info.ty.element);
            found.push((&*info.name, &info.ty, *placeholder, None));
        }
        let changes = |(name, _, is_weight): &&Named| (*is_weight || statistics.contains(name)) && is_free(name);
        let changing: Vec<&Named> = constants.iter().filter(changes).collect();
        let saved = naming.saved(&changing.iter().map(|(name, ..)| &**name).collect::<Vec<_>>());
        let budget = Budget::new(original.holdings);
        let tensors_each = 1 + options.optimizer.state_names().len();
        for ((own, tensor, _), name) in changing.into_iter().zip(saved) {
            budget.spend(Resource::Weights, tensors_each * widened(tensor.ty()).byte_size())?;
            let value = tensor.converted(widened(tensor.ty()).element)?;
            let placeholder = module.add_placeholder(name, value.ty().clone());
            initial.push((placeholder, value));
            found.push((
                name,
                tensor.ty(),
                placeholder,
                Some(Literal { tensor: tensor.clone(), name: Some(own.clone()) }),
            ));
        }
        for (name, ty, placeholder, constant) in found {
            let own = constant.as_ref().and_then(|literal| literal.name.as_ref());
            let is_weight = !own.is_some_and(|name| statistics.contains(name));
            let mut beside = |suffix: &str| add(module, &format!("{name}.{suffix}"), widened(ty));
            let gradient = (is_weight && options.optimizer == Optimizer::Gradients).then(|| beside("gradient"));
            let optimizer: Option<Vec<_>> =
                is_weight.then(|| options.optimizer.state_names().iter().map(|suffix| beside(suffix)).collect());
            for &state in optimizer.iter().flatten() {
                initial.push((state, Tensor::zeros(widened(ty))?));
            }
            let weight =
                Weight { name: name.to_owned(), ty: ty.clone(), placeholder, gradient, is_statistic: !is_weight };
            tensors.push(Changing { weight, constant, optimizer });
        }
        ensure!(tensors.iter().any(|tensor| tensor.optimizer.is_some()), "the model has no weights left to train");
        let is_passed_over = |(name, tensor, is_weight): &&Named| {
            tensor.element().is_float() && tensor.len() > 1 && !is_weight && !statistics.contains(name) && is_free(name)
        };
        let constants = constants.iter().filter(is_passed_over).map(|(name, ..)| naming.stated(name).to_owned());
        let constants = constants.collect::<BTreeSet<_>>().into_iter().collect();
        Ok(Self { tensors, constants, learning_rate, count, initial, taken })
    }

    /// `name`, or a name like it that the model and the shared placeholders do not have.
    pub fn unique(&self, name: &str) -> String {
        unique(&self.taken, name)
    }
}

fn unique(taken: &HashSet<String>, name: &str) -> String {
    (0..).map(|length| name.to_owned() + &"_".repeat(length)).find(|name| !taken.contains(name)).expect("one is free")
}

fn widened(ty: &TensorType) -> TensorType {
    TensorType::new(if ty.element == ElementType::F64 { ty.element } else { ElementType::F32 }, &ty.shape[..])
}

/// A constant, and whether it is used as a weight.
type Named = (Arc<str>, Tensor, bool);

/// The named constants that training reads, in order of first use, and the names of the running statistics.
fn named_constants(module: &Module) -> Result<(Vec<Named>, BTreeSet<Arc<str>>)> {
    let mut constants: Vec<Named> = Vec::new();
    let mut positions = HashMap::new();
    let mut ambiguous = Vec::new();
    let mut statistics = BTreeSet::new();
    for function in module.functions() {
        ensure!(!function.outputs().is_empty(), "the function {:?} has no output to take a loss of", function.name());
        statistics.extend(function.training_form.iter().flat_map(|form| form.updated.iter().cloned()));
        let graph = training_graph(function)?;
        let mut note = |name: &Arc<str>, tensor: &Tensor, is_weight: bool| {
            let position = *positions.entry(name.clone()).or_insert(constants.len());
            match constants.get_mut(position) {
                Some((_, known, _)) if known != tensor => ambiguous.push(position),
                Some((.., was_weight)) => *was_weight |= is_weight,
                None => constants.push((name.clone(), tensor.clone(), is_weight)),
            }
        };
        let (output, updates) = graph.results.split_at(1);
        survey(&part(&graph, output)?, &mut |name, tensor, is_weight| {
            note(name, tensor, is_weight || module.provenance.parameters.contains(name));
        });
        survey(&part(&graph, updates)?, &mut |name, tensor, _| note(name, tensor, false));
    }
    if let Some((name, ..)) = constants.iter().find(|(name, _, is_weight)| *is_weight && statistics.contains(name)) {
        let advice = "the exporter has merged equal tensors, so export the model again with distinct values";
        return Err(GraphError::Invalid(format!("{name:?} is both a weight and a running statistic: {advice}")));
    }
    if let Some((name, ..)) =
        ambiguous.into_iter().map(|position| &constants[position]).find(|(.., is_weight)| *is_weight)
    {
        return Err(GraphError::Invalid(format!("two different weights are named {name:?}")));
    }
    constants.reverse();
    Ok((constants, statistics))
}
