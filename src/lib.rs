//! An ahead-of-time compiler from neural networks to native code that needs no runtime.

mod tensor;

pub mod graph;
mod import;
mod interpret;
mod target;

mod emit;

pub use castnet_runtime_stub::abi::Status;
pub use emit::{EmitError, Weights, symbol_prefix};
pub use graph::{Function, Module};
pub use import::{DeclaredTensor, Dimension, ImportError, ImportOptions, ModelFile};
pub use interpret::{InterpretError, interpret};
pub use tensor::file as tensor_file;
pub use tensor::{Element, ElementType, Scalar, Tensor, TensorError, TensorType};
pub use target::{Target, TargetError};
