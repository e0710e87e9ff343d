//! The vector IR's instructions in Cranelift's, for one lane or four.

use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F32X4, F64, F64X2, I8X16, I16X8, I32, I32X4, I64};
use cranelift_codegen::ir::{self, ConstantData, Endianness, InstBuilder, MemFlagsData, Value};
use cranelift_frontend::{FunctionBuilder, Variable};

use super::{MEMORY, integer, neon};
use crate::codegen::tile::TileOp;
use crate::kernel::ir::{Access, Address, Binary, Instruction, Reg, Type, Unary};
use crate::kernel::{Atom, Index};
use crate::target::Machine;

/// What the names in a routine's statements stand for.
pub(super) struct Scope<'m> {
    pub machine: &'m Machine,
    lanes: usize,
    registers: HashMap<u32, Variable>,
    /// The registers that are [long](crate::target::ByteDot::Long) sums instead.
    long_sums: HashMap<u32, [Variable; 2]>,
    /// The comparison behind each scalar mask. Cranelift would test the mask again.
    comparisons: HashMap<Value, Value>,
    pub variables: HashMap<u32, Value>,
    /// The sizes, and what follows from them alone.
    pub invariants: HashMap<Atom, Value>,
    pub buffers: HashMap<usize, Variable>,
    /// For a kernel, the ends of its range.
    pub items: Vec<Value>,
}

fn lane_type(ty: Type) -> ir::Type {
    match ty {
        Type::F32 => F32,
        Type::F64 => F64,
        Type::I32 => I32,
        Type::I64 => I64,
    }
}

pub(super) fn bitcast(b: &mut FunctionBuilder, x: Value, to: ir::Type) -> Value {
    let flags = MemFlagsData::new().with_endianness(Endianness::Little);
    if b.func.dfg.value_type(x) == to { x } else { b.ins().bitcast(to, flags, x) }
}

impl<'m> Scope<'m> {
    pub fn new(machine: &'m Machine, lanes: usize) -> Self {
        Self {
            machine,
            lanes,
            registers: HashMap::new(),
            long_sums: HashMap::new(),
            comparisons: HashMap::new(),
            variables: HashMap::new(),
            invariants: HashMap::new(),
            buffers: HashMap::new(),
            items: Vec::new(),
        }
    }

    pub fn add_buffer(&mut self, b: &mut FunctionBuilder, number: usize, pointer: Value) {
        let variable = b.declare_var(I64);
        b.def_var(variable, pointer);
        self.buffers.insert(number, variable);
    }

    /// Makes a long sum of each register to which `ops` add products of bytes.
    pub fn lengthen_sums(&mut self, b: &mut FunctionBuilder, ops: &[TileOp]) {
        for op in ops {
            match op {
                TileOp::Set(sum, Instruction::DotBytes(_)) => {
                    self.long_sums.entry(sum.id).or_insert_with(|| [I32X4; 2].map(|ty| b.declare_var(ty)));
                }
                TileOp::Loop(repeat) => self.lengthen_sums(b, &repeat.body),
                TileOp::Set(..) | TileOp::Store(..) | TileOp::Prefetch(_) | TileOp::IfAny(..) => {}
            }
        }
    }

    pub fn get(&self, b: &mut FunctionBuilder, reg: Reg) -> Value {
        let Some(halves) = self.long_sums.get(&reg.id) else { return b.use_var(self.registers[&reg.id]) };
        let [low, high] = halves.map(|half| b.use_var(half));
        b.ins().iadd_pairwise(low, high)
    }

    pub fn set(&mut self, b: &mut FunctionBuilder, result: Reg, instruction: &Instruction) {
        if let Some(&halves) = self.long_sums.get(&result.id) {
            return self.set_long(b, halves, instruction);
        }
        let mut value = self.compute(b, result.ty, instruction);
        // A comparison of vectors is a mask already.
        if self.lanes == 1 && matches!(instruction, Instruction::Binary(op, _) if op.is_comparison()) {
            let comparison = value;
            value = b.ins().bmask(I32, comparison);
            self.comparisons.insert(value, comparison);
        }
        self.assign(b, result, value);
    }

