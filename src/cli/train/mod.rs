//! `castnet train`: a model and labelled samples to a file of weights.
//!
//! Whatever can be refused is refused before the first step, and the output is written after the last.

mod plan;
mod progress;
mod samples;
mod validation;

use std::fmt::Write as _;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use castnet::runtime::{ExecutionContext, RuntimeError};
use castnet::train::{Loss, Optimizer};
use castnet::{ElementType, Status, Tensor, tensor_file};
use plan::{Plan, Planner, Schedule};
use progress::Progress;
use samples::Samples;
use validation::Validation;

use super::inputs::{Named, spare_set};
use super::model::{Audience, ModelFlags, Source};
use super::subject::parse_threads;
use super::training::{TrainingFlags, parse_factor};
use super::{Usage, extension, text};
use crate::output::Outputs;

#[derive(clap::Args)]
pub struct Arguments {
    /// The model's file
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// The samples: an .npz file keyed by input name, in which the first axis of each array counts them
    #[arg(long, value_name = "SET")]
    inputs: PathBuf,
    /// The array of the set that holds the labels
    #[arg(long, value_name = "NAME", default_value = "labels")]
    labels: String,
    /// The trained weights, which --params reads
    #[arg(short, long = "out", value_name = "OUT.safetensors")]
    output: PathBuf,
    /// Samples that are not trained on, but scored after each epoch
    #[arg(long, value_name = "SET")]
    validation: Option<PathBuf>,
    /// The size of a step [default: 0.001 for adam, and 0.01 for sgd]
    #[arg(long, value_name = "X", value_parser = parse_factor, allow_negative_numbers = true)]
    learning_rate: Option<f64>,
    /// The samples in a step [default: 32, unless the model fixes it]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// How often to go through the samples
    #[arg(long, value_name = "N", default_value = "10")]
    epochs: NonZeroU32,
    /// The threads that share each kernel
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_threads)]
    threads: NonZeroUsize,
    #[command(flatten)]
    training: TrainingFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Arguments {
    pub fn execute(&self, out: &mut String) -> Result<()> {
        ensure!(extension(&self.output) == "safetensors", Usage("the output must end in .safetensors"));
        ensure!(
            !self.model.quantizes(),
            Usage("a quantized model cannot be trained: train first, and calibrate after")
        );
        self.model.check_trainable()?;
        let options = self.training.options()?;

        let mut source = Source::open(&self.path, &self.model, Audience::ThisMachine)?;
        [&self.inputs].into_iter().chain(&self.validation).for_each(|set| spare_set(set, &source.sources));
        let sources = source.sources.updating(self.model.params());
        Outputs::trial(&sources, &self.output)?;

        let read = |path| Samples::read(path, &self.labels, &source);
        let mut samples = read(&self.inputs)?;
        let held_out = self.validation.as_deref().map(read).transpose()?;
        for (name, value) in held_out.iter().flat_map(|held_out| &held_out.optional) {
            let is_same = samples.optional.get(name) == Some(value);
            ensure!(is_same, "the two sets differ in {name:?}, but its value is fixed: give it with --const");
        }
        source.fix_optional(&mut samples.optional);
        let planner = Planner::new(source, &self.training, self.batch_size, self.threads)?;
        let schedule = planner.schedule(&mut samples)?;
        let validation = held_out.map(|samples| Validation::new(&planner, &schedule, samples)).transpose()?;
        text::note(&schedule.summary(samples.count()));

        let mut context = ExecutionContext::default();
        let usual_rate = if matches!(options.optimizer, Optimizer::Sgd { .. }) { 0.01 } else { 0.001 };
        let rate = self.learning_rate.unwrap_or(usual_rate);
        schedule.full.start(&mut context, Tensor::scalar(ElementType::F32, rate))?;
        let mut trainer = Trainer { schedule: &schedule, samples: &samples, context, loss: options.loss, rate };

        let mut random = fastrand::Rng::with_seed(options.seed.into());
        let mut order: Vec<usize> = (0..samples.count()).collect();
        let progress = Progress::new(self.epochs.get(), schedule.batches(&order).count())?;
        let mut scores = String::new();
        for epoch in 1..=self.epochs.get() {
            random.shuffle(&mut order);
            scores = format!("loss {}", progress::number(trainer.epoch(epoch, &order, &progress)?));
            if let Some(validation) = &validation {
                write!(scores, ", {}", validation.score(&mut trainer.context)?)?;
            }
            progress.end_epoch(epoch, &scores);
        }
        drop(progress);

        // What --params gave stays, so that the file still has all that differs from the model.
        let mut weights = planner.params().clone();
        weights.extend(trainer.weights()?);
        let weights: Vec<_> = weights.into_iter().collect();
        let mut files = Outputs::new(&sources);
        files.add(&self.output, |out| tensor_file::write_safetensors(&weights, out))?;
        files.commit()?;
        let name = text::printable(&self.output.to_string_lossy());
        Ok(writeln!(out, "{name}: {}, {scores}", text::counted(weights.len(), "tensor"))?)
    }
}

