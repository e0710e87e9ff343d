//! Finds the user's C compiler for a target, and runs it.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::codegen::{CodegenError, Result};
use crate::target::{Isa, Target};

/// The most lines of a compiler's complaints that an error repeats.
const SHOWN_LINES: usize = 12;

/// A compiler, and a temporary folder for its files.
pub(super) struct Compiler {
    /// The program, and the arguments of every call.
    words: Vec<String>,
    is_clang: bool,
    folder: TempDir,
}

/// The names that a target's compiler usually has, and what Debian calls it.
fn usual_names(isa: Isa) -> (Vec<String>, &'static str) {
    let gcc = |prefixes: &[&str]| prefixes.iter().map(|prefix| format!("{prefix}-gcc")).collect();
    match isa {
        Isa::Thumb => (gcc(&["arm-none-eabi", "arm-zephyr-eabi"]), "gcc-arm-none-eabi"),
        Isa::Armv7 => (gcc(&["arm-linux-gnueabihf", "arm-none-linux-gnueabihf"]), "gcc-arm-linux-gnueabihf"),
        Isa::Riscv32 => (
            gcc(&[
                "riscv64-unknown-elf",
                "riscv32-unknown-elf",
                "riscv-none-elf",
                "riscv32-esp-elf",
                "riscv64-zephyr-elf",
            ]),
            "gcc-riscv64-unknown-elf",
        ),
        Isa::Wasm32 => {
            let versions = (14..40).rev().map(|version| format!("clang-{version}"));
            (["clang".to_owned()].into_iter().chain(versions).collect(), "clang and lld")
        }
        Isa::X86_64 | Isa::Aarch64 | Isa::Riscv64 | Isa::Any => unreachable!("its code is not given to a compiler"),
    }
}

pub(super) fn failure(error: impl std::fmt::Display) -> CodegenError {
    CodegenError(error.to_string())
}

impl Compiler {
    /// The one that `CC_<triple>` names, or else the first of the usual ones that is installed. `CC` is the host's.
    pub fn find(target: &Target) -> Result<Self> {
        let variable = format!("CC_{}", target.to_string().replace(['-', '.'], "_"));
        let named = [format!("CC_{target}"), variable.clone()].iter().find_map(|name| env::var(name).ok());
        let named = named.filter(|text| !text.trim().is_empty());
        let (usual, packages) = usual_names(target.isa());
        let candidates: Vec<Vec<String>> = match &named {
            // It runs in a folder of its own.
            Some(path) if Path::new(path).is_file() => {
                vec![vec![std::path::absolute(path).map_err(failure)?.to_string_lossy().into_owned()]]
            }
            Some(command) => vec![command.split_whitespace().map(str::to_owned).collect()],
            None => usual.iter().map(|name| vec![name.clone()]).collect(),
        };
        for mut words in candidates {
            let version = Command::new(&words[0]).args(&words[1..]).arg("--version").stdin(Stdio::null()).output();
            let Some(version) = version.ok().filter(|version| version.status.success()) else { continue };
            let is_clang = String::from_utf8_lossy(&version.stdout).contains("clang");
            words.extend(is_clang.then(|| format!("--target={}", clang_triple(target))));
            return Ok(Self { words, is_clang, folder: tempfile::tempdir().map_err(failure)? });
        }
        let advice = match named {
            Some(named) => format!("{variable} is {named:?}, which does not run"),
            None => format!("install {} (on Debian, {packages}), or name another in {variable}", usual[0]),
        };
        Err(CodegenError(format!("code for {target} needs a C compiler: {advice}. `-o OUT.c` needs nothing")))
    }

    pub fn is_clang(&self) -> bool {
        self.is_clang
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        fs::read(self.path(file)).map_err(|error| failure(format_args!("{} left no {file}: {error}", self.words[0])))
    }

    /// Runs it in its folder, and gives what it prints.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let program = &self.words[0];
        let mut command = Command::new(program);
        command.args(&self.words[1..]).args(arguments).current_dir(&self.folder).stdin(Stdio::null());
        let output = command.output().map_err(|error| failure(format_args!("cannot run {program}: {error}")))?;
        if !output.status.success() {
            let complaints = String::from_utf8_lossy(&output.stderr);
            let shown: Vec<&str> = complaints.lines().take(SHOWN_LINES).collect();
            return Err(failure(format_args!("{program} failed ({}): {}", output.status, shown.join("\n"))));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// LLVM has no RISC-V extensions in its triples.
fn clang_triple(target: &Target) -> String {
    if target.isa() == Isa::Riscv32 { "riscv32-unknown-elf".to_owned() } else { target.to_string() }
}
