//! The pipeline, from a module to an image.

mod archive;
mod dump;
mod error;
mod generate;
mod levels;
mod options;
pub(crate) mod ram;
mod shared;
#[cfg(doctest)]
mod trust;

use std::io::Write;
use std::ops::Range;

use castnet_runtime_stub::{Function, Image, Level};
use dump::Dumps;
pub use dump::{Dump, UnknownStage};
pub use error::CompileError;
use error::in_stage;
use generate::Linked;
pub use options::{CompileOptions, Precision};

use crate::codegen::Source;
use crate::emit::{self, EmitError, Linking, Weights};
use crate::graph::Module;
use crate::optimize::{PASSES, Pass, Purpose, WIDEN_WEIGHTS};
use crate::program::Schedule;
use crate::target::{Isa, Target, TargetError};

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
    compile_for_workspace(module, options, usize::MAX)
}

/// The same, rolling rows as far as it takes, and is possible, for a workspace of at most this size.
fn compile_for_workspace(module: &Module, options: &CompileOptions, most: usize) -> Result<Compiled, CompileError> {
    let mut dumps = Dumps::new(&options.dumps);
    let (lowered, mut weights) = levels::lower_all(module, options, most, &mut dumps)?;
    let stamp = weights.stamp();
    let generated = generate::generate_all(module, options, lowered, stamp, &mut dumps)?;
    let Linked { parts, labels, schedules, source } = generate::link(&options.target, generated, weights.bytes);
    // SAFETY: the code, the weights and the functions were all made from the same verified programs.
    let image = unsafe { Image::from_parts(parts) };
    Ok(Compiled { image, labels, source, target: options.target.clone(), schedules, dumps: dumps.into_texts() })
}

/// Runs the graph passes alone, for a module that will be interpreted. [`compile`] runs them by itself.
pub fn optimize(module: &Module) -> Result<Module, CompileError> {
    run_passes(module, PASSES.iter())
}

/// The same with narrow weights as `f32`, and so with scales folded into them.
pub(crate) fn optimize_widened(module: &Module) -> Result<Module, CompileError> {
    let optimized = optimize(module)?;
    match optimized.functions().iter().any(|function| function.graph.has_narrow_weights()) {
        true => run_passes(&optimized, [&WIDEN_WEIGHTS].into_iter().chain(PASSES)),
        false => Ok(optimized),
    }
}

fn run_passes<'a>(module: &Module, passes: impl Iterator<Item = &'a Pass> + Clone) -> Result<Module, CompileError> {
    let mut optimized = module.clone();
    for function in optimized.functions_mut() {
        for pass in passes.clone().filter(|pass| pass.purpose == Purpose::All) {
            function.graph = pass.run(module, &function.graph).map_err(in_stage(pass.name))?;
            function.graph.verify().map_err(in_stage(pass.name))?;
        }
    }
    Ok(optimized)
}

/// An image, and the ways out for it: an object or a library and its header, a block stream, or the JIT. Code for 32 bits can also
/// be written as C, and that for [`Target::c_source`] only so.
#[derive(Clone, Debug)]
pub struct Compiled {
    image: Image,
    labels: Vec<(String, Range<usize>)>,
    source: Option<Source>,
    target: Target,
    /// For each level, that of each function.
    schedules: Vec<Vec<Schedule>>,
    dumps: Vec<(Dump, String)>,
}

impl Compiled {
    /// What can be recovered from an image, such as one read from a stream. It has no schedules, and its object has no
    /// symbols for the kernels.
    pub(crate) fn from_image(image: Image) -> Result<Self, TargetError> {
        let target = Target::of(&image)?;
        Ok(Self { image, labels: Vec::new(), source: None, target, schedules: Vec::new(), dumps: Vec::new() })
    }

    /// Each function at one of the image's levels, with its schedule.
    pub(crate) fn scheduled(&self, level: Level) -> impl Iterator<Item = (&Function, &Schedule)> {
        let levels = self.image.levels().zip(&self.schedules).filter(move |((needs, _), _)| needs.level() == level);
        levels.flat_map(|((_, functions), schedules)| functions.iter().zip(schedules))
    }

    pub(crate) fn target(&self) -> &Target {
        &self.target
    }

    /// The image, which [`ImageParts::write_to`](castnet_runtime_stub::ImageParts::write_to) writes as a block stream.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// The image, which [`Model::from_image`](castnet_runtime_stub::Model::from_image) loads to run in this process.
    pub fn into_image(self) -> Image {
        self.image
    }

    /// Writes an object file whose symbols begin with `name`.
    pub fn write_object(&self, name: &str, weights: Weights, out: impl Write) -> Result<(), EmitError> {
        match self.target.isa() {
            _ if self.target.is_source() => Err(EmitError::Object("this target is only for C source".to_owned())),
            Isa::Wasm32 => {
                write_all(&emit::wasm_object(&self.image, self.source()?, &self.target, name, weights)?, out)
            }
            _ => emit::object(&self.image, &self.labels, &self.target, name, weights, out),
        }
    }

    /// Writes a file of C99 that has the symbols of that object.
    pub fn write_source(&self, name: &str, weights: Weights, out: impl Write) -> Result<(), EmitError> {
        emit::source(&self.image, self.source()?, name, weights, out)
    }

    /// For WebAssembly, writes a module that imports nothing, and whose exports begin with `name`. That runs clang.
    pub fn write_wasm(&self, name: &str, out: impl Write) -> Result<(), EmitError> {
        if self.target.isa() != Isa::Wasm32 {
            return Err(EmitError::Object(format!("code for {} is not WebAssembly", self.target)));
        }
        write_all(&emit::wasm_module(&self.image, self.source()?, &self.target, name)?, out)
    }

    fn source(&self) -> Result<&Source, EmitError> {
        let fault = "there is no C for this code: have `castnet compile` or `Target::c_source` print it from the model";
        self.source.as_ref().ok_or_else(|| EmitError::Object(fault.to_owned()))
    }

    /// The C header for that object.
    pub fn header(&self, name: &str, weights: Weights) -> Result<String, EmitError> {
        emit::header(&self.image, &self.target, name, weights, Linking::Static)
    }

    /// The text of each stage that [`CompileOptions::dumps`] asked for.
    pub fn dumps(&self) -> &[(Dump, String)] {
        &self.dumps
    }
}

fn write_all(bytes: &[u8], mut out: impl Write) -> Result<(), EmitError> {
    out.write_all(bytes).map_err(|error| EmitError::Object(error.to_string()))
}
