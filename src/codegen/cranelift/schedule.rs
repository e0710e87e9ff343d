//! Arranges the loads of an inner loop for NEON, whose cores can start few instructions besides their multiplications.
//!
//! - A product splats a word of each row in each step, and NEON can multiply by any lane of a register. So words that lie
//!   within one vector are one load.
//! - The loop has pointers of its own, its *cursors*, so many that each displacement fits in its instruction.
//! - Each load comes shortly before its first use, which spreads the loads among the multiplications.

use std::collections::{HashMap, HashSet};

use crate::codegen::tile::TileOp;
use crate::kernel::ir::{Access, Address, Instruction, Reg};

/// In bytes.
const WORD: i64 = 4;
const VECTOR: i64 = 16;

/// The instructions by which a load leads its first use. More would suit a core that runs in order, but take more registers.
const LEAD: usize = 3;

pub(super) struct Schedule<'t> {
    pub cursors: Vec<Cursor>,
    pub loads: Vec<Access>,
    pub steps: Vec<Step<'t>>,
}

/// It starts near one of the tile's pointers, and moves as that would.
pub(super) struct Cursor {
    /// The buffer that its loads name.
    pub number: usize,
    pub start: Address,
}

pub(super) enum Step<'t> {
    /// Makes the load with this number.
    Load(usize),
    Take(Reg, Source),
    Set(Reg, &'t Instruction),
}

/// What a register is given: all that a load read, or one lane of it in every lane.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub load: usize,
    pub lane: Option<u8>,
}

impl<'t> Schedule<'t> {
    /// That for the body of a loop, unless it stores or has loops of its own. What it loads is not read after it.
    pub fn new(body: &'t [TileOp], first_cursor: usize) -> Option<Self> {
        let mut reads = Vec::new();
        let mut arithmetic = Vec::new();
        for op in body {
            match op {
                TileOp::Set(result, Instruction::Load(access)) => reads.push((*result, access)),
                TileOp::Set(result, instruction) => arithmetic.push((*result, instruction)),
                TileOp::Prefetch(_) => {}
                TileOp::Store(..) | TileOp::Loop(_) | TileOp::IfAny(..) => return None,
            }
        }
        reads.sort_by_key(|(_, access)| place(access));
        let (mut loads, sources) = merge_splats(&reads);
        let cursors = move_to_cursors(&mut loads, first_cursor);
        Some(Self { cursors, loads, steps: interleave(&arithmetic, sources) })
    }
}

fn place(Access { address, .. }: &Access) -> (usize, i64) {
    (address.buffer, address.offset.constant())
}

/// The loads that serve `reads`, both in the order of their places. A vector may hold words that nothing reads, but only
/// between some that are read, so it stays in the buffer.
fn merge_splats(reads: &[(Reg, &Access)]) -> (Vec<Access>, HashMap<Reg, Source>) {
    let is_splat = |access: &Access| access.step == 0 && access.element.size() as i64 == WORD;
    let mut loads = Vec::new();
    let mut sources = HashMap::new();
    for stream in reads.chunk_by(|(_, one), (_, next)| one.address.buffer == next.address.buffer) {
        let mut rest = stream;
        while let [(result, first), ..] = *rest {
            let distance = |access: &Access| place(access).1 - place(first).1;
            let is_lane = |access| is_splat(access) && distance(access) % WORD == 0 && distance(access) < VECTOR;
            let lanes = rest.iter().take_while(|(_, access)| is_lane(access)).count();
            let is_inside = rest.iter().any(|(_, access)| is_splat(access) && distance(access) + WORD >= VECTOR);
            let load = loads.len();
            if lanes > 1 && is_inside {
                let source = |access| Source { load, lane: Some((distance(access) / WORD) as u8) };
                sources.extend(rest[..lanes].iter().map(|&(result, access)| (result, source(access))));
                loads.push(Access { lanes: (VECTOR / WORD) as usize, step: 1, ..first.clone() });
                rest = &rest[lanes..];
            } else {
                sources.insert(result, Source { load, lane: None });
                loads.push(first.clone());
                rest = &rest[1..];
            }
        }
    }
    (loads, sources)
}

/// Gives each of `loads`, which are in the order of their places, the address that it has from a cursor.
fn move_to_cursors(loads: &mut [Access], first_cursor: usize) -> Vec<Cursor> {
    let mut cursors: Vec<Cursor> = Vec::new();
    for access in loads {
        let (pointer, offset) = place(access);
        let displacement = |cursor: &Cursor| offset - cursor.start.offset.constant();
        let serves = |cursor: &Cursor| cursor.start.buffer == pointer && fits(access, displacement(cursor));
        let position = cursors.iter().position(serves).unwrap_or_else(|| {
            cursors.push(Cursor { number: first_cursor + cursors.len(), start: access.address.clone() });
            cursors.len() - 1
        });
        let cursor = &cursors[position];
        access.address = Address { buffer: cursor.number, offset: displacement(cursor).into() };
    }
    cursors
}

/// Whether a load can hold this displacement: any of 8 bits, or 12 bits of the load's own size.
fn fits(access: &Access, displacement: i64) -> bool {
    let size = (access.element.size() * if access.step == 1 && access.lanes == 4 { 4 } else { 1 }) as i64;
    displacement < 1 << 8 || (displacement % size == 0 && displacement / size < 1 << 12)
}

fn interleave<'t>(arithmetic: &[(Reg, &'t Instruction)], mut sources: HashMap<Reg, Source>) -> Vec<Step<'t>> {
    let mut loaded = HashSet::new();
    let mut steps = Vec::new();
    for (position, &(result, instruction)) in arithmetic.iter().enumerate() {
        let coming = arithmetic[position..].iter().take(1 + LEAD).flat_map(|(_, instruction)| instruction.operands());
        let needed = coming.filter_map(|operand| Some(sources.get(operand)?.load));
        steps.extend(needed.filter(|&load| loaded.insert(load)).map(Step::Load));
        let taken = instruction.operands().iter().filter_map(|operand| sources.remove_entry(operand));
        steps.extend(taken.map(|(operand, source)| Step::Take(operand, source)));
        steps.push(Step::Set(result, instruction));
    }
    steps
}
