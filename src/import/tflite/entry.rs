//! A subgraph that becomes a function: its inputs, outputs and state, and its import.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;

use super::importer::Importer;
use super::naming::Naming;
use super::resources::{self, Resources};
use super::schema::{self, Subgraph};
use super::signature::Signature;
use super::state::State;
use super::tensor_info::TensorInfo;
use super::{About, operators};
use crate::graph::{Budget, FunctionBuilder, Module, Result, ValueType, ensure};
use crate::import::options::{Carried, Variant};
use crate::import::{DeclaredTensor, Dimension, ImportError, ImportOptions, Need};
use crate::tensor::Tensor;

/// A way into a file. The weights and the operators' options are still in the file's bytes.
#[derive(Clone)]
pub(super) struct Entry {
    pub bytes: Bytes,
    /// All of the file's, with the names that their tensors have in this entry.
    pub subgraphs: Vec<Subgraph>,
    /// The one that a run starts in.
    pub root: usize,
    pub signature: Option<String>,
    pub naming: Naming,
    pub output_names: Vec<String>,
}

impl Entry {
    /// The first subgraph, under its tensors' own names.
    pub fn first(bytes: Bytes, mut subgraphs: Vec<Subgraph>) -> Self {
        let (naming, output_names) = Naming::new(&mut subgraphs);
        Self { bytes, subgraphs, root: 0, signature: None, naming, output_names }
    }

    /// One of `all` the file's signatures.
    pub fn of(bytes: Bytes, signature: &Signature, all: &[Signature]) -> Result<Self> {
        let mut subgraphs = schema::read(&bytes)?;
        signature.set_interface(&mut subgraphs)?;
        let (naming, output_names) = Naming::of_signature(&mut subgraphs, signature, all);
        let name = Some(signature.name.clone());
        Ok(Self { bytes, subgraphs, root: signature.subgraph, signature: name, naming, output_names })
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

    /// Adds its function to `module`.
    pub fn import(
        &self,
        module: &mut Module,
        budget: &Arc<Budget>,
        options: &ImportOptions,
    ) -> Result<(), ImportError> {
        let inputs: Vec<_> = self.inputs_and_state().map(|input| with_default_sizes(input, options)).collect();
        // The format has no symbolic dimensions, so there is one variant.
        for variant in options.variants(&inputs)? {
            let function = module.function_within(self.signature.as_ref().unwrap_or(&variant.name), budget.clone());
            let mut weights = self.build(function, &variant, options);
            if let Some(name) = &self.signature {
                weights = weights.about(|| format!("the signature {name:?}"));
            }
            for (name, tensor) in weights? {
                module.add_constant(&name, tensor);
            }
        }
        Ok(())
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
        let carried = Carried::new(&function, options);
        let state = State::read(&mut function, self.main(), state_shapes, options)?;
        let resources = Resources::read(&mut function, self)?;
        let importer = Importer::new(&function, self, options, &inputs, &resources, &state);
        let results = importer.subgraph(self.root, &inputs)?;
        let weights = importer.into_weights();
        for ((info, name), value) in self.tensors(&self.main().outputs).zip(&self.output_names).zip(results) {
            match carried.write(&mut function, name, value)? {
                Some(output) => function.set_quantization(output, info.quantization().ok()),
                None => self.check_same_scale(name, info, options)?,
            }
        }
        state.write(&mut function)?;
        resources.write(&mut function)?;
        function.finish()?;
        Ok(weights)
    }

    /// The integers of the output `name` are read as those of its state, and so must stand for the same numbers.
    fn check_same_scale(&self, name: &str, output: &TensorInfo, options: &ImportOptions) -> Result<()> {
        let is_state = |input: &&TensorInfo| options.state.get(&input.name).is_some_and(|next| next == name);
        for input in self.tensors(&self.main().inputs).filter(is_state) {
            let is_alike = input.quantization().ok() == output.quantization().ok();
            ensure!(
                is_alike,
                "the state {:?} and its next value {name:?} differ in their scales or zero points",
                input.name
            );
        }
        Ok(())
    }

    pub fn main(&self) -> &Subgraph {
        &self.subgraphs[self.root]
    }

    /// The subgraphs that a run may come to. The others are other signatures', or data for tools.
    pub fn reachable(&self) -> impl Iterator<Item = &Subgraph> {
        self.reachable_from(vec![self.root])
    }

    /// These subgraphs, and those that they may run.
    pub fn reachable_from(&self, mut pending: Vec<usize>) -> impl Iterator<Item = &Subgraph> {
        let mut found = BTreeSet::new();
        while let Some(index) = pending.pop() {
            if index < self.subgraphs.len() && found.insert(index) {
                let operations = self.subgraphs[index].operations.iter();
                pending.extend(operations.flat_map(|operation| operators::callees(&self.bytes, operation)));
            }
        }
        found.into_iter().map(|index| &self.subgraphs[index])
    }

    fn inputs_and_state(&self) -> impl Iterator<Item = &TensorInfo> {
        self.tensors(&self.main().inputs).chain(self.main().tensors.iter().filter(|info| info.is_variable))
    }

    pub fn tensors(&self, indices: &[usize]) -> impl Iterator<Item = &TensorInfo> {
        indices.iter().map(|&index| &self.main().tensors[index])
    }

    /// Lists every operator that castnet lacks, so that a user learns of them all at once.
    pub fn check_operators(&self) -> Result<(), ImportError> {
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

    pub fn check_params(&self, options: &ImportOptions) -> Result<(), ImportError> {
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
