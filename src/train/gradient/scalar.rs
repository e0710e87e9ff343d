//! The derivatives of scalar operations. Where they can, they use the result, which is stored anyway.

use super::Backward;
use crate::graph::ScalarOp::{self, *};
use crate::graph::{Result, Value};

impl Backward<'_> {
    pub(super) fn map(&self, op: ScalarOp, operand: usize) -> Result<Option<Value>> {
        let &Self { b, inputs, result, cotangent: g } = self;
        let x = inputs[0];
        let y = inputs[inputs.len() - 1];
        let other = inputs[usize::from(operand == 0) % inputs.len()];
        let times = |factor: Result<Value>| b.mul(g, factor?);
        let term = match (op, operand) {
            (Add, _) | (Sub | Rem, 0) => g,
            (Neg | Sub, _) => b.unary(Neg, g)?,
            (Abs, _) => b.select(b.less(0, x)?, g, b.select(b.less(x, 0)?, b.unary(Neg, g)?, 0)?)?,
            (Sqrt, _) => b.div(g, b.add(result, result)?)?,
            (Exp, _) => b.mul(g, result)?,
            (Expm1, _) => times(b.unary(Exp, x))?,
            (Log, _) => b.div(g, x)?,
            (Log1p, _) => b.div(g, b.add(x, 1)?)?,
            (Tanh, _) => times(b.sub(1, b.mul(result, result)?))?,
            (Sigmoid, _) => times(b.mul(result, b.sub(1, result)?))?,
            (Erf, _) => times(b.mul(b.unary(Exp, b.unary(Neg, b.mul(x, x)?)?)?, std::f64::consts::FRAC_2_SQRT_PI))?,
            (Sin, _) => times(b.unary(Cos, x))?,
            (Cos, _) => times(b.unary(Neg, b.unary(Sin, x)?))?,
            (Atan, _) => b.div(g, b.add(b.mul(x, x)?, 1)?)?,
            (Mul, _) => b.mul(g, other)?,
            (Div, 0) => b.div(g, y)?,
            (Div, _) => times(b.unary(Neg, b.div(result, y)?))?,
            (Rem, _) => times(b.unary(Round, b.div(b.sub(result, x)?, y)?))?,
            (Pow, 0) => times(b.select(b.equal(y, 0)?, 0, b.mul(y, b.pow(x, b.sub(y, 1)?)?)?))?,
            (Pow, _) => times(b.select(b.equal(x, 0)?, 0, b.mul(result, b.unary(Log, x)?)?))?,
            (Min | Max, _) => {
                let wins = if op == Max { b.less(other, result)? } else { b.less(result, other)? };
                // A tie with a constant gives nothing, as ReLU does at 0. Any other tie is shared.
                let tied =
                    if b.is_constant(other) { b.full(b.ty(g), 0) } else { b.select(b.equal(x, y)?, b.mul(g, 0.5)?, 0) };
                b.select(wins, g, tied?)?
            }
            (Select, 1) => b.select(x, g, 0)?,
            (Select, _) => b.select(x, 0, g)?,
            (Cast(_), _) => b.cast(g, b.element(b.widen(x)?))?,
            (Floor | Ceil | Round | Bitcast(_), _) => return Ok(None),
            (MulFixed | Not | And | Or | Xor | Shl | Shr | Equal | Less | LessEqual, _) => {
                unreachable!("{op:?} gives no floats")
            }
        };
        // The side that a `Select` leaves out may be at a pole or overflow, and its cotangent of 0 must not become NaN.
        let is_unbounded = matches!(op, Sqrt | Exp | Expm1 | Log | Log1p | Pow) || (op == Div && !b.is_constant(y));
        Ok(Some(if is_unbounded { b.select(b.equal(g, 0)?, 0, term)? } else { term }))
    }
}
