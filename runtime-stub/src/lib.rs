//! The block stream format of castnet, and its loader.

#![cfg_attr(not(feature = "std"), no_std)]

pub mod abi;
#[cfg(feature = "std")]
mod bundle;
mod element;
mod processor;

#[cfg(feature = "std")]
pub use bundle::{Bound, Category, Function, Image, KernelInfo, Quantization, RuntimeBundle, Symbol};
pub use element::ElementType;
pub use processor::{Architecture, Convention, Features, Processor};
