//! The TFLite importer.
//!
//! This file handles a model's interface. [`importer`] walks a subgraph, and for each operation calls the function
//! that the table in [`operators`] gives, which reads it through a [`node::Node`] and calls the builder. A quantized
//! tensor is a value of plain integers, whose scale stays in the file's description of it.

mod builtin;
mod curve;
mod fixed_math;
mod fixed_point;
mod flexbuffer;
mod importer;
mod naming;
mod node;
mod operators;
mod resources;
mod schema;
mod sparse;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod weights;

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use importer::Importer;
use naming::Naming;
use resources::Resources;
use schema::{Subgraph, TensorInfo};
use state::State;

use super::error::About;
use super::options::Variant;
use super::{DeclaredTensor, Dimension, ImportError, ImportOptions, Need, common};
use crate::graph::{FunctionBuilder, Module, Result, ValueType, bail, ensure};
use crate::tensor::Tensor;

/// Whether a file says that it is a TFLite model.
pub(super) fn is_model(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"TFL3")
}

/// A parsed file. Its weights and its operators' options are still in the file's bytes.
pub(super) struct Model {
    bytes: Bytes,
    /// The first is the model itself.
    subgraphs: Vec<Subgraph>,
    naming: Naming,
    output_names: Vec<String>,
}

impl Model {
    /// Parses a file, or else says what the file is.
    pub fn parse(bytes: Bytes) -> Result<Self, String> {
        match schema::read(&bytes) {
            Ok(mut subgraphs) => {
                let (naming, output_names) = Naming::new(&mut subgraphs);
                Ok(Self { bytes, subgraphs, naming, output_names })
            }
            Err(fault) => {
                Err(format!("a TFLite model that is cut short or corrupt: download or convert it again ({fault})"))
            }
        }
    }

    pub fn inputs(&self) -> Vec<DeclaredTensor> {
        self.inputs_and_state().map(TensorInfo::declared).collect()
    }

    /// A model whose variables cannot be listed is refused when it is imported.
    pub fn interface(&self) -> Vec<(Need, DeclaredTensor)> {
        let need = |position| if position < self.main().inputs.len() { Need::Required } else { Need::State };
        let all = self.inputs().into_iter().chain(resources::declared(self).unwrap_or_default());
        all.enumerate().map(|(position, tensor)| (need(position), tensor)).collect()
    }

    pub fn has_weight(&self, name: &str) -> bool {
        self.subgraphs.iter().flat_map(|graph| &graph.tensors).any(|info| info.name == name && !info.data.is_empty())
    }

    pub fn outputs(&self) -> Vec<DeclaredTensor> {
        let outputs = self.tensors(&self.main().outputs).zip(&self.output_names);
        outputs.map(|(info, name)| DeclaredTensor { name: name.clone(), ..info.declared() }).collect()
    }

    pub fn import(&self, options: &ImportOptions) -> Result<Module, ImportError> {
        self.check_operators()?;
        self.check_params(options)?;
        let inputs: Vec<_> = self.inputs_and_state().map(|input| with_default_sizes(input, options)).collect();
        let mut module = Module::new();
        let nodes = self.subgraphs.iter().map(|graph| graph.operations.len()).sum();
        let budget = common::budget(&self.bytes, nodes, options);
        // The format has no symbolic dimensions, so there is one variant.
        for variant in options.variants(&inputs)? {
            for (name, tensor) in
                self.build(module.function_within(&variant.name, budget.clone()), &variant, options)?
            {
                module.add_constant(&name, tensor);
            }
        }
        module.holdings = budget.holdings();
        Ok(module)
    }

