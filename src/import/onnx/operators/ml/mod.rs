//! The operators of the domain `ai.onnx.ml`: classical models, and what prepares their features.

use super::row::Operator;

pub(super) const FAMILIES: &[&[Operator]] = &[];
