//! The reader of WAV files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| castnet_fuzz::wav(bytes));
