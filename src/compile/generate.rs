//! From the programs of each level to the code of one image.

use std::ops::Range;
use std::{panic, thread};

use castnet_runtime_stub::{self as stub, Features, HigherLevel, ImageParts, RuntimeBundle};

use super::dump::Dumps;
use super::error::CompileError;
use super::levels::Lowered;
use super::options::CompileOptions;
use crate::codegen::c::stack_allowance;
use crate::codegen::{Code, Generator, Printer, Routine, Source, Tracing, toolchain};
use crate::graph::Module;
use crate::program::{Program, Schedule, Stamp, Storage};
use crate::target::{Emitter, Machine, Target};

type Result<T> = std::result::Result<T, CompileError>;

/// The greatest size or index with pointers of 32 bits, in which a distance has a sign.
const MAX_32_BIT: u64 = i32::MAX as u64;

/// A level's code, which begins at offset 0.
pub(super) struct Generated {
    machine: &'static Machine,
    code: Code,
    /// The C that it was made from, or is still to be.
    source: Option<Source>,
    functions: Vec<stub::Function>,
    schedules: Vec<Schedule>,
}

pub(super) struct Linked {
    pub parts: ImageParts,
    pub labels: Vec<(String, Range<usize>)>,
    pub schedules: Vec<Vec<Schedule>>,
    pub source: Option<Source>,
}

