//! The instructions of quantized arithmetic.

use iced_x86::Code::*;
use iced_x86::Register::K1;

use super::Emitter;
use super::assembler::{Codes, Operand};
use crate::codegen::tile::TileOp;
use crate::kernel::ir::{Binary, Instruction, Reg, Sign, Unary};

const SHIFT_WORDS_DOWN: Codes = [VEX_Vpsrlq_ymm_ymm_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8];

impl Emitter {
    pub(super) fn dot_bytes(&mut self, result: Reg, operands: [Reg; 3]) {
        self.accumulate([VEX_Vpdpbusd_ymm_ymm_ymmm256, EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32], result, operands);
    }

    /// An instruction that adds products to its first operand.
    pub(super) fn accumulate(&mut self, codes: Codes, result: Reg, [x, y, sum]: [Reg; 3]) {
        assert_eq!(result, sum, "products are accumulated in place");
        let register = self.registers.read(&mut self.asm, sum);
        let operands = [self.asm.vector(register), self.read(x), self.read_anywhere(y)];
        self.asm.op(codes, &operands);
        self.registers.assign(result, register);
    }

    /// If `ops` begin with a product of pairs that is only added to a sum, and one instruction does both, emits that and returns true.
    pub(super) fn add_dot_pairs(&mut self, ops: &[TileOp]) -> bool {
        let &[
            TileOp::Set(product, Instruction::Binary(Binary::DotPairs, [x, y])),
            TileOp::Set(sum, Instruction::Binary(Binary::Add, terms)),
            ..,
        ] = ops
        else {
            return false;
        };
        let is_one = self.has_vnni && terms == [sum, product] && self.registers.is_read_once(product);
        if is_one {
            self.accumulate([VEX_Vpdpwssd_ymm_ymm_ymmm256, EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32], sum, [x, y, sum]);
            self.registers.advance();
        }
        is_one
    }

    pub(super) fn half_bytes(&mut self, result: Reg, op: Unary, x: Reg) {
        const DOWN_SIGNED: Codes = [VEX_Vpsraw_ymm_ymm_imm8, EVEX_Vpsraw_zmm_k1z_zmmm512_imm8];
        let from = self.read(x);
        let to = self.write(result, &[x]);
        let byte = Operand::Byte(8);
        match op {
            Unary::LowBytes(Sign::Unsigned) => {
                let mask = Operand::Memory(self.asm.constant(|_| 0x00ff_00ff));
                self.asm.op([VEX_Vpand_ymm_ymm_ymmm256, EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32], &[to, from, mask]);
            }
            Unary::LowBytes(Sign::Signed) => {
                self.asm.op([VEX_Vpsllw_ymm_ymm_imm8, EVEX_Vpsllw_zmm_k1z_zmmm512_imm8], &[to, from, byte]);
                self.asm.op(DOWN_SIGNED, &[to, to, byte]);
            }
            Unary::HighBytes(Sign::Signed) => self.asm.op(DOWN_SIGNED, &[to, from, byte]),
            _ => self.asm.op([VEX_Vpsrlw_ymm_ymm_imm8, EVEX_Vpsrlw_zmm_k1z_zmmm512_imm8], &[to, from, byte]),
        }
    }

    /// The even and the odd lanes are multiplied apart, into 64 bits, and each product's upper part is moved to its lane.
    pub(super) fn mul_fixed(&mut self, result: Reg, operands @ [x, y]: [Reg; 2]) {
        const MULTIPLY: Codes = [VEX_Vpmuldq_ymm_ymm_ymmm256, EVEX_Vpmuldq_zmm_k1z_zmm_zmmm512b64];
        const ADD: Codes = [VEX_Vpaddq_ymm_ymm_ymmm256, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64];
        let x = self.read(x);
        let y = self.read(y);
        let even = self.temporary();
        let odd = self.temporary();
        let half = Operand::Memory(self.asm.constant(|lane| if lane % 2 == 0 { 1 << 30 } else { 0 }));
        self.asm.op(SHIFT_WORDS_DOWN, &[even, x, Operand::Byte(32)]);
        self.asm.op(SHIFT_WORDS_DOWN, &[odd, y, Operand::Byte(32)]);
        self.asm.op(MULTIPLY, &[odd, odd, even]);
        self.asm.op(MULTIPLY, &[even, x, y]);
        self.asm.op(ADD, &[odd, odd, half]);
        self.asm.op(ADD, &[even, even, half]);
        self.asm.op(ADD, &[odd, odd, odd]);
        self.asm.op(SHIFT_WORDS_DOWN, &[even, even, Operand::Byte(31)]);
        let to = self.write(result, &operands);
        if self.asm.is_avx512() {
            let odd_lanes = Operand::Memory(self.asm.constant(|_| 0xaaaa));
            self.asm.plain(VEX_Kmovw_kr_km16, &[Operand::Register(K1), odd_lanes]);
            self.asm.masked(EVEX_Vpblendmd_zmm_k1z_zmm_zmmm512b32, &[to, even, odd]);
        } else {
            self.asm.plain(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, &[to, even, odd, Operand::Byte(0xaa)]);
        }
    }
}
