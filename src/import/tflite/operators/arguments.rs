//! Inputs that give axes, sizes and margins.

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

pub(super) fn sizes(b: &Builder, n: &Node, index: usize) -> Result<Vec<Size>> {
    let listed = n.sizes(index)?;
    let size = |size: &Size| {
        let why = || format!("{listed:?} are not sizes");
        b.require(0, size, why).and(b.require(size, i32::MAX, why)).map(|()| size.positive())
    };
    listed.iter().map(size).collect()
}

/// The entries before and after each of `count` axes.
pub(super) fn margins(b: &Builder, n: &Node, index: usize, count: usize) -> Result<Vec<[Size; 2]>> {
    let amounts = sizes(b, n, index)?;
    ensure!(amounts.len() == 2 * count, "the margins {amounts:?} are not two for each of {count} axes");
    Ok(amounts.as_chunks().0.to_vec())
}

/// An input of one element, as a scalar.
pub(super) fn scalar(b: &Builder, n: &Node, index: usize, element: ElementType) -> Result<Value> {
    let x = n.input(index)?;
    let ty = b.ty(x);
    ensure!(ty.count() == 1 && ty.element == element, "its input {index} must be one {element}, not {ty}");
    b.reshape(x, &[])
}
