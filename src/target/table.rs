//! The table of machines: a row for each level of processor, and the other names that processors go by.

use castnet_runtime_stub::Level;

use super::machine::{ByteDot, Compact, Emitter, Isa, Machine, TileShapes};

const CRANELIFT_SSE4: &[&str] = &["has_sse3", "has_ssse3", "has_sse41", "has_sse42", "has_popcnt"];
const CRANELIFT_AVX2: &[&str] = &["has_avx", "has_avx2", "has_fma", "has_bmi1", "has_bmi2", "has_lzcnt"];
const RUSTC_AVX2: &[&str] = &["avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "popcnt"];
const RUSTC_AVX512: &[&str] = &["avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"];

/// Where the goal of size is a choice, it asks for the least code.
const LEAST_CODE: Compact = Compact {
    bytes: TileShapes { rows: &[4, 5, 3], vectors: 2, vectors_of_one_row: 2 },
    floats: TileShapes { rows: &[4, 5, 3], vectors: 2, vectors_of_one_row: 2 },
    pixels: &[1],
    products_per_pass: 1,
};

/// For the 32 registers of a floating-point unit.
const SCALAR_FLOATS: TileShapes = TileShapes { rows: &[4, 3, 5], vectors: 4, vectors_of_one_row: 8 };
/// Each operation is a call, so a larger tile gains nothing.
const SOFT_FLOATS: TileShapes = TileShapes { rows: &[2], vectors: 2, vectors_of_one_row: 2 };

const X86_64_V2: Machine = Machine {
    level: Level::X86_64_V2,
    isa: Isa::X86_64,
    lanes: 4,
    float_lanes: 4,
    vector_registers: 16,
    most_sums: 16,
    has_fma: false,
    has_bf16: false,
    has_spare_adders: false,
    byte_dot: ByteDot::Pairs,
    sums_in_floats: true,
    loads_unaligned: true,
    compact: LEAST_CODE,
    has_room: true,
    cache_size: 512 << 10,
    emitter: Emitter::Cranelift,
    cranelift_flags: &[CRANELIFT_SSE4],
    c_macro: None,
    c_flags: &[],
    fpu_flags: &[],
    // No triple promises more. A program that has this much has switched the vector registers on.
    rustc_features: &[&["sse2"]],
};

const X86_64_V3: Machine = Machine {
    level: Level::X86_64_V3,
    isa: Isa::X86_64,
    lanes: 8,
    float_lanes: 8,
    vector_registers: 16,
    most_sums: 16,
    has_fma: true,
    has_bf16: false,
    has_spare_adders: false,
    byte_dot: ByteDot::Pairs,
    sums_in_floats: true,
    loads_unaligned: true,
    compact: LEAST_CODE,
    has_room: true,
    cache_size: 512 << 10,
    emitter: Emitter::Wide,
    cranelift_flags: &[CRANELIFT_SSE4, CRANELIFT_AVX2],
    c_macro: None,
    c_flags: &[],
    fpu_flags: &[],
    rustc_features: &[RUSTC_AVX2],
};

const X86_64_V4: Machine = Machine {
    level: Level::X86_64_V4,
    isa: Isa::X86_64,
    lanes: 16,
    float_lanes: 16,
    vector_registers: 32,
    most_sums: 32,
    has_fma: true,
    has_bf16: false,
    has_spare_adders: false,
    byte_dot: ByteDot::Pairs,
    sums_in_floats: true,
    loads_unaligned: true,
    compact: LEAST_CODE,
    has_room: true,
    cache_size: 1 << 20,
    emitter: Emitter::Wide,
    cranelift_flags: &[CRANELIFT_SSE4, CRANELIFT_AVX2],
    c_macro: None,
    c_flags: &[],
    fpu_flags: &[],
    rustc_features: &[RUSTC_AVX2, RUSTC_AVX512],
};

const X86_64_V4_VNNI: Machine = Machine {
    level: Level::X86_64_V4_VNNI,
    byte_dot: ByteDot::Unsigned,
    rustc_features: &[RUSTC_AVX2, RUSTC_AVX512, &["avx512vnni"]],
    ..X86_64_V4
};

const X86_64_V4_BF16: Machine = Machine {
    level: Level::X86_64_V4_BF16,
    has_bf16: true,
    rustc_features: &[RUSTC_AVX2, RUSTC_AVX512, &["avx512vnni", "avx512bf16"]],
    ..X86_64_V4_VNNI
};

const ARMV8_A: Machine = Machine {
    level: Level::ARMV8_A,
    isa: Isa::Aarch64,
    lanes: 4,
    float_lanes: 4,
    vector_registers: 32,
    // Enough to keep four pipes busy. A sum that Cranelift spills to make room for a requantizing epilogue is spilled in
    // the inner loop too.
    most_sums: 20,
    has_fma: true,

    has_bf16: false,
    has_spare_adders: false,

    byte_dot: ByteDot::Long,

    sums_in_floats: true,
    loads_unaligned: true,
    compact: LEAST_CODE,
    has_room: true,
    cache_size: 512 << 10,
    emitter: Emitter::Cranelift,
    cranelift_flags: &[],
    c_macro: None,
    c_flags: &[],
    fpu_flags: &[],
    rustc_features: &[&["neon"]],
};

const RV64GC: Machine = Machine {
    level: Level::RV64GC,
    isa: Isa::Riscv64,
    lanes: 1,
    float_lanes: 1,
    vector_registers: 32,
    most_sums: 32,
    has_fma: true,
    has_bf16: false,
    has_spare_adders: false,
    byte_dot: ByteDot::Single,
    sums_in_floats: true,
    loads_unaligned: false,
    compact: LEAST_CODE,
    has_room: true,
    cache_size: 512 << 10,
    emitter: Emitter::Cranelift,
    cranelift_flags: &[],
    c_macro: None,
    c_flags: &[],
    fpu_flags: &[],
    rustc_features: &[],
};

/// It assumes no more than a processor with 16 registers has.
const PORTABLE: Machine = Machine {
    level: Level::PORTABLE,
    isa: Isa::Any,
    lanes: 1,
    float_lanes: 1,
    vector_registers: 16,
    most_sums: 9,
    // The C says for itself whether it fuses.
    has_fma: false,
    has_bf16: false,
    has_spare_adders: false,
    byte_dot: ByteDot::Single,
    sums_in_floats: false,
    loads_unaligned: false,
    compact: Compact {
        bytes: TileShapes { rows: &[3, 2], vectors: 2, vectors_of_one_row: 4 },
        floats: TileShapes { rows: &[4, 3], vectors: 2, vectors_of_one_row: 4 },
        pixels: &[4, 3, 5, 2],
        products_per_pass: 32,
    },
    has_room: false,
    cache_size: 16 << 10,
    emitter: Emitter::C,
    cranelift_flags: &[],
    c_macro: None,
    c_flags: &[],
    fpu_flags: &[],
    rustc_features: &[],
};

const ARMV6_M: Machine = Machine {
    level: Level::ARMV6_M,
    isa: Isa::Thumb,
    compact: Compact {
        bytes: TileShapes { rows: &[2], vectors: 2, vectors_of_one_row: 2 },
        floats: SOFT_FLOATS,
        pixels: &[2],
        products_per_pass: 16,
    },
    c_flags: &["-mthumb", "-march=armv6s-m", "-mfloat-abi=soft"],
    ..PORTABLE
};

const ARMV7_M: Machine = Machine {
    level: Level::ARMV7_M,
    isa: Isa::Thumb,
    vector_registers: 32,
    most_sums: 16,
    loads_unaligned: true,
    compact: Compact { floats: SCALAR_FLOATS, ..PORTABLE.compact },
    c_flags: &["-mthumb", "-march=armv7-m", "-mfloat-abi=soft"],
    // No float crosses the C ABI, so the code links with programs of either convention.
    fpu_flags: &["-mfpu=fpv4-sp-d16", "-mfloat-abi=softfp"],
    ..PORTABLE
};

const ARMV7E_M: Machine = Machine {
    level: Level::ARMV7E_M,
    byte_dot: ByteDot::Pairs,
    compact: Compact { bytes: TileShapes { rows: &[2], vectors: 2, vectors_of_one_row: 4 }, ..ARMV7_M.compact },
    c_flags: &["-mthumb", "-march=armv7e-m", "-mfloat-abi=soft"],
    ..ARMV7_M
};

const ARMV8_1_M: Machine = Machine {
    level: Level::ARMV8_1_M,
    lanes: 4,
    byte_dot: ByteDot::Across,
    compact: Compact { pixels: &[3, 2], ..ARMV7E_M.compact },
    c_flags: &["-mthumb", "-march=armv8.1-m.main+mve", "-mfloat-abi=softfp"],
    fpu_flags: &["-march=armv8.1-m.main+mve+fp"],
    ..ARMV7E_M
};

/// NEON is optional here, and flushes subnormal numbers.
const ARMV7_A: Machine = Machine {
    level: Level::ARMV7_A,
    isa: Isa::Armv7,
    cache_size: 256 << 10,
    c_flags: &["-mthumb", "-march=armv7-a", "-mfpu=vfpv3-d16", "-mfloat-abi=hard"],
    fpu_flags: &[],
    ..ARMV7E_M
};

const RV32IMC: Machine = Machine {
    level: Level::RV32IMC,
    isa: Isa::Riscv32,
    compact: Compact {
        bytes: TileShapes { rows: &[4, 3], vectors: 4, vectors_of_one_row: 8 },
        floats: SOFT_FLOATS,
        pixels: &[6, 5, 4, 3, 2],
        products_per_pass: 128,
    },
    c_flags: &["-march=rv32imc", "-mabi=ilp32", "-mcmodel=medany"],
    ..PORTABLE
};

/// An engine has perhaps only SSE4 to run it on.
const SIMD128: Machine = Machine {
    level: Level::SIMD128,
    isa: Isa::Wasm32,
    emitter: Emitter::C,
    cranelift_flags: &[],
    c_flags: &["-msimd128", "-mbulk-memory"],
    rustc_features: &[],
    ..X86_64_V2
};

/// In the order of [`Level::ALL`], so the first of an instruction set is its baseline.
pub(super) static MACHINES: [Machine; Level::ALL.len()] = [
    X86_64_V2,
    X86_64_V3,
    Machine {
        level: Level::X86_64_V3_AVXVNNI,
        byte_dot: ByteDot::Unsigned,
        rustc_features: &[RUSTC_AVX2, &["avxvnni"]],
        ..X86_64_V3
    },
    X86_64_V4,
    X86_64_V4_VNNI,
    X86_64_V4_BF16,
    Machine {
        level: Level::X86_64_V4_ZEN5,
        has_spare_adders: true,
        rustc_features: &[RUSTC_AVX2, RUSTC_AVX512, &["avx512vnni", "avx512bf16", "avxvnni", "sse4a"]],
        ..X86_64_V4_BF16
    },
    ARMV8_A,
    Machine {
        level: Level::ARMV8_A_DOTPROD,
        byte_dot: ByteDot::Signed,
        c_macro: Some("__ARM_FEATURE_DOTPROD"),
        rustc_features: &[&["neon", "dotprod"]],
        ..ARMV8_A
    },
    RV64GC,
    ARMV6_M,
    ARMV7_M,
    ARMV7E_M,
    ARMV8_1_M,
    ARMV7_A,
    RV32IMC,
    SIMD128,
    PORTABLE,
];

/// The suffixes that a processor's name can take, each with the level that it implies.
pub(super) const EXTENSIONS: &[(&str, Level)] = &[
    ("avx2", Level::X86_64_V3),
    ("avx512", Level::X86_64_V4),
    ("vnni", Level::X86_64_V4_VNNI),
    ("bf16", Level::X86_64_V4_BF16),
    ("zen5", Level::X86_64_V4_ZEN5),
    ("avxvnni", Level::X86_64_V3_AVXVNNI),
    ("dotprod", Level::ARMV8_A_DOTPROD),
];

/// A processor that is known by a name of its own.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Core {
    pub name: &'static str,
    pub level: Level,
    /// The triple that it is usually built for.
    pub triple: &'static str,
}

