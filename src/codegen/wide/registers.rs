//! Gives a tile's values the vector registers, one instruction at a time.
//!
//! A value is in a register, in memory, or both. A constant starts in memory and most instructions read it from there,
//! so it takes no register. When none is free, the value whose next use is furthest off moves to the stack. A loop
//! ends each pass by putting every value back where the pass found it, and so does code that may be skipped.

use iced_x86::MemoryOperand;

use super::assembler::{Assembler, Operand};
use crate::codegen::tile::{Tile, TileLoop, TileOp};
use crate::kernel::ir::Reg;

/// Where a value is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Location {
    register: Option<u8>,
    /// A copy in memory that is up to date.
    home: Option<Home>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Home {
    /// All bits are zero, which an instruction makes faster than a load.
    Zero,
    Memory(MemoryOperand),
}

pub(super) struct Registers {
    /// The number of the current operation. A loop is numbered after its body, and a skip both before and after.
    now: usize,
    /// For each value, the operations that read or set it, and the end of each body that it must live through.
    uses: Vec<Vec<usize>>,
    /// For each operation, the values that end there.
    deaths: Vec<Vec<usize>>,
    locations: Vec<Location>,
    /// The value in each register.
    holders: Vec<Option<usize>>,
    /// The registers that the current operation needs.
    pinned: u32,
    slots: Vec<Option<MemoryOperand>>,
    free_slots: Vec<MemoryOperand>,
}

fn record_uses(ops: &[TileOp], now: &mut usize, uses: &mut [Vec<usize>]) {
    for op in ops {
        match op {
            TileOp::Set(result, instruction) => {
                instruction.operands().iter().chain([result]).for_each(|reg| uses[reg.id as usize].push(*now))
            }
            TileOp::Store(_, value) => uses[value.id as usize].push(*now),
            TileOp::Prefetch(_) => {}
            TileOp::Loop(repeat) => record_body(&repeat.body, now, uses),
            TileOp::IfAny(mask, body) => {
                uses[mask.id as usize].push(*now);
                *now += 1;
                record_body(body, now, uses);
            }
        }
        *now += 1;
    }
}

/// What a body takes from the code before it lives to its end.
fn record_body(body: &[TileOp], now: &mut usize, uses: &mut [Vec<usize>]) {
    let start = *now;
    record_uses(body, now, uses);
    let crosses =
        |uses: &&mut Vec<usize>| uses.first().is_some_and(|&first| first < start) && uses.last() >= Some(&start);
    uses.iter_mut().filter(crosses).for_each(|uses| uses.push(*now));
}

/// Calls `visit` with each value that `ops` set.
fn for_each_result(ops: &[TileOp], visit: &mut impl FnMut(Reg)) {
    for op in ops {
        match op {
            TileOp::Set(result, _) => visit(*result),
            TileOp::Loop(TileLoop { body, .. }) | TileOp::IfAny(_, body) => for_each_result(body, visit),
            TileOp::Store(..) | TileOp::Prefetch(_) => {}
        }
    }
}

impl Registers {
    pub fn new(tile: &Tile, lanes: usize) -> Self {
        let mut length = 0;
        let mut uses = vec![Vec::new(); tile.registers];
        record_uses(&tile.body, &mut length, &mut uses);
        let mut deaths = vec![Vec::new(); length];
        uses.iter().enumerate().for_each(|(value, uses)| deaths[uses[uses.len() - 1]].push(value));
        Self {
            now: 0,
            uses,
            deaths,
            locations: vec![Location::default(); tile.registers],
            holders: vec![None; if lanes == 16 { 32 } else { 16 }],
            pinned: 0,
            slots: vec![None; tile.registers],
            free_slots: Vec::new(),
        }
    }

    pub fn in_register(&self, reg: Reg) -> bool {
        self.locations[reg.id as usize].register.is_some()
    }

    pub fn is_read_once(&self, reg: Reg) -> bool {
        self.uses[reg.id as usize].len() == 2
    }

    /// Whether the current operation is the last to need `reg`.
    pub fn dies(&self, reg: Reg) -> bool {
        self.uses[reg.id as usize].last() == Some(&self.now)
    }

    /// The register that holds `reg`, which is loaded if need be.
    pub fn read(&mut self, asm: &mut Assembler, reg: Reg) -> u8 {
        let value = reg.id as usize;
        let register = self.locations[value].register.unwrap_or_else(|| {
            let register = self.temporary(asm);
            self.load(asm, value, register);
            register
        });
        self.pinned |= 1 << register;
        register
    }

