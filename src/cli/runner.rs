//! One function, ready to run on either backend.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use castnet::runtime::{CompiledFunction, ExecutionContext, RuntimeError, TraceContext};
use castnet::stub::{Category, RuntimeBundle, Symbol};
use castnet::{Status, Tensor, TensorType};

use super::inputs::{Named, seeded};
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
        if sizes::shown(bundle, given)
            .iter()
            .zip(&bundle.sizes)
            .any(|(shown, size)| shown.is_none() && size.low < size.high)
        {
            text::note(&format!("note: seeded inputs have the sizes {}", sizes::listed(bundle, &sizes)));
        }
        let argument =
            |(seed, symbol): (u64, &Symbol)| match (given.get(&symbol.name), TensorType::for_sizes(symbol, &sizes)) {
                (Some(tensor), _) => Ok(tensor.clone()),
                (None, ty) if symbol.category == Category::State => Ok(Tensor::zeros(ty)?),
                (None, ty) => seeded(&ty, seed),
            };
        (0..).zip(bundle.inputs()).map(argument).collect()
    }

    /// A context with the arguments and room for the outputs. It binds by position, because names may repeat.
    pub fn bind(&self, arguments: &[Tensor]) -> Result<ExecutionContext> {
        let bundle = self.function.bundle();
        let mut context = ExecutionContext::default();
        for (position, tensor) in arguments.iter().enumerate() {
            context.set_external(position, Some(tensor.clone().into()));
        }
        context.prepare(bundle)?;
        for symbol in bundle.outputs() {
            let output = Tensor::zeros(TensorType::for_sizes(symbol, context.sizes()))?;
            context.set_external(symbol.offset as usize, Some(output.into()));
        }
        Ok(context)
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
        let state = of_category(bundle, Category::State).map(trim).collect::<Result<_>>()?;
        Ok(Results { state, outputs: own_outputs(bundle.io()).map(trim).collect::<Result<_>>()? })
    }
}

/// What a function calls its tensors.
pub fn names(bundle: &RuntimeBundle) -> Names {
    let name = |symbol: &Symbol| symbol.name.clone();
    Names {
        declared: bundle.inputs().iter().map(name).collect(),
        inputs: of_category(bundle, Category::Input).map(name).collect(),
        optional: Vec::new(),
        state: of_category(bundle, Category::State).map(name).collect(),
        outputs: own_outputs(bundle.io()).map(name).collect(),
        fixed: bundle.fixed_inputs.clone(),
        forms: bundle.inputs().iter().map(|symbol| (name(symbol), symbol.into())).collect(),
    }
}

fn of_category(bundle: &RuntimeBundle, category: Category) -> impl Iterator<Item = &Symbol> {
    bundle.io().iter().filter(move |symbol| symbol.category == category)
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
