//! The ELF file of a shared library, which leaves its loader nothing to relocate or look up.
//!
//! It has four segments: the tables, the code, what is writable, and the constants. Those come last, so that no size of
//! weights puts the selector's word out of the code's reach. The file has no padding between them: each is loaded one page
//! further from its offset than the one before.

use std::borrow::Cow;
use std::io::Write;

use castnet_runtime_stub::abi::ALIGNMENT;
use cranelift_object::object::write::elf::{
    Class, FileHeader, ProgramHeader, SectionHeader, SectionIndex, Sym, Writer,
};
use cranelift_object::object::write::{StreamingBuffer, StringId};
use cranelift_object::object::{Endianness, RelocationFlags, RelocationKind, elf};

use super::EmitError;
use super::object::failure;
use super::text::{Routine, Text, Word};

/// The largest page that a kernel may have. Android's are up to 16 KB, and Linux's on Arm up to 64 KB.
const PAGE: u64 = 1 << 16;

pub(super) struct Library<'a> {
    pub machine: Machine,
    pub soname: Option<&'a [u8]>,
    pub text: Text,
    pub constants: Vec<Constant<'a>>,
}

pub(super) struct Machine {
    pub number: u16,
    pub flags: u32,
    pub is_64: bool,
}

/// Exported data, which is aligned as weights are.
pub(super) struct Constant<'a> {
    pub name: String,
    pub bytes: Cow<'a, [u8]>,
}

/// The entries of the dynamic section, with the one that ends it, and without a soname.
const DYNAMIC_ENTRIES: usize = 6;

/// Bytes of the file, and where they are loaded.
#[derive(Clone, Copy)]
struct Part {
    offset: usize,
    size: usize,
    address: u64,
}

/// A section that the writer has no methods for.
struct Section {
    name: StringId,
    index: SectionIndex,
}

struct Sections {
    note: Option<Section>,
    code: Section,
    word: Section,
    constants: Section,
}

struct Layout {
    note: Part,
    hash: Part,
    symbols: Part,
    strings: Part,
    code: Part,
    dynamic: Part,
    word: Part,
    constants: Part,
}

/// Its value is an offset in its section.
struct Symbol<'a> {
    name: &'a [u8],
    entry: Sym,
}

