//! The batch size, and a compiled function for each size that is needed.
//!
//! Each size is a separate import. Their functions run on one context, in which they find the same state by name.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use castnet::graph::Placeholder;
use castnet::runtime::{Backend, CompiledFunction, CpuBackend, ExecutionContext};
use castnet::stub::ThreadPool;
use castnet::train::{TrainOptions, Training};
use castnet::{Dimension, Tensor, TensorType};

use super::samples::Samples;
use crate::cli::inputs::Named;
use crate::cli::model::Source;
use crate::cli::text::{self, counted};
use crate::cli::training::TrainingFlags;

const USUAL_BATCH_SIZE: usize = 32;

pub struct Planner<'a> {
    source: Source<'a>,
    flags: &'a TrainingFlags,
    pub options: TrainOptions,
    backend: CpuBackend,
    batch: Batch,
}

#[derive(Clone, Copy)]
enum Batch {
    /// The model takes no other size.
    Fixed(usize),
    /// The size that was asked for.
    Free(usize),
}

/// The steps of an epoch.
pub struct Schedule {
    pub full: Plan,
    /// For the samples that are left over, if the model takes their number.
    short: Option<Plan>,
}

/// One compiled function, for one batch size.
pub struct Plan {
    pub training: Training,
    pub size: usize,
    function: Arc<dyn CompiledFunction>,
}

impl<'a> Planner<'a> {
    pub fn new(
        mut source: Source<'a>,
        flags: &'a TrainingFlags,
        batch_size: Option<NonZeroUsize>,
        threads: NonZeroUsize,
    ) -> Result<Self> {
        let pool = ThreadPool::new(threads.get()).with_context(|| format!("cannot start {threads} threads"))?;
        let backend = CpuBackend::new(source.compile_options()).with_pool(Arc::new(pool));
        let batch = settle_batch(&mut source, batch_size)?;
        source.options.training = true;
        Ok(Self { source, flags, options: flags.options()?, backend, batch })
    }

    pub fn params(&self) -> &Named {
        &self.source.options.params
    }

    /// Compiles the steps, and fits the labels to them.
    pub fn schedule(&self, samples: &mut Samples) -> Result<Schedule> {
        let count = samples.count();
        let size = self.size_for(samples);
        let set = samples.path.display();
        ensure!(count >= size, "{set} has {}, but the model takes {size} at once", counted(count, "sample"));
        let training = self.differentiate(samples, size)?;
        samples.fit_labels(self.options.loss, output_type(&training), size)?;
        self.source.dump(&training.module)?;
        let full = self.compile(training, size, |training| &training.steps[0].function)?;
        let short = match (self.batch, count % size) {
            (_, 0) => None,
            (Batch::Fixed(_), rest) => {
                let rest = counted(rest, "sample");
                text::note(&format!(
                    "note: the model's batch size is fixed at {size}, so each epoch leaves out {rest}"
                ));
                None
            }
            (Batch::Free(_), rest) => {
                let training = self.differentiate_like(&full, samples, rest);
                let training = training.with_context(|| format!("the last batch of an epoch, of size {rest}"))?;
                Some(self.compile(training, rest, |training| &training.steps[0].function)?)
            }
        };
        Ok(Schedule { full, short })
    }

    /// Compiles the inference function that reads the weights of `steps`, and fits the labels to it.
    pub fn inference(&self, steps: &Plan, samples: &mut Samples) -> Result<Plan> {
        let size = self.size_for(samples);
        let training = self.differentiate_like(steps, samples, size)?;
        samples.fit_labels(self.options.loss, output_type(&training), size)?;
        self.compile(training, size, |training| training.module.functions()[0].name())
    }

    fn size_for(&self, samples: &Samples) -> usize {
        match self.batch {
            Batch::Fixed(size) => size,
            Batch::Free(size) => size.min(samples.count()),
        }
    }

    fn differentiate(&self, samples: &Samples, size: usize) -> Result<Training> {
        let shapes = samples.shapes(size);
        for (name, shape) in &shapes {
            let Some(given) = self.source.options.shapes.get(name) else { continue };
            let set = samples.path.display();
            ensure!(given.get(1..) == shape.get(1..), "--shape gives {name:?} another shape than its samples in {set}");
        }
        let module = self.source.import_shaped(&shapes)?;
        self.flags.differentiate(module).with_context(|| self.source.path.display().to_string())
    }

    fn differentiate_like(&self, other: &Plan, samples: &Samples, size: usize) -> Result<Training> {
        let training = self.differentiate(samples, size)?;
        let weights = |training: &Training| -> Vec<_> {
            let mut weights: Vec<_> = training.weights.iter().map(|w| (w.name.clone(), w.ty.clone())).collect();
            weights.sort_by(|a, b| a.0.cmp(&b.0));
            weights
        };
        ensure!(
            weights(&training) == weights(&other.training),
            "the model uses other weights for a batch of {size} from {} than for one of {}",
            samples.path.display(),
            other.size
        );
        Ok(training)
    }

    fn compile(&self, training: Training, size: usize, name: fn(&Training) -> &str) -> Result<Plan> {
        let function = training.module.functions().iter().find(|function| function.name() == name(&training));
        let function = self.backend.compile(&training.module, function.context("the function is missing")?);
        Ok(Plan { function: function.with_context(|| self.source.path.display().to_string())?, training, size })
    }
}

