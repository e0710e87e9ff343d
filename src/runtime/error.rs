//! Every way in which the runtime can fail.

use std::any::Any;
use std::{error, io};

use castnet_runtime_stub::{CallError, LoadError, RunError};

use super::DeviceId;
use crate::graph::GraphError;
use crate::{CompileError, InterpretError, Status, TensorError, TensorType};

/// Why a call or a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RuntimeError {
    /// A network or a function has this name already.
    #[error("{0:?} already exists")]
    AlreadyExists(String),
    /// No network or function has this name.
    #[error("{0:?} was not found")]
    NotFound(String),
    /// The network cannot be removed while it has requests.
    #[error("{0:?} is busy with requests")]
    Busy(String),
    /// As many requests are waiting as the limit allows.
    #[error("the request is refused, because {0} are waiting already")]
    QueueFull(usize),
    /// The host manager or the device takes no more work.
    #[error("it has been shut down")]
    ShutDown,
    /// The devices have too little memory left.
    #[error("{needed} bytes of device memory are needed, but {available} are available")]
    OutOfMemory {
        /// The bytes asked for.
        needed: u64,
        /// The bytes left.
        available: u64,
    },
    /// The host manager has no such device, or the network is not on it.
    #[error("the network cannot run on device {}", .0.0)]
    WrongDevice(DeviceId),
    /// The context is pinned to this device already.
    #[error("the context is already pinned to device {}", .0.0)]
    AlreadyPinned(DeviceId),
    /// A cut, or a set of functions that are already cut, does not make a DAG.
    #[error("cannot partition: {0}")]
    Partition(String),

    /// No placeholder has this name or handle.
    #[error("there is no placeholder {0:?}")]
    UnknownPlaceholder(String),
    /// An input or a state has no tensor.
    #[error("the input {0:?} is not bound")]
    MissingInput(String),
    /// An input whose value was fixed at import, to a constant or to its default, is bound to another.
    #[error("the input {0:?} has a fixed value: give another in `ImportOptions::constants`")]
    FixedInput(String),
    /// A static placeholder was left unfilled.
    #[error("the deferred weight {0:?} was not given")]
    MissingWeight(String),
    /// A tensor is not of its placeholder's type.
    #[error("{name:?} must be {expected}, but is given {found}")]
    WrongType {
        /// The placeholder.
        name: String,
        /// Its type.
        expected: TensorType,
        /// The tensor's.
        found: TensorType,
    },
    /// The tensors give a size outside its range, or sizes that contradict each other.
    #[error(transparent)]
    Sizes(RunError),
    /// State that grows is an external, which is its whole room, and no external gives the sizes.
    #[error("the state {0:?} grows, so as an external it does not show its length: bind the array of sizes too")]
    UnknownLength(String),
    /// An output or a state is bound to memory that must not be written.
    #[error("{0:?} is written, but is bound to read-only memory")]
    ReadOnly(String),
    /// The caller's memory is null, or not aligned for its elements.
    #[error("the memory given for a {0} is null or misaligned")]
    BadPointer(TensorType),
    /// Data sets do not fit the batch that a function takes.
    #[error("{0}")]
    Batch(String),
    /// The engine has not compiled its module.
    #[error("nothing has been compiled")]
    NotCompiled,
    /// There is not exactly one function to choose.
    #[error("name one of the functions {0:?}")]
    NameNeeded(Vec<String>),
    /// The named backend has no block streams.
    #[error("the backend {0:?} cannot write or read block streams")]
    NotSerializable(String),

    /// The code stopped early.
    #[error("the run stopped: {0}")]
    Stopped(Status),
    /// A backend or a device panicked, with this message.
    #[error("a backend or a device panicked: {0}")]
    Panicked(String),
    /// A device dropped a run, and its context with it.
    #[error("a device dropped the run")]
    Lost,
    /// A failure that is a backend's or a device's own.
    #[error(transparent)]
    Backend(Box<dyn error::Error + Send + Sync>),
    /// A graph could not be built.
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// A function could not be compiled.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// A block stream could not be loaded.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// A tensor could not be made.
    #[error(transparent)]
    Tensor(#[from] TensorError),
    /// A stream, a weight reader or a new thread failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl RuntimeError {
    pub(super) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Self::Panicked(text.unwrap_or("no message").to_owned())
    }
}

impl From<CallError> for RuntimeError {
    fn from(error: CallError) -> Self {
        if let CallError::Stopped(status) = error { Self::Stopped(status) } else { Self::Backend(error.into()) }
    }
}

impl From<InterpretError> for RuntimeError {
    fn from(error: InterpretError) -> Self {
        if let InterpretError::Stopped(status) = error { Self::Stopped(status) } else { Self::Backend(error.into()) }
    }
}

impl From<RunError> for RuntimeError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::SizeOutOfRange { .. } | RunError::SizesDisagree(_) | RunError::SizeNotSet(_) => {
                Self::Sizes(error)
            }
            RunError::StateFull { .. } => Self::Stopped(Status::StateFull),
            _ => Self::Backend(error.into()),
        }
    }
}
