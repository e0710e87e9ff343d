//! Quantization, and arithmetic on quantized tensors.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[];
