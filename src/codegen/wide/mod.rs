//! The wide emitter: tiles in AVX2 and AVX-512, whose vectors Cranelift cannot express.
//!
//! It takes one pass over a tile, choosing registers as it goes. A routine takes its array of pointers in `rdi`,
//! calls nothing, and keeps the registers that System V says to keep.

mod arithmetic;
mod assembler;
mod bf16;
mod halves;
mod integer;
mod memory;
mod pointers;
mod registers;
mod skip;

pub(super) use assembler::Encoded;
use assembler::{Assembler, Operand};
use iced_x86::{Code, IcedError};
use pointers::Pointers;
use registers::Registers;

use super::tile::{Tile, TileLoop, TileOp};
use crate::target::{ByteDot, Machine};

/// Encodes a tile for a machine whose registers have 8 or 16 lanes.
pub(super) fn emit(tile: &Tile, machine: &Machine) -> Result<Encoded, IcedError> {
    let lanes = machine.lanes;
    let mut asm = Assembler::new(lanes);
    let pointers = Pointers::load(&mut asm, tile);
    let mut emitter = Emitter {
        registers: Registers::new(tile, lanes),
        asm,
        pointers,
        has_vnni: machine.byte_dot == ByteDot::Unsigned,
    };
    emitter.block(&tile.body);
    emitter.asm.finish(emitter.pointers.saved())
}

struct Emitter {
    asm: Assembler,
    pointers: Pointers,
    registers: Registers,
    has_vnni: bool,
}

impl Emitter {
    fn block(&mut self, mut ops: &[TileOp]) {
        while let [op, rest @ ..] = ops {
            let both = std::mem::replace(&mut ops, rest);
            match op {
                _ if self.widen_from_memory(both) || self.add_dot_pairs(both) => ops = &rest[1..],
                TileOp::Set(result, instruction) => self.set(*result, instruction),
                TileOp::Store(access, value) => self.store(access, *value),
                TileOp::Prefetch(address) => {
                    let memory = self.pointers.memory(&mut self.asm, address);
                    self.asm.plain(Code::Prefetcht1_m8, &[Operand::Memory(memory)]);
                }
                TileOp::Loop(repeat) => self.repeat(repeat),
                TileOp::IfAny(mask, body) => self.if_any(*mask, body),
            }
            self.registers.advance();
        }
    }

    fn repeat(&mut self, repeat: &TileLoop) {
        let at_head = self.registers.enter(&mut self.asm, &repeat.body);
        let skip = self.pointers.start_counter(&mut self.asm, repeat);
        let head = self.asm.loop_head();
        self.block(&repeat.body);
        self.registers.restore(&mut self.asm, at_head);
        if repeat.most_passes > 1 {
            self.pointers.advance(&mut self.asm, &repeat.advances);
            self.pointers.count_down(&mut self.asm, repeat);
            self.asm.jump_back_unless_zero(head);
            self.pointers.advance(&mut self.asm, &repeat.returns);
        }
        skip.into_iter().for_each(|skip| self.asm.land(skip));
    }
}
