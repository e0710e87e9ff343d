//! The pipeline, from a module to an image.

mod archive;
pub(crate) mod ram;
#[cfg(doctest)]
mod trust;

use std::fmt;
use std::io::Write;
use std::ops::Range;
use std::str::FromStr;

use castnet_runtime_stub::{Image, ImageParts};

use crate::codegen::{CodegenError, Generator, Tracing};
use crate::emit::{self, EmitError, Weights};
use crate::graph::{Function, Graph, GraphError, Module};
use crate::optimize::{PASSES, SIZE_PASSES};
use crate::program::{Library, LowerOptions, Schedule, block, legalize, lower};
use crate::target::{Goal, Target, TargetError};

/// How to compile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileOptions {
    /// The machine to compile for.
    pub target: Target,
    /// Whether to run the graph passes. On by default.
    pub optimize: bool,
    /// Whether 3 by 3 convolutions may use Winograd's method. It is up to three times as fast, but makes their float
    /// weights up to four times as large. On by default, unless the target's goal is [size](crate::Goal::Size).
    pub winograd: bool,
    /// Whether each function gets a second entry point, which reports its kernels to a tracer.
    pub instrument: bool,
    /// The stages whose text is kept for [`Compiled::dumps`].
    pub dumps: Vec<Dump>,
}

impl CompileOptions {
    /// The defaults for a target.
    pub fn new(target: Target) -> Self {
        Self { winograd: target.goal() == Goal::Speed, target, optimize: true, instrument: false, dumps: Vec::new() }
    }

    fn lowering(&self) -> LowerOptions {
        LowerOptions { machine: self.target.machine(), goal: self.target.goal(), winograd: self.winograd }
    }
}

/// Why a module could not be compiled.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot compile: in the stage `{stage}`: {message}")]
pub struct CompileError {
    stage: &'static str,
    message: String,
}

impl From<CodegenError> for CompileError {
    fn from(error: CodegenError) -> Self {
        Self { stage: "asm", message: error.to_string() }
    }
}

fn in_stage(stage: &'static str) -> impl Fn(GraphError) -> CompileError {
    move |error| CompileError { stage, message: error.to_string() }
}

/// Compiles every function of `module` into one image.
///
/// ```
/// use castnet::stub::{Input, Model, Output};
/// use castnet::{CompileOptions, ElementType, Module, Target, TensorType, compile};
///
/// let mut module = Module::new();
/// let mut f = module.function("double");
/// let x = f.input("x", TensorType::new(ElementType::F32, [3]))?;
/// f.output("y", f.mul(x, 2.0)?)?;
/// f.finish()?;
///
/// let model = Model::from_image(compile(&module, &CompileOptions::new(Target::host()?))?.into_image())?;
/// let mut y = [0.0f32; 3];
/// model.session(&model.functions()[0])?.run(&[Input::from(&[1.0f32, 2.0, 3.0][..])], &mut [Output::from(&mut y[..])])?;
/// assert_eq!(y, [2.0, 4.0, 6.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn compile(module: &Module, options: &CompileOptions) -> Result<Compiled, CompileError> {
    let target = &options.target;
    let mut dumps = Dumps(options.dumps.iter().map(|&dump| (dump, String::new())).collect());
    let mut library = Library::new(module);
    let mut programs = Vec::new();
    for function in module.functions() {
        let graph = transform(module, function, options, &mut dumps)?;
        let program = lower(module, function, &graph, options.lowering(), &mut library).map_err(in_stage("program"))?;
        dumps.record("program", || format!("function {:?}: {program}", function.name()));
        programs.push(program);
    }

    dumps.record("kernels", || library.kernels.iter().map(|kernel| format!("{kernel}\n")).collect());

    let stamp = library.weights.stamp();
    let mut generator = Generator::new(target, &library, options.dumps.contains(&Dump("clif")).then(String::new))?;
    let mut functions = Vec::new();
    let schedules = programs.iter().map(|program| program.schedule()).collect();
    for (number, (function, program)) in module.functions().iter().zip(programs).enumerate() {
        let entry = generator.entry(&format!("entry_{number}"), &program, stamp, Tracing::Off)?;
        let traced =
            options.instrument.then(|| generator.entry(&format!("traced_{number}"), &program, stamp, Tracing::On));
        let traced = traced.transpose()?;
        let bundle =
            program.bundle(module, function, &library, entry.stack_size.max(traced.unwrap_or(entry).stack_size));
        let mut compiled = castnet_runtime_stub::Function::new(function.name(), entry.offset as u64, bundle);
        compiled.traced_entry = traced.map(|traced| traced.offset as u64);
        compiled.kernels = program.launches;
        functions.push(compiled);
    }
    let Generator { code, clif, .. } = generator;
    dumps.record("clif", || clif.unwrap_or_default());
    dumps.record("asm", || code.disassembly(target.machine().isa));

    let mut parts = ImageParts::new(target.to_string(), target.processor());
    parts.functions = functions;
    parts.code = code.bytes;
    parts.weights = library.weights.bytes;
    // SAFETY: the code, the weights and the functions were all made from the same verified programs.
    let image = unsafe { Image::from_parts(parts) };
    Ok(Compiled { image, labels: code.labels, target: target.clone(), schedules, dumps: dumps.0 })
}

