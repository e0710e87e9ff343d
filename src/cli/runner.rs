//! One function, ready to run on either backend.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use castnet::runtime::{CompiledFunction, ExecutionContext, RuntimeError, TraceContext};
use castnet::stub::{Category, RuntimeBundle, SizeRange, Symbol};
use castnet::{Status, Tensor, TensorType};

use super::inputs::{Named, seeded};
use super::media::Stated;
use super::names::Names;
use super::{sizes, text};
use crate::runtime::{own_outputs, trimmed};

pub struct Runner {
    pub function: Arc<dyn CompiledFunction>,
}

/// What a run has written.
pub struct Results {
    /// For the next run.
    pub state: Vec<(String, Tensor)>,
    /// The model's own, each trimmed to its meaningful entries.
    pub outputs: Vec<(String, Tensor)>,
}

impl Results {
    pub fn all(&self) -> impl Iterator<Item = &(String, Tensor)> {
        self.state.iter().chain(&self.outputs)
    }
}

impl Runner {
    /// The first of `functions` that takes `inputs`, which need not be all of its own.
    pub fn choose(functions: Vec<Arc<dyn CompiledFunction>>, inputs: &Named) -> Result<Self> {
        let mut misfits = Vec::new();
        for function in functions {
            match misfit(function.bundle(), inputs) {
                Some(misfit) => misfits.push(misfit),
                None => return Ok(Self { function }),
            }
        }
        misfits.dedup();
        match &misfits[..] {
            [misfit] => bail!("{misfit}"),
            _ => bail!("no function fits the inputs:\n  {}", misfits.join("\n  ")),
        }
    }

    /// Whether it takes `inputs`.
    pub fn fits(&self, inputs: &Named) -> bool {
        misfit(self.function.bundle(), inputs).is_none()
    }

    /// The inputs in the function's order, with seeded values for those that `given` lacks. It says so if that leaves it
    /// to choose a size.
    pub fn arguments(&self, given: &Named) -> Result<Vec<Tensor>> {
        let bundle = self.function.bundle();
        let sizes = sizes::chosen(bundle, given);
        let shown = sizes::shown(bundle, given);
        let is_chosen = |(position, size): (usize, &SizeRange)| {
            shown[position].is_none() && size.low < size.high && !sizes::is_length_of_state(bundle, position)
        };
        if bundle.sizes.iter().enumerate().any(is_chosen) {
            text::note(&format!("note: seeded inputs have the sizes {}", sizes::listed(bundle, &sizes)));
        }
        let argument =
            |(seed, symbol): (u64, &Symbol)| match (given.get(&symbol.name), TensorType::for_sizes(symbol, &sizes)) {
                (Some(tensor), _) => Ok(tensor.clone()),
                (None, ty) if symbol.category == Category::State => Ok(Tensor::zeros(ty)?),
                (None, ty) if let Some(value) = first_step_value(bundle, symbol) => {
                    Ok(Tensor::from_fn(ty, |_| value.into())?)
                }
                (None, ty) => seeded(&ty, seed),
            };
        (0..).zip(bundle.inputs()).map(argument).collect()
    }

    /// A context with the arguments and room for the outputs. It binds by position, because names may repeat.
    /// State that grows has the same length in each run on it.
    pub fn bind(&self, arguments: &[Tensor]) -> Result<ExecutionContext> {
        let bundle = self.function.bundle();
        let mut context = ExecutionContext::default();
        if let Some(array) = bundle.sizes_symbol() {
            let shape = |tensor: &Tensor| tensor.shape().iter().map(|&extent| extent as u64).collect();
            let sizes = bundle.sizes_for(&arguments.iter().map(shape).collect::<Vec<Vec<u64>>>())?;
            context.set_external(array.offset as usize, Some(Tensor::vector(&sizes).into()));
        }
        for (symbol, tensor) in bundle.inputs().iter().zip(arguments) {
            context.set_external(symbol.offset as usize, Some(tensor.in_room(symbol)?.into()));
        }
        context.prepare(bundle)?;
        for symbol in bundle.outputs() {
            let output = Tensor::zeros(TensorType::for_sizes(symbol, context.sizes()))?;
            context.set_external(symbol.offset as usize, Some(output.into()));
        }
        Ok(context)
    }

