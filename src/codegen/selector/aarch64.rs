//! The selector for aarch64, whose one extension is the dot product. It keeps the word in `w9` and its address in `x10`,
//! calls nothing, and uses no stack.

use castnet_runtime_stub::Features;
use castnet_runtime_stub::abi::Status;
use cranelift_object::object::{RelocationFlags, elf, pe};
use target_lexicon::BinaryFormat;

use super::{Choices, Export, Selector};
use crate::codegen::protection::BTI_C;
use crate::codegen::{CodegenError, Result};

/// How a system says whether the processor has the dot product, without a call.
#[derive(Clone, Copy)]
pub(super) enum Probe {
    /// Linux emulates a read of `ID_AA64ISAR0_EL1`, since version 4.11.
    IdRegister,
    /// Windows has a byte for each feature in `KUSER_SHARED_DATA`, which is at one address in every process.
    SharedPage,
}

const RET: u32 = 0xd65f_03c0;
/// `b.ne`, over one instruction.
const SKIP_UNLESS_ZERO: u32 = 0x5400_0041;

/// `mov w<register>, #value`
fn mov(register: u32, value: u16) -> u32 {
    0x5280_0000 | u32::from(value) << 5 | register
}

/// `tst w9, w<register>`
fn test(register: u32) -> u32 {
    0x6a00_013f | register << 16
}

pub(super) fn selector(mut s: Selector, choices: &Choices, probe: Probe, format: BinaryFormat) -> Result<Selector> {
    let ask = |limit: &[u32]| {
        let is_present: [u32; 2] = match probe {
            // mrs x9, id_aa64isar0_el1; ubfx x9, x9, #44, #4
            Probe::IdRegister => [0xd538_0609, 0xd36c_bd29],
            // mov x9, #0x7ffe0000; ldrb w9, [x9, #ProcessorFeatures + PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE]
            Probe::SharedPage => [0xd2af_ffc9, 0x3940_0129 | (0x274 + 43) << 10],
        };
        // cbz w9, over one instruction
        let extensions = [0x3400_0049, mov(9, Features::DOTPROD.bits() as u16)];
        // mvn w9, w9; str w9, [x10]
        [&is_present, &extensions, limit, &[0x2a29_03e9, 0xb900_0149]].concat()
    };
    let first_time = ask(&[]);
    // ldr w9, [x10]; cbnz w9, over the probe
    let load = [&[0xb940_0149, 0x3500_0009 | (first_time.len() as u32 + 1) << 5], &first_time[..]].concat();
    // and w9, w9, w0
    let limit = ask(&[0x0a00_0129]);

    for (export, offsets) in &choices.entries {
        s.export(*export, |s| {
            begin(s, format);
            push(s, &load);
            for (&level, &offset) in choices.levels.iter().zip(offsets) {
                push(s, &[mov(11, level), test(11), SKIP_UNLESS_ZERO]);
                // b
                push(s, &[0x1400_0000 | (offset.wrapping_sub(s.end()) / 4) as u32 & 0x03ff_ffff]);
            }
            push(s, &[mov(0, Status::UnsupportedProcessor as u16), RET]);
        });
    }
    for (export, word) in [(Export::Level, &load), (Export::LimitLevel, &limit)] {
        s.export(export, |s| {
            begin(s, format);
            push(s, word);
            choices.levels.iter().for_each(|&level| push(s, &[mov(0, level), test(0), SKIP_UNLESS_ZERO, RET]));
            // mov w0, #-1
            push(s, &[0x1280_0000, RET]);
        });
    }
    if s.end() >= 1 << 27 {
        return Err(CodegenError("the code is too large for a branch to span: name one level with --cpu".to_owned()));
    }
    Ok(s)
}

/// A landing pad, and the word's address.
fn begin(s: &mut Selector, format: BinaryFormat) {
    s.code.extend(BTI_C);
    let kinds = match format {
        BinaryFormat::Coff => [pe::IMAGE_REL_ARM64_PAGEBASE_REL21, pe::IMAGE_REL_ARM64_PAGEOFFSET_12A]
            .map(|typ| RelocationFlags::Coff { typ }),
        _ => [elf::R_AARCH64_ADR_PREL_PG_HI21, elf::R_AARCH64_ADD_ABS_LO12_NC]
            .map(|r_type| RelocationFlags::Elf { r_type }),
    };
    // adrp x10, word; add x10, x10, :lo12:word
    for (kind, instruction) in kinds.into_iter().zip([0x9000_000a, 0x9100_014a]) {
        s.relocations.push((s.end(), kind, 0));
        push(s, &[instruction]);
    }
}

fn push(s: &mut Selector, instructions: &[u32]) {
    s.code.extend(instructions.iter().flat_map(|instruction| instruction.to_le_bytes()));
}
