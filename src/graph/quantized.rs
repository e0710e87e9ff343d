//! Builder methods between real numbers and the small integers or floats that stand for them.

use super::{Builder, Result, ScalarOp, Value, ensure};
use crate::tensor::{ElementType, NarrowFloat};

impl Builder {
    /// `round(x / scale) + zero_point`, saturated to the type of `zero_point`. The operands broadcast together.
    ///
    /// The division is done in the float type of `x` and `scale`. Ties round to even, and NaN gives 0. If
    /// `zero_point` is itself a float, the sum is rounded to its type instead.
    pub fn quantize(&self, x: Value, scale: Value, zero_point: Value) -> Result<Value> {
        ensure!(self.element(x).is_float(), "only floats can be quantized, not {}", self.ty(x));
        let to = self.quantized_element(zero_point)?;
        let mut steps = self.widen(self.cast(self.div(x, scale)?, self.element(x))?)?;
        if to.is_integer() {
            steps = self.unary(ScalarOp::Round, steps)?;
        }
        // An `f32` does not hold every `i32`.
        let exact = if to == ElementType::I32 { ElementType::F64 } else { self.element(steps) };
        self.cast_saturating(self.add(self.cast(steps, exact)?, self.cast(zero_point, exact)?)?, to)
    }

    /// `(x - zero_point) * scale`, in the float type of `scale`. The operands broadcast together.
    pub fn dequantize(&self, x: Value, scale: Value, zero_point: Value) -> Result<Value> {
        ensure!(self.element(scale).is_float(), "a scale must be a float, not {}", self.ty(scale));
        match self.dequantize_weights(x, scale, zero_point)? {
            Some(weights) => self.narrow(weights, self.element(scale)),
            None => self.dequantize_elements(x, scale, zero_point),
        }
    }

    /// The same from primitives.
    pub(super) fn dequantize_elements(&self, x: Value, scale: Value, zero_point: Value) -> Result<Value> {
        let factor = self.widen(scale)?;
        let steps = self.cast(self.centered(x, zero_point)?, self.element(factor))?;
        self.narrow(self.mul(steps, factor)?, self.element(scale))
    }

    /// `x - zero_point`, as `i32` for integers and widened for floats.
    pub(crate) fn centered(&self, x: Value, zero_point: Value) -> Result<Value> {
        let element = self.quantized_element(x)?;
        let ty = self.ty(x);
        let zero = self.ty(zero_point);
        ensure!(zero.element == element, "the zero point {zero} does not have the element type of {ty}");
        let wide = |x: Value| if element.is_float() { self.widen(x) } else { self.cast(x, ElementType::I32) };
        self.sub(wide(x)?, wide(zero_point)?)
    }

    /// Casts an `f32` or an `f64`. What is too large for a narrower float gives its greatest finite number.
    pub(crate) fn cast_saturating(&self, x: Value, to: ElementType) -> Result<Value> {
        match NarrowFloat::of(to).map(NarrowFloat::greatest) {
            Some(limit) => self.cast(self.clamp(x, -limit, limit)?, to),
            None => self.cast(x, to),
        }
    }

    fn quantized_element(&self, x: Value) -> Result<ElementType> {
        use ElementType::*;
        let element = self.element(x);
        ensure!(!matches!(element, Bool | U32 | I64 | U64 | F8E8M0), "{element} is not a type to quantize to");
        Ok(element)
    }
}
