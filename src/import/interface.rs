//! What a model takes: the inputs that it needs, those that have a default, and its state.

use std::collections::HashMap;

use super::{DeclaredTensor, ImportOptions, Model, ModelFile};
use crate::graph::Module;
use crate::tensor::Tensor;

/// The state that says whether a TFLite model has run, and so has given its variables their first values.
pub(crate) const STARTED: &str = "started";

/// The state of a model's random operators, a `u64[]` that each run advances. Any value is a seed.
pub(crate) const RANDOM: &str = "random_state";

/// Whether `name` is [`RANDOM`], or what that becomes where the model has such a name itself.
pub(crate) fn is_random_name(name: &str) -> bool {
    name.trim_end_matches('_') == RANDOM
}

/// Whether a run needs a value for a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Required,
    /// It has a default, and can be given another value only as a constant.
    Optional,
    /// The run updates it, and zeros are a fresh start.
    State,
}

impl ModelFile {
    /// The inputs that have a default, which in ONNX is an initializer of the same name. They are no inputs of a
    /// compiled function: [`ImportOptions::constants`] gives one another value.
    pub fn optional_inputs(&self) -> Vec<DeclaredTensor> {
        self.interface().into_iter().filter(|(need, _)| *need == Need::Optional).map(|(_, input)| input).collect()
    }

    /// Every tensor that can be given a value, in the model's order.
    pub(crate) fn interface(&self) -> Vec<(Need, DeclaredTensor)> {
        match &self.model {
            Model::Onnx(model) => model.interface(),
            Model::Tflite(model) => model.interface(),
        }
    }

    /// Whether `value` is the default of the optional input `name`.
    pub(crate) fn is_default(&self, name: &str, value: &Tensor) -> bool {
        matches!(&self.model, Model::Onnx(model) if model.default_value(name).as_ref() == Some(value))
    }

    /// Whether the file stores a tensor under this name.
    pub(crate) fn has_weight(&self, name: &str) -> bool {
        match &self.model {
            Model::Onnx(model) => model.has_weight(name),
            Model::Tflite(model) => model.has_weight(name),
        }
    }

    /// Records in `module` the inputs whose values have become part of it, so that a run can refuse another value.
    pub(super) fn record_fixed_inputs(&self, module: &mut Module, options: &ImportOptions) {
        let weights: HashMap<&str, &Tensor> = module.constants().map(|(_, name, tensor)| (name, tensor)).collect();
        // A default that is sparse, or that nothing reads, is not at hand. No value is then taken for it.
        let unknown = Tensor::vector::<bool>(&[]);
        let fixed = self.interface().into_iter().filter_map(|(need, DeclaredTensor { name, .. })| {
            let default = || (need == Need::Optional).then(|| weights.get(&*name).copied().unwrap_or(&unknown));
            Some(options.constants.get(&name).or_else(default)?.as_fixed_input(&name))
        });
        module.fixed_inputs = fixed.collect();
    }
}
