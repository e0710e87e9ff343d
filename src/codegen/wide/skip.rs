//! Jumps over arithmetic that no lane needs. Whatever that code spills it also reloads, so the jump costs only its test.

use iced_x86::Code::*;
use iced_x86::Register::K1;

use super::Emitter;
use super::assembler::Operand;
use crate::codegen::tile::TileOp;
use crate::kernel::ir::Reg;

impl Emitter {
    pub(super) fn if_any(&mut self, mask: Reg, body: &[TileOp]) {
        self.test(mask);
        self.registers.advance();
        // Moving vectors leaves the flags alone.
        let before = self.registers.enter(&mut self.asm, body);
        let skip = self.asm.skip_if_zero();
        self.block(body);
        self.registers.restore(&mut self.asm, before);
        self.asm.land(skip);
    }

    /// Sets the zero flag if `mask` is set in no lane.
    fn test(&mut self, mask: Reg) {
        let mask = self.read(mask);
        if self.asm.is_avx512() {
            self.asm.plain(EVEX_Vpmovd2m_kr_zmm, &[Operand::Register(K1), mask]);
            self.asm.plain(VEX_Kortestw_kr_kr, &[Operand::Register(K1); 2]);
        } else {
            self.asm.plain(VEX_Vtestps_ymm_ymmm256, &[mask; 2]);
        }
    }
}
