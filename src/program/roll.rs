//! Chooses the chains of window kernels that [roll](Rolled), so that a workspace fits a goal.
//!
//! Rolling costs time, so it lowers a ceiling on what is live, step by step, and each time rolls as little as keeps every
//! launch below that. The steps do not depend on the goal, so the least that one run reaches is a goal that the next meets.

use std::ops::Range;

use castnet_runtime_stub::KernelInfo;

use super::plan::Timeline;
use super::{BufferId, Launch, Library, LowerOptions, Overlap, Program, Step, Storage};
use crate::kernel::{Descriptor, Home, Ring, Rolled, RowKernel, Stage};
use crate::target::Machine;

/// The most kernels in a chain.
const MAX_STAGES: usize = 12;
/// The most turns of a chain's loop, which strides multiply.
const MAX_TICKS: usize = 1 << 24;
/// Each step lowers the ceiling by at least one part in so many.
const STEPS_PER_WHOLE: usize = 128;

/// One of the program's outermost steps.
struct Link<'a> {
    /// Its launch, if it is one, and the bytes that are live besides its result and its scratch memory.
    launch: Option<&'a Launch>,
    others: usize,
    /// The bytes of its result, if that begins to live here, and the operands that end here.
    born: usize,
    dying: Vec<BufferId>,
    kernel: Option<RowKernel>,
    /// The ring through which it can read the step before.
    ring: Option<Ring>,
    /// The scratch memory of `kernel`, at the start of a chain and further on.
    scratch: [usize; 2],
}

/// Some steps as one launch.
#[derive(Clone)]
struct Chain {
    steps: Range<usize>,
    /// The most bytes that are live during it, and of those its scratch memory.
    cost: usize,
    scratch: usize,
    overlap: Option<Overlap>,
    overwritable: Vec<BufferId>,
}

struct Roller<'a> {
    program: &'a Program,
    links: Vec<Link<'a>>,
}

impl Program {
    /// This planned program, with as little rolled as meets the goal, or else with the least workspace that there is.
    pub(super) fn rolled(mut self, library: &mut Library, options: LowerOptions) -> Self {
        let mut best = (self.workspace_size, Vec::new());
        for buffer in self.buffers.iter_mut().filter(|buffer| matches!(buffer.storage, Storage::Workspace(_))) {
            buffer.storage = Storage::Unplaced;
        }
        let roller = Roller::new(&self, library, options.machine);
        let candidates: Vec<Vec<Chain>> = (0..roller.links.len()).map(|last| roller.chains_to(last)).collect();
        let mut ceiling = usize::MAX;
        while best.0 > options.max_workspace
            && let Some(mut chains) = fewest_rings(&candidates, ceiling)
        {
            let highest = chains.iter().map(|chain| chain.cost).max().unwrap_or(0);
            chains.retain(|chain| chain.steps.len() > 1);
            let size = roller.with(&chains, |chain, launch| (launch.kernel, chain.scratch)).workspace_size;
            if size < best.0 {
                best = (size, chains);
            }
            let Some(lower) = highest.checked_sub(highest / STEPS_PER_WHOLE + 1) else { break };
            ceiling = lower;
        }
        roller.with(&best.1, |chain, launch| {
            let replaced = roller.links[chain.steps.clone()].iter().filter_map(|link| link.launch);
            replaced.for_each(|launch| library.kernels[launch.kernel.0].uses -= 1);
            let kernel = library.kernel(roller.descriptor(chain, &launch.buffers), launch.buffers.len(), options);
            (kernel, library.kernels[kernel.0].code.scratch_size)
        })
    }

    /// Numbers the launches in their order again, and keeps only their descriptions.
    fn renumber(&mut self) {
        fn visit(steps: &mut [Step], old: &[KernelInfo], new: &mut Vec<KernelInfo>) {
            for step in steps {
                match step {
                    Step::Launch(launch) => {
                        new.push(old[launch.number].clone());
                        launch.number = new.len() - 1;
                    }
                    Step::If { then, otherwise, .. } => {
                        [then, otherwise].into_iter().for_each(|side| visit(side, old, new))
                    }
                    Step::Loop { body, .. } => visit(body, old, new),
                    Step::Check(..) | Step::Define(..) | Step::Require(..) => {}
                }
            }
        }
        let old = std::mem::take(&mut self.launches);
        visit(&mut self.steps, &old, &mut self.launches);
    }
}

