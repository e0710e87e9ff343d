//! How to find the extensions of an x86-64 processor. The loader asks these questions itself, and the compiler writes
//! them into objects as machine code. It is no part of the API.

use crate::Features;

#[derive(Clone, Copy, Debug)]
pub enum Question {
    /// Whether `cpuid` has this leaf.
    HasLeaf(u32),
    /// Whether `cpuid` sets all these bits.
    HasBits { leaf: u32, subleaf: u32, register: Register, bits: u32 },
    /// Whether XCR0 has all these bits, for registers that the operating system has switched on.
    HasState(u32),
}

#[derive(Clone, Copy, Debug)]
pub enum Register {
    Eax,
    Ebx,
    Ecx,
}

const FROM_AVX512: Features = Features::AVX512.union(Features::VNNI).union(Features::BF16).union(Features::ZEN5);
const FROM_AVX2: Features = FROM_AVX512.union(Features::AVX2).union(Features::AVX_VNNI);
/// What a processor has if no answer is no.
pub const FEATURES: Features = FROM_AVX2.union(Features::SSE4);

const YMM_STATE: u32 = mask(&[1, 2]);
pub const ZMM_STATE: u32 = mask(&[1, 2, 5, 6, 7]);

/// Each question in order, with the extensions that a no rules out. Once all of those are ruled out it must not be
/// asked, since its instruction or its leaf may be missing.
pub const QUESTIONS: &[(Question, Features)] = &[
    // SSE3, SSSE3, SSE4.1, SSE4.2, POPCNT
    (has_bits(1, 0, Register::Ecx, &[0, 9, 19, 20, 23]), FEATURES),
    // FMA, OSXSAVE, AVX, F16C
    (has_bits(1, 0, Register::Ecx, &[12, 27, 28, 29]), FROM_AVX2),
    (Question::HasState(YMM_STATE), FROM_AVX2),
    // LZCNT
    (has_bits(0x8000_0001, 0, Register::Ecx, &[5]), FROM_AVX2),
    (Question::HasLeaf(7), FROM_AVX2),
    // BMI1, AVX2, BMI2
    (has_bits(7, 0, Register::Ebx, &[3, 5, 8]), FROM_AVX2),
    // A subleaf that is missing gives zeros.
    (has_bits(7, 1, Register::Eax, &[4]), Features::AVX_VNNI.union(Features::ZEN5)),
    // AVX-512 F, DQ, CD, BW, VL
    (has_bits(7, 0, Register::Ebx, &[16, 17, 28, 30, 31]), FROM_AVX512),
    (Question::HasState(ZMM_STATE), FROM_AVX512),
    (has_bits(7, 0, Register::Ecx, &[11]), Features::VNNI),
    (has_bits(7, 1, Register::Eax, &[5]), Features::BF16),
    // Only AMD has SSE4a, and AVX-VNNI from Zen 5 on.
    (has_bits(0x8000_0001, 0, Register::Ecx, &[6]), Features::ZEN5),
];

const fn has_bits(leaf: u32, subleaf: u32, register: Register, bits: &[u32]) -> Question {
    Question::HasBits { leaf, subleaf, register, bits: mask(bits) }
}

const fn mask(bits: &[u32]) -> u32 {
    match bits {
        [] => 0,
        [bit, rest @ ..] => 1 << *bit | mask(rest),
    }
}
