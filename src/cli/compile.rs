//! `castnet compile`: a model to an object or a static library and its header, or to a block stream.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use castnet::stub::RuntimeBundle;
use castnet::{Compiled, Weights, symbol_prefix};

use super::inputs::Named;
use super::model::{ModelFlags, Source};
use super::staged::Staged;
use super::training::TrainingFlags;
use super::{Usage, extension, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// The model's file
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// OUT.o for an object or OUT.a for a static library, with OUT.h beside it, or OUT.cnb for a block stream
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What the object's symbols begin with [default: the output's stem]
    #[arg(long, value_name = "SYMBOL", value_parser = parse_name)]
    name: Option<String>,
    /// Where an object's weights go
    #[arg(long, value_enum, default_value_t = Placement::Embed)]
    weights: Placement,
    /// Fail unless the workspace, the inputs, the outputs and the stack fit in this, such as 64K or 1.5MiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_ram: Option<u64>,
    /// Add an entry point that reports each kernel as it runs
    #[arg(long)]
    instrument: bool,
    /// Also emit the functions `step`, which trains on one batch, and `init`, which writes its first state
    #[arg(long)]
    train: bool,
    #[command(flatten)]
    training: TrainingFlags,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Placement {
    /// In the object
    Embed,
    /// In OUT.weights
    File,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Object,
    Archive,
    Stream,
}

impl Arguments {
    pub fn execute(&self, out: &mut String) -> Result<()> {
        let format = match extension(&self.output).as_str() {
            "o" | "obj" => Format::Object,
            "a" | "lib" => Format::Archive,
            "cnb" => Format::Stream,
            _ => bail!(Usage(
                "the output must end in .o for an object, .a for a static library, or .cnb for a block stream"
            )),
        };
        let is_stream = format == Format::Stream;
        ensure!(!is_stream || self.weights == Placement::Embed, Usage("a block stream always holds its weights"));
        ensure!(self.train || self.training == TrainingFlags::default(), Usage("the training flags need --train"));
        ensure!(!self.train || !self.model.quantizes(), Usage("--train needs the float model: leave out --quantize"));
        self.training.options()?;

        let mut source = Source::open(&self.path, &self.model)?;
        source.options.training = self.train;
        let mut module = source.import(&Named::new())?;
        if self.train {
            let standalone = self.training.differentiate(module).and_then(|training| Ok(training.standalone()?));
            module = standalone.with_context(|| self.path.display().to_string())?;
        }
        let compiled = source.compile_within(&module, self.instrument.into(), self.max_ram.unwrap_or(u64::MAX))?;
        let image = compiled.image();
        let mut staged = Staged::default();
        if is_stream {
            staged.add(&self.output, |out| image.write_to(out))?;
        } else {
            self.stage_object(&compiled, format, &mut staged)?;
        }
        staged.commit()?;

        let most = |size: fn(&RuntimeBundle) -> u64| {
            text::bytes(image.functions.iter().map(|function| size(&function.bundle)).max().unwrap_or(0))
        };
        Ok(writeln!(
            out,
            "{}: code {}, weights {}, workspace {}, stack {}",
            text::printable(&self.output.to_string_lossy()),
            text::bytes(image.code.len() as u64),
            text::bytes(image.weights.len() as u64),
            most(|bundle| bundle.workspace_size),
            most(|bundle| bundle.stack_size),
        )?)
    }

    /// The object comes last, so a build system that sees it new finds the other files new too.
    fn stage_object(&self, compiled: &Compiled, format: Format, staged: &mut Staged) -> Result<()> {
        let stem = self.output.file_stem().unwrap_or_default().to_string_lossy();
        let name = self.name.clone().unwrap_or_else(|| symbol_prefix(&stem));
        let weights = match self.weights {
            Placement::Embed => Weights::Embedded,
            Placement::File => Weights::File,
        };
        let header = compiled.header(&name, weights)?;
        staged.add(&self.output.with_extension("h"), |out| out.write_all(header.as_bytes()))?;
        if weights == Weights::File {
            staged.add(&self.output.with_extension("weights"), |out| out.write_all(&compiled.image().weights))?;
        }
        staged.add(&self.output, |out| match format {
            Format::Archive => compiled.write_archive(&name, weights, out),
            _ => compiled.write_object(&name, weights, out),
        })
    }
}

fn parse_name(text: &str) -> Result<String, String> {
    match symbol_prefix(text) {
        name if name == text => Ok(name),
        nearest => Err(format!("expected a C identifier that begins with a letter, such as {nearest}")),
    }
}

/// Memory is sold in powers of two, so `K` and `KB` are 1,024 bytes too.
fn parse_size(text: &str) -> Result<u64, &'static str> {
    parse_size::Config::new().with_binary().parse_size(text).or(Err("expected a size, such as 64K or 1.5MiB"))
}
