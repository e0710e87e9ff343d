//! The host manager: the lock and the threads around the [`Scheduler`].

mod devices;
mod flow;
#[cfg(test)]
mod interleavings;
mod nesting;
mod network;
mod scheduler;
mod ticket;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use devices::Device;
use network::Network;
pub(super) use network::only;
pub use network::{Dag, DagPart, NetworkOptions, Source, TrustedStream};
pub use scheduler::Limits;
use scheduler::{Admission, Scheduler};
pub use ticket::Ticket;

use super::sync::{Condvar, Mutex, lock, wait_until};
use super::{Backend, Callback, Completion, DeviceId, DeviceManager, EventKind, ExecutionContext};
use super::{Result, RunId, RuntimeError, TraceLevel};

/// Keeps named networks on devices, and runs requests for them. Every method may be called from any thread.
///
/// Callbacks run on a device's thread or on the caller's, with no lock held. One may make further requests, but must
/// not wait for them. One that panics harms no other request. Dropping the host manager shuts it down.
pub struct HostManager(Arc<Shared>);

struct Shared {
    backend: Arc<dyn Backend>,
    devices: Vec<Arc<Device>>,
    state: Mutex<State>,
    idle: Condvar,
}

struct State {
    scheduler: Scheduler<Arc<Network>, Request>,
    /// The accepted requests whose callbacks have not returned.
    unfinished: usize,
    counters: Counters,
}

struct Request {
    id: RunId,
    arrival: Instant,
    context: ExecutionContext,
    done: Callback,
}

/// What a host manager has done, and is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The requests that succeeded.
    pub done: u64,
    /// The requests that were accepted, and failed.
    pub failed: u64,
    /// The requests that were not accepted: for a full queue, an unknown network, or after a shutdown.
    pub refused: u64,
    /// The requests that are on devices now.
    pub active: usize,
    /// The requests that are waiting now.
    pub queue_depth: usize,
    /// The time from arrival to completion, summed over the requests that are done or failed.
    pub total_latency: Duration,
    /// The longest such time.
    pub max_latency: Duration,
    /// The memory of each device.
    pub device_memory: Vec<DeviceMemory>,
}

/// The bytes that a device has for functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceMemory {
    /// All of them.
    pub maximum: u64,
    /// Those that no function has taken.
    pub available: u64,
}

impl HostManager {
    /// A host manager that compiles with `backend`. A device's position in `devices` is its [`DeviceId`].
    pub fn new(backend: Arc<dyn Backend>, devices: Vec<Arc<dyn DeviceManager>>, limits: Limits) -> Self {
        let devices = (0..).map(DeviceId).zip(devices).map(|(id, manager)| Device::new(id, manager)).collect();
        let state = State { scheduler: Scheduler::new(limits), unfinished: 0, counters: Counters::default() };
        Self(Arc::new(Shared { backend, devices, state: Mutex::new(state), idle: Condvar::new() }))
    }

