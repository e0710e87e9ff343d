//! Sizes that a run decides, and the expressions that sizes and indices are both made of.

mod bounds;
mod index;
mod product;
mod shape;
mod stairs;
#[cfg(test)]
mod tests;
mod variable;

use std::fmt;
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

pub(crate) use index::{Atom, Index, Var};
pub use shape::Shape;
pub(crate) use shape::{reshaped_steps, strides};
pub use variable::Variable;

/// An extent, an offset or a count. It is *fixed*, or else *open*: an expression of [`Variable`]s.
///
/// Two sizes compare equal if they are known to be equal in every run. So `size == 1` is false for one that only may be
/// 1, and sizes have no order. Arithmetic saturates.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Size(Form);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Form {
    Fixed(i64),
    /// With its least and its greatest value, which differ.
    Open(Arc<(Index, (i64, i64))>),
}

impl Size {
    /// `index` has no loop's variable.
    fn new(index: Index) -> Self {
        match index.bounds() {
            (low, high) if low == high => low.into(),
            bounds => Self(Form::Open(Arc::new((index, bounds)))),
        }
    }

    /// The size that `index` is, if it has no loop's variable.
    pub(crate) fn of(index: Index) -> Option<Self> {
        (!index.mentions(&|_| true)).then(|| Self::new(index))
    }

    pub(crate) fn index(&self) -> Index {
        match &self.0 {
            Form::Fixed(number) => (*number).into(),
            Form::Open(open) => open.0.clone(),
        }
    }

    /// Whether only a run knows it.
    pub fn is_open(&self) -> bool {
        matches!(self.0, Form::Open(_))
    }

    /// The number that it is in every run.
    pub fn number(&self) -> Option<i64> {
        if let Form::Fixed(number) = self.0 { Some(number) } else { None }
    }

    /// The same, if that is not negative.
    pub fn fixed(&self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    /// No run makes it less than this.
    pub fn least(&self) -> i64 {
        self.bounds().0
    }

    /// No run makes it greater than this.
    pub fn most(&self) -> i64 {
        self.bounds().1
    }

    /// The entries that an axis of this extent needs room for.
    pub fn room(&self) -> usize {
        self.most().max(0) as usize
    }

    fn bounds(&self) -> (i64, i64) {
        match &self.0 {
            Form::Fixed(number) => (*number, *number),
            Form::Open(open) => open.1,
        }
    }

    /// Whether it is known to be no greater than `other` in any run.
    pub fn is_at_most(&self, other: impl Into<Self>) -> bool {
        (self - other).most() <= 0
    }

    /// `max(self, 0)`
    pub fn positive(&self) -> Self {
        match self.bounds() {
            (0.., _) => self.clone(),
            (_, ..=0) => Self::default(),
            _ => Self::new(self.index().positive()),
        }
    }

    /// The lesser of the two.
    pub fn min(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if self.most() <= other.least() || other.most() <= self.least() {
            return if self.most() <= other.least() { self.clone() } else { other };
        }
        self - (self - other).positive()
    }

    /// The greater of the two.
    pub fn max(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if self.most() <= other.least() || other.most() <= self.least() {
            return if self.most() <= other.least() { other } else { self.clone() };
        }
        (self - &other).positive() + other
    }

    /// `min(max(self, low), high)`
    pub fn clamp(&self, low: impl Into<Self>, high: impl Into<Self>) -> Self {
        self.max(low).min(high)
    }

    /// 1 where it is greater than 0, and else 0.
    pub fn indicator(&self) -> Self {
        self.clamp(0, 1)
    }

    /// `then` where this is greater than 0, and else `otherwise`.
    pub fn select(&self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let (then, otherwise) = (then.into(), otherwise.into());
        match self.bounds() {
            (1.., _) => then,
            (_, ..=0) => otherwise,
            _ => (self.indicator() * (&then - &otherwise) + &otherwise)
                .clamp(then.least().min(otherwise.least()), then.most().max(otherwise.most())),
        }
    }

    /// The quotient, rounded down. Where the divisor is below 1 it is some number, and so it is where an open divisor
    /// meets a negative dividend.
    pub fn quotient(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.number(), divisor.number()) {
            (Some(x), Some(divisor)) => x.div_euclid(divisor.max(1)).into(),
            (_, Some(divisor)) => {
                let quotient = self.index().quotient(divisor.max(1));
                Self::new(quotient.as_stairs().unwrap_or(quotient))
            }
            _ => {
                self.exactly_over(&divisor).unwrap_or_else(|| Self::new(self.positive().index().over(&divisor.index())))
            }
        }
    }

