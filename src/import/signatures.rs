//! The choice among the signatures of a TFLite file.

use std::sync::Arc;

use super::{ImportError, ImportOptions, Model, ModelFile};

impl ModelFile {
    /// The names of a TFLite file's signatures. An ONNX file has none.
    pub fn signatures(&self) -> Vec<String> {
        match &self.model {
            Model::Onnx(_) => Vec::new(),
            Model::Tflite(model) => model.signatures(),
        }
    }

    /// The file as [`ImportOptions::signatures`] sees it. Its inputs and outputs are
    /// those of all these signatures, each name once, and it imports them without being told again.
    pub fn with_signatures(&self, names: &[String]) -> Result<Self, ImportError> {
        let Model::Tflite(model) = &self.model else {
            return Err(ImportError::Options(
                "only a TFLite file has signatures, and this is an ONNX model".to_owned(),
            ));
        };
        let model = Model::Tflite(Arc::new(model.select(names)?));
        let whole = self.whole().map(|whole| whole.with_signatures(names)).transpose()?.map(Arc::new);
        Ok(Self { whole, ..Self::new(self.path(), self.contents.clone(), model) })
    }

    /// What of `options` applies to one of the signatures that it imports.
    pub(crate) fn options_for(&self, signature: &str, options: &ImportOptions) -> ImportOptions {
        match &self.model {
            Model::Onnx(_) => options.clone(),
            Model::Tflite(model) => model.options_for(signature, &self.without_cut_off(options)),
        }
    }
}
