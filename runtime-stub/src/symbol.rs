//! What the owned and the borrowed description of a tensor have in common.

use core::fmt;

/// Where a symbol lives and who writes it. The discriminants are part of the stream format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Category {
    /// The caller's memory, only read.
    Input = 1,
    /// The caller's memory, only written.
    Output = 2,
    /// The caller's memory, read and then updated.
    State = 3,
    /// In the weights.
    Constant = 4,
    /// In the workspace.
    Activation = 5,
    /// The caller's memory, only read: an `i64` for each size that is chosen at run time.
    Sizes = 6,
}

impl Category {
    /// Every category.
    pub const ALL: &[Self] = &[Self::Input, Self::Output, Self::State, Self::Constant, Self::Activation, Self::Sizes];

    /// Whether the tensor is in the caller's memory, and so has a place in `io`.
    pub const fn is_io(self) -> bool {
        matches!(self, Self::Input | Self::Output | Self::State | Self::Sizes)
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Input => "input",
            Self::Output => "output",
            Self::State => "state",
            Self::Constant => "constant",
            Self::Activation => "activation",
            Self::Sizes => "sizes",
        })
    }
}

/// An axis of which only the leading entries are meaningful.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    /// The axis.
    pub axis: u32,
    /// The position in `io` of the `i64` output that counts the meaningful entries.
    pub count: u32,
}

/// A stored integer `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// The step between neighbouring integers.
    pub scale: f32,
    /// The integer that stands for zero.
    pub zero_point: i32,
}
