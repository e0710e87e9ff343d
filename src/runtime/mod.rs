//! For a service that keeps several models loaded and answers many requests at once.
//!
//! From the bottom up:
//!
//! - A [`Backend`] turns a function into a [`CompiledFunction`], which executes an [`ExecutionContext`]: the tensors
//!   and the trace of one request.
//! - A [`DeviceManager`] holds compiled functions in a limited memory, and runs them.
//! - A [`HostManager`] places named networks on devices, cutting those that are too large, and queues requests.
//! - An [`ExecutionEngine`] is a blocking front for one host manager and one module.
//!
//! Every request completes exactly once, and gives its context back whether or not it failed.
//!
//! ```
//! use castnet::runtime::{Bindings, CpuBackend, ExecutionEngine, Mode};
//! use castnet::{ElementType, Tensor, TensorType};
//!
//! let mut engine = ExecutionEngine::new(CpuBackend::host()?);
//! let mut f = engine.module_mut().function("double");
//! let x = f.input("x", TensorType::new(ElementType::F32, [2]))?;
//! f.output("y", f.mul(x, 2.0)?)?;
//! f.finish()?;
//! engine.compile(Mode::Inference)?;
//!
//! let mut bindings = Bindings::for_module(engine.module());
//! bindings.insert("x", Tensor::vector(&[1.0f32, 2.0]))?;
//! engine.run(None, &mut bindings)?;
//! assert_eq!(bindings.get("y"), Some(&Tensor::vector(&[2.0f32, 4.0])));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod batch;
mod bindings;
mod context;
mod device;
mod engine;
mod error;
mod external;
mod host;
mod partition;
mod sizes;
mod sync;
mod trace;

pub use backend::{Backend, CompiledFunction, CpuBackend, InterpreterBackend};
pub use batch::Sample;
pub use bindings::{Bindings, Key};
pub use context::{DeviceBindings, ExecutionContext};
pub use device::{Callback, Completion, CpuDevice, Deployment, DeviceId, DeviceManager, InlineDevice, RunId};
pub use engine::{ExecutionEngine, Mode};
pub use error::RuntimeError;
pub use external::External;
pub use host::{
    Counters, Dag, DagPart, DeviceMemory, HostManager, Limits, NetworkOptions, Source, Ticket, TrustedStream,
};
pub use partition::PartLayers;
pub use sizes::is_random_state;
pub(crate) use sizes::{own_outputs, trimmed};
pub use trace::{EventKind, ScopedEvent, TraceContext, TraceEvent, TraceLevel};

type Result<T, E = RuntimeError> = std::result::Result<T, E>;
