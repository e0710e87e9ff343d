//! Index expressions: sums of bounded variables, and of their products, quotients, remainders and positive parts.
//!
//! An expression is simplified as it is built, using the variables' bounds. The dividend of every quotient and
//! remainder that remains is never negative, so unsigned instructions can evaluate it.

use std::fmt;
use std::ops::{Add, Mul, Sub};

use super::Variable;
use super::product::monomial;

/// A variable of a kernel, such as the counter of a loop, that takes the values `0..extent`.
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
    Size(Variable),
    /// The quotient of the first by the second, or by 1 if that is greater.
    Ratio(Box<[Index; 2]>),
    /// `max(x, 0)`, for an `x` whose first factor is positive.
    Positive(Index),
    /// Of two or more sorted atoms, none of which is a product.
    Product(Vec<Atom>),
}

/// `constant` plus each atom times its factor. The atoms are sorted and distinct, and no factor is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Index {
    constant: i64,
    terms: Vec<(Atom, i64)>,
}

impl Atom {
    pub(super) fn range(&self) -> (i64, i64) {
        match self {
            Self::Var(var) => (0, var.extent as i64 - 1),
            Self::Quotient(dividend, divisor) => {
                let (low, high) = dividend.range();
                (low / divisor, high / divisor)
            }
            Self::Remainder(_, divisor) => (0, divisor - 1),
            Self::Size(variable) => variable.bounds(),
            Self::Ratio(operands) => {
                let [(low, high), (least, most)] = [operands[0].range(), operands[1].range()];
                (low.max(0) / most.max(1), high.max(0) / least.max(1))
            }
            Self::Positive(x) => {
                let (low, high) = x.range();
                (low.max(0), high.max(0))
            }
            Self::Product(factors) => factors.iter().map(Self::range).fold((1, 1), |(low, high), (a, b)| {
                let corners = [(low, a), (low, b), (high, a), (high, b)].map(|(x, y)| i64::saturating_mul(x, y));
                (corners.into_iter().fold(i64::MAX, i64::min), corners.into_iter().fold(i64::MIN, i64::max))
            }),
        }
    }

    /// Whether it, or an atom inside it, passes `test`.
    fn any(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Var(_) | Self::Size(_) => false,
                Self::Quotient(x, _) | Self::Remainder(x, _) | Self::Positive(x) => x.any(test),
                Self::Ratio(operands) => operands.iter().any(|x| x.any(test)),
                Self::Product(factors) => factors.iter().any(|factor| factor.any(test)),
            }
    }

    pub fn mentions(&self, test: &impl Fn(Var) -> bool) -> bool {
        self.any(&mut |atom| matches!(atom, Self::Var(var) if test(*var)))
    }

    /// How many it is made of, itself included.
    pub(super) fn atoms(&self) -> usize {
        self.clone().into_index().atoms()
    }

    fn rebuilt(&self, var: &impl Fn(Var) -> Index, size: &impl Fn(&Variable) -> Index) -> Index {
        match self {
            Self::Var(own) => var(*own),
            Self::Quotient(dividend, divisor) => dividend.rebuilt(var, size).quotient(*divisor),
            Self::Remainder(dividend, divisor) => dividend.rebuilt(var, size).remainder(*divisor),
            Self::Size(variable) => size(variable),
            Self::Ratio(operands) => operands[0].rebuilt(var, size).ratio(&operands[1].rebuilt(var, size)),
            Self::Positive(x) => x.rebuilt(var, size).positive(),
            Self::Product(factors) => {
                factors.iter().fold(1.into(), |product: Index, factor| product.times(&factor.rebuilt(var, size)))
            }
        }
    }

    fn evaluate(&self, var: &impl Fn(Var) -> i64, size: &impl Fn(&Variable) -> i64) -> i64 {
        match self {
            Self::Var(own) => var(*own),
            Self::Quotient(dividend, divisor) => dividend.evaluate(var, size) / divisor,
            Self::Remainder(dividend, divisor) => dividend.evaluate(var, size) % divisor,
            Self::Size(variable) => size(variable),
            Self::Ratio(operands) => operands[0].evaluate(var, size) / operands[1].evaluate(var, size).max(1),
            Self::Positive(x) => x.evaluate(var, size).max(0),
            Self::Product(factors) => {
                factors.iter().map(|factor| factor.evaluate(var, size)).fold(1, i64::wrapping_mul)
            }
        }
    }

    pub(super) fn into_index(self) -> Index {
        Index { constant: 0, terms: vec![(self, 1)] }
    }
}

