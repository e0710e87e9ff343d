//! Operands that must have a certain rank, or lie in a certain range.

use super::prelude::*;
pub(super) use crate::import::common::{below, extents};

/// `size`, which is from 0 to `most` in any run that goes on, in a form whose bounds show that.
pub(super) fn as_extent(b: &Builder, size: &Size, most: i64) -> Result<Size> {
    let size = size.positive().min(most).positive();
    if size.least() < 0 { b.define_size(b.size_value(size)?, 0..=most) } else { b.shortened(size) }
}
