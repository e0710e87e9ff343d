//! The runtime, through its public API.

mod allocations;
mod contexts;
mod devices;
mod engine;
mod fixtures;
mod functions;
mod host;
mod mocks;
mod partitioning;
mod sizes;
mod tracing;
