//! A stream in this process.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use castnet::cli::embedded::{self, Sources};
use castnet::stub::{
    self, Category, Description, Image, Level, LoadError, Model, RuntimeBundle, Session, Symbol, ThreadPool,
};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::arrays::{Array, Fresh, Given, Slots};
use crate::source::Source;
use crate::{Error, ProcessorError, StreamError, explained, raised, session};

/// A stream, which is loaded if this processor can run it.
#[pyclass(frozen, module = "castnet._native")]
pub struct Program {
    description: Description,
    code: Code,
    /// The files that it was compiled from, which saving spares.
    sources: Sources,
}

enum Code {
    Loaded {
        model: Model,
        functions: Vec<Function>,
        pool: Arc<ThreadPool>,
    },
    /// It can still be saved, or sent on.
    Foreign {
        stream: Vec<u8>,
        reason: String,
    },
}

struct Function {
    slots: Arc<Slots>,
    /// The sessions that no thread is using. There are as many in all as have ever run at once.
    idle: Mutex<Vec<Session>>,
}

impl Code {
    fn loaded(py: Python, model: Model, pool: Arc<ThreadPool>) -> PyResult<Self> {
        let function = |function: &stub::Function| {
            Ok(Function { slots: Arc::new(Slots::new(py, &function.bundle)?), idle: Mutex::default() })
        };
        let functions = model.functions().iter().map(function).collect::<PyResult<_>>()?;
        Ok(Self::Loaded { model, functions, pool })
    }
}

impl Program {
    pub fn from_image(py: Python, image: Image, sources: Sources, source: &Source, threads: usize) -> PyResult<Self> {
        // A run is waiting for the code of a held model.
        let load = if matches!(source, Source::Held(..)) { Model::from_image_in_place } else { Model::from_image };
        let description = image.description();
        let code = match description.processor.check_host() {
            Ok(()) => Code::loaded(py, py.detach(|| load(image)).map_err(unloadable)?, source.pool(threads)?)?,
            Err(refusal) => {
                let mut stream = Vec::new();
                image.write_to(&mut stream)?;
                Code::Foreign { stream, reason: refusal.to_string() }
            }
        };
        Ok(Self { description, code, sources })
    }

    /// `stream` gives the bytes again, if they turn out not to be for this processor.
    fn load(
        py: Python,
        loaded: Result<Model, LoadError>,
        stream: impl FnOnce() -> std::io::Result<Vec<u8>>,
        threads: usize,
    ) -> PyResult<Self> {
        let sources = Sources::default();
        let model = match loaded {
            Ok(model) => model,
            Err(LoadError::Stream(refusal)) => {
                let stream = stream()?;
                let description =
                    Description::from_stream(&stream).map_err(|error| StreamError::new_err(error.to_string()))?;
                return Ok(Self { description, code: Code::Foreign { stream, reason: refusal.to_string() }, sources });
            }
            Err(error) => return Err(unloadable(error)),
        };
        let description = model.description().clone();
        Ok(Self { description, code: Code::loaded(py, model, Arc::new(ThreadPool::new(threads)?))?, sources })
    }

    fn runnable(&self) -> PyResult<(&Model, &[Function], &Arc<ThreadPool>)> {
        match &self.code {
            Code::Loaded { model, functions, pool } => Ok((model, functions, pool)),
            Code::Foreign { reason, .. } => Err(ProcessorError::new_err(reason.clone())),
        }
    }

    fn write_to(&self, mut out: impl std::io::Write) -> std::io::Result<()> {
        match &self.code {
            Code::Loaded { model, .. } => model.write_to(out),
            Code::Foreign { stream, .. } => out.write_all(stream),
        }
    }
}

#[pymethods]
impl Program {
    #[new]
    fn new(py: Python, stream: &[u8], threads: usize) -> PyResult<Self> {
        // SAFETY: Python has no `unsafe`, so `castnet.load` asks for a trusted stream in words, as `ctypes` does.
        Self::load(py, py.detach(|| unsafe { Model::from_bytes(stream) }), || Ok(stream.to_vec()), threads)
    }

