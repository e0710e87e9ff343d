//! The shared library: which targets have one, and what it holds. No linker runs, since the only references to resolve
//! are the selector's.

use std::borrow::Cow;
use std::io::Write;
use std::ops::Range;

use castnet_runtime_stub::Image;
use cranelift_object::object::elf;
use target_lexicon::BinaryFormat;

use super::elf::{Constant, Library, Machine};
use super::object::failure;
use super::text::Text;
use super::{EmitError, Weights, description};
use crate::target::{Isa, System, Target};

/// Writes a library with the symbols of the [`object`](super::object()) that has the same image, name and weights, and
/// with a [description] of them.
pub(crate) fn shared_library(
    image: &Image,
    labels: &[(String, Range<usize>)],
    target: &Target,
    name: &str,
    weights: Weights,
    soname: Option<&[u8]>,
    out: impl Write,
) -> Result<(), EmitError> {
    let machine = machine(target)?;
    if soname.is_some_and(|soname| soname.is_empty() || soname.contains(&0)) {
        return Err(failure("a soname cannot be empty, or hold a NUL"));
    }
    let text = Text::new(image, labels, target, name)?;
    let mut constants = description::constants(image, target, name)?;
    if weights == Weights::Embedded {
        // A symbol without a size could not be linked against.
        let bytes = if image.weights.is_empty() { &[0] } else { &image.weights[..] };
        constants.push(Constant { name: format!("{name}_weights"), bytes: Cow::Borrowed(bytes) });
    }
    Library { machine, soname, text, constants }.write(out)
}

/// Fails unless code for `target` can be a shared library.
pub(crate) fn check_shared(target: &Target) -> Result<(), EmitError> {
    machine(target).map(drop)
}

fn machine(target: &Target) -> Result<Machine, EmitError> {
    let refuse = |advice: &str| {
        Err(failure(format!(
            "a .so file is for a system that loads ELF, such as Linux or Android, not for {target}: {advice}"
        )))
    };
    let (number, flags) = match target.isa() {
        _ if target.is_source() => return refuse("write OUT.c"),
        Isa::Wasm32 => return refuse("write OUT.wasm"),
        Isa::Thumb | Isa::Riscv32 | Isa::Any => return refuse("write OUT.a or OUT.c"),
        _ if target.system() == System::Bare => return refuse("write OUT.a"),
        _ if target.triple().binary_format != BinaryFormat::Elf => {
            return refuse("write OUT.o, and have that system's linker make a library of it");
        }
        Isa::X86_64 => (elf::EM_X86_64, 0),
        Isa::Aarch64 => (elf::EM_AARCH64, 0),
        Isa::Riscv64 => (elf::EM_RISCV, elf::EF_RISCV_RVC | elf::EF_RISCV_FLOAT_ABI_DOUBLE),
        Isa::Armv7 => (elf::EM_ARM, elf::EF_ARM_EABI_VER5 | elf::EF_ARM_ABI_FLOAT_HARD),
    };
    Ok(Machine { number, flags, is_64: !target.isa().is_32_bit() })
}
