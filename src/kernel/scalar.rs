//! The graph's scalar operations in the vector IR, for every element type.
//!
//! A register always holds a proper value of its element type: a narrow integer is extended by its sign, and a `bool`
//! is a mask.

use super::builder::Builder;
use super::ir::{Binary, Reg, Type, Unary};
use super::math;
use crate::graph::ScalarOp;
use crate::size::Index;
use crate::tensor::{ElementType, Scalar};

/// An operand, and its value if that is known.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub reg: Reg,
    pub known: Option<Scalar>,
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Self {
        Self { reg, known: None }
    }
}

impl Builder<'_> {
    /// A register that holds `value`, which is one of `element`'s.
    pub(super) fn element(&self, element: ElementType, value: Scalar) -> Reg {
        match value {
            Scalar::Int(value) if element == ElementType::Bool => self.value(Type::I32, -value as i64),
            Scalar::Int(value) => self.value(Type::of(element), value as i64),
            Scalar::Float(_) => self.bits(Type::of(element), value.to_bits(element)),
        }
    }

    /// Like [`Builder::load`], giving a proper value of any type.
    pub(super) fn load_element(&self, buffer: usize, element: ElementType, at: &Index, lanes: usize, step: i64) -> Reg {
        let stored = self.load(buffer, element, at, lanes, step);
        match element.bits() {
            1 => self.less(0, stored),
            2..8 => self.wrap(element, stored),
            _ => stored,
        }
    }

    /// Like [`Builder::store_apart`], for a proper value of any type.
    pub(super) fn store_element(
        &self,
        buffer: usize,
        element: ElementType,
        at: &Index,
        lanes: (usize, i64),
        value: Reg,
    ) {
        let stored = if element.bits() < 8 { self.and(value, (1 << element.bits()) - 1) } else { value };
        self.store_apart(buffer, element, at, lanes, stored);
    }

    /// Applies `op` to operands of type `element`; the first operand of `Select` is a `bool`.
    pub(super) fn apply(&self, op: ScalarOp, element: ElementType, operands: &[Operand]) -> Reg {
        use ScalarOp::*;
        let x = operands[0].reg;
        let y = operands[operands.len().min(2) - 1].reg;
        match op {
            Select => self.select(x, y, operands[2].reg),
            Cast(to) => self.cast(x, element, to),
            Bitcast(to) => self.wrap(to, self.bitcast(x, Type::of(to))),
            Not => self.wrap(element, self.xor(x, -1)),
            And => self.and(x, y),
            Or => self.or(x, y),
            Xor => self.xor(x, y),
            Equal => self.equal(x, y),
            Less => self.less(self.signed_order(element, x), self.signed_order(element, y)),
            LessEqual => self.less_equal(self.signed_order(element, x), self.signed_order(element, y)),
            Min | Max => self.extremum(if op == Min { Binary::Min } else { Binary::Max }, element, operands),
            Shl => self.wrap(element, self.shift(Binary::ShiftLeft, Unary::ShiftLeft, operands)),
            Shr if element.is_signed() => self.shift(Binary::ShiftRightSigned, Unary::ShiftRightSigned, operands),
            Shr => self.shift(Binary::ShiftRight, Unary::ShiftRight, operands),
            _ if element.is_float() => self.apply_to_floats(op, x, y),
            _ => self.wrap(element, self.apply_to_integers(op, element, x, y)),
        }
    }

    fn apply_to_floats(&self, op: ScalarOp, x: Reg, y: Reg) -> Reg {
        use ScalarOp::*;
        match op {
            Neg => self.xor(x, -0.0),
            Abs => self.abs(x),
            Sqrt => self.unary(Unary::Sqrt, x),
            Floor => self.unary(Unary::Floor, x),
            Ceil => self.unary(Unary::Ceil, x),
            Round => self.unary(Unary::Round, x),
            Exp => math::exp(self, x),
            Expm1 => math::expm1(self, x),
            Log => math::log(self, x),
            Log1p => math::log1p(self, x),
            Tanh => math::tanh(self, x),
            Sigmoid => math::sigmoid(self, x),
            Erf => math::erf(self, x),
            Sin => math::sin(self, x),
            Cos => math::cos(self, x),
            Atan => math::atan(self, x),
            Add => self.add(x, y),
            Sub => self.sub(x, y),
            Mul => self.mul(x, y),
            Div => self.div(x, y),
            Rem => math::remainder(self, x, y),
            Pow => math::pow(self, x, y),
            _ => unreachable!("{op:?} is not defined on floats alone"),
        }
    }

    /// The magnitude of a float.
    pub(super) fn abs(&self, x: Reg) -> Reg {
        self.and(x, self.bits(x.ty, u64::MAX >> (65 - x.ty.bits())))
    }

    fn apply_to_integers(&self, op: ScalarOp, element: ElementType, x: Reg, y: Reg) -> Reg {
        use ScalarOp::*;
        match op {
            Neg => self.sub(0, x),
            Abs if element.is_signed() => self.max(x, self.sub(0, x)),
            Abs => x,
            Add => self.add(x, y),
            Sub => self.sub(x, y),
            Mul => self.mul(x, y),
            Div | Rem => self.divide(op, element, x, y),
            Pow => self.power(element, x, y),
            MulFixed => self.binary(Binary::MulFixed, x, y),
            _ => unreachable!("{op:?} is not defined on integers alone"),
        }
    }

    fn shift(&self, by_register: Binary, by_number: fn(u32) -> Unary, operands: &[Operand]) -> Reg {
        let x = operands[0].reg;
        let count = operands[1];
        match count.known {
            Some(Scalar::Int(count)) if (0..x.ty.bits().into()).contains(&count) => {
                self.unary(by_number(count as u32), x)
            }
            _ => self.binary(by_register, x, count.reg),
        }
    }

    /// Dividing by 0 traps, and so can dividing by -1. Both are done as a product instead, which gives the quotient
    /// that the graph defines; the remainder by 1 is the 0 that both need.
    fn divide(&self, op: ScalarOp, element: ElementType, x: Reg, y: Reg) -> Reg {
        let mut special = self.equal(y, 0);
        let mut ops = [Binary::DivUnsigned, Binary::RemUnsigned];
        if element.is_signed() {
            special = self.or(special, self.equal(y, -1));
            ops = [Binary::Div, Binary::Rem];
        }
        let divisor = self.select(special, 1, y);
        match op {
            ScalarOp::Div => self.select(special, self.mul(x, y), self.binary(ops[0], x, divisor)),
            _ => self.binary(ops[1], x, divisor),
        }
    }

    fn power(&self, element: ElementType, x: Reg, y: Reg) -> Reg {
        let [power, square, rest] = [self.value(x.ty, 1), x, y].map(|start| self.variable(start));
        self.for_each(element.bits() as usize, |_| {
            self.set(power, self.select(self.equal(self.and(rest, 1), 0), power, self.mul(power, square)));
            self.set(square, self.mul(square, square));
            self.set(rest, self.unary(Unary::ShiftRight(1), rest));
        });
        if !element.is_signed() {
            return power;
        }
        self.select(self.and(self.less(y, 0), self.and(self.not_equal(x, 1), self.not_equal(x, -1))), 0, power)
    }

    fn extremum(&self, op: Binary, element: ElementType, operands: &[Operand]) -> Reg {
        let is_number = |operand: &Operand| operand.known.is_some_and(|value| !value.to_f64().is_nan());
        let x = operands[0].reg;
        let y = operands[1].reg;
        match element {
            ElementType::Bool => self.binary(if op == Binary::Min { Binary::And } else { Binary::Or }, x, y),
            _ if !element.is_float() => self
                .signed_order(element, self.binary(op, self.signed_order(element, x), self.signed_order(element, y))),
            // The instruction passes on a NaN in its second operand.
            _ if is_number(&operands[0]) => self.binary(op, x, y),
            _ if is_number(&operands[1]) => self.binary(op, y, x),
            ElementType::F32 => self.or(self.bitcast(self.not_equal(x, x), Type::F32), self.binary(op, x, y)),
            _ => self.select(self.not_equal(x, x), x, self.binary(op, x, y)),
        }
    }

    /// Maps a value to one that a signed comparison orders rightly, and back.
    pub(super) fn signed_order(&self, element: ElementType, x: Reg) -> Reg {
        match element {
            ElementType::Bool | ElementType::U32 | ElementType::U64 => self.xor(x, -1 << (x.ty.bits() - 1)),
            _ => x,
        }
    }

    /// The proper value that the low bits of `x` encode.
    fn wrap(&self, element: ElementType, x: Reg) -> Reg {
        match element.bits() {
            1 | 32.. => x,
            bits if element.is_signed() => {
                self.unary(Unary::ShiftRightSigned(32 - bits), self.unary(Unary::ShiftLeft(32 - bits), x))
            }
            bits => self.and(x, (1 << bits) - 1),
        }
    }

    pub(super) fn cast(&self, x: Reg, from: ElementType, to: ElementType) -> Reg {
        let ty = Type::of(to);
        match (from.is_float(), to.is_float()) {
            _ if to == ElementType::Bool => self.not_equal(x, self.bits(x.ty, 0)),
            _ if from == ElementType::Bool => self.cast(self.and(x, 1), ElementType::U8, to),
            (true, _) if !x.ty.is_float() => math::widen(self, from, x),
            (_, true) if !ty.is_float() => math::narrow(self, to, x),
            (true, true) => self.convert(x, ty),
            (true, false) => self.saturate(x, to),
            _ if from.is_signed() == to.is_signed()
                && from.bits() <= to.bits()
                && to.bits() <= 32
                && !to.is_float() =>
            {
                x
            }
            _ if matches!(from, ElementType::U32 | ElementType::U64) => self.wrap(to, self.convert_unsigned(x, ty)),
            _ => self.wrap(to, self.convert(x, ty)),
        }
    }

    /// A mask in the bits of a float.
    fn mask_as(&self, mask: Reg, ty: Type) -> Reg {
        self.bitcast(if ty == Type::F64 { self.convert(mask, Type::I64) } else { mask }, ty)
    }

    /// The float `x`, rounded toward zero and limited to the range of an integer type. NaN gives 0.
    fn saturate(&self, x: Reg, to: ElementType) -> Reg {
        let lowest = Scalar::lowest(to);
        let highest = Scalar::highest(to);
        if to.bits() < 24 {
            // Both bounds are exact. For NaN the maximum gives its second operand, which is right if that is 0.
            let number = if to.is_signed() { self.and(x, self.mask_as(self.equal(x, x), x.ty)) } else { x };
            return self.convert(self.min(self.max(number, lowest.to_f64()), highest.to_f64()), Type::I32);
        }
        // The first number past the range is a power of two, so it is exact.
        let too_high = self.less_equal(highest.to_f64() + 1.0, x);
        let number = self.max(lowest.to_f64(), self.select(self.equal(x, x), x, 0.0));
        let whole = match to {
            ElementType::U32 | ElementType::U64 => self.convert_unsigned(number, Type::of(to)),
            _ => self.convert(number, Type::of(to)),
        };
        self.select(too_high, self.element(to, highest), whole)
    }
}
