//! A completion to wait for, or to await.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::runtime::sync::{Condvar, Mutex, lock, wait_until};
use crate::runtime::{Completion, RunId};

/// Stands for a request until it completes. It is also a [`Future`]. Dropping it does not cancel the request.
#[derive(Debug)]
#[must_use = "only the ticket can give the context back"]
pub struct Ticket {
    id: RunId,
    slot: Arc<Slot>,
}

#[derive(Debug, Default)]
struct Slot {
    state: Mutex<(Option<Completion>, Option<Waker>)>,
    filled: Condvar,
}

impl Ticket {
    /// A ticket for the request that `submit` makes with the given callback.
    pub(super) fn new(submit: impl FnOnce(Box<dyn FnOnce(Completion) + Send>) -> RunId) -> Self {
        let slot = Arc::<Slot>::default();
        let filled = slot.clone();
        let id = submit(Box::new(move |completion| {
            let (_, waker) = std::mem::replace(&mut *lock(&filled.state), (Some(completion), None));
            filled.filled.notify_one();
            waker.into_iter().for_each(Waker::wake);
        }));
        Self { id, slot }
    }

    /// The request's id.
    pub fn id(&self) -> RunId {
        self.id
    }

    /// Whether the request has completed, so that [`Ticket::wait`] would not block.
    pub fn is_ready(&self) -> bool {
        lock(&self.slot.state).0.is_some()
    }

    /// Blocks until the request completes.
    pub fn wait(self) -> Completion {
        let mut state = wait_until(&self.slot.state, &self.slot.filled, |state| state.0.is_some());
        state.0.take().expect("it has been filled")
    }
}

impl Future for Ticket {
    type Output = Completion;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Completion> {
        let waker = Some(context.waker().clone());
        let (completion, _) = std::mem::replace(&mut *lock(&self.slot.state), (None, waker));
        completion.map_or(Poll::Pending, Poll::Ready)
    }
}
