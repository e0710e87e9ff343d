//! Index expressions: sums of bounded variables, and of their quotients and remainders by constants.
//!
//! An expression is simplified as it is built, using the variables' bounds. The dividend of every quotient and
//! remainder that remains is never negative, so unsigned instructions can evaluate it.

use std::fmt;
use std::ops::{Add, Mul};

/// A variable that takes the values `0..extent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Var {
    pub id: u32,
    pub extent: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Atom {
    Var(Var),
    Quotient(Index, i64),
    Remainder(Index, i64),
}

/// `constant` plus each atom times its factor. The atoms are sorted and distinct, and no factor is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Index {
    constant: i64,
    terms: Vec<(Atom, i64)>,
}

impl Atom {
    fn range(&self) -> (i64, i64) {
        match self {
            Self::Var(var) => (0, var.extent as i64 - 1),
            Self::Quotient(dividend, divisor) => (dividend.range().0 / divisor, dividend.range().1 / divisor),
            Self::Remainder(_, divisor) => (0, divisor - 1),
        }
    }

    pub fn mentions(&self, test: &impl Fn(Var) -> bool) -> bool {
        match self {
            Self::Var(var) => test(*var),
            Self::Quotient(dividend, _) | Self::Remainder(dividend, _) => dividend.mentions(test),
        }
    }
}

impl Index {
    pub fn constant(&self) -> i64 {
        self.constant
    }

    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    /// `offset + steps · coordinates`
    pub fn affine(offset: i64, steps: &[i64], coordinates: &[Index]) -> Self {
        coordinates
            .iter()
            .zip(steps)
            .fold(offset.into(), |sum: Self, (coordinate, &step)| sum + coordinate * step)
            .tidied()
    }

    /// The coordinates of this row-major position in a tensor of `shape`.
    pub fn coordinates(&self, shape: &[usize]) -> Vec<Index> {
        let strides = crate::tensor::dense_strides(shape);
        let outermost = shape.iter().position(|&extent| extent != 1);
        let coordinate = |axis: usize| match self.quotient(strides[axis]) {
            quotient if Some(axis) == outermost => quotient,
            quotient => quotient.remainder(shape[axis] as i64),
        };
        (0..shape.len()).map(coordinate).collect()
    }

