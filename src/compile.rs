//! The pipeline, from a module to an image.

mod archive;
mod dump;
mod error;
mod levels;
mod options;
pub(crate) mod ram;
#[cfg(doctest)]
mod trust;

use std::io::Write;
use std::ops::Range;

use castnet_runtime_stub::{Function, Image, Level};
use dump::Dumps;
pub use dump::{Dump, UnknownStage};
pub use error::CompileError;
use error::in_stage;
use levels::Linked;
pub use options::CompileOptions;

use crate::emit::{self, EmitError, Weights};
use crate::graph::Module;
use crate::optimize::PASSES;
use crate::program::Schedule;
use crate::target::{Target, TargetError};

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
    let mut dumps = Dumps::new(&options.dumps);
    let (lowered, mut weights) = levels::lower_all(module, options, &mut dumps)?;
    let stamp = weights.stamp();
    let generated = levels::generate_all(module, options, lowered, stamp, &mut dumps)?;
    let Linked { parts, labels, schedules } = levels::link(&options.target, generated, weights.bytes);
    // SAFETY: the code, the weights and the functions were all made from the same verified programs.
    let image = unsafe { Image::from_parts(parts) };
    Ok(Compiled { image, labels, target: options.target.clone(), schedules, dumps: dumps.into_texts() })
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
    /// For each level, that of each function.
    schedules: Vec<Vec<Schedule>>,
    dumps: Vec<(Dump, String)>,
}

impl Compiled {
    /// What can be recovered from an image, such as one read from a stream. It has no schedules, and its object has no
    /// symbols for the kernels.
    pub(crate) fn from_image(image: Image) -> Result<Self, TargetError> {
        let target = Target::of(&image)?;
        Ok(Self { image, labels: Vec::new(), target, schedules: Vec::new(), dumps: Vec::new() })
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
        emit::object(&self.image, &self.labels, &self.target, name, weights, out)
    }

    /// The C header for that object.
    pub fn header(&self, name: &str, weights: Weights) -> Result<String, EmitError> {
        emit::header(&self.image, &self.target, name, weights)
    }

    /// The text of each stage that [`CompileOptions::dumps`] asked for.
    pub fn dumps(&self) -> &[(Dump, String)] {
        &self.dumps
    }
}
