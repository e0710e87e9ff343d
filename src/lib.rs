//! An ahead-of-time compiler from neural networks to native code that needs no runtime.

mod tensor;

pub mod graph;
mod interpret;

pub use castnet_runtime_stub::abi::Status;
pub use graph::{Function, Module};
pub use interpret::{InterpretError, interpret};
pub use tensor::{Element, ElementType, Scalar, Tensor, TensorError, TensorType};