    fn set_long(&self, b: &mut FunctionBuilder, halves: [Variable; 2], instruction: &Instruction) {
        let values = if let &Instruction::DotBytes([x, y, _]) = instruction {
            let [x, y] = [x, y].map(|operand| self.get(b, operand));
            let sum = halves.map(|half| b.use_var(half));
            neon::dot_bytes_long(b, x, y, sum)
        } else {
            let value = self.compute(b, Type::I32, instruction);
            neon::lengthen(b, value)
        };
        halves.into_iter().zip(values).for_each(|(half, value)| b.def_var(half, value));
    }

    /// Sets `result` to `vector`, or to one `lane` of it in every lane. That is no instruction if only multiply-adds read it.
    pub fn take(&mut self, b: &mut FunctionBuilder, result: Reg, vector: Value, lane: Option<u8>) {
        let value = lane.map_or(vector, |lane| {
            let bytes = bitcast(b, vector, I8X16);
            let spread = shuffled(b, [bytes; 2], |_| lane);
            [F32X4, self.ty(result.ty)].into_iter().fold(spread, |value, ty| bitcast(b, value, ty))
        });
        self.assign(b, result, value);
    }

    fn assign(&mut self, b: &mut FunctionBuilder, result: Reg, value: Value) {
        let ty = self.ty(result.ty);
        let variable = *self.registers.entry(result.id).or_insert_with(|| b.declare_var(ty));
        b.def_var(variable, value);
    }

    /// A value that is zero unless `mask` is set in some lane.
    pub fn condition(&self, b: &mut FunctionBuilder, mask: Reg) -> Value {
        let mask = self.get(b, mask);
        if self.lanes == 1 { self.scalar_condition(mask) } else { b.ins().vany_true(mask) }
    }

    fn scalar_condition(&self, mask: Value) -> Value {
        self.comparisons.get(&mask).copied().unwrap_or(mask)
    }

    pub fn pointer(&self, b: &mut FunctionBuilder, address: &Address) -> Value {
        let base = b.use_var(self.buffers[&address.buffer]);
        let offset = self.index(b, &address.offset);
        b.ins().iadd(base, offset)
    }

    pub fn store(&self, b: &mut FunctionBuilder, access: &Access, value: Reg) {
        let (base, offset) = self.location(b, &access.address);
        let value = self.get(b, value);
        let size = access.element.size() as i32;
        if access.lanes == self.lanes && access.step == 1 && size >= 4 {
            b.ins().store(MEMORY, value, base, offset);
            return;
        }
        for lane in 0..access.lanes {
            let x = if self.lanes == 1 { value } else { b.ins().extractlane(value, lane as u8) };
            let offset = offset + lane as i32 * access.step as i32 * size;
            match size {
                1 => b.ins().istore8(MEMORY, x, base, offset),
                2 => b.ins().istore16(MEMORY, x, base, offset),
                _ => b.ins().store(MEMORY, x, base, offset),
            };
        }
    }

    fn ty(&self, ty: Type) -> ir::Type {
        lane_type(ty).by(self.lanes as u32).expect("Cranelift has vectors of four lanes")
    }

    /// A base and a displacement.
    fn location(&self, b: &mut FunctionBuilder, address: &Address) -> (Value, i32) {
        if address.offset.terms().is_empty() && address.offset.constant().abs() <= 1 << 30 {
            return (b.use_var(self.buffers[&address.buffer]), address.offset.constant() as i32);
        }
        (self.pointer(b, address), 0)
    }

    pub fn index(&self, b: &mut FunctionBuilder, index: &Index) -> Value {
        let mut sum = b.ins().iconst(I64, index.constant());
        for (atom, factor) in index.terms() {
            let value = self.atom(b, atom);
            let term = b.ins().imul_imm_s(value, *factor);
            sum = b.ins().iadd(sum, term);
        }
        sum
    }

