//! Scores the model on samples that it is not trained on, through its inference function.

use anyhow::{Context, Result};
use castnet::Tensor;
use castnet::runtime::ExecutionContext;
use castnet::train::Loss;

use super::plan::{Plan, Planner, Schedule};
use super::progress::number;
use super::samples::{Samples, classes};

pub struct Validation {
    plan: Plan,
    samples: Samples,
    loss: Loss,
}

impl Validation {
    pub fn new(planner: &Planner, schedule: &Schedule, mut samples: Samples) -> Result<Self> {
        let plan = planner.inference(&schedule.full, &mut samples)?;
        Ok(Self { plan, samples, loss: planner.options.loss })
    }

    /// The mean loss with the weights in `context`, and the accuracy of a classifier.
    pub fn score(&self, context: &mut ExecutionContext) -> Result<String> {
        let Self { plan, samples, loss } = self;
        let mut total = 0.0;
        let mut correct = 0;
        for first in (0..samples.count()).step_by(plan.size) {
            // The last batch is filled up with repeats. They have no labels below, so they do not count.
            let rows: Vec<usize> = (first..first + plan.size).map(|row| row.min(samples.count() - 1)).collect();
            plan.run(samples, &rows, context).with_context(|| samples.path.display().to_string())?;
            let labels = values(&samples.labels.rows(first..samples.count().min(first + plan.size))?);
            let output = plan.output(context)?;
            if *loss == Loss::CrossEntropy {
                for (logits, label) in values(output).chunks(classes(output.ty())).zip(labels) {
                    let best = (0..logits.len()).fold(0, |best, k| if logits[k] > logits[best] { k } else { best });
                    let sum: f64 = logits.iter().map(|x| (x - logits[best]).exp()).sum();
                    total += sum.ln() + logits[best] - logits[label as usize];
                    correct += usize::from(best == label as usize);
                }
            } else {
                total += values(output).iter().zip(labels).map(|(x, label)| (x - label).powi(2)).sum::<f64>();
            }
        }
        let count = samples.labels.len() as f64;
        let score = format!("validation loss {}", number(total / count));
        let accuracy = 100.0 * correct as f64 / count;
        Ok(if *loss == Loss::CrossEntropy { format!("{score}, accuracy {accuracy:.2}%") } else { score })
    }
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.scalars().map(|x| x.to_f64()).collect()
}
