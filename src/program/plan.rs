//! The memory planner: gives every buffer an offset in the workspace, so that buffers that are live together are apart,
//! or overlap only as their kernel allows.

mod peak;
mod schedule;

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use castnet_runtime_stub::abi::ALIGNMENT;
pub use schedule::Schedule;

use super::{BufferId, Launch, Overlap, Program, Step, Storage};

/// A stretch of the workspace for a stretch of time: one buffer, or several that replace each other in place.
#[derive(Clone, Debug)]
struct Block {
    size: usize,
    first: usize,
    last: usize,
    /// An earlier block, which ends as this one begins, and how this one may slide over it.
    slides_over: Option<(usize, Overlap)>,
}

/// How often each order of the blocks is mended and tried again.
const ATTEMPTS: usize = 8;

/// Where blocks slide, the attempts times the blocks.
const SLIDING_EFFORT: usize = 1 << 13;

type Priority = fn(&Block) -> (usize, usize);

/// When each buffer is live, in steps.
pub(super) struct Timeline<'a> {
    now: usize,
    pub lives: Vec<Option<RangeInclusive<usize>>>,
    /// Each launch, with its time.
    pub launches: Vec<(usize, &'a Launch)>,
}

impl<'a> Timeline<'a> {
    pub fn of(program: &'a Program) -> Self {
        let mut timeline = Self { now: 0, lives: vec![None; program.buffers.len()], launches: Vec::new() };
        timeline.walk(&program.steps);
        timeline
    }

    fn walk(&mut self, steps: &'a [Step]) {
        for step in steps {
            self.touch(step.buffers());
            match step {
                Step::Launch(launch) => self.launches.push((self.now, launch)),
                Step::Check(..) | Step::Define(..) | Step::Require(..) => {}
                Step::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|side| self.walk(side)),
                Step::Loop { body, .. } => {
                    let start = self.now;
                    self.walk(body);
                    // What the loop uses from before it is needed again by the next pass.
                    let spans_start = |id: &usize| self.lives[*id].as_ref().is_some_and(|life| life.contains(&start));
                    self.touch((0..self.lives.len()).filter(spans_start).map(BufferId).collect());
                }
            }
        }
    }

    fn touch(&mut self, buffers: Vec<BufferId>) {
        self.now += 1;
        for life in buffers {
            let life = &mut self.lives[life.0];
            *life = Some(life.as_ref().map_or(self.now, |life| *life.start())..=self.now);
        }
    }
}

impl Program {
    pub(super) fn plan(&mut self) {
        let (blocks, block_of) = self.blocks();
        let orders: [Priority; 4] = [
            |block| (block.size, block.last - block.first),
            |block| (block.size.saturating_mul(block.last - block.first + 1), block.size),
            |block| (usize::MAX - block.first, block.size),
            |block| (block.last, block.size),
        ];
        // What slides lies below what came before it, so the last order serves only that. It also needs more mending.
        let slides = blocks.iter().any(|block| block.slides_over.is_some());
        let attempts = if slides { ATTEMPTS.max(SLIDING_EFFORT / blocks.len()) } else { ATTEMPTS };
        let bound = peak(&blocks, |size| size.next_multiple_of(ALIGNMENT)).0;
        let mut best = (usize::MAX, Vec::new());
        for priority in &orders[..if slides { 4 } else { 3 }] {
            let mut order: Vec<usize> = (0..blocks.len()).collect();
            order.sort_by_key(|&block| Reverse(priority(&blocks[block])));
            for _ in 0..attempts {
                if best.0 <= bound {
                    break;
                }
                let (total, offsets) = pack(&blocks, &order);
                // The block that ended up highest gets the first choice next time.
                let highest = (0..order.len()).max_by_key(|&place| offsets[order[place]] + blocks[order[place]].size);
                highest.inspect(|&place| order[..=place].rotate_right(1));
                best = best.min((total, offsets));
            }
        }
        for (buffer, block) in self.buffers.iter_mut().zip(block_of) {
            buffer.storage = block.map_or(buffer.storage, |block| Storage::Workspace(best.1[block]));
        }
        self.workspace_size = best.0;
        (self.peak_live_size, self.peak_time) = peak(&blocks, |size| size);
    }

