//! Compiling for a machine with a known amount of memory.

use std::fmt;

use super::dump::Dumps;
use super::levels::lower_all;
use super::{CompileError, CompileOptions, Compiled, compile_for_workspace};
use crate::graph::Module;
use crate::name::short;
use crate::target::Goal;

/// Why [`compile_within`] failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RamError {
    /// The module cannot be compiled at all.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// A function needs more than the limit, even with all rolled that can be. All sizes are in bytes.
    #[error(
        "{function:?} needs at least {} bytes of RAM, but the limit is {limit}: workspace {workspace}, inputs and outputs {io}, \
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

/// What one function needs of RAM, in bytes.
#[derive(Clone, Copy, Default)]
struct Needs {
    workspace: u64,
    io: u64,
    stack: u64,
}

impl Needs {
    fn of_each(compiled: &Compiled) -> impl Iterator<Item = Self> {
        compiled.image.functions.iter().map(|function| Self {
            workspace: function.bundle.workspace_size,
            io: function.bundle.io().iter().map(|symbol| symbol.size).sum(),
            stack: function.bundle.stack_size,
        })
    }

    /// The function that needs the most, by its number.
    fn greatest(compiled: &Compiled) -> (usize, Self) {
        Self::of_each(compiled).enumerate().max_by_key(|(_, needs)| needs.total()).unwrap_or_default()
    }

    fn total(self) -> u64 {
        self.workspace + self.io + self.stack
    }
}

/// Like [`compile`](super::compile()), but so that no function needs more than `max_ram` bytes for its workspace, inputs, outputs and
/// stack together, on one thread. Code and weights do not count, because they can stay in flash.
///
/// What does not fit is compiled for the goal of size, and then has as few rows rolled as it takes. If that is not
/// enough, the error gives the least that would be.
pub fn compile_within(module: &Module, options: &CompileOptions, max_ram: u64) -> Result<Compiled, RamError> {
    let mut least = match search(module, options, max_ram)? {
        Ok(compiled) => return Ok(compiled),
        Err(least) => least,
    };
    // Less rolling can save more of the stack than it costs of the workspace.
    while let Some(lower) = least.needs.total().checked_sub(1).filter(|&lower| lower > max_ram)
        && let Ok(compiled) = search(module, options, lower)?
    {
        (least.number, least.needs) = Needs::greatest(&compiled);
        least.goal = least.needs.workspace as usize;
    }
    let Attempt { number, needs: Needs { workspace, io, stack }, options, goal } = least;
    let peak = peak(module, number, &options, goal)?;
    let function = module.functions()[number].name().to_owned();
    Err(RamError::Exceeded { function, limit: max_ram, workspace, io, stack, peak })
}

/// One compilation, and its function that needs the most.
struct Attempt {
    options: CompileOptions,
    /// For the workspace.
    goal: usize,
    number: usize,
    needs: Needs,
}

/// Code that fits, or else the attempt that came closest.
fn search(module: &Module, options: &CompileOptions, max_ram: u64) -> Result<Result<Compiled, Attempt>, CompileError> {
    let mut options = options.clone();
    let mut goal = usize::MAX;
    let mut attempts = Vec::new();
    loop {
        let compiled = compile_for_workspace(module, &options, goal)?;
        let (number, needs) = Needs::greatest(&compiled);
        if needs.total() <= max_ram {
            return Ok(Ok(compiled));
        }
        attempts.push(Attempt { options: options.clone(), goal, number, needs });
        if options.target.goal() == Goal::Speed {
            options.target = options.target.with_goal(Goal::Size);
            options.winograd = false;
        } else if needs.workspace <= goal as u64 && goal > 0 {
            // The stack is known only afterwards, and rolling can change it.
            goal = max_ram.saturating_sub(needs.io + needs.stack) as usize;
        } else {
            return Ok(Err(attempts.into_iter().min_by_key(|attempt| attempt.needs.total()).expect("one was made")));
        }
    }
}

/// An image does not record lifetimes, so the function with this number is planned again. Its level with the largest
/// workspace counts.
fn peak(
    module: &Module,
    number: usize,
    options: &CompileOptions,
    goal: usize,
) -> Result<Vec<(String, u64)>, CompileError> {
    let (levels, _) = lower_all(module, options, goal, &mut Dumps::new(&[]))?;
    let programs = levels.iter().map(|level| &level.programs[number]);
    let program = programs.max_by_key(|program| program.workspace_size).expect("there is a level");
    Ok(program.live_at_peak().into_iter().map(|buffer| (buffer.name.clone(), buffer.ty.byte_size() as u64)).collect())
}

fn listed(peak: &[(String, u64)]) -> impl fmt::Display {
    const SHOWN: usize = 12;
    fmt::from_fn(move |f| {
        for (position, (layer, size)) in peak.iter().take(SHOWN).enumerate() {
            write!(f, "{} {:?} ({size})", if position == 0 { ". Live at the peak:" } else { "," }, short(layer))?;
        }
        if peak.len() > SHOWN { write!(f, " and {} more", peak.len() - SHOWN) } else { Ok(()) }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_name_of_a_fused_layer_stands_for_it() {
        let peak = [(format!("relu{}", ";convolution".repeat(20)), 8000), ("scratch".to_owned(), 64)];
        assert_eq!(super::listed(&peak).to_string(), r#". Live at the peak: "relu;..." (8000), "scratch" (64)"#);
    }
}
