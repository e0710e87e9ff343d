//! Statuses, the text that goes with them, and the boundary that no panic crosses.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use castnet::graph::GraphError;
use castnet::runtime::RuntimeError;
use castnet::stub::LoadError;
use castnet::{ImportError, TensorError};

/// An `onnxStatus`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(i32);

impl Status {
    pub const SUCCESS: Self = Self(0x0000);
    pub const FALLBACK: Self = Self(0x0001);
    pub const INVALID_ID: Self = Self(0x0101);
    pub const INVALID_SIZE: Self = Self(0x0102);
    pub const INVALID_POINTER: Self = Self(0x0103);
    pub const INVALID_PROTOBUF: Self = Self(0x0104);
    pub const INVALID_MODEL: Self = Self(0x0105);
    pub const INVALID_BACKEND: Self = Self(0x0106);
    pub const INVALID_GRAPH: Self = Self(0x0107);
    pub const INVALID_EVENT: Self = Self(0x0108);
    pub const INVALID_STATE: Self = Self(0x0109);
    pub const INVALID_NAME: Self = Self(0x010A);
    pub const INVALID_SHAPE: Self = Self(0x010B);
    pub const INVALID_DATATYPE: Self = Self(0x010C);
    pub const INVALID_MEMORY_TYPE: Self = Self(0x010D);
    pub const INVALID_MEMORY_LOCATION: Self = Self(0x010E);
    pub const INVALID_FENCE_TYPE: Self = Self(0x010F);
    pub const INVALID_PROPERTY: Self = Self(0x0110);
    pub const UNSUPPORTED_TAG: Self = Self(0x0201);
    pub const UNSUPPORTED_VERSION: Self = Self(0x0202);
    pub const UNSUPPORTED_OPERATOR: Self = Self(0x0203);
    pub const UNSUPPORTED_ATTRIBUTE: Self = Self(0x0204);
    pub const UNSUPPORTED_SHAPE: Self = Self(0x0205);
    pub const UNSUPPORTED_DATATYPE: Self = Self(0x0206);
    pub const UNSUPPORTED_MEMORY_TYPE: Self = Self(0x0207);
    pub const UNSUPPORTED_FENCE_TYPE: Self = Self(0x0208);
    pub const UNSUPPORTED_PROPERTY: Self = Self(0x0209);
    pub const UNIDENTIFIED_NAME: Self = Self(0x0301);
    pub const MISMATCHING_SHAPE: Self = Self(0x0302);
    pub const MISMATCHING_DATATYPE: Self = Self(0x0303);
    pub const NO_SYSTEM_MEMORY: Self = Self(0x0401);
    pub const NO_DEVICE_MEMORY: Self = Self(0x0402);
    pub const NO_SYSTEM_RESOURCES: Self = Self(0x0403);
    pub const INTERNAL_ERROR: Self = Self(0x0406);
}

#[derive(Clone, Debug)]
pub struct Error {
    pub status: Status,
    pub text: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An [`Error`] with the named status and a formatted text.
macro_rules! error {
    ($status:ident, $($text:tt)+) => {
        $crate::error::Error { status: $crate::error::Status::$status, text: format!($($text)+) }
    };
}

/// Returns such an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($($error)+));
        }
    }};
}
pub(crate) use {ensure, error};

thread_local!(static LAST: RefCell<String> = const { RefCell::new(String::new()) });

/// The text of this thread's latest failure.
pub fn last_text() -> String {
    LAST.try_with(|last| last.borrow().clone()).unwrap_or_default()
}

/// Runs the body of an entry point.
pub fn boundary(body: impl FnOnce() -> Result<()>) -> Status {
    let Err(Error { status, text }) = catch(body) else { return Status::SUCCESS };
    if status != Status::FALLBACK {
        _ = LAST.try_with(|last| last.replace(text));
    }
    status
}

/// Turns a panic into an error.
pub fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(error!(INTERNAL_ERROR, "castnet panicked: {}", text.unwrap_or("no message")))
    })
}

