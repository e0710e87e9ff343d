//! The flags of every command that takes a model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use castnet::{Dump, Extent, Goal, ImportOptions, ModelFile, Precision, Target, tensor_file};
use clap::builder::PossibleValuesParser;

use crate::cli::inputs::{Named, fit_element, split_assignment};
use crate::cli::quantization::QuantizationFlags;
use crate::cli::sizes::{self, Dim, parse_bound, parse_dim, parse_shape};
use crate::cli::{Usage, text};
use crate::output::Sources;
use crate::target::Isa;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// Fix a symbolic dimension, compile several sizes (N,N), or leave it open until run time (LOW..HIGH)
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, Dim)>,
    /// Fix an input's shape. An extent may be a range, as in 1x3x32..960x32..960
    #[arg(long = "shape", value_name = "INPUT=1x3x224x224", value_parser = parse_shape)]
    shapes: Vec<(String, Vec<Extent>)>,
    /// The room for a length that the data decides, where nothing else limits it: for one node, or for all
    #[arg(long = "bound", value_name = "[NODE=]N", value_parser = parse_bound)]
    bounds: Vec<(Option<String>, usize)>,
    /// Make an input state, whose next value is this output. A * in both names stands for any text, as in
    /// 'past_key_values.*=present.*'
    #[arg(long, value_name = "INPUT=OUTPUT")]
    state: Vec<String>,
    /// Compute only this tensor, which may be an inner one. It may be repeated. What is cut off need not be supported
    #[arg(long = "output", value_name = "NAME")]
    pub(super) outputs: Vec<String>,
    /// Fix an input's value, from an .npy or a .pb file. It stops being an input
    #[arg(long = "const", value_name = "INPUT=FILE")]
    constants: Vec<String>,
    /// Replace initializers by name
    #[arg(long, value_name = "FILE.safetensors")]
    params: Option<PathBuf>,
    /// Compile this signature of a TFLite file, with its names for the tensors. Each becomes a function [default: the
    /// first subgraph]
    #[arg(long = "signature", value_name = "NAME")]
    pub(super) signatures: Vec<String>,
    /// The machine to compile for [default: this one]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// native, x86-64-v2, x86-64-v3, x86-64-v4, armv8-a or rv64gc, with +feature suffixes, or a microcontroller
    /// such as cortex-m4 or rv32imac [default: every level that the code can choose between as it runs; native where
    /// the command runs the model itself]
    #[arg(long)]
    cpu: Option<String>,
    /// What to choose kernels for [default: speed, or size for a target without an operating system]
    #[arg(long, value_name = "GOAL", value_enum)]
    optimize: Option<Preference>,
    /// With bf16, products may round their operands to it: weights take half the room, and processors that have AVX512-BF16
    /// multiply twice as fast. Sums stay f32 [default: f32]
    #[arg(long, value_name = "TYPE", value_enum)]
    precision: Option<Operands>,
    /// Multiply and convolve plainly, which is slower than Winograd's methods but keeps the weights small
    #[arg(long)]
    pub(super) no_winograd: bool,
    /// Skip the graph optimizer
    #[arg(long)]
    pub(super) no_optimize: bool,
    /// Print these stages of the compiler to standard error
    #[arg(long, value_name = "STAGE", value_delimiter = ',', value_parser = PossibleValuesParser::new(stages()))]
    pub(super) dump: Vec<String>,
    /// Write the stages into this folder instead; without --dump, all of them
    #[arg(long, value_name = "FOLDER")]
    pub(super) dump_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) quantization: QuantizationFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Preference {
    /// The least time
    Speed,
    /// Little code and memory
    Size,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Operands {
    F32,
    Bf16,
}

impl ModelFlags {
    pub fn precision(&self) -> Precision {
        if self.precision == Some(Operands::Bf16) { Precision::Bf16 } else { Precision::F32 }
    }

    pub(super) fn target(&self, audience: Audience) -> Result<Target> {
        let usual = (audience == Audience::ThisMachine && self.target.is_none()).then_some("native");
        let triple = self.target.as_deref();
        let cpu = self.cpu.as_deref().or(usual);
        let target = match audience {
            Audience::ThisMachine | Audience::AnyMachine => Target::new(triple, cpu)?,
            Audience::Compiler => Target::c_source(triple, cpu)?,
            Audience::WebAssembly => {
                let target = Target::c_source(triple.or(Some(WASM32)), cpu)?;
                ensure!(target.isa() == Isa::Wasm32, Usage("a .wasm file is for the target wasm32-unknown-unknown"));
                target
            }
        };
        Ok(match self.optimize {
            Some(Preference::Speed) => target.with_goal(Goal::Speed),
            Some(Preference::Size) => target.with_goal(Goal::Size),
            None => target,
        })
    }

    /// What they say of the import of `file`. The files that this reads join `sources`.
    pub(super) fn import_options(&self, file: &ModelFile, sources: &Sources) -> Result<ImportOptions> {
        let inputs = [file.inputs(), &file.optional_inputs()].concat();
        let names: Vec<String> = inputs.iter().map(|input| input.name.clone()).collect();
        let mut constants = Vec::new();
        for assignment in &self.constants {
            let (name, path) = split_assignment("--const", assignment, &names)?;
            let input = inputs.iter().find(|input| input.name == name).expect("the name is one of theirs");
            sources.add(path);
            constants.push((name.to_owned(), fit_element(&tensor_file::read(path)?, input, path)?));
        }
        let mut options = ImportOptions {
            constants: agreeing("--const", constants)?,
            params: self.params().map(|path| read_params(path, file)).transpose()?.unwrap_or_default(),
            outputs: self.outputs.clone(),
            ..ImportOptions::default()
        };
        sizes::set(&mut options, &self.dims, &self.shapes, &self.bounds)?;
        options.state =
            agreeing("--state", self.state.iter().map(|pair| split_pair(pair, &names)).collect::<Result<_>>()?)?;
        Ok(options)
    }

    pub fn params(&self) -> Option<&Path> {
        self.params.as_deref()
    }

    /// Fails if a size is left open, which training cannot take.
    pub fn check_trainable(&self) -> Result<()> {
        let is_range = |extent: &Extent| matches!(extent, Extent::Range(_));
        let has_range = self.dims.iter().any(|(_, dim)| matches!(dim, Dim::Range(_)))
            || self.shapes.iter().any(|(_, shape)| shape.iter().any(is_range));
        self.check_one_signature()?;
        ensure!(
            !has_range,
            Usage("training needs fixed sizes: give --dim and --shape numbers, not ranges. The weights serve any size")
        );
        Ok(())
    }

    /// For the commands that work on the first function alone.
    pub fn check_one_signature(&self) -> Result<()> {
        ensure!(self.signatures.len() <= 1, Usage("this command takes one --signature"));
        Ok(())
    }

    /// Fails unless there are none, as a stream needs.
    pub fn check_absent(&self) -> Result<()> {
        ensure!(
            self.outputs.is_empty(),
            Usage("a stream is already compiled: give --output to `castnet compile`, or name a file to write with -o")
        );
        ensure!(
            *self == Self::default(),
            Usage("a stream is already compiled: give flags such as --dim and --cpu to `castnet compile`")
        );
        Ok(())
    }

    /// Whether they give sizes or values, and do not only choose a part of the model or a machine.
    pub fn settles_anything(&self) -> bool {
        let are_empty = [self.dims.is_empty(), self.shapes.is_empty(), self.bounds.is_empty(), self.state.is_empty()];
        are_empty.contains(&false) || !self.constants.is_empty() || self.params.is_some() || self.quantizes()
    }

    pub fn quantizes(&self) -> bool {
        self.quantization.profile.is_some()
    }
}

/// Who runs the code, which decides its levels unless the flags do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    ThisMachine,
    AnyMachine,
    /// The user's C compiler, for whichever machine.
    Compiler,
    WebAssembly,
}

