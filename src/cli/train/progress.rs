//! What standard error shows during training: a line for each epoch, and on a terminal a bar below them.

use anyhow::Result;
use indicatif::ProgressBar;

use crate::cli::text;

pub struct Progress {
    bar: ProgressBar,
    epochs: u32,
}

impl Progress {
    pub fn new(epochs: u32, steps_per_epoch: usize) -> Result<Self> {
        Ok(Self { bar: text::progress_bar(u64::from(epochs).saturating_mul(steps_per_epoch as u64), "steps")?, epochs })
    }

    pub fn end_step(&self, epoch: u32, mean_loss: f64) {
        self.bar.set_message(format!("epoch {epoch}/{}: loss {}", self.epochs, number(mean_loss)));
        self.bar.inc(1);
    }

    pub fn end_epoch(&self, epoch: u32, scores: &str) {
        self.note(&format!("epoch {epoch}/{}: {scores}", self.epochs));
    }

    pub fn note(&self, message: &str) {
        self.bar.suspend(|| text::note(message));
    }
}

/// A loss, with about four digits.
pub fn number(x: f64) -> String {
    if x == 0.0 || (0.01..1e4).contains(&x) { format!("{x:.4}") } else { format!("{x:.3e}") }
}
