//! Which triples castnet can compile for.

use castnet_runtime_stub::Level;
use target_lexicon::{
    Architecture, ArmArchitecture, BinaryFormat, Endianness, Environment, OperatingSystem, Riscv32Architecture,
    Riscv64Architecture, Triple, Vendor,
};

use super::TargetError;
use super::machine::Isa;

pub(super) fn parse(text: Option<&str>) -> Result<(Triple, Isa), TargetError> {
    let triple = text.map_or(Some(Triple::host()), |text| text.parse().ok());
    let with_isa = |triple: Triple| {
        let isa = wide_isa(&triple, text.unwrap_or_default()).or_else(|| narrow_isa(&triple))?;
        Some((triple, isa))
    };
    triple.and_then(with_isa).ok_or_else(|| {
        TargetError(format!(
            "cannot compile for {}: castnet supports the 64-bit triples of x86_64, aarch64 and riscv64gc, such as \
             aarch64-unknown-linux-gnu, and thumbv6m-none-eabi, thumbv7m-none-eabi, thumbv7em-none-eabi[hf], \
             thumbv8m.base-none-eabi, thumbv8m.main-none-eabi[hf], riscv32im[a]c-unknown-none-elf, \
             armv7-unknown-linux-gnueabihf and wasm32-unknown-unknown. For any other, `-o OUT.c` without a target \
             gives portable C",
            text.unwrap_or("this machine")
        ))
    })
}

fn wide_isa(triple: &Triple, text: &str) -> Option<Isa> {
    let is_supported = triple.pointer_width().is_ok_and(|width| width.bits() == 64)
        && triple.endianness() == Ok(Endianness::Little)
        // The first has no floating-point unit, and the second has conventions of its own.
        && triple.architecture != Architecture::Riscv64(Riscv64Architecture::Riscv64imac)
        && triple.operating_system != OperatingSystem::Uefi
        && has_known_system(triple, text);
    match triple.architecture {
        _ if !is_supported => None,
        Architecture::X86_64 => Some(Isa::X86_64),
        Architecture::Aarch64(_) => Some(Isa::Aarch64),
        Architecture::Riscv64(_) => Some(Isa::Riscv64),
        _ => None,
    }
}

fn narrow_isa(triple: &Triple) -> Option<Isa> {
    use ArmArchitecture::*;
    use Environment::{Eabi, Eabihf, Gnueabihf, Musleabihf};
    use OperatingSystem::{Espidf, Linux, None_, Unknown};
    use Riscv32Architecture::{Riscv32imac, Riscv32imc};
    match (triple.architecture, triple.operating_system, triple.environment) {
        (Architecture::Arm(Thumbv6m | Thumbv7m | Thumbv8mBase), None_, Eabi)
        | (Architecture::Arm(Thumbv7em | Thumbv8mMain), None_, Eabi | Eabihf) => Some(Isa::Thumb),
        (Architecture::Arm(Armv7 | Thumbv7neon), Linux, Gnueabihf | Musleabihf) => Some(Isa::Armv7),
        (Architecture::Riscv32(Riscv32imc | Riscv32imac), None_ | Unknown | Espidf, _) => Some(Isa::Riscv32),
        (Architecture::Wasm32, Unknown, _) => Some(Isa::Wasm32),
        _ => None,
    }
}

/// The level that a triple for a Cortex-M promises.
pub(super) fn promised_level(triple: &Triple) -> Option<Level> {
    match triple.architecture {
        Architecture::Arm(ArmArchitecture::Thumbv7m | ArmArchitecture::Thumbv8mMain) => Some(Level::ARMV7_M),
        Architecture::Arm(ArmArchitecture::Thumbv7em) => Some(Level::ARMV7E_M),
        _ => None,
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
            _ if triple.architecture == Architecture::Wasm32 => Self::Other,
            OperatingSystem::None_ | OperatingSystem::Unknown | OperatingSystem::Espidf => Self::Bare,
            OperatingSystem::Linux if triple.environment == Environment::Android => Self::Android,
            OperatingSystem::Linux => Self::Linux,
            OperatingSystem::Darwin(_) | OperatingSystem::MacOSX(_) => Self::MacOs,
            OperatingSystem::Windows | OperatingSystem::Cygwin => Self::Windows,
            _ => Self::Other,
        }
    }
}
