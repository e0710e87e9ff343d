//! Devices: what holds compiled functions, and runs them.

mod cpu;
mod inline;
mod registry;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use cpu::CpuDevice;
pub use inline::InlineDevice;

use super::{CompiledFunction, ExecutionContext, Result, RuntimeError, TraceLevel};

/// The position of a device among those of its host manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId(pub usize);

/// Tells one run from every other in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId(pub(super) u64);

impl RunId {
    /// An id that no run has had.
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// How a run ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The id that was returned when the run was asked for.
    pub id: RunId,
    /// Whether it succeeded.
    pub result: Result<()>,
    /// The context that it was given.
    pub context: ExecutionContext,
}

impl Completion {
    /// What a device gives to the callback of the run `id`.
    pub fn new(id: RunId, result: Result<()>, context: ExecutionContext) -> Self {
        Self { id, result, context }
    }
}

/// Is told once how a run ended.
pub type Callback = Box<dyn FnOnce(Completion) + Send>;

/// A function, as a device is asked to hold it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Deployment {
    /// The name to run it by.
    pub name: String,
    /// The function.
    pub function: Arc<dyn CompiledFunction>,
    /// The bytes of the device's memory that it takes.
    pub memory: u64,
}

impl Deployment {
    /// A function that takes the memory of its weights and of one workspace.
    pub fn new(name: impl Into<String>, function: Arc<dyn CompiledFunction>) -> Self {
        let memory = function.bundle().weights_size.saturating_add(function.bundle().workspace_size);
        Self { name: name.into(), function, memory }
    }
}

impl fmt::Debug for Deployment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deployment").field("name", &self.name).field("memory", &self.memory).finish_non_exhaustive()
    }
}

/// Holds functions by name, and runs them. Every method may be called from any thread.
pub trait DeviceManager: Send + Sync {
    /// Adds all the functions, or none.
    fn add(&self, functions: Vec<Deployment>) -> Result<()>;

    /// Removes a function, and frees its memory. Runs that were already accepted still end as usual.
    fn evict(&self, name: &str) -> Result<()>;

    /// Runs a function, now or later, and calls `done` exactly once, whatever happens.
    fn run(&self, name: &str, context: ExecutionContext, done: Callback) -> RunId;

    /// Refuses new work, and finishes the rest.
    fn stop(&self);

    /// The bytes that it has for functions.
    fn maximum_memory(&self) -> u64;

    /// The bytes that no function has taken.
    fn available_memory(&self) -> u64;

    /// Whether a function of this many bytes would fit.
    fn has_room_for(&self, bytes: u64) -> bool {
        bytes <= self.available_memory()
    }
}

/// A run that a device has accepted or refused.
struct Job {
    id: RunId,
    function: Result<Arc<dyn CompiledFunction>>,
    context: ExecutionContext,
    done: Callback,
}

impl Job {
    /// No panic gets out, so one run cannot harm another.
    fn perform(self) {
        let Self { id, function, mut context, done } = self;
        let result = function.and_then(|function| {
            let _event = context.scoped_event(TraceLevel::RUNTIME, function.name());
            catch_unwind(AssertUnwindSafe(|| function.execute(&mut context))).map_err(RuntimeError::panicked)?
        });
        _ = catch_unwind(AssertUnwindSafe(|| done(Completion { id, result, context })));
    }
}
