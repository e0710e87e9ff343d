//! Single-shot events. A run that waits for one is an entry in its list, and is started by whoever signals it.

use std::sync::{Condvar, Mutex, OnceLock, PoisonError};

use castnet::runtime::TraceEvent;

use crate::error::{Result, ensure, error};
use crate::lock;
use crate::run::{self, Run};

pub struct Event {
    signaller: Signaller,
    state: Mutex<State>,
    signalled: Condvar,
    /// That of the run which signals it, once it has ended.
    pub trace: OnceLock<Vec<TraceEvent>>,
}

#[derive(PartialEq, Eq)]
pub enum Signaller {
    Caller,
    Run,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<()>>,
    waiting: Vec<Run>,
}

impl Event {
    pub fn new(signaller: Signaller) -> Self {
        Self { signaller, state: Mutex::default(), signalled: Condvar::new(), trace: OnceLock::new() }
    }

    pub fn is_signalled(&self) -> bool {
        lock(&self.state).outcome.is_some()
    }

    /// Blocks until it is signalled, and gives the failure of its run.
    pub fn wait(&self) -> Result<()> {
        let state = self.signalled.wait_while(lock(&self.state), |state| state.outcome.is_none());
        state.unwrap_or_else(PoisonError::into_inner).outcome.clone().unwrap_or(Ok(()))
    }

    /// Starts `run` when this is signalled, which may be now.
    pub fn then(&self, run: Run) {
        let mut state = lock(&self.state);
        let Some(outcome) = state.outcome.clone() else { return state.waiting.push(run) };
        drop(state);
        run::proceed(vec![run], &outcome);
    }

    pub fn signal(&self, outcome: Result<()>) -> Result<()> {
        self.settle(outcome.clone()).map(|runs| run::proceed(runs, &outcome))
    }

    /// Signals it, but returns the runs that waited instead of starting them.
    pub fn settle(&self, outcome: Result<()>) -> Result<Vec<Run>> {
        let mut state = lock(&self.state);
        ensure!(state.outcome.is_none(), INVALID_STATE, "the event is signalled already");
        state.outcome = Some(outcome);
        self.signalled.notify_all();
        Ok(std::mem::take(&mut state.waiting))
    }

    /// Without its handle the caller can never signal it, so whatever waits for that fails.
    pub fn release(&self) {
        if self.signaller == Signaller::Caller {
            _ = self.signal(Err(error!(INVALID_EVENT, "the event was released before it was signalled")));
        }
    }
}
