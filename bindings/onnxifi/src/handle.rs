//! Handles are numbers, never addresses, and none is given out twice. So one that is stale, foreign or of another kind
//! is simply not in the table.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result, Status, ensure};
use crate::lock;

/// To C, a `void*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    pub const NULL: Self = Self(0);
    /// The only backend's ID. The other handles count up from it, far from small numbers and from addresses.
    pub const ID: Self = Self(0xCA5 << (usize::BITS - 12));
}

pub struct Table<T> {
    kind: &'static str,
    invalid: Status,
    objects: Mutex<BTreeMap<Handle, Arc<T>>>,
}

impl<T> Table<T> {
    pub const fn new(kind: &'static str, invalid: Status) -> Self {
        Self { kind, invalid, objects: Mutex::new(BTreeMap::new()) }
    }

    pub fn insert(&self, object: Arc<T>) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(Handle::ID.0 + 1);
        let handle = Handle(NEXT.fetch_add(1, Ordering::Relaxed));
        lock(&self.objects).insert(handle, object);
        handle
    }

    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        lock(&self.objects).get(&handle).cloned().ok_or_else(|| self.unknown(handle))
    }

    pub fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        lock(&self.objects).remove(&handle).ok_or_else(|| self.unknown(handle))
    }

    fn unknown(&self, handle: Handle) -> Error {
        Error { status: self.invalid, text: format!("{:#x} is not the handle of a live {}", handle.0, self.kind) }
    }
}

/// How often the ID has been given out and not released.
static ID_HOLDERS: Mutex<u64> = Mutex::new(0);

pub fn acquire_id() {
    *lock(&ID_HOLDERS) += 1;
}

pub fn check_id(id: Handle) -> Result<()> {
    check_held(id, *lock(&ID_HOLDERS))
}

pub fn release_id(id: Handle) -> Result<()> {
    let mut holders = lock(&ID_HOLDERS);
    check_held(id, *holders).map(|()| *holders -= 1)
}

fn check_held(id: Handle, holders: u64) -> Result<()> {
    ensure!(id == Handle::ID && holders > 0, INVALID_ID, "{:#x} is not a live backend ID", id.0);
    Ok(())
}
