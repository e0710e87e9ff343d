//! The ONNX importer.
//!
//! This file makes a module of a [`model`]. For each node, [`walk`] calls the function that the table in [`operators`]
//! gives, which reads the node through a [`node::Node`] and calls the builder. No file imports one that imports it.

mod attribute;

mod census;
mod cut;
#[cfg(feature = "cli")]
mod declarations;
mod external;
mod functions;
#[cfg(feature = "cli")]
mod held;
mod importer;
mod inputs;
mod job;
mod metadata;
mod model;
mod node;
mod noise;
mod numbers;
mod operators;
mod opsets;
mod order;
mod outline;
mod proto;
mod scope;

mod strings;
mod support;
mod tensors;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod training;
mod untie;
mod walk;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use importer::{Importer, Walk, named};
use inputs::declared;
use job::Job;
pub(super) use model::{Model, Unreadable};
use noise::Noise;
use proto::{TensorTypeProto, ValueInfoProto};
use scope::{Binding, Scope};
use strings::Names;
use training::{Phase, Step};

use super::error::About;

use super::options::{Carried, Variant};
use super::{ImportError, ImportOptions};
use crate::graph::{Builder, FunctionBuilder, GraphError, Module, Provenance, Result, ValueType, bail, ensure};
use crate::tensor::proto::element_type;
use crate::tensor::{ElementType, Tensor};

const ONLY_TENSORS: &str =
    "but a compiled model takes and gives only tensors: export the model with a tensor for each of its parts";

impl Model {
    pub fn import(&self, options: &ImportOptions) -> Result<Module, ImportError> {
        self.opsets.check()?;
        self.expanded.clone()?;
        let job = Job::new(self, options);
        self.module(&job).map_err(|error| support::lacking_operators(&job).unwrap_or(error))
    }

    fn module(&self, job @ Job { options, .. }: &Job) -> Result<Module, ImportError> {
        job.check_params()?;
        job.check_bounds()?;
        let elements = self.given_inputs(options).map(input_element).collect::<Result<Vec<_>>>()?;
        let mut module = Module::new();
        let mut weights = BTreeMap::new();
        let variants = options.variants(&self.declared_inputs(options))?;
        let build = |variant @ Variant { name, .. }: &Variant| {
            let used = self.build(module.function_within(name, job.budget.clone()), variant, &elements, job);
            if variants.len() > 1 { used.about(|| format!("for {name}")) } else { used }
        };
        // A failure does not stop the other variants, which may take other branches and lack other operators.
        for used in variants.iter().map(build).collect::<Vec<_>>() {
            weights.extend(used?);
        }
        for (position, tensor) in weights {
            module.add_constant(&self.graph.initializer[position].name, tensor);
        }
        let stored: HashSet<&String> = self.graph.initializer.iter().map(|initializer| &initializer.name).collect();
        for (name, tensor) in options.params.iter().filter(|(name, _)| !stored.contains(name)) {
            module.add_constant(name, tensor.clone());
        }
        let copies = job.copies.iter().map(|(copy, _)| copy.clone()).collect();
        module.provenance = Arc::new(Provenance { copies, parameters: job.findings.parameters.take() });
        module.holdings = job.budget.holdings();
        Ok(module)
    }

    /// Finishes `function`, and returns the initializers that it uses, by their positions.
    fn build(
        &self,
        mut function: FunctionBuilder,
        variant: &Variant,
        elements: &[ElementType],
        job @ Job { options, graph, findings, .. }: &Job,
    ) -> Result<Vec<(usize, Tensor)>> {
        ensure!(!self.graph.output.is_empty(), "the model has no outputs");
        let mut inputs = Vec::new();
        let mut given = Vec::new();
        let types = elements
            .iter()
            .zip(variant.declare(&mut function)?)
            .map(|(&element, shape)| ValueType::new(element, shape));
        for (position, (ValueInfoProto { name, .. }, ty)) in self.given_inputs(options).zip(types).enumerate() {
            let value = match options.constants.get(name) {
                Some(tensor) => function.constant(tensor.clone()),
                None => function.input(name, ty).and_then(|value| {
                    inputs.push((name.as_str(), value));
                    variant.unified(&function, position, value)
                }),
            };
            given.push((name, value.about(|| format!("the input {name:?}"))?));
        }
        let carried = Carried::new(&function, options);
        let noise = Noise::new(&function, graph)?;
        let import = |builder: &Builder, phase: &Phase| -> Result<_> {
            let scope = Scope::new(graph, None)?;
            let own = graph.initializer_names().filter_map(|name| options.params.get_key_value(name));
            for (name, tensor) in own {
                scope.replace(name, builder.literal(named(name, tensor.clone()))?.into());
            }
            for &(name, value) in &given {
                match options.constants.contains_key(name) && self.has_weight(name) {
                    true => scope.replace(name, value.into()),
                    false => scope.define(name, value.into())?,
                }
            }
            let walk: Walk = |importer, graph, outer, inputs| importer.subgraph(graph, outer, inputs);
            Ok((Importer::new(builder, job, phase, &noise, &inputs, &carried, walk).graph(graph, &scope)?, scope))
        };

        let phase = if options.training { Phase::Inference(findings) } else { Phase::AsStored };
        let (results, scope) = import(&function, &phase)?;
        let state = noise.adopt(&mut function);
        if options.training {
            let seed = function.parameter(ValueType::scalar(ElementType::I64))?;
            let step = Step::new(&function, seed, findings)?;
            let output = import(&function, &Phase::Training(&step))?.0.remove(0).tensor()?;
            function.set_training_form(seed, output, step.updates(&function)?)?;
        }
        self.write_outputs(&mut function, results, &carried)?;
        state.map_or(Ok(()), |state| noise::advance(&mut function, state))?;
        let used = self.graph.initializer.iter().enumerate().filter_map(|(position, initializer)| {
            let name = &initializer.name;
            let value = scope.get(name).filter(|_| !options.constants.contains_key(name))?.tensor().ok()?;
            Some((position, function.graph().constant(value)?.clone()))
        });
        let used = used.collect();
        function.finish()?;
        Ok(used)
    }

    /// Writes the model's own outputs.
    fn write_outputs(&self, function: &mut FunctionBuilder, results: Vec<Binding>, carried: &Carried) -> Result<()> {
        for (output, result) in self.graph.output.iter().zip(results) {
            let name = &output.name;
            let (value, classes) = match result {
                Binding::Tensor(value) => (value, Names::default()),
                Binding::Strings(value, names) | Binding::Maps(value, names) => (value, names),
                _ => bail!(UnsupportedType, "the output {name:?} is {}, {ONLY_TENSORS}", result.kind()),
            };
            let found = function.element(value);
            if let Some(declared) = declared(output).element.filter(|&element| element != found) {
                return Err(GraphError::MisdeclaredOutput { name: name.clone(), declared, found });
            }
            if let Some(placeholder) = carried.write(function, name, value)? {
                function.set_classes(placeholder, classes);
            }
        }
        Ok(())
    }
}

fn input_element(input: &ValueInfoProto) -> Result<ElementType> {
    let name = &input.name;
    let Some(ty) = input.tensor_type() else {
        bail!(
            UnsupportedType,
            "the input {name:?} is a sequence, an optional, a map or of no declared type, {ONLY_TENSORS}"
        );
    };
    ensure!(
        ty.elem_type != TensorTypeProto::STRING,
        UnsupportedType,
        "the input {name:?} holds strings: {}",
        operators::NO_STRINGS
    );
    element_type(ty.elem_type.into()).about(|| format!("the input {name:?}"))
}
