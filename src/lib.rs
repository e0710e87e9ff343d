//! An ahead-of-time compiler from neural networks to native code that needs no runtime.

mod tensor;

pub mod graph;
mod import;
mod interpret;
mod optimize;
pub mod quantize;
mod target;
pub mod train;

mod codegen;
mod emit;
mod kernel;
mod program;

mod compile;
mod describe;
mod diagnose;
mod execute;

pub mod build_script;
pub mod runtime;

// The command is here so that the Python package can hold it too. It is no part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
extern crate self as castnet;

pub use castnet_runtime_stub as stub;
pub use castnet_runtime_stub::abi::Status;
pub use compile::ram::{RamError, compile_within};
pub use compile::{CompileError, CompileOptions, Compiled, Dump, compile, optimize};
pub use describe::describe;
pub use diagnose::{DiagnoseError, Difference, first_difference};
pub use emit::{EmitError, Weights, symbol_prefix};
pub use execute::{ExecuteError, execute};
pub use graph::{Function, Module};
pub use import::{DeclaredTensor, Dimension, ImportError, ImportOptions, ModelFile};
pub use interpret::{InterpretError, interpret};
pub use program::Schedule;
pub use target::{Goal, Target, TargetError};
pub use tensor::file as tensor_file;
pub use tensor::{Element, ElementType, Scalar, Tensor, TensorError, TensorType};