    pub fn atom(&self, b: &mut FunctionBuilder, atom: &Atom) -> Value {
        let at_least = |b: &mut FunctionBuilder, x: &Index, least: i64| {
            let (x, least) = (self.index(b, x), b.ins().iconst(I64, least));
            b.ins().smax(x, least)
        };
        match atom {
            Atom::Var(var) => self.variables[&var.id],
            _ if let Some(&value) = self.invariants.get(atom) => value,
            Atom::Size(variable) => unreachable!("{variable} was loaded"),
            Atom::Quotient(dividend, divisor) | Atom::Remainder(dividend, divisor) => {
                let x = self.index(b, dividend);
                let y = b.ins().iconst(I64, *divisor);
                if matches!(atom, Atom::Quotient(..)) { b.ins().udiv(x, y) } else { b.ins().urem(x, y) }
            }
            Atom::Ratio(operands) => {
                let (x, y) = (self.index(b, &operands[0]), at_least(b, &operands[1], 1));
                b.ins().udiv(x, y)
            }
            Atom::Positive(x) => at_least(b, x, 0),
            // Sizes come last, so their product is the same in every pass of a loop.
            Atom::Product(factors) => {
                let factors: Vec<Value> = factors.iter().rev().map(|factor| self.atom(b, factor)).collect();
                factors.into_iter().reduce(|product, factor| b.ins().imul(product, factor)).expect("there are factors")
            }
        }
    }

    fn compute(&self, b: &mut FunctionBuilder, ty: Type, instruction: &Instruction) -> Value {
        let operands: Vec<Value> = instruction.operands().iter().map(|&reg| self.get(b, reg)).collect();
        match (instruction, &operands[..]) {
            (&Instruction::Constant(bits), _) => self.constant(b, ty, |_| bits),
            (Instruction::LaneNumbers, _) => self.constant(b, ty, |lane| lane),
            (Instruction::Index(index), _) => self.index(b, index),
            (Instruction::FirstItem, _) => self.items[0],
            (Instruction::EndOfItems, _) => self.items[1],
            (Instruction::Load(access), _) => self.load(b, access),
            (Instruction::Copy(_), &[x]) => x,
            (&Instruction::Unary(op, from), &[x]) => self.unary(b, op, from.ty, ty, x),
            (&Instruction::Binary(op, [from, _]), &[x, y]) if from.ty.is_float() => self.float_binary(b, op, x, y),
            (&Instruction::Binary(op, _), &[x, y]) => self.integer_binary(b, op, x, y),
            (Instruction::MulAdd(_), &[x, y, z]) if self.machine.has_fma => b.ins().fma(x, y, z),
            (Instruction::MulAdd(_), &[x, y, z]) => {
                let product = b.ins().fmul(x, y);
                b.ins().fadd(z, product)
            }
            (Instruction::DotBytes(_), &[x, y, sum]) => neon::dot_bytes(b, x, y, sum),
            (Instruction::Select(_), &[mask, x, y]) => self.select(b, mask, x, y),
            _ => unreachable!("each instruction has its own number of operands"),
        }
    }

    fn constant(&self, b: &mut FunctionBuilder, ty: Type, bits: impl Fn(u64) -> u64) -> Value {
        match ty {
            _ if self.lanes > 1 => {
                let data: ConstantData =
                    (0..self.lanes as u64).flat_map(|lane| (bits(lane) as u32).to_le_bytes()).collect();
                let data = b.func.dfg.constants.insert(data);
                b.ins().vconst(self.ty(ty), data)
            }
            Type::F32 => b.ins().f32const(ir::immediates::Ieee32::with_bits(bits(0) as u32)),
            Type::F64 => b.ins().f64const(ir::immediates::Ieee64::with_bits(bits(0))),
            Type::I32 | Type::I64 => b.ins().iconst(lane_type(ty), bits(0) as i64),
        }
    }

