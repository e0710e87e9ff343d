//! A function's tensors and sizes, as its caller sees them.

use std::collections::{HashMap, HashSet};

use castnet_runtime_stub::{Bound, Category, Length, SizeRange, Symbol, Term};

use super::module::io;
use super::{Function, Module, Names, Placeholder, PlaceholderInfo};
use crate::size::{Atom, Index, Shape, Variable};
use crate::tensor::{ElementType, TensorType};

impl Module {
    /// What `io` holds for code that reads `inputs`, writes `outputs` and is given `sizes`. Their array, which follows
    /// the inputs unless it would be empty, has no placeholder.
    pub(crate) fn interface(
        &self,
        inputs: &[Placeholder],
        outputs: &[Placeholder],
        sizes: &[Variable],
    ) -> Vec<(Option<Placeholder>, Symbol)> {
        let mut io: Vec<Option<Placeholder>> = io(inputs, outputs).into_iter().map(Some).collect();
        if !sizes.is_empty() {
            io.insert(inputs.len(), None);
        }
        let positions: HashMap<Option<Placeholder>, u32> = io.iter().copied().zip(0..).collect();
        let outputs: HashSet<&Placeholder> = outputs.iter().collect();
        let bound = |&(axis, count): &(usize, Placeholder)| {
            Some(Bound { axis: axis as u32, count: *positions.get(&Some(count))? })
        };
        let tensor = |position: usize, placeholder: Placeholder| {
            let info @ PlaceholderInfo { name, ty, shape, bounds, .. } = self.placeholder(placeholder);
            let category = match (position < inputs.len(), outputs.contains(&placeholder)) {
                (true, true) => Category::State,
                (true, false) => Category::Input,
                (false, _) => Category::Output,
            };
            let mut symbol = ty.symbol(name, category, position);
            [symbol.lengths, symbol.next_lengths] =
                [shape, info.next_shape.as_ref().unwrap_or(&Shape::default())].map(|shape| {
                    lengths(shape, sizes).expect("a function is finished only if its shapes can be described")
                });
            symbol.keeps_past = info.keeps_past;
            symbol.bounds = bounds.iter().filter_map(bound).collect();
            symbol.quantization = info.quantization();
            symbol.classes = info.classes.to_vec();
            symbol
        };
        let array = |position: usize| {
            let name = Names::new(io.iter().flatten().map(|&other| &*self.placeholder(other).name)).fresh("sizes");
            TensorType::new(ElementType::I64, [sizes.len()]).symbol(&name, Category::Sizes, position)
        };
        let entry = |(position, &placeholder): (usize, &Option<Placeholder>)| {
            (placeholder, placeholder.map_or_else(|| array(position), |placeholder| tensor(position, placeholder)))
        };
        io.iter().enumerate().map(entry).collect()
    }
}

impl Function {
    /// Its [`io`](castnet_runtime_stub::RuntimeBundle::io): a symbol for each of [its placeholders](Self::io), and after
    /// the inputs one for the array of its [sizes](Self::sizes), if it has any. `module` is its own.
    pub fn symbols(&self, module: &Module) -> Vec<Symbol> {
        module.interface(self.inputs(), self.outputs(), self.sizes()).into_iter().map(|(_, symbol)| symbol).collect()
    }

    /// The name and range of each of its [sizes](Self::sizes).
    pub fn size_ranges(&self) -> Vec<SizeRange> {
        let range = |size: &Variable| SizeRange::new(size.name().unwrap_or_default(), size.bounds().0, size.bounds().1);
        self.sizes().iter().map(range).collect()
    }
}

/// The [`Symbol::lengths`] of `shape`, unless it needs more than `sizes` or is nested too deeply.
pub(super) fn lengths(shape: &Shape, sizes: &[Variable]) -> Option<Vec<Length>> {
    if !shape.is_open() {
        return Some(Vec::new());
    }
    shape.iter().map(|extent| Length::from_terms(Postfix::of_index(&extent.index(), sizes)?.terms)).collect()
}

/// An expression, and the most values that it has on the stack.
struct Postfix {
    terms: Vec<Term>,
    depth: usize,
}

impl Postfix {
    /// Operands keep their order, which reads best, until one is this deep.
    const SHALLOW: usize = 8;

