//! The instructions of AVX512-BF16.

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::YMM0;

use super::Emitter;
use super::assembler::Operand;
use crate::kernel::ir::Reg;

impl Emitter {
    pub(super) fn dot_bf16(&mut self, result: Reg, operands: [Reg; 3]) {
        self.accumulate([EVEX_Vdpbf16ps_zmm_k1z_zmm_zmmm512b32; 2], result, operands);
    }

    /// The instruction puts all of `low` before all of `high`, so their halves are then dealt out in turn.
    pub(super) fn pair_bf16(&mut self, result: Reg, operands @ [low, high]: [Reg; 2]) {
        let order = self.temporary();
        let table = self.asm.constant(|lane| (lane | (lane + 16) << 16) as u32);
        self.asm.copy(order, Operand::Memory(table));
        let sources = [self.read(high), self.read_anywhere(low)];
        let to = self.write(result, &operands);
        self.asm.plain(EVEX_Vcvtne2ps2bf16_zmm_k1z_zmm_zmmm512b32, &[to, sources[0], sources[1]]);
        self.asm.plain(EVEX_Vpermw_zmm_k1z_zmm_zmmm512, &[to, order, to]);
    }

    /// Stores so many `lanes` of floats side by side, as `bf16`.
    pub(super) fn store_rounded(&mut self, memory: MemoryOperand, from: Operand, lanes: usize) {
        let half = Operand::Register(YMM0 + u32::from(self.registers.temporary(&mut self.asm)));
        self.asm.plain(EVEX_Vcvtneps2bf16_ymm_k1z_zmmm512b32, &[half, from]);
        let operands = [Operand::Memory(memory), half];
        if lanes == self.asm.lanes {
            return self.asm.plain(EVEX_Vmovdqu16_ymmm256_k1z_ymm, &operands);
        }
        self.select_lanes(lanes);
        self.asm.masked(EVEX_Vmovdqu16_ymmm256_k1z_ymm, &operands);
    }
}
