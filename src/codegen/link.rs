//! Lays routines out one after another, and resolves the references between them.

use std::fmt::Write;
use std::ops::Range;

use castnet_runtime_stub::abi::ALIGNMENT;
use cranelift_codegen::binemit::Reloc;
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

use super::{CodegenError, Result};
use crate::target::Isa;

/// The code of an image.
#[derive(Clone, Debug, Default)]
pub(crate) struct Code {
    pub bytes: Vec<u8>,
    /// The name and the extent of each routine.
    pub labels: Vec<(String, Range<usize>)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Routine {
    pub offset: usize,
    /// The most stack that a call uses, with all that it calls.
    pub stack_size: usize,
}

impl Code {
    /// Adds a routine whose constants come right before its code. Both start at a multiple of `alignment`.
    pub(super) fn append(
        &mut self,
        name: String,
        constants: &[u8],
        code: &[u8],
        alignment: usize,
        stack_size: usize,
    ) -> Routine {
        let offset = (self.bytes.len() + constants.len()).next_multiple_of(alignment);
        self.bytes.resize(offset - constants.len(), 0);
        self.bytes.extend_from_slice(constants);
        self.bytes.extend_from_slice(code);
        self.labels.push((name, offset..self.bytes.len()));
        Routine { offset, stack_size }
    }

    /// Adds the code of another level, with `prefix` before each label, and gives the offset at which it starts.
    pub fn extend(&mut self, other: Self, prefix: &str) -> usize {
        let start = self.bytes.len().next_multiple_of(ALIGNMENT);
        self.bytes.resize(start, 0);
        self.bytes.extend(other.bytes);
        let moved =
            |(name, range): (String, Range<usize>)| (format!("{prefix}{name}"), start + range.start..start + range.end);
        self.labels.extend(other.labels.into_iter().map(moved));
        start
    }

    /// Makes the instruction at `at` refer to the offset `to`.
    pub(super) fn resolve(&mut self, at: usize, kind: Reloc, to: i64) -> Result<()> {
        let distance = to - at as i64;
        let within = |bits: u32| {
            let fits = distance.unsigned_abs() < 1 << bits;
            fits.then_some(distance as u32).ok_or_else(|| CodegenError(format!("the code is too large for {kind:?}")))
        };
        match kind {
            Reloc::X86CallPCRel4 | Reloc::X86PCRel4 => self.patch(at, u32::MAX, within(31)?),
            Reloc::Arm64Call => self.patch(at, 0x03ff_ffff, within(27)? >> 2),
            // `adrp` and `add` would tie the image to a page boundary. `adr` to a nearby address and a `sub` of whole
            // pages reach 16 MB back from anywhere.
            Reloc::Aarch64AdrPrelPgHi21 => {
                let pages = within(24)?.wrapping_neg().div_ceil(1 << 12);
                let rest = distance as u32 & 0xfff;
                self.patch(at, !0x1f, 0x1000_0000 | (rest & 3) << 29 | (rest >> 2) << 5);
                self.patch(at + 4, !0x3ff, 0xd140_0000 | pages << 10);
            }
            Reloc::Aarch64AddAbsLo12Nc => {}
            // `auipc`, and then a `jalr` or an `addi` with the low twelve bits.
            Reloc::RiscvCallPlt | Reloc::RiscvPCRelHi20 => {
                self.patch(at, 0xffff_f000, within(30)?.wrapping_add(0x800));
                self.patch(at + 4, 0xfff0_0000, within(30)? << 20);
            }
            _ => return Err(CodegenError(format!("the code would need a relocation of kind {kind:?}"))),
        }
        Ok(())
    }

    /// Replaces the bits `mask` of the 32-bit word at `at`.
    fn patch(&mut self, at: usize, mask: u32, bits: u32) {
        let word = self.bytes[at..].first_chunk_mut().expect("a relocation lies in the code");
        *word = (u32::from_le_bytes(*word) & !mask | bits & mask).to_le_bytes();
    }

    /// The instructions of every routine. Those of other architectures than x86-64 are shown as words.
    pub fn disassembly(&self, isa: Isa) -> String {
        let mut text = String::new();
        let mut formatter = IntelFormatter::new();
        for (name, range) in &self.labels {
            let bytes = &self.bytes[range.clone()];
            _ = writeln!(text, "\n{name}:");
            match isa {
                Isa::X86_64 => {
                    for instruction in Decoder::with_ip(64, bytes, range.start as u64, DecoderOptions::NONE) {
                        _ = write!(text, "{:8x}  ", instruction.ip());
                        formatter.format(&instruction, &mut text);
                        text.push('\n');
                    }
                }
                Isa::Aarch64 | Isa::Riscv64 | Isa::Thumb | Isa::Armv7 | Isa::Riscv32 | Isa::Wasm32 | Isa::Any => {
                    for (offset, word) in range.clone().step_by(4).zip(bytes.as_chunks().0) {
                        _ = writeln!(text, "{offset:8x}  .word {:#010x}", u32::from_le_bytes(*word));
                    }
                }
            }
        }
        text
    }
}
