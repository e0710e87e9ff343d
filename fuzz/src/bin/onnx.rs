//! The ONNX importer, and the compiler behind it.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| castnet_fuzz::model(bytes));
