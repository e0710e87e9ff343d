//! The attributes that say how a window slides, which convolutions and pools share.

use super::prelude::*;
use crate::graph::WindowAxis;

/// Keeps the arithmetic on a window's numbers far from overflow.
const MAX_NUMBER: usize = i32::MAX as usize;

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Explicit,
    Valid,
    /// One window for each stride, with an odd cell of padding at the end.
    SameUpper,
    /// The same, with an odd cell at the start.
    SameLower,
}

/// The extents of `x`, which is `[n, c, space..]`, after the first two.
pub(super) fn space(b: &Builder, x: Value) -> Result<Vec<usize>> {
    ensure!(b.rank(x) > 2, "{} has no axes after those for the batch and the channels", b.ty(x));
    Ok(b.shape(x).split_off(2))
}

/// The window of `taps` that `strides`, `dilations`, `pads` and `auto_pad` describe, over an input of extents `space`.
pub(super) fn window(n: &Node, space: &[usize], taps: &[usize]) -> Result<Vec<WindowAxis>> {
    use AutoPad::*;
    let rank = space.len();
    let list = |name: &str, count: usize, least: usize| {
        let given = n.optional_attribute::<Vec<usize>>(name)?.filter(|given| !given.is_empty());
        checked(name, given.unwrap_or_else(|| vec![least; count]), count, least)
    };
    let taps = checked("kernel_shape", taps.to_vec(), rank, 1)?;
    let (strides, dilations, pads) =
        (list("strides", rank, 1)?, list("dilations", rank, 1)?, list("pads", 2 * rank, 0)?);
    let modes = [("NOTSET", Explicit), ("VALID", Valid), ("SAME_UPPER", SameUpper), ("SAME_LOWER", SameLower)];
    let mode = n.choice("auto_pad", &modes)?;
    let slide = |i: usize| {
        let axis = WindowAxis { stride: strides[i], dilation: dilations[i], ..WindowAxis::new(taps[i]) };
        let last_start = space[i].saturating_sub(1) / axis.stride * axis.stride;
        let total = (last_start + axis.span()).saturating_sub(space[i].max(1));
        let explicit = [pads[i], pads[rank + i]];
        let padding = match mode {
            Explicit => explicit,
            Valid => [0, 0],
            SameUpper => [total / 2, total.div_ceil(2)],
            SameLower => [total.div_ceil(2), total / 2],
        };
        ensure!(explicit == [0, 0] || explicit == padding, "the pads {pads:?} contradict auto_pad");
        Ok(WindowAxis { padding, ..axis })
    };
    (0..rank).map(slide).collect()
}

/// Refuses an input so small that no window fits, which is nearly always a wrong input shape.
pub(super) fn check_fit(window: &[WindowAxis], space: &[usize]) -> Result<()> {
    let fits = window.iter().zip(space).all(|(axis, &extent)| extent == 0 || axis.output_extent(extent) > 0);
    let spans: Vec<usize> = window.iter().map(WindowAxis::span).collect();
    ensure!(fits, "an input of extents {space:?} is too small for a window of {spans:?}");
    Ok(())
}

fn checked(name: &str, numbers: Vec<usize>, count: usize, least: usize) -> Result<Vec<usize>> {
    let fits = numbers.len() == count && numbers.iter().all(|number| (least..=MAX_NUMBER).contains(number));
    ensure!(fits, "{name} is {numbers:?}, but must be {count} numbers from {least} to {MAX_NUMBER}");
    Ok(numbers)
}
