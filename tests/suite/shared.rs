//! Shared libraries: their form for each target, and C programs that link and load them.

use std::fs;

use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, elf};

use crate::cli::Desk;

/// The names that a library exports, once it is known to ask nothing of its loader but to map it.
fn exports(desk: &Desk, file: &str) -> Vec<String> {
    let bytes = fs::read(desk.path(file)).unwrap();
    let library = ElfFile64::<LittleEndian>::parse(&*bytes).unwrap();
    let e = LittleEndian;
    let segments = |kind| library.elf_program_headers().iter().filter(move |segment| segment.p_type(e) == kind);
    assert_eq!(segments(elf::PT_GNU_STACK).map(|stack| stack.p_flags(e)).collect::<Vec<_>>(), [elf::PF_R | elf::PF_W]);
    let mut free_page = 0;
    for segment in segments(elf::PT_LOAD) {
        let page = segment.p_align(e);
        let address = segment.p_vaddr(e);
        assert!(page >= 16 << 10 && address % page == segment.p_offset(e) % page && address / page >= free_page);
        assert_ne!(segment.p_flags(e) & (elf::PF_W | elf::PF_X), elf::PF_W | elf::PF_X);
        free_page = (address + segment.p_memsz(e)).div_ceil(page);
    }

    let entries = segments(elf::PT_DYNAMIC).next().unwrap().dynamic(e, &*bytes).unwrap().unwrap();
    let tags: Vec<_> = entries.iter().map(|entry| entry.tag(e)).collect();
    let tables = [elf::DT_HASH, elf::DT_SYMTAB, elf::DT_SYMENT, elf::DT_STRTAB, elf::DT_STRSZ];
    let soname = file.rsplit('/').next().filter(|name| name.starts_with("lib"));
    assert_eq!(tags, [soname.map(|_| elf::DT_SONAME).as_slice(), &tables[..], &[elf::DT_NULL]].concat());
    if let Some(soname) = soname {
        assert_eq!(entries[0].string(e, library.elf_dynamic_symbol_table().strings()).unwrap(), soname.as_bytes());
    }

    assert!(library.dynamic_symbols().all(|symbol| symbol.is_definition()));
    let mut names: Vec<String> = library.dynamic_symbols().map(|symbol| symbol.name().unwrap().to_owned()).collect();
    names.sort();
    names
}

#[test]
fn a_library_exports_only_the_model_and_needs_nothing() {
    let desk = Desk::new();
    fs::create_dir(desk.path("out")).unwrap();
    for (flags, expected) in [
        ("x86_64-unknown-linux-gnu", "description level limit_level run weights workspace_size"),
        ("x86_64-linux-android --weights file", "description level limit_level run workspace_size"),
        ("aarch64-linux-android --instrument", "description run run_traced weights workspace_size"),
        ("riscv64gc-unknown-linux-gnu", "description run weights workspace_size"),
    ] {
        let line = format!("compile m.onnx --dim batch=1..4 -o out/libm-1.so --target {flags}");
        desk.expect(0, &line);
        let expected: Vec<String> = expected.split(' ').map(|suffix| format!("libm_1_{suffix}")).collect();
        assert_eq!(exports(&desk, "out/libm-1.so"), expected);
        assert!(fs::read_to_string(desk.path("out/libm-1.h")).unwrap().contains("libm_1_run("));
        let first = fs::read(desk.path("out/libm-1.so")).unwrap();
        desk.expect(0, &line);
        assert!(fs::read(desk.path("out/libm-1.so")).unwrap() == first);
    }
}

#[test]
fn each_function_of_a_training_library_has_its_symbols() {
    let desk = Desk::new();
    fs::write(desk.path("d.onnx"), include_bytes!("../../examples/digits/digits.onnx")).unwrap();
    desk.expect(0, "compile d.onnx --dim batch=1 --train --target aarch64-unknown-linux-gnu --optimize size -o d.so");
    let names = exports(&desk, "d.so");
    for name in ["d_step_run", "d_step_workspace_size", "d_init_run", "d_init_workspace_size"] {
        assert!(names.iter().any(|known| known == name), "{name} is not among {names:?}");
    }
}

#[test]
fn a_target_that_loads_no_elf_is_refused() {
    let desk = Desk::new();
    let before = desk.files();
    for (flag, advice) in [
        ("--target=x86_64-pc-windows-msvc", "OUT.o"),
        ("--target=aarch64-apple-darwin", "OUT.o"),
        ("--target=aarch64-unknown-none", "OUT.a"),
        ("--cpu=cortex-m4", "OUT.c"),
        ("--target=wasm32-unknown-unknown", "OUT.wasm"),
    ] {
        let message = desk.expect(1, &format!("compile m.onnx --dim batch=1 {flag} -o m.so"));
        assert!(message.contains("loads ELF") && message.contains(advice), "{message}");
    }
    assert!(desk.expect(2, "compile m.onnx --dim batch=1 -o m.dll").contains("only as .so"));
    assert_eq!(desk.files(), before);
}

#[cfg(target_os = "linux")]
mod loaded {
    use std::process::Command;

