//! Where a model to compile comes from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use castnet::cli::embedded;
use castnet::stub::ThreadPool;
use castnet::{Dimension, ImportError, ModelFile};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::CompileError;

/// A model that stays in memory to be compiled many times, with the threads that all its forms share.
#[pyclass(frozen, module = "castnet._native")]
pub struct Held {
    name: PathBuf,
    model: embedded::Held,
    pool: Arc<ThreadPool>,
}

#[pymethods]
impl Held {
    /// No number of `threads` stands for one on each core.
    #[new]
    fn new(py: Python, file: File, threads: Option<usize>) -> PyResult<Self> {
        let model = py.detach(|| match &file {
            File::Bytes(bytes) => embedded::Held::from_bytes(bytes),
            File::Path(path) => embedded::Held::read(path),
        });
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Ok(Self { name: file.name(), model: model.map_err(refused)?, pool: Arc::new(ThreadPool::new(threads)?) })
    }

    fn check(&self) -> PyResult<()> {
        self.model.check().map_err(refused)
    }

    fn describe(&self) -> String {
        self.model.describe()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.pool.threads()
    }
}

#[derive(FromPyObject)]
pub enum File {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

impl File {
    /// What messages call it.
    fn name(&self) -> PathBuf {
        if let Self::Path(path) = self { path.clone() } else { "the model".into() }
    }
}

#[derive(FromPyObject)]
pub enum Axis {
    Fixed(usize),
    Named(String),
}

#[derive(FromPyObject)]
pub enum Source {
    File(File),
    /// With the axes of each input that it is to take.
    Held(Py<Held>, BTreeMap<String, Vec<Axis>>),
}

impl Source {
    /// What messages call it, and the model.
    pub fn open(&self) -> PyResult<(PathBuf, ModelFile)> {
        let dimension = |axis: &Axis| match axis {
            Axis::Fixed(extent) => Dimension::Fixed(*extent),
            Axis::Named(name) => Dimension::Named(name.clone()),
        };
        let (name, file) = match self {
            Self::File(file @ File::Bytes(bytes)) => (file.name(), ModelFile::from_bytes(&**bytes)),
            Self::File(file @ File::Path(path)) => (file.name(), ModelFile::open(path)),
            Self::Held(held, inputs) => {
                let shapes = inputs.iter().map(|(name, axes)| (name.clone(), axes.iter().map(dimension).collect()));
                (held.get().name.clone(), held.get().model.taking(&shapes.collect()))
            }
        };
        Ok((name, file.map_err(refused)?))
    }

    /// The threads to run on: a held model's own, or else this many new ones.
    pub fn pool(&self, threads: usize) -> PyResult<Arc<ThreadPool>> {
        match self {
            Self::File(_) => Ok(Arc::new(ThreadPool::new(threads)?)),
            Self::Held(held, _) => Ok(Arc::clone(&held.get().pool)),
        }
    }
}

fn refused(error: ImportError) -> PyErr {
    match &error {
        ImportError::Read { cause, .. } => std::io::Error::new(cause.kind(), error.to_string()).into(),
        _ => CompileError::new_err(error.to_string()),
    }
}
