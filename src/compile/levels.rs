//! From graphs to programs, for each level of the target. Levels share the graph passes and the weights, and each has
//! its own programs and kernels.

use super::dump::Dumps;
use super::error::{CompileError, in_stage};
use super::options::{CompileOptions, Precision};
use crate::graph::{Function, Graph, GraphError, Module};
use crate::optimize::{PASSES, Purpose};
use crate::program::{
    Library, LowerOptions, Program, Stock, WeightStore, block, is_worth_crossing, legalize, lower, round,
};
use crate::target::{Extra, Goal, Machine};

type Result<T> = std::result::Result<T, CompileError>;

/// A level's program for each function.
pub(super) struct Lowered {
    pub machine: &'static Machine,
    /// What comes before its text in a dump.
    pub heading: String,
    pub library: Library,
    pub programs: Vec<Program>,
}

/// The levels that the module has a use for, the best last, and their weights.
pub(super) fn lower_all(
    module: &Module,
    options: &CompileOptions,
    max_workspace: usize,
    dumps: &mut Dumps,
) -> Result<(Vec<Lowered>, WeightStore)> {
    let machines = options.target.machines();
    // Each function could choose another patch, and then the weights would be stored more than once.
    let winograd = options.winograd && module.functions().len() == 1;
    let has_node = |test| module.functions().iter().any(|function| function.graph.has_node(test));
    let may_use = |extra: Extra| match extra {
        Extra::Bytes => has_node(|node| node.ty.element.is_integer() && node.ty.element.size() == 1),
        Extra::Bf16 => multiplies_bf16(options),
        Extra::Crossed => winograd && options.precision == Precision::F32 && has_node(is_worth_crossing),
    };
    let start = |&machine: &&'static Machine| {
        let heading = if machines.len() > 1 { format!("// {}\n", machine.level) } else { String::new() };
        Lowered { machine, heading, library: Library::new(module), programs: Vec::new() }
    };
    let mut levels: Vec<Lowered> =
        machines.iter().filter(|machine| machine.extra_over(machines).is_none_or(may_use)).map(start).collect();
    let lowering_for = |machine: &'static Machine| LowerOptions {
        machine,
        goal: machine.kernels_for(options.target.goal()),
        winograd: winograd && machine.has_room,
        rounds: machine.has_bf16 && multiplies_bf16(options),
        overlaps: options.target.goal() == Goal::Size,
        max_workspace,
    };
    let best = lowering_for(levels[levels.len() - 1].machine);

    let mut weights = WeightStore::new(module);
    for function in module.functions() {
        let graph = run_passes(module, function, options, dumps)?;
        let mut stock = Stock::new(weights);
        for Lowered { machine, heading, library, programs } in levels.iter_mut().rev() {
            let mut stages = Stages { function, heading, dumps };
            let lowering = lowering_for(machine);
            let goal = lowering.goal;
            let is_blocked = options.optimize && goal == Goal::Speed;
            let cut = || {
                let rounded = lowering.rounds.then(|| round(&graph, lowering)).transpose()?;
                block(rounded.as_ref().unwrap_or(&graph), machine, best)
            };
            let blocked = is_blocked.then(|| stages.finish("block", cut())).transpose()?;
            let legal = stages.finish("legalize", legalize(blocked.as_ref().unwrap_or(&graph), goal))?;
            let program =
                lower(module, function, &legal, lowering, library, &mut stock).map_err(in_stage("program"))?;
            dumps.record("program", heading, || format!("function {:?}: {program}", function.name()));
            programs.push(program);
        }
        weights = stock.weights;
    }
    levels.retain(|level| level.machine.extra_over(machines).is_none_or(|extra| level.library.extras.contains(&extra)));
    for Lowered { heading, library, .. } in levels.iter().rev() {
        dumps.record("kernels", heading, || library.to_string());
    }
    Ok((levels, weights))
}

/// Whether a level that can multiply `bf16` should. The compact kernels have no use for it.
fn multiplies_bf16(options: &CompileOptions) -> bool {
    options.precision == Precision::Bf16 && options.optimize && options.target.goal() == Goal::Speed
}

fn run_passes(module: &Module, function: &Function, options: &CompileOptions, dumps: &mut Dumps) -> Result<Graph> {
    let mut stages = Stages { function, heading: "", dumps };
    let mut graph = stages.finish("import", Ok(function.graph.clone()))?;
    // The levels of a target agree in these.
    let machine = options.target.machines()[0];
    let is_wanted = |purpose: Purpose| match purpose {
        Purpose::All => true,
        Purpose::Bf16 => options.precision == Precision::Bf16,
        Purpose::FloatSums => machine.sums_in_floats,
        Purpose::Compact => machine.kernels_for(options.target.goal()) == Goal::Size,
    };
    for pass in PASSES.iter().filter(|_| options.optimize) {
        graph = stages.finish(pass.name, if is_wanted(pass.purpose) { pass.run(module, &graph) } else { Ok(graph) })?;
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
