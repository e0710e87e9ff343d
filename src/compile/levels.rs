//! The stages of the pipeline, for each level of the target. Levels share the graph passes and the weights, and each has
//! its own programs, kernels and code.

use std::ops::Range;
use std::{panic, thread};

use castnet_runtime_stub::{self as stub, HigherLevel, ImageParts, RuntimeBundle};

use super::dump::Dumps;
use super::error::{CompileError, in_stage};
use super::options::CompileOptions;
use crate::codegen::{Code, Generator, Tracing};
use crate::graph::{Function, Graph, GraphError, Module};
use crate::optimize::{PASSES, SIZE_PASSES};
use crate::program::{Library, LowerOptions, Program, Schedule, Stamp, Stock, WeightStore, block, legalize, lower};
use crate::target::{Goal, Machine, Target};

type Result<T> = std::result::Result<T, CompileError>;

/// A level's program for each function.
pub(super) struct Lowered {
    machine: &'static Machine,
    /// What comes before its text in a dump.
    heading: String,
    library: Library,
    pub programs: Vec<Program>,
}

/// A level's code, which begins at offset 0.
pub(super) struct Generated {
    machine: &'static Machine,
    code: Code,
    functions: Vec<stub::Function>,
    schedules: Vec<Schedule>,
}

pub(super) struct Linked {
    pub parts: ImageParts,
    pub labels: Vec<(String, Range<usize>)>,
    pub schedules: Vec<Vec<Schedule>>,
}

/// The levels that the module has a use for, the best last, and their weights.
pub(super) fn lower_all(
    module: &Module,
    options: &CompileOptions,
    dumps: &mut Dumps,
) -> Result<(Vec<Lowered>, WeightStore)> {
    let machines = options.target.machines();
    let is_for_bytes = |machine: &Machine| machines.iter().any(|other| machine.only_adds_byte_dot_to(other));
    let has_bytes = module.functions().iter().any(|function| function.graph.has_bytes());
    let start = |&machine: &&'static Machine| {
        let heading = if machines.len() > 1 { format!("// {}\n", machine.level) } else { String::new() };
        Lowered { machine, heading, library: Library::new(module), programs: Vec::new() }
    };
    let mut levels: Vec<Lowered> =
        machines.iter().filter(|machine| has_bytes || !is_for_bytes(machine)).map(start).collect();
    let best = levels[levels.len() - 1].machine;

    let mut weights = WeightStore::new(module);
    for function in module.functions() {
        let graph = run_passes(module, function, options, dumps)?;
        let mut stock = Stock::new(weights);
        for Lowered { machine, heading, library, programs } in levels.iter_mut().rev() {
            let mut stages = Stages { function, heading, dumps };
            let goal = options.target.goal();
            let is_blocked = options.optimize && goal == Goal::Speed;
            let blocked = is_blocked.then(|| stages.finish("block", block(&graph, machine, best))).transpose()?;
            let legal = stages.finish("legalize", legalize(blocked.as_ref().unwrap_or(&graph), goal))?;
            let lowering = LowerOptions { machine, goal, winograd: options.winograd };
            let program =
                lower(module, function, &legal, lowering, library, &mut stock).map_err(in_stage("program"))?;
            dumps.record("program", heading, || format!("function {:?}: {program}", function.name()));
            programs.push(program);
        }
        weights = stock.weights;
    }
    levels.retain(|level| level.library.has_byte_products || !is_for_bytes(level.machine));
    for Lowered { heading, library, .. } in levels.iter().rev() {
        dumps.record("kernels", heading, || library.to_string());
    }
    Ok((levels, weights))
}

fn run_passes(module: &Module, function: &Function, options: &CompileOptions, dumps: &mut Dumps) -> Result<Graph> {
    let mut stages = Stages { function, heading: "", dumps };
    let mut graph = stages.finish("import", Ok(function.graph.clone()))?;
    let for_size = SIZE_PASSES.iter().filter(|_| options.target.goal() == Goal::Size);
    for pass in PASSES.iter().chain(for_size).filter(|_| options.optimize) {
        graph = stages.finish(pass.name, pass.run(module, &graph))?;
    }
    Ok(graph)
}

/// The stages that turn one graph of a function into another.
struct Stages<'a> {
    function: &'a Function,
    heading: &'a str,
    dumps: &'a mut Dumps,
}

impl Stages<'_> {
    /// Verifies and records a stage's result.
    fn finish(&mut self, stage: &'static str, graph: std::result::Result<Graph, GraphError>) -> Result<Graph> {
        let graph = graph.and_then(|graph| graph.verify().map(|()| graph)).map_err(in_stage(stage))?;
        self.dumps.record(stage, self.heading, || format!("function {:?} {graph}\n", self.function.name()));
        Ok(graph)
    }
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
    let generate = |level| generate(module, options, level, stamp, keeps_clif);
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
    let mut functions = Vec::new();
    for (number, (function, program)) in module.functions().iter().zip(programs).enumerate() {
        let mut entry = |name: &str, tracing| generator.entry(&format!("{name}_{number}"), program, stamp, tracing);
        let plain = entry("entry", Tracing::Off)?;
        let traced = options.instrument.then(|| entry("traced", Tracing::On)).transpose()?;
        let mut compiled =
            stub::Function::new(function.name(), plain.offset as u64, program.bundle(module, function, library));
        compiled.bundle.stack_size = plain.stack_size.max(traced.unwrap_or(plain).stack_size) as u64;
        compiled.traced_entry = traced.map(|traced| traced.offset as u64);
        compiled.kernels = program.launches.clone();
        functions.push(compiled);
    }
    let schedules = programs.iter().map(Program::schedule).collect();
    Ok((Generated { machine, code: generator.code, functions, schedules }, generator.clif.unwrap_or_default()))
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
    parts.functions = lowest.functions;
    parts.higher_levels =
        levels.into_iter().map(|level| HigherLevel::new(level.machine.level.features, level.functions)).collect();
    parts.code = code.bytes;
    parts.weights = weights;
    Linked { parts, labels: code.labels, schedules }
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
