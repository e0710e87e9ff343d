//! The processor that this program runs on: what it has, and whether it can run some code.
//!
//! Each architecture has a file with all its answers: its `ARCHITECTURE`, its `features`, and the `flush` that makes
//! instruction fetch see code that was written as data. One that has no file loads nothing.

#[cfg_attr(all(target_arch = "x86_64", target_pointer_width = "64"), path = "x86_64.rs")]
#[cfg_attr(all(target_arch = "aarch64", target_pointer_width = "64", target_endian = "little"), path = "aarch64.rs")]
#[cfg_attr(any(target_arch = "riscv64", target_arch = "riscv32"), path = "riscv.rs")]
#[cfg_attr(all(cortex_m, target_endian = "little"), path = "cortex_m.rs")]
#[cfg_attr(all(armv7_linux, target_endian = "little"), path = "armv7.rs")]
mod this;

pub(crate) use this::flush;
use this::{ARCHITECTURE, features};

use crate::{Convention, Features, Processor, StreamError};

impl Processor {
    /// This processor, or `None` if castnet generates no code for its architecture.
    pub fn host() -> Option<Self> {
        let windows = cfg!(any(windows, target_os = "uefi", target_os = "cygwin"));
        let convention = if windows { Convention::Windows } else { Convention::Standard };
        Some(Self { architecture: ARCHITECTURE?, convention, features: features() })
    }

    /// Checks that code with these needs can run on this processor.
    pub fn check_host(self) -> Result<(), StreamError> {
        self.host_features().map(drop)
    }

    /// The same, and gives all the extensions that this processor has.
    pub(crate) fn host_features(self) -> Result<Features, StreamError> {
        let host = match Self::host() {
            Some(host) if host.architecture == self.architecture => host,
            host => {
                let host = host.map(|host| host.architecture);
                return Err(StreamError::WrongArchitecture { needed: self.architecture, host });
            }
        };
        if host.convention != self.convention {
            return Err(StreamError::WrongConvention { needed: self.convention, host: host.convention });
        }
        match self.features.without(host.features) {
            Features::NONE => Ok(host.features),
            missing => Err(StreamError::MissingFeatures(missing)),
        }
    }
}
