//! The runtime, through its public API.

pub mod allocations;
mod contexts;
mod devices;
mod engine;
mod fixtures;
mod functions;
mod host;
mod mocks;
mod partitioning;
mod sizes;
mod state;
mod tracing;
