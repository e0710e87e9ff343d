//! Loads and stores. None touches a byte outside its lanes: the caller's buffer may end at the next one.

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{AL, AX, EAX, K1, XMM0};

use super::Emitter;
use super::assembler::{Codes, Operand};
use crate::kernel::ir::{Access, Reg};

const BROADCAST: Codes = [VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32];

fn displaced(memory: MemoryOperand, bytes: i64) -> Operand {
    Operand::Memory(MemoryOperand { displacement: memory.displacement + bytes, ..memory })
}

/// The low 128 bits of a register.
fn low(register: u8) -> Operand {
    Operand::Register(XMM0 + u32::from(register))
}

impl Emitter {
    pub(super) fn load(&mut self, result: Reg, access: &Access) {
        let to = self.write(result, &[]);
        let memory = self.pointers.memory(&mut self.asm, &access.address);
        let from = Operand::Memory(memory);
        let size = access.element.size();
        let is_signed = access.element.is_signed();
        let contiguous = match (size, is_signed) {
            (1, false) => [VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128],
            (1, true) => [VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128],
            (2, false) => [VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256],
            (2, true) => [VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256],
            _ => [VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512],
        };
        match (access.step, size) {
            (0, 4) => self.asm.op(BROADCAST, &[to, from]),
            (1, _) if access.lanes == self.asm.lanes => self.asm.op(contiguous, &[to, from]),
            // Lanes that are left out keep their value, which could be subnormal and slow.
            (1, _) if self.asm.is_avx512() => {
                self.select_lanes(access.lanes);
                self.asm.zero(to);
                self.asm.masked(contiguous[1], &[to, from]);
            }
            (1, 4) => {
                self.lane_mask(to, access.lanes);
                self.asm.plain(VEX_Vmaskmovps_ymm_ymm_m256, &[to, to, from]);
            }
            (_, 4) => self.gather(to, memory, access),
            (step, _) => {
                let extend = [[Movzx_r32_rm8, Movsx_r32_rm8], [Movzx_r32_rm16, Movsx_r32_rm16]][size - 1]
                    [usize::from(is_signed)];
                let staging = self.asm.staging();
                let lanes = if step == 0 { 1 } else { access.lanes as i64 };
                for lane in 0..lanes {
                    self.asm.plain(extend, &[Operand::Register(EAX), displaced(memory, lane * step * size as i64)]);
                    self.asm.plain(Mov_rm32_r32, &[displaced(staging, 4 * lane), Operand::Register(EAX)]);
                }
                if step == 0 {
                    self.asm.op(BROADCAST, &[to, Operand::Memory(staging)])
                } else {
                    self.asm.copy(to, Operand::Memory(staging))
                }
            }
        }
    }

    fn gather(&mut self, to: Operand, memory: MemoryOperand, access: &Access) {
        let offsets = self.temporary();
        let table = self.asm.constant(|lane| (4 * lane as i64 * access.step) as u32);
        self.asm.copy(offsets, Operand::Memory(table));
        let Operand::Register(index) = offsets else { unreachable!("a temporary is a register") };
        let from = Operand::Memory(MemoryOperand { index, ..memory });
        self.asm.zero(to);
        if self.asm.is_avx512() {
            self.select_lanes(access.lanes);
            self.asm.masked(EVEX_Vgatherdps_zmm_k1_vm32z, &[to, from]);
        } else {
            let mask = self.temporary();
            self.lane_mask(mask, access.lanes);
            self.asm.plain(VEX_Vgatherdps_ymm_vm32y_ymm, &[to, from, mask]);
        }
    }

    pub(super) fn store(&mut self, access: &Access, value: Reg) {
        let register = self.registers.read(&mut self.asm, value);
        let memory = self.pointers.memory(&mut self.asm, &access.address);
        let to = Operand::Memory(memory);
        let from = self.asm.vector(register);
        let size = access.element.size();
        match (size, access.lanes == self.asm.lanes) {
            (1, _) if self.asm.is_avx512() && (2..=4).contains(&access.step) => self.store_spread(memory, from, access),
            _ if access.step != 1 => self.store_lanes(memory, from, access),
            (2, _) if value.ty.is_float() => self.store_rounded(memory, from, access.lanes),
            (4, true) => self.asm.copy(to, from),
            (1, true) if self.asm.is_avx512() => self.asm.plain(EVEX_Vpmovdb_xmmm128_k1z_zmm, &[to, from]),
            _ if self.asm.is_avx512() => {
                self.select_lanes(access.lanes);
                let codes = [EVEX_Vpmovdb_xmmm128_k1z_zmm, EVEX_Vpmovdw_ymmm256_k1z_zmm, EVEX_Vmovups_zmmm512_k1z_zmm];
                self.asm.masked(codes[size / 2], &[to, from]);
            }
            (4, false) => self.store_part(memory, register, access.lanes),
            (_, true) => self.store_narrowed(memory, from, size),
            (_, false) => self.store_lanes(memory, from, access),
        }
    }

