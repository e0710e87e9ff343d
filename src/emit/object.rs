//! The object file. The image's code goes in as one piece, since its calls are already resolved, and the symbols are
//! laid over it. So the object has no relocation and no undefined symbol.

use std::io::Write;
use std::ops::Range;

use castnet_runtime_stub::Image;
use castnet_runtime_stub::abi::ALIGNMENT;
use cranelift_codegen::{isa, settings};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_object::object::write::{Object, StandardSection, Symbol, SymbolId, SymbolSection};
use cranelift_object::object::{
    Architecture, BinaryFormat, SectionFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope, elf, macho,
};
use cranelift_object::{ObjectBuilder, ObjectModule};

use super::names::{function_prefixes, words};
use super::{EmitError, Weights};
use crate::target::Target;

/// Writes `image` as an object in the target's format. Each label becomes a local symbol, for profilers and debuggers.
pub(crate) fn object(
    image: &Image,
    labels: &[(String, Range<usize>)],
    target: &Target,
    name: &str,
    weights: Weights,
    out: impl Write,
) -> Result<(), EmitError> {
    let prefixes = function_prefixes(image, name)?;
    let (mut object, code) = with_code(&image.code, target, name)?;
    for (label, range) in labels {
        add_function(&mut object, code, format!("{name}.{}", words(label)), range.clone(), SymbolScope::Compilation);
    }
    for (function, prefix) in image.functions.iter().zip(prefixes) {
        for (suffix, entry) in [("run", Some(function.entry)), ("run_traced", function.traced_entry)] {
            let Some(start) = entry.map(|entry| entry as usize) else { continue };
            let end = labels.iter().find(|(_, range)| range.start == start).map_or(start, |(_, range)| range.end);
            add_function(&mut object, code, format!("{prefix}_{suffix}"), start..end, SymbolScope::Dynamic);
        }
    }
    if weights == Weights::Embedded {
        add_weights(&mut object, format!("{name}_weights"), &image.weights);
    }
    object.write_stream(out).map_err(failure)
}

/// An object that holds `code`, and the symbol at its start.
fn with_code<'a>(code: &[u8], target: &Target, name: &str) -> Result<(Object<'a>, SymbolId), EmitError> {
    let flags = settings::Flags::new(settings::builder());
    let isa = isa::lookup(target.triple().clone()).map_err(failure)?.finish(flags).map_err(failure)?;
    let mut module = ObjectModule::new(ObjectBuilder::new(isa, name, default_libcall_names()).map_err(failure)?);
    let signature = module.make_signature();
    let id = module.declare_function(&format!("{name}_code"), Linkage::Local, &signature).map_err(failure)?;
    module.define_function_bytes(id, ALIGNMENT as u64, code, &[]).map_err(failure)?;
    let mut product = module.finish();
    let symbol = product.function_symbol(id);
    // With a size it would overlap every label, and a profiler could give it their samples.
    product.object.symbol_mut(symbol).size = 0;
    Ok((product.object, symbol))
}

/// Names a range of the code that starts at the symbol `code`.
fn add_function(object: &mut Object, code: SymbolId, name: String, range: Range<usize>, scope: SymbolScope) {
    let &Symbol { value, section, .. } = object.symbol(code);
    // Apple's linker cuts a section at each ordinary symbol, and drops the pieces that no relocation reaches.
    let flags = match object.format() {
        BinaryFormat::MachO => SymbolFlags::MachO { n_desc: macho::N_ALT_ENTRY },
        _ => SymbolFlags::None,
    };
    let (name, value, size) = (name.into_bytes(), value + range.start as u64, range.len() as u64);
    object.add_symbol(Symbol { name, value, size, kind: SymbolKind::Text, scope, weak: false, section, flags });
}

const SHF_X86_64_LARGE: u64 = 0x1000_0000;

/// The object borrows the weights, which may be gigabytes.
fn add_weights<'a>(object: &mut Object<'a>, name: String, weights: &'a [u8]) {
    // x86-64 code reaches its data by 32-bit distances, so the linker must put large data after all the rest.
    let is_large = weights.len() > 1 << 30 && object.architecture() == Architecture::X86_64;
    let section = if is_large && object.format() == BinaryFormat::Elf {
        let section = object.add_section(Vec::new(), b".lrodata".to_vec(), SectionKind::ReadOnlyData);
        object.section_mut(section).flags =
            SectionFlags::Elf { sh_flags: u64::from(elf::SHF_ALLOC) | SHF_X86_64_LARGE };
        section
    } else {
        object.section_id(StandardSection::ReadOnlyData)
    };
    // Linkers drop an empty section, and its alignment with it.
    object.set_section_data(section, if weights.is_empty() { &[0] } else { weights }, ALIGNMENT as u64);
    object.add_symbol(Symbol {
        name: name.into_bytes(),
        value: 0,
        size: weights.len().max(1) as u64,
        kind: SymbolKind::Data,
        scope: SymbolScope::Dynamic,
        weak: false,
        section: SymbolSection::Section(section),
        flags: SymbolFlags::None,
    });
}

fn failure(error: impl ToString) -> EmitError {
    EmitError::Object(error.to_string())
}
