//! Native code as a backend.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use castnet_runtime_stub::{Callable, Category, KernelInfo, Model, RuntimeBundle, Symbol, ThreadPool, Workspace};

use super::{Backend, CompiledFunction};
use crate::graph::{Function, Module};
use crate::runtime::{EventKind, ExecutionContext, Result, TraceContext, TraceEvent, TraceLevel};
use crate::{CompileOptions, Target, TargetError, Tensor, TensorType, compile};

const NAME: &str = "cpu";

/// Compiles to native code, and runs it in this process. A warm run allocates nothing, and copies no tensor,
/// unless state that grows is bound by name.
#[derive(Clone, Debug)]
pub struct CpuBackend {
    options: CompileOptions,
    pool: Option<Arc<ThreadPool>>,
}

impl CpuBackend {
    /// A backend that compiles with these options. With [`CompileOptions::instrument`], traces show each kernel.
    pub fn new(options: CompileOptions) -> Self {
        Self { options, pool: None }
    }

    /// A backend with the default options for this machine.
    pub fn host() -> Result<Self, TargetError> {
        Ok(Self::new(CompileOptions::new(Target::host()?)))
    }

    /// The same backend, whose functions share each kernel among the threads of `pool`.
    pub fn with_pool(self, pool: Arc<ThreadPool>) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// The functions of a model that is already loaded, such as one that is mapped from a file.
    pub fn load(&self, model: &Model) -> Result<Vec<Arc<dyn CompiledFunction>>> {
        let load = |function| -> Result<Arc<dyn CompiledFunction>> {
            let callable = model.callable(function)?;
            Ok(Arc::new(Native { model: model.clone(), callable, pool: self.pool.clone(), idle: Mutex::default() }))
        };
        model.functions().iter().map(load).collect()
    }
}

impl Backend for CpuBackend {
    fn name(&self) -> &str {
        NAME
    }

    fn compile(&self, module: &Module, function: &Function) -> Result<Arc<dyn CompiledFunction>> {
        let image = compile(&module.with_only(function.clone()), &self.options)?.into_image();
        Ok(self.load(&Model::from_image(image)?)?.remove(0))
    }

    unsafe fn deserialize(&self, stream: &mut dyn Read) -> Result<Vec<Arc<dyn CompiledFunction>>> {
        // SAFETY: the caller vouches for the stream.
        self.load(&unsafe { Model::read_from(stream) }?)
    }
}

struct Native {
    model: Model,
    callable: Callable,
    pool: Option<Arc<ThreadPool>>,
    /// As many as have ever been in use at once.
    idle: Mutex<Vec<Frame>>,
}

/// The memory of one run.
struct Frame {
    workspace: Workspace,
    io: Vec<*mut u8>,
    /// A tensor for each position of `io` that is written and shares its name. Names bind one tensor, so the run writes
    /// here, and then the two change places. State that grows has its room here, once it has been bound by name.
    spares: Vec<Option<Tensor>>,
}

// SAFETY: the pointers in `io` are used only within the run that stored them.
unsafe impl Send for Frame {}

