//! The flags of every command that takes a model, and the steps from its file to its image.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use castnet::quantize::{Identity, Profile, QuantizeOptions, Quantizer};
use castnet::stub::Level;
use castnet::{
    CompileOptions, Compiled, DeclaredTensor, Dimension, Dump, Extent, Goal, ImportOptions, ModelFile, Module, Target,
    tensor_file,
};
use clap::builder::PossibleValuesParser;

use super::inputs::{Named, Shapes, fit_element, split_assignment};
use super::media::Stated;
use super::names::Names;
use super::quantization::QuantizationFlags;
use super::sizes::{self, Dim, parse_bound, parse_dim, parse_shape};
use super::{Usage, text};
use crate::import::Need;
use crate::output::{Outputs, Sources, begins_with, make_folder};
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
    /// Fix an input's value, from an .npy or a .pb file. It stops being an input
    #[arg(long = "const", value_name = "INPUT=FILE")]
    constants: Vec<String>,
    /// Replace initializers by name
    #[arg(long, value_name = "FILE.safetensors")]
    params: Option<PathBuf>,
    /// Compile this signature of a TFLite file, with its names for the tensors. Each becomes a function [default: the
    /// first subgraph]
    #[arg(long = "signature", value_name = "NAME")]
    signatures: Vec<String>,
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
    /// Convolve directly, which is slower than Winograd's method but keeps the weights small
    #[arg(long)]
    no_winograd: bool,
    /// Skip the graph optimizer
    #[arg(long)]
    no_optimize: bool,
    /// Print these stages of the compiler to standard error
    #[arg(long, value_name = "STAGE", value_delimiter = ',', value_parser = PossibleValuesParser::new(stages()))]
    dump: Vec<String>,
    /// Write the stages into this folder instead; without --dump, all of them
    #[arg(long, value_name = "FOLDER")]
    dump_dir: Option<PathBuf>,
    #[command(flatten)]
    quantization: QuantizationFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Preference {
    /// The least time
    Speed,
    /// Little code and memory
    Size,
}

impl ModelFlags {
    fn target(&self, audience: Audience) -> Result<Target> {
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

/// Whether compiled code can report its kernels as they run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracing {
    Off,
    On,
}

impl From<bool> for Tracing {
    fn from(is_on: bool) -> Self {
        if is_on { Self::On } else { Self::Off }
    }
}

/// A model's file, with the flags that say how to import and compile it.
pub struct Source<'a> {
    pub path: &'a Path,
    flags: &'a ModelFlags,
    pub file: ModelFile,
    pub options: ImportOptions,
    /// The files that the command has read so far.
    pub sources: Sources,
    /// Whether to show no progress, even on a terminal.
    pub is_quiet: bool,
    target: Target,
    quantization: Option<(Profile, QuantizeOptions)>,
}

impl<'a> Source<'a> {
    pub fn open(path: &'a Path, flags: &'a ModelFlags, audience: Audience) -> Result<Self> {
        Self::new(path, ModelFile::open(path)?, flags, audience)
    }

    /// `path` is only what messages call the model.
    pub fn new(path: &'a Path, file: ModelFile, flags: &'a ModelFlags, audience: Audience) -> Result<Self> {
        let file = match &flags.signatures[..] {
            [] => file,
            names => file.with_signatures(names).with_context(|| path.display().to_string())?,
        };
        let target = flags.target(audience)?;
        let quantization = flags.quantization.read()?;
        let sources = Sources::default();
        file.path().into_iter().chain(flags.params()).for_each(|path| sources.add(path));
        flags.quantization.profile.iter().for_each(|path| sources.add(path));
        sources.add_parts(file.external_files());
        let inputs = [file.inputs(), &file.optional_inputs()].concat();
        let names: Vec<String> = inputs.iter().map(|input| input.name.clone()).collect();
        let mut constants = Vec::new();
        for assignment in &flags.constants {
            let (name, path) = split_assignment("--const", assignment, &names)?;
            let input = inputs.iter().find(|input| input.name == name).expect("the name is one of theirs");
            sources.add(path);
            constants.push((name.to_owned(), fit_element(&tensor_file::read(path)?, input, path)?));
        }
        let mut options = ImportOptions {
            constants: agreeing("--const", constants)?,
            params: flags.params().map(|path| read_params(path, &file)).transpose()?.unwrap_or_default(),
            ..ImportOptions::default()
        };
        sizes::set(&mut options, &flags.dims, &flags.shapes, &flags.bounds)?;
        options.state =
            agreeing("--state", flags.state.iter().map(|pair| split_pair(pair, &names)).collect::<Result<_>>()?)?;
        let named =
            options.with_state_named(file.inputs(), file.outputs()).with_context(|| path.display().to_string())?;
        options.state = named.state;
        Ok(Self { path, flags, file, options, sources, is_quiet: false, target, quantization })
    }