/// Chains that cover the steps and cost no more than `ceiling`, with the fewest rings. `candidates` end at each step.
fn fewest_rings(candidates: &[Vec<Chain>], ceiling: usize) -> Option<Vec<Chain>> {
    let mut covers: Vec<Option<(usize, Option<&Chain>)>> = vec![Some((0, None))];
    for chains in candidates {
        let rings = |chain: &Chain| Some(covers[chain.steps.start]?.0 + chain.steps.len() - 1);
        let allowed = chains.iter().filter(|chain| chain.cost <= ceiling);
        covers.push(allowed.filter_map(|chain| Some((rings(chain)?, Some(chain)))).min_by_key(|cover| cover.0));
    }
    let last = covers[candidates.len()]?.1;
    let mut chains: Vec<Chain> = std::iter::successors(last, |chain| covers[chain.steps.start]?.1).cloned().collect();
    chains.reverse();
    Some(chains)
}

/// The rows into which a plain product is cut, if its result has this shape: those of its image, or else a few pixels each.
fn rows_of(shape: &[usize]) -> usize {
    match *shape {
        [_, _, rows, _] => rows,
        [.., pixels, _] => pixels / [4, 2, 1].into_iter().find(|&few| pixels.is_multiple_of(few)).unwrap_or(1),
        _ => 1,
    }
}

impl<'a> Roller<'a> {
    fn new(program: &'a Program, library: &Library, machine: &Machine) -> Self {
        let timeline = Timeline::of(program);
        let life = |id: BufferId| timeline.lives[id.0].clone().filter(|_| program[id].storage == Storage::Unplaced);
        let size = |id: BufferId| program[id].ty.byte_size();
        let end = timeline.lives.iter().flatten().map(|life| *life.end()).max().unwrap_or(0);
        let mut changes = vec![0; end + 2];
        for (id, life) in (0..program.buffers.len()).map(BufferId).filter_map(|id| Some((id, life(id)?))) {
            changes[*life.start()] += size(id) as isize;
            changes[life.end() + 1] -= size(id) as isize;
        }
        let running = |live: &mut isize, change: &isize| {
            *live += change;
            Some(*live as usize)
        };
        let live: Vec<usize> = changes.iter().scan(0, running).collect();

        let mut links: Vec<Link> = Vec::new();
        for step in &program.steps {
            let mut link =
                Link { launch: None, others: 0, born: 0, dying: Vec::new(), kernel: None, ring: None, scratch: [0; 2] };
            if let Step::Launch(launch) = step {
                let now = timeline.launches[launch.number].0;
                let result = launch.buffers[0];
                link.launch = Some(launch);
                link.born = life(result).filter(|life| *life.start() == now).map_or(0, |_| size(result));
                link.others = live[now] - link.born - launch.scratch.map_or(0, size);
                link.dying = launch.buffers[1..].to_vec();
                link.dying.retain(|&id| life(id).is_some_and(|life| *life.end() == now));
                let descriptor = &library.kernels[launch.kernel.0].descriptor;
                link.kernel = launch
                    .cells
                    .is_empty()
                    .then(|| RowKernel::new(descriptor, machine, rows_of(&program[result].ty.shape)))
                    .flatten();
                if let Some(kernel) = &link.kernel {
                    link.scratch = [false, true].map(|reads_ring| kernel.scratch_size(machine, reads_ring));
                    let input = launch.buffers[kernel.input()];
                    let is_only_between = life(input) == Some(now - 1..=now);
                    let before = links.last().filter(|before| before.launch.is_some_and(|it| it.buffers[0] == input));
                    let before = before.and_then(|before| before.kernel.as_ref()).filter(|_| is_only_between);
                    link.ring = before.and_then(|before| before.ring_to(kernel, size(input)));
                }
            }
            links.push(link);
        }
        Self { program, links }
    }

    /// The chains that end with the step `last`, the first of which is that step alone.
    fn chains_to(&self, last: usize) -> Vec<Chain> {
        let linked =
            self.links[..=last].iter().rev().take(MAX_STAGES - 1).take_while(|link| link.ring.is_some()).count();
        (last - linked..=last).rev().filter_map(|first| self.chain(first..last + 1)).collect()
    }