impl Library<'_> {
    pub fn write(&self, out: impl Write) -> Result<(), EmitError> {
        let mut buffer = StreamingBuffer::new(out);
        let mut w = Writer::new(Endianness::Little, self.machine.is_64, &mut buffer);
        let sections = self.reserve_sections(&mut w);
        let mut symbols = self.symbols(&sections);
        let locals = symbols.partition_point(|symbol| symbol.entry.st_info >> 4 == elf::STB_LOCAL);
        for Symbol { name, entry } in &mut symbols {
            w.reserve_symbol_index(entry.section);
            entry.name = Some(w.add_string(name));
        }
        for symbol in &symbols[locals..] {
            w.reserve_dynamic_symbol_index();
            w.add_dynamic_string(symbol.name);
        }
        let soname = self.soname.map(|soname| w.add_dynamic_string(soname));
        let layout = self.reserve(&mut w);
        for Symbol { entry, .. } in &mut symbols {
            entry.st_value += match entry.section {
                index if index == Some(sections.code.index) => layout.code.address,
                index if index == Some(sections.word.index) => layout.word.address,
                _ => layout.constants.address,
            };
        }

        self.write_headers(&mut w, &layout)?;
        write_exports(&mut w, &symbols[locals..]);
        self.write_contents(&mut w, &layout, soname)?;
        w.write_null_symbol();
        symbols.iter().for_each(|symbol| w.write_symbol(&symbol.entry));
        w.write_strtab();
        w.write_shstrtab();
        write_sections(&mut w, &sections, &layout, locals);
        buffer.result().map_err(failure)
    }

    fn reserve_sections(&self, w: &mut Writer) -> Sections {
        let own = |w: &mut Writer, name: &'static str| Section {
            name: w.add_section_name(name.as_bytes()),
            index: w.reserve_section_index(),
        };
        let note = self.text.property.map(|_| own(w, ".note.gnu.property"));
        w.reserve_hash_section_index();
        w.reserve_dynsym_section_index();
        w.reserve_dynstr_section_index();
        let code = own(w, ".text");
        w.reserve_dynamic_section_index();
        let word = own(w, ".data");
        let constants = own(w, ".rodata");
        w.reserve_symtab_section_index();
        w.reserve_strtab_section_index();
        w.reserve_shstrtab_section_index();
        Sections { note, code, word, constants }
    }

    /// The local ones come first.
    fn symbols<'a>(&'a self, sections: &Sections) -> Vec<Symbol<'a>> {
        let symbol = |name: &'a String, binding: u8, kind: u8, section: &Section, st_value, st_size| {
            let st_info = binding << 4 | kind;
            let section = Some(section.index);
            let entry =
                Sym { name: None, section, st_info, st_other: elf::STV_DEFAULT, st_shndx: 0, st_value, st_size };
            Symbol { name: name.as_bytes(), entry }
        };
        let mut symbols = Vec::new();
        if let Some(word) = &self.text.word {
            symbols.push(symbol(&word.name, elf::STB_LOCAL, elf::STT_OBJECT, &sections.word, 0, Word::SIZE));
        }
        for Routine { name, address, size, is_exported } in &self.text.routines {
            let binding = if *is_exported { elf::STB_GLOBAL } else { elf::STB_LOCAL };
            symbols.push(symbol(name, binding, elf::STT_FUNC, &sections.code, *address, *size));
        }
        let mut offset = 0;
        for Constant { name, bytes } in &self.constants {
            let size = bytes.len() as u64;
            symbols.push(symbol(name, elf::STB_GLOBAL, elf::STT_OBJECT, &sections.constants, offset, size));
            offset += size.next_multiple_of(ALIGNMENT as u64);
        }
        symbols
    }

    /// Finds a place for everything, once the names are known.
    fn reserve(&self, w: &mut Writer) -> Layout {
        let part = |w: &mut Writer, segment: u64, reserve: &dyn Fn(&mut Writer) -> usize| {
            let offset = reserve(w);
            Part { offset, size: w.reserved_len() - offset, address: offset as u64 + segment * PAGE }
        };
        let exports = w.dynamic_symbol_count();
        let constants = self.constants.iter().map(|constant| constant.bytes.len().next_multiple_of(ALIGNMENT));
        w.reserve_file_header();
        w.reserve_program_headers(if self.text.property.is_some() { 8 } else { 6 });
        let layout = Layout {
            note: part(w, 0, &|w| w.reserve(self.note().len(), 1)),
            hash: part(w, 0, &|w| w.reserve_hash(exports, exports)),
            symbols: part(w, 0, &|w| w.reserve_dynsym()),
            strings: part(w, 0, &|w| w.reserve_dynstr()),
            code: part(w, 1, &|w| w.reserve(self.text.code.len(), ALIGNMENT)),
            dynamic: part(w, 2, &|w| w.reserve_dynamic(DYNAMIC_ENTRIES + usize::from(self.soname.is_some()))),
            word: part(w, 2, &|w| w.reserve(Word::SIZE as usize, 1)),
            constants: part(w, 3, &|w| w.reserve(constants.clone().sum(), ALIGNMENT)),
        };
        w.reserve_symtab();
        w.reserve_strtab();
        w.reserve_shstrtab();
        w.reserve_section_headers();
        layout
    }

    fn write_headers(&self, w: &mut Writer, layout: &Layout) -> Result<(), EmitError> {
        let Machine { number: e_machine, flags: e_flags, .. } = self.machine;
        let os_abi = elf::ELFOSABI_NONE;
        let header = FileHeader { os_abi, abi_version: 0, e_type: elf::ET_DYN, e_machine, e_entry: 0, e_flags };
        w.write_file_header(&header).map_err(failure)?;
        w.write_align_program_headers();
        let mut segment = |p_type, p_flags, Part { offset, size, address }, p_align| {
            w.write_program_header(&ProgramHeader {
                p_type,
                p_flags,
                p_offset: offset as u64,
                p_vaddr: address,
                p_paddr: address,
                p_filesz: size as u64,
                p_memsz: size as u64,
                p_align,
            });
        };
        let start = Part { offset: 0, size: 0, address: 0 };
        let through = |first: Part, last: Part| Part { size: last.offset + last.size - first.offset, ..first };
        let writable = elf::PF_R | elf::PF_W;
        segment(elf::PT_LOAD, elf::PF_R, through(start, layout.strings), PAGE);
        segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, layout.code, PAGE);
        segment(elf::PT_LOAD, writable, through(layout.dynamic, layout.word), PAGE);
        segment(elf::PT_LOAD, elf::PF_R, layout.constants, PAGE);
        segment(elf::PT_DYNAMIC, writable, layout.dynamic, if self.machine.is_64 { 8 } else { 4 });
        // Without this, a loader makes the stack executable.
        segment(elf::PT_GNU_STACK, writable, start, 16);
        if self.text.property.is_some() {
            segment(elf::PT_NOTE, elf::PF_R, layout.note, 8);
            segment(elf::PT_GNU_PROPERTY, elf::PF_R, layout.note, 8);
        }
        w.write(&self.note());
        Ok(())
    }

    /// Only targets of 64 bits have a property, so it is padded to 8 bytes.
    fn note(&self) -> Vec<u8> {
        let owner = u32::from_le_bytes(*b"GNU\0");
        let words =
            self.text.property.map(|(kind, value)| [4, 16, elf::NT_GNU_PROPERTY_TYPE_0, owner, kind, 4, value, 0]);
        words.into_iter().flatten().flat_map(u32::to_le_bytes).collect()
    }

    fn write_contents(&self, w: &mut Writer, layout: &Layout, soname: Option<StringId>) -> Result<(), EmitError> {
        let mut code = self.text.code.clone();
        for &(at, kind, addend) in self.text.word.iter().flat_map(|word| &word.relocations) {
            let field = code[at..].first_chunk_mut().expect("a reference has four bytes");
            let target = layout.word.address as i64 + addend;
            *field = resolved(u32::from_le_bytes(*field), kind, layout.code.address as i64 + at as i64, target)?
                .to_le_bytes();
        }
        w.pad_until(layout.code.offset);
        w.write(&code);

        let entries: [_; DYNAMIC_ENTRIES] = [
            (elf::DT_HASH, layout.hash.address),
            (elf::DT_SYMTAB, layout.symbols.address),
            (elf::DT_SYMENT, Class { is_64: self.machine.is_64 }.sym_size() as u64),
            (elf::DT_STRTAB, layout.strings.address),
            (elf::DT_STRSZ, layout.strings.size as u64),
            (elf::DT_NULL, 0),
        ];
        w.write_align_dynamic();
        soname.map_or(Ok(()), |soname| w.write_dynamic_string(elf::DT_SONAME, soname)).map_err(failure)?;
        entries.into_iter().try_for_each(|(tag, value)| w.write_dynamic(tag, value)).map_err(failure)?;

        // The word is among these zeros.
        w.pad_until(layout.constants.offset);
        for constant in &self.constants {
            w.write(&constant.bytes);
            w.write_align(ALIGNMENT);
        }
        Ok(())
    }
}