    /// Keeps one of the signatures that the flags name, to run it: `function`, or else the first.
    pub fn keep_signature(&mut self, function: Option<&String>) -> Result<()> {
        let named = &self.flags.signatures;
        ensure!(
            function.is_none_or(|function| named.contains(function)),
            Usage(
                "--function chooses among a stream's functions or the names of --signature: choose a size with --dim"
            )
        );
        if let Some(name) = function.or(named.first()).filter(|_| named.len() > 1) {
            self.options = self.file.options_for(name, &self.options);
            self.file = self.file.with_signatures(std::slice::from_ref(name))?;
        }
        Ok(())
    }

    pub fn names(&self) -> Names {
        let next: BTreeMap<_, _> =
            self.options.state.iter().map(|(input, output)| (output.clone(), input.clone())).collect();
        let outputs = self.file.outputs().iter().map(|output| output.name.clone());
        let outputs = outputs.filter(|name| !next.contains_key(name)).collect();
        let mut names = Names { outputs, next, ..Names::default() };
        for (need, input) in self.file.interface() {
            let name = &input.name;
            names.declared.push(name.clone());
            names.forms.insert(name.clone(), self.form(&input));
            match need {
                _ if self.options.constants.contains_key(name) => {}
                _ if self.options.state.contains_key(name) => names.state.push(name.clone()),
                Need::Required => names.inputs.push(name.clone()),
                Need::Optional => names.optional.push(name.clone()),
                Need::State => names.state.push(name.clone()),
            }
        }
        Names { sound: Stated::of_model(&self.file, &self.options.constants), ..names }
    }

    /// Takes the values of optional inputs out of `given`, and has them act as `--const`.
    pub fn fix_optional(&mut self, given: &mut Named) {
        self.options = self.options_for(given);
        self.file.optional_inputs().iter().for_each(|input| _ = given.remove(&input.name));
    }

    /// The options, with a constant for each default that `given` changes.
    fn options_for(&self, given: &Named) -> ImportOptions {
        let mut options = self.options.clone();
        for DeclaredTensor { name, .. } in &self.file.optional_inputs() {
            let Some(value) = given.get(name) else { continue };
            // A set that only repeats the model's weights leaves it the same model, to a profile and to training.
            if options.params.contains_key(name) || !self.file.is_default(name, value) {
                options.constants.insert(name.clone(), value.clone());
            }
        }
        options
    }

    /// An input with the extents that the flags fix. Of several sizes, it has the first.
    fn form(&self, input: &DeclaredTensor) -> DeclaredTensor {
        let settled = |extent: Extent| {
            Some(extent.range())
                .filter(|range| range.start() == range.end())
                .map(|range| Dimension::Fixed(*range.start()))
        };
        let shape = self.extents(input).map(|extents| {
            let declared = |axis: usize| input.shape.as_ref().and_then(|shape| shape.get(axis)).cloned();
            let dimension = |(axis, extent): (usize, Option<Extent>)| {
                extent.and_then(settled).or_else(|| declared(axis)).unwrap_or(Dimension::Unnamed)
            };
            extents.into_iter().enumerate().map(dimension).collect()
        });
        DeclaredTensor { shape, ..input.clone() }
    }

    /// What the flags say of each axis of an input, unless its rank is unknown.
    pub fn extents(&self, input: &DeclaredTensor) -> Option<Vec<Option<Extent>>> {
        let ImportOptions { dims, ranges, shapes, open_shapes, .. } = &self.options;
        let named = |axis: &Dimension| match axis {
            Dimension::Named(name) if let Some(sizes) = dims.get(name) => Some(Extent::Fixed(sizes[0])),
            Dimension::Named(name) => ranges.get(name).cloned().map(Extent::Range),
            _ => None,
        };
        match (shapes.get(&input.name), open_shapes.get(&input.name)) {
            (Some(shape), _) => Some(shape.iter().map(|&extent| Some(Extent::Fixed(extent))).collect()),
            (_, Some(extents)) => Some(extents.iter().cloned().map(Some).collect()),
            _ => Some(input.shape.as_ref()?.iter().map(named).collect()),
        }
    }

    /// Imports the model, with the shapes of `inputs` fixing what the flags do not mention, and applies `--quantize`.
    pub fn import(&self, inputs: &Named) -> Result<Module> {
        Ok(self.import_with_quantizer(inputs)?.0)
    }

    /// The same, with what quantized it if anything did.
    pub fn import_with_quantizer(&self, inputs: &Named) -> Result<(Module, Option<Quantizer>)> {
        let mut shapes: Shapes = inputs.iter().map(|(name, tensor)| (name.clone(), tensor.shape().to_vec())).collect();
        shapes.extend(self.options.shapes.clone());
        let settled = self.options_for(inputs);
        let module = self.import_settled(settled.clone(), &shapes)?;
        let Some((profile, options)) = &self.quantization else { return Ok((module, None)) };
        let context = || format!("cannot quantize {}", self.path.display());
        let identity = self.identity(&module, &settled);
        let quantizer = Quantizer::new(&module, &identity, profile, options).with_context(context)?;
        Ok((quantizer.module().with_context(context)?, Some(quantizer)))
    }

