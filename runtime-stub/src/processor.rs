//! What code asks of the processor that runs it.

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Architecture {
    /// x86-64, at level v2 or above.
    X86_64,
    /// 64-bit Arm with NEON.
    Aarch64,
    /// RV64GC.
    Riscv64,
}

/// The calling convention of the entry points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Convention {
    /// The architecture's usual one.
    Standard,
    /// Microsoft's.
    Windows,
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

    /// The extensions in either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether every extension of `other` is in this set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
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
