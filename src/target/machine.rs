//! All that the compiler knows about a level of processor.
//!
//! A row of [the table](super::table) has no defaults and [`Isa`] is matched in full, so a new machine does not compile until it has every answer.

use castnet_runtime_stub::{Features, Level};

use super::Goal;
use super::table::MACHINES;
use super::triple::System;

/// The instruction set, as [`Architecture`](castnet_runtime_stub::Architecture) but closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isa {
    X86_64,
    Aarch64,
    Riscv64,
    Thumb,
    Armv7,
    Riscv32,
    Wasm32,
    Any,
}

/// What turns tiles into machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Emitter {
    Cranelift,
    Wide,
    /// All the code is printed as C, for a compiler.
    C,
}

/// The best exact way that a processor has to multiply bytes by signed bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ByteDot {
    /// Four products in each lane, of unsigned bytes.
    Unsigned,
    /// Four products in each lane, of signed bytes.
    Signed,
    /// Two products of signed bytes in each lane, so that the sums of a vector take two registers until they are read.
    Long,
    /// Two products of 16 bits in each lane.
    Pairs,
    /// The same, of a left side that has been widened to 16 bits beforehand: its even bytes, and at this distance in
    /// memory its odd ones.
    WidePairs {
        distance: usize,
    },
    /// Two products of unsigned bytes in each half of a lane, where the weights are too small to overflow it.
    Halves,
    /// The products of all the signed bytes of a vector, in one sum.
    Across,
    Single,
}

/// A way to multiply that is all that some level adds to another, so that a model with no use for it needs no code for that level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Extra {
    Bytes,
    Bf16,
    /// Two terms by one multiplication, which takes spare adders.
    Crossed,
}

/// The tiles of the kernels for the goal of size.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Compact {
    pub bytes: TileShapes,
    pub floats: TileShapes,
    /// The pixels that a tile of a window within one channel may have, the best first.
    pub pixels: &'static [usize],
    /// About how many multiplications a loop writes out in each pass. With 1, nothing is unrolled.
    pub products_per_pass: usize,
}

/// The tiles of a product that fit the registers.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TileShapes {
    /// The best first.
    pub rows: &'static [usize],
    /// The registers of sums in each row, and in a lone one. Both are powers of two, so one packing serves both.
    pub vectors: usize,
    pub vectors_of_one_row: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Machine {
    pub level: Level,
    pub isa: Isa,
    /// The 32-bit lanes in a vector.
    pub lanes: usize,
    /// The same for floats. It is 1 where the vector unit would flush subnormal numbers to zero.
    pub float_lanes: usize,
    /// The registers that hold vectors.
    pub vector_registers: usize,
    /// The most of them that a product's tile may fill with sums.
    pub most_sums: usize,
    /// Whether a multiply-add is one instruction, with one rounding.
    pub has_fma: bool,
    /// Whether it multiplies pairs of `bf16` into sums of `f32`.
    pub has_bf16: bool,
    /// Whether it does an addition beside each multiply-add at no cost.
    pub has_spare_adders: bool,
    pub byte_dot: ByteDot,
    /// Whether bytes that meet no such instruction are summed faster as `f32` than as integers.
    pub sums_in_floats: bool,
    /// Whether a word at any address loads as fast as an aligned one, or nearly.
    pub loads_unaligned: bool,
    pub compact: Compact,
    /// Whether it has the registers and the cache that the kernels for speed need. If not, the compact ones are faster.
    pub has_room: bool,
    /// The bytes of second-level cache that kernels plan for: what is usual for the level, and not what the compiling
    /// machine has, so that the output does not depend on where it was compiled.
    pub cache_size: usize,
    pub emitter: Emitter,
    /// Cranelift's names for the extensions that it may use.
    pub cranelift_flags: &'static [&'static [&'static str]],
    /// The macro by which a C program knows that it was itself built for the extensions, where it has no way to ask.
    pub c_macro: Option<&'static str>,
    /// What a C compiler is told, and what besides if the code may use a floating-point unit that is optional.
    pub c_flags: &'static [&'static str],
    pub fpu_flags: &'static [&'static str],
    /// rustc's names for the extensions.
    pub rustc_features: &'static [&'static [&'static str]],
}

impl Machine {
    /// The goal whose kernels serve `goal` best.
    pub fn kernels_for(&self, goal: Goal) -> Goal {
        if self.has_room { goal } else { Goal::Size }
    }

    /// Whether its vectors have an instruction that turns `f16` into `f32`.
    pub fn widens_halves(&self) -> bool {
        self.emitter == Emitter::Wide || self.isa == Isa::Aarch64
    }

    /// What sets it apart from the last of `others` whose vectors and extensions it has, if there is one.
    pub fn extra_over(&self, others: &[&Self]) -> Option<Extra> {
        let is_below = |other: &&&Self| {
            **other != self && other.lanes == self.lanes && self.level.features.contains(other.level.features)
        };
        let below = others.iter().rfind(is_below)?;
        let differences = [
            (Extra::Crossed, self.has_spare_adders != below.has_spare_adders),
            (Extra::Bf16, self.has_bf16 != below.has_bf16),
            (Extra::Bytes, self.byte_dot != below.byte_dot),
        ];
        differences.into_iter().find_map(|(extra, differs)| differs.then_some(extra))
    }

    /// Whether a multiply-add can take one lane of a register for all, so that one load serves a row for several steps.
    pub fn multiplies_by_lane(&self) -> bool {
        self.isa == Isa::Aarch64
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
            (Self::X86_64, Bare)
            | (Self::Aarch64, Bare | Android | Windows | Other)
            | (Self::Riscv64 | Self::Thumb | Self::Armv7 | Self::Riscv32 | Self::Wasm32 | Self::Any, _) => {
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
            Self::Aarch64 | Self::Riscv64 | Self::Thumb | Self::Armv7 | Self::Riscv32 | Self::Wasm32 | Self::Any => 0,
        }
    }

    /// Whether its pointers are known to have 32 bits.
    pub fn is_32_bit(self) -> bool {
        match self {
            Self::Thumb | Self::Armv7 | Self::Riscv32 | Self::Wasm32 => true,
            Self::X86_64 | Self::Aarch64 | Self::Riscv64 | Self::Any => false,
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
