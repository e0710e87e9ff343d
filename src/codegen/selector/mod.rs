//! The selector: the few instructions through which an object's callers reach the best level that the processor has.
//!
//! It follows the image's code, and uses only what every processor of the architecture has. Asking the processor takes
//! tens of microseconds in a virtual machine, so the answer is kept in one private word: the complement of the extensions
//! that may be used. That is never 0, so 0 means that nobody has asked yet. Threads that race there write the same value.
//!
//! That word is the only writable global of an object, and the only thing that it has relocations for. A run jumps on to
//! its level with the caller's arguments untouched.

mod aarch64;
mod x86_64;

use std::ops::Range;

use castnet_runtime_stub::{Function, Image};
use cranelift_object::object::RelocationFlags;

use super::Result;
use crate::target::{Isa, System, Target};

/// A routine that the object exports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Export {
    /// The entry point of the function with this number.
    Run(usize),
    RunTraced(usize),
    /// `() -> level`: the extensions of the level that runs use, or -1 if there is none.
    Level,
    /// `(level) -> level`: allows only these extensions from now on, and then does the same.
    LimitLevel,
}

#[derive(Debug, Default)]
pub(crate) struct Selector {
    /// Its offset from the start of the image's code. All its other offsets are from there too.
    pub start: usize,
    pub code: Vec<u8>,
    pub exports: Vec<(Export, Range<usize>)>,
    /// The references to the word: where each is, its kind and its addend.
    pub relocations: Vec<(usize, RelocationFlags, i64)>,
    /// The stack that it uses before it jumps.
    pub stack_size: u64,
}

/// What a selector chooses between.
struct Choices {
    /// The extensions that each level needs, the best first.
    levels: Vec<u16>,
    /// For each entry point, its offset at each of those levels.
    entries: Vec<(Export, Vec<usize>)>,
}

impl Selector {
    /// That of an object, unless there is nothing to find out or no way to ask.
    pub fn new(image: &Image, target: &Target) -> Result<Option<Self>> {
        let choices = Choices::new(image);
        let empty = Self { start: image.code.len().next_multiple_of(16), ..Self::default() };
        match target.isa() {
            Isa::X86_64 => Ok(Some(x86_64::selector(empty, &choices, target.system()))),
            Isa::Aarch64 if choices.levels == [0] => Ok(None),
            Isa::Aarch64 => match target.system() {
                System::Linux | System::Android => Some(aarch64::Probe::IdRegister),
                System::Windows => Some(aarch64::Probe::SharedPage),
                System::Bare | System::MacOs | System::Other => None,
            }
            .map(|probe| aarch64::selector(empty, &choices, probe, target.triple().binary_format))
            .transpose(),
            Isa::Riscv64 | Isa::Thumb | Isa::Armv7 | Isa::Riscv32 | Isa::Wasm32 | Isa::Any => Ok(None),
        }
    }

    pub fn exports(&self, export: Export) -> bool {
        self.exports.iter().any(|(known, _)| *known == export)
    }

    /// The offset of the next instruction.
    pub fn end(&self) -> usize {
        self.start + self.code.len()
    }

    /// Exports what `write` adds.
    fn export(&mut self, export: Export, write: impl FnOnce(&mut Self)) {
        let start = self.end();
        write(self);
        self.exports.push((export, start..self.end()));
    }
}

impl Choices {
    fn new(image: &Image) -> Self {
        // No processor that this version can recognize has a level of a later one, whose bits are higher.
        let known = image
            .levels()
            .rev()
            .filter_map(|(needs, functions)| Some((u16::try_from(needs.features.bits()).ok()?, functions)));
        let (levels, functions): (Vec<u16>, Vec<&[Function]>) = known.unzip();
        let mut entries = Vec::new();
        for (number, function) in image.functions.iter().enumerate() {
            let offsets = |entry: fn(&Function) -> Option<u64>| {
                functions.iter().map(|all| Some(entry(&all[number])? as usize)).collect::<Option<Vec<_>>>()
            };
            entries.extend(offsets(|function| Some(function.entry)).map(|offsets| (Export::Run(number), offsets)));
            let traced = function.traced_entry.and(offsets(|function| function.traced_entry));
            entries.extend(traced.map(|offsets| (Export::RunTraced(number), offsets)));
        }
        Self { levels, entries }
    }
}
