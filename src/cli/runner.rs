//! One function, ready to run on either backend.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use castnet::runtime::{CompiledFunction, ExecutionContext, TraceContext};
use castnet::stub::{Category, RuntimeBundle, Symbol};
use castnet::{Tensor, TensorType};

use super::inputs::{Named, seeded};
use super::names::Names;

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

    /// The inputs in the function's order, with seeded values for those that `given` lacks.
    pub fn arguments(&self, given: &Named) -> Result<Vec<Tensor>> {
        let argument = |(seed, symbol): (u64, &Symbol)| match given.get(&symbol.name) {
            Some(tensor) => Ok(tensor.clone()),
            None if symbol.category == Category::State => Ok(Tensor::zeros(symbol.into())?),
            None => seeded(&symbol.into(), seed),
        };
        (0..).zip(self.function.bundle().inputs()).map(argument).collect()
    }

    /// A context with the arguments and room for the outputs. It binds by position, because names may repeat.
    pub fn bind(&self, arguments: &[Tensor]) -> Result<ExecutionContext> {
        let mut context = ExecutionContext::default();
        for (position, symbol) in self.function.bundle().io().iter().enumerate() {
            let tensor = arguments.get(position).cloned().map_or_else(|| Tensor::zeros(symbol.into()), Ok)?;
            context.set_external(position, Some(tensor.into()));
        }
        Ok(context)
    }

    /// Runs once.
    pub fn run(&self, arguments: &[Tensor], trace: Option<TraceContext>) -> Result<Results> {
        let bundle = self.function.bundle();
        let mut context = self.bind(arguments)?;
        context.set_trace(trace);
        self.function.execute(&mut context)?;
        let trim = |symbol: &Symbol| {
            let mut tensor = context.read(symbol)?;
            for bound in &symbol.bounds {
                let count = context.external(bound.count as usize).and_then(|count| count.to_tensor().scalars().next());
                let count = count.and_then(|count| usize::try_from(count.to_i64()).ok());
                let trimmed = count.and_then(|count| leading(&tensor, bound.axis as usize, count));
                tensor = trimmed.with_context(|| format!("the count of {:?} is out of range", symbol.name))?;
            }
            Ok((symbol.name.clone(), tensor))
        };
        let state = of_category(bundle, Category::State).map(trim).collect::<Result<_>>()?;
        Ok(Results { state, outputs: own_outputs(bundle).map(trim).collect::<Result<_>>()? })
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
        outputs: own_outputs(bundle).map(name).collect(),
        fixed: bundle.fixed_inputs.clone(),
        forms: bundle.inputs().iter().map(|symbol| (name(symbol), symbol.into())).collect(),
    }
}

fn of_category(bundle: &RuntimeBundle, category: Category) -> impl Iterator<Item = &Symbol> {
    bundle.io().iter().filter(move |symbol| symbol.category == category)
}

/// The outputs, but for the counts of bounded axes.
fn own_outputs(bundle: &RuntimeBundle) -> impl Iterator<Item = &Symbol> {
    let bounds = || bundle.io().iter().flat_map(|symbol| &symbol.bounds);
    bundle.outputs().iter().filter(move |symbol| !bounds().any(|bound| u64::from(bound.count) == symbol.offset))
}

/// Why a function cannot take `inputs`, if it cannot.
fn misfit(bundle: &RuntimeBundle, inputs: &Named) -> Option<String> {
    bundle.inputs().iter().find_map(|symbol| {
        let name = &symbol.name;
        let ty = TensorType::from(symbol);
        let given = inputs.get(&symbol.name)?.ty();
        (*given != ty).then(|| format!("the input {name:?} must be {ty}, but the tensor given is {given}"))
    })
}

/// The first `count` entries along `axis`, if there are that many.
fn leading(tensor: &Tensor, axis: usize, count: usize) -> Option<Tensor> {
    let extent = *tensor.shape().get(axis).filter(|&&extent| count <= extent)?;
    let entry = TensorType::new(tensor.element(), &tensor.shape()[axis + 1..]).byte_size();
    let rows = tensor.bytes().chunks((extent * entry).max(1));
    let bytes: Vec<u8> = rows.flat_map(|row| &row[..count * entry]).copied().collect();
    let mut ty = tensor.ty().clone();
    ty.shape[axis] = count;
    Tensor::from_bytes(ty, &bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_trimmed_along_any_axis() {
        let tensor = Tensor::new([2, 3], &[1, 2, 3, 4, 5, 6]).unwrap();
        assert_eq!(leading(&tensor, 1, 2), Tensor::new([2, 2], &[1, 2, 4, 5]).ok());
        assert_eq!(leading(&tensor, 0, 1), Tensor::new([1, 3], &[1, 2, 3]).ok());
        assert_eq!(leading(&tensor, 1, 0), Tensor::new::<i32>([2, 0], &[]).ok());
        assert_eq!(leading(&tensor, 1, 4), None);
    }
}
