//! The block stream format of castnet, and its loader.
//!
//! A stream holds a model as native code and packed weights. It is verified whole before any of that code runs, but
//! checksums catch damage, not malice: load only streams that you would trust as a shared library. So reading a stream
//! is safe, and every way from its bytes to running them has one `unsafe` step.
//!
//! # With `std`
//!
//! `Model` maps a stream, and a `Session` runs one of its functions on checked buffers.
//!
//! ```no_run
//! # #[cfg(feature = "std")] {
//! use castnet_runtime_stub::{Input, Model, Output};
//!
//! // SAFETY: castnet wrote this file, and nothing rewrites it.
//! let model = unsafe { Model::open("digits.cnb") }?;
//! let mut session = model.session(&model.functions()[0])?;
//! let image = [0.0f32; 8 * 8];
//! let mut scores = [0.0f32; 10];
//! session.run(&[Input::from(&image[..])], &mut [Output::from(&mut scores[..])])?;
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Without `std`
//!
//! There is no allocator. A [`Stream`] borrows its bytes, and the caller supplies all memory.
//!
//! ```no_run
//! use castnet_runtime_stub::{Hooks, Stream};
//! use core::mem::MaybeUninit;
//!
//! #[repr(align(64))]
//! struct Workspace([MaybeUninit<u8>; 16384]);
//!
//! # let flash: &[u8] = &[];
//! let main = Stream::parse(flash)?.load_in_place()?.entry_point("main").ok_or("no such function")?;
//! let mut workspace = Workspace([MaybeUninit::uninit(); _]);
//! let mut image = [0.0f32; 8 * 8];
//! let mut scores = [0.0f32; 10];
//! let io = [image.as_mut_ptr().cast(), scores.as_mut_ptr().cast()];
//! // SAFETY: castnet wrote the stream, flash is executable, and the tensors are those that the model declares.
//! unsafe { main.call(&io, &mut workspace.0, Hooks::default()) }?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![cfg_attr(not(feature = "std"), no_std)]

pub mod abi;
mod block;
#[cfg(feature = "std")]
mod bundle;
mod checksum;
#[doc(hidden)]
pub mod cpuid;
mod element;
mod error;
mod execute;
mod host;
#[cfg(feature = "std")]
mod hosted;
mod length;
mod level;
mod processor;
mod record;
mod symbol;
mod verify;
mod view;

pub use block::{FORMAT_VERSION, MAGIC};
#[cfg(feature = "std")]
pub use bundle::{FixedInput, Function, HigherLevel, Image, ImageParts, KernelInfo, RuntimeBundle, Symbol};
pub use element::ElementType;
pub use error::{CallError, StreamError};
pub use execute::{EntryPoint, Hooks, Loaded};
#[cfg(feature = "std")]
pub use hosted::*;
pub use length::{MAX_LENGTH_DEPTH, Term};
pub use level::Level;
pub use processor::{Architecture, Convention, Features, Processor};
pub use symbol::{Bound, Category, Quantization};
pub use view::{FunctionView, SizeRangeView, Stream, SymbolView};
