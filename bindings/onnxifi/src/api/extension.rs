//! The functions of castnet's own header, and the call that finds them.

use std::ffi::{OsStr, c_char, c_void};
use std::fs::File;
use std::io::BufWriter;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use castnet::runtime::{EventKind, TraceContext, TraceLevel};

use super::{EVENTS, GRAPHS, Out, graph};
use crate::error::{Status, boundary, error, last_text};
use crate::handle::{Handle, check_id};
use crate::pointer::{answer, required, string, terminated};

#[unsafe(export_name = "onnxGetExtensionFunctionAddress")]
unsafe extern "C" fn address(id: Handle, name: *const c_char, function: Out<*const ()>) -> Status {
    boundary(|| {
        let function = required(function, "function")?.write(std::ptr::null());
        check_id(id)?;
        // SAFETY: the standard has it be null or a string.
        let name = required(unsafe { string(name) }, "name")?;
        *function = match name.to_bytes() {
            b"onnxGetExtensionFunctionAddress" => address as _,
            // Some frameworks ask by the name of the function's type.
            b"onnxSetIOAndRunGraph" | b"onnxSetIOAndRunGraphFunction" => graph::set_io_and_run as _,
            b"castnetSetGraphPriority" => set_priority as _,
            b"castnetVisitTraceEvents" => visit_trace as _,
            b"castnetWriteTrace" => write_trace as _,
            b"castnetGetLastError" => last_error as _,
            _ => return Err(error!(UNIDENTIFIED_NAME, "there is no extension function {name:?}")),
        };
        Ok(())
    })
}

extern "C" fn set_priority(graph: Handle, priority: u64) -> Status {
    boundary(|| GRAPHS.get(graph).map(|graph| graph.set_priority(priority)))
}

/// A `castnetTraceEvent`.
#[repr(C)]
struct RawTraceEvent {
    name: *const u8,
    phase: u8,
    thread: u64,
    start: u64,
    duration: u64,
}

type Visitor = unsafe extern "C" fn(*mut c_void, &RawTraceEvent);

unsafe extern "C" fn visit_trace(event: Handle, visit: Option<Visitor>, user: *mut c_void) -> Status {
    boundary(|| {
        let event = EVENTS.get(event)?;
        let visit = required(visit, "visit")?;
        for event in event.trace.get().ok_or_else(|| error!(INVALID_STATE, "the event has no trace"))? {
            let (phase, duration) = match event.kind {
                EventKind::Complete(duration) => (b'X', duration),
                EventKind::Begin => (b'B', Duration::ZERO),
                EventKind::End => (b'E', Duration::ZERO),
                EventKind::AsyncBegin(_) => (b'b', Duration::ZERO),
                EventKind::AsyncEnd(_) => (b'e', Duration::ZERO),
                _ => (b'i', Duration::ZERO),
            };
            let [start, duration] = [event.timestamp(), duration].map(|time| time.as_nanos() as u64);
            let name = terminated(&event.name);
            // SAFETY: the header has the visitor take these, and use them only during the call.
            unsafe {
                visit(user, &RawTraceEvent { name: name.as_ptr(), phase, thread: event.thread, start, duration })
            };
        }
        Ok(())
    })
}

unsafe extern "C" fn write_trace(graph: Handle, path: *const c_char) -> Status {
    boundary(|| {
        let graph = GRAPHS.get(graph)?;
        // SAFETY: the header has it be null or a string.
        let path = OsStr::from_bytes(required(unsafe { string(path) }, "path")?.to_bytes());
        let merged = graph.runs.merged_trace()?;
        let taken = TraceContext::new(TraceLevel::ALL);
        taken.merge(merged);
        File::create(path).and_then(|file| taken.write_json(BufWriter::new(file))).map_err(|cause| {
            merged.merge(&taken);
            error!(NO_SYSTEM_RESOURCES, "cannot write {}: {cause}", path.display())
        })
    })
}

unsafe extern "C" fn last_error(text: *mut u8, size: Option<&mut usize>) -> Status {
    // SAFETY: the header has `size` give the room in `text`.
    boundary(|| unsafe { answer(&terminated(&last_text()), text, required(size, "size")?) })
}
