//! An ONNX model with its weights, which becomes a network for each set of input shapes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use castnet::runtime::{HostManager, NetworkOptions, Source};
use castnet::{DeclaredTensor, Dimension, ImportOptions, ModelFile, Module, Tensor, TensorType};

use crate::error::{Error, Result, Status, ensure, error};
use crate::host::Network;
use crate::weights::Reader;

/// The newest version of ONNX's file format.
pub const NEWEST_IR: u8 = 14;

/// The shapes of inputs, by name.
pub type Shapes = BTreeMap<String, Vec<usize>>;

pub struct Model {
    file: ModelFile,
    constants: BTreeMap<String, Tensor>,
    /// The inputs that a reader fills.
    deferred: BTreeSet<String>,
}

impl Model {
    pub fn new(bytes: &[u8], constants: BTreeMap<String, Tensor>, deferred: BTreeSet<String>) -> Result<Self> {
        let file = ModelFile::from_bytes(bytes)?;
        // Every writer puts the version first, after this key.
        let is_too_new = matches!(*bytes, [0x08, version, ..] if version > NEWEST_IR);
        ensure!(!is_too_new, UNSUPPORTED_VERSION, "the model's IR version is newer than {NEWEST_IR}");
        let replaceable = [file.inputs(), &file.optional_inputs()].concat();
        for (name, tensor) in &constants {
            check_type(input(&replaceable, name)?, tensor.ty())?;
        }
        for name in &deferred {
            ensure!(!constants.contains_key(name), INVALID_NAME, "{name:?} is both described and deferred");
            let is_fixed = fixed_shape(input(file.inputs(), name)?).is_some();
            ensure!(is_fixed, UNSUPPORTED_SHAPE, "the model does not fix the shape of the deferred weight {name:?}");
        }
        Ok(Self { file, constants, deferred })
    }

    /// The inputs that are not weights.
    pub fn inputs(&self) -> Vec<DeclaredTensor> {
        let is_weight = |name| self.constants.contains_key(name) || self.deferred.contains(name);
        self.file.inputs().iter().filter(|input| !is_weight(&input.name)).cloned().collect()
    }

    /// Finds the faults that do not wait for the sizes of open dimensions, by importing the model with sizes of 1.
    pub fn check(&self) -> Result<()> {
        let inputs = self.inputs();
        let extent = |axis: &Dimension| if let Dimension::Fixed(extent) = *axis { extent } else { 1 };
        let trial = |input: &DeclaredTensor| (input.name.clone(), input.shape.iter().flatten().map(extent).collect());
        let is_open = inputs.iter().any(|input| fixed_shape(input).is_none());
        match self.import(inputs.iter().map(trial).collect()) {
            Err(Error { status: Status::INVALID_MODEL | Status::MISMATCHING_SHAPE, .. }) if is_open => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// The weights of `reader`, checked against the model, and then an error if it has left one out.
    pub fn read(&self, mut reader: Option<Reader>) -> impl Iterator<Item = Result<(String, Tensor)>> {
        let mut missing = self.deferred.clone();
        std::iter::from_fn(move || {
            let Some(entry) = reader.as_mut()?.next() else {
                return missing.first().map(|name| Err(error!(UNIDENTIFIED_NAME, "the reader did not give {name:?}")));
            };
            Some(entry.and_then(|(name, tensor)| {
                ensure!(missing.remove(&name), INVALID_NAME, "{name:?} is not a deferred weight, or is given twice");
                check_type(input(self.file.inputs(), &name)?, tensor.ty())?;
                Ok((name, tensor))
            }))
        })
    }

    pub fn compile(
        &self,
        host: &Arc<HostManager>,
        shapes: Shapes,
        deferred: impl Iterator<Item = Result<(String, Tensor)>>,
    ) -> Result<Arc<Network>> {
        let mut module = self.import(shapes)?;
        for placeholder in module.functions()[0].inputs().to_vec() {
            if self.deferred.contains(&module.placeholder(placeholder).name) {
                module.mark_static(placeholder);
            }
        }
        // The host manager would reduce the reader's status to an I/O error.
        let mut failure = None;
        let weights = deferred.map(|entry| entry.map_err(|error| std::io::Error::other(&*failure.insert(error).text)));
        let network = Network::add(host, Source::Module(&module), NetworkOptions::default().deferred_weights(weights));
        failure.map_or(network, Err)
    }

    fn import(&self, shapes: Shapes) -> Result<Module> {
        let mut options = ImportOptions::default();
        options.shapes = shapes;
        options.constants = self.constants.clone();
        let module = self.file.import(&options)?;
        for (declared, &output) in self.file.outputs().iter().zip(module.functions()[0].outputs()) {
            let output = module.placeholder(output);
            if output.bounds.is_empty() {
                check_type(declared, &output.ty)?;
            }
        }
        Ok(module)
    }
}

pub fn input<'a>(inputs: &'a [DeclaredTensor], name: &str) -> Result<&'a DeclaredTensor> {
    let input = inputs.iter().find(|input| input.name == name);
    input.ok_or_else(|| error!(INVALID_NAME, "the graph has no input {name:?} that lacks a value"))
}

pub fn fixed_shape(tensor: &DeclaredTensor) -> Option<Vec<usize>> {
    let extent = |axis: &Dimension| if let Dimension::Fixed(extent) = *axis { Some(extent) } else { None };
    tensor.shape.as_ref()?.iter().map(extent).collect()
}

pub fn check_type(DeclaredTensor { name, element, shape, .. }: &DeclaredTensor, ty: &TensorType) -> Result<()> {
    let element = element.unwrap_or(ty.element);
    ensure!(element == ty.element, MISMATCHING_DATATYPE, "{name:?} must hold {element}, but is {ty}");
    let Some(shape) = shape else { return Ok(()) };
    let fits = |(axis, &size): (&Dimension, &usize)| axis.allows(size);
    let fits = shape.len() == ty.rank() && shape.iter().zip(&ty.shape).all(fits);
    let text = || shape.iter().map(Dimension::to_string).collect::<Vec<_>>().join(", ");
    ensure!(fits, MISMATCHING_SHAPE, "{name:?} must have the shape [{}], but is {ty}", text());
    Ok(())
}
