//! The parts of `castnet compile`, for a binding to another language. It spells its options as flags, so that they
//! mean the same everywhere.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, anyhow};
use castnet::stub::Image;
use castnet::{Compiled, Dimension, ImportError, ModelFile, Tensor};
use clap::{Args, FromArgMatches};

use super::compile::parse_size;
use super::inputs::Named;
use super::model::{Audience, ModelFlags, Source};
use super::output::OutputFlags;
pub use crate::describe::describe;
pub use crate::output::Sources;

#[derive(clap::Args)]
struct Flags {
    #[arg(long, value_parser = parse_size)]
    max_ram: Option<u64>,
    #[arg(long)]
    instrument: bool,
    #[command(flatten)]
    model: ModelFlags,
}

/// Tensors that the flags would have to name files for.
pub struct Tensors {
    /// As for `--const`.
    pub constants: BTreeMap<String, Tensor>,
    /// As for `--params`.
    pub params: BTreeMap<String, Tensor>,
}

/// A model in memory, which is compiled whenever its inputs call for other code.
pub struct Held(ModelFile);

impl Held {
    /// The file, and its external data, may change afterwards.
    pub fn read(path: &Path) -> Result<Self, ImportError> {
        ModelFile::read(path).map(Self)
    }

    /// From the contents of a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ImportError> {
        ModelFile::from_bytes(bytes).map(Self)
    }

    /// Fails if it cannot be compiled for any inputs, as far as that shows without them.
    pub fn check(&self) -> Result<(), ImportError> {
        self.0.check_support()
    }

    /// Its `metadata` and its `declarations` as JSON. A TFLite file has none of the latter.
    pub fn describe(&self) -> String {
        serde_json::json!({ "metadata": self.0.metadata(), "declarations": self.0.declarations() }).to_string()
    }

    /// The model, with exactly the inputs of `shapes` needing a value, and declared with these axes.
    pub fn taking(&self, shapes: &BTreeMap<String, Vec<Dimension>>) -> Result<ModelFile, ImportError> {
        self.0.redeclared(shapes)
    }
}

/// Compiles `file`, which messages call `name`. It also returns the files that it has read, for [`save`] to spare.
pub fn compile(name: &Path, file: ModelFile, flags: Vec<OsString>, tensors: Tensors) -> Result<(Compiled, Sources)> {
    let Flags { max_ram, instrument, model } = parse(flags)?;
    let mut source = Source::new(name, file, &model, Audience::AnyMachine)?;
    source.is_quiet = true;
    source.options.constants.extend(tensors.constants);
    source.options.params.extend(tensors.params);
    let module = source.import(&Named::new())?;
    Ok((source.compile_within(&module, instrument.into(), max_ram.unwrap_or(u64::MAX))?, source.sources))
}

/// Writes the files that `--out`, `--name` and `--weights` ask for.
pub fn save(image: Image, flags: Vec<OsString>, sources: &Sources) -> Result<()> {
    parse::<OutputFlags>(flags)?.save(&Compiled::from_image(image)?, sources)
}

fn parse<T: Args + FromArgMatches>(flags: Vec<OsString>) -> Result<T> {
    let matches = T::augment_args(clap::Command::new("castnet").no_binary_name(true)).try_get_matches_from(flags);
    matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
        // What follows the first paragraph is advice for a shell.
        let message = error.to_string();
        anyhow!("{}", message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default())
    })
}
