//! The answers to `onnxGetBackendInfo`.

use crate::error::{Result, error};
use crate::pointer::terminated;
use crate::{host, model, properties};

const EXTENSIONS: &str = "onnx_extension_function castnet_block_stream castnet_last_error castnet_priority \
                          castnet_sequence_length castnet_trace castnet_weight_reader";
const DEVICE_TYPE_CPU: u64 = 0x08;
const THREAD_SAFE: u64 = 0x01;
const SYMBOLIC_BATCH_SIZE: u64 = 0x02;
const SYMBOLIC_SIZE_TENSORS: u64 = 0x04;

/// The bytes of the value of an `ONNXIFI_BACKEND_*` query. Each is named beside its number.
pub fn query(info: i32) -> Result<Vec<u8>> {
    let number = |value: u64| value.to_ne_bytes().to_vec();
    let ir_versions = || (3..=model::NEWEST_IR).map(|version| version.to_string()).collect::<Vec<_>>().join(" ");
    Ok(match info {
        0 => number(1 << 32),                                                    // ONNXIFI_VERSION
        1 | 2 => terminated("castnet"),                                          // NAME, VENDOR
        3 => terminated(env!("CARGO_PKG_VERSION")),                              // VERSION
        4 => terminated(EXTENSIONS),                                             // EXTENSIONS
        5 => terminated(&host::target()?.to_string()),                           // DEVICE
        6 => number(DEVICE_TYPE_CPU),                                            // DEVICE_TYPE
        7 => terminated(&ir_versions()),                                         // ONNX_IR_VERSION
        8 => terminated("ai.onnx:29"),                                           // OPSET_VERSION
        10 => number(THREAD_SAFE | SYMBOLIC_BATCH_SIZE | SYMBOLIC_SIZE_TENSORS), // CAPABILITIES
        11 | 12 | 14 => number(0),     // INIT_PROPERTIES, MEMORY_TYPES, SYNCHRONIZATION_TYPES
        13 => number(properties::ALL), // GRAPH_INIT_PROPERTIES
        20 | 21 => number(host::memory()), // MEMORY_SIZE, MAX_GRAPH_SIZE
        22 => number(u64::MAX),        // MAX_GRAPH_COUNT
        _ => return Err(error!(UNSUPPORTED_ATTRIBUTE, "the backend has no information of type {info}")),
    })
}
