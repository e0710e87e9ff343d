//! The real length of an axis, as a postfix expression of the sizes that a caller chooses at run time.
//!
//! An expression is checked once, as it is made or read. Evaluation allocates nothing, and saturates where it would
//! overflow.

/// The most values that an expression may have on its stack.
pub const MAX_LENGTH_DEPTH: usize = 32;

/// A term in a stream: its code, and an operand that is zero unless the term has one.
pub(crate) type Encoded = [u8; 9];

/// One step of a postfix expression. An operator replaces its operands, of which the right one is on top.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// This number.
    Constant(i64),
    /// The size at this position.
    Size(u32),
    /// `max(a, 0)`.
    AtLeastZero,
    /// `a + b`.
    Sum,
    /// `a - b`.
    Difference,
    /// `a * b`.
    Product,
    /// `a / max(b, 1)`, rounded down.
    Quotient,
    /// What that division leaves, which is never negative.
    Remainder,
}

const CONSTANT: u8 = 1;
const SIZE: u8 = 2;
const AT_LEAST_ZERO: u8 = 3;
const SUM: u8 = 4;
const DIFFERENCE: u8 = 5;
const PRODUCT: u8 = 6;
const QUOTIENT: u8 = 7;
const REMAINDER: u8 = 8;

impl Term {
    pub(crate) fn decode(&[code, ref operand @ ..]: &Encoded) -> Option<Self> {
        let operand = i64::from_le_bytes(*operand);
        Some(match code {
            CONSTANT => Self::Constant(operand),
            SIZE => Self::Size(operand.try_into().ok()?),
            AT_LEAST_ZERO => Self::AtLeastZero,
            SUM => Self::Sum,
            DIFFERENCE => Self::Difference,
            PRODUCT => Self::Product,
            QUOTIENT => Self::Quotient,
            REMAINDER => Self::Remainder,
            _ => return None,
        })
    }

    #[cfg(feature = "std")]
    pub(crate) fn encode(self) -> Encoded {
        let (code, operand) = match self {
            Self::Constant(value) => (CONSTANT, value),
            Self::Size(position) => (SIZE, position.into()),
            Self::AtLeastZero => (AT_LEAST_ZERO, 0),
            Self::Sum => (SUM, 0),
            Self::Difference => (DIFFERENCE, 0),
            Self::Product => (PRODUCT, 0),
            Self::Quotient => (QUOTIENT, 0),
            Self::Remainder => (REMAINDER, 0),
        };
        let mut encoded = [code; _];
        encoded[1..].copy_from_slice(&operand.to_le_bytes());
        encoded
    }
}

/// Whether these are the terms of one expression of the first `size_count` sizes. It does not decode them, which spares
/// firmware the code.
pub(crate) fn is_expression(bytes: &[u8], size_count: u32) -> bool {
    let mut rest = bytes;
    let mut depth = 0;
    while let Some((&[code, ref operand @ ..], after)) = rest.split_first_chunk::<{ size_of::<Encoded>() }>() {
        match code {
            CONSTANT => depth += 1,
            SIZE if u64::from_le_bytes(*operand) < size_count.into() => depth += 1,
            AT_LEAST_ZERO => {}
            SUM..=REMAINDER => depth -= 1,
            _ => return false,
        }
        if !(1..=MAX_LENGTH_DEPTH as i32).contains(&depth) {
            return false;
        }
        rest = after;
    }
    rest.is_empty() && depth == 1
}

/// The value of an expression, within `0..=room`. It is the room if a size is missing.
pub(crate) fn evaluate(terms: impl Iterator<Item = Term>, sizes: &[i64], room: u64) -> u64 {
    value(terms, sizes).map_or(room, |value| room.min(value.max(0) as u64))
}

fn value(terms: impl Iterator<Item = Term>, sizes: &[i64]) -> Option<i64> {
    let mut stack = Stack::default();
    for term in terms {
        let value = match term {
            Term::Constant(value) => value,
            Term::Size(position) => *sizes.get(position as usize)?,
            Term::AtLeastZero => stack.pop()?.max(0),
            Term::Sum => stack.apply(i64::saturating_add)?,
            Term::Difference => stack.apply(i64::saturating_sub)?,
            Term::Product => stack.apply(i64::saturating_mul)?,
            Term::Quotient => stack.apply(|left, right| left.div_euclid(right.max(1)))?,
            Term::Remainder => stack.apply(|left, right| left.rem_euclid(right.max(1)))?,
        };
        stack.push(value)?;
    }
    stack.pop()
}

#[derive(Default)]
struct Stack {
    values: [i64; MAX_LENGTH_DEPTH],
    depth: usize,
}

impl Stack {
    fn push(&mut self, value: i64) -> Option<()> {
        *self.values.get_mut(self.depth)? = value;
        self.depth += 1;
        Some(())
    }

    fn pop(&mut self) -> Option<i64> {
        self.depth = self.depth.checked_sub(1)?;
        self.values.get(self.depth).copied()
    }

    fn apply(&mut self, operator: fn(i64, i64) -> i64) -> Option<i64> {
        let right = self.pop()?;
        Some(operator(self.pop()?, right))
    }
}
