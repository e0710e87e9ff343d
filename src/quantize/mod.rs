//! Profile-guided quantization: a [`Calibrator`] measures a float model on samples, and a [`Quantizer`] rewrites it
//! to multiply bytes.
//!
//! Both work on the optimized graph, where batch normalization is part of the weights. The rewritten graph only says
//! where tensors are quantized and dequantized. The compiler's first pass makes byte kernels of that, as it does for a
//! model that came quantized.
//!
//! ```
//! use castnet::quantize::{Calibrator, Identity, QuantizeOptions, Quantizer, products};
//! use castnet::{CompileOptions, ElementType, Module, Target, Tensor, TensorType};
//!
//! let mut module = Module::new();
//! let weights = module.add_constant("weights", Tensor::new([16, 8], &[0.5f32; 128])?);
//! let mut f = module.function("main");
//! let x = f.input("x", TensorType::new(ElementType::F32, [1, 16]))?;
//! f.set_layer("dense");
//! f.output("y", f.matmul(x, f.load(weights)?)?)?;
//! f.finish()?;
//!
//! let identity = Identity::new(&module, &[]);
//! let mut calibrator = Calibrator::new(&module, &module.functions()[0], &CompileOptions::new(Target::host()?))?;
//! calibrator.observe(&[Tensor::new([1, 16], &[1.0f32; 16])?])?;
//! let profile = calibrator.finish(identity.clone());
//!
//! let quantized = Quantizer::new(&module, &identity, &profile, &QuantizeOptions::default())?.module()?;
//! assert_eq!(products(&quantized.functions()[0])?[0].obstacle, None);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod calibrate;
mod choices;
mod histogram;
mod outliers;
mod plan;
mod profile;
mod range;
mod report;
mod rewrite;
mod rows;
mod tables;
mod weights;

use castnet_runtime_stub::{LoadError, Model};
use wildmatch::WildMatch;

pub use calibrate::Calibrator;
use choices::Choices;
pub use outliers::{RowScaling, Scaling};
use plan::Plan;
pub use profile::{Identity, Profile};
pub use range::{Ranges, Scheme};
pub use report::{LayerError, Product, is_quantized, products};

use crate::compile::{CompileError, CompileOptions, compile, optimize_widened};
use crate::execute::{ExecuteError, execute};
use crate::graph::{GraphError, Module};
use crate::runtime::{own_outputs, trimmed};
use crate::tensor::Tensor;

/// How to quantize.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// How a range becomes a scale and a zero point.
    pub scheme: Scheme,
    /// How a histogram becomes a range.
    pub ranges: Ranges,
    /// Patterns for the layers whose products or tables stay in float. `*` is any text, and `?` any character.
    pub keep_float: Vec<String>,
}

/// Why a model could not be calibrated or quantized.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QuantizeError {
    /// The model has no product to quantize.
    #[error("there is nothing to quantize: no convolution or matrix product has enough constant float weights")]
    NothingToQuantize,
    /// A tensor that was measured has no range.
    #[error("{tensor} holds {value}, so it has no range: check that the samples are finite and scaled as in training")]
    NotFinite {
        /// The tensor, in words.
        tensor: String,
        /// A NaN or an infinity.
        value: f32,
    },
    /// The text is not a whole profile.
    #[error("the profile is damaged, or is not a profile ({0}): calibrate again")]
    Damaged(String),
    /// The profile is from a later release.
    #[error("the profile has version {0}, which this release cannot read: upgrade castnet, or calibrate again")]
    Version(u64),
    /// The profile was measured on something else.
    #[error("the profile is from another model ({0}): calibrate this one")]
    OtherModel(String),
    /// A pattern of [`QuantizeOptions::keep_float`] has no effect.
    #[error("{pattern:?} matches no convolution, matrix product or embedding table; the first are {layers:?}")]
    UnusedPattern {
        /// The pattern.
        pattern: String,
        /// Some of the names that it could have matched.
        layers: Vec<String>,
    },
    /// The percentile of [`Ranges::Percentile`] is out of range.
    #[error("the percentile must be above 50 and at most 100, not {0}")]
    Percentile(f64),
    /// A graph could not be built.
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// The model could not be compiled.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// Its code could not be loaded.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// A run failed.
    #[error(transparent)]
    Execute(#[from] ExecuteError),
}

type Result<T, E = QuantizeError> = std::result::Result<T, E>;

/// A float module, with every decision on how to quantize it.
#[derive(Debug)]
pub struct Quantizer {
    optimized: Module,
    /// One for each function.
    choices: Vec<Choices>,
}

impl Quantizer {
    /// Decides how to quantize `module`, whose `identity` must be the one in `profile`. Its sizes may be any.
    pub fn new(module: &Module, identity: &Identity, profile: &Profile, options: &QuantizeOptions) -> Result<Self> {
        profile.check_model(identity)?;
        options.ranges.check()?;
        let optimized = optimize_widened(module)?;
        let plans: Vec<Plan> = optimized.functions().iter().map(|function| Plan::new(&function.graph)).collect();
        let kept: Vec<WildMatch> = options.keep_float.iter().map(|pattern| WildMatch::new(pattern)).collect();

        let mut layers = Vec::new();
        for (function, plan) in optimized.functions().iter().zip(&plans) {
            layers.extend(products(function)?.into_iter().map(|product| product.layers));
            layers.extend(plan.lookups.iter().map(|&lookup| report::names(&function.graph[lookup].origin)));
        }
        if let Some(unused) = kept.iter().position(|kept| !layers.iter().flatten().any(|name| kept.matches(name))) {
            let layers = layers.iter().filter_map(|names| names.first().cloned()).take(5).collect();
            return Err(QuantizeError::UnusedPattern { pattern: options.keep_float[unused].clone(), layers });
        }

        let functions = optimized.functions().iter().zip(plans);
        let choices = functions.map(|(function, plan)| Choices::new(&function.graph, plan, profile, options, &kept));
        Ok(Self { choices: choices.collect::<Result<_, _>>()?, optimized })
    }

    /// The quantized module. Its functions take and give what the float ones do.
    pub fn module(&self) -> Result<Module> {
        let mut module = self.optimized.clone();
        for (function, choices) in module.functions_mut().iter_mut().zip(&self.choices) {
            function.graph = choices.apply(&function.graph)?;
            function.graph.verify()?;
            function.training_form = None;
        }
        Ok(module)
    }
}

/// Compiles a module for this process.
fn load(module: &Module, options: &CompileOptions) -> Result<Model> {
    Ok(Model::from_image(compile(module, options)?.into_image())?)
}

/// Runs a model that is a [probe](Module::probe), and gives the meaningful part of each value.
fn run(model: &Model, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let function = &model.functions()[0];
    let outputs = execute(&mut model.session(function).map_err(ExecuteError::from)?, inputs)?;
    let io = function.bundle.io();
    let at = |position: usize| outputs.get(position + outputs.len() - io.len()).cloned();
    Ok(own_outputs(io).map(|symbol| trimmed(symbol, at).expect("a run keeps each count within its room")).collect())
}
