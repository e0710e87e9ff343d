//! The vector IR: structured loops around instructions on registers.
//!
//! Outside a [`Statement::Tile`] a register holds one value. Inside, it holds one for each of the tile's lanes, and
//! the code obeys the rules of [`fits_tile`], which are all that the wide emitter can encode. No register is shared
//! between a tile and the code around it.

use std::collections::{BTreeSet, HashSet};

use crate::size::{Atom, Index, Size, Var, Variable};
use crate::tensor::ElementType;

/// The type of each lane of a register. Integers have no sign; operations do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    F32,
    F64,
    /// Also narrower integers, extended; the bits of narrower floats; and `bool`, as a mask of all ones or zeros.
    I32,
    I64,
}

impl Type {
    /// The type that holds an element.
    pub fn of(element: ElementType) -> Self {
        match element {
            ElementType::F32 => Self::F32,
            ElementType::F64 => Self::F64,
            _ if element.size() == 8 => Self::I64,
            _ => Self::I32,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn bits(self) -> u32 {
        if matches!(self, Self::F32 | Self::I32) { 32 } else { 64 }
    }
}

/// A register. It can be set again, which is how loops carry values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reg {
    pub id: u32,
    pub ty: Type,
}

/// A byte in one of the kernel's buffers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub buffer: usize,
    pub offset: Index,
}

/// The memory of the first `lanes` lanes of a register. No other byte is touched, and other lanes load as anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub address: Address,
    /// A load extends it to the register by its sign, and a store keeps the register's low bytes. But for
    /// [`Instruction::DotBf16`], an `F32` can be stored as `bf16`, which rounds it.
    pub element: ElementType,
    pub lanes: usize,
    /// The elements from one lane to the next. With 0 every lane loads the same one.
    pub step: i64,
    /// Whether the address is a multiple of the element's size. Bytes that are moved as words need not be.
    pub is_aligned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    ShiftLeft(u32),
    ShiftRight(u32),
    ShiftRightSigned(u32),
    /// The nearest `I32` that a signed integer of 8 or 16 bits holds. Only for printed code.
    Saturate(u32),
    /// The same bits as the result's type.
    Bitcast,
    /// The same number in the result's type, with integers signed. A float is rounded toward zero; if it is too low
    /// it gives the least integer, and if it is too high or NaN it gives any.
    Convert,
    /// Like `Convert`, with integers unsigned. Not for tiles.
    ConvertUnsigned,
    /// The `F32` with the value of the `f16` in the low half of an `I32`. Only for the tiles of a machine that [has it](crate::target::Machine::widens_halves).
    WidenHalf,
    /// Exchanges lane `i` with lane `i ^ distance`, a power of two. Only for tiles.
    SwapLanes(usize),
    /// Extends the low, or the high, byte of each half of a lane to that half. Only for tiles.
    LowBytes(Sign),
    HighBytes(Sign),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sign {
    Signed,
    Unsigned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// `(x * y + 2³⁰) >> 31` on `I32`, with an exact product.
    MulFixed,
    /// The same for a `y` that is not negative, which is the step of requantization that processors have instructions for.
    MulFraction,
    /// The sum of the two products of the signed halves of a lane. Only for tiles.
    DotPairs,
    /// In each half of a lane, the sum of the two products of the unsigned bytes of `x` and the signed ones of `y`, which
    /// must fit it. Only for the wide emitter.
    DotHalves,
    /// Rounds the float `x` to the low half of a lane and `y` to the high one, for [`Instruction::DotBf16`].
    PairBf16,
    /// These three work on each half of a lane by itself, and wrap. Only for tiles.
    AddPairs,
    SubPairs,
    MulPairs,
    /// In each four lanes, the even or the odd ones of `x` and then those of `y`. Only for tiles of floats.
    EvenLanes,
    OddLanes,
    /// The same among all the fours. Only for the wide emitter.
    EvenFours,
    OddFours,
    /// For integers this and the next three are not for tiles, and must not divide by 0 or overflow.
    Div,
    DivUnsigned,
    Rem,
    RemUnsigned,
    /// `if x < y { x } else { y }`, so `y` if either is NaN.
    Min,
    /// `if x > y { x } else { y }`, so `y` if either is NaN.
    Max,
    /// The bitwise operations also take floats.
    And,
    Or,
    Xor,
    /// A count that is negative, or not below the width, shifts every bit out.
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    /// The comparisons give an `I32` mask. Integers are signed, and only `NotEqual` holds for a NaN.
    Equal,
    NotEqual,
    Less,
    LessEqual,
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual | Self::Less | Self::LessEqual)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Instruction {
    /// These bits in every lane.
    Constant(u64),
    /// Each lane's own number, as `I32`.
    LaneNumbers,
    /// The value of an index, as `I64`.
    Index(Index),
    /// The start and the end of the range of items that this thread is going through, as `I64`. Scratch memory lasts through it.
    FirstItem,
    EndOfItems,
    Load(Access),
    Copy(Reg),
    Unary(Unary, Reg),
    Binary(Binary, [Reg; 2]),
    /// `x * y + z` on floats, with one rounding if the target has the instruction and two if not.
    MulAdd([Reg; 3]),
    /// `z` plus the products of the bytes, the pairs or the whole of `x` and `y`, as [`ByteDot`](crate::target::ByteDot) says.
    /// Only for tiles, and it sets `z`. In a sum across the lanes, those that a load left out count as zero, and `z` has one.
    DotBytes([Reg; 3]),
    /// `z` plus the two products of the `bf16` halves of `x` and `y`. It sets `z`. Only for the tiles of a machine that
    /// [has it](crate::target::Machine::has_bf16), where subnormal numbers count as zero in all that concerns `bf16`.
    DotBf16([Reg; 3]),
    /// `if mask { y } else { z }`
    Select([Reg; 3]),
}

