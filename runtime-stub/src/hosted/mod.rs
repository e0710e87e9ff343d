//! What needs `std`: writing streams, owned descriptions, mapped memory, threads and the safe API.

mod buffer;
#[cfg(not(target_os = "macos"))]
mod code;
mod description;
mod error;
#[cfg(any(target_os = "macos", all(test, unix)))]
mod jit_region;
mod length;
mod memory;
mod model;
mod pool;
mod room;
mod session;
mod sizes;
mod state;
mod write;

pub use buffer::{Element, Input, Output};
pub use description::Description;
pub use error::{Disagreement, Irreversible, LoadError, Mismatch, RunError};
pub use length::Length;
pub use memory::Workspace;
pub use model::{Callable, Model};
pub use pool::ThreadPool;
pub use session::Session;
pub use sizes::SizeRange;
pub use state::State;
