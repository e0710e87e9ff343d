//! One function, ready to run on either backend.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use castnet::stub::{Category, Input, KernelInfo, Model, Output, RuntimeBundle, Session, Symbol, ThreadPool};
use castnet::{Function, Module, Tensor, TensorType};

use super::inputs::{Named, Names, seeded};

/// One of the caller's tensors.
struct Port {
    name: String,
    ty: TensorType,
    /// Each axis whose length depends on the data, with the position among the outputs of its count.
    bounds: Vec<(usize, usize)>,
}

/// The tensors that a function reads and writes. State is in both lists.
pub struct Signature {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

pub fn type_of(symbol: &Symbol) -> TensorType {
    TensorType::new(symbol.element, symbol.shape.iter().map(|&extent| extent as usize).collect::<Vec<_>>())
}

impl Signature {
    pub fn of_bundle(bundle: &RuntimeBundle) -> Self {
        let written = || bundle.io().iter().filter(|symbol| symbol.category != Category::Input);
        let position = |count: u32| written().position(|symbol| symbol.offset == u64::from(count));
        let port = |symbol: &Symbol| {
            let bounds = symbol.bounds.iter().filter_map(|bound| Some((bound.axis as usize, position(bound.count)?)));
            Port { name: symbol.name.clone(), ty: type_of(symbol), bounds: bounds.collect() }
        };
        Self { inputs: bundle.inputs().iter().map(port).collect(), outputs: written().map(port).collect() }
    }

    fn of_function(module: &Module, function: &Function) -> Self {
        let position = |count| function.outputs().iter().position(|&output| output == count);
        let port = |&placeholder| {
            let info = module.placeholder(placeholder);
            let bounds = info.bounds.iter().filter_map(|&(axis, count)| Some((axis, position(count)?)));
            Port { name: info.name.clone(), ty: info.ty.clone(), bounds: bounds.collect() }
        };
        Self {
            inputs: function.inputs().iter().map(port).collect(),
            outputs: function.outputs().iter().map(port).collect(),
        }
    }

    pub fn names(&self) -> Names {
        let inputs: Vec<String> = self.inputs.iter().map(|port| port.name.clone()).collect();
        Names { declared: inputs.clone(), inputs, outputs: self.shown().map(|(_, port)| port.name.clone()).collect() }
    }

    /// The model's own outputs with their positions: all but the counts.
    fn shown(&self) -> impl Iterator<Item = (usize, &Port)> {
        let counts: Vec<usize> = self.outputs.iter().flat_map(|port| &port.bounds).map(|bound| bound.1).collect();
        self.outputs.iter().enumerate().filter(move |(position, _)| !counts.contains(position))
    }

    /// Why the function cannot take `inputs`, if it cannot.
    fn misfit(&self, inputs: &Named) -> Option<String> {
        self.inputs.iter().find_map(|Port { name, ty, .. }| {
            let given = inputs.get(name)?.ty();
            (given != ty).then(|| format!("the input {name:?} must be {ty}, but the tensor given is {given}"))
        })
    }

    /// The first of `signatures` that takes `inputs`, with its position.
    fn choose(signatures: impl Iterator<Item = Self>, inputs: &Named) -> Result<(usize, Self)> {
        let mut misfits = Vec::new();
        for (position, signature) in signatures.enumerate() {
            match signature.misfit(inputs) {
                Some(misfit) => misfits.push(misfit),
                None => return Ok((position, signature)),
            }
        }
        misfits.dedup();
        match &misfits[..] {
            [misfit] => bail!("{misfit}"),
            _ => bail!("no function fits the inputs:\n  {}", misfits.join("\n  ")),
        }
    }
}

pub struct Runner {
    signature: Signature,
    engine: Engine,
}

enum Engine {
    Native(Session),
    Interpreter(Function),
}

/// What one kernel did in one run. In a loop it is called many times, and in a branch perhaps never.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub time: Duration,
    pub calls: u64,
}

impl Runner {
    pub fn native(model: &Model, inputs: &Named, pool: Arc<ThreadPool>) -> Result<Self> {
        let signatures = model.functions().iter().map(|function| Signature::of_bundle(&function.bundle));
        let (position, signature) = Signature::choose(signatures, inputs)?;
        Ok(Self { signature, engine: Engine::Native(model.session_with_pool(&model.functions()[position], pool)?) })
    }

