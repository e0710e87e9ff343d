//! Products of bytes. A lane holds a *word*: four bytes that are neighbours in depth, whose products one step adds.
//!
//! Every form is exact. x86's `pmaddubsw` saturates, so it only takes operands that cannot make it.

use super::builder::{Builder, words};
use super::ir::{Access, Binary, Reg, Sign, Type, Unary};
use crate::size::Index;
use crate::target::{ByteDot, Emitter, Machine};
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

    /// The form that widens bytes to 16 bits, as Winograd's transforms need them.
    pub fn in_pairs(self) -> Self {
        Self { form: ByteDot::Pairs, ..self }
    }

    /// A faster form, if the machine has one, for inputs that are [small enough](Self::greatest_input).
    pub fn by_halves(self, machine: &Machine) -> Option<Self> {
        (self.form == ByteDot::Pairs && machine.emitter == Emitter::Wide)
            .then_some(Self { form: ByteDot::Halves, ..self })
    }

    /// The greatest unsigned byte up to which 16 bits hold the sum of the products with each of these halves of words of
    /// weights. Those of opposite signs take any.
    pub fn greatest_input(halves: impl Iterator<Item = [i8; 2]>) -> u8 {
        let most = halves.map(|[first, second]| (i32::from(first) + i32::from(second)).abs()).fold(1, i32::max);
        (i32::from(i16::MAX) / most).try_into().unwrap_or(u8::MAX)
    }

    /// What the kernel adds to each byte of the left side, to give it the sign that the instruction takes. The sums
    /// then hold that many times the weights too.
    pub fn offset(self) -> i64 {
        match (self.form, self.sign) {
            (ByteDot::Unsigned | ByteDot::Halves, Sign::Signed) => 128,
            (ByteDot::Signed | ByteDot::Long | ByteDot::Across, Sign::Unsigned) => -128,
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
        usize::from(self.parts() > 1 || self.form == ByteDot::Halves)
    }

    /// The registers that hold one vector of sums.
    pub(super) fn registers_per_sum(self) -> usize {
        if self.form == ByteDot::Long { 2 } else { 1 }
    }

    /// The parts in which a word is multiplied.
    pub(super) fn parts(self) -> u32 {
        match self.form {
            ByteDot::Unsigned | ByteDot::Signed | ByteDot::Long | ByteDot::Halves | ByteDot::Across => 1,
            ByteDot::Pairs | ByteDot::WidePairs { .. } => 2,
            ByteDot::Single => 4,
        }
    }

    /// The type of the left side.
    pub(super) fn element(self) -> ElementType {
        if self.sign == Sign::Signed { ElementType::I8 } else { ElementType::U8 }
    }

    /// Whether a register's words are neighbours in depth, whose products make one sum. Otherwise they are columns.
    pub fn is_across(self) -> bool {
        self.form == ByteDot::Across
    }

    /// How many parts a step takes at once. In a scalar register, a word that waited for its second part would crowd out a sum.
    pub(super) fn parts_at_once(self, b: &Builder) -> u32 {
        if self.form == ByteDot::Pairs && b.lanes() == 1 { 2 } else { 1 }
    }

    /// A part of the word at `at`, or of so many words for a sum across. Plain scalar code takes it byte by byte.
    pub(super) fn load_left(self, b: &Builder, buffer: usize, at: &Index, count: usize, part: u32) -> Reg {
        match self.form {
            ByteDot::Single => b.load(buffer, self.element(), &(at.clone() + i64::from(part)), 1, 0),
            ByteDot::WidePairs { distance } => b.load_words(buffer, at.clone() + i64::from(part) * distance as i64, 1),
            ByteDot::Across => self.left(b, b.load_access(words(buffer, at.clone(), count)), part),
            _ => self.left(b, b.load_words(buffer, at.clone(), 1), part),
        }
    }

    /// A part of `count` words of the weights, from the word `at` on.
    pub(super) fn load_right(self, b: &Builder, buffer: usize, at: &Index, count: usize, part: u32) -> Reg {
        let byte = at * WORD as i64;
        match self.form {
            ByteDot::Single => b.load(buffer, ElementType::I8, &(byte + i64::from(part)), 1, 0),
            ByteDot::Across => b.load_access(Access { is_aligned: true, ..words(buffer, byte, count) }),
            _ => self.right(b, b.load(buffer, ElementType::I32, at, count, 1), part),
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
            ByteDot::Unsigned | ByteDot::Signed | ByteDot::Long | ByteDot::Halves | ByteDot::Across => word,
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
            ByteDot::Unsigned | ByteDot::Signed | ByteDot::Long | ByteDot::Across => {
                b.accumulate_bytes(sum, left, right)
            }
            // A compiler cannot join an addition to an instruction that it is given as assembly.
            ByteDot::Pairs | ByteDot::Single if b.machine.emitter == Emitter::C => b.accumulate_bytes(sum, left, right),
            ByteDot::Pairs | ByteDot::WidePairs { .. } => b.increase(sum, b.binary(Binary::DotPairs, left, right)),
            ByteDot::Halves => {
                let ones = b.bits(Type::I32, 0x0001_0001);
                b.increase(sum, b.binary(Binary::DotPairs, b.binary(Binary::DotHalves, left, right), ones))
            }
            ByteDot::Single => b.increase(sum, b.mul(left, right)),
        }
    }
}

/// The word whose bytes are all `byte`.
pub(super) fn repeated(b: &Builder, byte: Reg) -> Reg {
    b.mul(b.and(byte, 0xff), 0x0101_0101)
}
