//! A run, from its input fence to its output event, which it signals whatever happens.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use castnet::runtime::{Completion, TraceContext, TraceLevel};

use crate::error::{Error, Result, Status, catch, ensure, error, status_of_run};
use crate::event::{Event, Signaller};
use crate::io::Io;
use crate::lock;
use crate::properties::Tracing;

/// What the runs of one graph share.
pub struct Runs {
    tracing: Tracing,
    merged: TraceContext,
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    in_flight: usize,
    is_closed: bool,
}

impl Runs {
    pub fn new(tracing: Tracing) -> Self {
        Self { tracing, merged: TraceContext::new(TraceLevel::ALL), state: Mutex::default(), ended: Condvar::new() }
    }

    /// Refuses new runs, and waits for the others.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        drop(self.ended.wait_while(state, |state| state.in_flight > 0).unwrap_or_else(PoisonError::into_inner));
    }

    /// The traces of the runs that have ended.
    pub fn merged_trace(&self) -> Result<&TraceContext> {
        ensure!(self.tracing == Tracing::Merged, INVALID_STATE, "the graph does not merge its traces");
        Ok(&self.merged)
    }
}

/// Counts as a run in flight until it is dropped.
struct InFlight(Arc<Runs>);

impl Drop for InFlight {
    fn drop(&mut self) {
        lock(&self.0.state).in_flight -= 1;
        self.0.ended.notify_all();
    }
}

pub struct Run {
    io: Arc<Io>,
    priority: u64,
    pub output: Arc<Event<Run>>,
    /// Dropped last, so that a released graph's networks are gone when its release returns.
    in_flight: InFlight,
}

impl Run {
    pub fn new(runs: &Arc<Runs>, io: Arc<Io>, priority: u64) -> Result<Self> {
        let mut state = lock(&runs.state);
        ensure!(!state.is_closed, INVALID_GRAPH, "the graph has been released");
        state.in_flight += 1;
        Ok(Self { io, priority, output: Arc::new(Event::new(Signaller::Run)), in_flight: InFlight(runs.clone()) })
    }

    /// Hands it to the host manager, or else gives the reason why not and the runs that waited for it.
    fn start(self) -> Result<(), (Error, Vec<Run>)> {
        // SAFETY: the input fence is signalled, and the standard gives the buffers to a run until its event is.
        let mut context = match catch(|| unsafe { self.io.context() }) {
            Ok(context) => context,
            Err(error) => return Err((error.clone(), self.fail(&error))),
        };
        context.set_trace((self.in_flight.0.tracing != Tracing::Off).then(|| TraceContext::new(TraceLevel::ALL)));
        let host = self.io.network.host.clone();
        let name = self.io.network.name.clone();
        host.run_then(&name, context, self.priority, move |completion| self.complete(completion));
        Ok(())
    }

    fn complete(self, Completion { result, context, .. }: Completion) {
        if let Some(trace) = context.trace() {
            _ = self.output.trace.set(trace.events());
            if let Ok(merged) = self.in_flight.0.merged_trace() {
                merged.merge(trace);
            }
        }
        _ = self
            .output
            .signal(result.map_err(|cause| Error { status: status_of_run(&cause), text: cause.to_string() }));
    }

    /// Ends it without running, and returns the runs that waited for it.
    fn fail(self, cause: &Error) -> Vec<Run> {
        self.output.settle(Err(Error { status: Status::INTERNAL_ERROR, ..cause.clone() })).unwrap_or_default()
    }
}

impl Event<Run> {
    /// Starts `run` when this is signalled, which may be now.
    pub fn then(&self, run: Run) {
        if let Some((run, outcome)) = self.enlist(run) {
            proceed(vec![run], &outcome);
        }
    }

    /// Signals it, and starts the runs that waited.
    pub fn signal(&self, outcome: Result<()>) -> Result<()> {
        self.settle(outcome.clone()).map(|runs| proceed(runs, &outcome))
    }

    /// Without its handle the caller can never signal it, so whatever waits for that fails.
    pub fn release(&self) {
        if self.signaller == Signaller::Caller {
            _ = self.signal(Err(error!(INVALID_EVENT, "the event was released before it was signalled")));
        }
    }
}

/// Starts runs whose input fence is signalled. If the fence tells of a failure their inputs hold anything, so they fail
/// too.
pub fn proceed(runs: Vec<Run>, fence: &Result<()>) {
    match fence {
        Ok(()) => runs.into_iter().filter_map(|run| run.start().err()).for_each(|(cause, runs)| fail_all(runs, &cause)),
        Err(cause) => fail_all(runs, cause),
    }
}

/// A loop, because a chain of runs can be longer than a stack is deep.
fn fail_all(mut runs: Vec<Run>, cause: &Error) {
    while let Some(run) = runs.pop() {
        runs.extend(run.fail(cause));
    }
}
