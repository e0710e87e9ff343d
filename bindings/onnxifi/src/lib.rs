//! castnet as an ONNXIFI backend: a C library over one host manager. docs/onnxifi.md is its manual.
//!
//! `api` holds the entry points. They turn the caller's handles, descriptors and property lists into checked values,
//! and leave the work to a `graph`, which compiles a `model` into networks and starts each `run` when its `event` is
//! signalled.

mod api;
mod descriptor;
mod error;
mod event;
mod graph;
mod handle;
mod host;
mod info;
mod io;
mod model;
mod pointer;
mod properties;
mod run;
mod sequence;
mod weights;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic has been reported as a status by the call that it ended, and need not fail every later one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