impl Index {
    pub fn constant(&self) -> i64 {
        self.constant
    }

    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The same, for a count.
    pub fn fixed(&self) -> Option<usize> {
        self.as_constant()?.try_into().ok()
    }

    /// The greatest value of a count.
    pub fn room(&self) -> usize {
        self.range().1.max(0) as usize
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
            let [a, b] = [a, b].map(|end| end.saturating_mul(*factor));
            (low.saturating_add(a.min(b)), high.saturating_add(a.max(b)))
        })
    }

    pub fn mentions(&self, test: &impl Fn(Var) -> bool) -> bool {
        self.terms.iter().any(|(atom, _)| atom.mentions(test))
    }

    fn any(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        self.terms.iter().any(|(atom, _)| atom.any(test))
    }

    /// What `pick` makes of each atom, the inner ones too.
    fn collect<T>(&self, pick: impl Fn(&Atom) -> Option<T>) -> Vec<T> {
        let mut found = Vec::new();
        self.any(&mut |atom| {
            found.extend(pick(atom));
            false
        });
        found
    }

    pub fn variables(&self) -> Vec<Var> {
        self.collect(|atom| if let Atom::Var(var) = atom { Some(*var) } else { None })
    }

    pub fn sizes(&self) -> Vec<Variable> {
        self.collect(|atom| if let Atom::Size(variable) = atom { Some(variable.clone()) } else { None })
    }

    /// The atoms, inner ones first, that only sizes decide.
    pub fn invariants(&self) -> Vec<Atom> {
        let mut atoms = self.collect(|atom| (!atom.mentions(&|_| true)).then(|| atom.clone()));
        atoms.reverse();
        atoms
    }

    /// How many it is made of.
    pub fn atoms(&self) -> usize {
        self.collect(|_| Some(())).len()
    }

    /// Its value, as compiled code computes it.
    pub fn evaluate(&self, var: &impl Fn(Var) -> i64, size: &impl Fn(&Variable) -> i64) -> i64 {
        let term = |(atom, factor): &(Atom, i64)| atom.evaluate(var, size).wrapping_mul(*factor);
        self.terms.iter().map(term).fold(self.constant, i64::wrapping_add)
    }

    /// How much the value grows with `var`, if it grows evenly.
    pub fn stride(&self, var: Var) -> Option<i64> {
        let mut involved = self.terms.iter().filter(|(atom, _)| atom.mentions(&|other| other.id == var.id));
        involved.try_fold(0, |_, (atom, factor)| matches!(atom, Atom::Var(_)).then_some(*factor))
    }

    /// Like [`stride`](Self::stride), for a growth that the run may decide.
    pub fn step(&self, var: Var) -> Option<Self> {
        let is_involved = |atom: &Atom| atom.mentions(&|other| other.id == var.id);
        let mut involved = self.terms.iter().filter(|(atom, _)| is_involved(atom));
        involved.try_fold(Self::default(), |sum, (atom, factor)| match atom {
            Atom::Var(_) => Some(sum + *factor),
            Atom::Product(factors) => {
                let (own, others): (Vec<Atom>, _) = factors.iter().cloned().partition(is_involved);
                matches!(own[..], [Atom::Var(_)]).then(|| sum + monomial(others, *factor))
            }
            _ => None,
        })
    }

    /// The terms that pass `keep`, without the constant.
    pub fn filter(&self, keep: impl Fn(&Atom, i64) -> bool) -> Self {
        Self { constant: 0, terms: self.terms.iter().filter(|(atom, factor)| keep(atom, *factor)).cloned().collect() }
    }

    /// The expression with each variable replaced.
    pub fn substitute(&self, value: &impl Fn(Var) -> Index) -> Self {
        self.rebuilt(value, &|variable| variable.clone().into())
    }

    /// The expression with each size replaced.
    pub(super) fn with_sizes(&self, value: &impl Fn(&Variable) -> Index) -> Self {
        self.rebuilt(&Self::from, value)
    }

    fn rebuilt(&self, var: &impl Fn(Var) -> Index, size: &impl Fn(&Variable) -> Index) -> Self {
        let add = |sum: Self, (atom, factor): &(Atom, i64)| sum + &atom.rebuilt(var, size) * *factor;
        self.terms.iter().fold(self.constant.into(), add).tidied()
    }

    /// `max(self, 0)`
    pub fn positive(&self) -> Self {
        match self.range() {
            (0.., _) => self.clone(),
            (_, ..=0) => Self::default(),
            _ if self.terms[0].1 < 0 => Atom::Positive(self * -1).into_index() + self.clone(),
            _ => Atom::Positive(self.clone()).into_index(),
        }
    }

    /// 1 where it is above 0, and else 0.
    pub fn indicator(&self) -> Self {
        match self.range() {
            (1.., _) => 1.into(),
            (_, ..=0) => Self::default(),
            (0, 1) => self.clone(),
            // As one atom, whose range shows that it is at most 1.
            (_, most) => self.positive().div_ceil(most as usize),
        }
    }

    pub fn lesser(&self, other: &Self) -> Self {
        self.clone() - (self.clone() - other.clone()).positive()
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn div_ceil(&self, divisor: usize) -> Self {
        (self.clone() + (divisor as i64 - 1)).quotient(divisor as i64)
    }

    /// The quotient by a positive divisor, rounded down.
    pub fn quotient(&self, divisor: i64) -> Self {
        let (whole, rest) = self.divide(divisor);
        if let Some(quotient) = rest.even_quotient(divisor) {
            return whole + quotient;
        }
        if let Some((unit, units, _)) = rest.in_units(divisor) {
            return whole + units.quotient(divisor / unit);
        }
        match rest.terms.iter().find(|(atom, factor)| matches!(atom, Atom::Quotient(..)) && *factor == 1) {
            // (x / a + y) / b = (x + a * y) / (a * b)
            Some((atom @ Atom::Quotient(dividend, inner), _)) if inner.checked_mul(divisor).is_some() => {
                let others = rest.filter(|other, _| other != atom) + rest.constant;
                whole + (&others * *inner + dividend.clone()).quotient(inner * divisor)
            }
            _ => whole + Atom::Quotient(rest, divisor).into_index(),
        }
    }

    /// The remainder by a positive divisor, which is never negative.
    pub fn remainder(&self, divisor: i64) -> Self {
        let (_, rest) = self.divide(divisor);
        if let Some(quotient) = rest.even_quotient(divisor) {
            return rest + -quotient * divisor;
        }
        match rest.in_units(divisor) {
            Some((unit, units, within)) => &units.remainder(divisor / unit) * unit + within,
            None => Atom::Remainder(rest, divisor).into_index(),
        }
    }

    /// The quotient of an expression that is not negative, if it is the same everywhere.
    fn even_quotient(&self, divisor: i64) -> Option<i64> {
        let (low, high) = self.range();
        (low / divisor == high / divisor).then_some(low / divisor)
    }

    /// `(whole, rest)` with `self = whole * divisor + rest`. The least value of `rest` is in `0..divisor`, unless its
    /// constant can be instead, as in `(height + 1) / 2`.
    fn divide(&self, divisor: i64) -> (Self, Self) {
        let mut whole = self.filter(|_, factor| factor % divisor == 0);
        whole.terms.iter_mut().for_each(|(_, factor)| *factor /= divisor);
        let rest = self.filter(|_, factor| factor % divisor != 0) + self.constant;
        let is_of_sizes = !rest.mentions(&|_| true);
        let carry = rest.range().0.min(if is_of_sizes { rest.constant } else { i64::MAX }).div_euclid(divisor);
        (whole + carry, rest + carry.saturating_mul(-divisor))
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
    pub(super) fn tidied(self) -> Self {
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
        self.collect(|atom| matches!(atom, Atom::Quotient(..) | Atom::Remainder(..) | Atom::Ratio(_)).then_some(()))
            .len()
    }

    /// A block size such that writing `var` as a block and a position in it removes a division.
    /// It must pass `fits`.
    pub fn block_size(&self, var: Var, fits: &impl Fn(usize) -> bool) -> Option<usize> {
        self.terms.iter().find_map(|(atom, _)| match atom {
            Atom::Quotient(dividend, divisor) | Atom::Remainder(dividend, divisor) => match dividend.stride(var) {
                Some(stride) => Some((divisor / gcd(stride, *divisor)) as usize)
                    .filter(|&size| 1 < size && size < var.extent && fits(size)),
                None => dividend.block_size(var, fits),
            },
            _ => None,
        })
    }
}

pub(super) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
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

impl From<Variable> for Index {
    fn from(variable: Variable) -> Self {
        match variable.bounds() {
            (low, high) if low == high => low.into(),
            _ => Atom::Size(variable).into_index(),
        }
    }
}

impl Add for Index {
    type Output = Index;

    fn add(mut self, other: Index) -> Index {
        self.constant = self.constant.saturating_add(other.constant);
        for (atom, factor) in other.terms {
            match self.terms.binary_search_by(|(known, _)| known.cmp(&atom)) {
                Ok(at) if self.terms[at].1.saturating_add(factor) == 0 => drop(self.terms.remove(at)),
                Ok(at) => self.terms[at].1 = self.terms[at].1.saturating_add(factor),
                Err(at) => self.terms.insert(at, (atom, factor)),
            }
        }
        self
    }
}

impl Add<i64> for Index {
    type Output = Index;

    fn add(mut self, constant: i64) -> Index {
        self.constant = self.constant.saturating_add(constant);
        self
    }
}

impl Sub for Index {
    type Output = Index;

    fn sub(self, other: Index) -> Index {
        self + &other * -1
    }
}

impl Mul<i64> for &Index {
    type Output = Index;

    fn mul(self, by: i64) -> Index {
        let terms =
            self.terms.iter().filter(|_| by != 0).map(|(atom, factor)| (atom.clone(), factor.saturating_mul(by)));
        Index { constant: self.constant.saturating_mul(by), terms: terms.collect() }
    }
}

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "i{}", self.id)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Var(var) => var.fmt(f),
            Self::Quotient(dividend, divisor) => write!(f, "({dividend})/{divisor}"),
            Self::Remainder(dividend, divisor) => write!(f, "({dividend})%{divisor}"),
            Self::Size(variable) => variable.fmt(f),
            Self::Ratio(operands) => write!(f, "({})/({})", operands[0], operands[1]),
            Self::Positive(x) => write!(f, "max({x}, 0)"),
            Self::Product(factors) => factors.iter().enumerate().try_for_each(|(position, factor)| {
                let times = if position > 0 { "*" } else { "" };
                match factor {
                    Self::Var(_) | Self::Size(_) | Self::Positive(_) => write!(f, "{times}{factor}"),
                    _ => write!(f, "{times}({factor})"),
                }
            }),
        }
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (atom, factor)) in self.terms.iter().enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][position.min(1)][usize::from(*factor < 0)])?;
            atom.fmt(f)?;
            if factor.unsigned_abs() != 1 {
                write!(f, "*{}", factor.unsigned_abs())?;
            }
        }
        match self.constant {
            constant if self.terms.is_empty() => write!(f, "{constant}"),
            0 => Ok(()),
            constant => write!(f, " {} {}", if constant < 0 { '-' } else { '+' }, constant.unsigned_abs()),
        }
    }
}
