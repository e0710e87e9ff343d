//! The kinds of processor that castnet makes code for.

use core::fmt;

use crate::{Architecture, Features, Processor, StreamError};

/// An architecture with a set of its extensions, such as `x86-64-v3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Level {
    /// As `--cpu` spells it.
    pub name: &'static str,
    /// The instruction set.
    pub architecture: Architecture,
    /// The extensions.
    pub features: Features,
}

impl Level {
    /// x86-64 with SSE4.
    pub const X86_64_V2: Self =
        Self { name: "x86-64-v2", architecture: Architecture::X86_64, features: Features::SSE4 };
    /// x86-64 with AVX2.
    pub const X86_64_V3: Self = Self::X86_64_V2.and("x86-64-v3", Features::AVX2);
    /// x86-64 with AVX2 and its products of bytes.
    pub const X86_64_V3_AVXVNNI: Self = Self::X86_64_V3.and("x86-64-v3+avxvnni", Features::AVX_VNNI);
    /// x86-64 with AVX-512.
    pub const X86_64_V4: Self = Self::X86_64_V3.and("x86-64-v4", Features::AVX512);
    /// x86-64 with AVX-512 and its products of bytes.
    pub const X86_64_V4_VNNI: Self = Self::X86_64_V4.and("x86-64-v4+vnni", Features::VNNI);
    /// x86-64 with AVX-512 and its products of bytes and of `bf16`.
    pub const X86_64_V4_BF16: Self = Self::X86_64_V4_VNNI.and("x86-64-v4+bf16", Features::BF16);
    /// The same on AMD's Zen 5, or a later core.
    pub const X86_64_V4_ZEN5: Self = Self::X86_64_V4_BF16.and("x86-64-v4+zen5", Features::ZEN5);
    /// 64-bit Arm with NEON.
    pub const ARMV8_A: Self = Self { name: "armv8-a", architecture: Architecture::Aarch64, features: Features::NONE };
    /// 64-bit Arm with products of bytes.
    pub const ARMV8_A_DOTPROD: Self = Self::ARMV8_A.and("armv8-a+dotprod", Features::DOTPROD);
    /// 64-bit RISC-V, without vectors.
    pub const RV64GC: Self = Self { name: "rv64gc", architecture: Architecture::Riscv64, features: Features::NONE };
    /// The Cortex-M0, M0+ and M23.
    pub const ARMV6_M: Self = Self { name: "armv6-m", architecture: Architecture::Thumb, features: Features::NONE };
    /// The Cortex-M3.
    pub const ARMV7_M: Self = Self::ARMV6_M.and("armv7-m", Features::THUMB2);
    /// The Cortex-M4, M7 and M33, with their DSP extension.
    pub const ARMV7E_M: Self = Self::ARMV7_M.and("armv7e-m", Features::DSP);
    /// The Cortex-M55 and M85, with Helium.
    pub const ARMV8_1_M: Self = Self::ARMV7E_M.and("armv8.1-m", Features::MVE);
    /// 32-bit Arm for applications.
    pub const ARMV7_A: Self = Self { name: "armv7-a", architecture: Architecture::Armv7, features: Features::NONE };
    /// 32-bit RISC-V, with multiplication and compressed instructions.
    pub const RV32IMC: Self = Self { name: "rv32imc", architecture: Architecture::Riscv32, features: Features::NONE };
    /// WebAssembly with vectors.
    pub const SIMD128: Self = Self { name: "simd128", architecture: Architecture::Wasm32, features: Features::NONE };
    /// C for any processor.
    pub const PORTABLE: Self = Self { name: "portable", architecture: Architecture::Any, features: Features::NONE };

    /// Every level. Of an architecture's, the later is the better.
    pub const ALL: &[Self] = &[
        Self::X86_64_V2,
        Self::X86_64_V3,
        Self::X86_64_V3_AVXVNNI,
        Self::X86_64_V4,
        Self::X86_64_V4_VNNI,
        Self::X86_64_V4_BF16,
        Self::X86_64_V4_ZEN5,
        Self::ARMV8_A,
        Self::ARMV8_A_DOTPROD,
        Self::RV64GC,
        Self::ARMV6_M,
        Self::ARMV7_M,
        Self::ARMV7E_M,
        Self::ARMV8_1_M,
        Self::ARMV7_A,
        Self::RV32IMC,
        Self::SIMD128,
        Self::PORTABLE,
    ];

    /// The level with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|level| level.name == name)
    }

    /// The extensions that it allows, if those are enough for code that has these `needs`.
    pub(crate) fn as_limit_on(self, needs: Processor) -> Result<Features, StreamError> {
        if self.architecture != needs.architecture {
            return Err(StreamError::ForeignLevel { level: self.architecture, code: needs.architecture });
        }
        // A floating-point unit belongs to no level.
        let allowed = self.features.union(Features::FPU);
        match needs.features.without(allowed) {
            Features::NONE => Ok(allowed),
            beyond => Err(StreamError::AboveLimit(beyond)),
        }
    }

    const fn and(self, name: &'static str, extension: Features) -> Self {
        Self { name, features: self.features.union(extension), ..self }
    }
}

impl Processor {
    /// The best level that it has, or else the lowest of its architecture.
    pub fn level(self) -> Level {
        let mut levels = Level::ALL.iter().filter(|level| level.architecture == self.architecture);
        let lowest = levels.next().expect("an architecture has a level");
        *levels.rfind(|level| self.features.contains(level.features)).unwrap_or(lowest)
    }
}

/// The name.
impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
