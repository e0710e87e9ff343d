//! Bounds the stack. On an inline device a completion starts the next part or request, whose completion starts the next,
//! all in one call. Past a certain depth the rest is put off until that call has unwound.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use crate::runtime::sync::thread_local;

const MAX_DEPTH: usize = 8;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static POSTPONED: RefCell<VecDeque<Box<dyn FnOnce()>>> = const { RefCell::new(VecDeque::new()) };
}

/// Whether this thread is inside a [`nest`]ed job.
pub(super) fn is_nested() -> bool {
    DEPTH.with(Cell::get) > 0
}

/// Runs `job`, which must not panic, on this thread: now, or before the outermost call of this function returns.
pub(super) fn nest(job: impl FnOnce() + 'static) {
    let outer = DEPTH.with(Cell::get);
    if outer >= MAX_DEPTH {
        return POSTPONED.with(|jobs| jobs.borrow_mut().push_back(Box::new(job)));
    }
    DEPTH.with(|depth| depth.set(outer + 1));
    job();
    while outer == 0
        && let Some(job) = POSTPONED.with(|jobs| jobs.borrow_mut().pop_front())
    {
        job();
    }
    DEPTH.with(|depth| depth.set(outer));
}
