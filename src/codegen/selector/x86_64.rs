//! The selector for x86-64. It changes only `rax` and `r10` on the way to a level, which both conventions allow.

use castnet_runtime_stub::abi::Status;
use castnet_runtime_stub::cpuid::{self, Question};
use cranelift_object::object::{RelocationEncoding, RelocationFlags, RelocationKind};
use iced_x86::Register::{EAX, EBX, ECX, EDI, R10D, RBX, RCX, RDX, RIP};
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use super::{Choices, Export, Selector};
use crate::codegen::protection::ENDBR64;
use crate::target::System;

/// The registers that `cpuid` would spoil.
const SAVED: [Register; 3] = [RBX, RCX, RDX];

/// Without an operating system there is no word, and a run goes straight to its code. Only [`Export::Level`] is left.
pub(super) fn selector(mut s: Selector, choices: &Choices, system: System) -> Selector {
    let probe = s.end();
    write_probe(&mut s, system);
    if system == System::Bare {
        s.export(Export::Level, |s| {
            s.code.extend(ENDBR64);
            s.branch(Code::Call_rel32_64, probe);
            s.add(Instruction::with1(Code::Not_rm32, EAX));
            write_level(s, choices);
        });
        return s;
    }

    // Gives the word in `eax`.
    let lacking = s.end();
    s.with_word(Instruction::with2(Code::Mov_r32_rm32, EAX, word()));
    s.add(Instruction::with2(Code::Test_rm32_r32, EAX, EAX));
    s.unless(Code::Jne_rel8_64, |s| {
        s.branch(Code::Call_rel32_64, probe);
        keep_complement(s);
    });
    s.bare(Code::Retnq);

    for (export, offsets) in &choices.entries {
        s.export(*export, |s| {
            s.code.extend(ENDBR64);
            s.branch(Code::Call_rel32_64, lacking);
            for (&level, &offset) in choices.levels.iter().zip(offsets) {
                s.add(Instruction::with2(Code::Test_EAX_imm32, EAX, u32::from(level)));
                s.branch(Code::Je_rel32_64, offset);
            }
            s.set(EAX, Status::UnsupportedProcessor as u32);
            s.bare(Code::Retnq);
        });
    }
    s.export(Export::Level, |s| {
        s.code.extend(ENDBR64);
        s.branch(Code::Call_rel32_64, lacking);
        write_level(s, choices);
    });
    s.export(Export::LimitLevel, |s| {
        s.code.extend(ENDBR64);
        s.branch(Code::Call_rel32_64, probe);
        s.add(Instruction::with2(Code::And_r32_rm32, EAX, if system == System::Windows { ECX } else { EDI }));
        keep_complement(s);
        write_level(s, choices);
    });
    // Three return addresses lie above what the probe saves.
    Selector { stack_size: 8 * (3 + SAVED.len() as u64), ..s }
}

/// The routine that gives the processor's extensions in `eax`.
fn write_probe(s: &mut Selector, system: System) {
    SAVED.into_iter().for_each(|register| s.add(Instruction::with1(Code::Push_r64, register)));
    s.set(R10D, cpuid::FEATURES.bits() as u32);
    for &(question, needed_by) in cpuid::QUESTIONS {
        // macOS switches on a thread's AVX-512 registers at its first such instruction, so XCR0 does not tell.
        if system == System::MacOs && matches!(question, Question::HasState(cpuid::ZMM_STATE)) {
            continue;
        }
        let needed_by = needed_by.bits() as u32;
        s.add(Instruction::with2(Code::Test_rm32_imm32, R10D, needed_by));
        s.unless(Code::Je_rel8_64, |s| {
            let if_yes = ask(s, question);
            s.unless(if_yes, |s| s.add(Instruction::with2(Code::And_rm32_imm32, R10D, !needed_by)));
        });
    }
    s.add(Instruction::with2(Code::Mov_r32_rm32, EAX, R10D));
    SAVED.into_iter().rev().for_each(|register| s.add(Instruction::with1(Code::Pop_r64, register)));
    s.bare(Code::Retnq);
}