impl Native {
    fn idle(&self) -> MutexGuard<'_, Vec<Frame>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new_frame(&self, sizes: &[i64]) -> Result<Frame> {
        let io = self.bundle().io();
        let threads = self.pool.as_deref().map_or(1, ThreadPool::threads);
        let spare = |symbol: &Symbol| {
            let is_shared = io.iter().filter(|other| other.name == symbol.name).count() > 1;
            (is_shared && symbol.category != Category::Input && !symbol.grows())
                .then(|| Tensor::zeros(TensorType::for_sizes(symbol, sizes)))
                .transpose()
        };
        Ok(Frame {
            workspace: Workspace::new(self.bundle().workspace_size_for(threads))?,
            io: Vec::with_capacity(io.len()),
            spares: io.iter().map(spare).collect::<Result<_, _>>()?,
        })
    }

    fn run(&self, Frame { workspace, io, spares }: &mut Frame, context: &mut ExecutionContext) -> Result<()> {
        let symbols = self.bundle().io();
        io.clear();
        for (symbol, spare) in symbols.iter().zip(&mut *spares) {
            if symbol.grows() && spare.is_none() && !context.is_external(symbol) {
                *spare = Some(Tensor::zeros(symbol.into())?);
            }
            io.push(match spare.as_mut().filter(|_| !context.is_external(symbol)) {
                Some(room) if symbol.grows() => {
                    context.read(symbol)?.copy_into(symbol, room.bytes_mut());
                    room.bytes_mut().as_mut_ptr()
                }
                Some(spare) => {
                    if !spare.ty().is_of(symbol, context.sizes()) {
                        *spare = Tensor::zeros(TensorType::for_sizes(symbol, context.sizes()))?;
                    }
                    if symbol.category == Category::State {
                        spare.bytes_mut().copy_from_slice(context.bytes(symbol)?);
                    }
                    spare.bytes_mut().as_mut_ptr()
                }
                None if symbol.category == Category::Sizes => context.sizes().as_ptr().cast_mut().cast(),
                None if symbol.category == Category::Input => context.bytes(symbol)?.as_ptr().cast_mut(),
                None => context.bytes_mut(symbol)?.as_mut_ptr(),
            });
        }

        let is_instrumented = self.callable.function().traced_entry.is_some() && !self.kernels().is_empty();
        let pool = self.pool.as_deref();
        let mut marks = Vec::new();
        let trace = context.trace().filter(|trace| is_instrumented && trace.wants(TraceLevel::OPERATOR));
        // Growing during the run would count towards a kernel's time.
        marks.reserve(trace.map_or(0, |_| 2 * self.kernels().len()));
        // SAFETY: the context has checked the sizes and each tensor's type, and stays borrowed. What is written is a
        // spare, a tensor whose name and data nothing shares, or an external for which the caller has vouched.
        let outcome = unsafe {
            match trace {
                Some(_) => {
                    self.callable.call_traced(io, workspace, pool, |kernel, _| marks.push((kernel, Instant::now())))
                }
                None => self.callable.call(io, workspace, pool),
            }
        };
        trace.inspect(|trace| self.translate(&marks, trace));
        outcome?;

        for (symbol, spare) in symbols.iter().zip(spares) {
            let Some(spare) = spare.as_mut().filter(|_| !context.is_external(symbol)) else { continue };
            if symbol.grows() {
                let next = Tensor::from_room(symbol, &symbol.next_shape_for(context.sizes()), spare.bytes())?;
                context.write(symbol, next)?;
                continue;
            }
            match context.bindings_mut().get_mut(&*symbol.name).filter(|bound| bound.ty() == spare.ty()) {
                Some(bound) => std::mem::swap(bound, spare),
                None => context.write(symbol, spare.clone())?,
            }
        }
        Ok(())
    }

    /// Turns the times at which kernels began and ended into events. That waits for the end of the run, so that it
    /// does not lengthen the gaps between them.
    fn translate(&self, marks: &[(usize, Instant)], trace: &TraceContext) {
        for &[(kernel, began), (_, ended)] in marks.as_chunks().0 {
            let KernelInfo { name, nodes, operations, .. } = &self.kernels()[kernel];
            let title = if nodes.is_empty() { name.clone() } else { nodes.join(", ") };
            let event = TraceEvent::new(TraceLevel::OPERATOR, EventKind::Complete(ended - began), title);
            trace.record(
                TraceEvent { time: began, ..event }
                    .with("index", kernel)
                    .with("kernel", name)
                    .with("operations", operations),
            );
        }
    }
}

impl CompiledFunction for Native {
    fn name(&self) -> &str {
        &self.callable.function().name
    }

    fn backend_name(&self) -> &str {
        NAME
    }

    fn bundle(&self) -> &RuntimeBundle {
        &self.callable.function().bundle
    }

    fn kernels(&self) -> &[KernelInfo] {
        &self.callable.function().kernels
    }

    fn execute(&self, context: &mut ExecutionContext) -> Result<()> {
        context.prepare(self.bundle())?;
        let reused = self.idle().pop();
        let mut frame = reused.map_or_else(|| self.new_frame(context.sizes()), Ok)?;
        let outcome = self.run(&mut frame, context);
        self.idle().push(frame);
        outcome
    }

    fn serialize(&self, stream: &mut dyn Write) -> Result<()> {
        Ok(self.model.write_to(stream)?)
    }
}
