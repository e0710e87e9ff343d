//! Turns a module into one that trains itself.
//!
//! A training step is an ordinary function. Its weights and its optimizer's state are placeholders that it reads and
//! writes, so one run is one step, and it compiles to an object or a stream like any other.
//!
//! ```
//! use castnet::runtime::{CpuBackend, ExecutionEngine, Mode};
//! use castnet::train::{Loss, Optimizer, TrainOptions};
//! use castnet::{ElementType, Tensor, TensorType};
//!
//! let mut engine = ExecutionEngine::new(CpuBackend::host()?);
//! let weights = engine.module_mut().add_constant("weights", Tensor::vector(&[0.0f32, 0.0]));
//! let mut f = engine.module_mut().function("main");
//! let x = f.input("x", TensorType::new(ElementType::F32, [1, 2]))?;
//! f.output("y", f.matmul(x, f.load(weights)?)?)?;
//! f.finish()?;
//! engine.compile(Mode::Training(TrainOptions::new(Loss::MeanSquaredError, Optimizer::Sgd { momentum: 0.0 })))?;
//!
//! let mut bindings = engine.bindings()?;
//! bindings.insert("x", Tensor::new([1, 2], &[1.0f32, 2.0])?)?;
//! bindings.insert("labels", Tensor::vector(&[4.0f32]))?;
//! bindings.insert("learning_rate", Tensor::scalar(ElementType::F32, 0.125))?;
//! engine.run(Some("step"), &mut bindings)?;
//! assert_eq!(bindings.get("weights"), Some(&Tensor::vector(&[1.0f32, 2.0])));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod gradient;
mod loss;
mod names;
mod optimizer;
mod state;
mod step;
mod weights;

use std::collections::BTreeSet;

pub use loss::Loss;
pub use optimizer::Optimizer;
use state::State;

use crate::graph::{Function, GraphError, Module, Placeholder, bail, ensure};
use crate::size::Variable;
use crate::tensor::{Tensor, TensorType};

/// How to train.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TrainOptions {
    /// What to make small.
    pub loss: Loss,
    /// How to change the weights.
    pub optimizer: Optimizer,
    /// Each gradient grows by this times the sign of its weight.
    pub l1_decay: f64,
    /// Each gradient grows by this times its weight.
    pub l2_decay: f64,
    /// Patterns for the names of tensors that must not change, in which `*` is any text and `?` any character. Each
    /// must match something.
    pub frozen: Vec<String>,
    /// Decides, with the number of the step, what dropout drops.
    pub seed: u32,
}

impl TrainOptions {
    /// Trains every weight, with no decay.
    pub fn new(loss: Loss, optimizer: Optimizer) -> Self {
        Self { loss, optimizer, l1_decay: 0.0, l2_decay: 0.0, frozen: Vec::new(), seed: 0 }
    }
}

/// A module that trains itself, and what its placeholders mean.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Training {
    /// Each of the original functions, which now reads its weights from their placeholders, and then the step of each.
    /// The original placeholders keep their handles.
    pub module: Module,
    /// For each original function, its step.
    pub steps: Vec<Step>,
    /// The model's tensors that the steps change: its weights, and its running statistics.
    pub weights: Vec<Weight>,
    /// The names of the model's other tensors of several floats, which it does not use as weights.
    pub constants: Vec<String>,
    /// The `f32` scalar input `learning_rate`.
    pub learning_rate: Placeholder,
    /// The value that each state has before the first step, apart from placeholders that were trainable already.
    pub initial: Vec<(Placeholder, Tensor)>,
}

/// A function that takes a batch and its labels, and makes one step. It also writes the original's first output, as it
/// was before the step. A name that the module has already gets underscores appended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// `step`, or if the module has several functions the original's name followed by `_step`.
    pub function: String,
    /// The input `labels`, if the loss has any.
    pub labels: Option<Placeholder>,
    /// The scalar output `loss`.
    pub loss: Placeholder,
}

/// A tensor of the model that training changes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Weight {
    /// The name that [`params`](crate::ImportOptions::params) takes it by, which its placeholder has too.
    pub name: String,
    /// The model's type for it. The placeholder of a constant holds a narrow float as `f32`, so that small steps count.
    pub ty: TensorType,
    /// The state that holds it.
    pub placeholder: Placeholder,
    /// With [`Optimizer::Gradients`], the output that gets its gradient. Running statistics have none.
    pub gradient: Option<Placeholder>,
    /// Whether it is a running statistic, which follows the batches and not a gradient.
    pub is_statistic: bool,
}

/// Differentiates every function of `module`.
///
/// The weights are its [trainable](Module::mark_trainable) placeholders, and those of its named constants that are used
/// as weights and not as an epsilon, a scale, a mask or a statistic. It is an error if the loss depends on one only
/// through an operation that has no gradient, and if a function has [sizes](Function::sizes) that its caller gives.
pub fn differentiate(module: &Module, options: &TrainOptions) -> Result<Training, GraphError> {
    options.optimizer.check()?;
    let decays = [options.l1_decay, options.l2_decay];
    ensure!(decays.iter().all(|decay| (0.0..f64::INFINITY).contains(decay)), "a decay must be 0 or more");
    module.functions().iter().try_for_each(check_fixed)?;
    let mut trained = module.with_functions(Vec::new()).without_constants();
    let state = State::new(module, &mut trained, options)?;
    for function in module.functions() {
        step::inference(&mut trained, function, &state)?;
    }
    let mut steps = Vec::new();
    for function in module.functions() {
        let name = if module.functions().len() == 1 { "step".to_owned() } else { format!("{}_step", function.name()) };
        steps.push(step::step(&mut trained, name, function, &state, options)?);
    }
    let State { tensors, constants, learning_rate, initial, .. } = state;
    let weights = tensors.into_iter().map(|tensor| tensor.weight).collect();
    Ok(Training { module: trained, steps, weights, constants, learning_rate, initial })
}

fn check_fixed(function: &Function) -> Result<(), GraphError> {
    let Some(size) = function.sizes().first() else { return Ok(()) };
    let flags: BTreeSet<&str> = function.sizes().iter().filter_map(Variable::flag).collect();
    let advice =
        if flags.is_empty() { String::new() } else { format!(": fix it with {}", Vec::from_iter(flags).join(" ")) };
    bail!(NotConstant, "training needs inputs of fixed shapes, but the size {size} is open{advice}")
}

impl Training {
    /// The module with one more function, `init`, which writes the [initial](Self::initial) state. Compiled, it is all
    /// that a program needs in order to train.
    pub fn standalone(&self) -> Result<Module, GraphError> {
        let mut module = self.module.clone();
        let mut init = module.function(&step::free_name(&self.module, "init".to_owned()));
        for (placeholder, tensor) in &self.initial {
            let is_zero = tensor.bytes().iter().all(|&byte| byte == 0);
            let value = if is_zero { init.full(tensor.ty(), 0) } else { init.constant(tensor.clone()) };
            init.write(*placeholder, value?)?;
        }
        init.finish()?;
        Ok(module)
    }
}