    /// Stores bytes that are a few apart, and so lie within one vector. Each quarter of that picks its own from a copy of all.
    fn store_spread(&mut self, memory: MemoryOperand, from: Operand, &Access { lanes, step, .. }: &Access) {
        let register = self.registers.temporary(&mut self.asm);
        let bytes = self.asm.vector(register);
        let step = step as usize;
        let order =
            self.asm.constant(|word| u32::from_le_bytes([0, 1, 2, 3].map(|byte| ((4 * word + byte) / step) as u8)));
        let mask = (0..lanes).fold(0u64, |mask, lane| mask | 1 << (lane * step));
        let mask = self.asm.constant(|word| (mask >> (word % 2 * 32)) as u32);
        self.asm.plain(EVEX_Vpmovdb_xmmm128_k1z_zmm, &[low(register), from]);
        self.asm.plain(EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, &[bytes, bytes, bytes, Operand::Byte(0)]);
        self.asm.plain(EVEX_Vpshufb_zmm_k1z_zmm_zmmm512, &[bytes, bytes, Operand::Memory(order)]);
        self.asm.plain(VEX_Kmovq_kr_km64, &[Operand::Register(K1), Operand::Memory(mask)]);
        self.asm.masked(EVEX_Vmovdqu8_zmmm512_k1z_zmm, &[Operand::Memory(memory), bytes]);
    }

    fn store_lanes(&mut self, memory: MemoryOperand, from: Operand, access: &Access) {
        let staging = self.asm.staging();
        let size = access.element.size();
        self.asm.copy(Operand::Memory(staging), from);
        let (code, part) = [(Mov_rm8_r8, AL), (Mov_rm16_r16, AX), (Mov_rm32_r32, EAX)][size / 2];
        for lane in 0..access.lanes as i64 {
            self.asm.plain(Mov_r32_rm32, &[Operand::Register(EAX), displaced(staging, 4 * lane)]);
            self.asm.plain(code, &[displaced(memory, lane * access.step * size as i64), Operand::Register(part)]);
        }
    }

    /// Stores fewer than 8 lanes as pieces of 4, 2 and 1. AVX2's masked store is very slow on AMD's processors.
    fn store_part(&mut self, memory: MemoryOperand, mut register: u8, lanes: usize) {
        let mut stored = 0;
        if lanes >= 4 {
            self.asm.plain(VEX_Vmovups_xmmm128_xmm, &[Operand::Memory(memory), low(register)]);
            stored = 16;
        }
        if lanes > 4 {
            let high = self.registers.temporary(&mut self.asm);
            self.asm
                .plain(VEX_Vextractf128_xmmm128_ymm_imm8, &[low(high), self.asm.vector(register), Operand::Byte(1)]);
            register = high;
        }
        if lanes & 2 != 0 {
            self.asm.plain(VEX_Vmovlps_m64_xmm, &[displaced(memory, stored), low(register)]);
            stored += 8;
        }
        if lanes & 1 != 0 {
            self.asm.plain(
                VEX_Vextractps_rm32_xmm_imm8,
                &[displaced(memory, stored), low(register), Operand::Byte(lanes as u8 & 2)],
            );
        }
    }

    /// Stores the low `size` bytes of all 8 lanes, gathering them at the start of each half of a register.
    fn store_narrowed(&mut self, memory: MemoryOperand, from: Operand, size: usize) {
        let packed = self.registers.temporary(&mut self.asm);
        let source = |byte: usize| (byte / size * 4 + byte % size) as u8 & 15;
        let order = self.asm.constant(|lane| u32::from_le_bytes([0, 1, 2, 3].map(|byte| source(lane % 4 * 4 + byte))));
        let code = if size == 1 { VEX_Vmovd_rm32_xmm } else { VEX_Vmovlps_m64_xmm };
        self.asm.plain(VEX_Vpshufb_ymm_ymm_ymmm256, &[self.asm.vector(packed), from, Operand::Memory(order)]);
        self.asm.plain(code, &[Operand::Memory(memory), low(packed)]);
        self.asm.plain(VEX_Vextractf128_xmmm128_ymm_imm8, &[low(packed), self.asm.vector(packed), Operand::Byte(1)]);
        self.asm.plain(code, &[displaced(memory, 4 * size as i64), low(packed)]);
    }

    pub(super) fn temporary(&mut self) -> Operand {
        let register = self.registers.temporary(&mut self.asm);
        self.asm.vector(register)
    }

    /// Makes a register the mask of the first `count` lanes.
    fn lane_mask(&mut self, register: Operand, count: usize) {
        let mask = self.asm.constant(|lane| if lane < count { u32::MAX } else { 0 });
        self.asm.copy(register, Operand::Memory(mask));
    }

    /// Makes `k1` the first `count` lanes.
    pub(super) fn select_lanes(&mut self, count: usize) {
        let bits = self.asm.constant(|_| (1 << count) - 1);
        self.asm.plain(VEX_Kmovw_kr_km16, &[Operand::Register(K1), Operand::Memory(bits)]);
    }
}
