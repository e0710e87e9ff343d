//! Fourier transforms, and their windows and filters.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[];
