//! A model's inputs and outputs as it declares them, and which of the inputs need a value.
//!
//! One that has an initializer does not: that is its default. It is never an input of the compiled function, and a value
//! for it is given as a constant. Until version 4 of the format, every initializer had to be listed in that way.

use std::collections::HashSet;

use super::model::Model;
use super::noise;
use super::proto::{DimensionProto, ValueInfoProto};
use crate::import::{DeclaredTensor, Dimension, ImportOptions, Need, common};
use crate::tensor::Tensor;
use crate::tensor::proto::element_type;

const MASK: &str = "attention_mask";

impl Model {
    pub fn inputs(&self) -> Vec<DeclaredTensor> {
        self.given_inputs(&ImportOptions::default()).map(declared).collect()
    }

    pub fn outputs(&self) -> Vec<DeclaredTensor> {
        self.graph.output.iter().map(declared).collect()
    }

    pub fn interface(&self) -> Vec<(Need, DeclaredTensor)> {
        let inputs = self.needs().map(|(need, input)| (need, declared(input)));
        inputs.chain(noise::declared(&self.graph).map(|state| (Need::State, state))).collect()
    }

    /// The inputs that get their value from a run, or from `options`.
    pub(super) fn given_inputs(&self, options: &ImportOptions) -> impl Iterator<Item = &ValueInfoProto> {
        let is_given = |need, name| need == Need::Required || options.constants.contains_key(name);
        self.needs().filter(move |(need, input)| is_given(*need, &input.name)).map(|(_, input)| input)
    }

    /// The [given](Self::given_inputs) inputs, as they are declared. A decoder with state takes a mask of its past and its new
    /// tokens, though some of Optimum's name that axis as it is in the first step alone, or in a step of one token.
    pub fn declared_inputs(&self, options: &ImportOptions) -> Vec<DeclaredTensor> {
        let mut inputs: Vec<_> = self.given_inputs(options).map(declared).collect();
        let axis_of = |name: &str, axis: usize| {
            inputs
                .iter()
                .find(|input| input.name == name)?
                .shape
                .as_ref()?
                .get(axis)?
                .shared_symbol()
                .map(str::to_owned)
        };
        let past =
            options.state.keys().filter(|name| name.starts_with("past_key_values")).find_map(|name| axis_of(name, 2));
        if let (Some(mask), Some(new), Some(past)) = (axis_of(MASK, 1), axis_of("input_ids", 1), past)
            && (mask == new || (mask == format!("{past} + 1") && !options.sets(&mask)))
        {
            let shapes = inputs.iter_mut().filter(|input| input.name == MASK).flat_map(|input| &mut input.shape);
            shapes.for_each(|shape| shape[1] = Dimension::Named(format!("{past} + {new}")));
        }
        inputs
    }

    /// The value of the initializer `name`, if it has one that can be read.
    pub fn default_value(&self, name: &str) -> Option<Tensor> {
        let budget = common::budget(&self.bytes, self.node_count, &ImportOptions::default());
        match self.graph.initializer.iter().find(|tensor| tensor.name == name) {
            Some(dense) => self.tensors.load(dense, &budget).ok(),
            None => {
                let sparse = self.graph.sparse_initializer.iter().find(|sparse| sparse.values.name == name)?;
                self.tensors.load_sparse(sparse, &budget).ok()
            }
        }
    }

    pub fn has_weight(&self, name: &str) -> bool {
        self.graph.initializer_names().any(|known| known == name)
    }

    fn needs(&self) -> impl Iterator<Item = (Need, &ValueInfoProto)> {
        let initialized: HashSet<&str> = self.graph.initializer_names().collect();
        let need = move |name: &str| if initialized.contains(name) { Need::Optional } else { Need::Required };
        self.graph.input.iter().map(move |input| (need(&input.name), input))
    }
}

pub(super) fn declared(info: &ValueInfoProto) -> DeclaredTensor {
    // Exporters also spell an open size as -1 or as "?".
    let dimension = |dim: &DimensionProto| match dim.dim_value.map(usize::try_from) {
        Some(Ok(extent)) => Dimension::Fixed(extent),
        _ if matches!(dim.dim_param.as_str(), "" | "?") => Dimension::Unnamed,
        _ => Dimension::Named(dim.dim_param.clone()),
    };
    let ty = info.tensor_type();
    DeclaredTensor {
        name: info.name.clone(),
        element: ty.and_then(|ty| element_type(ty.elem_type.into()).ok()),
        shape: ty.and_then(|ty| ty.shape.as_ref()).map(|shape| shape.dim.iter().map(dimension).collect()),
    }
}
