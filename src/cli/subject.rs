//! What `run`, `verify` and `bench` work on: a model that is compiled in memory, or a stream.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use castnet::Module;
use castnet::runtime::{Backend as _, CompiledFunction, CpuBackend, InterpreterBackend, TraceContext, TraceLevel};
use castnet::stub::{Level, Model, ThreadPool};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::inputs::{InputFlags, Named};
use super::model::{Audience, ModelFlags, Source, Tracing};
use super::names::Names;
use super::runner::{self, Runner};
use super::{Usage, extension};
use crate::output::{Outputs, Sources};

#[derive(clap::Args)]
pub struct SubjectFlags {
    /// A model, which is compiled in memory, or a .cnb stream
    #[arg(value_name = "SUBJECT")]
    pub path: PathBuf,
    /// Which of a stream's functions, or of the signatures named, to run [default: the first that fits the inputs]
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Use none of a stream's code above this level [default: the best that this processor has]
    #[arg(long, value_parser = level_parser())]
    level: Option<Level>,
    /// What runs a model
    #[arg(long, value_enum, default_value_t = Backend::Cpu)]
    pub backend: Backend,
    /// The threads that share each kernel
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_threads)]
    pub threads: NonZeroUsize,
    /// The seed of the model's random operators [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Write a Chrome trace, with a timed event for each kernel
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    pub model: ModelFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// Native code
    Cpu,
    /// The slow reference evaluator
    Interpreter,
}

pub struct Subject<'a> {
    flags: &'a SubjectFlags,
    pub content: Content<'a>,
    /// Collects the events for `--trace`.
    pub trace: Option<TraceContext>,
    /// The files that the command has read so far.
    pub sources: Sources,
    opening: Duration,
}

pub enum Content<'a> {
    Model(Box<Source<'a>>),
    Stream(Model),
}

/// A function that is ready to run, and what it took to get there.
pub struct Prepared {
    pub runner: Runner,
    /// That of its code, unless it is interpreted.
    pub level: Option<Level>,
    /// To import and compile a model.
    pub compiling: Option<Duration>,
    /// To load the image and start the threads.
    pub loading: Duration,
}

/// Whether `path` is a stream, to which none of a model's flags may be applied.
pub fn is_stream(path: &Path, flags: &ModelFlags) -> Result<bool> {
    let is_stream = extension(path) == "cnb";
    if is_stream {
        flags.check_absent()?;
    }
    Ok(is_stream)
}

impl SubjectFlags {
    /// Whether `--function` allows the function with this name.
    fn allows(&self, name: &str) -> bool {
        self.function.as_ref().is_none_or(|chosen| chosen == name)
    }

    pub fn open(&self) -> Result<Subject<'_>> {
        if let Some(path) = &self.trace {
            ensure!(extension(path) == "json", Usage("the file of --trace must end in .json"));
            ensure!(
                self.backend == Backend::Cpu,
                Usage("--trace needs the cpu backend: the interpreter has no kernels")
            );
        }
        let trace = self.trace.as_ref().map(|_| TraceContext::new(TraceLevel::OPERATOR));
        let start = Instant::now();
        let content = if is_stream(&self.path, &self.model)? {
            ensure!(self.backend == Backend::Cpu, Usage("the interpreter needs a model; a stream holds only code"));
            // SAFETY: the caller of `main` vouches for the streams that it names.
            let model = unsafe { Model::open(&self.path) }.with_context(|| self.path.display().to_string())?;
            let names: Vec<&String> = model.functions().iter().map(|function| &function.name).collect();
            if let Some(name) = self.function.as_ref().filter(|name| !names.contains(name)) {
                bail!("{} has no function {name:?}: it has {names:?}", self.path.display());
            }
            let limited = self.level.map_or(Ok(model.clone()), |level| model.limited_to(level));
            Content::Stream(limited.with_context(|| self.path.display().to_string())?)
        } else {
            ensure!(self.level.is_none(), Usage("--level is for a stream: compile a model for one level with --cpu"));
            let mut source = Source::open(&self.path, &self.model, Audience::ThisMachine)?;
            source.keep_signature(self.function.as_ref())?;
            Content::Model(Box::new(source))
        };
        let sources = match &content {
            Content::Model(source) => source.sources.clone(),
            Content::Stream(_) => Sources::default(),
        };
        sources.add(&self.path);
        Ok(Subject { flags: self, content, trace, sources, opening: start.elapsed() })
    }
}

