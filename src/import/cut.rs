//! A model that is cut short, so that it gives only some of its tensors.
//!
//! It takes only the inputs that those need. Options that are about the other inputs stay valid, so that adding outputs
//! to options which work never breaks them.

use std::sync::Arc;

use super::{DeclaredTensor, ImportError, ImportOptions, Model, ModelFile, suggestion};

impl ModelFile {
    /// The file as [`ImportOptions::outputs`] sees it. Its outputs are these tensors, each once, and its inputs are
    /// those that they need. It imports them without being told again.
    pub fn with_outputs(&self, names: &[String]) -> Result<Self, ImportError> {
        let mut distinct: Vec<&str> = Vec::new();
        for name in names {
            if !distinct.contains(&name.as_str()) {
                distinct.push(name);
            }
        }
        if distinct.is_empty() {
            return Err(ImportError::Options("no output is named".to_owned()));
        }
        let whole = self.whole().unwrap_or(self);
        let model = match &whole.model {
            Model::Onnx(model) => Model::Onnx(Arc::new(model.cut(&distinct)?)),
            Model::Tflite(model) => Model::Tflite(Arc::new(model.cut(&distinct)?)),
        };
        Ok(Self { whole: Some(Arc::new(whole.clone())), ..Self::new(self.path(), self.contents.clone(), model) })
    }

    /// The model that it was cut from, if it was.
    pub(crate) fn whole(&self) -> Option<&Self> {
        self.whole.as_deref()
    }

    /// The file that `options` mean, and the options for it: with no outputs, and with their state spelled out. The next
    /// values of state are computed whether or not they are named, unless nothing but the part that is cut off reads that state.
    pub(crate) fn cut_by(&self, options: &ImportOptions) -> Result<(Self, ImportOptions), ImportError> {
        if options.outputs.is_empty() {
            return Ok((self.clone(), options.with_state_named(&self.inputs, &self.outputs)?));
        }
        let named = self.with_outputs(&options.outputs)?;
        let mut options = options.with_state_named(&self.inputs, &[&self.outputs[..], &named.outputs].concat())?;
        let names = std::mem::take(&mut options.outputs);
        while !options.state.is_empty() {
            let file = self.with_outputs(&names.iter().chain(options.state.values()).cloned().collect::<Vec<_>>())?;
            let pairs = options.state.len();
            options.state.retain(|state, _| file.inputs.iter().any(|input| input.name == *state));
            if options.state.len() == pairs {
                return Ok((file, options));
            }
        }
        Ok((named, options))
    }

    /// `options`, without what they say only of the inputs that are cut off.
    pub(super) fn without_cut_off(&self, options: &ImportOptions) -> ImportOptions {
        let Some(whole) = self.whole() else { return options.clone() };
        let [kept, mut cut_off] =
            [self, whole].map(|file| file.interface().into_iter().map(|(_, input)| input).collect::<Vec<_>>());
        cut_off.retain(|input: &DeclaredTensor| kept.iter().all(|other| other.name != input.name));
        options.without_inputs(&cut_off, &kept)
    }
}

/// The error for an output that is none of the `known` tensors.
pub(super) fn no_such_tensor<'a>(name: &str, known: impl Iterator<Item = &'a str> + Clone) -> ImportError {
    // Tables show only the first of the names that a converter has joined.
    let first = name.split(';').next().filter(|first| !first.is_empty());
    let nearest = match known.clone().find(|joined| joined.split(';').next() == first) {
        Some(joined) => format!("; did you mean {joined:?}?"),
        None => suggestion(name, known),
    };
    ImportError::Options(format!("the model has no tensor {name:?} to be an output{nearest}"))
}
