//! The operators of the domain `com.microsoft`, which ONNX Runtime's optimizers and quantizers write.

use super::row::Operator;

pub(super) const FAMILIES: &[&[Operator]] = &[];