impl Subject<'_> {
    pub fn names(&self) -> Names {
        match &self.content {
            Content::Model(source) => source.names(),
            Content::Stream(model) => {
                let function = model.functions().iter().find(|function| self.flags.allows(&function.name));
                runner::names(&function.expect("a stream has a function, and `open` found the chosen one").bundle)
            }
        }
    }

    /// The tensors that `flags` and `--seed` give.
    pub fn inputs(&self, flags: &InputFlags) -> Result<Named> {
        let names = self.names();
        let mut inputs = flags.read(&names, &self.sources)?;
        names.seed(self.flags.seed, &mut inputs)?;
        Ok(inputs)
    }

    /// The instrumentation that `--trace` needs.
    pub fn tracing(&self) -> Tracing {
        self.trace.is_some().into()
    }

    /// Adds the file for `--trace`, if it was given, with the events so far.
    pub fn stage_trace(&self, files: &mut Outputs) -> Result<()> {
        if let Some((path, trace)) = self.flags.trace.as_ref().zip(self.trace.as_ref()) {
            files.add(path, |out| trace.write_json(out))?;
        }
        Ok(())
    }

    /// Writes that file alone.
    pub fn write_trace(&self) -> Result<()> {
        let mut files = Outputs::new(&self.sources);
        self.stage_trace(&mut files)?;
        Ok(files.commit()?)
    }

    /// Prepares the first function that takes `inputs`, which need not be all of its own.
    pub fn prepare(&self, inputs: &Named, tracing: Tracing) -> Result<Prepared> {
        let start = Instant::now();
        let source = match &self.content {
            Content::Model(source) => source,
            Content::Stream(model) => {
                ensure!(
                    tracing == Tracing::Off || model.functions().iter().all(|function| function.traced_entry.is_some()),
                    "{} cannot report its kernels: compile it with --instrument",
                    self.flags.path.display()
                );
                let runner = self.native(model, inputs)?;
                return Ok(Prepared {
                    runner,
                    level: Some(model.level()),
                    compiling: None,
                    loading: self.opening + start.elapsed(),
                });
            }
        };
        let module = source.import(inputs)?;
        if self.flags.backend == Backend::Interpreter {
            let runner = interpreted(&module, inputs)?;
            return Ok(Prepared { runner, level: None, compiling: None, loading: self.opening + start.elapsed() });
        }
        let image = source.compile(&module, tracing)?.into_image();
        let compiling = self.opening + start.elapsed();
        let start = Instant::now();
        let model = Model::from_image(image)?;
        let runner = self.native(&model, inputs)?;
        Ok(Prepared { runner, level: Some(model.level()), compiling: Some(compiling), loading: start.elapsed() })
    }

    pub fn native(&self, model: &Model, inputs: &Named) -> Result<Runner> {
        let threads = self.flags.threads.get();
        let pool = ThreadPool::new(threads).with_context(|| format!("cannot start {threads} threads"))?;
        let mut functions = CpuBackend::host()?.with_pool(Arc::new(pool)).load(model)?;
        functions.retain(|function| self.flags.allows(function.name()));
        // Another signature would fit any inputs by taking none of them.
        let takes = |function: &Arc<dyn CompiledFunction>, name: &String| {
            function.bundle().inputs().iter().any(|input| input.name == *name)
        };
        let given: Vec<&String> =
            inputs.keys().filter(|name| functions.first().is_some_and(|first| takes(first, name))).collect();
        functions.retain(|function| given.iter().all(|name| takes(function, name)));
        Runner::choose(functions, inputs)
    }
}

pub fn interpreted(module: &Module, inputs: &Named) -> Result<Runner> {
    let functions = module.functions().iter().map(|function| InterpreterBackend.compile(module, function));
    Runner::choose(functions.collect::<Result<_, _>>()?, inputs)
}

pub fn parse_threads(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().ok().filter(|threads: &NonZeroUsize| threads.get() <= 1024).ok_or("expected a number from 1 to 1024")
}

pub fn level_parser() -> impl TypedValueParser<Value = Level> {
    let names = PossibleValuesParser::new(Level::ALL.iter().map(|level| level.name));
    names.map(|name| Level::named(&name).expect("it is one of their names"))
}
