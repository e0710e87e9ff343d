//! The stream loader.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| castnet_fuzz::stream(bytes));
