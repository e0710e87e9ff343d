//! Recurrent layers.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[];
