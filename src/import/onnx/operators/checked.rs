//! Operands that must have a certain rank, or lie in a certain range.

use castnet_runtime_stub::abi::Status;

use super::prelude::*;

/// `integers` as `i64`. A run stops if one is negative, or not less than `limit`.
pub(super) fn below(b: &Builder, integers: Value, limit: usize) -> Result<Value> {
    ensure!(b.element(integers).is_integer(), "it needs integers, not {}", b.ty(integers));
    let x = b.cast(integers, ElementType::I64)?;
    b.check(b.and(b.less_equal(0, x)?, b.less(x, limit as i64)?)?, Status::IndexOutOfRange, x)
}

/// The shape of a tensor that must have rank `N`.
pub(super) fn extents<const N: usize>(b: &Builder, x: Value) -> Result<[usize; N]> {
    let Ok(extents) = b.shape(x).try_into() else { bail!("it needs a tensor of rank {N}, not {}", b.ty(x)) };
    Ok(extents)
}
