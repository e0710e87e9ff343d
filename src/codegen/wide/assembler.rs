//! Collects a tile's instructions, constants and stack slots, and encodes them with iced-x86.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, OpKind, Register};

/// A tile's machine code. The constants go right before the code, and both are aligned to a vector.
pub(in crate::codegen) struct Encoded {
    pub constants: Vec<u8>,
    pub code: Vec<u8>,
    pub stack_size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    Register(Register),
    Memory(MemoryOperand),
    Byte(u8),
}

/// An instruction's encodings for AVX2 and for AVX-512.
pub(super) type Codes = [Code; 2];

/// The address that the code is encoded for. Only distances end up in it, and the constants lie below.
const ORIGIN: i64 = 1 << 30;

enum Item {
    Instruction(Instruction),
    LoopHead,
    /// To the item with this position.
    JumpBack(usize),
    /// To the [`Item::Landing`] that names this one.
    Skip,
    Landing(usize),
}

pub(super) struct Assembler {
    pub lanes: usize,
    items: Vec<Item>,
    /// Vectors, from the code backward.
    constants: Vec<Vec<u32>>,
    frame_size: usize,
    staging: Option<MemoryOperand>,
}

impl Assembler {
    pub fn new(lanes: usize) -> Self {
        Self { lanes, items: Vec::new(), constants: Vec::new(), frame_size: 0, staging: None }
    }

    pub fn is_avx512(&self) -> bool {
        self.lanes == 16
    }

    /// The whole vector register with this number.
    pub fn vector(&self, number: u8) -> Operand {
        Operand::Register(if self.is_avx512() { Register::ZMM0 } else { Register::YMM0 } + u32::from(number))
    }

    /// A vector in read-only memory.
    pub fn constant(&mut self, lane: impl Fn(usize) -> u32) -> MemoryOperand {
        let vector: Vec<u32> = (0..self.lanes).map(lane).collect();
        let position = self.constants.iter().position(|known| *known == vector).unwrap_or_else(|| {
            self.constants.push(vector);
            self.constants.len() - 1
        });
        MemoryOperand::with_base_displ(Register::RIP, ORIGIN - (4 * self.lanes * (position + 1)) as i64)
    }

    pub fn stack_slot(&mut self, size: usize) -> MemoryOperand {
        self.frame_size += size;
        MemoryOperand::with_base_displ(Register::RSP, (self.frame_size - size) as i64)
    }

    /// Room for one vector, through which single lanes pass on their way to or from memory.
    pub fn staging(&mut self) -> MemoryOperand {
        let slot = self.staging.unwrap_or_else(|| self.stack_slot(4 * self.lanes));
        *self.staging.insert(slot)
    }

    /// Adds a vector instruction.
    pub fn op(&mut self, codes: Codes, operands: &[Operand]) {
        self.plain(codes[usize::from(self.is_avx512())], operands);
    }

    pub fn plain(&mut self, code: Code, operands: &[Operand]) {
        self.push(instruction(code, operands));
    }

    /// Adds an AVX-512 instruction that acts only on the lanes in `k1`.
    pub fn masked(&mut self, code: Code, operands: &[Operand]) {
        let mut instruction = instruction(code, operands);
        instruction.set_op_mask(Register::K1);
        self.push(instruction);
    }

    /// Adds an instruction whose last operand is a number of 32 or 64 bits.
    pub fn with_number(&mut self, code: Code, first: Operand, number: i64) {
        let mut instruction = instruction(code, &[first]);
        instruction.set_op1_kind(if code == Code::Mov_r64_imm64 {
            OpKind::Immediate64
        } else {
            OpKind::Immediate32to64
        });
        instruction.set_immediate_i64(1, number);
        self.push(instruction);
    }

    /// Copies a vector between registers, or to or from memory.
    pub fn copy(&mut self, to: Operand, from: Operand) {
        match to {
            _ if to == from => {}
            Operand::Memory(_) => {
                self.op([Code::VEX_Vmovups_ymmm256_ymm, Code::EVEX_Vmovups_zmmm512_k1z_zmm], &[to, from])
            }
            _ => self.op([Code::VEX_Vmovups_ymm_ymmm256, Code::EVEX_Vmovups_zmm_k1z_zmmm512], &[to, from]),
        }
    }

    pub fn zero(&mut self, register: Operand) {
        self.op([Code::VEX_Vxorps_ymm_ymm_ymmm256, Code::EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32], &[register; 3]);
    }

    pub fn loop_head(&mut self) -> usize {
        self.items.push(Item::LoopHead);
        self.items.len() - 1
    }

    pub fn jump_back_unless_zero(&mut self, head: usize) {
        self.items.push(Item::JumpBack(head));
    }

