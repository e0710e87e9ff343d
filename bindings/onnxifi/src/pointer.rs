//! The caller's pointers: arrays, strings, and places for results.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use crate::error::{Result, ensure, error};

/// A pointer argument, which the standard lets be null or valid.
pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| error!(INVALID_POINTER, "{name} is null"))
}

/// # Safety
///
/// `start` is null, or points to `count` values that stay unchanged for `'a`.
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(!start.is_null(), INVALID_POINTER, "{name} is null");
    ensure!(count <= isize::MAX as usize / size_of::<T>(), INVALID_SIZE, "{name} cannot have {count} entries");
    // SAFETY: it is not null, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(start, count) })
}

/// # Safety
///
/// `start` is null, or points to a C string that stays unchanged for `'a`.
pub unsafe fn string<'a>(start: *const c_char) -> Option<&'a CStr> {
    // SAFETY: it is not null, and the caller vouches for the rest.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

/// Sets `size` to the length of `values`, and copies them if the old size says that they fit.
///
/// # Safety
///
/// `buffer` is null, or has room for `size` values.
pub unsafe fn answer<T: Copy>(values: &[T], buffer: *mut T, size: &mut usize) -> Result<()> {
    let room = if buffer.is_null() { 0 } else { *size };
    *size = values.len();
    ensure!(!buffer.is_null() && room >= values.len(), FALLBACK, "the buffer is too small");
    // SAFETY: the buffer has room, and cannot overlap the library's own values.
    unsafe { ptr::copy_nonoverlapping(values.as_ptr(), buffer, values.len()) };
    Ok(())
}

/// The bytes of a C string. A name from a model may hold a zero, which would cut it short.
pub fn terminated(text: &str) -> Vec<u8> {
    (text.replace('\0', "\\0") + "\0").into_bytes()
}
