//! The parts of `castnet compile`, for a binding to another language. It spells its options as flags, so that they
//! mean the same everywhere.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, anyhow};
use castnet::stub::Image;
use castnet::{Compiled, ModelFile, Tensor};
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

/// Writes the files that `--output`, `--name` and `--weights` ask for.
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