    /// Jumps, if the zero flag is set, to where the result is given to [`land`](Self::land).
    pub fn skip_if_zero(&mut self) -> usize {
        self.items.push(Item::Skip);
        self.items.len() - 1
    }

    pub fn land(&mut self, skip: usize) {
        self.items.push(Item::Landing(skip));
    }

    fn push(&mut self, instruction: Instruction) {
        self.items.push(Item::Instruction(instruction));
    }

    /// Puts the prologue and the epilogue around the instructions, and encodes them all.
    pub fn finish(mut self, saved: &[Register]) -> Result<Encoded, IcedError> {
        let body = std::mem::take(&mut self.items);
        let frame_size = self.frame_size as i64;
        let rsp = Operand::Register(Register::RSP);
        saved.iter().for_each(|&register| self.plain(Code::Push_r64, &[Operand::Register(register)]));
        // A page at a time, touching each, so that the frame cannot skip a guard page.
        for reserved in (0..frame_size).step_by(PAGE_SIZE as usize) {
            self.with_number(Code::Sub_rm64_imm32, rsp, PAGE_SIZE.min(frame_size - reserved));
            if frame_size >= PAGE_SIZE {
                self.with_number(Code::Mov_rm64_imm32, Operand::Memory(MemoryOperand::with_base(Register::RSP)), 0);
            }
        }
        let first = self.items.len();
        self.items.extend(body);
        if frame_size > 0 {
            self.with_number(Code::Add_rm64_imm32, rsp, frame_size);
        }
        saved.iter().rev().for_each(|&register| self.plain(Code::Pop_r64, &[Operand::Register(register)]));
        self.plain(Code::VEX_Vzeroupper, &[]);
        self.plain(Code::Retnq, &[]);

        let mut encoder = Encoder::new(64);
        let mut addresses = Vec::new();
        let mut address = ORIGIN as u64;
        for item in &self.items {
            addresses.push(address);
            address += match *item {
                Item::Instruction(instruction) => encoder.encode(&instruction, address)?,
                Item::LoopHead | Item::Landing(_) => 0,
                Item::Skip => encoder.encode(&Instruction::with_branch(Code::Je_rel32_64, address)?, address)?,
                Item::JumpBack(head) => {
                    let head = addresses[first + head];
                    let code = if address - head < 126 { Code::Jne_rel8_64 } else { Code::Jne_rel32_64 };
                    encoder.encode(&Instruction::with_branch(code, head)?, address)?
                }
            } as u64;
        }
        let mut code = encoder.take_buffer();
        for (item, landing) in self.items.iter().zip(&addresses) {
            if let Item::Landing(skip) = item {
                let next = addresses[first + skip + 1];
                let end = (next - ORIGIN as u64) as usize;
                code[end - 4..end].copy_from_slice(&((landing - next) as u32).to_le_bytes());
            }
        }
        let constants = self.constants.iter().rev().flatten().flat_map(|lane| lane.to_le_bytes()).collect();
        Ok(Encoded { constants, code, stack_size: self.frame_size + 8 * (saved.len() + 1) })
    }
}

const PAGE_SIZE: i64 = 4096;

fn instruction(code: Code, operands: &[Operand]) -> Instruction {
    // `Instruction::with` asserts, in a debug build, that there is no operand.
    let mut instruction = Instruction::default();
    instruction.set_code(code);
    for (position, operand) in (0..).zip(operands) {
        match *operand {
            Operand::Register(register) => instruction.set_op_register(position, register),
            Operand::Memory(memory) => {
                instruction.set_op_kind(position, OpKind::Memory);
                instruction.set_memory_base(memory.base);
                instruction.set_memory_index(memory.index);
                instruction.set_memory_displacement64(memory.displacement as u64);
                // The encoder widens a one-byte displacement that does not fit.
                instruction.set_memory_displ_size(if memory.base == Register::RIP { 8 } else { 1 });
            }
            Operand::Byte(byte) => {
                instruction.set_op_kind(position, OpKind::Immediate8);
                instruction.set_immediate8(byte);
            }
        }
    }
    instruction
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions};

    use super::*;

    #[test]
    fn a_frame_cannot_skip_a_guard_page() {
        for frame_size in [64, 4032, 4096, 4160, 8192, 20_000] {
            let mut assembler = Assembler::new(16);
            assembler.stack_slot(frame_size);
            let encoded = assembler.finish(&[]).unwrap();
            let mut depth = 0;
            let mut touched = 0;
            for instruction in Decoder::new(64, &encoded.code, DecoderOptions::NONE) {
                if instruction.code() == Code::Sub_rm64_imm32 {
                    depth += instruction.immediate32to64();
                    assert!(depth - touched <= PAGE_SIZE, "{frame_size}");
                } else if instruction.memory_base() == Register::RSP {
                    touched = depth;
                }
            }
            assert_eq!(depth, frame_size as i64);
        }
    }
}
