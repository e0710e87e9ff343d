//! Widens `f16`. The instruction takes them side by side, as memory has them and a register of the IR does not.

use iced_x86::Code::*;
use iced_x86::Register::{XMM0, YMM0};

use super::Emitter;
use super::assembler::{Codes, Operand};
use crate::codegen::tile::TileOp;
use crate::kernel::ir::{Instruction, Reg, Unary};

const WIDEN: Codes = [VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae];

impl Emitter {
    pub(super) fn widen_half(&mut self, result: Reg, x: Reg) {
        let from = self.read(x);
        let register = self.registers.temporary(&mut self.asm);
        let whole = self.asm.vector(register);
        let half = Operand::Register(if self.asm.is_avx512() { YMM0 } else { XMM0 } + u32::from(register));
        if self.asm.is_avx512() {
            self.asm.plain(EVEX_Vpmovdw_ymmm256_k1z_zmm, &[half, from]);
        } else {
            const FIRST_AND_THIRD: u8 = 0b10_00;
            self.asm.plain(VEX_Vpackusdw_ymm_ymm_ymmm256, &[whole, from, from]);
            self.asm.plain(VEX_Vpermq_ymm_ymmm256_imm8, &[whole, whole, Operand::Byte(FIRST_AND_THIRD)]);
        }
        self.asm.op(WIDEN, &[whole, half]);
        self.registers.assign(result, register);
    }

    /// If `ops` begin with the load of a whole vector that is only widened, emits both as one and returns true.
    pub(super) fn widen_from_memory(&mut self, ops: &[TileOp]) -> bool {
        let [
            TileOp::Set(loaded, Instruction::Load(access)),
            TileOp::Set(result, Instruction::Unary(Unary::WidenHalf, x)),
            ..,
        ] = ops
        else {
            return false;
        };
        let is_whole = access.element.size() == 2 && access.lanes == self.asm.lanes && access.step == 1;
        let is_one = is_whole && loaded == x && self.registers.is_read_once(*loaded);
        if is_one {
            self.registers.advance();
            let to = self.write(*result, &[]);
            let memory = self.pointers.memory(&mut self.asm, &access.address);
            self.asm.op(WIDEN, &[to, Operand::Memory(memory)]);
        }
        is_one
    }
}