/// Makes the steps. They update the weights in `context` where they are.
struct Trainer<'a> {
    schedule: &'a Schedule,
    samples: &'a Samples,
    context: ExecutionContext,
    loss: Loss,
    rate: f64,
}

impl Trainer<'_> {
    /// Trains on the samples in `order`, and returns their mean loss.
    fn epoch(&mut self, epoch: u32, order: &[usize], progress: &Progress) -> Result<f64> {
        let mut total = 0.0;
        let mut seen = 0;
        for (step, (plan, rows)) in (1..).zip(self.schedule.batches(order)) {
            let is_first = (epoch, step) == (1, 1);
            let loss = self.step(plan, rows).map_err(|error| match error.downcast_ref() {
                Some(RuntimeError::Stopped(Status::LossNotFinite)) if is_first => anyhow!(
                    "the loss is not finite before any weight has changed: scale the inputs as the model expects them"
                ),
                Some(RuntimeError::Stopped(Status::LossNotFinite)) => {
                    anyhow!("the loss is not finite: {}", self.advice())
                }
                _ => error,
            });
            total += loss.with_context(|| format!("epoch {epoch}, step {step}"))? * rows.len() as f64;
            seen += rows.len();
            if is_first && self.loss == Loss::CrossEntropy && are_probabilities(plan.output(&self.context)?) {
                progress.note(
                    "warning: the first output looks like probabilities, but cross-entropy takes logits: if the model \
                     ends in a softmax, export it without",
                );
            }
            progress.end_step(epoch, total / seen as f64);
        }
        Ok(total / seen as f64)
    }

    fn step(&mut self, plan: &Plan, rows: &[usize]) -> Result<f64> {
        plan.run(self.samples, rows, &mut self.context)?;
        plan.loss(&self.context)
    }

    /// The tensors that the steps have changed, in the model's own types.
    fn weights(&self) -> Result<Named> {
        let mut weights = Named::new();
        for weight in &self.schedule.full.training.weights {
            let name = &weight.name;
            let state = self.schedule.full.bound(&self.context, weight.placeholder)?;
            let tensor = state.converted(weight.ty.element)?;
            let is_finite = tensor.scalars().all(|x| x.to_f64().is_finite());
            ensure!(is_finite, "{name:?} is not finite after the last step: {}", self.advice());
            weights.insert(name.clone(), tensor);
        }
        Ok(weights)
    }

    fn advice(&self) -> String {
        format!("try a --learning-rate below {}, or scale the inputs and the labels down", self.rate)
    }
}

fn are_probabilities(output: &Tensor) -> bool {
    let values: Vec<f64> = output.scalars().map(|x| x.to_f64()).collect();
    let is_distribution = |row: &[f64]| row.iter().all(|&x| x >= 0.0) && (row.iter().sum::<f64>() - 1.0).abs() < 1e-3;
    values.chunks(samples::classes(output.ty()).max(1)).all(is_distribution)
}
