//! The entry points. Each is as its C header says, which also gives what an unsafe one needs of its caller.
//! A pointer to one value is an `Option` of a reference, and only those to the buffers of inputs and outputs are kept.

mod backend;
mod event;
mod extension;
mod graph;

use std::mem::MaybeUninit;
use std::sync::Arc;

use castnet::runtime::HostManager;

use crate::error::{Result, Status, ensure};
use crate::event::Event;
use crate::graph::Graph;
use crate::handle::{Handle, Table};
use crate::pointer::{array, required};
use crate::run::Run;

static BACKENDS: Table<HostManager> = Table::new("backend", Status::INVALID_BACKEND);
static GRAPHS: Table<Graph> = Table::new("graph", Status::INVALID_GRAPH);
static EVENTS: Table<Event<Run>> = Table::new("event", Status::INVALID_EVENT);

/// Where the caller wants a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Stores the handle of a new object, or null if it cannot be made.
fn create<T>(table: &Table<T>, out: Out<Handle>, make: impl FnOnce() -> Result<Arc<T>>) -> Result<()> {
    let out = required(out, "the place for the handle")?.write(Handle::NULL);
    *out = table.insert(make()?);
    Ok(())
}

/// # Safety
///
/// `start` is null, or points to `size` bytes that stay unchanged for `'a`.
unsafe fn model_bytes<'a>(start: *const u8, size: usize) -> Result<&'a [u8]> {
    ensure!(!start.is_null(), INVALID_POINTER, "the model is null");
    ensure!(size > 0, INVALID_SIZE, "the model's size is 0");
    // SAFETY: the caller's promise is the same.
    unsafe { array(start, size, "the model") }
}
