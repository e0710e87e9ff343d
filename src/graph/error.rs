//! Why a graph could not be made. Importers and passes fail with this type too, so they return the builder's results as
//! they are.

use std::sync::Arc;

use castnet_runtime_stub::abi::Status;

use crate::tensor::{ElementType, TensorError};

/// An operation that does not fit its operands, or a model that breaks a rule or asks for what castnet lacks.
///
/// Match on the [`cause`](Self::cause). The texts are for people, and may change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GraphError {
    /// A rule of an operation, or of the model's format, is broken.
    #[error("{0}")]
    Invalid(String),
    /// Sizes do not fit each other, in any run. In a branch that is chosen at run time this becomes a status.
    #[error("{0}")]
    Misfit(String),
    /// An output has another element type than the model declares.
    #[error("the output {name:?} is declared to hold {declared}, but the model gives {found}")]
    MisdeclaredOutput {
        /// The output.
        name: String,
        /// What the model says.
        declared: ElementType,
        /// What its nodes compute.
        found: ElementType,
    },
    /// The model's operators are of a later version than castnet knows.
    #[error("the model uses opset {opset}, but the newest supported is {newest}")]
    NewerOpset {
        /// The model's.
        opset: i64,
        /// The latest that castnet knows.
        newest: i64,
    },
    /// castnet lacks an operator.
    #[error("the operator is not supported")]
    UnsupportedOperator,
    /// castnet has the operator, but not with this attribute, input or output.
    #[error("{0}")]
    UnsupportedForm(String),
    /// castnet lacks a type, such as strings or complex numbers.
    #[error("{0}")]
    UnsupportedType(String),
    /// A value that decides a shape is known only at run time.
    #[error("{0}")]
    NotConstant(String),
    /// One of castnet's limits on sizes and totals is passed.
    #[error("{0}")]
    Limit(String),
    /// Computing a constant ended as a run would have.
    #[error("{0}")]
    Stopped(Status),
    /// A tensor could not be made.
    #[error("{0}")]
    Tensor(Arc<TensorError>),
    /// Another error, with the place where it arose.
    #[error("{place}: {error}")]
    Within {
        /// Such as a node or an initializer.
        place: String,
        /// What went wrong there.
        error: Arc<GraphError>,
    },
}

impl GraphError {
    /// The error itself, without the places that it is [within](Self::Within).
    pub fn cause(&self) -> &Self {
        if let Self::Within { error, .. } = self { error.cause() } else { self }
    }

    pub(crate) fn within(self, place: String) -> Self {
        Self::Within { place, error: Arc::new(self) }
    }
}

impl From<TensorError> for GraphError {
    fn from(error: TensorError) -> Self {
        Self::Tensor(Arc::new(error))
    }
}

pub(crate) type Result<T, E = GraphError> = std::result::Result<T, E>;

/// Returns a [`GraphError`] with a formatted text. It is `Invalid`, unless another variant is named first.
macro_rules! bail {
    ($variant:ident, $($text:tt)+) => {
        return Err($crate::graph::GraphError::$variant(format!($($text)+)))
    };
    ($($text:tt)+) => {
        $crate::graph::bail!(Invalid, $($text)+)
    };
}

/// Returns such an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $variant:ident, $($text:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::graph::GraphError::$variant(format!($($text)+)).into());
        }
    }};
    ($condition:expr, $($text:tt)+) => {
        $crate::graph::ensure!($condition, Invalid, $($text)+)
    };
}
pub(crate) use {bail, ensure};
