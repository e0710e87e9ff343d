//! The steps from a model's file to its image.

mod flags;
pub mod outputs;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use castnet::quantize::{Identity, Profile, QuantizeOptions, Quantizer};
use castnet::stub::Level;
use castnet::{
    CompileOptions, Compiled, DeclaredTensor, Dimension, Dump, Extent, ImportOptions, ModelFile, Module, Target,
};
pub use flags::{Audience, ModelFlags, agreeing};

use super::inputs::{Named, Shapes};
use super::media::Stated;
use super::names::Names;
use super::{Usage, text};
use crate::import::Need;
use crate::output::{Outputs, Sources, begins_with, make_folder};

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
        let options = flags.import_options(&file, &sources)?;
        let cut = file.cut_by(&options).map_err(|error| outputs::explain_name(error, &options.outputs, &file));
        let (file, options) = cut.with_context(|| path.display().to_string())?;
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
        Names { whole: self.file.whole().map(|whole| Box::new(self.names_in(whole))), ..self.names_in(&self.file) }
    }

    fn names_in(&self, file: &ModelFile) -> Names {
        let next: BTreeMap<_, _> =
            self.options.state.iter().map(|(input, output)| (output.clone(), input.clone())).collect();
        let outputs = file.outputs().iter().map(|output| output.name.clone());
        let outputs = outputs.filter(|name| !next.contains_key(name)).collect();
        let mut names = Names { outputs, next, ..Names::default() };
        for (need, input) in file.interface() {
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
        self.step("importing", || self.file.import(&options).map_err(|error| outputs::offer_cut(error, &self.file)))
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
        options.precision = self.flags.precision();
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
