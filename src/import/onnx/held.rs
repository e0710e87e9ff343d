//! ONNX's part of [holding a model](crate::import::held).

use std::collections::BTreeMap;

use super::job::Job;
use super::model::Model;
use super::proto::{DimensionProto, ShapeProto};
use super::{external, input_element, support};
use crate::graph::Result;
use crate::import::{Dimension, ImportError, ImportOptions};

impl Model {
    pub fn hold_external_data(&self) -> Result<()> {
        external::locations(&self.graph).into_iter().try_for_each(|location| self.tensors.hold(location))
    }

    pub fn check_support(&self) -> Result<(), ImportError> {
        let options = ImportOptions::default();
        self.opsets.check()?;
        self.expanded.clone()?;
        support::lacking_operators(&Job::new(self, &options)).map_or(Ok(()), Err)?;
        Ok(self.given_inputs(&options).try_for_each(|input| input_element(input).map(drop))?)
    }

    /// It takes over the external data of `original`, from whose bytes it was parsed.
    pub fn redeclare(&mut self, shapes: &BTreeMap<String, Vec<Dimension>>, original: &Self) {
        let dimension = |dimension: &Dimension| match dimension {
            Dimension::Fixed(extent) => DimensionProto { dim_value: Some(*extent as i64), dim_param: String::new() },
            Dimension::Named(name) => DimensionProto { dim_value: None, dim_param: name.clone() },
            Dimension::Unnamed => DimensionProto::default(),
        };
        for input in &mut self.graph.input {
            let declared = input.ty.as_mut().and_then(|ty| ty.tensor_type.as_mut());
            if let Some((ty, shape)) = declared.zip(shapes.get(&input.name)) {
                ty.shape = Some(ShapeProto { dim: shape.iter().map(dimension).collect() });
            }
        }
        self.graph.initializer.retain(|tensor| !shapes.contains_key(&tensor.name));
        self.graph.sparse_initializer.retain(|sparse| !shapes.contains_key(&sparse.values.name));
        self.tensors = original.tensors.clone();
    }
}