    #[staticmethod]
    fn open(py: Python, path: PathBuf, threads: usize) -> PyResult<Self> {
        // SAFETY: as in `new`.
        Self::load(py, py.detach(|| unsafe { Model::open(&path) }), || std::fs::read(&path), threads)
    }

    /// The names of its levels, and that of the one that it runs, if it runs.
    fn levels(&self) -> (Vec<&str>, Option<&str>) {
        let all = self.description.levels().map(|(needs, _)| needs.level().name).collect();
        (all, if let Code::Loaded { model, .. } = &self.code { Some(model.level().name) } else { None })
    }

    /// The same stream, running no code above the level `name`.
    fn limited_to(&self, py: Python, name: &str) -> PyResult<Self> {
        let level = Level::named(name).ok_or_else(|| {
            let known: Vec<&str> = Level::ALL.iter().map(|level| level.name).collect();
            PyValueError::new_err(format!("unknown level {name:?}: castnet knows {}", known.join(", ")))
        })?;
        let code = match &self.code {
            Code::Loaded { model, pool, .. } => {
                let limited = model.limited_to(level).map_err(|error| ProcessorError::new_err(error.to_string()))?;
                Code::loaded(py, limited, Arc::clone(pool))?
            }
            Code::Foreign { stream, reason } => Code::Foreign { stream: stream.clone(), reason: reason.clone() },
        };
        Ok(Self { description: self.description.clone(), code, sources: self.sources.clone() })
    }

    /// The target triple, the processor's features, the bytes of code, and each function as JSON.
    fn describe(&self) -> (&str, String, u64, Vec<String>) {
        let Description { triple, processor, functions, code_size, .. } = &self.description;
        (triple, processor.features.to_string(), *code_size, functions.iter().map(embedded::describe).collect())
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        PyBytes::new_with_writer(py, 0, |out| Ok(self.write_to(out)?))
    }

    fn save(&self, py: Python, flags: Vec<OsString>) -> PyResult<()> {
        py.detach(|| {
            let mut stream = Vec::new();
            self.write_to(&mut stream)?;
            // SAFETY: the image is only written to files.
            let image =
                unsafe { Image::from_stream(&stream) }.map_err(|error| StreamError::new_err(error.to_string()))?;
            drop(stream);
            embedded::save(image, flags, &self.sources).map_err(|error| Error::new_err(explained(error)))
        })
    }

    /// The real shape of each input of the function with this number, when those that are not `None` have these shapes.
    /// The others are empty along any axis that grows.
    fn input_shapes(&self, number: usize, shapes: Vec<Option<Vec<u64>>>) -> PyResult<Vec<Vec<u64>>> {
        let bundle = &numbered(&self.description.functions, number)?.bundle;
        let given = bundle.inputs().iter().zip(shapes).map(|(symbol, shape)| match shape {
            Some(shape) => (symbol.clone(), shape),
            None => emptied(symbol),
        });
        let mut part = RuntimeBundle::default();
        let shapes: Vec<_>;
        (part.symbols, shapes) = given.unzip();
        part.sizes = bundle.sizes.clone();
        let sizes = part.sizes_for(&shapes).map_err(raised)?;
        Ok(bundle.inputs().iter().map(|symbol| symbol.shape_for(&sizes)).collect())
    }

    /// A session of the function with this number.
    fn session(&self, number: usize, seed: u64) -> PyResult<session::Session> {
        let (model, functions, pool) = self.runnable()?;
        let mut session =
            model.session_with_pool(numbered(model.functions(), number)?, Arc::clone(pool)).map_err(raised)?;
        session.state_mut().set_seed(seed);
        Ok(session::Session::new(session, Arc::clone(&functions[number].slots)))
    }