    pub fn load(&self, b: &mut FunctionBuilder, access: &Access) -> Value {
        let (base, offset) = self.location(b, &access.address);
        let ty = Type::of(access.element);
        let size = access.element.size() as i32;
        if access.lanes == self.lanes && access.step == 1 && size == 4 {
            return b.ins().load(self.ty(ty), MEMORY, base, offset);
        }
        if self.machine.multiplies_by_lane() && self.lanes > 1 && access.step == 0 && size == 4 {
            // An integer would go by way of a general register.
            let word = b.ins().load(F32, MEMORY, base, offset);
            let words = b.ins().splat(F32X4, word);
            return bitcast(b, words, self.ty(ty));
        }
        if access.lanes == 4 && access.step == 1 && size == 1 {
            let word = b.ins().load(I32, MEMORY, base, offset);
            let words = b.ins().scalar_to_vector(self.ty(ty), word);
            let bytes = bitcast(b, words, I8X16);
            let widen =
                |x: Value, _| if access.element.is_signed() { b.ins().swiden_low(x) } else { b.ins().uwiden_low(x) };
            return [(); 2].into_iter().fold(bytes, widen);
        }
        if access.lanes == 4 && access.step == 1 && size == 2 {
            let four = b.ins().load(F64, MEMORY, base, offset);
            let vector = b.ins().scalar_to_vector(F64X2, four);
            let halves = bitcast(b, vector, I16X8);
            return if access.element.is_signed() { b.ins().swiden_low(halves) } else { b.ins().uwiden_low(halves) };
        }
        let element = |b: &mut FunctionBuilder, lane: usize| {
            let offset = offset + lane as i32 * access.step as i32 * size;
            match (size, access.element.is_signed()) {
                (1, false) => b.ins().uload8(I32, MEMORY, base, offset),
                (1, true) => b.ins().sload8(I32, MEMORY, base, offset),
                (2, false) => b.ins().uload16(I32, MEMORY, base, offset),
                (2, true) => b.ins().sload16(I32, MEMORY, base, offset),
                _ => b.ins().load(lane_type(ty), MEMORY, base, offset),
            }
        };
        let first = element(b, 0);
        let first = if self.lanes == 1 { first } else { b.ins().splat(self.ty(ty), first) };
        (1..access.lanes).filter(|_| access.step != 0).fold(first, |vector, lane| {
            let x = element(b, lane);
            b.ins().insertlane(vector, x, lane as u8)
        })
    }

    fn unary(&self, b: &mut FunctionBuilder, op: Unary, from: Type, to: Type, x: Value) -> Value {
        let ty = self.ty(to);
        let signed = op == Unary::Convert;
        match op {
            Unary::Sqrt => b.ins().sqrt(x),
            Unary::Floor => b.ins().floor(x),
            Unary::Ceil => b.ins().ceil(x),
            Unary::Round => b.ins().nearest(x),
            Unary::ShiftLeft(count) => b.ins().ishl_imm_u(x, i64::from(count)),
            Unary::ShiftRight(count) => b.ins().ushr_imm_u(x, i64::from(count)),
            Unary::ShiftRightSigned(count) => b.ins().sshr_imm_u(x, i64::from(count)),
            Unary::Saturate(_) => unreachable!("only printed code has it"),
            Unary::Bitcast => bitcast(b, x, ty),
            Unary::WidenHalf => neon::widen_halves(b, x),
            Unary::Convert | Unary::ConvertUnsigned => {
                match (from.is_float(), to.is_float(), to.bits() > from.bits()) {
                    (true, true, true) => b.ins().fpromote(ty, x),
                    (true, true, false) => b.ins().fdemote(ty, x),
                    (true, false, _) if signed => b.ins().fcvt_to_sint_sat(ty, x),
                    (true, false, _) => b.ins().fcvt_to_uint_sat(ty, x),
                    (false, true, _) if signed => b.ins().fcvt_from_sint(ty, x),
                    (false, true, _) => b.ins().fcvt_from_uint(ty, x),
                    (false, false, true) if signed => b.ins().sextend(ty, x),
                    (false, false, true) => b.ins().uextend(ty, x),
                    (false, false, false) => b.ins().ireduce(ty, x),
                }
            }
            Unary::LowBytes(_) | Unary::HighBytes(_) => integer::half_bytes(b, op, x),
            Unary::SwapLanes(distance) => shuffled(b, [x, x], |lane| lane ^ distance as u8),
        }
    }