    /// The backend that it compiles with.
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.0.backend
    }

    /// Compiles a network and places it on devices, while others go on running. A failure leaves nothing behind.
    pub fn add_network(&self, name: &str, source: Source, options: NetworkOptions) -> Result<()> {
        let Shared { backend, devices, state, .. } = &*self.0;
        lock(state).scheduler.reserve(name)?;
        let add = || {
            let network = Arc::new(Network::new(name, source, options, &**backend, devices)?);
            lock(state).scheduler.publish(name, &network)
        };
        let outcome = catch_unwind(AssertUnwindSafe(add)).unwrap_or_else(|panic| Err(RuntimeError::panicked(panic)));
        outcome.inspect_err(|_| lock(state).scheduler.release(name))
    }

    /// Evicts a network from its devices, unless it has requests.
    pub fn remove_network(&self, name: &str) -> Result<()> {
        let network = lock(&self.0.state).scheduler.withdraw(name)?;
        let outcome = network.evict();
        lock(&self.0.state).scheduler.release(name);
        outcome
    }

    /// The names of the networks, sorted.
    pub fn networks(&self) -> Vec<String> {
        let mut names: Vec<String> = lock(&self.0.state).scheduler.network_names().cloned().collect();
        names.sort_unstable();
        names
    }

    /// A network's tensors and parts, and where they are.
    pub fn dag(&self, name: &str) -> Result<Dag> {
        let network = lock(&self.0.state).scheduler.network(name)?.clone();
        Ok(network.dag())
    }

    /// Asks for a run, and calls `done` exactly once: at once if the request is refused.
    ///
    /// Of the requests that wait, the one with the lowest `priority` starts first, and ties go in order of arrival.
    pub fn run_then(
        &self,
        name: &str,
        context: ExecutionContext,
        priority: u64,
        done: impl FnOnce(Completion) + Send + 'static,
    ) -> RunId {
        let id = RunId::fresh();
        context.event(TraceLevel::REQUEST, EventKind::AsyncBegin(id.0), name, &[("priority", &priority)]);
        context.event(TraceLevel::RUNTIME, EventKind::AsyncBegin(id.0), WAITING, &[]);
        let request = Request { id, arrival: Instant::now(), context, done: Box::new(done) };
        let mut state = lock(&self.0.state);
        let admission = state.scheduler.submit(name, priority, request);
        match admission {
            Admission::Refused(..) => state.counters.refused += 1,
            Admission::Start(..) | Admission::Queued => state.unfinished += 1,
        }
        drop(state);
        match admission {
            Admission::Start(network, request) => self.0.clone().start(network, request),
            Admission::Queued => {}
            Admission::Refused(error, Request { context, done, .. }) => {
                context.event(TraceLevel::RUNTIME, EventKind::AsyncEnd(id.0), WAITING, &[]);
                context.event(TraceLevel::REQUEST, EventKind::AsyncEnd(id.0), name, &[]);
                nesting::nest(move || call(done, Completion { id, result: Err(error), context }));
            }
        }
        id
    }

    /// Like [`HostManager::run_then`], with a ticket to wait on or await in place of the callback.
    pub fn run(&self, name: &str, context: ExecutionContext, priority: u64) -> Ticket {
        Ticket::new(|done| self.run_then(name, context, priority, done))
    }

    /// The counters, as they are now.
    pub fn counters(&self) -> Counters {
        let managers = self.0.devices.iter().map(|device| &device.manager);
        let device_memory = managers
            .map(|device| DeviceMemory { maximum: device.maximum_memory(), available: device.available_memory() })
            .collect();
        let State { scheduler, counters, .. } = &*lock(&self.0.state);
        Counters { active: scheduler.active(), queue_depth: scheduler.waiting(), device_memory, ..counters.clone() }
    }

    /// Refuses new work, waits until every request has completed and its callback has returned, and stops the devices.
    ///
    /// A callback cannot wait for itself. Called from one, this only refuses new work, and the rest still completes.
    pub fn shutdown(&self) {
        lock(&self.0.state).scheduler.close();
        if !nesting::is_nested() {
            drop(wait_until(&self.0.state, &self.0.idle, |state| state.unfinished == 0));
            self.0.devices.iter().for_each(|device| device.manager.stop());
        }
    }
}

/// The trace event for a request's time in the queue.
const WAITING: &str = "waiting";

impl Shared {
    fn start(self: Arc<Self>, network: Arc<Network>, Request { id, arrival, context, done }: Request) {
        context.event(TraceLevel::RUNTIME, EventKind::AsyncEnd(id.0), WAITING, &[]);
        flow::run(&network.clone(), context, move |result, context| {
            nesting::nest(move || self.complete(&network, result, Request { id, arrival, context, done }));
        });
    }

    /// The request stops counting before its callback runs, so that the callback can remove the network.
    fn complete(self: Arc<Self>, network: &Network, result: Result<()>, request: Request) {
        let Request { id, arrival, context, done } = request;
        context.event(TraceLevel::REQUEST, EventKind::AsyncEnd(id.0), &network.name, &[]);
        let next = {
            let State { scheduler, counters, .. } = &mut *lock(&self.state);
            let latency = arrival.elapsed();
            *if result.is_ok() { &mut counters.done } else { &mut counters.failed } += 1;
            counters.total_latency += latency;
            counters.max_latency = counters.max_latency.max(latency);
            scheduler.finish(&network.name)
        };
        call(done, Completion { id, result, context });
        if let Some((network, request)) = next {
            self.clone().start(network, request);
        }
        let mut state = lock(&self.state);
        state.unfinished -= 1;
        if state.unfinished == 0 {
            self.idle.notify_all();
        }
    }
}

fn call(done: Callback, completion: Completion) {
    _ = catch_unwind(AssertUnwindSafe(|| done(completion)));
}

impl Drop for HostManager {
    fn drop(&mut self) {
        self.shutdown();
    }
}

impl fmt::Debug for HostManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostManager").field("networks", &self.networks()).finish_non_exhaustive()
    }
}
