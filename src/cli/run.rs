//! `castnet run`: one run, whose outputs are written to files or summarized.

use std::fmt::{self, Write};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use castnet::tensor_file::{self, Role};
use castnet::{Scalar, Tensor};

use super::inputs::{InputFlags, require_all};
use super::labels::Labels;
use super::staged::{Staged, cannot_write};
use super::subject::SubjectFlags;
use super::{extension, spare, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// Write the outputs to an .npz file or a folder of output_N.pb, or the only one to an .npy or a .pb file
    #[arg(short, long, value_name = "SET")]
    output: Option<PathBuf>,
    /// Name the top classes, from a text file with one name on each line
    #[arg(long, value_name = "FILE", conflicts_with = "output")]
    labels: Option<PathBuf>,
    #[command(flatten)]
    subject: SubjectFlags,
    #[command(flatten)]
    inputs: InputFlags,
}

impl Arguments {
    pub fn execute(&self, out: &mut String) -> Result<()> {
        let subject = self.subject.open()?;
        let names = subject.names();
        if let Some(output) = &self.output {
            spare(
                output,
                self.inputs.paths(&names)?.into_iter().chain(self.subject.model.paths()).chain([&*self.subject.path]),
            )?;
        }
        let labels = self.labels.as_deref().map(Labels::read).transpose()?;
        let inputs = self.inputs.read(&names)?;
        require_all(&inputs, &names)?;
        let runner = subject.prepare(&inputs, subject.tracing())?.runner;
        let outputs = runner.run(&runner.arguments(&inputs)?, subject.trace.clone())?;
        if let Some(labels) = &labels {
            labels.check(outputs.iter().filter(|(_, tensor)| is_scores(tensor)).map(|(_, tensor)| tensor.len()))?;
        }
        let trace = subject.stage_trace()?;
        match &self.output {
            Some(path) => write_outputs(outputs, path)?,
            None => outputs.iter().try_for_each(|(name, tensor)| summarize(name, tensor, labels.as_ref(), out))?,
        }
        trace.commit()
    }
}

fn write_outputs(mut outputs: Vec<(String, Tensor)>, path: &Path) -> Result<()> {
    let mut staged = Staged::default();
    match (extension(path).as_str(), &outputs[..]) {
        ("npz", _) => {
            // A model may list one tensor twice, but an archive has one entry for a name.
            let mut seen = std::collections::BTreeSet::new();
            outputs.retain(|(name, _)| seen.insert(name.clone()));
            staged.add(path, |out| tensor_file::write_npz(&outputs, out))?;
        }
        ("npy", [(_, tensor)]) => staged.add(path, |out| tensor_file::write_npy(tensor, out))?,
        ("pb", [(name, tensor)]) => staged.add(path, |out| tensor_file::write_pb(name, tensor, out))?,
        ("npy" | "pb", _) => {
            bail!("{} holds one tensor, but there are {} outputs: use .npz", path.display(), outputs.len());
        }
        _ => return write_folder(&outputs, path),
    }
    staged.commit()
}

/// Replaces the folder's outputs, and leaves its other files alone.
fn write_folder(outputs: &[(String, Tensor)], folder: &Path) -> Result<()> {
    let earlier = fs::create_dir_all(folder).and_then(|()| Role::Output.positions_in(folder));
    let earlier = earlier.with_context(|| cannot_write(folder))?;
    let file = |position| folder.join(Role::Output.file_name(position));
    let mut staged = Staged::default();
    for (position, (name, tensor)) in outputs.iter().enumerate() {
        staged.add(&file(position), |out| tensor_file::write_pb(name, tensor, out))?;
    }
    staged.commit()?;
    for stale in earlier.into_iter().filter(|&position| position >= outputs.len()).map(file) {
        fs::remove_file(&stale).with_context(|| format!("cannot remove the stale {}", stale.display()))?;
    }
    Ok(())
}

/// A classifier's scores are one row, of floats or of quantized bytes.
fn is_scores(tensor: &Tensor) -> bool {
    (tensor.element().is_float() || tensor.element().bits() == 8) && tensor.shape().contains(&tensor.len())
}

fn summarize(name: &str, tensor: &Tensor, labels: Option<&Labels>, out: &mut String) -> fmt::Result {
    const TOP: usize = 5;
    let show = |value| text::value(value, tensor.element());
    let is_number = |value: &Scalar| !value.to_f64().is_nan();
    writeln!(out, "{}: {} {tensor}", text::printable(name), tensor.ty())?;
    if tensor.len() <= 1 {
        return Ok(());
    }

    let numbers = || tensor.scalars().filter(is_number);
    let least = numbers().reduce(|a, b| if b < a { b } else { a });
    let greatest = numbers().reduce(|a, b| if b > a { b } else { a });
    let count = numbers().count();
    if let Some((least, greatest)) = least.zip(greatest) {
        let mean = numbers().map(Scalar::to_f64).sum::<f64>() / count as f64;
        writeln!(out, "  min {}, max {}, mean {:?}", show(least), show(greatest), mean as f32)?;
    }
    if count < tensor.len() {
        writeln!(out, "  {} of {} values are NaN", tensor.len() - count, tensor.len())?;
    }

    if is_scores(tensor) && count > 0 {
        let mut ranked: Vec<(usize, Scalar)> = tensor.scalars().enumerate().filter(|(_, x)| is_number(x)).collect();
        ranked.sort_by(|a, b| b.1.to_f64().total_cmp(&a.1.to_f64()));
        let names = labels.and_then(|labels| labels.of(tensor.len()));
        let label = |class: usize| names.map(|names| names[class].clone()).unwrap_or_default();
        let rows = ranked.into_iter().take(TOP).map(|(class, score)| [class.to_string(), show(score), label(class)]);
        text::table([">class", "score", if names.is_some() { "label" } else { "" }], rows)
            .lines()
            .try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    Ok(())
}