/// Levels share nothing by now, so each higher one gets a thread.
pub(super) fn generate_all(
    module: &Module,
    options: &CompileOptions,
    levels: Vec<Lowered>,
    stamp: Option<Stamp>,
    dumps: &mut Dumps,
) -> Result<Vec<Generated>> {
    let keeps_clif = dumps.wants("clif");
    let generate = |level: &Lowered| match level.machine.emitter {
        Emitter::Cranelift | Emitter::Wide => generate(module, options, level, stamp, keeps_clif),
        Emitter::C => Ok((print(module, options, level, stamp)?, String::new())),
    };
    let generated = match &levels[..] {
        // A scope leaves a handle behind on a thread that Rust did not start, which a C program's leak checker reports.
        [only] => vec![generate(only)?],
        _ => thread::scope(|scope| {
            let higher: Vec<_> = levels[1..].iter().map(|level| scope.spawn(move || generate(level))).collect();
            let higher =
                higher.into_iter().map(|thread| thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
            [generate(&levels[0])].into_iter().chain(higher).collect::<Result<Vec<_>>>()
        })?,
    };
    for (Lowered { heading, machine, .. }, (level, clif)) in levels.iter().zip(&generated).rev() {
        dumps.record("clif", heading, || clif.clone());
        dumps.record("asm", heading, || level.code.disassembly(machine.isa));
    }
    Ok(generated.into_iter().map(|(level, _)| level).collect())
}

/// The code of a level, and its Cranelift IR if that is kept.
fn generate(
    module: &Module,
    options: &CompileOptions,
    level: &Lowered,
    stamp: Option<Stamp>,
    keeps_clif: bool,
) -> Result<(Generated, String)> {
    let Lowered { machine, library, programs, .. } = level;
    let mut generator = Generator::new(&options.target, machine, library, keeps_clif.then(String::new))?;
    let functions = describe(module, options, level, |number, tracing| {
        let name = format!("{}_{number}", if tracing == Tracing::On { "traced" } else { "entry" });
        Ok(generator.entry(&name, &programs[number], stamp, tracing)?)
    })?;
    let schedules = programs.iter().map(Program::schedule).collect();
    let generated = Generated { machine, code: generator.code, source: None, functions, schedules };
    Ok((generated, generator.clif.unwrap_or_default()))
}

/// The C of a level and, unless that is all that the target is for, what a compiler makes of it.
fn print(module: &Module, options: &CompileOptions, level: &Lowered, stamp: Option<Stamp>) -> Result<Generated> {
    let Lowered { machine, library, programs, .. } = level;
    let mut printer = Printer::new(machine, library);
    for (number, program) in programs.iter().enumerate() {
        printer.entry(number, program, stamp, Tracing::Off);
        if options.instrument {
            printer.entry(number, program, stamp, Tracing::On);
        }
    }
    let memories = memories(programs, stamp);
    let source = printer.finish(memories.iter().map(|(_, size)| *size).max().unwrap_or(0));
    if machine.isa.is_32_bit() && source.reach > MAX_32_BIT {
        let excess = match memories.iter().find(|(_, size)| *size > MAX_32_BIT) {
            Some((name, size)) => format!("{name} would take {size} bytes"),
            None => format!("an index would reach {}", source.reach),
        };
        return Err(CompileError::new(
            "program",
            format!("{excess}, and the limit for a 32-bit target is {MAX_32_BIT}"),
        ));
    }
    let build = || toolchain::build(&source, programs.len(), options.instrument, &options.target);
    let built = (!options.target.is_source()).then(build).transpose()?;
    let unknown = |number: usize| Routine { offset: 0, stack_size: stack_allowance(&programs[number]) };
    let entry =
        |number, tracing| Ok(built.as_ref().map_or_else(|| unknown(number), |built| built.entry(number, tracing)));
    let functions = describe(module, options, level, entry)?;
    let schedules = programs.iter().map(Program::schedule).collect();
    Ok(Generated {
        machine,
        code: built.map(|built| built.code).unwrap_or_default(),
        source: Some(source),
        functions,
        schedules,
    })
}

/// The largest tensor, each workspace and the weights, with their sizes.
fn memories(programs: &[Program], stamp: Option<Stamp>) -> Vec<(String, u64)> {
    let buffers =
        programs.iter().flat_map(|program| &program.buffers).filter(|buffer| buffer.storage != Storage::Unplaced);
    let tensor = buffers.max_by_key(|buffer| buffer.ty.byte_size());
    let tensor =
        tensor.map(|buffer| (format!("the tensor {:?} of type {}", buffer.name, buffer.ty), buffer.ty.byte_size()));
    let workspaces = programs.iter().map(|program| ("the workspace".to_owned(), program.workspace_size));
    let weights = stamp.map(|stamp| ("the weights".to_owned(), stamp.offsets[1] + size_of_val(&stamp.value)));
    tensor.into_iter().chain(workspaces).chain(weights).map(|(name, size)| (name, size as u64)).collect()
}

/// The functions of a level, with the entry points that `entry` gives for their numbers.
fn describe(
    module: &Module,
    options: &CompileOptions,
    Lowered { library, programs, .. }: &Lowered,
    mut entry: impl FnMut(usize, Tracing) -> Result<Routine>,
) -> Result<Vec<stub::Function>> {
    let mut functions = Vec::new();
    for (number, (function, program)) in module.functions().iter().zip(programs).enumerate() {
        let plain = entry(number, Tracing::Off)?;
        let traced = options.instrument.then(|| entry(number, Tracing::On)).transpose()?;
        let mut compiled =
            stub::Function::new(function.name(), plain.offset as u64, program.bundle(module, function, library));
        compiled.bundle.stack_size = plain.stack_size.max(traced.unwrap_or(plain).stack_size) as u64;
        compiled.traced_entry = traced.map(|traced| traced.offset as u64);
        compiled.kernels = program.launches.clone();
        functions.push(compiled);
    }
    Ok(functions)
}

/// Puts the levels into one image. The best comes first, so its code lies just as it would alone.
pub(super) fn link(target: &Target, mut levels: Vec<Generated>, weights: Vec<u8>) -> Linked {
    share_sizes(&mut levels, weights.len());
    let mut code = Code::default();
    let is_alone = levels.len() == 1;
    for level in levels.iter_mut().rev() {
        let prefix = if is_alone { String::new() } else { format!("{} ", level.machine.level) };
        let start = code.extend(std::mem::take(&mut level.code), &prefix) as u64;
        for function in &mut level.functions {
            function.entry += start;
            function.traced_entry = function.traced_entry.map(|entry| entry + start);
        }
    }
    let schedules = levels.iter_mut().map(|level| std::mem::take(&mut level.schedules)).collect();
    let lowest = levels.remove(0);
    let mut parts = ImageParts::new(target.to_string(), target.processor());
    if target.has_optional_fpu() && lowest.source.as_ref().is_some_and(|source| source.has_floats) {
        parts.processor.features = parts.processor.features.union(Features::FPU);
    }
    parts.functions = lowest.functions;
    parts.higher_levels =
        levels.into_iter().map(|level| HigherLevel::new(level.machine.level.features, level.functions)).collect();
    parts.code = code.bytes;
    parts.weights = weights;
    Linked { parts, labels: code.labels, schedules, source: lowest.source }
}

/// Gives each function the sizes that are enough for it at any level.
fn share_sizes(levels: &mut [Generated], weights_size: usize) {
    for number in 0..levels[0].functions.len() {
        let most = |size: fn(&RuntimeBundle) -> u64| {
            levels.iter().map(|level| size(&level.functions[number].bundle)).max().unwrap_or(0)
        };
        let workspace_size = most(|bundle| bundle.workspace_size);
        let thread_workspace_size = most(|bundle| bundle.thread_workspace_size);
        let stack_size = most(|bundle| bundle.stack_size);
        for bundle in levels.iter_mut().map(|level| &mut level.functions[number].bundle) {
            bundle.weights_size = weights_size as u64;
            bundle.workspace_size = workspace_size;
            bundle.thread_workspace_size = thread_workspace_size;
            bundle.stack_size = stack_size;
        }
    }
}
