//! The vector IR's instructions in C. Most are a call of the [helper](super::helpers) that is named as in the IR's text.

use std::collections::{HashMap, HashSet};

use super::function::{Function, moved};
use crate::kernel::ir::{Access, Address, Binary, Instruction, Reg, SCRATCH, Type, Unary};
use crate::kernel::{Atom, Index, spelled};
use crate::size::Variable;
use crate::target::ByteDot;

/// What the names in a function's statements stand for.
pub(super) struct Scope {
    lanes: usize,
    byte_dot: ByteDot,
    declared: HashSet<u32>,
    /// A constant is never set again, so it is written where it is used.
    constants: HashMap<u32, u64>,
    /// The registers that have one lane even in a tile: the sums across a vector.
    pub totals: HashSet<u32>,
}

pub(super) fn buffer_name(buffer: usize) -> String {
    if buffer == SCRATCH { "scratch".to_owned() } else { format!("p{buffer}") }
}

/// `start` plus `index`. It is unsigned, and wraps on the way to a value that does not.
pub(super) fn sum(start: Option<String>, index: &Index) -> String {
    let mut text = start;
    for (atom, factor) in index.terms() {
        let value = factor_text(atom);
        let term = if factor.abs() == 1 { value } else { format!("{value} * {}", factor.abs()) };
        text = Some(match (text, *factor > 0) {
            (None, true) => term,
            (Some(text), true) => format!("{text} + {term}"),
            (text, false) => format!("{} - {term}", text.as_deref().unwrap_or("0")),
        });
    }
    text.map_or_else(|| index.constant().to_string(), |text| moved(text, index.constant()))
}

fn factor_text(atom: &Atom) -> String {
    match atom {
        Atom::Var(var) => var.to_string(),
        Atom::Size(variable) => size_name(variable),
        Atom::Quotient(dividend, divisor) => format!("({}) / {divisor}", sum(None, dividend)),
        Atom::Remainder(dividend, divisor) => format!("({}) % {divisor}", sum(None, dividend)),
        Atom::Ratio(operands) => format!("({}) / cn_at_least({}, 1)", sum(None, &operands[0]), sum(None, &operands[1])),
        Atom::Positive(x) => format!("cn_at_least({}, 0)", sum(None, x)),
        Atom::Product(factors) => {
            factors.iter().map(|factor| format!("({})", factor_text(factor))).collect::<Vec<_>>().join(" * ")
        }
    }
}

pub(super) fn size_name(variable: &Variable) -> String {
    format!("s{}", variable.id())
}

pub(super) fn address(Address { buffer, offset }: &Address) -> String {
    sum(Some(buffer_name(*buffer)), offset)
}

fn literal(ty: Type, bits: u64) -> String {
    let single = f32::from_bits(bits as u32);
    let double = f64::from_bits(bits);
    match ty {
        Type::I32 if bits as u32 <= 0xffff => format!("{}u", bits as u32),
        Type::I32 if (-0xffff..0).contains(&(bits as i32)) => format!("(uint32_t){}", bits as i32),
        Type::I32 => format!("{:#x}u", bits as u32),
        Type::I64 => format!("UINT64_C({bits:#x})"),
        Type::F32 if single.is_normal() || single == 0.0 => format!("(cn_f32){single:?}f"),
        Type::F64 if double.is_normal() || double == 0.0 => format!("(cn_f64){double:?}"),
        Type::F32 => format!("cn_bitcast_i32({:#x}u)", bits as u32),
        Type::F64 => format!("cn_bitcast_i64(UINT64_C({bits:#x}))"),
    }
}

fn scalar_type(ty: Type) -> String {
    if ty.is_float() { format!("cn_f{}", ty.bits()) } else { format!("uint{}_t", ty.bits()) }
}

impl Scope {
    pub fn new(lanes: usize, byte_dot: ByteDot) -> Self {
        Self { lanes, byte_dot, declared: HashSet::new(), constants: HashMap::new(), totals: HashSet::new() }
    }

    fn is_vector(&self, reg: Reg) -> bool {
        self.lanes > 1 && !self.totals.contains(&reg.id)
    }

    /// How the names of the helpers for a type end.
    fn suffix(&self, ty: Type) -> String {
        if self.lanes > 1 { format!("{}x{}", spelled(ty), self.lanes) } else { spelled(ty) }
    }

    pub fn get(&self, reg: Reg) -> String {
        match self.constants.get(&reg.id) {
            Some(&bits) if self.lanes > 1 => format!("cn_splat_{}({})", self.suffix(reg.ty), literal(reg.ty, bits)),
            Some(&bits) => literal(reg.ty, bits),
            None => reg.to_string(),
        }
    }

    /// Whether `mask` is set in some lane.
    pub fn any(&self, mask: Reg) -> String {
        if self.lanes > 1 { format!("cn_any_{}({})", self.suffix(mask.ty), self.get(mask)) } else { self.get(mask) }
    }

