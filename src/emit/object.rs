//! The object file: the [text](Text) and the weights, in the target's format.

use std::io::Write;
use std::ops::Range;

use castnet_runtime_stub::Image;
use castnet_runtime_stub::abi::ALIGNMENT;
use cranelift_codegen::{isa, settings};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_object::object::write::{
    Object, Relocation, SectionId, StandardSection, Symbol, SymbolId, SymbolSection,
};
use cranelift_object::object::{
    Architecture, BinaryFormat, Endianness, FileFlags, SectionFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope,
    elf, macho,
};
use cranelift_object::{ObjectBuilder, ObjectModule};

use super::text::{Routine, Text, Word};
use super::{EmitError, Weights};
use crate::target::{Isa, System, Target};

/// Writes `image` as an object in the target's format. Each label becomes a local symbol, for profilers and debuggers.
pub(crate) fn object(
    image: &Image,
    labels: &[(String, Range<usize>)],
    target: &Target,
    name: &str,
    weights: Weights,
    out: impl Write,
) -> Result<(), EmitError> {
    let text = Text::new(image, labels, target, name)?;
    let (mut object, code) = with_code(&text.code, target, name)?;
    text.routines.into_iter().for_each(|routine| add_routine(&mut object, code, routine));
    if let Some(word) = text.word {
        add_word(&mut object, code, word)?;
    }
    if weights == Weights::Embedded {
        add_weights(&mut object, target.isa(), format!("{name}_weights"), &image.weights)?;
    }
    if let Some((property, value)) = text.property {
        object.add_elf_gnu_property_u32(property, value);
    }
    object.write_stream(out).map_err(failure)
}

/// Adds the selector's word, and its references to it.
fn add_word(object: &mut Object, code: SymbolId, word: Word) -> Result<(), EmitError> {
    let data = object.section_id(StandardSection::UninitializedData);
    let symbol = object.add_symbol(Symbol {
        name: word.name.into_bytes(),
        value: 0,
        size: Word::SIZE,
        kind: SymbolKind::Data,
        scope: SymbolScope::Compilation,
        weak: false,
        section: SymbolSection::Undefined,
        flags: SymbolFlags::None,
    });
    object.add_symbol_bss(symbol, data, Word::SIZE, Word::SIZE);
    let &Symbol { value, section, .. } = object.symbol(code);
    let text = section.id().expect("the code is in a section");
    word.relocations.iter().try_for_each(|&(at, flags, addend)| {
        object.add_relocation(text, Relocation { offset: value + at as u64, symbol, addend, flags }).map_err(failure)
    })
}

/// An object that holds `code`, and the symbol at its start.
fn with_code<'a>(code: &[u8], target: &Target, name: &str) -> Result<(Object<'a>, SymbolId), EmitError> {
    if target.isa().is_32_bit() {
        return Ok(with_32_bit_code(code, target, name));
    }
    let flags = settings::Flags::new(settings::builder());
    let isa = isa::lookup(target.triple()).map_err(failure)?.finish(flags).map_err(failure)?;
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

/// The same, for an architecture that Cranelift does not know. No float crosses the C ABI, so an object for Arm claims no
/// convention for them, and links with programs of either.
fn with_32_bit_code<'a>(code: &[u8], target: &Target, name: &str) -> (Object<'a>, SymbolId) {
    let (architecture, e_flags) = match target.isa() {
        Isa::Riscv32 => (Architecture::Riscv32, elf::EF_RISCV_RVC),
        _ => (Architecture::Arm, elf::EF_ARM_EABI_VER5),
    };
    let mut object = Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
    object.flags = FileFlags::Elf { os_abi: elf::ELFOSABI_NONE, abi_version: 0, e_flags };
    let text = object.section_id(StandardSection::Text);
    object.append_section_data(text, code, ALIGNMENT as u64);
    if target.system() != System::Bare {
        object.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Linker);
    }
    let symbol = object.add_symbol(Symbol {
        name: format!("{name}_code").into_bytes(),
        value: 0,
        size: 0,
        kind: SymbolKind::Label,
        scope: SymbolScope::Compilation,
        weak: false,
        section: SymbolSection::Section(text),
        flags: SymbolFlags::None,
    });
    (object, symbol)
}

