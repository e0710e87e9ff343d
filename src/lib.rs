//! An ahead-of-time compiler from neural networks to native code that needs no runtime.
//!
//! | To | Use |
//! | --- | --- |
//! | Read an ONNX or a TFLite file | [`ModelFile`], which gives a [`Module`] |
//! | Build a model in Rust | [`Module::function`], and the [`graph`] module |
//! | Compile it | [`compile()`], and [`Compiled`] for an object, a header or a stream |
//! | Run it in this process | [`stub::Model`], or [`execute()`] on [`Tensor`]s |
//! | Compile it from `build.rs` | [`build_script`] |
//! | Serve, quantize or train it | [`runtime`], [`quantize`], [`train`] |

#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "some items serve only the command"))]

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
mod manual {}

mod name;
mod scale;
mod size;
mod tensor;

pub mod graph;
mod import;
mod interpret;
mod optimize;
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
mod output;

pub mod build_script;
pub mod quantize;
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
pub use compile::{CompileError, CompileOptions, Compiled, Dump, Precision, UnknownStage, compile, optimize};
pub use emit::{EmitError, Weights};
pub use execute::{ExecuteError, execute};
pub use graph::{Function, Module};
pub use import::{DeclaredTensor, Dimension, Extent, ImportError, ImportOptions, Metadata, ModelFile};
pub use interpret::{InterpretError, interpret};
pub use size::{Shape, Size, Variable};
pub use target::{Goal, Target, TargetError};
pub use tensor::file as tensor_file;
pub use tensor::{Element, ElementType, Scalar, Tensor, TensorError, TensorType};
