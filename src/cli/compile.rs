//! `castnet compile`: a model to an object, a library or C with its header, to a block stream, or to WebAssembly.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use castnet::stub::RuntimeBundle;

use super::inputs::Named;
use super::model::{ModelFlags, Source};
use super::output::OutputFlags;
use super::training::TrainingFlags;
use super::{Usage, sizes, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// The model's file
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    #[command(flatten)]
    output: OutputFlags,
    /// Make the workspace, the inputs, the outputs and the stack fit in this, such as 64K or 1.5MiB, or fail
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

impl Arguments {
    pub fn execute(&self, out: &mut String) -> Result<()> {
        let format = self.output.format()?;
        ensure!(self.train || self.training == TrainingFlags::default(), Usage("the training flags need --train"));
        ensure!(!self.train || !self.model.quantizes(), Usage("--train needs the float model: leave out --quantize"));
        self.training.options()?;
        if self.train {
            self.model.check_trainable()?;
        }

        let mut source = Source::open(&self.path, &self.model, format.audience())?;
        self.output.check(&source.compile_options().target)?;
        source.options.training = self.train;
        let mut module = source.import(&Named::new())?;
        if self.train {
            let standalone = self.training.differentiate(module).and_then(|training| Ok(training.standalone()?));
            module = standalone.with_context(|| self.path.display().to_string())?;
        }
        let compiled = source.compile_within(&module, self.instrument.into(), self.max_ram.unwrap_or(u64::MAX))?;
        self.output.save(&compiled, &source.sources)?;
        let image = compiled.image();

        let most = |size: fn(&RuntimeBundle) -> u64| {
            text::bytes(image.functions.iter().map(|function| size(&function.bundle)).max().unwrap_or(0))
        };
        let output = text::printable(&self.output.output.to_string_lossy()).to_string();
        let weights = text::bytes(image.weights.len() as u64);
        let mut memory = format!("weights {weights}, workspace {}", most(|bundle| bundle.workspace_size));
        if !source.options.state.is_empty() {
            write!(memory, ", state {}", most(|bundle| bundle.state().map(|symbol| symbol.size).sum()))?;
        }
        let ranges = text::printable(&sizes::ranges(&image.functions[0].bundle));
        let open = if ranges.is_empty() { ranges } else { format!(", for {ranges}") };
        // Only a compiler knows the other two.
        if compiled.target().is_source() {
            return Ok(writeln!(out, "{output}: {memory}{open}")?);
        }
        let code = text::bytes(image.code.len() as u64);
        Ok(writeln!(out, "{output}: code {code}, {memory}, stack {}{open}", most(|bundle| bundle.stack_size))?)
    }
}

/// Memory is sold in powers of two, so `K` and `KB` are 1,024 bytes too.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    parse_size::Config::new().with_binary().parse_size(text).or(Err("expected a size, such as 64K or 1.5MiB"))
}
