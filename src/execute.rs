//! Runs loaded code on tensors.

use castnet_runtime_stub::{Category, Input, Output, RunError, Session};

use crate::tensor::{Tensor, TensorError, TensorType};

/// Why a run gave no tensors.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExecuteError {
    /// The inputs are not of the types that the function takes.
    #[error("the function takes {expected:?}, but was given {found:?}")]
    Inputs {
        /// The types of the function's inputs and state.
        expected: Vec<String>,
        /// The types given.
        found: Vec<String>,
    },
    /// An output could not be allocated.
    #[error(transparent)]
    Tensor(#[from] TensorError),
    /// The run failed.
    #[error(transparent)]
    Run(#[from] RunError),
}

/// Runs a session on one tensor for each input and state, and returns new ones for each state and output.
pub fn execute(session: &mut Session, inputs: &[Tensor]) -> Result<Vec<Tensor>, ExecuteError> {
    let symbols = &session.function().bundle.symbols;
    let typed = |categories: &'static [Category]| {
        symbols
            .iter()
            .filter(|symbol| categories.contains(&symbol.category))
            .map(|symbol| (symbol.category, TensorType::from(symbol)))
    };
    let taken: Vec<_> = typed(&[Category::Input, Category::State]).collect();
    if !taken.iter().map(|(_, ty)| ty).eq(inputs.iter().map(Tensor::ty)) {
        let expected = taken.iter().map(|(_, ty)| ty.to_string()).collect();
        return Err(ExecuteError::Inputs {
            expected,
            found: inputs.iter().map(|input| input.ty().to_string()).collect(),
        });
    }

    let mut read = Vec::new();
    let mut written = Vec::new();
    for ((category, _), input) in taken.iter().zip(inputs) {
        match category {
            Category::State => written.push(input.clone()),
            _ => read.push(Input::from_bytes(input.element(), input.bytes())),
        }
    }
    for (_, ty) in typed(&[Category::Output]) {
        written.push(Tensor::zeros(ty)?);
    }
    let mut outputs: Vec<Output> =
        written.iter_mut().map(|tensor| Output::from_bytes(tensor.element(), tensor.bytes_mut())).collect();
    session.run(&read, &mut outputs)?;
    Ok(written)
}
