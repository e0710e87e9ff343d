//! The calls about events.

use std::sync::Arc;

use super::{BACKENDS, EVENTS, Out, create};
use crate::error::{Status, boundary};
use crate::event::{Event, Signaller};
use crate::handle::Handle;
use crate::pointer::required;

/// An `onnxEventState`.
#[repr(i32)]
enum State {
    Invalid = 0,
    Nonsignalled = 0x16BD,
    Signalled = 0x3395,
}

#[unsafe(export_name = "onnxInitEvent")]
extern "C" fn init(backend: Handle, event: Out<Handle>) -> Status {
    boundary(|| create(&EVENTS, event, || BACKENDS.get(backend).map(|_| Arc::new(Event::new(Signaller::Caller)))))
}

#[unsafe(export_name = "onnxSignalEvent")]
extern "C" fn signal(event: Handle) -> Status {
    boundary(|| EVENTS.get(event)?.signal(Ok(())))
}

#[unsafe(export_name = "onnxGetEventState")]
extern "C" fn state(event: Handle, state: Out<State>) -> Status {
    boundary(|| {
        let state = required(state, "state")?.write(State::Invalid);
        *state = if EVENTS.get(event)?.is_signalled() { State::Signalled } else { State::Nonsignalled };
        Ok(())
    })
}

#[unsafe(export_name = "onnxWaitEvent")]
extern "C" fn wait(event: Handle) -> Status {
    boundary(|| EVENTS.get(event)?.wait())
}

#[unsafe(export_name = "onnxReleaseEvent")]
extern "C" fn release(event: Handle) -> Status {
    boundary(|| EVENTS.remove(event).map(|event| event.release()))
}
