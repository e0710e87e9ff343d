//! The host manager that every backend shares, and the networks on it.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, available_parallelism};

use castnet::runtime::{
    CpuBackend, CpuDevice, Dag, HostManager, Limits, NetworkOptions, RuntimeError, Source, is_random_state,
};
use castnet::stub::{RuntimeBundle, Symbol, ThreadPool};
use castnet::{CompileOptions, Target};

use crate::error::{Result, error};
use crate::lock;
use crate::model::Shapes;

/// The host manager, which lives as long as a backend or a graph uses it.
pub fn shared() -> Result<Arc<HostManager>> {
    static SHARED: Mutex<Weak<HostManager>> = Mutex::new(Weak::new());
    let mut shared = lock(&SHARED);
    shared.upgrade().map_or_else(|| start().map(Arc::new).inspect(|host| *shared = Arc::downgrade(host)), Ok)
}

/// Runs go one at a time, each on every core, because the standard lets those in flight share their buffers.
fn start() -> Result<HostManager> {
    let mut options = CompileOptions::new(target()?);
    options.instrument = true;
    let pool = ThreadPool::new(available_parallelism().unwrap_or(NonZeroUsize::MIN).get()).map_err(RuntimeError::Io)?;
    let backend = CpuBackend::new(options).with_pool(Arc::new(pool));
    let mut limits = Limits::default();
    // A device's own queue knows no priorities. And a run that has been promised cannot be refused later.
    limits.active = NonZeroUsize::MIN;
    limits.waiting = usize::MAX;
    Ok(HostManager::new(Arc::new(backend), vec![Arc::new(CpuDevice::new(memory())?)], limits))
}

/// Stopping a device makes Rust allocate a handle for the current thread. A C program's main thread would never free
/// it, which leak checkers report, so the last reference goes on a thread of Rust's own if one can be started.
pub fn release(host: Arc<HostManager>) {
    if let Some(host) = Arc::into_inner(host) {
        _ = thread::Builder::new().spawn(move || drop(host)).map(thread::JoinHandle::join);
    }
}

pub fn target() -> Result<Target> {
    Target::host().map_err(|cause| error!(INTERNAL_ERROR, "{cause}"))
}

/// The machine's memory, in bytes.
pub fn memory() -> u64 {
    // SAFETY: `sysconf` takes any number, and touches no memory of ours.
    let value = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(u64::MAX);
    value(libc::_SC_PHYS_PAGES).saturating_mul(value(libc::_SC_PAGESIZE))
}

/// A network with a unique name. It leaves the host manager when its last graph or run drops it.
pub struct Network {
    pub host: Arc<HostManager>,
    pub name: String,
    /// Its tensors and sizes.
    pub bundle: RuntimeBundle,
    /// The seed of the next run, if it has random operators.
    pub seed: AtomicU64,
}

impl Network {
    pub fn add(host: &Arc<HostManager>, source: Source, options: NetworkOptions) -> Result<Arc<Self>> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let name = format!("onnxifi_{}", NEXT.fetch_add(1, Ordering::Relaxed));
        host.add_network(&name, source, options)?;
        let mut bundle = RuntimeBundle::default();
        Dag { io: bundle.symbols, sizes: bundle.sizes, .. } = host.dag(&name)?;
        let network = Self { host: host.clone(), bundle, name, seed: 0.into() };
        if let Some(Symbol { name, .. }) = network.bundle.state().find(|symbol| symbol.grows()) {
            return Err(error!(
                UNSUPPORTED_SHAPE,
                "the state {name:?} grows, but a descriptor has one shape: compile without --state"
            ));
        }
        Ok(Arc::new(network))
    }

    /// What the caller gives a run, in order.
    pub fn inputs(&self) -> impl Iterator<Item = &Symbol> {
        self.bundle.inputs().iter().filter(|symbol| !is_random_state(symbol))
    }

    /// The sizes for inputs of these shapes. Only a block stream has any.
    pub fn sizes(&self, shapes: &Shapes) -> Result<Vec<i64>> {
        let shape = |symbol: &Symbol| match shapes.get(&symbol.name) {
            Some(shape) => shape.iter().map(|&extent| extent as u64).collect(),
            None => symbol.shape.clone(),
        };
        let shapes: Vec<Vec<u64>> = self.bundle.inputs().iter().map(shape).collect();
        self.bundle.sizes_for(&shapes).map_err(|cause| error!(MISMATCHING_SHAPE, "{cause}"))
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        _ = self.host.remove_network(&self.name);
    }
}
