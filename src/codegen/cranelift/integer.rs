//! The instructions of quantized arithmetic. Cranelift reaches `pmaddwd`, `pmuldq` and `smull` only through these exact
//! trees of its own instructions.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8X16, I16X8, I32, I32X4, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;

use super::instruction::bitcast;
use crate::kernel::ir::{Binary, Sign, Unary};

/// The products of the low and of the high halves of two vectors, in lanes twice as wide.
pub(super) fn wide_products(b: &mut FunctionBuilder, x: Value, y: Value) -> [Value; 2] {
    let low = [x, y].map(|operand| b.ins().swiden_low(operand));
    let high = [x, y].map(|operand| b.ins().swiden_high(operand));
    [low, high].map(|[x, y]| b.ins().imul(x, y))
}

pub(super) fn dot_pairs(b: &mut FunctionBuilder, x: Value, y: Value) -> Value {
    let [x, y] = [x, y].map(|operand| bitcast(b, operand, I16X8));
    let [low, high] = wide_products(b, x, y);
    b.ins().iadd_pairwise(low, high)
}

pub(super) fn by_halves(b: &mut FunctionBuilder, op: Binary, x: Value, y: Value) -> Value {
    let [x, y] = [x, y].map(|operand| bitcast(b, operand, I16X8));
    let halves = match op {
        Binary::AddPairs => b.ins().iadd(x, y),
        Binary::SubPairs => b.ins().isub(x, y),
        _ => b.ins().imul(x, y),
    };
    bitcast(b, halves, I32X4)
}

pub(super) fn half_bytes(b: &mut FunctionBuilder, op: Unary, x: Value) -> Value {
    let mut halves = bitcast(b, x, I16X8);
    if let Unary::LowBytes(_) = op {
        halves = b.ins().ishl_imm_u(halves, 8);
    }
    let extended = match op {
        Unary::LowBytes(Sign::Signed) | Unary::HighBytes(Sign::Signed) => b.ins().sshr_imm_u(halves, 8),
        _ => b.ins().ushr_imm_u(halves, 8),
    };
    bitcast(b, extended, I32X4)
}

pub(super) fn mul_fixed(b: &mut FunctionBuilder, x: Value, y: Value) -> Value {
    let rounded = |b: &mut FunctionBuilder, product: Value| {
        let ty = b.func.dfg.value_type(product);
        let mut half = b.ins().iconst(I64, 1 << 30);
        if ty.is_vector() {
            half = b.ins().splat(ty, half);
        }
        let sum = b.ins().iadd(product, half);
        b.ins().ushr_imm_u(sum, 31)
    };
    if !b.func.dfg.value_type(x).is_vector() {
        let [x, y] = [x, y].map(|operand| b.ins().sextend(I64, operand));
        let product = b.ins().imul(x, y);
        let result = rounded(b, product);
        return b.ins().ireduce(I32, result);
    }
    let [low, high] = wide_products(b, x, y).map(|product| {
        let result = rounded(b, product);
        bitcast(b, result, I8X16)
    });
    let order = b.func.dfg.immediates.push((0..16).map(|byte: u8| byte / 4 * 8 + byte % 4).collect());
    let joined = b.ins().shuffle(low, high, order);
    bitcast(b, joined, I32X4)
}

/// Cranelift shifts all lanes by one count, and takes that modulo the width.
pub(super) fn shift(b: &mut FunctionBuilder, op: Binary, x: Value, count: Value) -> Value {
    let ty = b.func.dfg.value_type(x);
    if ty.is_vector() {
        return (0..ty.lane_count() as u8).fold(x, |result, lane| {
            let [x, count] = [x, count].map(|operand| b.ins().extractlane(operand, lane));
            let shifted = shift(b, op, x, count);
            b.ins().insertlane(result, shifted, lane)
        });
    }
    let last = b.ins().iconst(ty, i64::from(ty.bits()) - 1);
    if op == Binary::ShiftRightSigned {
        let count = b.ins().umin(count, last);
        return b.ins().sshr(x, count);
    }
    let shifted = if op == Binary::ShiftLeft { b.ins().ishl(x, count) } else { b.ins().ushr(x, count) };
    let fits = b.ins().icmp(IntCC::UnsignedLessThanOrEqual, count, last);
    let zero = b.ins().iconst(ty, 0);
    b.ins().select(fits, shifted, zero)
}
