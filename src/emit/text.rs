//! The code that an object and a shared library both hold, with its one table of symbols.
//!
//! The image's code stays in one piece, since its calls are already resolved, and the symbols are laid over it. So nothing
//! is undefined, and only the [selector](Selector) has relocations.

use std::ops::Range;

use castnet_runtime_stub::{Function, Image};
use cranelift_object::object::RelocationFlags;

use super::EmitError;
use super::names::{function_prefixes, words};
use crate::codegen::{Export, Selector, protection};
use crate::target::{Isa, Target};

pub(super) struct Text {
    /// The image's code, and then its selector.
    pub code: Vec<u8>,
    /// The local ones come first.
    pub routines: Vec<Routine>,
    pub word: Option<Word>,
    /// The type and the value of the GNU property that claims branch protection.
    pub property: Option<(u32, u32)>,
}

pub(super) struct Routine {
    pub name: String,
    /// From the start of the code. That of a Thumb function is odd.
    pub address: u64,
    pub size: u64,
    /// The others are for profilers and debuggers.
    pub is_exported: bool,
}

/// The selector's writable word, which starts as 0.
pub(super) struct Word {
    pub name: String,
    /// Where each reference to it is in the code, its kind and its addend.
    pub relocations: Vec<(usize, RelocationFlags, i64)>,
}

impl Word {
    pub const SIZE: u64 = size_of::<u32>() as u64;
}

impl Text {
    /// Each label becomes a local symbol.
    pub fn new(
        image: &Image,
        labels: &[(String, Range<usize>)],
        target: &Target,
        name: &str,
    ) -> Result<Self, EmitError> {
        let isa = target.isa();
        let prefixes = function_prefixes(image, name)?;
        let selector = Selector::new(image, target)?;
        let mut code = image.code.clone();
        if let Some(selector) = &selector {
            code.resize(selector.start, 0);
            code.extend(&selector.code);
        }

        let is_thumb = matches!(isa, Isa::Thumb | Isa::Armv7);
        let local = |name: String, range: &Range<usize>| Routine {
            name,
            address: range.start as u64 + u64::from(is_thumb),
            size: range.len() as u64,
            is_exported: false,
        };
        let mut routines: Vec<Routine> =
            labels.iter().map(|(label, range)| local(format!("{name}.{}", words(label)), range)).collect();
        for (export, range) in exports(image, labels, selector.as_ref()) {
            let symbol = match export {
                Export::Run(number) => format!("{}_run", prefixes[number]),
                Export::RunTraced(number) => format!("{}_run_traced", prefixes[number]),
                Export::Level => format!("{name}_level"),
                Export::LimitLevel => format!("{name}_limit_level"),
            };
            routines.push(Routine { is_exported: true, ..local(symbol, &range) });
        }

        let relocations = selector.map(|selector| selector.relocations).filter(|all| !all.is_empty());
        let word = relocations.map(|relocations| Word { name: format!("{name}.lacking"), relocations });
        // A program is protected only if all its parts make this claim. Code from a stored stream may have no pads.
        let is_padded = |function: &Function| protection::begins_with_pad(isa, &image.code[function.entry as usize..]);
        let property = protection::elf_property(isa).filter(|_| image.functions.iter().all(is_padded));
        Ok(Self { code, routines, word, property })
    }
}

/// What the selector exports, and the image's own entry points where it has none for them.
fn exports(
    image: &Image,
    labels: &[(String, Range<usize>)],
    selector: Option<&Selector>,
) -> Vec<(Export, Range<usize>)> {
    let mut exports = selector.map_or_else(Vec::new, |selector| selector.exports.clone());
    for (number, function) in image.functions.iter().enumerate() {
        for (export, entry) in
            [(Export::Run(number), Some(function.entry)), (Export::RunTraced(number), function.traced_entry)]
        {
            let Some(start) = entry.filter(|_| selector.is_none_or(|selector| !selector.exports(export))) else {
                continue;
            };
            let start = start as usize;
            exports.push((
                export,
                start..labels.iter().find(|(_, range)| range.start == start).map_or(start, |(_, range)| range.end),
            ));
        }
    }
    exports
}
