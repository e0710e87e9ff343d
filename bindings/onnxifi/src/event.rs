//! Single-shot events. What waits for one, a `W`, is an entry in its list, and is handed to whoever signals it.

use std::sync::{Condvar, Mutex, OnceLock, PoisonError};

use castnet::runtime::TraceEvent;

use crate::error::{Result, ensure};
use crate::lock;

pub struct Event<W> {
    pub signaller: Signaller,
    state: Mutex<State<W>>,
    signalled: Condvar,
    /// That of the run which signals it, once it has ended.
    pub trace: OnceLock<Vec<TraceEvent>>,
}

#[derive(PartialEq, Eq)]
pub enum Signaller {
    Caller,
    Run,
}

struct State<W> {
    outcome: Option<Result<()>>,
    waiting: Vec<W>,
}

impl<W> Event<W> {
    pub fn new(signaller: Signaller) -> Self {
        let state = Mutex::new(State { outcome: None, waiting: Vec::new() });
        Self { signaller, state, signalled: Condvar::new(), trace: OnceLock::new() }
    }

    pub fn is_signalled(&self) -> bool {
        lock(&self.state).outcome.is_some()
    }

    /// Blocks until it is signalled, and gives the failure of its run.
    pub fn wait(&self) -> Result<()> {
        let state = self.signalled.wait_while(lock(&self.state), |state| state.outcome.is_none());
        state.unwrap_or_else(PoisonError::into_inner).outcome.clone().unwrap_or(Ok(()))
    }

    /// Adds `waiter` to the list. If the event is signalled already, it is given back with the outcome.
    pub fn enlist(&self, waiter: W) -> Option<(W, Result<()>)> {
        let mut state = lock(&self.state);
        if let Some(outcome) = &state.outcome {
            return Some((waiter, outcome.clone()));
        }
        state.waiting.push(waiter);
        None
    }

    /// Signals it, and returns what waited.
    pub fn settle(&self, outcome: Result<()>) -> Result<Vec<W>> {
        let mut state = lock(&self.state);
        ensure!(state.outcome.is_none(), INVALID_STATE, "the event is signalled already");
        state.outcome = Some(outcome);
        self.signalled.notify_all();
        Ok(std::mem::take(&mut state.waiting))
    }
}