    /// `reg`, wherever it is.
    pub fn read_anywhere(&mut self, asm: &mut Assembler, reg: Reg) -> Operand {
        match self.locations[reg.id as usize] {
            Location { register: None, home: Some(Home::Memory(memory)) } => Operand::Memory(memory),
            _ => {
                let register = self.read(asm, reg);
                asm.vector(register)
            }
        }
    }

    /// A register that is free until the current operation ends.
    pub fn temporary(&mut self, asm: &mut Assembler) -> u8 {
        let next_use = |value: usize| self.uses[value][self.uses[value].partition_point(|&at| at < self.now)];
        let unpinned = (0..self.holders.len() as u8).rev().filter(|register| self.pinned >> register & 1 == 0);
        let register = unpinned.max_by_key(|&register| self.holders[register as usize].map_or(usize::MAX, next_use));
        let register = register.expect("no operation needs every register");
        if let Some(value) = self.holders[register as usize] {
            self.evict(asm, value);
        }
        self.pinned |= 1 << register;
        register
    }

    /// The register for `result`, for an instruction that reads all its `operands` before it writes.
    pub fn write(&mut self, asm: &mut Assembler, result: Reg, operands: &[Reg]) -> Operand {
        let reusable = [result].into_iter().chain(operands.iter().copied().filter(|&operand| self.dies(operand)));
        let reused = reusable.filter_map(|reg| self.locations[reg.id as usize].register).next();
        let register = reused.unwrap_or_else(|| self.temporary(asm));
        self.assign(result, register);
        asm.vector(register)
    }

    /// Says that `register`, whose old value is no longer needed, now holds `result`.
    pub fn assign(&mut self, result: Reg, register: u8) {
        self.holders[register as usize].into_iter().chain([result.id as usize]).for_each(|value| self.release(value));
        self.locations[result.id as usize] = Location { register: Some(register), home: None };
        self.holders[register as usize] = Some(result.id as usize);
        self.pinned |= 1 << register;
    }

    /// Says that `result`, which is set only here, is a constant.
    pub fn assign_constant(&mut self, result: Reg, home: Home) {
        self.locations[result.id as usize] = Location { register: None, home: Some(home) };
    }

    /// Ends the current operation.
    pub fn advance(&mut self) {
        for value in std::mem::take(&mut self.deaths[self.now]) {
            self.release(value);
            self.locations[value].home = None;
            self.free_slots.extend(self.slots[value].take());
        }
        self.now += 1;
        self.pinned = 0;
    }

    /// Brings the values that a body changes into registers, and returns where everything then is.
    pub fn enter(&mut self, asm: &mut Assembler, body: &[TileOp]) -> Vec<(usize, Location)> {
        let is_live = |location: &Location| location.register.is_some() || location.home.is_some();
        for_each_result(body, &mut |reg| {
            if is_live(&self.locations[reg.id as usize]) {
                self.read(asm, reg);
                self.locations[reg.id as usize].home = None;
                self.pinned = 0;
            }
        });
        self.locations.iter().copied().enumerate().filter(|(_, location)| is_live(location)).collect()
    }

    /// Puts every value back where it was. Those that moved go by way of memory, so their order does not matter.
    pub fn restore(&mut self, asm: &mut Assembler, before: Vec<(usize, Location)>) {
        for &(value, location) in &before {
            if self.locations[value].register != location.register {
                self.evict(asm, value);
            }
        }
        for (value, location) in before {
            if let (Some(register), None) = (location.register, self.locations[value].register) {
                self.load(asm, value, register);
            }
            self.locations[value] = location;
        }
    }

    fn load(&mut self, asm: &mut Assembler, value: usize, register: u8) {
        match self.locations[value].home.expect("a value is set before it is read") {
            Home::Zero => asm.zero(asm.vector(register)),
            Home::Memory(memory) => asm.copy(asm.vector(register), Operand::Memory(memory)),
        }
        self.locations[value].register = Some(register);
        self.holders[register as usize] = Some(value);
    }

    /// Leaves a value in memory alone.
    fn evict(&mut self, asm: &mut Assembler, value: usize) {
        if let Location { register: Some(register), home: None } = self.locations[value] {
            let fresh = || self.free_slots.pop().unwrap_or_else(|| asm.stack_slot(4 * asm.lanes));
            let slot = *self.slots[value].get_or_insert_with(fresh);
            asm.copy(Operand::Memory(slot), asm.vector(register));
            self.locations[value].home = Some(Home::Memory(slot));
        }
        self.release(value);
    }

    fn release(&mut self, value: usize) {
        if let Some(register) = self.locations[value].register.take() {
            self.holders[register as usize] = None;
        }
    }
}
