//! Bounds on an expression of sizes. There is no solver: a few rules see that an atom and its own operand cancel, which
//! adding up the ranges of the terms does not.

use super::Variable;
use super::index::{Atom, Index};

/// The most rules that are tried for one bound.
const EFFORT: usize = 48;

impl Index {
    /// Like [`range`](Self::range), but tighter and slower.
    pub(super) fn bounds(&self) -> (i64, i64) {
        if self.atoms() < 2 || self.rises() {
            return self.range();
        }
        (self.least(&mut EFFORT.clone()), (self * -1).least(&mut EFFORT.clone()).saturating_neg())
    }

    /// Whether it never falls as a variable grows. Then all its terms are at their ends together.
    fn rises(&self) -> bool {
        fn rises(atom: &Atom) -> bool {
            match atom {
                Atom::Var(_) | Atom::Size(_) => true,
                Atom::Quotient(x, _) | Atom::Positive(x) => x.rises(),
                Atom::Product(factors) => factors.iter().all(|factor| factor.range().0 >= 0 && rises(factor)),
                Atom::Remainder(..) | Atom::Ratio(_) => false,
            }
        }
        self.terms().iter().all(|(atom, factor)| *factor > 0 && rises(atom))
    }

    /// The greatest magnitude of it, or of an index that is divided in it, where each size is at an end of its range.
    ///
    /// Sizes are put in first. Otherwise `i / n * n` would count with the least `n` and with the greatest.
    pub fn reach(&self) -> u64 {
        /// Past this many sizes, the looser bound has to do.
        const MAX_SIZES: usize = 8;
        let loose = self.loose_reach();
        if i32::try_from(loose).is_ok() {
            return loose;
        }
        let mut sizes = self.sizes();
        sizes.sort();
        sizes.dedup();
        let at = |corner: usize| {
            let end =
                |size: &Variable| <[i64; 2]>::from(size.bounds())[corner >> sizes.partition_point(|s| s < size) & 1];
            self.with_sizes(&|size| end(size).into()).loose_reach()
        };
        if sizes.len() > MAX_SIZES { loose } else { (0..1 << sizes.len()).map(at).fold(0, u64::max) }
    }

    fn loose_reach(&self) -> u64 {
        fn inner(atom: &Atom) -> u64 {
            match atom {
                Atom::Var(var) => var.extent as u64,
                Atom::Size(variable) => variable.bounds().0.unsigned_abs().max(variable.bounds().1.unsigned_abs()),
                Atom::Quotient(x, _) | Atom::Remainder(x, _) | Atom::Positive(x) => x.loose_reach(),
                Atom::Ratio(operands) => operands[0].loose_reach().max(operands[1].loose_reach()),
                Atom::Product(factors) => factors.iter().map(inner).fold(0, u64::max),
            }
        }
        let (low, high) = self.range();
        self.terms().iter().map(|(atom, _)| inner(atom)).fold(low.unsigned_abs().max(high.unsigned_abs()), u64::max)
    }

    fn least(&self, effort: &mut usize) -> i64 {
        /// Beyond this, the rules' own arithmetic could saturate.
        const LARGEST: u64 = 1 << 44;
        let (low, high) = self.range();
        if self.atoms() < 2 || *effort == 0 || low.unsigned_abs().max(high.unsigned_abs()) > LARGEST {
            return low;
        }
        *effort -= 1;
        let has_rule = |atom: &Atom| matches!(atom, Atom::Quotient(..) | Atom::Remainder(..) | Atom::Positive(_));
        let outermost = self.terms().iter().filter(|(atom, _)| has_rule(atom)).max_by_key(|(atom, _)| atom.atoms());
        let Some((atom, factor)) = outermost else { return low.max(self.least_of_products()) };
        let rest = self.filter(|other, _| other != atom) + self.constant();
        low.max(match atom {
            Atom::Positive(x) if let Some(least) = self.least_by_cases(x, effort) => least,
            Atom::Positive(x) => {
                let [without, with] = [rest.least(effort), (rest + x * *factor).least(effort)];
                if *factor > 0 { without.max(with) } else { without.min(with) }
            }
            // `x / d` lies from `(x - d + 1) / d` to the exact fraction.
            &Atom::Quotient(ref x, divisor) if divisor < 1 << 16 => {
                let multiple = x * *factor + &rest * divisor + -factor.max(&0).saturating_mul(divisor - 1);
                multiple.least(effort).saturating_add(divisor - 1).div_euclid(divisor)
            }
            Atom::Remainder(x, divisor) => {
                (rest + &(&x.quotient(*divisor) * -divisor + x.clone()) * *factor).least(effort)
            }
            _ => low,
        })
    }

    /// If `x` follows one variable evenly: the lesser of the bounds on either side of where it changes its sign.
    fn least_by_cases(&self, x: &Index, effort: &mut usize) -> Option<i64> {
        let [(Atom::Size(variable), factor @ 1..)] = x.terms() else { return None };
        let (low, high) = variable.bounds();
        let last = Some((-x.constant()).div_euclid(*factor)).filter(|last| (low..high).contains(last))?;
        let within = |bounds| {
            self.with_sizes(&|other| if other == variable { other.within(bounds) } else { other.clone() }.into())
        };
        Some(within((low, last)).least(effort).min(within((last + 1, high)).least(effort)))
    }

    /// With each variable counted from its least value, `m * n - n` has no negative term left.
    fn least_of_products(&self) -> i64 {
        if !self.terms().iter().any(|(atom, _)| matches!(atom, Atom::Product(_))) {
            return i64::MIN;
        }
        let counted = self.with_sizes(&|variable| {
            let (low, high) = variable.bounds();
            Index::from(variable.within((0, high - low))) + low
        });
        counted.range().0
    }
}
