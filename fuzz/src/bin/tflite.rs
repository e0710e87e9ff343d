//! The TFLite importer, and the compiler behind it.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| if bytes.get(4..8) == Some(b"TFL3") {
    castnet_fuzz::model(bytes)
});
