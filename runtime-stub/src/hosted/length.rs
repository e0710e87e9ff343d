//! The owned form of an axis's real length, and its text.

use std::fmt;

use crate::length::{evaluate, is_expression};
use crate::{SizeRange, Term};

/// The real length of an axis, as an expression of a function's [sizes](crate::RuntimeBundle::sizes).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Length(pub(super) Vec<Term>);

impl Length {
    /// The expression with these terms in postfix order, if they leave one value and never have more than
    /// [`MAX_LENGTH_DEPTH`](crate::MAX_LENGTH_DEPTH) on the stack.
    pub fn from_terms(terms: Vec<Term>) -> Option<Self> {
        let length = Self(terms);
        is_expression(&length.encode(), u32::MAX).then_some(length)
    }

    /// A number.
    pub fn constant(value: i64) -> Self {
        Self(vec![Term::Constant(value)])
    }

    /// The size at this position, alone.
    pub fn size(position: u32) -> Self {
        Self(vec![Term::Size(position)])
    }

    /// The terms, in postfix order.
    pub fn terms(&self) -> &[Term] {
        &self.0
    }

    /// The number that it is, if it is one alone.
    pub fn as_constant(&self) -> Option<i64> {
        if let [Term::Constant(value)] = self.0[..] { Some(value) } else { None }
    }

    /// The position of the size that it is, if it is one alone.
    pub fn as_size(&self) -> Option<usize> {
        if let [Term::Size(position)] = self.0[..] { Some(position as usize) } else { None }
    }

    /// Whether it depends on the size at this position.
    pub fn mentions(&self, position: usize) -> bool {
        self.0.contains(&Term::Size(position as u32))
    }

    /// Its value for these sizes, within `0..=room`. It is the room if a size is missing.
    pub fn evaluate(&self, sizes: &[i64], room: u64) -> u64 {
        evaluate(self.0.iter().copied(), sizes, room)
    }

    /// Builds a value from the leaves up. `step` gets each term, and what it gave for that term's operands.
    pub fn fold<T>(&self, mut step: impl FnMut(Term, &[T]) -> T) -> T {
        let mut stack = Vec::new();
        for &term in &self.0 {
            let operands = match term {
                Term::Constant(_) | Term::Size(_) => 0,
                Term::AtLeastZero => 1,
                Term::Sum | Term::Difference | Term::Product | Term::Quotient | Term::Remainder => 2,
            };
            let first = stack.len() - operands;
            let value = step(term, &stack[first..]);
            stack.truncate(first);
            stack.push(value);
        }
        stack.pop().expect("an expression leaves one value")
    }

    /// Its text with the names of `sizes`, such as `(height + 1) / 2`. Division rounds down.
    pub fn display(&self, sizes: &[SizeRange]) -> impl fmt::Display + use<> {
        self.fold(|term, operands: &[Text]| {
            let infix = |sign: &str, binding: Binding, right: Binding| {
                Text(format!("{} {sign} {}", operands[0].within(binding), operands[1].within(right)), binding)
            };
            match term {
                Term::Constant(value) => Text(value.to_string(), Binding::Atom),
                Term::Size(position) => match sizes.get(position as usize) {
                    Some(size) => Text::name(&size.name),
                    None => Text(format!("sizes[{position}]"), Binding::Atom),
                },
                Term::AtLeastZero => Text(format!("max({}, 0)", operands[0].0), Binding::Atom),
                Term::Sum => infix("+", Binding::Sum, Binding::Sum),
                Term::Difference => infix("-", Binding::Sum, Binding::Product),
                Term::Product => infix("*", Binding::Product, Binding::Atom),
                Term::Quotient => infix("/", Binding::Product, Binding::Atom),
                Term::Remainder => infix("%", Binding::Product, Binding::Atom),
            }
        })
        .0
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        self.0.iter().flat_map(|term| term.encode()).collect()
    }
}

/// How tightly a text holds together, from the loosest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Unknown,
    Sum,
    Product,
    Atom,
}

struct Text(String, Binding);

impl Text {
    /// A name may itself look like arithmetic.
    fn name(name: &str) -> Self {
        let is_word = !name.contains(|c: char| c.is_whitespace() || "+-*/%".contains(c));
        Self(name.to_owned(), if is_word { Binding::Atom } else { Binding::Unknown })
    }

    fn within(&self, binding: Binding) -> String {
        if self.1 < binding { format!("({})", self.0) } else { self.0.clone() }
    }
}
