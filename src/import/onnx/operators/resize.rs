//! Resizing by interpolation.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[];
