//! What code asks of the processor that runs it.

use core::fmt;

/// An instruction set. The discriminants are part of the stream format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Architecture {
    /// x86-64, at level v2 or above.
    X86_64 = 1,
    /// 64-bit Arm with NEON.
    Aarch64 = 2,
    /// RV64GC.
    Riscv64 = 3,
    /// Arm's microcontrollers, from the Cortex-M0 on.
    Thumb = 4,
    /// 32-bit Arm for applications, with Thumb-2 and VFPv3.
    Armv7 = 5,
    /// RV32IMC.
    Riscv32 = 6,
    /// WebAssembly with SIMD128. No loader runs it.
    Wasm32 = 7,
    /// Whatever a C compiler is given portable code for. No loader runs it.
    Any = 8,
}

impl Architecture {
    /// Every architecture.
    pub const ALL: &[Self] =
        &[Self::X86_64, Self::Aarch64, Self::Riscv64, Self::Thumb, Self::Armv7, Self::Riscv32, Self::Wasm32, Self::Any];

    /// Its name, as a target triple spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::Riscv64 => "riscv64",
            Self::Thumb => "thumb",
            Self::Armv7 => "armv7",
            Self::Riscv32 => "riscv32",
            Self::Wasm32 => "wasm32",
            Self::Any => "any",
        }
    }

    /// Whether an instruction can lie at this offset.
    pub(crate) const fn is_aligned(self, offset: u64) -> bool {
        let low_bits = match self {
            Self::X86_64 => 0,
            Self::Aarch64 => 3,
            Self::Riscv64 | Self::Thumb | Self::Armv7 | Self::Riscv32 | Self::Wasm32 | Self::Any => 1,
        };
        offset & low_bits == 0
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The calling convention of the entry points. The discriminants are part of the stream format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Convention {
    /// The architecture's usual one.
    Standard = 1,
    /// Microsoft's.
    Windows = 2,
}

impl Convention {
    /// Every convention.
    pub const ALL: &[Self] = &[Self::Standard, Self::Windows];
}

impl fmt::Display for Convention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Standard => "standard",
            Self::Windows => "Windows",
        })
    }
}

/// A set of instruction-set extensions. The bits are part of the stream format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features(u64);

impl Features {
    /// No extension.
    pub const NONE: Self = Self(0);
    /// SSE3, SSSE3, SSE4.1, SSE4.2 and POPCNT.
    pub const SSE4: Self = Self(1);
    /// AVX, AVX2, FMA, F16C, BMI1, BMI2 and LZCNT.
    pub const AVX2: Self = Self(1 << 1);
    /// AVX-512 F, BW, CD, DQ and VL.
    pub const AVX512: Self = Self(1 << 2);
    /// AVX-512 VNNI: products of bytes.
    pub const VNNI: Self = Self(1 << 3);
    /// AVX-VNNI: the same without AVX-512.
    pub const AVX_VNNI: Self = Self(1 << 4);
    /// Arm's products of bytes.
    pub const DOTPROD: Self = Self(1 << 5);
    /// What ARMv7-M adds to ARMv6-M: instructions of 32 bits, division and unaligned access.
    pub const THUMB2: Self = Self(1 << 6);
    /// A Cortex-M's DSP extension.
    pub const DSP: Self = Self(1 << 7);
    /// Helium, a Cortex-M's vectors of integers.
    pub const MVE: Self = Self(1 << 8);
    /// A Cortex-M's floating-point unit, of single precision at least.
    pub const FPU: Self = Self(1 << 9);
    /// AVX-512 BF16: products of `bf16`.
    pub const BF16: Self = Self(1 << 10);
    /// No instruction, but a core that adds vectors while it multiplies others at full speed: AMD's Zen 5, or a later one.
    pub const ZEN5: Self = Self(1 << 11);

    const NAMES: &[(Self, &str)] = &[
        (Self::SSE4, "sse4"),
        (Self::AVX2, "avx2"),
        (Self::AVX512, "avx512"),
        (Self::VNNI, "vnni"),
        (Self::AVX_VNNI, "avxvnni"),
        (Self::DOTPROD, "dotprod"),
        (Self::THUMB2, "thumb2"),
        (Self::DSP, "dsp"),
        (Self::MVE, "mve"),
        (Self::FPU, "fpu"),
        (Self::BF16, "bf16"),
        (Self::ZEN5, "zen5"),
    ];

    /// The set with these bits. Bits that this version does not know are kept, and no processor has them.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The bits, as a stream stores them.
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// The extensions in this set and not in `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The extensions in either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The extensions in both sets.
    pub const fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Whether every extension of `other` is in this set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// Lists the extensions, as in `sse4, avx2`.
impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::NONE {
            return f.write_str("none");
        }
        let mut rest = *self;
        let mut separator = "";
        for &(feature, name) in Self::NAMES.iter().filter(|(feature, _)| self.contains(*feature)) {
            write!(f, "{separator}{name}")?;
            rest = rest.without(feature);
            separator = ", ";
        }
        if rest != Self::NONE {
            write!(f, "{separator}unknown extensions {:#x}", rest.0)?;
        }
        Ok(())
    }
}

/// A kind of processor: what a machine is, or what an image needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Processor {
    /// The instruction set.
    pub architecture: Architecture,
    /// The calling convention.
    pub convention: Convention,
    /// The extensions.
    pub features: Features,
}
