//! The blocking front: one module, compiled onto the devices of one host manager.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use super::host::only;
use super::{Backend, Bindings, CpuDevice, Dag, DeviceManager, ExecutionContext, HostManager, Limits, NetworkOptions};
use super::{Result, RuntimeError, Source};
use crate::graph::{Function, Module};
use crate::train::{TrainOptions, Training, differentiate};

/// What a module is compiled for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Mode {
    /// Each function computes its outputs.
    Inference,
    /// Each function also gets a [step](crate::train::Step), and both take the weights from the bindings.
    Training(TrainOptions),
}

/// Holds a module, compiles all its functions, and runs them by name.
///
/// Changing the module or a setting unloads what was compiled, and changes nothing else.
pub struct ExecutionEngine {
    backend: Arc<dyn Backend>,
    device_memory: u64,
    device_count: NonZeroUsize,
    module: Module,
    loaded: Option<Loaded>,
}

/// What compiling the module gives.
struct Loaded {
    host: HostManager,
    training: Option<Training>,
}

impl ExecutionEngine {
    /// An engine with an empty module, and one device whose memory has no limit.
    pub fn new(backend: impl Backend + 'static) -> Self {
        let backend = Arc::new(backend);
        let device_count = NonZeroUsize::MIN;
        Self { backend, device_memory: u64::MAX, device_count, module: Module::new(), loaded: None }
    }

    /// The backend that it compiles with.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Chooses another backend.
    pub fn set_backend(&mut self, backend: impl Backend + 'static) {
        self.backend = Arc::new(backend);
        self.loaded = None;
    }

    /// The bytes that each device has for functions.
    pub fn device_memory(&self) -> u64 {
        self.device_memory
    }

    /// Limits the bytes that each device has for functions.
    pub fn set_device_memory(&mut self, bytes: u64) {
        self.device_memory = bytes;
        self.loaded = None;
    }

    /// The number of devices.
    pub fn device_count(&self) -> NonZeroUsize {
        self.device_count
    }

    /// Chooses the number of devices.
    pub fn set_device_count(&mut self, count: NonZeroUsize) {
        self.device_count = count;
        self.loaded = None;
    }

    /// The module. Compiling leaves it as it is.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The module, to build in or to replace with an imported one.
    pub fn module_mut(&mut self) -> &mut Module {
        self.loaded = None;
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
        let training = match mode {
            Mode::Inference => None,
            Mode::Training(options) => Some(differentiate(&self.module, &options)?),
        };
        let module = training.as_ref().map_or(&self.module, |training| &training.module);
        let device = |_| Ok(Arc::new(CpuDevice::new(self.device_memory)?) as Arc<dyn DeviceManager>);
        let devices = (0..self.device_count.get()).map(device).collect::<Result<_>>()?;
        let host = HostManager::new(self.backend.clone(), devices, Limits::default());
        for function in module.functions() {
            host.add_network(function.name(), Source::Function(module, function), options(function))?;
        }
        self.loaded = Some(Loaded { host, training });
        Ok(())
    }

    /// The host manager that holds the compiled functions.
    pub fn host(&self) -> Result<&HostManager> {
        self.loaded.as_ref().map(|loaded| &loaded.host).ok_or(RuntimeError::NotCompiled)
    }

    /// The steps and their placeholders, if the module is compiled for training.
    pub fn training(&self) -> Option<&Training> {
        self.loaded.as_ref()?.training.as_ref()
    }

    /// Bindings for what is compiled. For training they hold the weights and the state before the first step.
    pub fn bindings(&self) -> Result<Bindings> {
        let Some(training) = self.training() else { return Ok(Bindings::for_module(&self.module)) };
        let mut bindings = Bindings::for_module(&training.module);
        bindings.update(&training.initial.iter().map(|(state, tensor)| (*state, tensor)).collect::<Vec<_>>())?;
        Ok(bindings)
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
        let host = self.host()?;
        let name = self.name(function)?;
        let completion = host.run(name, std::mem::take(context), 0).wait();
        *context = completion.context;
        completion.result
    }

    fn name<'a>(&'a self, given: Option<&'a str>) -> Result<&'a str> {
        let module = self.training().map_or(&self.module, |training| &training.module);
        given.map_or_else(|| only(module.functions(), Function::name).map(Function::name), Ok)
    }
}

impl fmt::Debug for ExecutionEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecutionEngine")
            .field("backend", &self.backend.name())
            .field("host", &self.host().ok())
            .finish_non_exhaustive()
    }
}
