//! A stream loaded into this process. However it arrives, it goes through [`Model::load`].

use std::ffi::c_void;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Arc;
use std::{ptr, thread};

#[cfg(not(target_os = "macos"))]
use super::code::Code;
use super::description::describe;
#[cfg(target_os = "macos")]
use super::jit_region::Code;
use super::memory::Storage;
use crate::abi::Tracer;
use crate::{
    CallError, Description, EntryPoint, Function, Hooks, Image, Level, LoadError, Processor, RunError, Session,
    StreamError, ThreadPool, Workspace,
};

/// A compiled model, verified and ready to run on this processor. Clones share its code and weights.
///
/// Of a stream with several levels it runs the best that the processor has, unless it is [limited](Self::limited_to).
///
/// Running it is safe, so each way to make one from outside bytes is `unsafe`.
#[derive(Clone, Debug)]
pub struct Model {
    shared: Arc<Shared>,
    /// The position of its level in the stream.
    level: usize,
}

#[derive(Debug)]
struct Shared {
    description: Description,
    /// For each level that this processor has, one for each function. They point into `code` and `stream`.
    entry_points: Vec<Option<Vec<EntryPoint<'static>>>>,
    code: Code,
    stream: Storage,
}

impl Model {
    /// Maps a file, and uses its weights in place.
    ///
    /// # Safety
    ///
    /// As for [`from_bytes`](Self::from_bytes). Also, while the model lives the file must not be rewritten in place.
    /// It may be deleted, or replaced by renaming.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        Self::load(Storage::open(path.as_ref())?)
    }

    /// Copies a stream, which need not be aligned.
    ///
    /// # Safety
    ///
    /// A stream is native code, which safe calls on the model then run. The bytes must be what castnet wrote, from a
    /// source that you would trust with a shared library. Damage by accident is found and refused, but anyone can
    /// give other code the right checksums.
    pub unsafe fn from_bytes(bytes: &[u8]) -> Result<Self, LoadError> {
        Self::load(Storage::joined(&[bytes])?)
    }

    /// Reads a stream, up to the reader's end.
    ///
    /// # Safety
    ///
    /// As for [`from_bytes`](Self::from_bytes).
    pub unsafe fn read_from(reader: impl Read) -> Result<Self, LoadError> {
        Self::load(Storage::read(reader)?)
    }

    /// Loads what the compiler has just made, as a stream in memory. The weights are copied onto huge pages.
    pub fn from_image(image: Image) -> Result<Self, LoadError> {
        let storage = Storage::joined(&image.into_parts().into_pieces())?;
        Self::load(storage)
    }

    /// Like [`from_image`](Self::from_image), but leaves the weights in their memory. That can halve the time to the first
    /// run. Runs of a large model are then up to 3% slower.
    pub fn from_image_in_place(image: Image) -> Result<Self, LoadError> {
        Self::load(Storage::joined_in_place(image.into_parts().into_pieces())?)
    }

    fn load(storage: Storage) -> Result<Self, LoadError> {
        let (stream, description) = describe(&storage)?;
        let host = description.processor.host_features()?;
        let place = |memory: &mut [u8]| -> Result<Vec<_>, LoadError> {
            let loaded = stream.load_into(memory)?;
            // SAFETY: `Shared` keeps both mappings for as long as the entry points, and mapped memory does not move.
            let entry_points =
                |level| loaded.at_level(level).entry_points().map(|entry| unsafe { entry.detach() }).collect();
            Ok(stream
                .levels()
                .map(|level| host.contains(level.processor().features).then(|| entry_points(level)))
                .collect())
        };
        let (code, entry_points) = Code::new(stream.code().len(), place).map_err(LoadError::Memory)?;
        let entry_points = entry_points?;
        let level = entry_points.iter().rposition(Option::is_some).expect("the processor has the lowest level");
        Ok(Self { shared: Arc::new(Shared { description, entry_points, code, stream: storage }), level })
    }

    /// The same model, running its best code that is not above `level`. Machines that run the same level give the same
    /// bits. This copies nothing, and replaces any earlier limit.
    pub fn limited_to(&self, level: Level) -> Result<Self, StreamError> {
        let Shared { description, entry_points, .. } = &*self.shared;
        let allowed = level.as_limit_on(description.processor)?;
        let levels = description.levels().zip(entry_points).enumerate();
        let usable = levels.filter(|(_, ((needs, _), entries))| entries.is_some() && allowed.contains(needs.features));
        let (level, _) = usable.last().expect("the lowest level is within the limit");
        Ok(Self { shared: self.shared.clone(), level })
    }

    /// The level that it runs.
    pub fn level(&self) -> Level {
        self.chosen().0.level()
    }

    fn chosen(&self) -> (Processor, &[Function]) {
        self.shared.description.levels().nth(self.level).expect("its level is one of the stream's")
    }

    /// Writes the stream that the model was loaded from.
    pub fn write_to(&self, mut writer: impl Write) -> io::Result<()> {
        writer.write_all(&self.shared.stream)?;
        writer.flush()
    }

    /// Its target, functions and sizes.
    pub fn description(&self) -> &Description {
        &self.shared.description
    }

    /// The machine code, at the address where it runs.
    pub fn code(&self) -> &[u8] {
        &self.shared.code
    }

    /// The functions. There is at least one. Their kernels and plans are those of its level.
    pub fn functions(&self) -> &[Function] {
        self.chosen().1
    }

    /// The function with this name.
    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions().iter().find(|function| function.name == name)
    }

    /// The first function whose inputs and state, in the order of `io`, can have these shapes.
    ///
    /// If a function has the right ranks and fixed axes, the error says what is wrong with its sizes.
    pub fn function_for(&self, shapes: &[impl AsRef<[u64]>]) -> Result<&Function, RunError> {
        let mut nearest = None;
        for function in self.functions() {
            match function.bundle.sizes_for(shapes) {
                Ok(_) => return Ok(function),
                Err(RunError::InputCount { .. } | RunError::Shape { .. }) => {}
                Err(error) => nearest = nearest.or(Some(error)),
            }
        }
        Err(nearest.unwrap_or_else(|| RunError::NoFunctionFits {
            given: shapes.iter().map(|shape| shape.as_ref().into()).collect(),
            accepted: self.functions().iter().map(|function| function.bundle.accepted_shapes()).collect(),
        }))
    }

    /// Prepares to run one of the model's functions on the calling thread.
    pub fn session(&self, function: &Function) -> Result<Session, RunError> {
        Session::new(self.callable(function)?, None)
    }

    /// Prepares to run one of the model's functions on a pool, which other sessions may share.
    pub fn session_with_pool(&self, function: &Function, pool: Arc<ThreadPool>) -> Result<Session, RunError> {
        Session::new(self.callable(function)?, Some(pool))
    }

    /// One of the model's functions, for a caller that manages memory itself.
    pub fn callable(&self, function: &Function) -> Result<Callable, RunError> {
        let position = |(_, functions): (_, &[Function])| {
            functions.iter().position(|own| ptr::eq(own, function) || own == function)
        };
        let index = [self.chosen()].into_iter().chain(self.description().levels()).find_map(position);
        let index = index.ok_or_else(|| RunError::UnknownFunction(function.name.clone()))?;
        let entry_points = self.shared.entry_points[self.level].as_ref().expect("the processor has its level");
        Ok(Callable { model: self.clone(), index, entry_point: entry_points[index] })
    }
}

