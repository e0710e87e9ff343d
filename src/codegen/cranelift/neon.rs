//! The instructions of NEON that Cranelift lacks.
//!
//! For each, a tile is given a *stand-in*: one that Cranelift has, and that reads and writes its registers in the same way.
//! It is marked with a source location, and its opcode is replaced in the finished code.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::ir::types::{F32X4, I8X16, I32X4};
use cranelift_codegen::ir::{InstBuilder, InstructionData, Opcode, SourceLoc, Value};
use cranelift_frontend::FunctionBuilder;

use super::instruction::bitcast;
use super::integer::wide_products;
use crate::codegen::{CodegenError, Result};

/// An instruction, whose number is its mark.
#[derive(Clone, Copy, Debug)]
enum Missing {
    /// The form that widens `f16`.
    Fcvtl,
    /// Cranelift has it, but not by a lane.
    Sdot,
    Sadalp,
}

/// The fields of an instruction: its result, its two sources, and the lane of the second.
const RD: u32 = 0x1f;
const RN: u32 = 0x1f << 5;
const RM: u32 = 0x1f << 16;
const LANE: u32 = 1 << 21 | 1 << 11;

const FCVTL_SINGLES: u32 = 0x0e61_7800;
const FCVTL_HALVES: u32 = 0x0e21_7800;
const FMLA: u32 = 0x4e20_cc00;
const FMLA_BY_LANE: u32 = 0x4f80_1000;
const SDOT: u32 = 0x4e80_9400;
const SDOT_BY_LANE: u32 = 0x4f80_e000;
const SADALP: u32 = 0x4e60_6800;

impl Missing {
    const ALL: [Self; 3] = [Self::Fcvtl, Self::Sdot, Self::Sadalp];

    fn mark(self, b: &mut FunctionBuilder, stand_in: impl FnOnce(&mut FunctionBuilder) -> Value) -> Value {
        b.set_srcloc(SourceLoc::new(self as u32));
        let result = stand_in(b);
        b.set_srcloc(SourceLoc::default());
        result
    }

    /// One that adds to the integers `sum`, for which a multiply-add stands in.
    fn accumulate(self, b: &mut FunctionBuilder, [x, y, sum]: [Value; 3]) -> Value {
        let [x, y, sum] = [x, y, sum].map(|operand| as_floats(b, operand));
        let total = self.mark(b, |b| b.ins().fma(x, y, sum));
        bitcast(b, total, I32X4)
    }

    /// What takes the place of `word`, if that is a stand-in for it.
    fn replace(self, word: u32) -> Option<u32> {
        let swap = |from: u32, fields: u32, to: u32| (word & !fields == from).then_some(to | word & fields);
        match self {
            Self::Fcvtl => swap(FCVTL_SINGLES, RD | RN, FCVTL_HALVES),
            Self::Sdot => swap(FMLA, RD | RN | RM, SDOT).or(swap(FMLA_BY_LANE, RD | RN | RM | LANE, SDOT_BY_LANE)),
            Self::Sadalp => swap(FMLA, RD | RN | RM, SADALP).map(|word| word & !RM),
        }
    }
}

fn definition(b: &FunctionBuilder, x: Value) -> Option<InstructionData> {
    b.func.dfg.value_def(x).inst().map(|source| b.func.dfg.insts[source])
}

/// Undoes a cast if it can, since Cranelift multiplies by a lane only if no further cast hides it.
fn as_floats(b: &mut FunctionBuilder, x: Value) -> Value {
    match definition(b, x) {
        Some(InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. }) => bitcast(b, arg, F32X4),
        _ => bitcast(b, x, F32X4),
    }
}

pub(super) fn widen_halves(b: &mut FunctionBuilder, x: Value) -> Value {
    // What has just been loaded was side by side, and need not be spread out and put back.
    let halves = match definition(b, x) {
        Some(InstructionData::Unary { opcode: Opcode::UwidenLow, arg }) => arg,
        _ => b.ins().unarrow(x, x),
    };
    let singles = bitcast(b, halves, F32X4);
    let wide = Missing::Fcvtl.mark(b, |b| b.ins().fvpromote_low(singles));
    bitcast(b, wide, F32X4)
}

pub(super) fn dot_bytes(b: &mut FunctionBuilder, x: Value, y: Value, sum: Value) -> Value {
    Missing::Sdot.accumulate(b, [x, y, sum])
}

/// The same without `sdot`, for a [long](crate::target::ByteDot::Long) sum. One pipe multiplies while the other adds.
pub(super) fn dot_bytes_long(b: &mut FunctionBuilder, x: Value, y: Value, sum: [Value; 2]) -> [Value; 2] {
    let [x, y] = [x, y].map(|operand| bitcast(b, operand, I8X16));
    let products = wide_products(b, x, y);
    [0, 1].map(|half| Missing::Sadalp.accumulate(b, [products[half], products[half], sum[half]]))
}

/// The long sum that has this value: each lane has a zero beside it.
pub(super) fn lengthen(b: &mut FunctionBuilder, x: Value) -> [Value; 2] {
    [b.ins().uwiden_low(x), b.ins().uwiden_high(x)].map(|half| bitcast(b, half, I32X4))
}

/// The code of a routine, with each stand-in replaced.
pub(super) fn patched(compiled: &CompiledCode) -> Result<Vec<u8>> {
    let mut code = compiled.code_buffer().to_vec();
    for range in compiled.buffer.get_srclocs_sorted() {
        let Some(missing) = Missing::ALL.get(range.loc.bits() as usize) else { continue };
        let mut found = false;
        for word in code[range.start as usize..range.end as usize].as_chunks_mut().0 {
            if let Some(replacement) = missing.replace(u32::from_le_bytes(*word)) {
                *word = replacement.to_le_bytes();
                found = true;
            }
        }
        if !found {
            return Err(CodegenError(format!("Cranelift did not choose the stand-in for {missing:?}")));
        }
    }
    Ok(code)
}
