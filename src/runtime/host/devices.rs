//! A host manager's devices: which of them gets a function, and which gets a run.

use std::cmp::Reverse;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::runtime::{Completion, Deployment, DeviceId, DeviceManager, EventKind, ExecutionContext};
use crate::runtime::{Result, RuntimeError, TraceLevel};

pub(super) struct Device {
    pub id: DeviceId,
    pub manager: Arc<dyn DeviceManager>,
    /// The runs that it has been given and has not ended.
    load: AtomicUsize,
}

impl Device {
    pub fn new(id: DeviceId, manager: Arc<dyn DeviceManager>) -> Arc<Self> {
        Arc::new(Self { id, manager, load: AtomicUsize::new(0) })
    }
}

/// The devices, with the most available memory first.
pub(super) fn by_room(devices: &[Arc<Device>]) -> Vec<Arc<Device>> {
    let mut sorted = devices.to_vec();
    sorted.sort_by_cached_key(|device| Reverse(device.manager.available_memory()));
    sorted
}

/// One function, and the devices that hold it.
pub(super) struct Copies {
    pub deployment: Deployment,
    pub devices: Vec<Arc<Device>>,
}

impl Copies {
    /// Adds a copy on the first of `candidates` that takes it, or else fails as the first of them did.
    pub fn place(&mut self, candidates: &[Arc<Device>]) -> Result<()> {
        let mut refusal = None;
        for device in candidates {
            match device.manager.add(vec![self.deployment.clone()]) {
                Ok(()) => {
                    self.devices.push(device.clone());
                    return Ok(());
                }
                Err(error) => _ = refusal.get_or_insert(error),
            }
        }
        Err(refusal.unwrap_or(RuntimeError::OutOfMemory { needed: self.deployment.memory, available: 0 }))
    }

    /// Evicts every copy, even if one of them fails. No panic gets out, because this also cleans up after one.
    pub fn evict(&self) -> Result<()> {
        let evict = |device: &Arc<Device>| {
            catch_unwind(AssertUnwindSafe(|| device.manager.evict(&self.deployment.name)))
                .map_err(RuntimeError::panicked)?
        };
        self.devices.iter().map(evict).fold(Ok(()), Result::and)
    }

    /// Runs the copy that `context` is pinned to, or else the one with the least work. `done` is called exactly once.
    pub fn run(&self, context: ExecutionContext, done: impl FnOnce(Result<()>, ExecutionContext) + Send + 'static) {
        let pinned = context.pinned_device();
        let allowed = self.devices.iter().filter(|device| pinned.is_none_or(|pinned| pinned == device.id));
        let Some(device) = allowed.min_by_key(|device| device.load.load(Relaxed)) else {
            return done(Err(RuntimeError::WrongDevice(pinned.expect("a function has a copy"))), context);
        };
        let load = device.load.fetch_add(1, Relaxed);
        context.event(TraceLevel::DEBUG, EventKind::Instant, "dispatch", &[("device", &device.id.0), ("load", &load)]);
        let mut pending = Pending { device: device.clone(), done: Some(done) };
        let callback = Box::new(move |Completion { result, context, .. }| pending.end(result, context));
        _ = catch_unwind(AssertUnwindSafe(|| device.manager.run(&self.deployment.name, context, callback)));
    }
}

/// A run that is on a device. It ends even if the device drops it.
struct Pending<F: FnOnce(Result<()>, ExecutionContext)> {
    device: Arc<Device>,
    done: Option<F>,
}

impl<F: FnOnce(Result<()>, ExecutionContext)> Pending<F> {
    fn end(&mut self, result: Result<()>, context: ExecutionContext) {
        if let Some(done) = self.done.take() {
            self.device.load.fetch_sub(1, Relaxed);
            done(result, context);
        }
    }
}

impl<F: FnOnce(Result<()>, ExecutionContext)> Drop for Pending<F> {
    fn drop(&mut self) {
        self.end(Err(RuntimeError::Lost), ExecutionContext::default());
    }
}
