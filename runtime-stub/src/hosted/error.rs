//! The errors of the safe API.

use std::{error, fmt, io};

use crate::{CallError, Category, ElementType, SizeRange, StreamError};

/// Why a model could not be loaded. None of its code has run.
#[derive(Debug)]
#[non_exhaustive]
pub enum LoadError {
    /// The file or the reader failed.
    Read(io::Error),
    /// The system refused memory for the code or the weights.
    Memory(io::Error),
    /// The stream was refused.
    Stream(StreamError),
}

impl From<StreamError> for LoadError {
    fn from(error: StreamError) -> Self {
        Self::Stream(error)
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(error) => write!(f, "cannot read the stream: {error}"),
            Self::Memory(error) => write!(f, "cannot map memory for the code or the weights: {error}"),
            Self::Stream(error) => error.fmt(f),
        }
    }
}

impl error::Error for LoadError {}

/// Why a function could not be chosen, prepared or run.
#[derive(Debug)]
#[non_exhaustive]
pub enum RunError {
    /// The function with this name is not one of the model's.
    UnknownFunction(String),
    /// No function takes inputs of these shapes.
    NoFunctionFits {
        /// The shapes that were given.
        given: Vec<Vec<u64>>,
        /// The shapes that each function takes, with their ranges, as text.
        accepted: Vec<String>,
    },
    /// An input or state has the wrong rank, or the wrong length on an axis that is not open.
    Shape {
        /// The tensor's name.
        tensor: String,
        /// Its shape, as text.
        expected: String,
        /// The shape that was given.
        given: Vec<u64>,
    },
    /// A size lies outside its range.
    SizeOutOfRange {
        /// Its name and range.
        size: SizeRange,
        /// Its value.
        value: i128,
        /// The tensor whose shape gave that value, if one did.
        tensor: Option<String>,
    },
    /// The shapes of two tensors, or two axes of one, contradict each other.
    SizesDisagree(Box<Disagreement>),
    /// The number of sizes is wrong.
    SizeCount {
        /// The function's sizes.
        expected: Vec<SizeRange>,
        /// How many were given.
        given: usize,
    },
    /// Nothing has given this size a value.
    SizeNotSet(SizeRange),
    /// State that grows has no room for the run. It is as it was.
    StateFull {
        /// The tensor's name.
        tensor: String,
        /// The length of the axis that grows.
        length: u64,
        /// Its length after the run.
        needed: u64,
        /// The most that it can have.
        room: u64,
    },
    /// The state cannot go back to an earlier length. It is as it was.
    Rewind(Irreversible),
    /// The system refused memory for a workspace, or for a session's state.
    Workspace {
        /// The bytes asked for.
        size: u64,
        /// The system's answer.
        error: io::Error,
    },
    /// The number of inputs is wrong.
    InputCount {
        /// The names of the function's inputs.
        expected: Vec<String>,
        /// How many were given.
        given: usize,
    },
    /// The number of buffers for a session's state is wrong.
    StateCount {
        /// The names of the function's state.
        expected: Vec<String>,
        /// How many were given.
        given: usize,
    },
    /// The number of mutable buffers is wrong.
    OutputCount {
        /// The names of the function's outputs, after its state if the caller holds that.
        expected: Vec<String>,
        /// How many were given.
        given: usize,
    },
    /// A buffer does not suit its tensor.
    Buffer {
        /// The tensor's name.
        tensor: String,
        /// Whether it is an input, an output or state.
        category: Category,
        /// What is wrong.
        mismatch: Mismatch,
    },
    /// The call failed, or the code stopped early.
    Call(CallError),
}

