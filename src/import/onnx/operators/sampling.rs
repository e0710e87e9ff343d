//! Operators that read an image at positions that are data.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[];
