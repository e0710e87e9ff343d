//! Recipes that work on each element alone.

use castnet::ElementType::*;
use castnet::graph::ScalarOp;

use super::{Generator, Item, Made, TYPES};

impl Generator<'_> {
    pub fn arithmetic(&self, x: Item) -> Made {
        use ScalarOp::*;
        let y = self.partner(x)?;
        let op = match self.b.element(x.value) {
            Bool => self.pick(&[And, Or, Xor, Min, Max]),
            element if element.is_float() => self.pick(&[Add, Add, Sub, Mul, Mul, Min, Max]),
            _ => self.pick(&[Add, Sub, Mul, Div, Rem, Min, Max, Pow, And, Or, Xor, Shl, Shr]),
        };
        let mut operands = [self.beside(y, x)?.into(), self.beside(x, y)?.into()];
        operands.rotate_left(self.below(2));
        Ok(Item { value: self.b.map(op, &operands)?, is_exact: x.is_exact && y.is_exact })
    }

    pub fn function(&self, x: Item) -> Made {
        use ScalarOp::*;
        let b = self.b;
        let op = self.pick(&[
            Neg, Abs, Not, Sqrt, Exp, Expm1, Log, Log1p, Tanh, Sigmoid, Sigmoid, Erf, Sin, Cos, Atan, Div, Pow,
        ]);
        let real = self.real(x)?;
        let positive = b.add(b.unary(Abs, self.real(x)?)?, 1.0)?;
        let value = match op {
            Neg | Abs | Not => return Ok(Item { value: b.unary(op, x.value)?, ..x }),
            Sqrt | Log | Log1p => b.unary(op, positive)?,
            Exp | Expm1 => b.unary(op, b.min(real, 1.0)?)?,
            // A large angle that is not exact has lost its low digits.
            Sin | Cos => b.unary(op, b.clamp(real, -8.0, 8.0)?)?,
            Div => b.div(real, positive)?,
            Pow => b.pow(positive, self.pick(&[-1.0, 0.3, 2.0]))?,
            _ => b.unary(op, real)?,
        };
        Ok(Item { value, is_exact: false })
    }

    pub fn jump(&self, x: Item) -> Made {
        use ScalarOp::*;
        let b = self.b;
        let x = self.exact(x);
        let y = self.partner(x)?;
        let op = self.pick(&[Floor, Ceil, Round, Equal, Less, LessEqual, Select, Select, Rem]);
        let y = if y.is_exact { y } else { x };
        let value = match op {
            Floor | Ceil | Round => b.unary(op, x.value)?,
            Select => b.select(b.less(x.value, y.value)?, y.value, b.max(x.value, 1)?)?,
            Rem => b.map(op, &[x.value.into(), b.max(y.value, 1)?.into()])?,
            _ => b.map(op, &[x.value.into(), y.value.into()])?,
        };
        Ok(Item { value, is_exact: true })
    }

    pub fn cast(&self, x: Item) -> Made {
        let x = self.exact(x);
        Ok(Item { value: self.b.cast(x.value, self.pick(TYPES))?, ..x })
    }

    /// Only integers give up their bits: the sign of a zero and the payload of a NaN are not promised.
    pub fn bitcast(&self, x: Item) -> Made {
        let b = self.b;
        let x = self.exact(x);
        let x =
            if b.element(x.value).is_integer() { x.value } else { b.cast(x.value, self.pick(&[U8, I16, I32, U64]))? };
        let alike =
            TYPES.iter().copied().filter(|to| to.bits() == b.element(x).bits() && (self.is_wild || !to.is_float()));
        Ok(Item { value: b.unary(ScalarOp::Bitcast(self.pick(&alike.collect::<Vec<_>>())), x)?, is_exact: true })
    }

    /// A requantization in fixed point, as TFLite does it.
    pub fn fixed(&self, x: Item) -> Made {
        let b = self.b;
        let sums = self.b.cast(self.exact(x).value, I32)?;
        let factor = self.exact(self.partner(Item { value: sums, is_exact: true })?).value;
        let scaled = b.map(ScalarOp::MulFixed, &[sums.into(), b.mul(factor, 0x0765_4321)?.into()])?;
        let shifted = b.map(ScalarOp::Shr, &[scaled.into(), self.pick(&[0, 1, 7, 31]).into()])?;
        Ok(Item { value: b.cast(b.clamp(shifted, -128, 127)?, I8)?, is_exact: true })
    }
}
