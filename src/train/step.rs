//! Builds the functions of a training module.

use std::collections::HashMap;

use super::gradient::{Reach, Tape, reach};
use super::optimizer::decayed;
use super::state::{Changing, State, training_graph};
use super::{Step, TrainOptions};
use crate::graph::{Builder, Function, FunctionBuilder, Graph, GraphError, Module, Op, Placeholder};
use crate::graph::{Node, Result, Value, View, inline};
use crate::tensor::TensorType;

/// `graph`, with one more parameter for each changing tensor that was a constant, in the place of that constant.
fn opened(graph: &Graph, state: &State, module: &Module) -> Result<(Graph, Vec<Placeholder>)> {
    let b = Builder::new();
    let given = graph.parameters.iter().map(|&parameter| b.parameter(graph[parameter].ty.clone()));
    let mut parameters = given.collect::<Result<Vec<_>>>()?;
    let mut added = Vec::new();
    let mut replacements = HashMap::new();
    for Changing { weight, constant, .. } in &state.tensors {
        let Some(constant) = constant else { continue };
        let parameter = b.parameter(module.placeholder(weight.placeholder).ty.clone())?;
        replacements.insert(constant, b.cast(parameter, weight.ty.element)?);
        parameters.push(parameter);
        added.push(weight.placeholder);
    }
    let results = inline(&b, graph, &parameters, &|rewrite| {
        let Op::Constant(literal) = &rewrite.node.op else { return Ok(None) };
        Ok(replacements.get(literal).copied())
    })?;
    Ok((b.extract(&parameters, &results)?, added))
}

fn read_all(f: &mut FunctionBuilder, placeholders: &[Placeholder]) -> Result<Vec<Value>> {
    placeholders.iter().map(|&placeholder| f.read(placeholder)).collect()
}

/// Adds `function` as it is, but with its weights as further inputs.
pub(super) fn inference(module: &mut Module, function: &Function, state: &State) -> Result<()> {
    let (graph, weights) = opened(&function.graph, state, module)?;
    let mut f = module.function(function.name());
    let arguments = read_all(&mut f, &[function.inputs(), &weights].concat())?;
    for (&output, value) in function.outputs().iter().zip(inline(&f, &graph, &arguments, &|_| Ok(None))?) {
        f.write(output, value)?;
    }
    f.finish()
}

pub(super) fn free_name(module: &Module, mut name: String) -> String {
    while module.functions().iter().any(|function| function.name() == name) {
        name.push('_');
    }
    name
}

/// Adds the step for `function`. It takes the function's inputs, the labels, the learning rate and then the state.
pub(super) fn step(
    module: &mut Module,
    name: String,
    function: &Function,
    state: &State,
    options: &TrainOptions,
) -> Result<Step> {
    let (graph, promoted) = opened(&training_graph(function)?, state, module)?;
    let name = free_name(module, name);
    let output = function.outputs()[0];
    let labels = options.loss.label_type(&module.placeholder(output).ty)?;
    let labels = labels.map(|ty| module.add_placeholder(&state.unique("labels"), ty));
    let mut f = module.function(&name);
    let mut arguments = read_all(&mut f, function.inputs())?;
    let targets = labels.map(|labels| f.read(labels)).transpose()?;
    let rate = f.read(state.learning_rate)?;
    let count = read_all(&mut f, &state.initial.iter().map(|&(state, _)| state).collect::<Vec<_>>())
        .and(f.read(state.count))?;
    if function.training_form.is_some() {
        arguments.push(f.add(count, i64::from(options.seed).wrapping_mul(0x2545_f491_4f6c_dd1d))?);
    }
    arguments.extend(read_all(&mut f, &promoted)?);

    // Each weight that the function reads, with its position among the arguments.
    let mut weights = Vec::new();
    for tensor in state.tensors.iter().filter(|tensor| tensor.optimizer.is_some()) {
        let is_read = tensor.constant.is_some() || function.inputs().contains(&tensor.weight.placeholder);
        let value = is_read.then(|| f.read(tensor.weight.placeholder)).transpose()?;
        weights
            .extend(arguments.iter().position(|&argument| Some(argument) == value).map(|position| (tensor, position)));
    }
    let active: Vec<bool> =
        (0..arguments.len()).map(|position| weights.iter().any(|weight| weight.1 == position)).collect();
    let tape = Tape::record(&f, &graph, &arguments, &active)?;
    let results = tape.results();
    f.set_layer("loss");
    // In a training form, an axis whose length the data decides does not have its room yet.
    let roomy = f.view_or(results[0], View::identity(&f.placeholder(output).shape), 0)?;
    let (loss, slope) = options.loss.evaluate(&f, roomy, targets)?;
    let slope = f.view(slope, View::identity(f.shape(results[0])))?;
    let gradients = tape.pull_back(&[Some(slope)], &[])?;
    let ways = reach(&graph, &[Reach::Smooth]);

    let count = f.add(count, 1)?;
    let mut writes = vec![(output, roomy), (state.count, count)];
    for (Changing { weight, optimizer, .. }, position) in weights {
        if let Reach::Blocked(node) = ways[position] {
            return Err(blocked(&weight.name, node));
        }
        f.set_layer(&format!("update {}", weight.name));
        let old = f.widen(arguments[position])?;
        let kept = optimizer.as_deref().unwrap_or_default();
        let Some(gradient) = gradients[position] else {
            let zeros = f.full(f.ty(old), 0)?;
            writes.extend(weight.gradient.map(|output| (output, zeros)));
            continue;
        };
        let gradient = decayed(&f, gradient, old, [options.l1_decay, options.l2_decay])?;
        if let Some(output) = weight.gradient {
            writes.push((output, gradient));
            continue;
        }
        let before = read_all(&mut f, kept)?;
        let (change, after) = options.optimizer.change(&f, gradient, &before, rate, count)?;
        writes.push((weight.placeholder, f.cast(f.add(old, change)?, f.element(arguments[position]))?));
        writes.extend(kept.iter().copied().zip(after));
    }
    writes.extend(statistics(&f, function, state, &results[1..])?);
    writes.into_iter().try_for_each(|(placeholder, value)| f.write(placeholder, value))?;
    let loss = f.output(&state.unique("loss"), loss)?;
    f.finish()?;
    Ok(Step { function: name, labels, loss })
}

/// The new value of each running statistic that is not frozen.
fn statistics(
    f: &FunctionBuilder,
    function: &Function,
    state: &State,
    values: &[Value],
) -> Result<Vec<(Placeholder, Value)>> {
    let names = function.training_form.as_ref().map_or(&[][..], |form| &form.updated);
    let mut writes = Vec::new();
    for Changing { weight, constant, .. } in state.tensors.iter().filter(|tensor| tensor.optimizer.is_none()) {
        let own = constant.as_ref().and_then(|literal| literal.name.as_ref());
        if let Some(position) = names.iter().position(|name| Some(name) == own) {
            let TensorType { element, .. } = f.placeholder(weight.placeholder).ty;
            writes.push((weight.placeholder, f.cast(values[position], element)?));
        }
    }
    Ok(writes)
}

/// The error for a weight whose way to the loss is blocked by `node`.
fn blocked(name: &str, node: &Node) -> GraphError {
    let operation = if let Op::Map(op) = node.op { format!("{op:?}") } else { node.op.name().to_owned() };
    GraphError::Invalid(format!(
        "the weight {name:?} reaches the loss only through operations that have no gradient, such as {operation} in \
         {:?}: freeze it",
        node.origin.join(", ")
    ))
}
