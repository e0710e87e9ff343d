//! Gathers and scatters whose indices are data.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[];