    pub fn interpreted(module: &Module, inputs: &Named) -> Result<Self> {
        let signatures = module.functions().iter().map(|function| Signature::of_function(module, function));
        let (position, signature) = Signature::choose(signatures, inputs)?;
        Ok(Self { signature, engine: Engine::Interpreter(module.functions()[position].clone()) })
    }

    pub fn function_name(&self) -> &str {
        match &self.engine {
            Engine::Native(session) => &session.function().name,
            Engine::Interpreter(function) => function.name(),
        }
    }

    /// The kernels, if the code can report them as they run.
    pub fn traced_kernels(&self) -> Option<&[KernelInfo]> {
        let Engine::Native(session) = &self.engine else { return None };
        session.function().traced_entry.map(|_| &session.function().kernels[..])
    }

    /// The inputs in the function's order, with seeded values for those that `given` lacks.
    pub fn arguments(&self, given: &Named) -> Result<Vec<Tensor>> {
        let argument =
            |(seed, port): (u64, &Port)| given.get(&port.name).cloned().map_or_else(|| seeded(&port.ty, seed), Ok);
        (0..).zip(&self.signature.inputs).map(argument).collect()
    }

    /// Runs once, and returns the model's outputs, each trimmed to its meaningful entries.
    pub fn run(&mut self, arguments: &[Tensor]) -> Result<Vec<(String, Tensor)>> {
        let outputs = self.repeat(arguments, &mut [], |_, _| false)?;
        let trim = |(position, port): (usize, &Port)| {
            let mut tensor = outputs[position].clone();
            for &(axis, count) in &port.bounds {
                let count = outputs[count].scalars().next().and_then(|count| usize::try_from(count.to_i64()).ok());
                let trimmed = count.and_then(|count| leading(&tensor, axis, count));
                tensor = trimmed.with_context(|| format!("the count of {:?} is out of range", port.name))?;
            }
            Ok((port.name.clone(), tensor))
        };
        self.signature.shown().map(trim).collect()
    }

    /// Runs on the same buffers for as long as `again` asks, telling it what each run took.
    ///
    /// `kernels` is empty, or has an entry for each of [`Self::traced_kernels`], which each run then fills in.
    pub fn repeat(
        &mut self,
        arguments: &[Tensor],
        kernels: &mut [Spent],
        mut again: impl FnMut(Duration, &[Spent]) -> bool,
    ) -> Result<Vec<Tensor>> {
        const STOPPED: &str = "the run stopped";
        let session = match &mut self.engine {
            Engine::Native(session) => session,
            Engine::Interpreter(function) => loop {
                let start = Instant::now();
                let outputs = castnet::interpret(function, arguments).context(STOPPED)?;
                if !again(start.elapsed(), kernels) {
                    return Ok(outputs);
                }
            },
        };

        let bundle = &session.function().bundle;
        let (mut inputs, mut written) = (Vec::new(), Vec::new());
        for (symbol, tensor) in bundle.inputs().iter().zip(arguments) {
            match symbol.category {
                Category::State => written.push(tensor.clone()),
                _ => inputs.push(Input::from_bytes(tensor.element(), tensor.bytes())),
            }
        }
        for symbol in bundle.outputs() {
            written.push(Tensor::zeros(type_of(symbol))?);
        }
        let mut outputs: Vec<Output> =
            written.iter_mut().map(|tensor| Output::from_bytes(tensor.element(), tensor.bytes_mut())).collect();
        let mut began = vec![Instant::now(); kernels.len()];
        loop {
            kernels.fill(Spent::default());
            let start = Instant::now();
            let outcome = if kernels.is_empty() {
                session.run(&inputs, &mut outputs)
            } else {
                session.run_traced(&inputs, &mut outputs, |kernel, ended| {
                    if ended {
                        kernels[kernel].time += began[kernel].elapsed();
                        kernels[kernel].calls += 1;
                    } else {
                        began[kernel] = Instant::now();
                    }
                })
            };
            let time = start.elapsed();
            outcome.context(STOPPED)?;
            if !again(time, kernels) {
                return Ok(written);
            }
        }
    }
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
