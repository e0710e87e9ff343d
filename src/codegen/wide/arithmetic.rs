//! The instructions on registers. A mask is a vector here too: AVX-512's `k1` holds one only for a moment.

use iced_x86::Code::*;
use iced_x86::Register::K1;

use super::Emitter;
use super::assembler::{Codes, Operand};
use super::registers::Home;
use crate::kernel::ir::{Binary, Instruction, Reg, Unary};

const XOR: Codes = [VEX_Vxorps_ymm_ymm_ymmm256, EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32];

impl Emitter {
    pub(super) fn set(&mut self, result: Reg, instruction: &Instruction) {
        match *instruction {
            Instruction::Constant(0) => self.registers.assign_constant(result, Home::Zero),
            Instruction::Constant(bits) => {
                self.registers.assign_constant(result, Home::Memory(self.asm.constant(|_| bits as u32)))
            }
            Instruction::LaneNumbers => {
                self.registers.assign_constant(result, Home::Memory(self.asm.constant(|lane| lane as u32)))
            }
            Instruction::Index(_) | Instruction::FirstItem | Instruction::EndOfItems => {
                unreachable!("a tile has no 64-bit values")
            }
            Instruction::Load(ref access) => self.load(result, access),
            Instruction::Copy(x) => self.copy(result, x),
            Instruction::Unary(op @ (Unary::LowBytes(_) | Unary::HighBytes(_)), x) => self.half_bytes(result, op, x),
            Instruction::Binary(Binary::MulFixed | Binary::MulFraction, operands) => self.mul_fixed(result, operands),
            Instruction::DotBytes(operands) => self.dot_bytes(result, operands),
            Instruction::DotBf16(operands) => self.dot_bf16(result, operands),
            Instruction::Binary(Binary::PairBf16, operands) => self.pair_bf16(result, operands),
            Instruction::Unary(Unary::WidenHalf, x) => self.widen_half(result, x),
            Instruction::Unary(op, x) => self.unary(result, op, x),
            Instruction::Binary(op, operands) if op.is_comparison() => self.compare(result, op, operands),
            Instruction::Binary(op, operands) => self.binary(result, op, operands),
            Instruction::MulAdd(operands) => self.mul_add(result, operands),
            Instruction::Select(operands) => self.select(result, operands),
        }
    }

    /// `reg` in a register.
    pub(super) fn read(&mut self, reg: Reg) -> Operand {
        let register = self.registers.read(&mut self.asm, reg);
        self.asm.vector(register)
    }

    /// `reg` in a register or in memory.
    pub(super) fn read_anywhere(&mut self, reg: Reg) -> Operand {
        self.registers.read_anywhere(&mut self.asm, reg)
    }

    pub(super) fn write(&mut self, result: Reg, operands: &[Reg]) -> Operand {
        self.registers.write(&mut self.asm, result, operands)
    }

    /// Two operands that commute, with one that is in a register first: only the second can be read from memory.
    fn register_first(&self, [x, y]: [Reg; 2]) -> [Reg; 2] {
        if self.registers.in_register(x) { [x, y] } else { [y, x] }
    }

    fn copy(&mut self, result: Reg, x: Reg) {
        let from = self.read_anywhere(x);
        let to = self.write(result, &[x]);
        self.asm.copy(to, from);
    }

