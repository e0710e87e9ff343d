//! The integration tests. They share one binary, because each binary links Cranelift.

mod attention;
mod blocking;
mod boards;
#[cfg(feature = "cli")]
mod build_systems;
mod bytes;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod cli_cut;
#[cfg(feature = "cli")]
mod cli_files;
#[cfg(feature = "cli")]
mod cli_images;
#[cfg(feature = "cli")]
mod cli_inputs;
#[cfg(feature = "cli")]
mod cli_quantize;
#[cfg(feature = "cli")]
mod cli_sizes;
#[cfg(feature = "cli")]
mod cli_sounds;
#[cfg(feature = "cli")]
mod cli_state;
#[cfg(feature = "cli")]
mod cli_train;
mod compatibility;
mod composites;
mod cross;
mod crossed;
mod differential;
#[cfg(feature = "cli")]
mod examples;
mod golden;
mod half_precision;
mod levels;
mod long_sums;
mod masks;
mod math;
mod narrow_weights;
mod neon;
mod networks;
mod object;
mod open_rows;
mod optimizer;
mod outliers;
mod planner;
mod precision;
mod prefetch;
mod printed;
mod problems;
mod pytorch;
mod quantizer;
mod ram;
mod runtime;
mod sessions;
#[cfg(feature = "cli")]
mod shared;
mod sorting;
mod stored_types;
mod stress;
mod support;
mod targets;
mod tensor_files;
mod training;
mod transpositions;
mod updates;
mod windows;
mod winograd;
mod work_items;
