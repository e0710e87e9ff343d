//! `castnet run`: one run, whose outputs are written to files or summarized.

use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use castnet::{Scalar, Tensor, tensor_file};

use super::inputs::InputFlags;
use super::labels::Labels;
use super::names::Names;
use super::subject::SubjectFlags;
use super::{extension, results, sizes, text};
use crate::output::Outputs;

#[derive(clap::Args)]
pub struct Arguments {
    /// Write the outputs to an .npz file, with the next state, or to a folder of output_N.pb, or the only one to an
    /// .npy or a .pb file
    #[arg(short, long = "out", value_name = "SET")]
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
        let labels = self.labels.as_deref().map(Labels::read).transpose()?;
        self.labels.iter().for_each(|path| subject.sources.add(path));
        let inputs = subject.inputs(&self.inputs)?;
        names.require_all(&inputs)?;
        let writes_state = self.output.as_ref().is_some_and(|path| extension(path) == "npz");
        let state = self.inputs.set().filter(|set| writes_state && holds_only_state(set, &names));
        let mut files = Outputs::new(&subject.sources.updating(state));
        self.output.iter().try_for_each(|path| files.spare(path))?;

        let runner = subject.prepare(&inputs, subject.tracing())?.runner;
        sizes::check_fresh(runner.function.bundle(), &inputs)?;
        let results = runner.run(&runner.arguments(&inputs)?, subject.trace.clone())?;
        if let Some(labels) = &labels {
            let rows = results.outputs.iter().filter(|(_, tensor)| is_scores(tensor));
            labels.check(rows.map(|(_, tensor)| tensor.len()))?;
        }
        subject.stage_trace(&mut files)?;
        match &self.output {
            Some(path) => results::stage(results, path, &mut files)?,
            None => {
                for (name, tensor) in &results.outputs {
                    let symbol = runner.function.bundle().outputs().iter().find(|symbol| symbol.name == *name);
                    summarize(name, tensor, symbol.map_or(&[], |symbol| &symbol.classes), labels.as_ref(), out)?;
                }
            }
        }
        Ok(files.commit()?)
    }
}

/// Whether an archive has state, and nothing that the next run's results would lack.
fn holds_only_state(set: &Path, names: &Names) -> bool {
    if names.state.is_empty() {
        return false;
    }
    let Ok(entries) = tensor_file::read_entries(set) else { return false };
    let is_written = |name| names.state.contains(name) || names.outputs.contains(name);
    entries.iter().any(|(name, _)| names.state.contains(name)) && entries.iter().all(|(name, _)| is_written(name))
}

/// A classifier's scores are one row, of floats or of quantized bytes.
fn is_scores(tensor: &Tensor) -> bool {
    (tensor.element().is_float() || tensor.element().bits() == 8)
        && !tensor.ty().is_empty()
        && tensor.shape().contains(&tensor.len())
}

fn summarize(
    name: &str,
    tensor: &Tensor,
    classes: &[String],
    labels: Option<&Labels>,
    out: &mut String,
) -> fmt::Result {
    const TOP: usize = 5;
    let show = |value| text::value(value, tensor.element());
    let is_number = |value: &Scalar| !value.to_f64().is_nan();
    writeln!(out, "{}: {} {tensor}", text::printable(name), tensor.ty())?;
    if tensor.element().is_integer() && !classes.is_empty() {
        let named = tensor.scalars().take(TOP).filter_map(|position| classes.get(position.to_i64() as usize));
        let more = (tensor.len() > TOP).then(|| "...".to_owned());
        return writeln!(
            out,
            "  {}",
            named.map(|class| format!("{class:?}")).chain(more).collect::<Vec<_>>().join(", ")
        );
    }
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
        let names =
            labels.and_then(|labels| labels.of(tensor.len())).or(Some(classes).filter(|own| own.len() == tensor.len()));
        let label = |class: usize| names.map(|names| names[class].clone()).unwrap_or_default();
        let rows = ranked.into_iter().take(TOP).map(|(class, score)| [class.to_string(), show(score), label(class)]);
        text::table([">class", "score", if names.is_some() { "label" } else { "" }], rows)
            .lines()
            .try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    Ok(())
}
