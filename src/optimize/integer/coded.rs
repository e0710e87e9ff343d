//! Recognizes tensors that are small integers less a zero point, perhaps times a scale.

use crate::graph::{Builder, Op, Result, ScalarOp, Value};
use crate::tensor::ElementType::{F32, I32};

/// `(codes - zero) * scale`. All three have the tensor's shape, and the first two one type.
#[derive(Clone, Copy)]
pub(super) struct Coded {
    pub codes: Value,
    pub zero: Value,
    pub scale: Option<Value>,
}

impl Coded {
    /// What [`Builder::centered`] or [`Builder::dequantize`] made `value` from, looking through movements.
    pub fn find(b: &Builder, value: Value) -> Result<Option<Self>> {
        Self::within(b, value, 8)
    }

    /// The same for codes of at most so many bits.
    pub fn within(b: &Builder, value: Value, bits: u32) -> Result<Option<Self>> {
        let node = b.node(value);
        match (&node.op, &node.inputs[..], node.ty.element) {
            (op, &[source], _) if b.ends_few_movements(value) => {
                Self::within(b, source, bits)?.map(|coded| coded.map(|x| b.apply(op.clone(), &[x]))).transpose()
            }
            (Op::Dequantize(coding), [_, _, _], _) if coding.packed.is_none() => {
                b.expand(&node.op, &node.inputs)?.map_or(Ok(None), |spelled| Self::within(b, spelled, bits))
            }
            (Op::Map(ScalarOp::Mul), &[steps, scale], F32) => {
                let centered = b.as_map(steps, ScalarOp::Cast(F32)).filter(|&[centered]| b.element(centered) == I32);
                let coded = centered.map(|[centered]| Self::within(b, centered, bits)).transpose()?.flatten();
                Ok(coded.map(|coded| Self { scale: Some(scale), ..coded }))
            }
            (Op::Map(ScalarOp::Sub), &[codes, zero], I32) => {
                let pair = narrow(b, codes, bits)?.zip(narrow(b, zero, bits)?);
                let pair = pair.filter(|&(codes, zero)| b.element(codes) == b.element(zero));
                Ok(pair.map(|(codes, zero)| Self { codes, zero, scale: None }))
            }
            (_, _, I32) => {
                let bare = |codes: Value| Ok(Self { codes, zero: b.full(b.ty(codes), 0)?, scale: None });
                narrow(b, value, bits)?.map(bare).transpose()
            }
            _ => Ok(None),
        }
    }

    fn map(self, change: impl Fn(Value) -> Result<Value>) -> Result<Self> {
        Ok(Self { codes: change(self.codes)?, zero: change(self.zero)?, scale: self.scale.map(&change).transpose()? })
    }

    /// Whether the zero point and the scale change along none of the axes that pass `test`.
    pub fn is_uniform(&self, b: &Builder, test: impl Fn(usize) -> bool) -> bool {
        let repeats = |x: Value| (0..b.rank(x)).all(|axis| !test(axis) || b.repeating_axes(x).contains(&axis));
        repeats(self.zero) && self.scale.is_none_or(repeats)
    }

    /// `codes - zero`, as `i32`.
    pub fn steps(&self, b: &Builder) -> Result<Value> {
        b.centered(self.codes, self.zero)
    }
}

/// The integers of at most so many bits that `value` is a cast of.
pub(super) fn narrow(b: &Builder, value: Value, bits: u32) -> Result<Option<Value>> {
    let node = b.node(value);
    match (&node.op, &node.inputs[..]) {
        (op, &[source]) if b.ends_few_movements(value) => {
            narrow(b, source, bits)?.map(|x| b.apply(op.clone(), &[x])).transpose()
        }
        (Op::Map(ScalarOp::Cast(_)), &[x]) => {
            Ok(Some(x).filter(|&x| b.element(x).is_integer() && b.element(x).bits() <= bits))
        }
        _ => Ok(None),
    }
}
