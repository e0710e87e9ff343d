//! Branches and loops.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[];