impl Instruction {
    pub fn operands(&self) -> &[Reg] {
        match self {
            Self::Constant(_)
            | Self::LaneNumbers
            | Self::Index(_)
            | Self::FirstItem
            | Self::EndOfItems
            | Self::Load(_) => &[],
            Self::Copy(x) | Self::Unary(_, x) => std::slice::from_ref(x),
            Self::Binary(_, operands) => operands,
            Self::MulAdd(operands) | Self::DotBytes(operands) | Self::DotBf16(operands) | Self::Select(operands) => {
                operands
            }
        }
    }

    pub fn operands_mut(&mut self) -> &mut [Reg] {
        match self {
            Self::Constant(_)
            | Self::LaneNumbers
            | Self::Index(_)
            | Self::FirstItem
            | Self::EndOfItems
            | Self::Load(_) => &mut [],
            Self::Copy(x) | Self::Unary(_, x) => std::slice::from_mut(x),
            Self::Binary(_, operands) => operands,
            Self::MulAdd(operands) | Self::DotBytes(operands) | Self::DotBf16(operands) | Self::Select(operands) => {
                operands
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Statement {
    Set(Reg, Instruction),
    Store(Access, Reg),
    /// A hint that this address, which may lie anywhere, will be read before long.
    Prefetch(Address),
    /// Gives an index variable the value of an `I64` register, which lies within its extent.
    Bind(Var, Reg),
    /// Runs the body for each value of the variable below the count, which is from 0 to the variable's extent.
    For(Var, Index, Vec<Statement>),
    /// Runs the body if the mask is set. In a tile, it runs on all the lanes if the mask is set in any.
    If(Reg, Vec<Statement>),
    /// Code whose registers have so many lanes.
    Tile(usize, Vec<Statement>),
}

impl Statement {
    /// Calls `visit` on this statement, and on all that are inside it.
    pub fn visit(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        if let Self::For(_, _, body) | Self::If(_, body) | Self::Tile(_, body) = self {
            body.iter().for_each(|inner| inner.visit(visit));
        }
    }

    /// The memory that it names itself.
    pub fn address(&self) -> Option<&Address> {
        match self {
            Self::Set(_, Instruction::Load(access)) | Self::Store(access, _) => Some(&access.address),
            Self::Prefetch(address) => Some(address),
            _ => None,
        }
    }

    /// The index that it computes itself.
    pub fn index(&self) -> Option<&Index> {
        match self {
            Self::Set(_, Instruction::Index(index)) | Self::For(_, index, _) => Some(index),
            _ => self.address().map(|address| &address.offset),
        }
    }

    /// Changes every address in it.
    pub fn relocate(&mut self, change: &impl Fn(&Address) -> Address) {
        match self {
            Self::Set(_, Instruction::Load(Access { address, .. }))
            | Self::Store(Access { address, .. }, _)
            | Self::Prefetch(address) => *address = change(address),
            Self::For(_, _, body) | Self::If(_, body) | Self::Tile(_, body) => {
                body.iter_mut().for_each(|inner| inner.relocate(change));
            }
            Self::Set(..) | Self::Bind(..) => {}
        }
    }
}

/// Whether any register of these statements holds floats.
pub(crate) fn has_floats(statements: &[Statement]) -> bool {
    let mut found = false;
    let mut note = |statement: &Statement| found |= matches!(statement, Statement::Set(reg, _) if reg.ty.is_float());
    statements.iter().for_each(|statement| statement.visit(&mut note));
    found
}

/// Code for a range of work items. Items write disjoint memory, so threads can share them out in any way.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    /// The variable that numbers the items, and how many a run has.
    pub item: Var,
    pub items: Size,
    /// The bytes that each thread needs to itself, as the buffer [`SCRATCH`].
    pub scratch_size: usize,
    pub body: Vec<Statement>,
}

impl Kernel {
    /// The parts of its indices that only sizes decide, inner ones first.
    pub fn invariants(&self) -> Vec<Atom> {
        let mut seen = HashSet::new();
        let mut atoms = Vec::new();
        let mut note = |statement: &Statement| {
            atoms.extend(
                statement.index().into_iter().flat_map(Index::invariants).filter(|atom| seen.insert(atom.clone())),
            )
        };
        self.body.iter().for_each(|statement| statement.visit(&mut note));
        atoms
    }

    /// The variables whose values it takes after its buffers, in this order.
    pub fn sizes(&self) -> Vec<Variable> {
        let own = self
            .invariants()
            .into_iter()
            .filter_map(|atom| if let Atom::Size(variable) = atom { Some(variable) } else { None });
        own.chain(self.items.variables()).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// The buffer number of a kernel's scratch memory.
pub(crate) const SCRATCH: usize = usize::MAX;

/// The largest distance in bytes between the lanes of an access, so that all lanes are within a 32-bit displacement.
const MAX_LANE_DISTANCE: i64 = 1 << 25;

impl Access {
    fn is_near(&self) -> bool {
        (self.step * self.element.size() as i64).abs() <= MAX_LANE_DISTANCE
    }
}

/// Whether statements can be a tile: counted loops around straight-line code on 32-bit lanes, in which each address
/// moves evenly with each loop, and no count depends on another loop. Only arithmetic can be skipped.
pub(super) fn fits_tile(statements: &[Statement]) -> bool {
    statements.iter().all(|statement| match statement {
        Statement::Set(result, instruction) => result.ty.bits() == 32 && fits_lanes(*result, instruction),
        Statement::Store(access, _) => access.is_near(),
        Statement::Prefetch(_) => true,
        Statement::For(counter, _, body) => fits_tile(body) && moves_evenly(body, *counter),
        Statement::If(_, body) => body.iter().all(is_arithmetic) && fits_tile(body),
        Statement::Bind(..) | Statement::Tile(..) => false,
    })
}

fn is_arithmetic(statement: &Statement) -> bool {
    matches!(statement, Statement::Set(..)) && statement.address().is_none()
}

fn fits_lanes(result: Reg, instruction: &Instruction) -> bool {
    use Binary::*;
    match instruction {
        Instruction::Load(access) => access.is_near(),
        Instruction::Unary(op, _) => *op != Unary::ConvertUnsigned,
        Instruction::Binary(Div, _) => result.ty.is_float(),
        Instruction::Binary(DivUnsigned | Rem | RemUnsigned, _) => false,
        _ => true,
    }
}

/// Whether each address in the statements of a tile moves by a size with `counter`, and no count changes with it.
pub(super) fn moves_evenly(statements: &[Statement], counter: Var) -> bool {
    let is_even = |offset: &Index| offset.step(counter).is_some_and(|step| !step.mentions(&|_| true));
    statements.iter().all(|statement| match statement {
        Statement::For(_, count, body) => !count.mentions(&|var| var == counter) && moves_evenly(body, counter),
        _ => statement.address().is_none_or(|address| is_even(&address.offset)),
    })
}
