//! Tests of the loader through its public API.

#![cfg(feature = "std")]

mod fixture;
mod format;
mod pool;
#[cfg(all(unix, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod run;
mod sizes;
mod state;
