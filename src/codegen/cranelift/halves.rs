//! Widens `f16` with NEON's `fcvtl`.
//!
//! Cranelift only has the form of that instruction that widens `f32`, which differs in one bit. So a tile is given that
//! form, marked with a source location, and the bit is cleared in its code.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::ir::types::F32X4;
use cranelift_codegen::ir::{Function, InstBuilder, InstructionData, Opcode, SourceLoc, Value};
use cranelift_frontend::FunctionBuilder;

use super::instruction::bitcast;
use crate::codegen::{CodegenError, Result};

const MARK: u32 = 1;
/// `fcvtl v0.2d, v0.2s`, the bits that name other registers, and the one that makes it `fcvtl v0.4s, v0.4h`.
const FCVTL: u32 = 0x0e61_7800;
const REGISTERS: u32 = 0x3ff;
const SIZE: u32 = 1 << 22;

pub(super) fn widen(b: &mut FunctionBuilder, x: Value) -> Value {
    // What has just been loaded was side by side, and need not be spread out and put back.
    let halves = match b.func.dfg.value_def(x).inst().map(|source| b.func.dfg.insts[source]) {
        Some(InstructionData::Unary { opcode: Opcode::UwidenLow, arg }) => arg,
        _ => b.ins().unarrow(x, x),
    };
    let singles = bitcast(b, halves, F32X4);
    b.set_srcloc(SourceLoc::new(MARK));
    let wide = b.ins().fvpromote_low(singles);
    b.set_srcloc(SourceLoc::default());
    bitcast(b, wide, F32X4)
}

/// How often a routine widens.
pub(super) fn count(function: &Function) -> usize {
    let instructions = function.layout.blocks().flat_map(|block| function.layout.block_insts(block));
    instructions.filter(|&instruction| function.dfg.insts[instruction].opcode() == Opcode::FvpromoteLow).count()
}

/// The code of a routine that has this `count`, in which each marked instruction widens `f16`.
pub(super) fn patched(compiled: &CompiledCode, count: usize) -> Result<Vec<u8>> {
    let mut code = compiled.code_buffer().to_vec();
    let mut found = 0;
    for range in compiled.buffer.get_srclocs_sorted().iter().filter(|range| range.loc.bits() == MARK) {
        let words = code[range.start as usize..range.end as usize].as_chunks_mut().0;
        for word in words.iter_mut().filter(|word| u32::from_le_bytes(**word) & !REGISTERS == FCVTL) {
            *word = (u32::from_le_bytes(*word) & !SIZE).to_le_bytes();
            found += 1;
        }
    }
    match found == 0 && count > 0 {
        true => Err(CodegenError("Cranelift did not widen with fcvtl".to_owned())),
        false => Ok(code),
    }
}
