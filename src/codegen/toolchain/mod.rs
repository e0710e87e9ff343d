//! Turns printed C into the code of an image, with the user's cross compiler.
//!
//! The compiler's helpers for division and software floats are linked in, and all goes into one piece that needs no
//! relocation. So a 32-bit image is like any other, and the object and the stream hold the same bytes.

mod compiler;
mod stack;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use compiler::{Compiler, failure};
use object::read::elf::ElfFile32;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};
use stack::Stack;

use super::{Code, Result, Routine, Source, Tracing};
use crate::target::{Isa, Target};

/// What the names of the entry points begin with.
const EXPORT: &str = "export_";

const FLAGS: &[&str] = &[
    "-std=c99",
    "-O2",
    "-ffreestanding",
    "-fno-math-errno",
    "-fno-tree-vectorize",
    "-fno-tree-slp-vectorize",
    "-fno-jump-tables",
    "-fno-stack-protector",
    "-fno-unwind-tables",
    "-fno-asynchronous-unwind-tables",
];

/// Code reaches its few constants by their distance. The helpers come last, so that they can be told apart.
const SCRIPT: &str = "
SECTIONS {
    .text START : {
        KEEP(model.o(.text .text.*))
        helpers_begin = .;
        *(.text .text.*)
        helpers_end = .;
        *(.rodata .rodata.* .srodata .srodata.*)
    }
    .data : { *(.data .data.* .sdata .sdata.* .bss .bss.* .sbss .sbss.* COMMON) }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame* .note.* .comment) }
}
ASSERT(SIZEOF(.data) == 0, \"the code would need writable globals\")
";

/// Arm's helpers refer to these, which would bring in signals and an unwinder. No divisor is 0, and nothing throws.
const ARM_STUBS: &str = "
void __aeabi_idiv0(void) {}
void __aeabi_ldiv0(void) __attribute__((alias(\"__aeabi_idiv0\")));
void __aeabi_unwind_cpp_pr0(void) __attribute__((alias(\"__aeabi_idiv0\")));
void __aeabi_unwind_cpp_pr1(void) __attribute__((alias(\"__aeabi_idiv0\")));
";

/// The code of an image, and what is known of its entry points.
pub(crate) struct Built {
    pub code: Code,
    stack: Stack,
}

impl Built {
    /// The entry point of the function with this number. In WebAssembly it has no offset.
    pub fn entry(&self, number: usize, tracing: Tracing) -> Routine {
        let name = format!("{EXPORT}{number}_{}", if tracing == Tracing::On { "run_traced" } else { "run" });
        let offset = self.code.labels.iter().find(|(label, _)| *label == name).map_or(0, |(_, range)| range.start);
        Routine { offset, stack_size: self.stack.of(&Source::entry(number, tracing)) }
    }
}

/// Compiles `source`, which has so many `functions`.
pub(crate) fn build(source: &Source, functions: usize, is_traced: bool, target: &Target) -> Result<Built> {
    let compiler = Compiler::find(target)?;
    let prefixes: Vec<String> = (0..functions).map(|number| format!("{EXPORT}{number}")).collect();
    let stubs = if matches!(target.isa(), Isa::Thumb | Isa::Armv7) { ARM_STUBS } else { "" };
    write_source(&compiler, |out| write!(out, "{}{stubs}", source.exporting(&prefixes, is_traced)))?;
    let machine = target.machines()[0];
    // gcc knows the M85 only from version 13.
    let core = target.core().filter(|_| target.isa() == Isa::Thumb).map(|core| core.replace("m85", "m55"));
    let tuning = core.map(|core| format!("-mtune={core}"));
    let mut flags = [FLAGS, machine.c_flags].concat();
    flags.extend(machine.fpu_flags.iter().filter(|_| source.has_floats && target.has_optional_fpu()));
    flags.extend(tuning.as_deref());
    flags.extend((target.isa() != Isa::Wasm32).then_some("-fPIE"));
    compiler.run(&[&flags[..], &["-fstack-usage", "-c", "model.c", "-o", "model.o"]].concat())?;
    let (code, helpers) = match target.isa() {
        Isa::Wasm32 => (Code { bytes: compiler.read("model.o")?, labels: Vec::new() }, 0),
        _ => link(&compiler, target)?,
    };
    let report = compiler.read("model.su")?;
    Ok(Built { code, stack: Stack::new(source, &String::from_utf8_lossy(&report), helpers)? })
}

/// Compiles what `write` writes to WebAssembly: an object, or with `exports` a module.
pub(crate) fn webassembly(
    target: &Target,
    exports: Option<&[String]>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<Vec<u8>> {
    let compiler = Compiler::find(target)?;
    write_source(&compiler, write)?;
    let exported: Vec<String> = exports.into_iter().flatten().map(|name| format!("-Wl,--export={name}")).collect();
    let linking: &[&str] = if exports.is_some() { &["-nostdlib", "-Wl,--no-entry,--stack-first"] } else { &["-c"] };
    let mut flags = [FLAGS, target.machines()[0].c_flags, linking, &["model.c", "-o", "model.wasm"]].concat();
    flags.extend(exported.iter().map(String::as_str));
    compiler.run(&flags)?;
    compiler.read("model.wasm")
}

fn write_source(compiler: &Compiler, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(File::create(compiler.path("model.c")).map_err(failure)?);
    write(&mut out).and_then(|()| out.flush()).map_err(failure)
}

/// Links `model.o` with the helpers that it calls. Gives the code, and the stack that those may take.
fn link(compiler: &Compiler, target: &Target) -> Result<(Code, usize)> {
    let machine_flags = target.machines()[0].c_flags;
    let library = compiler.run(&[machine_flags, &["-print-libgcc-file-name"]].concat())?;
    let library = Some(library.trim()).filter(|path| Path::new(path).is_file());
    let link_at = |start: &str| {
        fs::write(compiler.path("model.ld"), SCRIPT.replace("START", start)).map_err(failure)?;
        let mut flags =
            [machine_flags, &["-nostdlib", "-static", "-T", "model.ld", "model.o", "-o", "model.elf"]].concat();
        flags.push("-Wl,--gc-sections,--build-id=none,--entry=helpers_begin");
        flags.extend(compiler.is_clang().then_some("-fuse-ld=lld").into_iter().chain(library));
        compiler.run(&flags).map_err(|error| match library {
            Some(_) => error,
            None => failure(format_args!(
                "this compiler lacks its library of helpers for {target}: install that, use gcc, or use `-o OUT.c`. {error}"
            )),
        })?;
        extract(&compiler.read("model.elf")?, target.isa())
    };
    let linked = link_at("0x10000000")?;
    if link_at("0x21234000")?.0.bytes != linked.0.bytes {
        return Err(failure("this compiler makes code that runs at only one address: use `-o OUT.c`"));
    }
    Ok(linked)
}

fn extract(elf: &[u8], isa: Isa) -> Result<(Code, usize)> {
    let file = ElfFile32::<LittleEndian>::parse(elf).map_err(failure)?;
    let text = file.section_by_name(".text").ok_or_else(|| failure("the linker made no code"))?;
    let bytes = text.data().map_err(failure)?.to_vec();
    let mut labels = Vec::new();
    let mut helpers = 0..0;
    for symbol in file.symbols().filter(|symbol| symbol.section_index() == Some(text.index())) {
        // The address of a Thumb function is odd.
        let offset = (symbol.address().wrapping_sub(text.address()) & !1) as usize;
        match symbol.name().map_err(failure)? {
            "helpers_begin" => helpers.start = offset,
            "helpers_end" => helpers.end = offset,
            name if symbol.kind() == SymbolKind::Text => {
                let end = offset.saturating_add(symbol.size() as usize).min(bytes.len());
                labels.push((name.trim_start_matches("cn_").to_owned(), offset.min(end)..end));
            }
            _ => {}
        }
    }
    labels.sort_by_key(|(name, range)| (range.start, name.clone()));
    let helpers = bytes.get(helpers).ok_or_else(|| failure("the linker did not follow its script"))?;
    let stack = stack::taken_by(isa, helpers);
    Ok((Code { bytes, labels }, stack))
}
