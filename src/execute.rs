//! Runs loaded code on tensors.

use castnet_runtime_stub::{Category, Input, Output, RunError, RuntimeBundle, Session, Symbol};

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
///
/// Open sizes are set from the shapes of `inputs`, and the results have their real shapes. All are dense, so state that
/// grows is copied both ways. [`Session::step`] keeps it in place.
pub fn execute(session: &mut Session, inputs: &[Tensor]) -> Result<Vec<Tensor>, ExecuteError> {
    let bundle = &session.function().bundle;
    let sizes = sizes_for(bundle, inputs)?;
    let mut read = Vec::new();
    let mut written = Vec::new();
    for (symbol, input) in bundle.inputs().iter().zip(inputs) {
        match symbol.category {
            Category::State => written.push(input.in_room(symbol)?),
            _ => read.push(Input::from_bytes(input.element(), input.bytes())),
        }
    }
    for symbol in bundle.outputs() {
        let shape: Vec<usize> = symbol.shape_for(&sizes).into_iter().map(|length| length as usize).collect();
        written.push(Tensor::zeros(TensorType::new(symbol.element, shape))?);
    }
    session.set_sizes(&sizes)?;
    let mut outputs: Vec<Output> =
        written.iter_mut().map(|tensor| Output::from_bytes(tensor.element(), tensor.bytes_mut())).collect();
    session.run(&read, &mut outputs)?;
    for (symbol, tensor) in session.function().bundle.state().zip(&mut written).filter(|(symbol, _)| symbol.grows()) {
        *tensor = Tensor::from_room(symbol, &symbol.next_shape_for(&sizes), tensor.bytes())?;
    }
    Ok(written)
}

fn sizes_for(bundle: &RuntimeBundle, inputs: &[Tensor]) -> Result<Vec<i64>, ExecuteError> {
    let shape = |input: &Tensor| input.ty().shape.iter().map(|&length| length as u64).collect::<Vec<_>>();
    let has_types = bundle.inputs().iter().map(|symbol| symbol.element).eq(inputs.iter().map(Tensor::element));
    match bundle.sizes_for(&inputs.iter().map(shape).collect::<Vec<_>>()) {
        outcome if has_types && !matches!(outcome, Err(RunError::Shape { .. })) => Ok(outcome?),
        _ => {
            let ty = |symbol: &Symbol| format!("{}{}", symbol.element, symbol.display_shape(&bundle.sizes));
            Err(ExecuteError::Inputs {
                expected: bundle.inputs().iter().map(ty).collect(),
                found: inputs.iter().map(|input| input.ty().to_string()).collect(),
            })
        }
    }
}
