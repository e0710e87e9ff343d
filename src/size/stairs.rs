//! The plain form of an extent that strided windows have made of one variable.
//!
//! Exporters spell "same" padding out, in ways that no rule of arithmetic undoes, and each layer would double the
//! expression. Trying its values shows that it is still only a quotient.

use super::index::{Atom, Index, gcd};

/// The most values that are tried.
const MAX_TRIED: i64 = 1 << 14;

impl Index {
    /// The same in the form `(variable + a) / d + b`, if it is longer than that and has one.
    pub(super) fn as_stairs(&self) -> Option<Self> {
        let variables = self.sizes();
        let [variable, _, ..] = &variables[..] else { return None };
        let (low, high) = variable.bounds();
        // Two periods show that the steps of a period continue evenly into the next.
        let last = self.period().map_or(high, |(period, _)| high.min(low + 2 * period));
        if last - low > MAX_TRIED || variables.iter().any(|other| other != variable) {
            return None;
        }
        let at = |index: &Self, value: i64| index.evaluate(&|_| unreachable!("a size is in no loop"), &|_| value);
        let mut steps = (low + 1..=last).filter(|&value| at(self, value) != at(self, value - 1));
        let (first, second) = (steps.next()?, steps.next()?);
        let stairs = (Self::from(variable.clone()) + -first).quotient(second - first) + at(self, first);
        (low..=last).all(|value| at(&stairs, value) == at(self, value)).then_some(stairs)
    }

    /// A short step of its variable that always changes it by the same amount, and that amount.
    fn period(&self) -> Option<(i64, i64)> {
        self.terms().iter().try_fold((1, 0), |(common, rise): (i64, i64), (atom, factor)| {
            let (own, own_rise) = match atom {
                Atom::Size(_) => (1, 1),
                Atom::Quotient(x, divisor) | Atom::Remainder(x, divisor) => {
                    let (period, rise) = x.period()?;
                    let shared = gcd(rise, *divisor);
                    let is_quotient = matches!(atom, Atom::Quotient(..));
                    (period.checked_mul(divisor / shared)?, if is_quotient { rise / shared } else { 0 })
                }
                _ => return None,
            };
            let period = (common / gcd(common, own)).checked_mul(own).filter(|&period| period <= MAX_TRIED)?;
            let added = own_rise.checked_mul(period / own)?.checked_mul(*factor)?;
            Some((period, rise.checked_mul(period / common)?.checked_add(added)?))
        })
    }
}
