//! The files that a compiled model is saved as.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use castnet::{Compiled, Weights};

use super::staged::Staged;
use super::{Usage, extension};
use crate::emit::symbol_prefix;

#[derive(clap::Args)]
pub struct OutputFlags {
    /// OUT.o for an object or OUT.a for a static library, with OUT.h beside it, or OUT.cnb for a block stream
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// What the object's symbols begin with [default: the output's stem]
    #[arg(long, value_name = "SYMBOL", value_parser = parse_name)]
    name: Option<String>,
    /// Where an object's weights go
    #[arg(long, value_enum, default_value_t = Placement::Embed)]
    weights: Placement,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Placement {
    /// In the object
    Embed,
    /// In OUT.weights
    File,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Object,
    Archive,
    Stream,
}

impl OutputFlags {
    pub fn format(&self) -> Result<Format> {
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
        Ok(format)
    }

    pub fn save(&self, compiled: &Compiled) -> Result<()> {
        let mut staged = Staged::default();
        match self.format()? {
            Format::Stream => staged.add(&self.output, |out| compiled.image().write_to(out))?,
            format => self.stage_object(compiled, format, &mut staged)?,
        }
        staged.commit()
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
        nearest => {
            Err(format!("expected a C identifier that begins with a letter and not with castnet, such as {nearest}"))
        }
    }
}
