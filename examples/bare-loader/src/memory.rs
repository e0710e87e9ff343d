//! The functions that Rust's Linux targets expect from libc. Its `-none` targets bring their own.
//!
//! The accesses are volatile so that the compiler does not turn each loop into a call of the function itself.

#![cfg(target_os = "linux")]

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    for i in 0..length {
        // SAFETY: the caller gives two ranges of this length.
        unsafe { to.add(i).write_volatile(from.add(i).read_volatile()) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, length: usize) -> *mut u8 {
    for i in 0..length {
        // SAFETY: the caller gives a range of this length.
        unsafe { to.add(i).write_volatile(byte as u8) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, length: usize) -> i32 {
    // SAFETY: the caller gives two ranges of this length.
    (0..length).any(|i| unsafe { left.add(i).read_volatile() != right.add(i).read_volatile() }).into()
}