    fn unary(&mut self, result: Reg, op: Unary, x: Reg) {
        const ROUND: Codes = [VEX_Vroundps_ymm_ymmm256_imm8, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae];
        const PERMUTE_IN_QUARTERS: Codes = [VEX_Vpermilps_ymm_ymmm256_imm8, EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8];
        const PERMUTE_QUARTERS: Codes =
            [VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8];
        // Orders of four things, two bits for each.
        const SWAP_NEIGHBOURS: u8 = 0b10_11_00_01;
        const SWAP_HALVES: u8 = 0b01_00_11_10;
        let (codes, byte) = match op {
            Unary::Bitcast => return self.copy(result, x),
            Unary::Sqrt => ([VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er], None),
            Unary::Round => (ROUND, Some(8)),
            Unary::Floor => (ROUND, Some(9)),
            Unary::Ceil => (ROUND, Some(10)),
            Unary::ShiftLeft(n) => ([VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8], Some(n as u8)),
            Unary::ShiftRight(n) => ([VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8], Some(n as u8)),
            Unary::ShiftRightSigned(n) => {
                ([VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8], Some(n as u8))
            }
            Unary::Convert if x.ty.is_float() => {
                ([VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae], None)
            }
            Unary::Convert => ([VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er], None),
            Unary::ConvertUnsigned | Unary::Saturate(_) => unreachable!("a tile has no unsigned conversion"),
            Unary::LowBytes(_) | Unary::HighBytes(_) | Unary::WidenHalf => {
                unreachable!("these take several instructions")
            }
            Unary::SwapLanes(1) => (PERMUTE_IN_QUARTERS, Some(SWAP_NEIGHBOURS)),
            Unary::SwapLanes(2) => (PERMUTE_IN_QUARTERS, Some(SWAP_HALVES)),
            Unary::SwapLanes(_) if !self.asm.is_avx512() => (PERMUTE_QUARTERS, Some(1)),
            Unary::SwapLanes(distance) => {
                (PERMUTE_QUARTERS, Some(if distance == 4 { SWAP_NEIGHBOURS } else { SWAP_HALVES }))
            }
        };
        let from = self.read(x);
        let mut operands = vec![self.write(result, &[x]), from];
        operands.extend((codes == PERMUTE_QUARTERS).then_some(from).into_iter().chain(byte.map(Operand::Byte)));
        self.asm.op(codes, &operands);
    }

    fn binary(&mut self, result: Reg, op: Binary, operands: [Reg; 2]) {
        let codes = match (op, result.ty.is_float()) {
            (Binary::Add, true) => [VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er],
            (Binary::Sub, true) => [VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er],
            (Binary::Mul, true) => [VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er],
            (Binary::Div, true) => [VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er],
            (Binary::Min, true) => [VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae],
            (Binary::Max, true) => [VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae],
            (Binary::Add, false) => [VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32],
            (Binary::Sub, false) => [VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32],
            (Binary::Mul, false) => [VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32],
            (Binary::Min, false) => [VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32],
            (Binary::Max, false) => [VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32],
            (Binary::DotPairs, _) => [VEX_Vpmaddwd_ymm_ymm_ymmm256, EVEX_Vpmaddwd_zmm_k1z_zmm_zmmm512],
            (Binary::DotHalves, _) => [VEX_Vpmaddubsw_ymm_ymm_ymmm256, EVEX_Vpmaddubsw_zmm_k1z_zmm_zmmm512],
            (Binary::AddPairs, _) => [VEX_Vpaddw_ymm_ymm_ymmm256, EVEX_Vpaddw_zmm_k1z_zmm_zmmm512],
            (Binary::SubPairs, _) => [VEX_Vpsubw_ymm_ymm_ymmm256, EVEX_Vpsubw_zmm_k1z_zmm_zmmm512],
            (Binary::MulPairs, _) => [VEX_Vpmullw_ymm_ymm_ymmm256, EVEX_Vpmullw_zmm_k1z_zmm_zmmm512],
            (Binary::ShiftLeft, _) => [VEX_Vpsllvd_ymm_ymm_ymmm256, EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32],
            (Binary::ShiftRight, _) => [VEX_Vpsrlvd_ymm_ymm_ymmm256, EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32],
            (Binary::ShiftRightSigned, _) => [VEX_Vpsravd_ymm_ymm_ymmm256, EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32],
            (Binary::And, _) => [VEX_Vandps_ymm_ymm_ymmm256, EVEX_Vandps_zmm_k1z_zmm_zmmm512b32],
            (Binary::Or, _) => [VEX_Vorps_ymm_ymm_ymmm256, EVEX_Vorps_zmm_k1z_zmm_zmmm512b32],
            (Binary::Xor, _) => XOR,
            (Binary::EvenLanes | Binary::OddLanes, _) => {
                [VEX_Vshufps_ymm_ymm_ymmm256_imm8, EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8]
            }
            (Binary::EvenFours | Binary::OddFours, _) => {
                [VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8]
            }
            _ => unreachable!("a tile has no {op:?} on {:?}", result.ty),
        };
        let commutes = matches!(op, Binary::Add | Binary::Mul | Binary::And | Binary::Or | Binary::Xor);
        let [x, y] = if commutes { self.register_first(operands) } else { operands };
        let first = self.read(x);
        let second = self.read_anywhere(y);
        let order = match op {
            Binary::EvenFours if !self.asm.is_avx512() => Some(0x20),
            Binary::OddFours if !self.asm.is_avx512() => Some(0x31),
            Binary::EvenLanes | Binary::EvenFours => Some(0b10_00_10_00),
            Binary::OddLanes | Binary::OddFours => Some(0b11_01_11_01),
            _ => None,
        };
        let registers = [self.write(result, &operands), first, second];
        self.asm.op(codes, &registers.into_iter().chain(order.map(Operand::Byte)).collect::<Vec<_>>());
    }

