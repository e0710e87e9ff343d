//! A backend and a device as a user would write them, which let a test decide what happens when.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use castnet::runtime::*;
use castnet::stub::RuntimeBundle;
use castnet::{Function, Module};

type Hook = dyn Fn(&mut ExecutionContext) -> Result<(), RuntimeError> + Send + Sync;

/// The interpreter, with a hook before each run.
#[derive(Clone)]
pub struct Hooked {
    hook: Arc<Hook>,
    pub loaded: Arc<AtomicUsize>,
}

impl Hooked {
    pub fn new(hook: impl Fn(&mut ExecutionContext) -> Result<(), RuntimeError> + Send + Sync + 'static) -> Self {
        Self { hook: Arc::new(hook), loaded: Arc::default() }
    }
}

impl Backend for Hooked {
    fn name(&self) -> &str {
        "hooked"
    }

    fn compile(&self, module: &Module, function: &Function) -> Result<Arc<dyn CompiledFunction>, RuntimeError> {
        Ok(Arc::new(HookedFunction(self.clone(), InterpreterBackend.compile(module, function)?)))
    }
}

struct HookedFunction(Hooked, Arc<dyn CompiledFunction>);

impl CompiledFunction for HookedFunction {
    fn name(&self) -> &str {
        self.1.name()
    }

    fn backend_name(&self) -> &str {
        self.0.name()
    }

    fn bundle(&self) -> &RuntimeBundle {
        self.1.bundle()
    }

    fn execute(&self, context: &mut ExecutionContext) -> Result<(), RuntimeError> {
        (self.0.hook)(context)?;
        self.1.execute(context)
    }

    fn finish_loading(&self) {
        self.0.loaded.fetch_add(1, SeqCst);
    }
}

/// A device that holds each run until the test ends it.
#[derive(Default)]
pub struct Manual {
    inner: InlineDevice,
    held: Mutex<VecDeque<(String, ExecutionContext, Callback)>>,
    is_broken: AtomicBool,
}

impl Manual {
    pub fn host<const N: usize>(limits: Limits) -> (HostManager, [Arc<Self>; N]) {
        let devices = [(); N].map(|()| Arc::<Self>::default());
        let managers = devices.iter().map(|device| device.clone() as _).collect();
        (HostManager::new(Arc::new(InterpreterBackend), managers, limits), devices)
    }

    pub fn held(&self) -> usize {
        self.held.lock().unwrap().len()
    }

    /// Takes out the oldest run.
    pub fn take(&self) -> (String, ExecutionContext, Callback) {
        self.held.lock().unwrap().pop_front().unwrap()
    }

    pub fn perform(&self) {
        let (name, context, done) = self.take();
        self.inner.run(&name, context, done);
    }

    pub fn fail(&self, message: &str) {
        let (_, context, done) = self.take();
        done(Completion::new(RunId::fresh(), Err(RuntimeError::Backend(message.into())), context));
    }

    /// From now on adding, evicting and running panic.
    pub fn break_down(&self) {
        self.is_broken.store(true, SeqCst);
    }

    fn working(&self) -> &Self {
        assert!(!self.is_broken.load(SeqCst), "broken");
        self
    }
}

impl DeviceManager for Manual {
    fn add(&self, functions: Vec<Deployment>) -> Result<(), RuntimeError> {
        self.working().inner.add(functions)
    }

    fn evict(&self, name: &str) -> Result<(), RuntimeError> {
        self.working().inner.evict(name)
    }

    fn run(&self, name: &str, context: ExecutionContext, done: Callback) -> RunId {
        self.working().held.lock().unwrap().push_back((name.to_owned(), context, done));
        RunId::fresh()
    }

    fn stop(&self) {
        self.inner.stop();
    }

    fn maximum_memory(&self) -> u64 {
        u64::MAX
    }

    fn available_memory(&self) -> u64 {
        u64::MAX
    }
}
