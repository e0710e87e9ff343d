//! What a model says about itself.

use std::collections::BTreeMap;

use castnet_runtime_stub::Quantization;

use super::{Model, ModelFile};

/// The descriptive fields of an ONNX file. Those that it leaves out are empty. A TFLite file has only the property
/// `sample_rate`, if its metadata gives one.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Metadata {
    /// The program that wrote the file.
    pub producer: String,
    /// The model's namespace, such as `org.example`.
    pub domain: String,
    /// The version that its author gave it, if any.
    pub version: Option<i64>,
    /// The model's documentation.
    pub description: String,
    /// The name of its main graph.
    pub graph_name: String,
    /// That graph's documentation.
    pub graph_description: String,
    /// Whatever else its author has noted, such as a sample rate or the names of classes.
    pub properties: BTreeMap<String, String>,
}

impl ModelFile {
    /// What the file says about itself. None of it changes the compiled code.
    pub fn metadata(&self) -> Metadata {
        match &self.model {
            Model::Onnx(model) => model.metadata(),
            Model::Tflite(model) => model.metadata(),
        }
    }

    /// The scale and the zero point of each input that has them, which none does in ONNX.
    pub(crate) fn input_quantization(&self) -> BTreeMap<String, Quantization> {
        match &self.model {
            Model::Onnx(_) => BTreeMap::new(),
            Model::Tflite(model) => model.input_quantization(),
        }
    }
}
