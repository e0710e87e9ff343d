//! Which triples castnet can compile for.

use target_lexicon::{
    Architecture, BinaryFormat, Endianness, Environment, OperatingSystem, Riscv64Architecture, Triple, Vendor,
};

use super::TargetError;
use super::machine::Isa;

pub(super) fn parse(text: Option<&str>) -> Result<(Triple, Isa), TargetError> {
    let triple = text.map_or(Some(Triple::host()), |text| text.parse().ok());
    let supported = triple.filter(|triple| {
        triple.pointer_width().is_ok_and(|width| width.bits() == 64) && triple.endianness() == Ok(Endianness::Little)
            // The first has no floating-point unit, and the second has conventions of its own.
            && triple.architecture != Architecture::Riscv64(Riscv64Architecture::Riscv64imac)
            && triple.operating_system != OperatingSystem::Uefi
            && has_known_system(triple, text.unwrap_or_default())
    });
    match supported.map(|triple| (triple.architecture, triple)) {
        Some((Architecture::X86_64, triple)) => Ok((triple, Isa::X86_64)),
        Some((Architecture::Aarch64(_), triple)) => Ok((triple, Isa::Aarch64)),
        Some((Architecture::Riscv64(_), triple)) => Ok((triple, Isa::Riscv64)),
        _ => Err(TargetError(format!(
            "cannot compile for {}: castnet supports the 64-bit triples of x86_64, aarch64 and riscv64gc, such as \
             aarch64-unknown-linux-gnu",
            text.unwrap_or("this machine")
        ))),
    }
}

/// Whether the triple says which calling convention and object format to use, and castnet has them.
fn has_known_system(triple: &Triple, text: &str) -> bool {
    let is_riscv = matches!(triple.architecture, Architecture::Riscv64(_));
    match (triple.operating_system, triple.binary_format) {
        (OperatingSystem::Aix | OperatingSystem::Zos, _) => false,
        (OperatingSystem::Windows | OperatingSystem::Cygwin, _) if is_riscv => false,
        // Without a system the result is that of bare metal, which `x86_64-apple` does not mean. Nor does
        // `x86_64-mingw32`, where a system that the parser does not know has been taken for a vendor.
        (OperatingSystem::Unknown, BinaryFormat::Elf) if !text.ends_with("-elf") => {
            !matches!(triple.vendor, Vendor::Apple | Vendor::Uwp | Vendor::Custom(_))
                && triple.environment != Environment::Msvc
        }
        (_, BinaryFormat::Elf | BinaryFormat::Unknown) => true,
        (_, BinaryFormat::Coff | BinaryFormat::Macho) => !is_riscv,
        _ => false,
    }
}

/// What code can expect of the software around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum System {
    /// No operating system, and so perhaps no writable globals.
    Bare,
    Linux,
    /// Linux, but often a kernel of many years ago.
    Android,
    MacOs,
    Windows,
    Other,
}

impl System {
    pub(super) fn of(triple: &Triple) -> Self {
        match triple.operating_system {
            OperatingSystem::None_ | OperatingSystem::Unknown => Self::Bare,
            OperatingSystem::Linux if triple.environment == Environment::Android => Self::Android,
            OperatingSystem::Linux => Self::Linux,
            OperatingSystem::Darwin(_) | OperatingSystem::MacOSX(_) => Self::MacOs,
            OperatingSystem::Windows | OperatingSystem::Cygwin => Self::Windows,
            _ => Self::Other,
        }
    }
}
