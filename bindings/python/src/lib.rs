//! `castnet._native`. Python checks and explains what a user passes; this compiles it and runs it.

mod arrays;
mod program;
mod session;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;

use castnet::cli::embedded::{self, Tensors};
use castnet::{ImportError, ModelFile, Tensor, stub};
use program::Program;
use pyo3::prelude::*;

pyo3::import_exception!(castnet._errors, CompileError);
pyo3::import_exception!(castnet._errors, Error);
pyo3::import_exception!(castnet._errors, InputError);
pyo3::import_exception!(castnet._errors, ProcessorError);
pyo3::import_exception!(castnet._errors, RunError);
pyo3::import_exception!(castnet._errors, StateFullError);
pyo3::import_exception!(castnet._errors, StreamError);

/// An error with all its causes.
fn explained(error: impl Display) -> String {
    format!("{error:#}")
}

fn raised(error: stub::RunError) -> PyErr {
    use stub::RunError::{Buffer, Rewind, Shape, SizeNotSet, SizeOutOfRange, SizesDisagree, StateFull};
    let message = error.to_string();
    match error {
        StateFull { .. } => StateFullError::new_err(message),
        SizeNotSet(size) => {
            InputError::new_err(format!("only the state has the size {:?}, so it must be given", size.name))
        }
        Buffer { .. } | Rewind(_) | Shape { .. } | SizeOutOfRange { .. } | SizesDisagree(_) => {
            InputError::new_err(message)
        }
        _ => RunError::new_err(message),
    }
}

/// `source` is a path, or the bytes of a file.
#[pyfunction]
fn compile(
    py: Python,
    source: &Bound<PyAny>,
    flags: Vec<OsString>,
    constants: BTreeMap<String, arrays::Packed>,
    params: BTreeMap<String, arrays::Packed>,
    threads: usize,
) -> PyResult<Program> {
    let tensors = |packed: BTreeMap<String, arrays::Packed>| -> PyResult<BTreeMap<String, Tensor>> {
        packed.into_iter().map(|(name, packed)| Ok((name, packed.into_tensor()?))).collect()
    };
    let tensors = Tensors { constants: tensors(constants)?, params: tensors(params)? };
    let (name, file) = match source.extract::<&[u8]>() {
        Ok(bytes) => (PathBuf::from("the model"), ModelFile::from_bytes(bytes)),
        Err(_) => source.extract::<PathBuf>().map(|path| (path.clone(), ModelFile::open(path)))?,
    };
    let file = file.map_err(|error| match &error {
        ImportError::Read { cause, .. } => std::io::Error::new(cause.kind(), error.to_string()).into(),
        _ => CompileError::new_err(error.to_string()),
    })?;
    let compiled = py.detach(|| embedded::compile(&name, file, flags, tensors));
    let (compiled, sources) = compiled.map_err(|error| CompileError::new_err(explained(error)))?;
    Program::from_image(py, compiled.into_image(), sources, threads)
}

/// The `castnet` command.
#[pyfunction]
fn main(py: Python, words: Vec<OsString>) -> u8 {
    // SAFETY: whoever names a stream on the command line chooses to run its code.
    py.detach(|| unsafe { castnet::cli::main(words) })
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Program>()?;
    module.add_class::<session::Session>()?;
    module.add_function(wrap_pyfunction!(compile, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