    /// Finishes `function`, and returns the constants that it uses.
    fn build(
        &self,
        mut function: FunctionBuilder,
        variant: &Variant,
        options: &ImportOptions,
    ) -> Result<Vec<(String, Tensor)>> {
        ensure!(!self.main().outputs.is_empty(), "the model has no outputs");
        let mut shapes = variant.declare(&mut function)?;
        let state_shapes = shapes.split_off(self.main().inputs.len());
        let mut inputs = Vec::new();
        for (info, shape) in self.tensors(&self.main().inputs).zip(shapes) {
            let value = match options.constants.get(&info.name) {
                Some(tensor) => function.constant(tensor.clone()),
                None => {
                    let ty = ValueType::new(info.element()?, shape);
                    let input = function.add_placeholder(&info.name, ty, info.quantization().ok());
                    function.read(input)
                }
            };
            inputs.push(value.about(|| format!("the input {:?}", info.name))?);
        }
        let state = State::read(&mut function, self.main(), state_shapes, options)?;
        let resources = Resources::read(&mut function, self)?;
        let importer = Importer::new(&function, self, options, &inputs, &resources, &state);
        let results = importer.subgraph(0, &inputs)?;
        let weights = importer.into_weights();
        for ((info, name), value) in self.tensors(&self.main().outputs).zip(&self.output_names).zip(results) {
            let output = function.output(name, value)?;
            function.set_quantization(output, info.quantization().ok());
        }
        state.write(&mut function)?;
        resources.write(&mut function)?;
        function.finish()?;
        Ok(weights)
    }

    fn main(&self) -> &Subgraph {
        &self.subgraphs[0]
    }

    /// Further subgraphs that nothing can call are other signatures, or data for tools.
    fn reachable(&self) -> &[Subgraph] {
        let calls = self.main().operations.iter().any(|operation| operators::calls_subgraphs(&operation.code));
        if calls { &self.subgraphs } else { &self.subgraphs[..1] }
    }

    fn inputs_and_state(&self) -> impl Iterator<Item = &TensorInfo> {
        self.tensors(&self.main().inputs).chain(self.main().tensors.iter().filter(|info| info.is_variable))
    }

    fn tensors(&self, indices: &[usize]) -> impl Iterator<Item = &TensorInfo> {
        indices.iter().map(|&index| &self.main().tensors[index])
    }

    /// Lists every operator that castnet lacks, so that a user learns of them all at once.
    fn check_operators(&self) -> Result<(), ImportError> {
        let mut lacking: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for graph in self.reachable() {
            for operation in &graph.operations {
                if let Err(operator) = operators::find(operation) {
                    lacking.entry(operator.into()).or_default().push(graph.label(operation));
                }
            }
        }
        if lacking.is_empty() { Ok(()) } else { Err(ImportError::unsupported(lacking)) }
    }

    fn check_params(&self, options: &ImportOptions) -> Result<(), ImportError> {
        let stored = || self.subgraphs.iter().flat_map(|graph| &graph.tensors).filter(|info| info.is_stored());
        let constants: HashMap<&String, &TensorInfo> = stored().map(|info| (&info.name, info)).collect();
        for (name, given) in &options.params {
            let fault = match constants.get(name) {
                Some(info) if info.ty()? == *given.ty() => continue,
                Some(info) => format!("the constant {name:?} is {}, but is given {}", info.ty()?, given.ty()),
                None => match stored().find(|info| info.stated_name == *name) {
                    Some(info) => format!("the name {name:?} is not one tensor's: use one such as {:?}", info.name),
                    None => format!("the model has no constant {name:?} to replace"),
                },
            };
            return Err(ImportError::Options(fault));
        }
        Ok(())
    }
}

/// An input whose open sizes are the stored ones, unless the options set them. Converters store 1 for a size that
/// they do not know, which is a useful default only for the batch.
fn with_default_sizes(input: &TensorInfo, options: &ImportOptions) -> DeclaredTensor {
    let mut declared = input.declared();
    if !options.gives_shape(&input.name) {
        // Older files have no other way to describe a scalar.
        declared.shape.get_or_insert_default();
        for (axis, (dimension, &extent)) in declared.shape.iter_mut().flatten().zip(&input.shape).enumerate() {
            if axis == 0 || extent != 1 {
                *dimension = Dimension::Fixed(extent);
            }
        }
    }
    declared
}
