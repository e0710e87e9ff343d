//! The table of machines: all that the compiler knows about each level of processor.
//!
//! A row has no defaults and [`Isa`] is matched in full, so a new machine does not compile until it has every answer.

use castnet_runtime_stub::{Features, Level};

use super::triple::System;

/// The instruction set, as [`Architecture`](castnet_runtime_stub::Architecture) but closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isa {
    X86_64,
    Aarch64,
    Riscv64,
}

/// What turns tiles into machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Emitter {
    Cranelift,
    Wide,
}

/// The best exact way that a processor has to multiply bytes by signed bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ByteDot {
    /// Four products in each lane, of unsigned bytes.
    Unsigned,
    /// Four products in each lane, of signed bytes.
    Signed,
    /// Two products of 16 bits in each lane.
    Pairs,
    /// The same, of a left side that has been widened to 16 bits beforehand: its even bytes, and at this distance in
    /// memory its odd ones.
    WidePairs {
        distance: usize,
    },
    Single,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Machine {
    pub level: Level,
    pub isa: Isa,
    /// The 32-bit lanes in a vector.
    pub lanes: usize,
    /// The registers that hold vectors.
    pub vector_registers: usize,
    /// The most of them that a product's tile may fill with sums.
    pub most_sums: usize,
    /// Whether a multiply-add is one instruction, with one rounding.
    pub has_fma: bool,
    pub byte_dot: ByteDot,
    /// The bytes of second-level cache that kernels plan for: what is usual for the level, and not what the compiling
    /// machine has, so that the output does not depend on where it was compiled.
    pub cache_size: usize,
    pub emitter: Emitter,
    /// Cranelift's names for the extensions that it may use.
    pub cranelift_flags: &'static [&'static [&'static str]],
    /// The macro by which a C program knows that it was itself built for the extensions, where it has no way to ask.
    pub c_macro: Option<&'static str>,
    /// rustc's names for the extensions.
    pub rustc_features: &'static [&'static [&'static str]],
}

const CRANELIFT_SSE4: &[&str] = &["has_sse3", "has_ssse3", "has_sse41", "has_sse42", "has_popcnt"];
const CRANELIFT_AVX2: &[&str] = &["has_avx", "has_avx2", "has_fma", "has_bmi1", "has_bmi2", "has_lzcnt"];
const RUSTC_AVX2: &[&str] = &["avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "popcnt"];
const RUSTC_AVX512: &[&str] = &["avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"];

const X86_64_V2: Machine = Machine {
    level: Level::X86_64_V2,
    isa: Isa::X86_64,
    lanes: 4,
    vector_registers: 16,
    most_sums: 16,
    has_fma: false,
    byte_dot: ByteDot::Pairs,
    cache_size: 512 << 10,
    emitter: Emitter::Cranelift,
    cranelift_flags: &[CRANELIFT_SSE4],
    c_macro: None,
    // No triple promises more. A program that has this much has switched the vector registers on.
    rustc_features: &[&["sse2"]],
};

const X86_64_V3: Machine = Machine {
    level: Level::X86_64_V3,
    isa: Isa::X86_64,
    lanes: 8,
    vector_registers: 16,
    most_sums: 16,
    has_fma: true,
    byte_dot: ByteDot::Pairs,
    cache_size: 512 << 10,
    emitter: Emitter::Wide,
    cranelift_flags: &[CRANELIFT_SSE4, CRANELIFT_AVX2],
    c_macro: None,
    rustc_features: &[RUSTC_AVX2],
};

const X86_64_V4: Machine = Machine {
    level: Level::X86_64_V4,
    isa: Isa::X86_64,
    lanes: 16,
    vector_registers: 32,
    most_sums: 32,
    has_fma: true,
    byte_dot: ByteDot::Pairs,
    cache_size: 1 << 20,
    emitter: Emitter::Wide,
    cranelift_flags: &[CRANELIFT_SSE4, CRANELIFT_AVX2],
    c_macro: None,
    rustc_features: &[RUSTC_AVX2, RUSTC_AVX512],
};

const ARMV8_A: Machine = Machine {
    level: Level::ARMV8_A,
    isa: Isa::Aarch64,
    lanes: 4,
    vector_registers: 32,
    // Enough to keep four pipes busy. A sum that Cranelift spills to make room for a requantizing epilogue is spilled in
    // the inner loop too.
    most_sums: 20,
    has_fma: true,
    byte_dot: ByteDot::Pairs,
    cache_size: 512 << 10,
    emitter: Emitter::Cranelift,
    cranelift_flags: &[],
    c_macro: None,
    rustc_features: &[&["neon"]],
};

const RV64GC: Machine = Machine {
    level: Level::RV64GC,
    isa: Isa::Riscv64,
    lanes: 1,
    vector_registers: 32,
    most_sums: 32,
    has_fma: true,
    byte_dot: ByteDot::Single,
    cache_size: 512 << 10,
    emitter: Emitter::Cranelift,
    cranelift_flags: &[],
    c_macro: None,
    rustc_features: &[],
};

/// In the order of [`Level::ALL`], so the first of an instruction set is its baseline.
static MACHINES: [Machine; Level::ALL.len()] = [
    X86_64_V2,
    X86_64_V3,
    Machine {
        level: Level::X86_64_V3_AVXVNNI,
        byte_dot: ByteDot::Unsigned,
        rustc_features: &[RUSTC_AVX2, &["avxvnni"]],
        ..X86_64_V3
    },
    X86_64_V4,
    Machine {
        level: Level::X86_64_V4_VNNI,
        byte_dot: ByteDot::Unsigned,
        rustc_features: &[RUSTC_AVX2, RUSTC_AVX512, &["avx512vnni"]],
        ..X86_64_V4
    },
    ARMV8_A,
    Machine {
        level: Level::ARMV8_A_DOTPROD,
        byte_dot: ByteDot::Signed,
        cranelift_flags: &[&["has_dotprod"]],
        c_macro: Some("__ARM_FEATURE_DOTPROD"),
        rustc_features: &[&["neon", "dotprod"]],
        ..ARMV8_A
    },
    RV64GC,
];

/// The suffixes that a processor's name can take, each with the level that it implies.
pub(super) const EXTENSIONS: &[(&str, Level)] = &[
    ("avx2", Level::X86_64_V3),
    ("avx512", Level::X86_64_V4),
    ("vnni", Level::X86_64_V4_VNNI),
    ("avxvnni", Level::X86_64_V3_AVXVNNI),
    ("dotprod", Level::ARMV8_A_DOTPROD),
];

impl Machine {
    /// Whether it is `other` with better products of bytes, and nothing more.
    pub fn only_adds_byte_dot_to(&self, other: &Self) -> bool {
        self.lanes == other.lanes
            && self.byte_dot != other.byte_dot
            && self.level.features.contains(other.level.features)
    }
}

impl Isa {
    /// The machines that get code unless a processor is named.
    pub(super) fn default_machines(self, system: System) -> Vec<&'static Machine> {
        use System::*;
        let levels: &[Level] = match (self, system) {
            (Self::X86_64, Linux | Android | Windows | Other) | (Self::Aarch64, Linux) => {
                return self.machines().collect();
            }
            // An object cannot ask macOS whether it is new enough to keep AVX-512's registers through a signal.
            (Self::X86_64, MacOs) => &[Level::X86_64_V2, Level::X86_64_V3],
            (Self::Aarch64, MacOs) => &[Level::ARMV8_A_DOTPROD],
            (Self::X86_64, Bare) | (Self::Aarch64, Bare | Android | Windows | Other) | (Self::Riscv64, _) => {
                &[self.baseline().level]
            }
        };
        self.machines().filter(|machine| levels.contains(&machine.level)).collect()
    }

    /// Its machines, from the baseline to the best.
    pub fn machines(self) -> impl DoubleEndedIterator<Item = &'static Machine> + Clone {
        MACHINES.iter().filter(move |machine| machine.isa == self)
    }

    /// The flag of an ELF section that may lie far from the code.
    pub fn large_section_flag(self) -> u64 {
        const SHF_X86_64_LARGE: u64 = 0x1000_0000;
        match self {
            Self::X86_64 => SHF_X86_64_LARGE,
            Self::Aarch64 | Self::Riscv64 => 0,
        }
    }

    pub fn baseline(self) -> &'static Machine {
        self.machines().next().expect("an instruction set has a machine")
    }

    /// The best machine that needs no more than `features`, or else the baseline.
    pub fn best_with(self, features: Features) -> &'static Machine {
        self.machines().rfind(|machine| features.contains(machine.level.features)).unwrap_or(self.baseline())
    }
}
