//! Products of bytes. A lane holds a *word*: four bytes that are neighbours in depth, whose products one step adds.
//!
//! Every form is exact. x86's `pmaddubsw` would be faster than the form with pairs, but it saturates.

use super::builder::Builder;
use super::index::Index;
use super::ir::{Binary, Reg, Sign, Unary};
use crate::target::{ByteDot, Machine};
use crate::tensor::ElementType;

/// The bytes in a word.
pub(crate) const WORD: usize = 4;

/// How a machine multiplies bytes of one type by `i8` weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ByteProduct {
    form: ByteDot,
    sign: Sign,
}

impl ByteProduct {
    pub fn new(machine: &Machine, element: ElementType) -> Self {
        Self { form: machine.byte_dot, sign: if element.is_signed() { Sign::Signed } else { Sign::Unsigned } }
    }

    /// What the kernel adds to each byte of the left side, to give it the sign that the instruction takes. The sums
    /// then hold that many times the weights too.
    pub fn offset(self) -> i64 {
        match (self.form, self.sign) {
            (ByteDot::Unsigned, Sign::Signed) => 128,
            (ByteDot::Signed, Sign::Unsigned) => -128,
            _ => 0,
        }
    }

    /// The product of bytes that have the offset added already, which flips their top bit.
    pub fn flipped(self) -> Self {
        Self { sign: if self.sign == Sign::Signed { Sign::Unsigned } else { Sign::Signed }, ..self }
    }

    /// The product of bytes that have been widened to `i16`, if the kernel would otherwise widen them. The even bytes of
    /// a word are multiplied together, and so are the odd ones, so each kind has a plane, and they are `distance` apart.
    /// Every word must begin at an even byte.
    pub fn widened(self, distance: usize) -> Option<Self> {
        (self.form == ByteDot::Pairs).then_some(Self { form: ByteDot::WidePairs { distance }, ..self })
    }

    /// The registers that a step needs besides its operands and sums.
    pub fn temporaries(self) -> usize {
        usize::from(self.parts() > 1)
    }

    /// The parts in which a word is multiplied.
    pub(super) fn parts(self) -> u32 {
        match self.form {
            ByteDot::Unsigned | ByteDot::Signed => 1,
            ByteDot::Pairs | ByteDot::WidePairs { .. } => 2,
            ByteDot::Single => 4,
        }
    }

    /// The type of the left side.
    pub(super) fn element(self) -> ElementType {
        if self.sign == Sign::Signed { ElementType::I8 } else { ElementType::U8 }
    }

    /// A part of the word at `at`. Scalar code takes it byte by byte, because the word need not be aligned.
    pub(super) fn load_left(self, b: &Builder, buffer: usize, at: &Index, part: u32) -> Reg {
        match self.form {
            ByteDot::Single => b.load(buffer, self.element(), &(at.clone() + i64::from(part)), 1, 0),
            ByteDot::WidePairs { distance } => b.load_words(buffer, at.clone() + i64::from(part) * distance as i64, 1),
            _ => self.left(b, b.load_words(buffer, at.clone(), 1), part),
        }
    }

    pub(super) fn left(self, b: &Builder, word: Reg, part: u32) -> Reg {
        if self.offset() == 0 { self.part(b, word, part, self.sign) } else { b.xor(word, 0x8080_8080) }
    }

    pub(super) fn right(self, b: &Builder, word: Reg, part: u32) -> Reg {
        self.part(b, word, part, Sign::Signed)
    }

    fn part(self, b: &Builder, word: Reg, part: u32, sign: Sign) -> Reg {
        match self.form {
            ByteDot::Unsigned | ByteDot::Signed => word,
            ByteDot::Pairs | ByteDot::WidePairs { .. } => {
                b.unary(if part == 0 { Unary::LowBytes(sign) } else { Unary::HighBytes(sign) }, word)
            }
            ByteDot::Single => {
                let down = if sign == Sign::Signed { Unary::ShiftRightSigned(24) } else { Unary::ShiftRight(24) };
                b.unary(down, b.unary(Unary::ShiftLeft(24 - 8 * part), word))
            }
        }
    }

    pub(super) fn accumulate(self, b: &Builder, sum: Reg, left: Reg, right: Reg) {
        match self.form {
            ByteDot::Unsigned | ByteDot::Signed => b.accumulate_bytes(sum, left, right),
            ByteDot::Pairs | ByteDot::WidePairs { .. } => b.increase(sum, b.binary(Binary::DotPairs, left, right)),
            ByteDot::Single => b.increase(sum, b.mul(left, right)),
        }
    }
}

/// The word whose bytes are all `byte`.
pub(super) fn repeated(b: &Builder, byte: Reg) -> Reg {
    b.mul(b.and(byte, 0xff), 0x0101_0101)
}
