//! Branch protection, which an ELF object claims for its code.
//!
//! The code keeps its rules: whatever is called through a pointer begins with a landing pad, no jump is indirect, and
//! every call ends in its own return. The pads are hints, which a processor without the extensions passes over.

use cranelift_object::object::elf;
use target_lexicon::BinaryFormat;

use crate::target::{Isa, Target};

pub(super) const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
pub(super) const BTI_C: [u8; 4] = 0xd503_245f_u32.to_le_bytes();
const PACIASP: [u8; 4] = 0xd503_233f_u32.to_le_bytes();

/// The settings with which Cranelift keeps the rules by itself.
pub(super) fn cranelift_flags(target: &Target) -> &'static [&'static str] {
    match target.isa() {
        Isa::Aarch64 if target.triple().binary_format == BinaryFormat::Elf => &["use_bti", "sign_return_address"],
        Isa::Aarch64 | Isa::X86_64 | Isa::Riscv64 | Isa::Thumb | Isa::Armv7 | Isa::Riscv32 | Isa::Wasm32 | Isa::Any => {
            &[]
        }
    }
}

/// The pad that Cranelift does not write. It goes before a routine's code, whose alignment it keeps.
pub(super) fn missing_pad(isa: Isa, alignment: usize) -> Vec<u8> {
    const NOP: u8 = 0x90;
    match isa {
        Isa::X86_64 => ENDBR64.into_iter().chain(std::iter::repeat(NOP)).take(alignment).collect(),
        Isa::Aarch64 | Isa::Riscv64 | Isa::Thumb | Isa::Armv7 | Isa::Riscv32 | Isa::Wasm32 | Isa::Any => Vec::new(),
    }
}

pub(crate) fn begins_with_pad(isa: Isa, code: &[u8]) -> bool {
    match isa {
        Isa::X86_64 => code.starts_with(&ENDBR64),
        Isa::Aarch64 => code.starts_with(&BTI_C) || code.starts_with(&PACIASP),
        Isa::Riscv64 | Isa::Thumb | Isa::Armv7 | Isa::Riscv32 | Isa::Wasm32 | Isa::Any => false,
    }
}

/// The type and the value of the GNU property that makes the claim.
pub(crate) fn elf_property(isa: Isa) -> Option<(u32, u32)> {
    /// The guarded control stack, which is Arm's shadow stack.
    const GNU_PROPERTY_AARCH64_FEATURE_1_GCS: u32 = 1 << 2;
    match isa {
        Isa::X86_64 => Some((
            elf::GNU_PROPERTY_X86_FEATURE_1_AND,
            elf::GNU_PROPERTY_X86_FEATURE_1_IBT | elf::GNU_PROPERTY_X86_FEATURE_1_SHSTK,
        )),
        Isa::Aarch64 => Some((
            elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND,
            elf::GNU_PROPERTY_AARCH64_FEATURE_1_BTI
                | elf::GNU_PROPERTY_AARCH64_FEATURE_1_PAC
                | GNU_PROPERTY_AARCH64_FEATURE_1_GCS,
        )),
        Isa::Riscv64 | Isa::Thumb | Isa::Armv7 | Isa::Riscv32 | Isa::Wasm32 | Isa::Any => None,
    }
}
