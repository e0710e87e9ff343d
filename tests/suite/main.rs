//! The integration tests. They share one binary, because each binary links Cranelift.

mod differential;
mod optimizer;
mod planner;
mod support;
