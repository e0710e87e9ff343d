//! Gives a tile's pointers and loop counters the general registers. Those that are used least stay on the stack.

use std::cmp::Reverse;

use iced_x86::Register::{self, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use iced_x86::{Code, MemoryOperand};

use super::assembler::{Assembler, Operand};
use crate::codegen::tile::{Tile, TileLoop, TileOp};
use crate::kernel::ir::{Access, Address, Instruction};

/// `rax` carries data and `r11` an address, each for a moment. Of the others, these are free to change.
const VOLATILE: [Register; 7] = [RCX, RDX, RSI, RDI, R8, R9, R10];
/// These must be saved first.
const PRESERVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

pub(super) struct Pointers {
    /// Where each pointer is, and then the counter for the loops of each height.
    cells: Vec<Operand>,
    pointers: usize,
}

/// How many loops are nested inside this one, at the deepest. Loops of one height never run at once.
fn height(repeat: &TileLoop) -> usize {
    repeat.body.iter().map(|op| if let TileOp::Loop(inner) = op { 1 + height(inner) } else { 0 }).max().unwrap_or(0)
}

/// Adds to each cell's weight how often `ops`, which run `times` times, use it.
fn weigh(ops: &[TileOp], times: usize, pointers: usize, weights: &mut Vec<usize>) {
    for op in ops {
        let (cell, uses) = match op {
            TileOp::Set(_, Instruction::Load(Access { address, .. }))
            | TileOp::Store(Access { address, .. }, _)
            | TileOp::Prefetch(address) => (address.buffer, times),
            TileOp::Set(..) => continue,
            TileOp::Loop(repeat) => {
                weigh(&repeat.body, times.saturating_mul(repeat.count), pointers, weights);
                (pointers + height(repeat), times.saturating_mul(repeat.count))
            }
        };
        weights.resize(weights.len().max(cell + 1), 0);
        weights[cell] = weights[cell].saturating_add(uses);
    }
}

impl Pointers {
    /// Chooses a place for everything, and fetches the pointers from the routine's argument.
    pub fn load(asm: &mut Assembler, tile: &Tile) -> Self {
        let mut weights = vec![0; tile.pointers];
        weigh(&tile.body, 1, tile.pointers, &mut weights);
        let mut order: Vec<usize> = (0..weights.len()).collect();
        order.sort_by_key(|&cell| Reverse(weights[cell]));
        let mut cells = vec![Operand::Byte(0); order.len()];
        let mut free = VOLATILE.into_iter().chain(PRESERVED);
        for cell in order {
            cells[cell] = free.next().map_or_else(|| Operand::Memory(asm.stack_slot(8)), Operand::Register);
        }

        asm.plain(Code::Mov_r64_rm64, &[Operand::Register(R11), Operand::Register(RDI)]);
        for (offset, &cell) in (0..).step_by(8).zip(&cells[..tile.pointers]) {
            let register = if let Operand::Register(_) = cell { cell } else { Operand::Register(RAX) };
            asm.plain(Code::Mov_r64_rm64, &[register, Operand::Memory(MemoryOperand::with_base_displ(R11, offset))]);
            if register != cell {
                asm.plain(Code::Mov_rm64_r64, &[cell, register]);
            }
        }
        Self { cells, pointers: tile.pointers }
    }

    /// The registers that the routine must save.
    pub fn saved(&self) -> &'static [Register] {
        &PRESERVED[..self.cells.len().saturating_sub(VOLATILE.len()).min(PRESERVED.len())]
    }

    /// An operand for `address`, which holds until the next call of this method.
    pub fn memory(&self, asm: &mut Assembler, address: &Address) -> MemoryOperand {
        let base = match self.cells[address.buffer] {
            Operand::Register(register) => register,
            slot => {
                asm.plain(Code::Mov_r64_rm64, &[Operand::Register(R11), slot]);
                R11
            }
        };
        MemoryOperand::with_base_displ(base, address.offset.constant())
    }

    pub fn start_counter(&self, asm: &mut Assembler, repeat: &TileLoop) {
        let counter = self.cells[self.pointers + height(repeat)];
        with_number(asm, [Code::Mov_rm64_imm32, Code::Mov_rm64_r64], counter, repeat.count as i64);
    }

    /// Sets the zero flag if this was the last pass.
    pub fn count_down(&self, asm: &mut Assembler, repeat: &TileLoop) {
        asm.plain(Code::Dec_rm64, &[self.cells[self.pointers + height(repeat)]]);
    }

    /// Moves the pointers as `passes` passes of the loop do.
    pub fn advance(&self, asm: &mut Assembler, repeat: &TileLoop, passes: i64) {
        for &(pointer, stride) in &repeat.advances {
            with_number(asm, [Code::Add_rm64_imm32, Code::Add_rm64_r64], self.cells[pointer], stride * passes);
        }
    }
}

/// Adds an instruction in its form with an immediate or, if the number is too large for that, with a register.
fn with_number(asm: &mut Assembler, [immediate, register]: [Code; 2], cell: Operand, number: i64) {
    if i32::try_from(number).is_ok() {
        return asm.with_number(immediate, cell, number);
    }
    asm.with_number(Code::Mov_r64_imm64, Operand::Register(RAX), number);
    asm.plain(register, &[cell, Operand::Register(RAX)]);
}
