//! The host manager's policy, as a state machine with no threads and no clock: which names are taken, which requests
//! run, which wait, and which are refused.
//!
//! A request waits only while the limit of active ones is reached, so every waiting request is started by some call of
//! [`Scheduler::finish`].

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;

use crate::runtime::{Result, RuntimeError};

/// How many requests a host manager takes at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Those that are on devices, running or in a device's own queue. By default 48.
    pub active: NonZeroUsize,
    /// Those that wait to become active, in order of priority. By default 100.
    pub waiting: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { active: const { NonZeroUsize::new(48).unwrap() }, waiting: 100 }
    }
}

/// Schedules requests of type `R` for networks of type `N`.
#[derive(Debug)]
pub(super) struct Scheduler<N, R> {
    limits: Limits,
    names: HashMap<String, Entry<N>>,
    /// By priority, and then by arrival.
    queue: BTreeMap<(u64, u64), (N, R)>,
    arrivals: u64,
    active: usize,
    is_closed: bool,
}

#[derive(Debug)]
enum Entry<N> {
    /// The network is being added or removed, so its name is taken but it cannot run.
    Reserved,
    Ready {
        network: N,
        requests: usize,
    },
}

/// What becomes of a new request.
#[derive(Debug)]
pub(super) enum Admission<N, R> {
    Start(N, R),
    Queued,
    Refused(RuntimeError, R),
}

impl<N: Clone, R> Scheduler<N, R> {
    pub fn new(limits: Limits) -> Self {
        Self { limits, names: HashMap::new(), queue: BTreeMap::new(), arrivals: 0, active: 0, is_closed: false }
    }

    /// Takes a name, until it is [published](Self::publish) or [released](Self::release).
    pub fn reserve(&mut self, name: &str) -> Result<()> {
        self.check_open()?;
        if self.names.contains_key(name) {
            return Err(RuntimeError::AlreadyExists(name.to_owned()));
        }
        self.names.insert(name.to_owned(), Entry::Reserved);
        Ok(())
    }

    pub fn publish(&mut self, name: &str, network: &N) -> Result<()> {
        self.check_open()?;
        self.names.insert(name.to_owned(), Entry::Ready { network: network.clone(), requests: 0 });
        Ok(())
    }

    /// Takes out a network that has no requests. Its name stays reserved.
    pub fn withdraw(&mut self, name: &str) -> Result<N> {
        let network = self.network(name)?.clone();
        if !matches!(self.names[name], Entry::Ready { requests: 0, .. }) {
            return Err(RuntimeError::Busy(name.to_owned()));
        }
        self.names.insert(name.to_owned(), Entry::Reserved);
        Ok(network)
    }

    pub fn release(&mut self, name: &str) {
        self.names.remove(name);
    }

    pub fn network(&self, name: &str) -> Result<&N> {
        match self.names.get(name) {
            Some(Entry::Ready { network, .. }) => Ok(network),
            _ => Err(RuntimeError::NotFound(name.to_owned())),
        }
    }

    pub fn network_names(&self) -> impl Iterator<Item = &String> {
        self.names.keys().filter(|name| self.network(name).is_ok())
    }

    pub fn submit(&mut self, name: &str, priority: u64, request: R) -> Admission<N, R> {
        let has_room = self.active < self.limits.active.get();
        let network = match self.check_open().and_then(|()| self.network(name)) {
            Err(error) => return Admission::Refused(error, request),
            Ok(_) if !has_room && self.queue.len() >= self.limits.waiting => {
                return Admission::Refused(RuntimeError::QueueFull(self.queue.len()), request);
            }
            Ok(network) => network.clone(),
        };
        *self.requests(name) += 1;
        if has_room {
            self.active += 1;
            return Admission::Start(network, request);
        }
        self.arrivals += 1;
        self.queue.insert((priority, self.arrivals), (network, request));
        Admission::Queued
    }

    /// Ends an active request for the named network, and gives the one that takes its place.
    pub fn finish(&mut self, name: &str) -> Option<(N, R)> {
        *self.requests(name) -= 1;
        let next = self.queue.pop_first().map(|(_, next)| next);
        self.active -= usize::from(next.is_none());
        next
    }

    /// Refuses new networks and requests from now on.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn active(&self) -> usize {
        self.active
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    fn check_open(&self) -> Result<()> {
        if self.is_closed { Err(RuntimeError::ShutDown) } else { Ok(()) }
    }

    fn requests(&mut self, name: &str) -> &mut usize {
        match self.names.get_mut(name) {
            Some(Entry::Ready { requests, .. }) => requests,
            _ => unreachable!("a network stays until its requests have ended"),
        }
    }
}