/// Names a range of the code that starts at the symbol `code`.
fn add_routine(object: &mut Object, code: SymbolId, routine: Routine) {
    let &Symbol { value, section, .. } = object.symbol(code);
    // Apple's linker cuts a section at each ordinary symbol, and drops the pieces that no relocation reaches.
    let flags = match object.format() {
        BinaryFormat::MachO => SymbolFlags::MachO { n_desc: macho::N_ALT_ENTRY },
        _ => SymbolFlags::None,
    };
    let name = routine.name.into_bytes();
    let value = value + routine.address;
    let size = routine.size;
    let scope = if routine.is_exported { SymbolScope::Dynamic } else { SymbolScope::Compilation };
    object.add_symbol(Symbol { name, value, size, kind: SymbolKind::Text, scope, weak: false, section, flags });
}

/// Code reaches its data by distances of 32 bits, so large weights must not come between the two.
fn large_section(object: &mut Object, isa: Isa) -> SectionId {
    // GNU's linkers put this name last, and newer versions of lld put this flag first. Older ones heed neither, but
    // put first what is read-only and not of the type PROGBITS. Any type that a system may define will do.
    let kind = SectionKind::Elf(elf::SHT_LOOS + 0x636e);
    let section = object.add_section(Vec::new(), b".lrodata".to_vec(), kind);
    object.section_mut(section).flags =
        SectionFlags::Elf { sh_flags: u64::from(elf::SHF_ALLOC) | isa.large_section_flag() };
    section
}

/// The object borrows the weights, which may be gigabytes.
fn add_weights<'a>(object: &mut Object<'a>, isa: Isa, name: String, weights: &'a [u8]) -> Result<(), EmitError> {
    let is_elf = object.format() == BinaryFormat::Elf;
    if !is_elf && weights.len() >= 1 << 31 {
        return Err(failure(format!(
            "the weights have {} bytes, and a program for this system holds less than 2 GiB: keep them in a file, \
             with `--weights file`",
            weights.len()
        )));
    }
    let section = if is_elf && weights.len() > 1 << 30 {
        large_section(object, isa)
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
    Ok(())
}

pub(super) fn failure(error: impl ToString) -> EmitError {
    EmitError::Object(error.to_string())
}

#[cfg(test)]
mod tests {
    use castnet_runtime_stub::ImageParts;

    use super::*;

    /// Its pages are never written, so they take no memory.
    fn image_of_zeros(target: &Target, size: usize) -> Image {
        let mut parts = ImageParts::new(target.to_string(), target.processor());
        parts.weights = vec![0; size];
        // SAFETY: it has no function to run.
        unsafe { Image::from_parts(parts) }
    }

    #[test]
    fn stored_code_without_landing_pads_claims_no_protection() {
        for architecture in ["x86_64", "aarch64"] {
            let path = format!("{}/tests/fixtures/v1/{architecture}.cnb", env!("CARGO_MANIFEST_DIR"));
            // SAFETY: the image is never run.
            let image = unsafe { Image::from_stream(&std::fs::read(path).unwrap()) }.unwrap();
            let mut written = Vec::new();
            object(&image, &[], &Target::of(&image).unwrap(), "m", Weights::Embedded, &mut written).unwrap();
            let text = String::from_utf8_lossy(&written);
            assert!(text.contains(".note.GNU-stack") && !text.contains(".note.gnu.property"));
        }
    }

    #[test]
    fn weights_that_no_program_could_hold_are_refused() {
        for triple in ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"] {
            let target = Target::new(Some(triple), None).unwrap();
            let image = image_of_zeros(&target, 1 << 31);
            let write = |weights| object(&image, &[], &target, "m", weights, std::io::sink());
            assert!(write(Weights::Embedded).unwrap_err().to_string().contains("--weights file"));
            assert!(write(Weights::File).is_ok());
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    #[ignore = "needs lld, and 5 GB of disk"]
    fn lld_links_weights_of_more_than_2_gib() {
        use std::fs::{self, File};
        use std::process::Command;

        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let target = Target::host().unwrap();
        let image = image_of_zeros(&target, (1 << 31) + (1 << 20));
        object(&image, &[], &target, "m", Weights::Embedded, File::create(path("m.o")).unwrap()).unwrap();
        let main = r#"
            #include <stdio.h>
            int main(void) { printf("ends: %d %d", m_weights[0], m_weights[M_WEIGHTS_SIZE - 1]); }"#;
        fs::write(
            path("main.c"),
            crate::emit::header(&image, &target, "m", Weights::Embedded, crate::emit::Linking::Static).unwrap() + main,
        )
        .unwrap();
        let flags = ["-O2", "-fPIE", "-pie", "-fuse-ld=lld", "-Wl,--build-id=none", "main.c", "m.o"];
        assert!(Command::new("cc").current_dir(&folder).args(flags).status().unwrap().success());
        assert_eq!(Command::new(path("a.out")).output().unwrap().stdout, b"ends: 0 0");
    }
}