/// Finds the batch size in the model or in the flags. A `--dim` that gives it is taken away, since a batch may be short.
fn settle_batch(source: &mut Source, flag: Option<NonZeroUsize>) -> Result<Batch> {
    let mut fixed = None;
    let mut asked = Vec::from_iter(flag.map(NonZeroUsize::get));
    let is_batch = |axis: &Dimension| matches!(axis, Dimension::Named(name) if name.to_lowercase().contains("batch"));
    for input in source.file.inputs().iter().filter(|input| !source.options.constants.contains_key(&input.name)) {
        asked.extend(source.options.shapes.get(&input.name).and_then(|shape| shape.first()));
        let Some((first, rest)) = input.shape.as_deref().and_then(<[_]>::split_first) else { continue };
        ensure!(
            is_batch(first) || !rest.iter().any(is_batch),
            "the batch is not the first axis of the input {:?}: export the model with the batch first",
            input.name
        );
        match first {
            Dimension::Fixed(size) => fixed = fixed.or(Some(*size)),
            Dimension::Named(name) => asked.extend(source.options.dims.remove(name).into_iter().flatten()),
            Dimension::Unnamed => {}
        }
    }
    asked.dedup();
    match (fixed, &asked[..]) {
        (_, [one, other, ..]) => bail!("the flags give two batch sizes, {one} and {other}: pass only --batch-size"),
        (Some(0), _) | (_, [0]) => bail!("the batch size is 0"),
        (Some(size), &[other]) if size != other => bail!(
            "the model's batch size is fixed at {size}, so it cannot be {other}: pass --batch-size {size}, or export \
             the model with a symbolic first axis"
        ),
        (Some(size), _) => Ok(Batch::Fixed(size)),
        (None, asked) => Ok(Batch::Free(asked.first().copied().unwrap_or(USUAL_BATCH_SIZE))),
    }
}

fn listed(names: &[String]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<String> = names.iter().take(SHOWN).map(|name| format!("{name:?}")).collect();
    let rest = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    shown.join(", ") + &rest
}

fn first_output(training: &Training) -> Placeholder {
    training.module.functions()[0].outputs()[0]
}

fn output_type(training: &Training) -> &TensorType {
    &training.module.placeholder(first_output(training)).ty
}

impl Schedule {
    /// Splits the samples in `order` into batches, each with its step.
    pub fn batches<'a>(&'a self, order: &'a [usize]) -> impl Iterator<Item = (&'a Plan, &'a [usize])> {
        let batches = order.chunks_exact(self.full.size);
        let short = self.short.as_ref().map(|plan| (plan, batches.remainder()));
        batches.map(|rows| (&self.full, rows)).chain(short)
    }

    pub fn summary(&self, samples: usize) -> String {
        let (statistics, weights): (Vec<_>, Vec<_>) = self.full.training.weights.iter().partition(|w| w.is_statistic);
        let parameters = counted(weights.iter().map(|weight| weight.ty.len()).sum(), "parameter");
        let statistics = match statistics.len() {
            0 => String::new(),
            count => format!(", and {} of running statistics,", counted(count, "tensor")),
        };
        let tensors = counted(weights.len(), "tensor");
        let samples = counted(samples, "sample");
        let constants = match &self.full.training.constants[..] {
            [] => String::new(),
            names => format!("\nnot trained, since the model does not use them as weights: {}", listed(names)),
        };
        let copies: HashSet<&str> =
            self.full.training.module.provenance.copies.iter().map(|copy| &*copy.name).collect();
        let untied = weights.iter().map(|weight| weight.name.clone()).filter(|name| copies.contains(&**name));
        let untied = match &untied.collect::<Vec<_>>()[..] {
            [] => String::new(),
            names => format!("\ntrained as copies, since exporters merge equal weights: {}", listed(names)),
        };
        let size = self.full.size;
        format!("training {tensors} with {parameters}{statistics} on {samples} in batches of {size}{constants}{untied}")
    }
}

impl Plan {
    /// Binds the state before the first step, and the learning rate.
    pub fn start(&self, context: &mut ExecutionContext, rate: Tensor) -> Result<()> {
        for (placeholder, tensor) in self.training.initial.iter().cloned().chain([(self.training.learning_rate, rate)])
        {
            context.bindings_mut().insert(self.name(placeholder), tensor)?;
        }
        Ok(())
    }

    /// Runs the function on the samples `rows`.
    pub fn run(&self, samples: &Samples, rows: &[usize], context: &mut ExecutionContext) -> Result<()> {
        let batch = |tensor: &Tensor| tensor.rows(rows.iter().copied());
        for (name, tensor) in &samples.inputs {
            context.bindings_mut().insert(name.as_str(), batch(tensor)?)?;
        }
        if let Some(labels) = self.training.steps[0].labels {
            let ty = self.training.module.placeholder(labels).ty.clone();
            context
                .bindings_mut()
                .insert(self.name(labels), Tensor::from_bytes(ty, batch(&samples.labels)?.bytes())?)?;
        }
        Ok(self.function.execute(context)?)
    }

    /// The model's first output in the last run.
    pub fn output<'a>(&self, context: &'a ExecutionContext) -> Result<&'a Tensor> {
        self.bound(context, first_output(&self.training))
    }

    /// The loss in the last step.
    pub fn loss(&self, context: &ExecutionContext) -> Result<f64> {
        Ok(self.bound(context, self.training.steps[0].loss)?.scalars().map(|x| x.to_f64()).sum())
    }

    pub fn bound<'a>(&self, context: &'a ExecutionContext, placeholder: Placeholder) -> Result<&'a Tensor> {
        let name = self.name(placeholder);
        context.bindings().get(name).with_context(|| format!("{name:?} has no value"))
    }

    fn name(&self, placeholder: Placeholder) -> &str {
        &self.training.module.placeholder(placeholder).name
    }
}
