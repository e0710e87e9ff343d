//! The flags that `train` and `compile --train` share, which say what a training step does.

use anyhow::{Result, bail};
use castnet::Module;
use castnet::train::{Loss, Optimizer, TrainOptions, Training, differentiate};

use super::Usage;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Training")]
pub struct TrainingFlags {
    /// What to make small: a mean over the batch, on the first output [default: cross-entropy]
    #[arg(long, value_enum)]
    loss: Option<LossName>,
    /// How to change the weights [default: adam, or with --momentum sgd]
    #[arg(long, value_enum)]
    optimizer: Option<OptimizerName>,
    /// The share of its last change that sgd adds to a weight again [default: 0]
    #[arg(long, value_name = "X", value_parser = parse_momentum, allow_negative_numbers = true)]
    momentum: Option<f64>,
    /// Add this times the sign of each weight to its gradient [default: 0]
    #[arg(long, value_name = "X", value_parser = parse_factor, allow_negative_numbers = true)]
    l1_decay: Option<f64>,
    /// Add this times each weight to its gradient [default: 0]
    #[arg(long, value_name = "X", value_parser = parse_factor, allow_negative_numbers = true)]
    l2_decay: Option<f64>,
    /// Leave the tensors with such a name as they are; * is any text and ? any character. May be repeated
    #[arg(long, value_name = "GLOB")]
    freeze: Vec<String>,
    /// Decides what dropout drops, and for train the order of the samples [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Keep batch normalization and dropout in inference mode, and the running statistics as they are
    #[arg(long)]
    inference_mode: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LossName {
    /// Of logits, whose last axis is the classes, with integer labels
    CrossEntropy,
    /// The mean squared error, with labels in the shape of the output
    Mse,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum OptimizerName {
    /// Stochastic gradient descent
    Sgd,
    /// Adam, with betas of 0.9 and 0.999
    Adam,
}

impl TrainingFlags {
    pub fn options(&self) -> Result<TrainOptions> {
        let loss = match self.loss {
            None | Some(LossName::CrossEntropy) => Loss::CrossEntropy,
            Some(LossName::Mse) => Loss::MeanSquaredError,
        };
        let optimizer = match (self.optimizer, self.momentum) {
            (None, None) | (Some(OptimizerName::Adam), None | Some(0.0)) => Optimizer::ADAM,
            (Some(OptimizerName::Adam), Some(_)) => bail!(Usage("--momentum is for --optimizer sgd, not for adam")),
            (_, momentum) => Optimizer::Sgd { momentum: momentum.unwrap_or(0.0) },
        };
        let mut options = TrainOptions::new(loss, optimizer);
        options.l1_decay = self.l1_decay.unwrap_or(0.0);
        options.l2_decay = self.l2_decay.unwrap_or(0.0);
        options.frozen.clone_from(&self.freeze);
        options.seed = self.seed.unwrap_or(0);
        Ok(options)
    }

    /// Adds the steps to a module that was imported for training.
    pub fn differentiate(&self, mut module: Module) -> Result<Training> {
        if self.inference_mode {
            module.keep_inference_mode();
        }
        Ok(differentiate(&module, &self.options()?)?)
    }
}

fn parse_momentum(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|x| (0.0..1.0).contains(x)).ok_or("expected a number from 0 to below 1")
}

pub fn parse_factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|x| (0.0..=f32::MAX.into()).contains(x)).ok_or("expected a finite number, 0 or more")
}