const WASM32: &str = "wasm32-unknown-unknown";

/// Splits the value of `--state`. Both sides may hold `=`, so the longest of `inputs` that fits comes first.
fn split_pair(text: &str, inputs: &[String]) -> Result<(String, String)> {
    let named = inputs.iter().filter_map(|input| Some((&**input, text.strip_prefix(input)?.strip_prefix('=')?)));
    let pair = named.max_by_key(|(input, _)| input.len()).or(text.split_once('='));
    let usage = Usage("expected an input and the output that is its next value, as in 'past_key_values.*=present.*'");
    let (input, output) = pair.ok_or(usage).with_context(|| format!("--state {text:?}"))?;
    Ok((input.to_owned(), output.to_owned()))
}

/// An array that castnet has no type for is left out, unless it is meant to replace a weight.
fn read_params(path: &Path, file: &ModelFile) -> Result<Named> {
    let mut params = Named::new();
    for (name, tensor) in tensor_file::read_entries(path)? {
        match tensor {
            Err(_) if !file.has_weight(&name) => {
                text::note(&format!("warning: {} has {name:?}, which the model does not use", path.display()));
            }
            tensor => _ = params.insert(name, tensor?),
        }
    }
    Ok(params)
}

fn stages() -> Vec<String> {
    Dump::all().into_iter().map(|stage| stage.to_string()).collect()
}

/// A flag may repeat a name only with the same value.
pub fn agreeing<T: PartialEq>(flag: &str, pairs: Vec<(String, T)>) -> Result<BTreeMap<String, T>> {
    let mut map = BTreeMap::new();
    for (name, value) in pairs {
        if map.get(&name).is_some_and(|earlier| *earlier != value) {
            return Err(anyhow!("{flag} gives {name:?} two different values"));
        }
        map.insert(name, value);
    }
    Ok(map)
}