    /// The [quotient](Self::quotient), rounded up.
    pub fn div_ceil(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match self.exactly_over(&divisor) {
            Some(quotient) => quotient,
            // With the divisor only once, the bounds stay tight.
            None if divisor.is_open() => (self - 1).positive().quotient(divisor) + self.indicator(),
            None => (self + &divisor - 1).quotient(divisor),
        }
    }

    /// What the [quotient](Self::quotient) leaves.
    pub fn remainder(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self - self.quotient(&divisor) * divisor
    }

    /// The quotient, if it is known to leave nothing.
    pub fn exactly_over(&self, divisor: impl Into<Self>) -> Option<Self> {
        self.index().exactly_over(&divisor.into().index()).map(Self::new)
    }

    /// The variable that this is.
    pub fn as_variable(&self) -> Option<&Variable> {
        let Form::Open(open) = &self.0 else { return None };
        match open.0.terms() {
            [(Atom::Size(variable), 1)] if open.0.constant() == 0 => Some(variable),
            _ => None,
        }
    }

    /// The variables that it follows from, some perhaps several times.
    pub(crate) fn variables(&self) -> Vec<Variable> {
        if let Form::Open(open) = &self.0 { open.0.sizes() } else { Vec::new() }
    }

    /// Whether the caller's sizes alone decide it.
    pub(crate) fn is_given(&self) -> bool {
        self.variables().iter().all(Variable::is_given)
    }

    /// Its value in a run where the variables have these.
    pub(crate) fn at(&self, value: &impl Fn(&Variable) -> i64) -> i64 {
        match &self.0 {
            Form::Fixed(number) => *number,
            Form::Open(open) => open.0.evaluate(&|_| unreachable!("a size is in no loop"), value),
        }
    }

    fn combined(&self, other: Self, fixed: fn(i64, i64) -> i64, open: fn(Index, Index) -> Index) -> Self {
        match (self.number(), other.number()) {
            (Some(x), Some(y)) => fixed(x, y).into(),
            _ => Self::new(open(self.index(), other.index())),
        }
    }
}

impl Default for Size {
    fn default() -> Self {
        Self(Form::Fixed(0))
    }
}

impl From<i64> for Size {
    fn from(number: i64) -> Self {
        Self(Form::Fixed(number))
    }
}

impl From<i32> for Size {
    fn from(number: i32) -> Self {
        i64::from(number).into()
    }
}

impl From<usize> for Size {
    fn from(number: usize) -> Self {
        i64::try_from(number).unwrap_or(i64::MAX).into()
    }
}

impl From<&usize> for Size {
    fn from(number: &usize) -> Self {
        (*number).into()
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}

impl From<&Variable> for Size {
    fn from(variable: &Variable) -> Self {
        Self::new(variable.clone().into())
    }
}

impl PartialEq<usize> for Size {
    fn eq(&self, other: &usize) -> bool {
        self.fixed() == Some(*other)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $fixed:expr, $open:expr;)*) => {$(
        impl<T: Into<Size>> $name<T> for &Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                self.combined(other.into(), $fixed, $open)
            }
        }

        impl<T: Into<Size>> $name<T> for Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                (&self).$method(other)
            }
        }
    )*};
}

operators! {
    Add add i64::saturating_add, |x, y| x + y;
    Sub sub i64::saturating_sub, |x, y| x - y;
    Mul mul i64::saturating_mul, |x, y| x.times(&y);
}

impl Neg for &Size {
    type Output = Size;

    fn neg(self) -> Size {
        self * -1
    }
}

impl Neg for Size {
    type Output = Size;

    fn neg(self) -> Size {
        self * -1
    }
}

impl<T: Into<Size>> Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| sum + size)
    }
}

impl<T: Into<Size>> Product<T> for Size {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(1.into(), |product, size| product * size)
    }
}

impl Mul<&Size> for &Index {
    type Output = Index;

    fn mul(self, by: &Size) -> Index {
        match &by.0 {
            Form::Fixed(factor) => self * *factor,
            Form::Open(open) => self.times(&open.0),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.index().fmt(f)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