    fn of_index(index: &Index, sizes: &[Variable]) -> Option<Self> {
        let mut added = Vec::new();
        let mut subtracted = Vec::new();
        for (atom, factor) in index.terms() {
            let term = match (Self::of_atom(atom, sizes)?, factor.saturating_abs()) {
                (atom, 1) => atom,
                (atom, factor) => atom.then(Term::Product, factor.into()),
            };
            if *factor > 0 { &mut added } else { &mut subtracted }.push(term);
        }
        match index.constant() {
            constant if constant > 0 || added.is_empty() => added.push(constant.into()),
            0 => {}
            constant => subtracted.push(constant.saturating_neg().into()),
        }
        let sum = added.into_iter().reduce(|sum, term| sum.then(Term::Sum, term))?;
        Some(subtracted.into_iter().fold(sum, |rest, term| rest.then(Term::Difference, term)))
    }

    fn of_atom(atom: &Atom, sizes: &[Variable]) -> Option<Self> {
        let of = |index| Self::of_index(index, sizes);
        Some(match atom {
            Atom::Var(_) => return None,
            Atom::Size(variable) => {
                let position = sizes.iter().position(|size| size.id() == variable.id())?;
                Self { terms: vec![Term::Size(position as u32)], depth: 1 }
            }
            Atom::Quotient(dividend, divisor) => of(dividend)?.then(Term::Quotient, (*divisor).into()),
            Atom::Remainder(dividend, divisor) => of(dividend)?.then(Term::Remainder, (*divisor).into()),
            Atom::Ratio(operands) => of(&operands[0])?.then(Term::Quotient, of(&operands[1])?),
            Atom::Positive(x) => {
                let mut positive = of(x)?;
                positive.terms.push(Term::AtLeastZero);
                positive
            }
            Atom::Product(factors) => {
                let factors = factors.iter().map(|factor| Self::of_atom(factor, sizes)).collect::<Option<Vec<_>>>()?;
                factors.into_iter().reduce(|product, factor| product.then(Term::Product, factor))?
            }
        })
    }

    /// `self operator right`. A deep operand goes first where it can, so that nothing waits on the stack beneath it.
    fn then(mut self, operator: Term, right: Self) -> Self {
        let is_deep = right.depth > self.depth.max(Self::SHALLOW);
        match operator {
            Term::Sum | Term::Product if is_deep => right.then(operator, self),
            Term::Difference if is_deep => right.then(Term::Product, (-1).into()).then(Term::Sum, self),
            _ => {
                self.terms.extend(right.terms.into_iter().chain([operator]));
                Self { terms: self.terms, depth: self.depth.max(right.depth + 1) }
            }
        }
    }
}

impl From<i64> for Postfix {
    fn from(number: i64) -> Self {
        Self { terms: vec![Term::Constant(number)], depth: 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::Size;

    fn variables() -> [Variable; 2] {
        [Variable::new(7, Some("a"), 0..=40), Variable::new(3, Some("b"), 1..=9)]
    }

    fn length(size: &Size) -> Option<Length> {
        lengths(&[size.clone()].into_iter().collect(), &variables())?.pop()
    }

    fn assert_agrees(size: &Size) {
        let length = length(size).unwrap();
        for (a, b) in (0..=40).flat_map(|a| (1..=9).map(move |b| (a, b))) {
            let expected = size.at(&|variable| if variable.id() == 7 { a } else { b });
            assert_eq!(length.evaluate(&[a, b], size.room() as u64), expected as u64, "{size} at {a}, {b}");
        }
    }

    #[test]
    fn a_length_has_the_value_of_its_size() {
        let [a, b] = variables().each_ref().map(Size::from);
        let halved = (&a + 1).quotient(2);
        for size in [&halved * &b * 3, (&a - 7).positive(), Size::from(50) - &a - &b, a.div_ceil(&b), a.min(&b * 2)] {
            assert_agrees(&size);
        }
        let ranges = [SizeRange::new("a", 0, 40), SizeRange::new("b", 1, 9)];
        assert_eq!(length(&halved).unwrap().display(&ranges).to_string(), "(a + 1) / 2");
    }

    #[test]
    fn only_divisors_nest_too_deeply() {
        let [a, b] = variables().each_ref().map(Size::from);
        let nested = |wrap: &dyn Fn(Size) -> Size| (0..40).fold(a.clone(), |size, _| wrap(size));
        assert_agrees(&nested(&|size| (&a + size).quotient(&b + 1)));
        assert_eq!(length(&nested(&|size| (&a + 1000).quotient(size + &b))), None);
    }
}
