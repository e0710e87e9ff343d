//! The device that is a worker thread.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::registry::Registry;
use super::{Callback, Deployment, DeviceManager, Job, RunId};
use crate::runtime::sync::{Condvar, Mutex, lock, thread, wait_until};
use crate::runtime::{ExecutionContext, Result};

/// Runs functions one at a time, in order of arrival, on a thread of its own, which also calls their callbacks. Its
/// memory limit counts their weights and workspaces. Dropping it stops it.
pub struct CpuDevice {
    shared: Arc<Shared>,
    memory: u64,
    worker_id: thread::ThreadId,
    worker: Mutex<Option<thread::JoinHandle<()>>>,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    registry: Registry,
    queue: VecDeque<Job>,
}

impl CpuDevice {
    /// Starts a device that has `memory` bytes for functions.
    pub fn new(memory: u64) -> Result<Self> {
        let state = State { registry: Registry::new(Some(memory)), queue: VecDeque::new() };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let for_worker = shared.clone();
        let worker = thread::Builder::new().name("castnet device".to_owned()).spawn(move || {
            while let Some(job) = for_worker.next_job() {
                job.perform();
            }
        })?;
        Ok(Self { shared, memory, worker_id: worker.thread().id(), worker: Mutex::new(Some(worker)) })
    }
}

impl Shared {
    /// Waits for a job. There is none once the device has stopped and its queue is empty.
    fn next_job(&self) -> Option<Job> {
        wait_until(&self.state, &self.changed, |state| state.registry.is_stopped || !state.queue.is_empty())
            .queue
            .pop_front()
    }
}

impl DeviceManager for CpuDevice {
    fn add(&self, functions: Vec<Deployment>) -> Result<()> {
        lock(&self.shared.state).registry.add(&functions)
    }

    fn evict(&self, name: &str) -> Result<()> {
        let evicted = lock(&self.shared.state).registry.evict(name);
        evicted.map(drop)
    }

    fn run(&self, name: &str, context: ExecutionContext, done: Callback) -> RunId {
        let id = RunId::fresh();
        let mut state = lock(&self.shared.state);
        let job = Job { id, function: state.registry.get(name), context, done };
        if job.function.is_ok() {
            state.queue.push_back(job);
            drop(state);
            self.shared.changed.notify_one();
        } else {
            drop(state);
            job.perform();
        }
        id
    }

    /// Called from one of the device's own callbacks, it returns without waiting.
    fn stop(&self) {
        lock(&self.shared.state).registry.is_stopped = true;
        self.shared.changed.notify_one();
        if thread::current().id() != self.worker_id {
            // The lock is held meanwhile, so that a second caller waits too.
            let mut worker = lock(&self.worker);
            _ = worker.take().map(thread::JoinHandle::join);
        }
    }

    fn maximum_memory(&self) -> u64 {
        self.memory
    }

    fn available_memory(&self) -> u64 {
        lock(&self.shared.state).registry.available()
    }
}

impl Drop for CpuDevice {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for CpuDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuDevice").field("memory", &self.memory).finish_non_exhaustive()
    }
}
