//! Builder methods that convert, and the types that are only stored, such as `f16`.
//!
//! The graph never computes on a stored type: operands are widened, and results narrowed again. A float that was
//! narrowed only to keep its type stays *unrounded*: whatever reads, moves or carries it gets the `f32` behind it. So it
//! is rounded only by a cast to a narrow float, and where its bits are needed, as in an output.

use super::typing::is_computable;
use super::{Builder, Op, Result, ScalarOp, Value, ensure};
use crate::tensor::ElementType::{self, F32, I8};

fn is_stored_float(element: ElementType) -> bool {
    element.is_float() && !is_computable(element)
}

impl Builder {
    /// Converts each element, as [`ScalarOp::Cast`] says.
    pub fn cast(&self, x: Value, to: ElementType) -> Result<Value> {
        let x = self.unrounded(x).unwrap_or(x);
        let from = self.element(x);
        if from == to {
            Ok(x)
        } else if (is_stored_float(from) || is_stored_float(to)) && from != F32 && to != F32 {
            self.cast(self.cast(x, F32)?, to)
        } else {
            self.push(Op::Map(ScalarOp::Cast(to)), &[x])
        }
    }

    /// `x` in the type that operations compute on it: `f32` for a narrower float, `i8` for a narrower integer.
    pub fn widen(&self, x: Value) -> Result<Value> {
        match self.element(x) {
            element if is_computable(element) => Ok(x),
            element if element.is_float() => self.cast(x, F32),
            _ => self.cast(x, I8),
        }
    }

    /// The result `x` of an operator, in the type that the operator gives. Unlike a cast, this leaves a float unrounded.
    pub(crate) fn narrow(&self, x: Value, to: ElementType) -> Result<Value> {
        match self.element(x) {
            from if from == to => Ok(x),
            _ if is_stored_float(to) => Ok(self.push_unrounded(self.cast(x, F32)?, to)),
            _ => self.cast(x, to),
        }
    }

    /// Applies `op` to the widened operands. A product, or a result of their widened type, is narrowed again.
    pub(super) fn widened(&self, op: Op, operands: &[Value]) -> Result<Value> {
        let wide = operands.iter().map(|&operand| self.widen(operand)).collect::<Result<Vec<_>>>()?;
        let is_product = matches!(op, Op::Dot | Op::Conv { .. });
        let [first, last] = [0, wide.len() - 1].map(|position| self.ty(wide[position]));
        ensure!(!is_product || first.element == last.element, "cannot multiply {first} and {last}: their types differ");
        let result = self.push(op, &wide)?;
        if is_product || self.element(result) == first.element {
            self.narrow(result, self.element(operands[0]))
        } else {
            Ok(result)
        }
    }

    /// If `op`, which gives `element`, only moves elements and some of them are unrounded, it moves them as `f32`.
    pub(super) fn moved_unrounded(&self, op: &Op, inputs: &[Value], element: ElementType) -> Result<Option<Value>> {
        let moves = matches!(op, Op::View(_) | Op::Reshape(_) | Op::Concat { .. } | Op::Gather | Op::Scatter(None))
            || matches!(op, Op::Map(ScalarOp::Select) | Op::Check(_));
        // What joins narrow state is rounded, so that a cache need not be widened whole.
        let joins_state = matches!(op, Op::Concat { .. } | Op::Scatter(_))
            && self.is_state(inputs[0])
            && self.unrounded(inputs[0]).is_none();
        if !moves || joins_state || inputs.iter().all(|&input| self.unrounded(input).is_none()) {
            return Ok(None);
        }
        self.narrow(self.apply(op.clone(), &self.with_wide_floats(inputs)?)?, element).map(Some)
    }

    /// `values`, with each stored float widened.
    pub(super) fn with_wide_floats(&self, values: &[Value]) -> Result<Vec<Value>> {
        values.iter().map(|&x| if is_stored_float(self.element(x)) { self.widen(x) } else { Ok(x) }).collect()
    }

    /// `values`, with each narrowed to the type of its counterpart in `like`.
    pub(super) fn narrowed_like(&self, values: &[Value], like: &[Value]) -> Result<Vec<Value>> {
        values.iter().zip(like).map(|(&x, &other)| self.narrow(x, self.element(other))).collect()
    }
}
