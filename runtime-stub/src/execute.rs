//! Calls a stream's code in memory that the caller supplies. Every call, with `std` too, goes through here.

use core::marker::PhantomData;
use core::mem::{MaybeUninit, transmute};
use core::ptr;

use crate::abi::{ALIGNMENT, Entry, Pool, Status, TracedEntry, Tracer};
use crate::host;
use crate::{CallError, FunctionView, Stream, StreamError};

fn is_aligned<T>(memory: &[T]) -> bool {
    memory.as_ptr().addr().is_multiple_of(ALIGNMENT)
}

/// A [`Stream`] that this processor can run, with its code in the place where it will. Of several levels, it
/// has chosen the best that the processor has.
#[derive(Clone, Copy, Debug)]
pub struct Loaded<'a> {
    stream: Stream<'a>,
    code: *const u8,
}

impl<'a> Stream<'a> {
    /// Prepares to run the code where it is, as from flash. The stream must be aligned to [`ALIGNMENT`].
    pub fn load_in_place(mut self) -> Result<Loaded<'a>, StreamError> {
        self.choose_level()?;
        host::flush(self.code());
        Ok(Loaded { stream: self, code: self.code().as_ptr() })
    }

    /// Copies the code to the start of `memory` and prepares to run it there. The weights stay in place.
    ///
    /// Both the stream and `memory` must be aligned to [`ALIGNMENT`]. The memory need not be executable until a call.
    pub fn load_into(mut self, memory: &'a mut [u8]) -> Result<Loaded<'a>, StreamError> {
        self.choose_level()?;
        let needed = self.code().len();
        let code = memory.get_mut(..needed).ok_or(StreamError::NoRoomForCode { needed })?;
        if !is_aligned(code) {
            return Err(StreamError::Misaligned);
        }
        code.copy_from_slice(self.code());
        host::flush(code);
        Ok(Loaded { stream: self, code: code.as_ptr() })
    }

    /// Shows the last level that this processor has, within the limit.
    fn choose_level(&mut self) -> Result<(), StreamError> {
        let usable = self.processor().host_features()?.intersection(self.allowed);
        let mut next = *self;
        while let Ok(true) = next.advance() {
            if usable.contains(next.processor().features) {
                *self = next;
            }
        }
        if is_aligned(self.weights()) { Ok(()) } else { Err(StreamError::Misaligned) }
    }
}

impl<'a> Loaded<'a> {
    /// The stream, showing the level that was chosen.
    pub fn stream(&self) -> Stream<'a> {
        self.stream
    }

    /// The same code, at the level that `stream` shows, which must be one that this processor has.
    #[cfg(feature = "std")]
    pub(crate) fn at_level(self, stream: Stream<'a>) -> Self {
        Self { stream, ..self }
    }

    /// The entry points, in the order of [`Stream::functions`].
    pub fn entry_points(&self) -> impl Iterator<Item = EntryPoint<'a>> + use<'a> {
        let loaded = *self;
        self.stream.functions().map(move |function| loaded.locate(&function))
    }

    /// The entry point of the function with this name.
    pub fn entry_point(&self, name: &str) -> Option<EntryPoint<'a>> {
        self.stream.function(name).map(|function| self.locate(&function))
    }

    fn locate(&self, function: &FunctionView) -> EntryPoint<'a> {
        // On 32-bit Arm, the lowest bit of an address says that the code there is Thumb.
        let address = |offset: u64| self.code.wrapping_add(offset as usize + usize::from(cfg!(target_arch = "arm")));
        EntryPoint {
            entry: address(function.record.entry),
            traced_entry: function.record.traced_entry.map(address),
            weights: self.stream.weights().as_ptr(),
            io_count: function.io().count(),
            workspace_size: function.workspace_size(),
            thread_workspace_size: function.thread_workspace_size(),
            memory: PhantomData,
        }
    }
}

/// What a call may use besides its memory. The default is one thread and no trace.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Hooks<'a> {
    /// A parallel-for, and the number of threads that it uses.
    pub pool: Option<(&'a Pool, usize)>,
    /// Receives each kernel's start and end. The function must have a traced entry.
    pub tracer: Option<&'a Tracer>,
}

/// A function of a [`Loaded`] stream, ready to be called.
#[derive(Clone, Copy, Debug)]
pub struct EntryPoint<'a> {
    entry: *const u8,
    traced_entry: Option<*const u8>,
    weights: *const u8,
    io_count: usize,
    workspace_size: u64,
    thread_workspace_size: u64,
    memory: PhantomData<&'a [u8]>,
}

// SAFETY: the pointers stand for shared borrows of the code and the weights, and compiled code has no global state.
unsafe impl Send for EntryPoint<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for EntryPoint<'_> {}

impl EntryPoint<'_> {
    /// Runs the function once, after checking the number of tensors and the workspace's size and alignment.
    ///
    /// # Safety
    ///
    /// - The stream is one that castnet wrote, and the memory that holds its code is executable.
    /// - Each pointer of `io` is aligned for its tensor's element and valid for its
    ///   [real size](crate::SymbolView::size_for). Inputs and state hold valid elements. Outputs and state are
    ///   writable, overlap no other tensor, and nothing else uses them meanwhile.
    /// - The hooks keep the contracts of [`Pool`] and [`Tracer`].
    /// - The stack has room for [`FunctionView::stack_size`].
    pub unsafe fn call(
        &self,
        io: &[*mut u8],
        workspace: &mut [MaybeUninit<u8>],
        hooks: Hooks,
    ) -> Result<(), CallError> {
        if io.len() != self.io_count {
            return Err(CallError::IoCount { needed: self.io_count });
        }
        let (pool, threads) = hooks.pool.map_or((ptr::null(), 1), |(pool, threads)| (ptr::from_ref(pool), threads));
        let scratch = self.thread_workspace_size.saturating_mul(threads.saturating_sub(1) as u64);
        let needed = self.workspace_size.saturating_add(scratch);
        if (workspace.len() as u64) < needed || (needed > 0 && !is_aligned(workspace)) {
            return Err(CallError::Workspace { needed });
        }
        let io = io.as_ptr();
        let workspace = workspace.as_mut_ptr().cast();
        let code = match (hooks.tracer, self.traced_entry) {
            // SAFETY: loading checked the processor, the entry and the weights, and the caller vouches for the rest.
            (None, _) => unsafe { transmute::<*const u8, Entry>(self.entry)(self.weights, io, workspace, pool) },
            // SAFETY: as above.
            (Some(tracer), Some(entry)) => unsafe {
                transmute::<*const u8, TracedEntry>(entry)(self.weights, io, workspace, pool, tracer)
            },
            (Some(_), None) => return Err(CallError::NotInstrumented),
        };
        match Status::ALL.iter().find(|&&status| status as i32 == code) {
            Some(&status) => Err(CallError::Stopped(status)),
            None if code != 0 => Err(CallError::UnknownStatus(code)),
            None => Ok(()),
        }
    }

    /// Forgets the borrow, for an owner that keeps the code and the weights beside the entry point.
    ///
    /// # Safety
    ///
    /// The result is not called once they have moved or gone.
    #[cfg(feature = "std")]
    pub(crate) unsafe fn detach(self) -> EntryPoint<'static> {
        // SAFETY: only the lifetime changes, and the caller answers for that.
        unsafe { transmute(self) }
    }
}
