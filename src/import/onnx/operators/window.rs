//! The attributes that say how a window slides, which convolutions and pools share.

use super::prelude::*;
use crate::graph::MAX_RANK;
use crate::graph::{Spread, WindowAxis};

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

impl AutoPad {
    fn split(self, total: usize) -> [usize; 2] {
        if self == Self::SameUpper { [total / 2, total.div_ceil(2)] } else { [total.div_ceil(2), total / 2] }
    }
}

/// The extents of `x`, which is `[n, c, space..]`, after the first two.
pub(super) fn space(b: &Builder, x: Value) -> Result<Vec<usize>> {
    ensure!(b.rank(x) > 2, "{} has no axes after those for the batch and the channels", b.ty(x));
    Ok(b.shape(x).split_off(2))
}

/// The window of `taps` that `strides`, `dilations`, `pads` and `auto_pad` describe, over an input of extents `space`.
pub(super) fn window(n: &Node, space: &[usize], taps: &[usize]) -> Result<Vec<WindowAxis>> {
    let (stated, mode) = stated(n, space.len(), taps)?;
    let slide = |(axis, &extent): (WindowAxis, &usize)| {
        let last_start = extent.saturating_sub(1) / axis.stride * axis.stride;
        let total = (last_start + axis.span()).saturating_sub(extent.max(1));
        let padding = match mode {
            AutoPad::Explicit => axis.padding,
            AutoPad::Valid => [0, 0],
            AutoPad::SameUpper | AutoPad::SameLower => mode.split(total),
        };
        automatic(axis, padding)
    };
    stated.into_iter().zip(space).map(slide).collect()
}

/// As [`window`], for the transposed operator, which also has `output_padding` and `output_shape`.
pub(super) fn spread(n: &Node, space: &[usize], taps: &[usize]) -> Result<Vec<Spread>> {
    let rank = space.len();
    check_extents("the input's shape", space)?;
    let (stated, mode) = stated(n, rank, taps)?;
    let extra = list(n, "output_padding", rank, 0)?;
    let wanted = match n.optional_attribute::<Vec<usize>>("output_shape")?.filter(|given| !given.is_empty()) {
        // Some exporters include the batch and the channels.
        Some(given) if given.len() == rank + 2 => Some(checked("output_shape", given[2..].to_vec(), rank, 0)?),
        Some(given) => Some(checked("output_shape", given, rank, 0)?),
        None => None,
    };
    let spread = |(i, axis): (usize, WindowAxis)| {
        let full = (space[i] * axis.stride + axis.span() + extra[i]).saturating_sub(axis.stride);
        let cut_to = |extent: usize| mode.split(full.saturating_sub(extent));
        let (window, extent) = match (&wanted, mode) {
            (Some(wanted), _) => (WindowAxis { padding: cut_to(wanted[i]), ..axis }, Some(wanted[i])),
            (None, AutoPad::Explicit) => (axis, full.checked_sub(axis.padding[0] + axis.padding[1])),
            (None, AutoPad::Valid) => (automatic(axis, [0, 0])?, Some(full)),
            (None, _) => (automatic(axis, cut_to(space[i] * axis.stride))?, Some(space[i] * axis.stride)),
        };
        let Some(extent) = extent else { bail!("the pads {:?} exceed an output of extent {full}", axis.padding) };
        Ok(Spread { window, extent })
    };
    stated.into_iter().enumerate().map(spread).collect()
}

/// The window with the padding that `pads` states.
fn stated(n: &Node, rank: usize, taps: &[usize]) -> Result<(Vec<WindowAxis>, AutoPad)> {
    use AutoPad::*;
    ensure!(rank <= MAX_RANK, Limit, "a window of {rank} axes passes the limit of {MAX_RANK}");
    let taps = checked("kernel_shape", taps.to_vec(), rank, 1)?;
    let strides = list(n, "strides", rank, 1)?;
    let dilations = list(n, "dilations", rank, 1)?;
    let pads = list(n, "pads", 2 * rank, 0)?;
    let axis = |i: usize| WindowAxis {
        size: taps[i],
        stride: strides[i],
        dilation: dilations[i],
        padding: [pads[i], pads[rank + i]],
    };
    let modes = [("NOTSET", Explicit), ("VALID", Valid), ("SAME_UPPER", SameUpper), ("SAME_LOWER", SameLower)];
    Ok(((0..rank).map(axis).collect(), n.choice("auto_pad", &modes)?))
}

/// `axis` with the padding that `auto_pad` gives, unless `pads` stated another.
fn automatic(axis: WindowAxis, padding: [usize; 2]) -> Result<WindowAxis> {
    ensure!(axis.padding == [0, 0] || axis.padding == padding, "the pads {:?} contradict auto_pad", axis.padding);
    Ok(WindowAxis { padding, ..axis })
}

/// Refuses extents so large that a window's arithmetic on them could overflow.
pub(super) fn check_extents(name: &str, extents: &[usize]) -> Result<()> {
    checked(name, extents.to_vec(), extents.len(), 0).map(drop)
}

/// Refuses an input so small that no window fits, which is nearly always a wrong input shape.
pub(super) fn check_fit(window: &[WindowAxis], space: &[usize]) -> Result<()> {
    let fits = window.iter().zip(space).all(|(axis, &extent)| extent == 0 || axis.output_extent(extent) > 0);
    let spans: Vec<usize> = window.iter().map(WindowAxis::span).collect();
    ensure!(fits, "an input of extents {space:?} is too small for a window of {spans:?}");
    Ok(())
}

/// An attribute of `count` numbers, each of which is `least` by default.
fn list(n: &Node, name: &str, count: usize, least: usize) -> Result<Vec<usize>> {
    let given = n.optional_attribute::<Vec<usize>>(name)?.filter(|given| !given.is_empty());
    checked(name, given.unwrap_or_else(|| vec![least; count]), count, least)
}

fn checked(name: &str, numbers: Vec<usize>, count: usize, least: usize) -> Result<Vec<usize>> {
    let fits = numbers.len() == count && numbers.iter().all(|number| (least..=MAX_NUMBER).contains(number));
    ensure!(fits, "{name} is {numbers:?}, but must be {count} numbers from {least} to {MAX_NUMBER}");
    Ok(numbers)
}