    /// The blocks, and the one that each buffer of the workspace is in.
    fn blocks(&self) -> (Vec<Block>, Vec<Option<usize>>) {
        let timeline = Timeline::of(self);
        let life = |id: BufferId| timeline.lives[id.0].clone().filter(|_| self[id].storage == Storage::Unplaced);

        let mut replaces = vec![None; self.buffers.len()];
        for (now, Launch { buffers, overwritable: candidates, .. }) in &timeline.launches {
            let result = &buffers[0];
            let size = self[*result].ty.byte_size();
            let dies =
                |&&id: &&BufferId| self[id].ty.byte_size() == size && life(id).is_some_and(|life| life.end() == now);
            if life(*result).is_some_and(|life| life.start() == now) {
                replaces[result.0] = candidates.iter().find(dies).copied();
            }
        }

        let mut overlaps = vec![None; self.buffers.len()];
        for (now, launch) in &timeline.launches {
            let is_born = life(launch.buffers[0]).is_some_and(|life| life.start() == now);
            let overlap = launch.overlap.filter(|overlap| life(overlap.input).is_some_and(|life| life.end() == now));
            if is_born {
                overlaps[launch.buffers[0].0] = overlap;
            }
        }

        let mut born: Vec<_> = (0..self.buffers.len()).filter_map(|id| Some((life(BufferId(id))?, id))).collect();
        born.sort_by_key(|(life, _)| *life.start());
        let mut blocks: Vec<Block> = Vec::new();
        let mut block_of: Vec<Option<usize>> = vec![None; self.buffers.len()];
        for (life, id) in born {
            let block = replaces[id].and_then(|old| block_of[old.0]).unwrap_or_else(|| {
                let slides_over = overlaps[id].and_then(|overlap| Some((block_of[overlap.input.0]?, overlap)));
                blocks.push(Block {
                    size: self.buffers[id].ty.byte_size(),
                    first: *life.start(),
                    last: 0,
                    slides_over,
                });
                blocks.len() - 1
            });
            blocks[block].last = *life.end();
            block_of[id] = Some(block);
        }
        (blocks, block_of)
    }
}

/// The greatest total of the `rounded` sizes of blocks that are live together, and when it is first reached.
fn peak(blocks: &[Block], rounded: impl Fn(usize) -> usize) -> (usize, usize) {
    let changes = |block: &Block| {
        let size = rounded(block.size) as isize;
        let shared = block.slides_over.map_or(0, |(input, overlap)| {
            let overlap = Overlap { lead: rounded(overlap.lead), ..overlap };
            overlap.saving(rounded(blocks[input].size), rounded(block.size)) as isize
        });
        [(block.first, size - shared), (block.first + 1, shared), (block.last + 1, -size)]
    };
    let mut changes: Vec<(usize, isize)> = blocks.iter().flat_map(changes).collect();
    changes.sort_unstable();
    let totals = changes.into_iter().scan(0, |live, (time, change)| {
        *live += change;
        Some((*live as usize, time))
    });
    totals.min_by_key(|&(live, _)| Reverse(live)).unwrap_or_default()
}

/// How far after the block `lower` the block `upper` must begin, if the two are live together.
fn distance(blocks: &[Block], lower: usize, upper: usize) -> usize {
    match blocks[lower].slides_over {
        Some((input, overlap)) if input == upper => overlap.lead.min(blocks[lower].size),
        _ => blocks[lower].size,
    }
}

/// Puts each block in turn as low as it fits. Returns the total size and the offsets.
fn pack(blocks: &[Block], order: &[usize]) -> (usize, Vec<usize>) {
    // The blocks so far that are live in each period of time, so that a new one need not be held against them all.
    let end = blocks.iter().map(|block| block.last).max().unwrap_or(0);
    let period = end.isqrt() + 1;
    let mut periods = vec![Vec::<usize>::new(); end / period + 1];
    let mut total = 0;
    let mut offsets = vec![0; blocks.len()];
    for &new in order {
        let Block { size, first, last, .. } = blocks[new];
        let mut taken = Vec::new();
        let own = first / period..=last / period;
        for number in own.clone() {
            // Each rival is found in the period in which the two meet.
            let meets = |old: &&usize| {
                let start = blocks[**old].first.max(first);
                start <= blocks[**old].last.min(last) && start / period == number
            };
            // The new block can begin no later than the first of these, or no earlier than the second.
            let bounds = |&old: &usize| {
                (offsets[old] as isize - distance(blocks, new, old) as isize, offsets[old] + distance(blocks, old, new))
            };
            taken.extend(periods[number].iter().filter(meets).map(bounds));
        }
        periods[own].iter_mut().for_each(|live| live.push(new));
        taken.sort_unstable();
        for (latest, end) in taken {
            if offsets[new] as isize <= latest {
                break;
            }
            offsets[new] = offsets[new].max(end.next_multiple_of(ALIGNMENT));
        }
        total = total.max((offsets[new] + size).next_multiple_of(ALIGNMENT));
    }
    (total, offsets)
}
