//! What a caller can choose.

use super::dump::Dump;
use crate::target::{Goal, Target};

/// How to compile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileOptions {
    /// The machine to compile for.
    pub target: Target,
    /// What products may round their operands to. By default they round nothing.
    pub precision: Precision,
    /// Whether to run the graph passes. On by default.
    pub optimize: bool,
    /// Whether 3 by 3 convolutions may use Winograd's method. It is up to three times as fast, but makes their float
    /// weights up to four times as large. The same goes for his inner product, by which a Zen 5 multiplies large matrices a quarter
    /// faster. On by default, unless the target's goal is [size](crate::Goal::Size).
    pub winograd: bool,
    /// Whether each function gets a second entry point, which reports its kernels to a tracer.
    pub instrument: bool,
    /// The stages whose text is kept for [`Compiled::dumps`](crate::Compiled::dumps).
    pub dumps: Vec<Dump>,
}

/// The numbers that products multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Those that the model has.
    F32,
    /// The nearest `bf16`, which keeps two or three decimal digits. Weights take half the room, and a level that has the
    /// instruction multiplies twice as fast. Sums, norms, softmax, inputs and outputs stay `f32`. It needs the graph passes.
    Bf16,
}

impl CompileOptions {
    /// The defaults for a target.
    pub fn new(target: Target) -> Self {
        Self {
            winograd: target.goal() == Goal::Speed,
            target,
            precision: Precision::F32,
            optimize: true,
            instrument: false,
            dumps: Vec::new(),
        }
    }
}
