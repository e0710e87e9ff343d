//! Products of expressions, and division by one that is no constant.
//!
//! Products are multiplied out, and a remainder is spelled through its quotient. So the coordinates into which a position
//! is divided add up to that position again, wherever the strides are dense.

use super::index::{Atom, Index};

/// The most terms that a quotient which is found exactly has beyond those of its dividend.
const MAX_TERMS: usize = 64;

impl Atom {
    fn factors(&self) -> &[Atom] {
        if let Self::Product(factors) = self { factors } else { std::slice::from_ref(self) }
    }
}

/// `factor` times all of `atoms`.
pub(super) fn monomial(mut atoms: Vec<Atom>, factor: i64) -> Index {
    atoms.sort();
    match atoms.len() {
        0 => factor.into(),
        1 => &atoms.remove(0).into_index() * factor,
        _ => &Atom::Product(atoms).into_index() * factor,
    }
}

impl Index {
    fn monomials(&self) -> impl Iterator<Item = (&[Atom], i64)> {
        let constant = (self.constant() != 0).then_some((&[][..], self.constant()));
        self.terms().iter().map(|(atom, factor)| (atom.factors(), *factor)).chain(constant)
    }

    pub fn times(&self, other: &Self) -> Self {
        match (self.as_constant(), other.as_constant()) {
            (_, Some(factor)) => self * factor,
            (Some(factor), _) => other * factor,
            _ => {
                let pairs = self.monomials().flat_map(|x| other.monomials().map(move |y| (x, y)));
                pairs.fold(Self::default(), |sum, (x, y)| sum + monomial([x.0, y.0].concat(), x.1.saturating_mul(y.1)))
            }
        }
    }

    /// What gives this when it is multiplied by `divisor`, if long division finds it.
    pub fn exactly_over(&self, divisor: &Self) -> Option<Self> {
        let leading = |index: &Self| {
            let (atoms, factor) = index.monomials().max_by_key(|&(atoms, _)| (atoms.len(), atoms))?;
            Some((atoms.to_vec(), factor))
        };
        let (unit, scale) = leading(divisor)?;
        let mut quotient = Self::default();
        let mut rest = self.clone();
        for _ in 0..=self.terms().len() + MAX_TERMS {
            let Some((mut atoms, factor)) = leading(&rest) else { return Some(quotient) };
            for atom in &unit {
                atoms.remove(atoms.binary_search(atom).ok()?);
            }
            let term = monomial(atoms, (factor.checked_rem(scale)? == 0).then(|| factor / scale)?);
            rest = rest - term.times(divisor);
            quotient = quotient + term;
        }
        None
    }

    /// The quotient of this, which is never negative, rounded down. Where the divisor is below 1 it has no meaning.
    pub fn over(&self, divisor: &Self) -> Self {
        match divisor.as_constant() {
            Some(divisor) => self.quotient(divisor.max(1)),
            None if self.range().1 < divisor.range().0.max(1) => Self::default(),
            None => self.exactly_over(divisor).unwrap_or_else(|| self.ratio(divisor)),
        }
    }

    /// The same, with a divisor below 1 counting as 1.
    pub(super) fn ratio(&self, divisor: &Self) -> Self {
        match divisor.as_constant() {
            Some(divisor) => self.quotient(divisor.max(1)),
            None => Atom::Ratio(Box::new([self.clone(), divisor.clone()])).into_index(),
        }
    }

    /// The quotient and the remainder of [`over`](Self::over).
    pub fn divided(&self, divisor: &Self) -> [Self; 2] {
        let quotient = self.over(divisor);
        let remainder = match divisor.as_constant() {
            Some(divisor) => self.remainder(divisor.max(1)),
            None => self.clone() - quotient.times(divisor),
        };
        [quotient, remainder]
    }
}
