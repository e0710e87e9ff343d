//! Sequences of known length, and optionals.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[];
