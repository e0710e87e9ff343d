//! The functions on a device, and the memory that they take.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Deployment;
use crate::runtime::{CompiledFunction, Result, RuntimeError};

#[derive(Debug)]
pub(super) struct Registry {
    functions: HashMap<String, Deployment>,
    /// `None` if there is no limit.
    available: Option<u64>,
    pub is_stopped: bool,
}

impl Registry {
    pub fn new(limit: Option<u64>) -> Self {
        Self { functions: HashMap::new(), available: limit, is_stopped: false }
    }

    pub fn available(&self) -> u64 {
        self.available.unwrap_or(u64::MAX)
    }

    pub fn add(&mut self, functions: &[Deployment]) -> Result<()> {
        self.check_running()?;
        let mut names = HashSet::new();
        if let Some(taken) =
            functions.iter().find(|new| self.functions.contains_key(&new.name) || !names.insert(&new.name))
        {
            return Err(RuntimeError::AlreadyExists(taken.name.clone()));
        }
        if let Some(available) = self.available {
            let needed = functions.iter().fold(0u64, |total, new| total.saturating_add(new.memory));
            self.available =
                Some(available.checked_sub(needed).ok_or(RuntimeError::OutOfMemory { needed, available })?);
        }
        self.functions.extend(functions.iter().map(|new| (new.name.clone(), new.clone())));
        Ok(())
    }

    /// The function is returned, so that it can be dropped outside the device's lock.
    pub fn evict(&mut self, name: &str) -> Result<Deployment> {
        let evicted = self.functions.remove(name).ok_or_else(|| RuntimeError::NotFound(name.to_owned()))?;
        self.available = self.available.map(|available| available + evicted.memory);
        Ok(evicted)
    }

    pub fn get(&self, name: &str) -> Result<Arc<dyn CompiledFunction>> {
        self.check_running()?;
        self.functions
            .get(name)
            .map(|held| held.function.clone())
            .ok_or_else(|| RuntimeError::NotFound(name.to_owned()))
    }

    fn check_running(&self) -> Result<()> {
        if self.is_stopped { Err(RuntimeError::ShutDown) } else { Ok(()) }
    }
}
