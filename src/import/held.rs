//! A model that is held for long, and imported again and again as its inputs change.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::{Dimension, ImportError, Model, ModelFile, file};
use crate::tensor::pages;

/// An input or an output in ONNX's own words, which also cover what castnet cannot take.
#[derive(serde::Serialize)]
pub(crate) struct Spelled {
    pub name: String,
    /// Such as `tensor(float)` or `seq(map(int64,tensor(float)))`.
    #[serde(rename = "type")]
    pub ty: String,
    /// A number, a name or nothing for each axis, unless the rank is unknown.
    pub shape: Option<Vec<serde_json::Value>>,
    /// castnet's name for the type of a tensor's elements, if it has one.
    pub element: Option<&'static str>,
    pub has_default: bool,
}

/// What an ONNX file says that it takes and gives.
#[derive(serde::Serialize)]
pub(crate) struct Declarations {
    pub ir_version: i64,
    pub inputs: Vec<Spelled>,
    pub outputs: Vec<Spelled>,
}

impl ModelFile {
    /// Like [`open`](Self::open), but copies the file and its external data, which may then change.
    pub(crate) fn read(path: impl AsRef<Path>) -> Result<Self, ImportError> {
        let path = path.as_ref();
        let mapped = file::map(path).map_err(|cause| ImportError::Read { path: path.to_owned(), cause })?;
        let file = Self::parse(pages::copy::<u8>(&mapped).into(), Some(path))?;
        if let Model::Onnx(model) = &file.model {
            model.hold_external_data()?;
        }
        Ok(file)
    }

    /// `None` for a TFLite file.
    pub(crate) fn declarations(&self) -> Option<Declarations> {
        if let Model::Onnx(model) = &self.model { Some(model.declarations()) } else { None }
    }

    /// Fails for what no sizes or values of the inputs could mend, such as an operator that is lacking.
    pub(crate) fn check_support(&self) -> Result<(), ImportError> {
        if let Model::Onnx(model) = &self.model { model.check_support() } else { Ok(()) }
    }

    /// The same ONNX model, in which the inputs of `shapes` are declared with those, and have no default.
    pub(crate) fn redeclared(&self, shapes: &BTreeMap<String, Vec<Dimension>>) -> Result<Self, ImportError> {
        let mut file = Self::parse(self.contents.clone(), self.path())?;
        if let (Model::Onnx(model), Model::Onnx(original)) = (&mut file.model, &self.model) {
            Arc::get_mut(model).expect("it has just been parsed").redeclare(shapes, original);
            file.inputs = model.inputs();
        }
        Ok(file)
    }
}