/// Sets the flags, and gives the jump that is taken if the answer is yes.
fn ask(s: &mut Selector, question: Question) -> Code {
    let call = |s: &mut Selector, instruction, eax, ecx| {
        s.set(EAX, eax);
        s.set(ECX, ecx);
        s.bare(instruction);
    };
    let (register, bits) = match question {
        Question::HasLeaf(leaf) => {
            call(s, Code::Cpuid, 0, 0);
            s.add(Instruction::with2(Code::Cmp_EAX_imm32, EAX, leaf));
            return Code::Jae_rel8_64;
        }
        Question::HasBits { leaf, subleaf, register, bits } => {
            call(s, Code::Cpuid, leaf, subleaf);
            match register {
                cpuid::Register::Eax => (EAX, bits),
                cpuid::Register::Ebx => (EBX, bits),
                cpuid::Register::Ecx => (ECX, bits),
            }
        }
        Question::HasState(bits) => {
            call(s, Code::Xgetbv, 0, 0);
            (EAX, bits)
        }
    };
    s.add(Instruction::with1(Code::Not_rm32, register));
    s.add(Instruction::with2(Code::Test_rm32_imm32, register, bits));
    Code::Je_rel8_64
}

/// Turns the extensions in `eax` into the word, and stores it.
fn keep_complement(s: &mut Selector) {
    s.add(Instruction::with1(Code::Not_rm32, EAX));
    s.with_word(Instruction::with2(Code::Mov_rm32_r32, word(), EAX));
}

/// Returns the level for the word in `eax`.
fn write_level(s: &mut Selector, choices: &Choices) {
    s.add(Instruction::with2(Code::Mov_r32_rm32, R10D, EAX));
    for &level in &choices.levels {
        s.set(EAX, level.into());
        s.add(Instruction::with2(Code::Test_rm32_r32, R10D, EAX));
        s.unless(Code::Jne_rel8_64, |s| s.bare(Code::Retnq));
    }
    s.set(EAX, u32::MAX);
    s.bare(Code::Retnq);
}

/// The linker fills in the distance.
fn word() -> MemoryOperand {
    MemoryOperand::with_base_displ(RIP, 0)
}

impl Selector {
    fn add(&mut self, instruction: Result<Instruction, IcedError>) {
        let mut encoder = Encoder::new(64);
        instruction
            .and_then(|instruction| encoder.encode(&instruction, self.end() as u64))
            .expect("the instructions are fixed, and the code is below 2 GiB");
        self.code.extend(encoder.take_buffer());
    }

    fn bare(&mut self, code: Code) {
        self.add(Ok(Instruction::with(code)));
    }

    fn set(&mut self, register: Register, value: u32) {
        self.add(Instruction::with2(Code::Mov_r32_imm32, register, value));
    }

    fn branch(&mut self, code: Code, to: usize) {
        self.add(Instruction::with_branch(code, to as u64));
    }

    /// Writes `body`, which the short `jump` passes over.
    fn unless(&mut self, jump: Code, body: impl FnOnce(&mut Self)) {
        self.branch(jump, self.end());
        let first = self.code.len();
        body(self);
        self.code[first - 1] = i8::try_from(self.code.len() - first).expect("the body is short") as u8;
    }

    /// Adds an instruction whose last four bytes are the distance to the word.
    fn with_word(&mut self, instruction: Result<Instruction, IcedError>) {
        self.add(instruction);
        self.code.last_chunk_mut::<4>().expect("it has just been added").fill(0);
        let flags = RelocationFlags::Generic {
            kind: RelocationKind::Relative,
            encoding: RelocationEncoding::X86RipRelative,
            size: 32,
        };
        self.relocations.push((self.end() - 4, flags, -4));
    }
}