    fn compare(&mut self, result: Reg, op: Binary, [x, y]: [Reg; 2]) {
        // The same predicate numbers serve floats and, in AVX-512, integers.
        let predicate = Operand::Byte(match op {
            Binary::Equal => 0,
            Binary::Less => 1,
            Binary::LessEqual => 2,
            _ => 4,
        });
        // For integers AVX2 has only "equal" and "greater".
        let is_derived = !self.asm.is_avx512() && !x.ty.is_float();
        let [x, y] = if is_derived && op == Binary::Less { [y, x] } else { [x, y] };
        let first = self.read(x);
        let second = self.read_anywhere(y);
        let to = self.write(result, &[x, y]);
        if is_derived {
            let is_order = matches!(op, Binary::Less | Binary::LessEqual);
            self.asm.plain(
                if is_order { VEX_Vpcmpgtd_ymm_ymm_ymmm256 } else { VEX_Vpcmpeqd_ymm_ymm_ymmm256 },
                &[to, first, second],
            );
            if matches!(op, Binary::NotEqual | Binary::LessEqual) {
                let ones = self.asm.constant(|_| u32::MAX);
                self.asm.op(XOR, &[to, to, Operand::Memory(ones)]);
            }
        } else if self.asm.is_avx512() {
            let code = if x.ty.is_float() {
                EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae
            } else {
                EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8
            };
            self.asm.plain(code, &[Operand::Register(K1), first, second, predicate]);
            self.asm.plain(EVEX_Vpmovm2d_zmm_kr, &[to, Operand::Register(K1)]);
        } else {
            self.asm.plain(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, &[to, first, second, predicate]);
        }
    }

    fn select(&mut self, result: Reg, operands @ [mask, then, otherwise]: [Reg; 3]) {
        let mask = self.read(mask);
        let otherwise = self.read(otherwise);
        let then = self.read_anywhere(then);
        let to = self.write(result, &operands);
        if self.asm.is_avx512() {
            self.asm.plain(EVEX_Vpmovd2m_kr_zmm, &[Operand::Register(K1), mask]);
            self.asm.masked(EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, &[to, otherwise, then]);
        } else {
            self.asm.plain(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, &[to, otherwise, then, mask]);
        }
    }

    /// The instruction overwrites one of its operands, so it takes the form that overwrites one that is done with.
    fn mul_add(&mut self, result: Reg, [x, y, z]: [Reg; 3]) {
        const ADD_TO_FIRST: Codes = [VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er];
        const ADD_SECOND: Codes = [VEX_Vfmadd132ps_ymm_ymm_ymmm256, EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er];
        const ADD_THIRD: Codes = [VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er];
        let is_spent = |reg: Reg| reg == result || (self.registers.dies(reg) && self.registers.in_register(reg));
        let (first, codes, [second, third]) = match [x, y].into_iter().position(is_spent) {
            Some(spent) if !is_spent(z) => {
                let (factor, other) = if spent == 0 { (x, y) } else { (y, x) };
                if self.registers.in_register(z) {
                    (factor, ADD_SECOND, [z, other])
                } else {
                    (factor, ADD_THIRD, [other, z])
                }
            }
            _ => (z, ADD_TO_FIRST, self.register_first([x, y])),
        };
        let keeps_first = first != result && !self.registers.dies(first);
        let mut register = self.registers.read(&mut self.asm, first);
        let second = self.read(second);
        let third = self.read_anywhere(third);
        if keeps_first {
            let copy = self.registers.temporary(&mut self.asm);
            self.asm.copy(self.asm.vector(copy), self.asm.vector(register));
            register = copy;
        }
        self.asm.op(codes, &[self.asm.vector(register), second, third]);
        self.registers.assign(result, register);
    }
}