/// The legal graph of a function, after the passes. Each stage's result is verified.
fn transform(
    module: &Module,
    function: &Function,
    options: &CompileOptions,
    dumps: &mut Dumps,
) -> Result<Graph, CompileError> {
    let mut finish = |stage: &'static str, graph: Result<Graph, GraphError>| {
        let graph = graph.and_then(|graph| graph.verify().map(|()| graph)).map_err(in_stage(stage))?;
        dumps.record(stage, || format!("function {:?} {graph}\n", function.name()));
        Ok::<_, CompileError>(graph)
    };
    let mut graph = finish("import", Ok(function.graph.clone()))?;
    let for_size = SIZE_PASSES.iter().filter(|_| options.target.goal() == Goal::Size);
    for pass in PASSES.iter().chain(for_size).filter(|_| options.optimize) {
        graph = finish(pass.name, pass.run(module, &graph))?;
    }
    if options.optimize && options.target.goal() == Goal::Speed {
        graph = finish("block", block(&graph, options.target.machine()))?;
    }
    finish("legalize", legalize(&graph, options.target.goal()))
}

/// Runs the graph passes alone, for a module that will be interpreted. [`compile`] runs them by itself.
pub fn optimize(module: &Module) -> Result<Module, CompileError> {
    let mut optimized = module.clone();
    for function in optimized.functions_mut() {
        for pass in PASSES {
            function.graph = pass.run(module, &function.graph).map_err(in_stage(pass.name))?;
            function.graph.verify().map_err(in_stage(pass.name))?;
        }
    }
    Ok(optimized)
}

/// An image, and the three ways out for it: an object and its header, a block stream, or the JIT.
#[derive(Clone, Debug)]
pub struct Compiled {
    image: Image,
    labels: Vec<(String, Range<usize>)>,
    target: Target,
    schedules: Vec<Schedule>,
    dumps: Vec<(Dump, String)>,
}

impl Compiled {
    /// What can be recovered from an image, such as one read from a stream. It has no schedules, and its object has no
    /// symbols for the kernels.
    pub(crate) fn from_image(image: Image) -> Result<Self, TargetError> {
        let target = Target::of(&image)?;
        Ok(Self { image, labels: Vec::new(), target, schedules: Vec::new(), dumps: Vec::new() })
    }

    /// The schedule of each function.
    pub(crate) fn schedules(&self) -> &[Schedule] {
        &self.schedules
    }

    /// The image, which [`ImageParts::write_to`] writes as a block stream.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// The image, which [`Model::from_image`](castnet_runtime_stub::Model::from_image) loads to run in this process.
    pub fn into_image(self) -> Image {
        self.image
    }

    /// Writes an object file whose symbols begin with `name`.
    pub fn write_object(&self, name: &str, weights: Weights, out: impl Write) -> Result<(), EmitError> {
        emit::object(&self.image, &self.labels, &self.target, name, weights, out)
    }

    /// The C header for that object.
    pub fn header(&self, name: &str, weights: Weights) -> Result<String, EmitError> {
        emit::header(&self.image, name, weights)
    }

    /// The text of each stage that [`CompileOptions::dumps`] asked for.
    pub fn dumps(&self) -> &[(Dump, String)] {
        &self.dumps
    }
}

/// A stage of compilation whose result can be shown as text. It is parsed from its name.
///
/// The names of the passes, and all the text, may change from one release to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dump(&'static str);

impl Dump {
    /// Every stage, in order: the graph as it came, after each pass and as it is lowered, then the program, its
    /// kernels, Cranelift's IR and the machine code.
    pub fn all() -> Vec<Self> {
        let passes = PASSES.iter().chain(SIZE_PASSES).map(|pass| pass.name);
        ["import"]
            .into_iter()
            .chain(passes)
            .chain(["block", "legalize", "program", "kernels", "clif", "asm"])
            .map(Self)
            .collect()
    }
}

/// A name that no [`Dump`] has.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the stages are {}", Dump::all().iter().map(|dump| dump.0).collect::<Vec<_>>().join(", "))]
#[non_exhaustive]
pub struct UnknownStage;

impl FromStr for Dump {
    type Err = UnknownStage;

    fn from_str(name: &str) -> Result<Self, UnknownStage> {
        Self::all().into_iter().find(|dump| dump.0 == name).ok_or(UnknownStage)
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// The stages that were asked for, with their text so far.
struct Dumps(Vec<(Dump, String)>);

impl Dumps {
    fn record(&mut self, stage: &str, text: impl FnOnce() -> String) {
        if let Some((_, kept)) = self.0.iter_mut().find(|(dump, _)| dump.0 == stage) {
            kept.push_str(&text());
        }
    }
}