    /// Runs the function with this number, or else the first that fits, and returns its number and what it wrote.
    /// State is copied first. It returns `None` unless `feeds` holds exactly the arrays that a function can use in place.
    #[pyo3(signature = (feeds, number))]
    fn run<'py>(&self, feeds: &Bound<'py, PyAny>, number: Option<usize>) -> PyResult<Option<(usize, Vec<Array<'py>>)>> {
        let (model, functions, pool) = self.runnable()?;
        let Ok(feeds) = feeds.cast_exact::<PyDict>() else { return Ok(None) };
        for (position, function) in
            functions.iter().enumerate().filter(|(position, _)| number.is_none_or(|n| n == *position))
        {
            let session = || model.session_with_pool(&model.functions()[position], Arc::clone(pool));
            if let Some(written) = function.run(&model.functions()[position].bundle, feeds, session)? {
                return Ok(Some((position, written)));
            }
        }
        Ok(None)
    }
}

impl Function {
    fn run<'py>(
        &self,
        bundle: &RuntimeBundle,
        feeds: &Bound<'py, PyDict>,
        new_session: impl FnOnce() -> Result<Session, stub::RunError> + Send,
    ) -> PyResult<Option<Vec<Array<'py>>>> {
        let py = feeds.py();
        let slots = &*self.slots;
        let (Some(inputs), Some(state)) = (Given::all(&slots.inputs, feeds)?, Given::all(&slots.state, feeds)?) else {
            return Ok(None);
        };
        let Some(sizes) = sizes_for(bundle, &inputs, &state).filter(|_| inputs.len() + state.len() == feeds.len())
        else {
            return Ok(None);
        };

        let written = slots.state.iter().chain(&slots.outputs).map(|slot| slot.allocate_for(py, &sizes));
        let mut written = written.collect::<PyResult<Vec<_>>>()?;
        let inputs: Vec<_> = inputs.iter().map(Given::input).collect();
        let state: Vec<_> = state.iter().map(Given::input).collect();
        let mut buffers: Vec<_> = written.iter_mut().map(Fresh::output).collect();
        let (next, outputs) = buffers.split_at_mut(state.len());
        let mut run = |session: &mut Session| {
            session.state_mut().restore(&state)?;
            session.step(&inputs, outputs)?;
            session.state().read(next)
        };
        let outcome = py.detach(|| {
            let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            let session = idle().pop();
            let mut session = session.map_or_else(new_session, Ok)?;
            let outcome = run(&mut session);
            idle().push(session);
            outcome
        });
        outcome.map_err(raised)?;
        Ok(Some(written.into_iter().map(|fresh| fresh.array).collect()))
    }
}

fn unloadable(error: LoadError) -> PyErr {
    match error {
        LoadError::Read(error) | LoadError::Memory(error) => error.into(),
        _ => StreamError::new_err(error.to_string()),
    }
}

fn numbered(functions: &[stub::Function], number: usize) -> PyResult<&stub::Function> {
    functions.get(number).ok_or_else(|| PyValueError::new_err("there is no such function"))
}

/// The open sizes that these inputs and state have, unless a shape is wrong.
fn sizes_for(bundle: &RuntimeBundle, inputs: &[Given], state: &[Given]) -> Option<Vec<i64>> {
    let mut inputs = inputs.iter();
    let mut state = state.iter();
    let shape =
        |symbol: &Symbol| Some(&if symbol.category == Category::State { state.next() } else { inputs.next() }?.shape);
    bundle.sizes_for(&bundle.inputs().iter().map(shape).collect::<Option<Vec<_>>>()?).ok()
}

/// What is known of state that is not given: a tensor with only the axes that grow, and its shape.
fn emptied(state: &Symbol) -> (Symbol, Vec<u64>) {
    let axes: Vec<usize> = (0..state.shape.len()).filter(|&axis| state.next_length(axis).is_some()).collect();
    let room = axes.iter().map(|&axis| state.shape[axis]).collect();
    let mut part = Symbol::new(&state.name, state.category, state.element, room, state.offset);
    part.lengths = axes.iter().map(|&axis| state.lengths[axis].clone()).collect();
    (part, vec![0; axes.len()])
}
