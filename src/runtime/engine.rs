//! The blocking front: one module, compiled onto the devices of one host manager.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use super::host::only;
use super::{Backend, Bindings, CpuDevice, Dag, DeviceManager, ExecutionContext, HostManager, Limits, NetworkOptions};
use super::{Result, RuntimeError, Source};
use crate::graph::{Function, Module};

/// What a module is compiled for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Mode {
    /// Each function computes its outputs.
    Inference,
}

/// Holds a module, compiles all its functions, and runs them by name.
///
/// Changing the module or a setting unloads what was compiled, and changes nothing else.
pub struct ExecutionEngine {
    backend: Arc<dyn Backend>,
    device_memory: u64,
    device_count: NonZeroUsize,
    module: Module,
    /// It exists once the module is compiled.
    host: Option<HostManager>,
}

impl ExecutionEngine {
    /// An engine with an empty module, and one device whose memory has no limit.
    pub fn new(backend: impl Backend + 'static) -> Self {
        let (backend, device_count) = (Arc::new(backend), NonZeroUsize::MIN);
        Self { backend, device_memory: u64::MAX, device_count, module: Module::new(), host: None }
    }

    /// The backend that it compiles with.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Chooses another backend.
    pub fn set_backend(&mut self, backend: impl Backend + 'static) {
        (self.backend, self.host) = (Arc::new(backend), None);
    }

    /// The bytes that each device has for functions.
    pub fn device_memory(&self) -> u64 {
        self.device_memory
    }

    /// Limits the bytes that each device has for functions.
    pub fn set_device_memory(&mut self, bytes: u64) {
        (self.device_memory, self.host) = (bytes, None);
    }

    /// The number of devices.
    pub fn device_count(&self) -> NonZeroUsize {
        self.device_count
    }

    /// Chooses the number of devices.
    pub fn set_device_count(&mut self, count: NonZeroUsize) {
        (self.device_count, self.host) = (count, None);
    }

    /// The module. Compiling leaves it as it is.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The module, to build in or to replace with an imported one.
    pub fn module_mut(&mut self) -> &mut Module {
        self.host = None;
        &mut self.module
    }

    /// Unloads everything and empties the module. The settings stay.
    pub fn clear(&mut self) {
        *self.module_mut() = Module::new();
    }

    /// Compiles every function of the module, each as a network of its own name, in place of what was compiled before.
    pub fn compile(&mut self, mode: Mode) -> Result<()> {
        self.compile_with(mode, |_| NetworkOptions::default())
    }

    /// The same, with options for each function.
    pub fn compile_with<'a>(
        &mut self,
        mode: Mode,
        mut options: impl FnMut(&Function) -> NetworkOptions<'a>,
    ) -> Result<()> {
        let Mode::Inference = mode;
        let device = |_| Ok(Arc::new(CpuDevice::new(self.device_memory)?) as Arc<dyn DeviceManager>);
        let devices = (0..self.device_count.get()).map(device).collect::<Result<_>>()?;
        let host = HostManager::new(self.backend.clone(), devices, Limits::default());
        for function in self.module.functions() {
            host.add_network(function.name(), Source::Function(&self.module, function), options(function))?;
        }
        self.host = Some(host);
        Ok(())
    }

    /// The host manager that holds the compiled functions.
    pub fn host(&self) -> Result<&HostManager> {
        self.host.as_ref().ok_or(RuntimeError::NotCompiled)
    }

    /// The tensors and the parts of a compiled function. The only function needs no name.
    pub fn dag(&self, function: Option<&str>) -> Result<Dag> {
        self.host()?.dag(self.name(function)?)
    }

    /// Runs a function on `bindings`, and waits for it. The only function needs no name.
    pub fn run(&self, function: Option<&str>, bindings: &mut Bindings) -> Result<()> {
        let mut context = ExecutionContext::new(std::mem::take(bindings));
        let outcome = self.run_context(function, &mut context);
        *bindings = context.into_bindings();
        outcome
    }

    /// The same, on a whole context.
    pub fn run_context(&self, function: Option<&str>, context: &mut ExecutionContext) -> Result<()> {
        let (host, name) = (self.host()?, self.name(function)?);
        let completion = host.run(name, std::mem::take(context), 0).wait();
        *context = completion.context;
        completion.result
    }

    fn name<'a>(&'a self, given: Option<&'a str>) -> Result<&'a str> {
        given.map_or_else(|| only(self.module.functions(), Function::name).map(Function::name), Ok)
    }
}

impl fmt::Debug for ExecutionEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecutionEngine")
            .field("backend", &self.backend.name())
            .field("host", &self.host)
            .finish_non_exhaustive()
    }
}