    fn float_binary(&self, b: &mut FunctionBuilder, op: Binary, x: Value, y: Value) -> Value {
        if let Binary::EvenLanes | Binary::OddLanes = op {
            return shuffled(b, [x, y], |lane| 2 * lane + u8::from(op == Binary::OddLanes));
        }
        // Cranelift would fold an unaligned load into SSE's `cmpps`, which faults. It does not look through casts.
        let compares = op.is_comparison() || matches!(op, Binary::Min | Binary::Max);
        let [x, y] = [x, y].map(|operand| match compares && self.lanes > 1 {
            true => [I8X16, self.ty(Type::F32)].into_iter().fold(operand, |value, ty| bitcast(b, value, ty)),
            false => operand,
        });
        let condition = match op {
            Binary::Add => return b.ins().fadd(x, y),
            Binary::Sub => return b.ins().fsub(x, y),
            Binary::Mul => return b.ins().fmul(x, y),
            Binary::Div => return b.ins().fdiv(x, y),
            // Cranelift's own minimum and maximum are long sequences on x86. This form is one instruction.
            Binary::Min | Binary::Max => {
                let (low, high) = if op == Binary::Min { (x, y) } else { (y, x) };
                let wins = b.ins().fcmp(FloatCC::LessThan, low, high);
                return self.select(b, wins, x, y);
            }
            Binary::Equal => FloatCC::Equal,
            Binary::NotEqual => FloatCC::NotEqual,
            Binary::Less => FloatCC::LessThan,
            Binary::LessEqual => FloatCC::LessThanOrEqual,
            _ => {
                let ty = b.func.dfg.value_type(x);
                let [x, y] = [x, y].map(|value| bitcast(b, value, ty.as_int()));
                let bits = self.integer_binary(b, op, x, y);
                return bitcast(b, bits, ty);
            }
        };
        b.ins().fcmp(condition, x, y)
    }

    fn integer_binary(&self, b: &mut FunctionBuilder, op: Binary, x: Value, y: Value) -> Value {
        let condition = match op {
            Binary::Add => return b.ins().iadd(x, y),
            Binary::Sub => return b.ins().isub(x, y),
            Binary::Mul => return b.ins().imul(x, y),
            Binary::Div => return b.ins().sdiv(x, y),
            Binary::DivUnsigned => return b.ins().udiv(x, y),
            Binary::Rem => return b.ins().srem(x, y),
            Binary::RemUnsigned => return b.ins().urem(x, y),
            Binary::Min => return b.ins().smin(x, y),
            Binary::Max => return b.ins().smax(x, y),
            Binary::And if self.comparisons.contains_key(&x) => {
                let zero = b.ins().iconst(I32, 0);
                return self.select(b, x, y, zero);
            }
            Binary::And => return b.ins().band(x, y),
            Binary::Or => return b.ins().bor(x, y),
            Binary::Xor => return b.ins().bxor(x, y),
            Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned => return integer::shift(b, op, x, y),
            Binary::MulFixed | Binary::MulFraction => return integer::mul_fixed(b, x, y),
            Binary::DotPairs => return integer::dot_pairs(b, x, y),
            Binary::DotHalves => unreachable!("only the wide emitter is given it"),
            Binary::AddPairs | Binary::SubPairs | Binary::MulPairs => return integer::by_halves(b, op, x, y),
            Binary::Equal => IntCC::Equal,
            Binary::NotEqual => IntCC::NotEqual,
            Binary::Less => IntCC::SignedLessThan,
            Binary::LessEqual => IntCC::SignedLessThanOrEqual,
            Binary::PairBf16 | Binary::EvenLanes | Binary::OddLanes | Binary::EvenFours | Binary::OddFours => {
                unreachable!("{op:?} takes floats")
            }
        };
        b.ins().icmp(condition, x, y)
    }

    fn select(&self, b: &mut FunctionBuilder, mask: Value, x: Value, y: Value) -> Value {
        if self.lanes == 1 {
            return b.ins().select(self.scalar_condition(mask), x, y);
        }
        let mask = bitcast(b, mask, b.func.dfg.value_type(x));
        b.ins().bitselect(mask, x, y)
    }
}

/// Four of the eight lanes of `sources`.
fn shuffled(b: &mut FunctionBuilder, sources: [Value; 2], source: impl Fn(u8) -> u8) -> Value {
    let order = b.func.dfg.immediates.push((0..16).map(|byte| 4 * source(byte / 4) + byte % 4).collect());
    let ty = b.func.dfg.value_type(sources[0]);
    let [x, y] = sources.map(|value| bitcast(b, value, I8X16));
    let bytes = b.ins().shuffle(x, y, order);
    bitcast(b, bytes, ty)
}