    pub fn set(&mut self, f: &mut Function, result: Reg, instruction: &Instruction) {
        let value = match *instruction {
            Instruction::Constant(bits) => {
                self.constants.insert(result.id, bits);
                return;
            }
            Instruction::Copy(x) if x == result => return,
            Instruction::Copy(x) if !self.is_vector(result) && self.constants.contains_key(&x.id) => {
                literal(x.ty, self.constants[&x.id])
            }
            _ => self.compute(result.ty, instruction),
        };
        match self.declared.insert(result.id) {
            true if self.is_vector(result) => f.line(format_args!("cn_{} {result} = {value};", self.suffix(result.ty))),
            true => f.line(format_args!("{} {result} = {value};", scalar_type(result.ty))),
            false => f.line(format_args!("{result} = {value};")),
        }
    }

    pub fn store(&self, f: &mut Function, access: &Access, value: Reg) {
        f.line(format_args!("cn_store_{}, {});", self.access(access, self.is_vector(value), false), self.get(value)));
    }

    /// The rest of the name of a load or a store, and its arguments but for a value.
    fn access(&self, access: &Access, is_vector: bool, is_load: bool) -> String {
        let Access { element, lanes, step, is_aligned, .. } = *access;
        let stored = match element.size() {
            _ if !is_aligned => "word".to_owned(),
            size @ (1 | 2) => format!("{}{}", if is_load && element.is_signed() { 'i' } else { 'u' }, 8 * size),
            _ => spelled(Type::of(element)),
        };
        let at = address(&access.address);
        if is_vector { format!("{stored}x{}({at}, {lanes}, {step}", self.lanes) } else { format!("{stored}({at}") }
    }

    fn compute(&self, ty: Type, instruction: &Instruction) -> String {
        let operands: Vec<String> = instruction.operands().iter().map(|&reg| self.get(reg)).collect();
        let call = |name: &str, ty: Type| format!("cn_{name}_{}({})", self.suffix(ty), operands.join(", "));
        match *instruction {
            Instruction::Constant(_) => unreachable!("it is written where it is used"),
            Instruction::LaneNumbers if self.lanes == 1 => literal(ty, 0),
            Instruction::LaneNumbers => call("lane_numbers", ty),
            Instruction::FirstItem => "(uint64_t)begin".to_owned(),
            Instruction::EndOfItems => "(uint64_t)end".to_owned(),
            Instruction::Index(ref index) => format!("(uint64_t)(intptr_t)({})", sum(None, index)),
            Instruction::Load(ref access) => format!("cn_load_{})", self.access(access, self.lanes > 1, true)),
            Instruction::Copy(x) => self.get(x),
            Instruction::Unary(op, x) => self.unary(op, x, ty),
            Instruction::Binary(op, [x, _]) => match operator(op, x.ty) {
                Some(operator) => format!("{} {operator} {}", operands[0], operands[1]),
                None => call(&spelled(op), x.ty),
            },
            Instruction::MulAdd(_) => call("mul_add", ty),
            Instruction::DotBytes(_) if self.byte_dot == ByteDot::Across => call("add_dot_across", ty),
            Instruction::DotBytes(_) if self.byte_dot == ByteDot::Single => call("add_product", ty),
            Instruction::DotBytes(_) => call("add_dot_pairs", ty),
            Instruction::DotBf16(_) => unreachable!("no machine of printed code has it"),
            Instruction::Select(_) => call("select", ty),
        }
    }

    fn unary(&self, op: Unary, operand: Reg, to: Type) -> String {
        let x = self.get(operand);
        let from = self.suffix(operand.ty);
        let by = |name: &str, count: usize| format!("cn_{name}_by_{from}({x}, {count})");
        match op {
            Unary::ShiftLeft(count) => by("shift_left", count as usize),
            Unary::ShiftRight(count) => by("shift_right", count as usize),
            Unary::ShiftRightSigned(count) => by("shift_right_signed", count as usize),
            Unary::SwapLanes(distance) => by("swap_lanes", distance),
            Unary::WidenHalf => unreachable!("no machine of printed code has it"),
            Unary::Saturate(bits) => format!("cn_saturate_{bits}_{from}({x})"),
            Unary::LowBytes(sign) => format!("cn_low_bytes_{}_{from}({x})", spelled(sign)),
            Unary::HighBytes(sign) => format!("cn_high_bytes_{}_{from}({x})", spelled(sign)),
            // A cast is undefined for a float that is out of range.
            Unary::Convert | Unary::ConvertUnsigned if self.lanes > 1 || (operand.ty.is_float() && !to.is_float()) => {
                format!("cn_{}_{from}_{}({x})", spelled(op), self.suffix(to))
            }
            Unary::Convert if !operand.ty.is_float() => format!("({})(int{}_t){x}", scalar_type(to), operand.ty.bits()),
            Unary::Convert | Unary::ConvertUnsigned => format!("({}){x}", scalar_type(to)),
            Unary::Sqrt | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Bitcast => {
                format!("cn_{}_{from}({x})", spelled(op))
            }
        }
    }
}

/// C's own operator, where it does just what `op` does.
fn operator(op: Binary, ty: Type) -> Option<char> {
    match op {
        Binary::Add => Some('+'),
        Binary::Sub => Some('-'),
        Binary::Mul => Some('*'),
        Binary::And if !ty.is_float() => Some('&'),
        Binary::Or if !ty.is_float() => Some('|'),
        _ => None,
    }
}
