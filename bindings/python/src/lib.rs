//! `castnet._native`. Python checks and explains what a user passes; this compiles it and runs it.

mod arrays;
mod program;
mod session;
mod source;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;

use castnet::cli::embedded::{self, Tensors};
use castnet::{Status, Tensor, stub};
use program::Program;
use pyo3::prelude::*;
use source::Source;

pyo3::import_exception!(castnet._errors, BoundError);
pyo3::import_exception!(castnet._errors, CompileError);
pyo3::import_exception!(castnet._errors, Error);
pyo3::import_exception!(castnet._errors, InputError);
pyo3::import_exception!(castnet._errors, MisfitError);
pyo3::import_exception!(castnet._errors, ProcessorError);
pyo3::import_exception!(castnet._errors, RunError);
pyo3::import_exception!(castnet._errors, StateFullError);
pyo3::import_exception!(castnet._errors, StreamError);
pyo3::import_exception!(castnet._errors, WorkspaceError);

/// An error with all its causes.
fn explained(error: impl Display) -> String {
    format!("{error:#}")
}

fn raised(error: stub::RunError) -> PyErr {
    use stub::CallError::Stopped;
    use stub::RunError::{
        Buffer, Call, Rewind, Shape, SizeNotSet, SizeOutOfRange, SizesDisagree, StateFull, Workspace,
    };
    let message = error.to_string();
    match error {
        StateFull { .. } => StateFullError::new_err(message),
        SizeNotSet(size) => {
            InputError::new_err(format!("only the state has the size {:?}, so it must be given", size.name))
        }
        Buffer { .. } | Rewind(_) | Shape { .. } | SizeOutOfRange { .. } | SizesDisagree(_) => {
            InputError::new_err(message)
        }
        Call(Stopped(Status::BoundExceeded)) => BoundError::new_err(message),
        Call(Stopped(Status::SizesDisagree | Status::InvalidValue)) => MisfitError::new_err(message),
        Workspace { .. } => WorkspaceError::new_err(message),
        _ => RunError::new_err(message),
    }
}

#[pyfunction]
fn compile(
    py: Python,
    source: Source,
    flags: Vec<OsString>,
    constants: BTreeMap<String, arrays::Packed>,
    params: BTreeMap<String, arrays::Packed>,
    threads: usize,
) -> PyResult<Program> {
    let tensors = |packed: BTreeMap<String, arrays::Packed>| -> PyResult<BTreeMap<String, Tensor>> {
        packed.into_iter().map(|(name, packed)| Ok((name, packed.into_tensor()?))).collect()
    };
    let tensors = Tensors { constants: tensors(constants)?, params: tensors(params)? };
    let (name, file) = source.open()?;
    let compiled = py.detach(|| embedded::compile(&name, file, flags, tensors));
    let (compiled, sources) = compiled.map_err(|error| CompileError::new_err(explained(error)))?;
    Program::from_image(py, compiled.into_image(), sources, &source, threads)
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
    module.add_class::<source::Held>()?;
    module.add_class::<session::Session>()?;
    module.add_function(wrap_pyfunction!(compile, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