impl From<ImportError> for Error {
    fn from(error: ImportError) -> Self {
        let status = match &error {
            ImportError::NotAModel { .. } => Status::INVALID_PROTOBUF,
            ImportError::Options(_) => Status::MISMATCHING_SHAPE,
            ImportError::OutdatedOperators(_) => Status::UNSUPPORTED_VERSION,
            ImportError::UnsupportedOperators(_) => Status::UNSUPPORTED_OPERATOR,
            ImportError::Model(error) => status_of(error),
            _ => Status::INVALID_MODEL,
        };
        Self { status, text: error.to_string() }
    }
}

fn status_of(error: &GraphError) -> Status {
    match error.cause() {
        GraphError::MisdeclaredOutput { .. } => Status::MISMATCHING_DATATYPE,
        GraphError::NewerOpset { .. } => Status::UNSUPPORTED_VERSION,
        GraphError::UnsupportedOperator => Status::UNSUPPORTED_OPERATOR,
        GraphError::UnsupportedForm(_) => Status::UNSUPPORTED_ATTRIBUTE,
        GraphError::UnsupportedType(_) => Status::UNSUPPORTED_DATATYPE,
        GraphError::NotConstant(_) => Status::UNSUPPORTED_SHAPE,
        _ => Status::INVALID_MODEL,
    }
}

impl From<RuntimeError> for Error {
    fn from(error: RuntimeError) -> Self {
        let status = match error {
            RuntimeError::OutOfMemory { .. } => Status::NO_DEVICE_MEMORY,
            RuntimeError::Tensor(_) | RuntimeError::Load(LoadError::Memory(_)) => Status::NO_SYSTEM_MEMORY,
            RuntimeError::Load(_) => Status::INVALID_MODEL,
            RuntimeError::Io(_) => Status::NO_SYSTEM_RESOURCES,
            _ => status_of_run(&error),
        };
        Self { status, text: error.to_string() }
    }
}

/// The status of a run that has failed.
pub fn status_of_run(error: &RuntimeError) -> Status {
    use castnet::Status::{BoundExceeded, SizeOutOfRange, SizesDisagree};
    match error {
        RuntimeError::Sizes(_) | RuntimeError::Stopped(SizeOutOfRange | SizesDisagree) => Status::MISMATCHING_SHAPE,
        RuntimeError::Stopped(BoundExceeded) => Status::UNSUPPORTED_SHAPE,
        _ => Status::INTERNAL_ERROR,
    }
}

impl From<TensorError> for Error {
    fn from(error: TensorError) -> Self {
        RuntimeError::from(error).into()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_name_does_not_decide_a_status() {
        let in_node =
            |name: &str, error| GraphError::Within { place: format!("node {name:?}"), error: Arc::new(error) };
        let invalid = GraphError::Invalid("it has no input \"not supported\"".into());
        assert_eq!(status_of(&in_node("not supported", invalid)), Status::INVALID_MODEL);
        assert_eq!(
            status_of(&in_node("--const", GraphError::UnsupportedForm("no".into()))),
            Status::UNSUPPORTED_ATTRIBUTE
        );
    }

    #[test]
    fn a_run_that_its_sizes_stop_is_no_internal_error() {
        let status = |status| status_of_run(&RuntimeError::Stopped(status));
        assert_eq!(status(castnet::Status::SizesDisagree), Status::MISMATCHING_SHAPE);
        assert_eq!(status(castnet::Status::BoundExceeded), Status::UNSUPPORTED_SHAPE);
        assert_eq!(status(castnet::Status::InvalidValue), Status::INTERNAL_ERROR);
    }

    #[test]
    fn a_panic_becomes_a_status_and_a_text() {
        assert_eq!(boundary(|| panic!("at {}", 7)), Status::INTERNAL_ERROR);
        assert_eq!(last_text(), "castnet panicked: at 7");
    }
}