impl From<CallError> for RunError {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownFunction(name) => write!(f, "the function {name:?} is not one of this model's"),
            Self::NoFunctionFits { given, accepted } => {
                write!(f, "the inputs have the shapes {given:?}, but the model takes {}", accepted.join(" or "))
            }
            Self::Shape { tensor, expected, given } => {
                write!(f, "{tensor:?} has the shape {given:?}, but the model takes {expected}")
            }
            Self::SizeOutOfRange { size: SizeRange { name, low, high }, value, tensor } => {
                let place = tensor.as_ref().map_or_else(String::new, |tensor| format!(" in {tensor:?}"));
                write!(f, "the size {name:?} is {value}{place}, outside its range {low}..{high}")
            }
            Self::SizesDisagree(disagreement) => disagreement.fmt(f),
            Self::SizeCount { expected, given } => {
                let expected: Vec<_> = expected.iter().map(SizeRange::to_string).collect();
                write!(f, "the function has the sizes [{}], but got {given} values", expected.join(", "))
            }
            Self::SizeNotSet(SizeRange { name, low, high }) => {
                write!(
                    f,
                    "the size {name:?}, of range {low}..{high}, has no value; `Session::set_sizes` gives it one, or in a step `Input::with_shape`"
                )
            }
            Self::StateFull { tensor, length, needed, room } if needed > room => {
                write!(f, "the state is full: {tensor:?} would grow from {length} to {needed}, and has room for {room}")
            }
            Self::StateFull { tensor, length, .. } => {
                write!(f, "the state is full: {tensor:?} has the length {length}, which is past the end of its range")
            }
            Self::Rewind(why) => write!(f, "cannot go back: {why}"),
            Self::Workspace { size, error } => write!(f, "cannot allocate a workspace of {size} bytes: {error}"),
            Self::InputCount { expected, given } => {
                write!(f, "the function reads {expected:?}, but got {given} inputs")
            }
            Self::StateCount { expected, given } => {
                write!(f, "the function has the state {expected:?}, but got {given} buffers for it")
            }
            Self::OutputCount { expected, given } => {
                write!(f, "the function writes {expected:?}, but got {given} mutable buffers")
            }
            Self::Buffer { tensor, category, mismatch } => write!(f, "{category} {tensor:?} {mismatch}"),
            Self::Call(error) => error.fmt(f),
        }
    }
}

impl error::Error for RunError {}

/// Why state cannot go back to an earlier length.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Irreversible {
    /// A run overwrites the tensor with this name.
    Overwritten(String),
    /// No axis grows, or those that do differ in their lengths.
    NoLength,
    /// The state is not that long.
    Ahead {
        /// The length asked for.
        wanted: u64,
        /// The length that it has.
        length: u64,
    },
}

impl fmt::Display for Irreversible {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overwritten(tensor) => {
                write!(f, "each run overwrites the state {tensor:?}: reset it, or restore a copy of it")
            }
            Self::NoLength => {
                f.write_str("the state does not have one length that grows: reset it, or restore a copy of it")
            }
            Self::Ahead { wanted, length } => write!(f, "{wanted} is past the state's length, which is {length}"),
        }
    }
}

/// An axis whose length is not what other axes make it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Disagreement {
    /// The tensor's name.
    pub tensor: String,
    /// The axis.
    pub axis: usize,
    /// The length that it has.
    pub given: u64,
    /// The length that it should have.
    pub expected: u64,
    /// That length as an expression of the sizes.
    pub length: String,
    /// Each size in the expression, with its value and the tensor that gave it.
    pub sources: Vec<(SizeRange, i64, String)>,
}

impl fmt::Display for Disagreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tensor, axis, given, expected, length, sources } = self;
        write!(f, "the sizes disagree: axis {axis} of {tensor:?} is {given}, but must be {length} = {expected}")?;
        for (number, (SizeRange { name, low, high }, value, tensor)) in sources.iter().enumerate() {
            let link = if number == 0 { ", since" } else { " and" };
            write!(f, "{link} {name:?} ({low}..{high}) is {value} in {tensor:?}")?;
        }
        Ok(())
    }
}

/// How a buffer differs from what its tensor needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mismatch {
    /// It has another element type.
    Type {
        /// The tensor's.
        expected: ElementType,
        /// The buffer's.
        given: ElementType,
    },
    /// It has another size.
    Size {
        /// The tensor's bytes.
        expected: u64,
        /// The buffer's bytes.
        given: u64,
    },
    /// Its address is not a multiple of this, the size of an element.
    Alignment(usize),
    /// It stands for `bool`s, but has a byte that is neither 0 nor 1.
    NotBool,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Type { expected, given } => write!(f, "is {expected}, but its buffer is {given}"),
            Self::Size { expected, given } => write!(f, "has {expected} bytes, but its buffer has {given}"),
            Self::Alignment(alignment) => write!(f, "needs a buffer that is aligned to {alignment} bytes"),
            Self::NotBool => f.write_str("is bool, but its buffer has a byte that is neither 0 nor 1"),
        }
    }
}