    /// Bounds on the value, both inclusive.
    pub fn range(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), (atom, factor)| {
            let (a, b) = atom.range();
            (low + (a * factor).min(b * factor), high + (a * factor).max(b * factor))
        })
    }

    pub fn mentions(&self, test: &impl Fn(Var) -> bool) -> bool {
        self.terms.iter().any(|(atom, _)| atom.mentions(test))
    }

    pub fn variables(&self) -> Vec<Var> {
        let inside = |(atom, _): &(Atom, i64)| match atom {
            Atom::Var(var) => vec![*var],
            Atom::Quotient(dividend, _) | Atom::Remainder(dividend, _) => dividend.variables(),
        };
        self.terms.iter().flat_map(inside).collect()
    }

    /// How much the value grows with `var`, if it grows evenly.
    pub fn stride(&self, var: Var) -> Option<i64> {
        let mut involved = self.terms.iter().filter(|(atom, _)| atom.mentions(&|other| other.id == var.id));
        involved.try_fold(0, |_, (atom, factor)| matches!(atom, Atom::Var(_)).then_some(*factor))
    }

    /// The terms that pass `keep`, without the constant.
    pub fn filter(&self, keep: impl Fn(&Atom, i64) -> bool) -> Self {
        Self { constant: 0, terms: self.terms.iter().filter(|(atom, factor)| keep(atom, *factor)).cloned().collect() }
    }

    /// The expression with each variable replaced.
    pub fn substitute(&self, value: &impl Fn(Var) -> Index) -> Self {
        let replace = |atom: &Atom| match atom {
            Atom::Var(var) => value(*var),
            Atom::Quotient(dividend, divisor) => dividend.substitute(value).quotient(*divisor),
            Atom::Remainder(dividend, divisor) => dividend.substitute(value).remainder(*divisor),
        };
        self.terms
            .iter()
            .fold(self.constant.into(), |sum: Self, (atom, factor)| sum + &replace(atom) * *factor)
            .tidied()
    }

    /// The quotient by a positive divisor, rounded down.
    pub fn quotient(&self, divisor: i64) -> Self {
        let (whole, rest) = self.divide(divisor);
        if rest.range().1 < divisor {
            return whole;
        }
        if let Some((unit, units, _)) = rest.in_units(divisor) {
            return whole + units.quotient(divisor / unit);
        }
        match rest.terms.iter().find(|(atom, factor)| matches!(atom, Atom::Quotient(..)) && *factor == 1) {
            // (x / a + y) / b = (x + a * y) / (a * b)
            Some((atom @ Atom::Quotient(dividend, inner), _)) => {
                let others = rest.filter(|other, _| other != atom) + rest.constant;
                whole + (&others * *inner + dividend.clone()).quotient(inner * divisor)
            }
            _ => whole + Atom::Quotient(rest, divisor).into_index(),
        }
    }

    /// The remainder by a positive divisor, which is never negative.
    pub fn remainder(&self, divisor: i64) -> Self {
        let (_, rest) = self.divide(divisor);
        if rest.range().1 < divisor {
            return rest;
        }
        match rest.in_units(divisor) {
            Some((unit, units, within)) => &units.remainder(divisor / unit) * unit + within,
            None => Atom::Remainder(rest, divisor).into_index(),
        }
    }

    /// `(whole, rest)` with `self = whole * divisor + rest`, and the least value of `rest` in `0..divisor`.
    fn divide(&self, divisor: i64) -> (Self, Self) {
        let mut whole = self.filter(|_, factor| factor % divisor == 0);
        whole.terms.iter_mut().for_each(|(_, factor)| *factor /= divisor);
        let rest = self.filter(|_, factor| factor % divisor != 0) + self.constant;
        let carry = rest.range().0.div_euclid(divisor);
        (whole + carry, rest + -carry * divisor)
    }

    /// `(unit, units, within)` with `self = units * unit + within` and `within` in `0..unit`, for the largest proper
    /// factor `unit` of `divisor` that allows it.
    fn in_units(&self, divisor: i64) -> Option<(i64, Self, Self)> {
        let candidates = self.terms.iter().map(|(_, factor)| gcd(*factor, divisor)).filter(|&unit| unit > 1);
        let splits =
            candidates.map(|unit| (unit, self.divide(unit))).filter(|(unit, (_, within))| within.range().1 < *unit);
        splits.max_by_key(|(unit, _)| *unit).map(|(unit, (units, within))| (unit, units, within))
    }

    /// Puts digits back together: `x / n * n + x % n` is `x`.
    fn tidied(self) -> Self {
        if !self.terms.iter().any(|(atom, _)| matches!(atom, Atom::Remainder(..))) {
            return self;
        }
        let plain = self.without_remainders();
        if plain.divisions() < self.divisions() { plain } else { self }
    }

    fn without_remainders(&self) -> Self {
        let spell = |atom: &Atom| match atom {
            Atom::Remainder(dividend, divisor) => {
                (&dividend.quotient(*divisor) * -divisor + dividend.clone()).without_remainders()
            }
            _ => atom.clone().into_index(),
        };
        self.terms.iter().fold(self.constant.into(), |sum: Self, (atom, factor)| sum + &spell(atom) * *factor)
    }

    fn divisions(&self) -> usize {
        let count = |(atom, _): &(Atom, i64)| match atom {
            Atom::Var(_) => 0,
            Atom::Quotient(dividend, _) | Atom::Remainder(dividend, _) => 1 + dividend.divisions(),
        };
        self.terms.iter().map(count).sum()
    }

    /// A block size such that writing `var` as a block and a position in it removes a division.
    pub fn block_size(&self, var: Var) -> Option<usize> {
        self.terms.iter().find_map(|(atom, _)| match atom {
            Atom::Var(_) => None,
            Atom::Quotient(dividend, divisor) | Atom::Remainder(dividend, divisor) => match dividend.stride(var) {
                Some(stride) => Some((divisor / gcd(stride, *divisor)) as usize)
                    .filter(|&size| 1 < size && size < var.extent && var.extent.is_multiple_of(size)),
                None => dividend.block_size(var),
            },
        })
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl Atom {
    fn into_index(self) -> Index {
        Index { constant: 0, terms: vec![(self, 1)] }
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self { constant, terms: Vec::new() }
    }
}

impl From<Var> for Index {
    fn from(var: Var) -> Self {
        if var.extent > 1 { Atom::Var(var).into_index() } else { Self::default() }
    }
}

impl Add for Index {
    type Output = Index;

    fn add(mut self, other: Index) -> Index {
        self.constant += other.constant;
        for (atom, factor) in other.terms {
            match self.terms.binary_search_by(|(known, _)| known.cmp(&atom)) {
                Ok(at) if self.terms[at].1 == -factor => drop(self.terms.remove(at)),
                Ok(at) => self.terms[at].1 += factor,
                Err(at) => self.terms.insert(at, (atom, factor)),
            }
        }
        self
    }
}

impl Add<i64> for Index {
    type Output = Index;

    fn add(mut self, constant: i64) -> Index {
        self.constant += constant;
        self
    }
}

impl Mul<i64> for &Index {
    type Output = Index;

    fn mul(self, by: i64) -> Index {
        let terms = self.terms.iter().filter(|_| by != 0).map(|(atom, factor)| (atom.clone(), factor * by));
        Index { constant: self.constant * by, terms: terms.collect() }
    }
}

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "i{}", self.id)
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (atom, factor)) in self.terms.iter().enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][position.min(1)][usize::from(*factor < 0)])?;
            match atom {
                Atom::Var(var) => write!(f, "{var}")?,
                Atom::Quotient(dividend, divisor) => write!(f, "({dividend})/{divisor}")?,
                Atom::Remainder(dividend, divisor) => write!(f, "({dividend})%{divisor}")?,
            }
            if factor.abs() != 1 {
                write!(f, "*{}", factor.abs())?;
            }
        }
        match self.constant {
            constant if self.terms.is_empty() => write!(f, "{constant}"),
            0 => Ok(()),
            constant => write!(f, " {} {}", if constant < 0 { '-' } else { '+' }, constant.abs()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::dense_strides;

    const VARS: [Var; 3] = [Var { id: 0, extent: 12 }, Var { id: 1, extent: 4 }, Var { id: 2, extent: 3 }];

    fn points() -> impl Iterator<Item = [i64; 3]> {
        (0..144).map(|i| [i / 12, i / 3 % 4, i % 3])
    }

    /// Evaluates as the generated code does, with division that needs a dividend that is not negative.
    fn evaluate(index: &Index, point: [i64; 3]) -> i64 {
        let unsigned = |dividend| u64::try_from(evaluate(dividend, point)).unwrap() as i64;
        let value = |atom| match atom {
            &Atom::Var(var) => point[var.id as usize],
            Atom::Quotient(dividend, divisor) => unsigned(dividend) / divisor,
            Atom::Remainder(dividend, divisor) => unsigned(dividend) % divisor,
        };
        index.constant + index.terms.iter().map(|(atom, factor)| value(atom) * factor).sum::<i64>()
    }

    /// An expression, and its value at every point by plain arithmetic.
    fn random(rng: &mut fastrand::Rng, depth: u32) -> (Index, Vec<i64>) {
        if depth == 0 {
            let var = rng.usize(..3);
            return (VARS[var].into(), points().map(|point| point[var]).collect());
        }
        let (x, values) = random(rng, depth - 1);
        let n = [1, 2, 3, 4, 6, 7, 12, 24][rng.usize(..8)];
        match rng.u8(..4) {
            0 => (x.quotient(n), values.iter().map(|value| value.div_euclid(n)).collect()),
            1 => (x.remainder(n), values.iter().map(|value| value.rem_euclid(n)).collect()),
            _ => {
                let (y, others) = random(rng, depth - 1);
                let offset = rng.i64(-5..6);
                let factor = if rng.u8(..5) == 0 { -n } else { n };
                let sums = values.iter().zip(others).map(|(x, y)| offset + x * factor + y).collect();
                (Index::affine(offset, &[factor, 1], &[x, y]), sums)
            }
        }
    }

    #[test]
    fn simplification_keeps_every_value_and_bounds_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let depth = rng.u32(1..6);
            let (index, values) = random(&mut rng, depth);
            let (low, high) = index.range();
            for (point, value) in points().zip(values) {
                assert_eq!(evaluate(&index, point), value, "{index} at {point:?}");
                assert!((low..=high).contains(&value), "{index} leaves its range at {point:?}");
            }
        }
    }

    #[test]
    fn a_reshape_of_dense_data_is_no_division() {
        let position = Index::affine(0, &[12, 3, 1], &VARS.map(Index::from));
        for shape in [&[144][..], &[2, 72], &[9, 16], &[2, 3, 3, 8], &[1, 16, 1, 9]] {
            assert_eq!(Index::affine(0, &dense_strides(shape), &position.coordinates(shape)), position, "{shape:?}");
        }
    }
}
