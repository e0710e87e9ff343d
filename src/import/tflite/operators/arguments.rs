//! Constant inputs that give axes, sizes and margins.

use super::prelude::*;

/// An axis of `rank`. A negative one counts from the end.
pub(super) fn axis(axis: impl Into<i64>, rank: usize) -> Result<usize> {
    let axis = axis.into();
    let count = rank as i64;
    ensure!((-count..count).contains(&axis), "there is no axis {axis} among {rank}");
    Ok(axis.rem_euclid(count) as usize)
}

pub(super) fn axes(listed: &[i64], rank: usize) -> Result<Vec<usize>> {
    listed.iter().map(|&listed| axis(listed, rank)).collect()
}

pub(super) fn axis_input(n: &Node, index: usize, rank: usize) -> Result<usize> {
    let [listed] = n.ints(index)?[..] else { bail!("its axis must be one number") };
    axis(listed, rank)
}

pub(super) fn sizes(n: &Node, index: usize) -> Result<Vec<usize>> {
    let listed = n.ints(index)?;
    ensure!(listed.iter().all(|size| (0..1 << 31).contains(size)), "{listed:?} are not sizes");
    Ok(listed.into_iter().map(|size| size as usize).collect())
}

/// The entries before and after each of `count` axes.
pub(super) fn margins(n: &Node, index: usize, count: usize) -> Result<Vec<[usize; 2]>> {
    let amounts = sizes(n, index)?;
    ensure!(amounts.len() == 2 * count, "the margins {amounts:?} are not two for each of {count} axes");
    Ok(amounts.as_chunks().0.to_vec())
}

/// A product of sizes. One that is too large saturates, and the builder refuses it.
pub(super) fn product(sizes: &[usize]) -> usize {
    sizes.iter().copied().fold(1, usize::saturating_mul)
}