    use castnet::Target;
    use serde_json::{Value, json};

    use super::*;
    use crate::problems::{Form, assert_solved, link_driver, output, problems, write_models};

    const PRELUDE: &str = r#"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include "libmodel.h"
#define CHECK(condition) do { if (!(condition)) { fputs(#condition, stderr); exit(1); } } while (0)
static unsigned char workspace[MODEL_WORKSPACE_SIZE] __attribute__((aligned(CASTNET_ALIGNMENT)));
static float x[] = {5, 7, 3, 2, 2, 3}, k[] = {1, 1, 2}, y[6], z[6];
"#;

    /// What the program prints.
    fn run(desk: &Desk, flags: &[&str], main: &str) -> Vec<u8> {
        fs::write(desk.path("main.c"), PRELUDE.to_owned() + main).unwrap();
        let strict = ["-Wall", "-Wextra", "-Werror", "-Wl,-rpath,$ORIGIN,--fatal-warnings"];
        output(Command::new("cc").current_dir(desk.path("")).arg("main.c").args(strict).args(flags));
        output(Command::new(desk.path("a.out")).current_dir(desk.path("")))
    }

    fn assert_links(linker: &str) {
        let desk = Desk::new();
        desk.expect(0, "compile m.onnx --dim batch=1..4 --name model -o libmodel.so");
        let main = r#"
int main(void) {
    static const void *const weights = model_weights;
    const model_sizes sizes = {2};
    CHECK(model_supported() && model_bundle()->run == model_run && model_workspace_size == sizeof workspace);
    CHECK(weights == model_weights && (uintptr_t)weights % CASTNET_ALIGNMENT == 0);
    CHECK(model_infer(model_weights, x, k, &sizes, y, z, workspace, NULL) == CASTNET_OK);
    printf("%g %g", z[1], z[5]);
}"#;
        for form in [["-fno-PIE", "-no-pie"], ["-fPIE", "-pie"]] {
            assert_eq!(run(&desk, &[form[0], form[1], linker, "-L.", "-lmodel"], main), b"12 3");
        }
        let program = fs::read(desk.path("a.out")).unwrap();
        let program = ElfFile64::<LittleEndian>::parse(&*program).unwrap();
        let weights = program.dynamic_symbols().find(|symbol| symbol.name() == Ok("model_weights")).unwrap();
        assert!(weights.is_undefined(), "the program has a copy of the weights");
    }

    #[test]
    fn a_program_links_a_library() {
        assert_links("-fuse-ld=bfd");
    }

    #[test]
    #[ignore = "needs lld"]
    fn lld_links_a_library() {
        assert_links("-fuse-ld=lld");
    }

    #[test]
    fn a_stripped_library_describes_itself_and_outlives_its_file() {
        let desk = Desk::new();
        desk.expect(0, "compile m.onnx --dim batch=1..4 --instrument --name model -o libmodel.so");
        output(Command::new("strip").arg(desk.path("libmodel.so")));
        let main = r#"
int main(void) {
    int64_t sizes[] = {2};
    void *io[] = {x, k, sizes, y, z};
    void *library = dlopen("./libmodel.so", RTLD_NOW);
    CHECK(library && !system(CASTNET " compile m.onnx --dim batch=9 -o libmodel.so >/dev/null"));
    int32_t (*entry)(const void *, void *const *, void *, const castnet_pool *) = dlsym(library, "model_run");
    CHECK(entry(dlsym(library, "model_weights"), io, workspace, NULL) == CASTNET_OK && z[1] == 12);
    printf("[%s, %d, %d]", (char *)dlsym(library, "model_description"), MODEL_WORKSPACE_SIZE, MODEL_KERNEL_COUNT);
}"#;
        let castnet = format!("-DCASTNET=\"'{}'\"", env!("CARGO_BIN_EXE_castnet"));
        let printed = run(&desk, &[&castnet, "-ldl"], main);
        let [description, workspace, kernels]: [Value; 3] = serde_json::from_slice(&printed).unwrap();
        let function = &description["functions"][0];
        assert_eq!(function["run"], "model_run");
        assert_eq!(function["workspace_bytes"], workspace);
        assert_eq!(function["sizes"], json!([{"name": "batch", "low": 1, "high": 4}]));
        assert_eq!(function["sizes_index"], 2);
        let y = json!({"name": "y", "type": "f32", "shape": [4, 3], "lengths": ["batch", 3], "bytes": 48, "index": 3});
        assert_eq!(function["outputs"][0], y);
        let levels = description["levels"].as_object().unwrap().keys();
        let counts = levels.map(|level| function["kernel_names"][level].as_array().unwrap().len());
        assert_eq!(json!(counts.max()), kernels);
    }

    #[test]
    fn libraries_agree_with_the_interpreter() {
        let problems = problems(7, 29);
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let models = write_models(&problems, &Target::new(None, None).unwrap(), Form::Shared, folder);
        link_driver(Command::new("cc").arg("-Wl,-rpath,$ORIGIN"), &models, folder);
        assert_solved(&problems, &mut Command::new(folder.join("driver")), folder);
    }
}
