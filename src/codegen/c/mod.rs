//! Prints programs as C99, for the processors that Cranelift has no back end for.
//!
//! The text has no undefined behaviour, needs no library, and is right on any little-endian machine. What is particular
//! to a processor is in the [helpers], behind tests of the compiler's own macros.

mod entry;
mod function;
mod helpers;
mod instruction;
mod kernel;
mod literal;
mod prune;

use std::collections::HashMap;
use std::fmt::{self, Display, Write};

use entry::entry_name;
use function::Function;
pub(crate) use literal::Literal;

use super::Tracing;
use super::tile::Tile;
use crate::program::{Library, Program};
use crate::target::Machine;

/// The types of a pool and of a tracer.
pub(crate) const HOOKS: &str = include_str!("hooks.h");
/// The parameters of an entry point in the C ABI.
pub(crate) const PARAMETERS: &str = "const void *weights, void *const *io, void *workspace, const castnet_pool *pool";

/// The bytes of stack that count for code that no compiler has seen. It is enough with optimization. Open sizes give
/// strides and counts, which take stack too.
pub(crate) fn stack_allowance(program: &Program) -> usize {
    if program.buffers.iter().any(|buffer| buffer.count.is_open()) { 2048 } else { 1024 }
}

/// Prints the code of one level.
pub(crate) struct Printer<'a> {
    machine: &'a Machine,
    library: &'a Library,
    text: String,
    calls: Vec<(String, Vec<String>)>,
    tiles: HashMap<(usize, Tile), String>,
    parts: usize,
    has_floats: bool,
    reach: u64,
}

/// The code of an image as C, in which nothing has a name outside the file yet.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    text: String,
    /// Each printed function, after those that it calls, with them.
    pub(super) calls: Vec<(String, Vec<String>)>,
    pub has_floats: bool,
    /// The greatest index or size that it computes with.
    pub reach: u64,
}

impl<'a> Printer<'a> {
    /// Prints every kernel of `library`.
    pub fn new(machine: &'a Machine, library: &'a Library) -> Self {
        let mut this = Self {
            machine,
            library,
            text: String::new(),
            calls: Vec::new(),
            tiles: HashMap::new(),
            parts: 0,
            has_floats: false,
            reach: 0,
        };
        library.used().for_each(|(_, kernel)| this.kernel(kernel));
        this
    }

    /// `memory` is the largest size of any that the code addresses.
    pub fn finish(self, memory: u64) -> Source {
        Source { text: self.text, calls: self.calls, has_floats: self.has_floats, reach: self.reach.max(memory) }
    }

    fn define(&mut self, start: &str, name: String, parameters: &str, body: Function) {
        _ = writeln!(self.text, "{start} {name}({parameters}) {{\n{}}}\n", body.text);
        self.calls.push((name, body.callees));
    }
}

impl Source {
    /// A whole file, which exports for each function `PREFIX_run` and, if it is instrumented, `PREFIX_run_traced`.
    pub fn exporting(&self, prefixes: &[String], is_traced: bool) -> impl Display {
        fmt::from_fn(move |f| {
            writeln!(f, "{}\n#if PTRDIFF_MAX < {}", helpers::PRELUDE, self.reach.max(i32::MAX as u64))?;
            writeln!(f, "#error \"the pointers of this machine are too short for this model\"\n#endif\n")?;
            writeln!(
                f,
                "#ifndef CASTNET_ABI_1\n{HOOKS}#endif\n\n{}{}",
                helpers::for_code(&self.text),
                self.text.trim_end()
            )?;
            for (number, prefix) in prefixes.iter().enumerate() {
                let mut export = |suffix: &str, tracing: Tracing, [parameter, argument]: [&str; 2]| {
                    let head = format!("int32_t {prefix}_{suffix}({PARAMETERS}{parameter})");
                    let entry = entry_name(number, tracing);
                    let arguments = format!("(uintptr_t)weights, io, (uintptr_t)workspace, pool{argument}");
                    writeln!(f, "\n{head};\n{head} {{\n    return {entry}({arguments});\n}}")
                };
                export("run", Tracing::Off, ["", ""])?;
                if is_traced {
                    export("run_traced", Tracing::On, [", const castnet_tracer *tracer", ", tracer"])?;
                }
            }
            Ok(())
        })
    }

    /// The printed function behind an export.
    pub(super) fn entry(number: usize, tracing: Tracing) -> String {
        entry_name(number, tracing)
    }
}
