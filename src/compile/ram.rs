//! Compiling for a machine with a known amount of memory.

use std::fmt;

use super::dump::Dumps;
use super::levels::lower_all;
use super::{CompileError, CompileOptions, Compiled, compile};
use crate::graph::Module;

/// Why [`compile_within`] failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RamError {
    /// The module cannot be compiled at all.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// A function needs more than the limit. All sizes are in bytes.
    #[error(
        "{function:?} needs {} bytes of RAM, but the limit is {limit}: workspace {workspace}, inputs and outputs {io}, \
         stack {stack}{}",
        workspace + io + stack,
        listed(peak)
    )]
    #[non_exhaustive]
    Exceeded {
        /// The name of the function that needs the most.
        function: String,
        /// What was allowed.
        limit: u64,
        /// Its workspace, for one thread.
        workspace: u64,
        /// Its inputs, outputs and state.
        io: u64,
        /// Its stack.
        stack: u64,
        /// The layers whose results are in the workspace when it is fullest, with their sizes, largest first.
        /// The running kernel's own memory is called `scratch`.
        peak: Vec<(String, u64)>,
    },
}

/// Like [`compile`], but fails if any function needs more than `max_ram` bytes for its workspace, inputs, outputs and
/// stack together, on one thread. Code and weights do not count, because they can stay in flash.
pub fn compile_within(module: &Module, options: &CompileOptions, max_ram: u64) -> Result<Compiled, RamError> {
    let compiled = compile(module, options)?;
    let needs = compiled.image.functions.iter().map(|function| {
        let bundle = &function.bundle;
        [bundle.workspace_size, bundle.io().iter().map(|symbol| symbol.size).sum(), bundle.stack_size]
    });
    match needs.enumerate().max_by_key(|(_, needs)| needs.iter().sum::<u64>()) {
        Some((number, [workspace, io, stack])) if workspace + io + stack > max_ram => {
            let peak = peak(module, number, options)?;
            let function = module.functions()[number].name().to_owned();
            Err(RamError::Exceeded { function, limit: max_ram, workspace, io, stack, peak })
        }
        _ => Ok(compiled),
    }
}

/// An image does not record lifetimes, so the function with this number is planned again. Its level with the largest
/// workspace counts.
fn peak(module: &Module, number: usize, options: &CompileOptions) -> Result<Vec<(String, u64)>, CompileError> {
    let (levels, _) = lower_all(module, options, &mut Dumps::new(&[]))?;
    let programs = levels.iter().map(|level| &level.programs[number]);
    let program = programs.max_by_key(|program| program.workspace_size).expect("there is a level");
    Ok(program.live_at_peak().into_iter().map(|buffer| (buffer.name.clone(), buffer.ty.byte_size() as u64)).collect())
}

fn listed(peak: &[(String, u64)]) -> impl fmt::Display {
    const SHOWN: usize = 12;
    fmt::from_fn(move |f| {
        for (position, (layer, size)) in peak.iter().take(SHOWN).enumerate() {
            write!(f, "{} {layer:?} ({size})", if position == 0 { ". Live at the peak:" } else { "," })?;
        }
        if peak.len() > SHOWN { write!(f, " and {} more", peak.len() - SHOWN) } else { Ok(()) }
    })
}
