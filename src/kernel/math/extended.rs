//! Arithmetic on pairs of floats, for the few steps that need more precision than one has.

use super::{Builder, Reg, Type, by_type};

/// The unevaluated sum of a float and a much smaller one.
#[derive(Clone, Copy)]
pub(super) struct Extended {
    pub high: Reg,
    pub low: Reg,
}

impl Extended {
    pub fn constant(b: &Builder, ty: Type, [high, low]: [f64; 2]) -> Self {
        let rounded = if ty == Type::F32 { f64::from(high as f32) } else { high };
        Self { high: b.value(ty, rounded), low: b.value(ty, high - rounded + low) }
    }

    /// `x + y`, exactly (Knuth's two-sum).
    pub fn sum(b: &Builder, x: Reg, y: Reg) -> Self {
        let high = b.add(x, y);
        let from_y = b.sub(high, x);
        Self { high, low: b.add(b.sub(x, b.sub(high, from_y)), b.sub(y, from_y)) }
    }

    /// `x * factor + y`, exactly, if the product needs no rounding and `y` is a multiple of its last place (Dekker's
    /// fast two-sum).
    pub fn product_plus(b: &Builder, x: Reg, factor: f64, y: Reg) -> Self {
        let high = b.mul_add(x, factor, y);
        Self { high, low: b.mul_add(x, factor, b.sub(y, high)) }
    }

    /// `x * y`, to nearly twice the precision of their type.
    pub fn product(b: &Builder, x: Reg, y: Reg) -> Self {
        let high = b.mul(x, y);
        let negated = b.xor(high, -0.0);
        if b.machine.has_fma {
            return Self { high, low: b.mul_add(x, y, negated) };
        }
        // Dekker's product, from halves whose products need no rounding.
        let [(x1, x2), (y1, y2)] = [x, y].map(|factor| {
            let upper = b.and(factor, b.bits(x.ty, by_type(x, (u32::MAX << 12).into(), u64::MAX << 27)));
            (upper, b.sub(factor, upper))
        });
        let terms = [(x1, y1), (x1, y2), (x2, y1), (x2, y2)];
        Self { high, low: terms.into_iter().fold(negated, |sum, (x, y)| b.mul_add(x, y, sum)) }
    }

    pub fn plus(self, b: &Builder, x: Reg) -> Self {
        Self::sum(b, self.high, x).plus_small(b, self.low)
    }

    /// Adds a number whose rounding error does not matter.
    pub fn plus_small(self, b: &Builder, x: Reg) -> Self {
        Self { high: self.high, low: b.add(self.low, x) }
    }

    pub fn times(self, b: &Builder, other: Self) -> Self {
        let Self { high, low } = Self::product(b, self.high, other.high);
        Self { high, low: b.mul_add(self.high, other.low, b.mul_add(self.low, other.high, low)) }
    }
}