/// A function that is called on raw pointers, by any number of threads at once. It keeps its model loaded.
#[derive(Clone, Debug)]
pub struct Callable {
    model: Model,
    index: usize,
    entry_point: EntryPoint<'static>,
}

impl Callable {
    /// What the function takes and needs.
    pub fn function(&self) -> &Function {
        &self.model.functions()[self.index]
    }

    /// Runs the function once, without allocating. The number of tensors and the workspace's size are checked.
    ///
    /// # Safety
    ///
    /// Each pointer of `io` is aligned for the element, and valid for the [real size](crate::Symbol::size_for), of its
    /// symbol in [`RuntimeBundle::io`](crate::RuntimeBundle::io). Inputs and state hold valid elements. Outputs and state
    /// are writable, overlap no other tensor, and nothing else uses them during the call.
    pub unsafe fn call(
        &self,
        io: &[*mut u8],
        workspace: &mut Workspace,
        pool: Option<&ThreadPool>,
    ) -> Result<(), CallError> {
        // SAFETY: the contract is the caller's.
        unsafe { self.enter(io, workspace, pool, None) }
    }

    /// Like [`call`](Self::call), and calls `on_event(kernel, ended)` on this thread before and after each kernel.
    ///
    /// `kernel` indexes [`Function::kernels`]. A panic in `on_event` is held back until the run has ended.
    ///
    /// # Safety
    ///
    /// As for [`call`](Self::call).
    pub unsafe fn call_traced(
        &self,
        io: &[*mut u8],
        workspace: &mut Workspace,
        pool: Option<&ThreadPool>,
        mut on_event: impl FnMut(usize, bool),
    ) -> Result<(), CallError> {
        let mut listener = Listener { on_event: &mut on_event, outcome: Ok(()) };
        let tracer = Tracer { event: Listener::event, context: (&raw mut listener).cast() };
        // SAFETY: the listener outlives the call, and the rest of the contract is the caller's.
        let result = unsafe { self.enter(io, workspace, pool, Some(&tracer)) };
        listener.outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
        result
    }

    unsafe fn enter(
        &self,
        io: &[*mut u8],
        workspace: &mut Workspace,
        pool: Option<&ThreadPool>,
        tracer: Option<&Tracer>,
    ) -> Result<(), CallError> {
        let pool = pool.filter(|pool| pool.threads() > 1).map(|pool| (pool.as_abi(), pool.threads()));
        let hooks = Hooks { pool: pool.as_ref().map(|(pool, threads)| (pool, *threads)), tracer };
        let workspace = ptr::from_mut(workspace.bytes_mut()) as *mut [MaybeUninit<u8>];
        // SAFETY: the model keeps the code mapped and executable, the pool is borrowed for the call, and machine code
        // leaves no byte of the workspace uninitialized. The caller answers for `io` and the tracer.
        unsafe { self.entry_point.call(io, &mut *workspace, hooks) }
    }
}

/// A closure behind a [`Tracer`]. It catches panics, which cannot unwind through compiled code.
struct Listener<'a> {
    on_event: &'a mut dyn FnMut(usize, bool),
    outcome: thread::Result<()>,
}

impl Listener<'_> {
    unsafe extern "C" fn event(context: *mut c_void, kernel: u32, ended: u32) {
        // SAFETY: `call_traced` passes its listener, and events come one at a time, on its thread.
        let Listener { on_event, outcome } = unsafe { &mut *context.cast::<Listener>() };
        if outcome.is_ok() {
            *outcome = panic::catch_unwind(AssertUnwindSafe(|| on_event(kernel as usize, ended != 0)));
        }
    }
}
