//! Gives a tile's pointers and loop counters the general registers. Those that are used least stay on the stack.

use std::cmp::Reverse;

use iced_x86::Register::{self, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use iced_x86::{Code, MemoryOperand};

use super::assembler::{Assembler, Operand};
use crate::codegen::tile::{Amount, Tile, TileLoop, TileOp};
use crate::kernel::ir::{Access, Address, Instruction};

/// `rax` carries data and `r11` an address, each for a moment. Of the others, these are free to change.
const VOLATILE: [Register; 7] = [RCX, RDX, RSI, RDI, R8, R9, R10];
/// These must be saved first.
const PRESERVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

pub(super) struct Pointers {
    /// Where each pointer is, then each number, and then the counter for the loops of each height.
    cells: Vec<Operand>,
    pointers: usize,
    arguments: usize,
}

/// How many loops are nested inside this one, at the deepest. Loops of one height never run at once.
fn height(repeat: &TileLoop) -> usize {
    repeat.body.iter().map(|op| if let TileOp::Loop(inner) = op { 1 + height(inner) } else { 0 }).max().unwrap_or(0)
}

/// Adds to each cell's weight how often `ops`, which run `times` times, use it.
fn weigh(tile: &Tile, ops: &[TileOp], times: usize, weights: &mut Vec<usize>) {
    let add = |weights: &mut Vec<usize>, cell: usize, uses: usize| {
        weights.resize(weights.len().max(cell + 1), 0);
        weights[cell] = weights[cell].saturating_add(uses);
    };
    for op in ops {
        match op {
            TileOp::Set(_, Instruction::Load(Access { address, .. }))
            | TileOp::Store(Access { address, .. }, _)
            | TileOp::Prefetch(address) => add(weights, address.buffer, times),
            TileOp::Set(..) | TileOp::IfAny(..) => {}
            TileOp::Loop(repeat) => {
                let passes = times.saturating_mul(repeat.most_passes);
                weigh(tile, &repeat.body, passes, weights);
                if repeat.most_passes > 1 {
                    add(weights, tile.pointers + tile.numbers + height(repeat), passes);
                }
            }
        }
    }
}

impl Pointers {
    /// Chooses a place for everything, and fetches the pointers from the routine's argument.
    pub fn load(asm: &mut Assembler, tile: &Tile) -> Self {
        let arguments = tile.pointers + tile.numbers;
        let mut weights = vec![0; arguments];
        weigh(tile, &tile.body, 1, &mut weights);
        let mut order: Vec<usize> = (0..weights.len()).collect();
        order.sort_by_key(|&cell| Reverse(weights[cell]));
        let mut cells = vec![Operand::Byte(0); order.len()];
        let mut free = VOLATILE.into_iter().chain(PRESERVED);
        for cell in order {
            cells[cell] = free.next().map_or_else(|| Operand::Memory(asm.stack_slot(8)), Operand::Register);
        }

        asm.plain(Code::Mov_r64_rm64, &[Operand::Register(R11), Operand::Register(RDI)]);
        for (offset, &cell) in (0..).step_by(8).zip(&cells[..arguments]) {
            let register = if let Operand::Register(_) = cell { cell } else { Operand::Register(RAX) };
            asm.plain(Code::Mov_r64_rm64, &[register, Operand::Memory(MemoryOperand::with_base_displ(R11, offset))]);
            if register != cell {
                asm.plain(Code::Mov_rm64_r64, &[cell, register]);
            }
        }
        Self { cells, pointers: tile.pointers, arguments }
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

    /// Returns the jump over a loop that may have no pass.
    pub fn start_counter(&self, asm: &mut Assembler, repeat: &TileLoop) -> Option<usize> {
        let counter = || self.cells[self.arguments + height(repeat)];
        match repeat.count {
            Amount::Fixed(count) => {
                with_number(asm, [Code::Mov_rm64_imm32, Code::Mov_rm64_r64], counter(), count);
                None
            }
            Amount::Given(number) => {
                let count = self.number(asm, number);
                if repeat.most_passes > 1 {
                    asm.plain(Code::Mov_rm64_r64, &[counter(), count]);
                }
                asm.plain(Code::Test_rm64_r64, &[count, count]);
                Some(asm.skip_if_zero())
            }
        }
    }

    /// A register that holds one of the tile's numbers, for the next instructions.
    fn number(&self, asm: &mut Assembler, number: usize) -> Operand {
        let cell = self.cells[self.pointers + number];
        if let Operand::Register(_) = cell {
            return cell;
        }
        asm.plain(Code::Mov_r64_rm64, &[Operand::Register(RAX), cell]);
        Operand::Register(RAX)
    }

    /// Sets the zero flag if this was the last pass.
    pub fn count_down(&self, asm: &mut Assembler, repeat: &TileLoop) {
        asm.plain(Code::Dec_rm64, &[self.cells[self.arguments + height(repeat)]]);
    }

    /// Moves each of some pointers by its amount.
    pub fn advance(&self, asm: &mut Assembler, moves: &[(usize, Amount)]) {
        for &(pointer, amount) in moves {
            match amount {
                Amount::Fixed(bytes) => {
                    with_number(asm, [Code::Add_rm64_imm32, Code::Add_rm64_r64], self.cells[pointer], bytes)
                }
                Amount::Given(number) => {
                    let bytes = self.number(asm, number);
                    asm.plain(Code::Add_rm64_r64, &[self.cells[pointer], bytes]);
                }
            }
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