/// The four bytes at the address `place`, once they refer to `target`.
fn resolved(bits: u32, kind: RelocationFlags, place: i64, target: i64) -> Result<u32, EmitError> {
    match kind {
        RelocationFlags::Generic { kind: RelocationKind::Relative, size: 32, .. } => Ok((target - place) as u32),
        RelocationFlags::Elf { r_type: elf::R_AARCH64_ADR_PREL_PG_HI21 } => {
            let pages = ((target >> 12) - (place >> 12)) as u32;
            Ok(bits | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5)
        }
        RelocationFlags::Elf { r_type: elf::R_AARCH64_ADD_ABS_LO12_NC } => Ok(bits | (target as u32 & 0xfff) << 10),
        _ => Err(failure(format!("a shared library cannot hold the relocation {kind:?}"))),
    }
}

/// The hash table, the dynamic symbols and their names.
fn write_exports<'a>(w: &mut Writer<'a>, exports: &[Symbol<'a>]) {
    let count = w.dynamic_symbol_count();
    w.write_hash(count, count, |index| Some(elf::hash(exports[index.checked_sub(1)? as usize].name)));
    w.write_null_dynamic_symbol();
    for Symbol { name, entry } in exports {
        w.write_dynamic_symbol(&Sym { name: Some(w.get_dynamic_string(name)), ..entry.clone() });
    }
    w.write_dynstr();
}

fn write_sections(w: &mut Writer, sections: &Sections, layout: &Layout, locals: usize) {
    let own = |w: &mut Writer, section: &Section, sh_type, flags: u32, part: Part, alignment: usize| {
        w.write_section_header(&SectionHeader {
            name: Some(section.name),
            sh_type,
            sh_flags: (elf::SHF_ALLOC | flags).into(),
            sh_addr: part.address,
            sh_offset: part.offset as u64,
            sh_size: part.size as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: alignment as u64,
            sh_entsize: 0,
        });
    };
    w.write_null_section_header();
    sections.note.iter().for_each(|note| own(w, note, elf::SHT_NOTE, 0, layout.note, 8));
    w.write_hash_section_header(layout.hash.address);
    w.write_dynsym_section_header(layout.symbols.address, 1);
    w.write_dynstr_section_header(layout.strings.address);
    own(w, &sections.code, elf::SHT_PROGBITS, elf::SHF_EXECINSTR, layout.code, ALIGNMENT);
    w.write_dynamic_section_header(layout.dynamic.address);
    own(w, &sections.word, elf::SHT_PROGBITS, elf::SHF_WRITE, layout.word, Word::SIZE as usize);
    own(w, &sections.constants, elf::SHT_PROGBITS, 0, layout.constants, ALIGNMENT);
    w.write_symtab_section_header(1 + locals as u32);
    w.write_strtab_section_header();
    w.write_shstrtab_section_header();
}
