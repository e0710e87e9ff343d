//! What nearly every family uses.

pub(super) use super::row::Operator;
pub(super) use crate::graph::{Builder, ReduceOp, Result, ScalarOp, Value, ValueType, bail, ensure};
pub(super) use crate::import::onnx::node::Node;
pub(super) use crate::import::onnx::numbers::{axes, axis, sizes};
pub(super) use crate::size::{Shape, Size};
pub(super) use crate::tensor::{ElementType, Tensor, TensorType};

/// Computes on `x` in its [widened](Builder::widen) type, and gives a result of its own type.
pub(super) fn widened(b: &Builder, x: Value, compute: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    b.narrow(compute(b.widen(x)?)?, b.element(x))
}
