//! The host manager that every backend shares, and the networks on it.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, available_parallelism};

use castnet::runtime::{CpuBackend, CpuDevice, HostManager, Limits, NetworkOptions, RuntimeError, Source};
use castnet::stub::{Category, Symbol, ThreadPool};
use castnet::{CompileOptions, Target};

use crate::error::{Result, error};
use crate::lock;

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
    pub io: Vec<Symbol>,
}

impl Network {
    pub fn add(host: &Arc<HostManager>, source: Source, options: NetworkOptions) -> Result<Arc<Self>> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let name = format!("onnxifi_{}", NEXT.fetch_add(1, Ordering::Relaxed));
        host.add_network(&name, source, options)?;
        Ok(Arc::new(Self { host: host.clone(), io: host.dag(&name)?.io, name }))
    }

    /// What a run reads, in order.
    pub fn inputs(&self) -> impl Iterator<Item = &Symbol> {
        self.io.iter().filter(|symbol| symbol.category != Category::Output)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        _ = self.host.remove_network(&self.name);
    }
}
