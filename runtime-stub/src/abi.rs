//! How compiled code is called. The generated C header declares the same types.

use core::ffi::c_void;

/// The alignment of the code, the weights and the workspace.
pub const ALIGNMENT: usize = 64;

/// Runs a function once, and returns 0 or a [`Status`].
///
/// `io` holds one pointer for each of the function's inputs, one to its sizes if any are open, and one for each output.
/// `pool` may be null.
pub type Entry =
    unsafe extern "C" fn(weights: *const u8, io: *const *mut u8, workspace: *mut u8, pool: *const Pool) -> i32;

/// An [`Entry`] that also reports each kernel to `tracer`, which must not be null.
pub type TracedEntry = unsafe extern "C" fn(
    weights: *const u8,
    io: *const *mut u8,
    workspace: *mut u8,
    pool: *const Pool,
    tracer: *const Tracer,
) -> i32;

/// Does the items `begin..end` of one kernel, with the scratch memory of `thread`.
pub type Task = unsafe extern "C" fn(arguments: *mut c_void, thread: usize, begin: usize, end: usize);

/// The caller's parallel-for.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pool {
    /// Calls `task` on disjoint ranges that together cover `0..count`, and returns when all those calls have.
    ///
    /// Calls that overlap in time must pass different values of `thread`, each below the number of threads that
    /// the workspace was sized for.
    pub parallel_for: unsafe extern "C" fn(context: *mut c_void, task: Task, arguments: *mut c_void, count: usize),
    /// Passed to `parallel_for`.
    pub context: *mut c_void,
}

/// The caller's hook for instrumented code. It is called on the thread that called the entry.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Tracer {
    /// Called with `ended` 0 before a kernel and 1 after it. `kernel` indexes the function's list of kernels.
    pub event: unsafe extern "C" fn(context: *mut c_void, kernel: u32, ended: u32),
    /// Passed to `event`.
    pub context: *mut c_void,
}

/// Why a run stopped early. Its outputs are then unspecified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(i32)]
pub enum Status {
    /// An index computed from the inputs lies outside its tensor.
    IndexOutOfRange = 1,
    /// An input has a value that an operator does not allow.
    InvalidValue = 2,
    /// The loss of a training step is infinite or NaN. The step has changed no weight.
    LossNotFinite = 3,
    /// The weights are not those that were packed for this code, or their end is missing. Nothing has been written.
    WrongWeights = 4,
    /// An object has no code that this processor can run, or none within the limit on its level. Nothing has been
    /// written. A stream is refused as it is loaded instead.
    UnsupportedProcessor = 5,
    /// A size that the caller gave lies outside its range. Nothing has been written.
    SizeOutOfRange = 6,
    /// The sizes that the caller gave contradict each other, or a branch was taken that cannot fit them.
    SizesDisagree = 7,
    /// A length that the data decides is more than its room.
    BoundExceeded = 8,
    /// A run would make state longer than its room. Nothing has been written.
    StateFull = 9,
}

impl Status {
    /// Every status.
    pub const ALL: &[Self] = &[
        Self::IndexOutOfRange,
        Self::InvalidValue,
        Self::LossNotFinite,
        Self::WrongWeights,
        Self::UnsupportedProcessor,
        Self::SizeOutOfRange,
        Self::SizesDisagree,
        Self::BoundExceeded,
        Self::StateFull,
    ];
}

impl core::fmt::Display for Status {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(match self {
            Self::IndexOutOfRange => "an index is out of range",
            Self::InvalidValue => "a value is not allowed",
            Self::LossNotFinite => "the loss is not finite",
            Self::WrongWeights => "the weights were packed for other code",
            Self::UnsupportedProcessor => "the code needs extensions that this processor lacks",
            Self::SizeOutOfRange => "a size is out of range",
            Self::SizesDisagree => "the sizes do not fit together",
            Self::BoundExceeded => "a length that the data decides exceeds its bound",
            Self::StateFull => "the state is full",
        })
    }
}
