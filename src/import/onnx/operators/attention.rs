//! Attention, and the operators that language models use around it.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[];