    fn chain(&self, steps: Range<usize>) -> Option<Chain> {
        let size = |id: BufferId| self.program[id].ty.byte_size();
        let links = &self.links[steps.clone()];
        let first = &links[0];
        let last = &links[links.len() - 1];
        let (Some(start), Some(end)) = (first.launch, last.launch) else {
            return Some(Chain { steps, cost: 0, scratch: 0, overlap: None, overwritable: Vec::new() });
        };
        let readers =
            |id: &BufferId| links.iter().filter(|link| link.launch.is_some_and(|it| it.buffers.contains(id))).count();
        let (scratch, overlap) = if let [_, rest @ ..] = links
            && !rest.is_empty()
        {
            let kernels: Vec<&RowKernel> = links.iter().filter_map(|link| link.kernel.as_ref()).collect();
            // Nothing may read the result before it is whole, as the stages of a concatenation could.
            if Rolled::ticks(&kernels) > MAX_TICKS || readers(&end.buffers[0]) > 1 {
                return None;
            }
            let rings: usize =
                rest.iter().filter_map(|link| link.ring).map(|ring| ring.size().next_multiple_of(64)).sum();
            let own = rest.iter().map(|link| link.scratch[1]).fold(first.scratch[0], usize::max);
            let overlap =
                Rolled::lead(&kernels).map(|lead| Overlap { input: start.buffers[lead.input], lead: lead.bytes });
            (rings + own, overlap.filter(|overlap| readers(&overlap.input) == 1))
        } else {
            (start.scratch.map_or(0, size), start.overlap)
        };
        let overwritable: Vec<BufferId> = end.overwritable.iter().copied().filter(|id| readers(id) == 1).collect();
        let is_in_place = overwritable.iter().any(|&id| last.dying.contains(&id) && size(id) == last.born);
        let slid = overlap.filter(|overlap| first.dying.contains(&overlap.input));
        let saving = if is_in_place {
            last.born
        } else {
            slid.map_or(0, |overlap| overlap.saving(size(overlap.input), last.born))
        };
        Some(Chain { steps, cost: first.others + last.born + scratch - saving, scratch, overlap, overwritable })
    }

    /// The program, planned, with each of `chains` as one launch, whose kernel and bytes of scratch `complete` gives.
    fn with(&self, chains: &[Chain], mut complete: impl FnMut(&Chain, &Launch) -> (super::KernelId, usize)) -> Program {
        let mut program = self.program.clone();
        for chain in chains.iter().rev() {
            let parts: Vec<&Launch> = self.links[chain.steps.clone()].iter().filter_map(|link| link.launch).collect();
            let last = parts[parts.len() - 1];
            let mut buffers = vec![last.buffers[0]];
            for &id in parts.iter().flat_map(|part| &part.buffers[1..]) {
                if !buffers.contains(&id) && parts.iter().all(|part| part.buffers[0] != id) {
                    buffers.push(id);
                }
            }
            let overwritable = chain.overwritable.clone();
            let mut launch = Launch { buffers, overwritable, overlap: chain.overlap, ..last.clone() };
            let (kernel, scratch) = complete(chain, &launch);
            launch.kernel = kernel;
            launch.scratch = program.add_scratch(scratch);
            let described: Vec<&KernelInfo> = parts.iter().map(|part| &self.program.launches[part.number]).collect();
            let names: Vec<&str> = described.iter().map(|info| info.name.as_str()).collect();
            program.launches[launch.number] = KernelInfo::new(
                format!("rolled {}", names.join(", ")),
                described.iter().flat_map(|info| info.nodes.clone()).collect(),
                described.iter().map(|info| info.operations).sum(),
            );
            program.steps.splice(chain.steps.clone(), [Step::Launch(launch)]);
        }
        program.renumber();
        program.plan();
        program
    }

    /// The kernel for `chain`, as a launch with these buffers.
    fn descriptor(&self, chain: &Chain, buffers: &[BufferId]) -> Descriptor {
        let links = &self.links[chain.steps.clone()];
        let launches: Vec<&Launch> = links.iter().filter_map(|link| link.launch).collect();
        let home = |id: &BufferId| match buffers.iter().position(|buffer| buffer == id) {
            Some(number) => Home::Buffer(number),
            None => Home::Ring(launches.iter().position(|launch| launch.buffers[0] == *id).expect("a stage writes it")),
        };
        let stage = |(link, launch): (&Link, &&Launch)| {
            Some(Stage { kernel: link.kernel.clone()?, buffers: launch.buffers.iter().map(home).collect() })
        };
        let stages = links.iter().zip(&launches).filter_map(stage).collect();
        Descriptor::Rolled(Rolled { stages, rings: links[1..].iter().filter_map(|link| link.ring).collect() })
    }
}
