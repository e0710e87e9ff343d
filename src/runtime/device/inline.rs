//! The device that is the caller's own thread.

use super::registry::Registry;
use super::{Callback, Deployment, DeviceManager, Job, RunId};
use crate::runtime::sync::{Mutex, lock};
use crate::runtime::{ExecutionContext, Result};

/// Runs each function at once, on the thread that asks. Its memory has no limit.
#[derive(Debug)]
pub struct InlineDevice(Mutex<Registry>);

impl Default for InlineDevice {
    fn default() -> Self {
        Self(Mutex::new(Registry::new(None)))
    }
}

impl DeviceManager for InlineDevice {
    fn add(&self, functions: Vec<Deployment>) -> Result<()> {
        lock(&self.0).add(&functions)
    }

    fn evict(&self, name: &str) -> Result<()> {
        let evicted = lock(&self.0).evict(name);
        evicted.map(drop)
    }

    fn run(&self, name: &str, context: ExecutionContext, done: Callback) -> RunId {
        let id = RunId::fresh();
        let function = lock(&self.0).get(name);
        Job { id, function, context, done }.perform();
        id
    }

    fn stop(&self) {
        lock(&self.0).is_stopped = true;
    }

    fn maximum_memory(&self) -> u64 {
        u64::MAX
    }

    fn available_memory(&self) -> u64 {
        u64::MAX
    }
}
