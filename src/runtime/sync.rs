//! The primitives that the runtime's threads share. In this crate's own tests they are shuttle's, which explores the
//! orders in which threads can run.

use std::sync::PoisonError;
use std::time::{Duration, Instant};
#[cfg(not(test))]
pub(super) use std::{
    sync::{Condvar, Mutex, MutexGuard},
    thread, thread_local,
};

#[cfg(test)]
pub(super) use shuttle::{
    sync::{Condvar, Mutex, MutexGuard},
    thread, thread_local,
};

/// Waking a sleeping thread can take longer than a small model runs, so a thread looks for this long before it sleeps.
const SPIN: Duration = Duration::from_micros(if cfg!(test) { 0 } else { 100 });

/// No user's code runs under the runtime's locks, so a panic cannot have left their data half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks `mutex` once its data `is_ready`. Whoever makes it so notifies `changed`.
pub(super) fn wait_until<'a, T>(
    mutex: &'a Mutex<T>,
    changed: &Condvar,
    is_ready: impl Fn(&T) -> bool,
) -> MutexGuard<'a, T> {
    let start = Instant::now();
    while start.elapsed() < SPIN {
        if let Some(guard) = mutex.try_lock().ok().filter(|guard| is_ready(guard)) {
            return guard;
        }
        thread::yield_now();
    }
    changed.wait_while(lock(mutex), |data| !is_ready(data)).unwrap_or_else(PoisonError::into_inner)
}
