//! Operators whose results have a size that depends on the data.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[];
