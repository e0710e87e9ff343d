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

#[cfg(test)]
mod tests {
    use super::*;

    /// A scheduler with the networks `a` and `b`, whose requests are numbers.
    fn scheduler(limits: Limits) -> Scheduler<&'static str, usize> {
        let mut scheduler = Scheduler::new(limits);
        for name in ["a", "b"] {
            scheduler.reserve(name).unwrap();
            scheduler.publish(name, &name).unwrap();
        }
        scheduler
    }

    const ONE_AT_A_TIME: Limits = Limits { active: NonZeroUsize::MIN, waiting: 100 };

    #[test]
    fn by_default_48_are_active_and_100_wait_and_one_more_is_refused() {
        let mut scheduler = scheduler(Limits::default());
        assert!((0..48).all(|n| matches!(scheduler.submit("a", 0, n), Admission::Start("a", m) if m == n)));
        assert!((48..148).all(|n| matches!(scheduler.submit("a", 1, n), Admission::Queued)));
        assert!(matches!(scheduler.submit("b", 0, 148), Admission::Refused(RuntimeError::QueueFull(100), 148)));
        assert_eq!(scheduler.withdraw("b").unwrap(), "b");
        assert_eq!(scheduler.finish("a"), Some(("a", 48)));
        assert_eq!((scheduler.active(), scheduler.waiting()), (48, 99));
        assert!(matches!(scheduler.submit("a", 0, 149), Admission::Queued));
    }

    #[test]
    fn the_lowest_priority_goes_first_and_ties_in_order_of_arrival() {
        let mut scheduler = scheduler(ONE_AT_A_TIME);
        for (request, priority) in [9, 2, u64::MAX, 0, 2, 0].into_iter().enumerate() {
            scheduler.submit("a", priority, request);
        }
        let order: Vec<usize> = std::iter::from_fn(|| Some(scheduler.finish("a")?.1)).collect();
        assert_eq!(order, [3, 5, 1, 4, 2]);
        assert_eq!((scheduler.active(), scheduler.waiting()), (0, 0));
    }

    #[test]
    fn a_network_is_busy_while_a_request_waits_or_runs() {
        let mut scheduler = scheduler(ONE_AT_A_TIME);
        scheduler.submit("a", 0, 0);
        scheduler.submit("b", 0, 1);
        for name in ["a", "b"] {
            assert!(matches!(scheduler.withdraw(name), Err(RuntimeError::Busy(_))));
            assert!(matches!(scheduler.withdraw("b"), Err(RuntimeError::Busy(_))));
            scheduler.finish(name);
            assert_eq!(scheduler.withdraw(name).unwrap(), name);
        }
    }

    #[test]
    fn a_name_is_taken_but_cannot_run_while_it_is_added_or_removed() {
        let mut scheduler = scheduler(ONE_AT_A_TIME);
        scheduler.withdraw("a").unwrap();
        scheduler.reserve("c").unwrap();
        for name in ["a", "c"] {
            assert!(matches!(scheduler.reserve(name), Err(RuntimeError::AlreadyExists(_))));
            assert!(matches!(scheduler.withdraw(name), Err(RuntimeError::NotFound(_))));
            assert!(matches!(scheduler.submit(name, 0, 0), Admission::Refused(RuntimeError::NotFound(_), 0)));
            scheduler.release(name);
            scheduler.reserve(name).unwrap();
        }
        assert!(scheduler.network_names().eq(["b"]));
    }

    #[test]
    fn closing_refuses_new_work_and_keeps_the_rest() {
        let mut scheduler = scheduler(ONE_AT_A_TIME);
        scheduler.submit("a", 0, 0);
        scheduler.submit("b", 0, 1);
        scheduler.reserve("c").unwrap();
        scheduler.close();
        assert!(matches!(scheduler.submit("a", 0, 2), Admission::Refused(RuntimeError::ShutDown, 2)));
        assert!(matches!(scheduler.reserve("d"), Err(RuntimeError::ShutDown)));
        assert!(matches!(scheduler.publish("c", &"c"), Err(RuntimeError::ShutDown)));
        assert_eq!([scheduler.finish("a"), scheduler.finish("b")], [Some(("b", 1)), None]);
    }
}