    /// What ties a profile to this model, of which `module` is the import with `options`.
    pub fn identity(&self, module: &Module, options: &ImportOptions) -> Identity {
        // Floats from `--const` are weights too. They may change with the sizes, so their type is part of the name.
        let mut module = module.clone();
        for (name, tensor) in options.constants.iter().filter(|(_, tensor)| tensor.element().is_float()) {
            module.add_constant(&format!("{name}: {}", tensor.ty()), tensor.clone());
        }
        Identity::new(&module, self.file.contents())
    }

    /// Imports the float model with inputs of these shapes, in place of any that `--shape` fixes. Ranges stay open.
    pub fn import_shaped(&self, shapes: &Shapes) -> Result<Module> {
        self.import_settled(self.options.clone(), shapes)
    }

    fn import_settled(&self, mut options: ImportOptions, shapes: &Shapes) -> Result<Module> {
        for declared in self.file.inputs() {
            let Some(shape) = shapes.get(&declared.name) else { continue };
            if !options.shapes.contains_key(&declared.name) && options.has_ranges() {
                options.samples.insert(declared.name.clone(), shape.clone());
            } else {
                options.shapes.insert(declared.name.clone(), shape.clone());
            }
            // Of several sizes, only the one that will run is worth compiling.
            for (dimension, size) in declared.shape.iter().flatten().zip(shape) {
                if let Dimension::Named(name) = dimension
                    && let Some(sizes) = options.dims.get_mut(name)
                    && sizes.contains(size)
                {
                    *sizes = vec![*size];
                }
            }
        }
        self.step("importing", || self.file.import(&options))
    }

    /// Does something to the model that may take a while, and may fail.
    fn step<T, E: Into<anyhow::Error>>(&self, doing: &str, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let name = self.path.display().to_string();
        let outcome = if self.is_quiet { work() } else { text::busy(&format!("{doing} {name}"), work) };
        outcome.map_err(|error| error.into().context(name))
    }

    pub fn compile_options(&self) -> CompileOptions {
        let mut options = CompileOptions::new(self.target.clone());
        options.optimize = !self.flags.no_optimize;
        options.winograd &= !self.flags.no_winograd;
        options
    }

    /// Writes the dumps that the flags ask for, if there are any.
    pub fn dump(&self, module: &Module) -> Result<()> {
        if !self.flags.dump.is_empty() || self.flags.dump_dir.is_some() {
            self.compile(module, Tracing::Off)?;
        }
        Ok(())
    }

    /// Compiles the module, and writes the dumps that the flags ask for.
    pub fn compile(&self, module: &Module, tracing: Tracing) -> Result<Compiled> {
        self.compile_within(module, tracing, u64::MAX)
    }

    /// The same, but so that a run needs at most `max_ram` bytes.
    pub fn compile_within(&self, module: &Module, tracing: Tracing, max_ram: u64) -> Result<Compiled> {
        let ModelFlags { dump, dump_dir, .. } = self.flags;
        let is_wanted = |stage: &Dump| dump.contains(&stage.to_string()) || (dump.is_empty() && dump_dir.is_some());
        let mut options = self.compile_options();
        options.instrument = tracing == Tracing::On;
        options.dumps = Dump::all().into_iter().filter(is_wanted).collect();
        let compiled = self.step("compiling", || castnet::compile_within(module, &options, max_ram))?;
        match dump_dir {
            Some(folder) => write_dumps(compiled.dumps(), folder, &self.sources)?,
            None => compiled.dumps().iter().for_each(|(stage, dump)| text::note(&format!("=== {stage} ===\n{dump}"))),
        }
        Ok(compiled)
    }
}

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

/// The files are numbered, so that they sort in the order of the pipeline.
fn write_dumps(dumps: &[(Dump, String)], folder: &Path, sources: &Sources) -> Result<()> {
    make_folder(folder)?;
    let mut files = Outputs::new(sources);
    for (number, (stage, dump)) in dumps.iter().enumerate() {
        let start = match stage.to_string().as_str() {
            "kernels" => "kernels: ",
            "clif" => "function %",
            "asm" => "\n",
            _ => "function \"",
        };
        let path = folder.join(format!("{number:02}-{stage}.txt"));
        // The text of several levels begins with the name of the best.
        let starts = Level::ALL.iter().map(|level| format!("// {level}\n")).chain([start.to_owned()]);
        let is_ours = move |path: &Path| {
            starts.clone().try_fold(false, |is_ours, start| Ok(is_ours || begins_with(path, &start)?))
        };
        files.add_companion(&path, dump.as_bytes(), is_ours)?;
    }
    Ok(files.commit()?)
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