    /// How long it takes to [`execute`](Self::execute).
    pub fn time(&self, context: &mut ExecutionContext) -> Result<Duration> {
        let start = Instant::now();
        self.execute(context)?;
        Ok(start.elapsed())
    }

    /// Runs on a context that is [bound](Self::bind).
    pub fn execute(&self, context: &mut ExecutionContext) -> Result<()> {
        let bundle = self.function.bundle();
        self.function.execute(context).map_err(|error| match error {
            RuntimeError::Stopped(Status::SizesDisagree) if !bundle.sizes.is_empty() => {
                anyhow!(
                    "{error}: they are {}, of the ranges {}",
                    sizes::listed(bundle, context.sizes()),
                    sizes::ranges(bundle)
                )
            }
            RuntimeError::Stopped(Status::BoundExceeded) => anyhow!("{error}: give the model a greater --bound"),
            _ => error.into(),
        })
    }

    /// Runs once.
    pub fn run(&self, arguments: &[Tensor], trace: Option<TraceContext>) -> Result<Results> {
        let bundle = self.function.bundle();
        let mut context = self.bind(arguments)?;
        context.set_trace(trace);
        self.execute(&mut context)?;
        let trim = |symbol: &Symbol| {
            let tensor = trimmed(symbol, |position| context.external(position).map(|external| external.to_tensor()));
            let tensor = tensor.with_context(|| format!("the count of {:?} is out of range", symbol.name))?;
            Ok((symbol.name.clone(), tensor))
        };
        let next = |symbol: &Symbol| {
            let shape = symbol.next_shape_for(context.sizes());
            Ok((symbol.name.clone(), Tensor::from_room(symbol, &shape, context.bytes(symbol)?)?))
        };
        let state = bundle.state().map(next).collect::<Result<_>>()?;
        Ok(Results { state, outputs: own_outputs(bundle.io()).map(trim).collect::<Result<_>>()? })
    }
}

/// What fills an input of a decoder that arbitrary values would stop: a mask that hides nothing, or a flag that says that there
/// is no past.
fn first_step_value(bundle: &RuntimeBundle, input: &Symbol) -> Option<u8> {
    let is_mask = input.name.contains("mask") && !input.element.is_float();
    (bundle.has_growing_state() && (is_mask || input.name == "use_cache_branch")).then_some(is_mask.into())
}

/// What a function calls its tensors.
pub fn names(bundle: &RuntimeBundle) -> Names {
    let name = |symbol: &Symbol| symbol.name.clone();
    Names {
        declared: bundle.inputs().iter().map(name).collect(),
        inputs: bundle.inputs().iter().filter(|symbol| symbol.category == Category::Input).map(name).collect(),
        optional: Vec::new(),
        state: bundle.state().map(name).collect(),
        outputs: own_outputs(bundle.io()).map(name).collect(),
        next: BTreeMap::new(),
        whole: None,
        fixed: bundle.fixed_inputs.clone(),
        forms: bundle.inputs().iter().map(|symbol| (name(symbol), symbol.into())).collect(),
        sound: Stated::of_function(bundle),
    }
}

/// Why a function cannot take `inputs`, if it cannot.
fn misfit(bundle: &RuntimeBundle, inputs: &Named) -> Option<String> {
    let sizes = sizes::chosen(bundle, inputs);
    let mut shapes = Vec::new();
    for symbol @ Symbol { name, .. } in bundle.inputs() {
        let given = inputs.get(name).map(Tensor::ty);
        if let Some(given) = given.filter(|given| **given != TensorType::nearest_to(symbol, &given.shape)) {
            let ty = sizes::type_of(symbol, bundle);
            return Some(format!("the input {name:?} must be {ty}, but the tensor given is {given}"));
        }
        let shape = given.map(|given| given.shape.iter().map(|&extent| extent as u64).collect());
        shapes.push(shape.unwrap_or_else(|| symbol.shape_for(&sizes)));
    }
    bundle.sizes_for(&shapes).err().map(|error| error.to_string())
}
