//! Axes and sizes, from the signed numbers that ONNX spells them with.

use crate::graph::{Result, ensure};

/// One of `rank` axes. A negative number counts from the end.
pub(super) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let position = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&position), "a tensor of rank {rank} has no axis {axis}");
    Ok(position as usize)
}

/// Distinct [axes](axis), in the order given.
pub(super) fn axes(listed: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for &number in listed {
        let axis = axis(number, rank)?;
        ensure!(!axes.contains(&axis), "the axes {listed:?} name axis {axis} twice");
        axes.push(axis);
    }
    Ok(axes)
}

/// Numbers that must not be negative.
pub(super) fn sizes(listed: &[i64]) -> Result<Vec<usize>> {
    ensure!(listed.iter().all(|&size| size >= 0), "{listed:?} has a negative size");
    Ok(listed.iter().map(|&size| size as usize).collect())
}
