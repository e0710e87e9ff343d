//! Operands that must have a certain rank, or lie in a certain range.

use super::prelude::*;
pub(super) use crate::import::common::below;

/// The shape of a tensor that must have rank `N`.
pub(super) fn extents<const N: usize>(b: &Builder, x: Value) -> Result<[usize; N]> {
    let Ok(extents) = b.shape(x).try_into() else { bail!("it needs a tensor of rank {N}, not {}", b.ty(x)) };
    Ok(extents)
}