pub(super) static CORES: &[Core] = &[
    Core { name: "cortex-m0", level: Level::ARMV6_M, triple: "thumbv6m-none-eabi" },
    Core { name: "cortex-m0plus", level: Level::ARMV6_M, triple: "thumbv6m-none-eabi" },
    Core { name: "cortex-m23", level: Level::ARMV6_M, triple: "thumbv8m.base-none-eabi" },
    Core { name: "cortex-m3", level: Level::ARMV7_M, triple: "thumbv7m-none-eabi" },
    Core { name: "cortex-m4", level: Level::ARMV7E_M, triple: "thumbv7em-none-eabihf" },
    Core { name: "cortex-m7", level: Level::ARMV7E_M, triple: "thumbv7em-none-eabihf" },
    Core { name: "cortex-m33", level: Level::ARMV7E_M, triple: "thumbv8m.main-none-eabihf" },
    Core { name: "cortex-m55", level: Level::ARMV8_1_M, triple: "thumbv8m.main-none-eabihf" },
    Core { name: "cortex-m85", level: Level::ARMV8_1_M, triple: "thumbv8m.main-none-eabihf" },
    Core { name: "rv32imc", level: Level::RV32IMC, triple: "riscv32imc-unknown-none-elf" },
    Core { name: "rv32imac", level: Level::RV32IMC, triple: "riscv32imac-unknown-none-elf" },
];
