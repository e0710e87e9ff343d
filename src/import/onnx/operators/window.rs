//! The attributes that say how a window slides, which convolutions and pools share.

use super::prelude::*;
use crate::graph::MAX_RANK;
use crate::graph::{Spread, WindowAxis};
use crate::import::slide::{Odd, Slide};

/// Keeps the arithmetic on a window's numbers far from overflow.
const MAX_NUMBER: usize = i32::MAX as usize;

#[derive(Clone, Copy)]
enum AutoPad {
    Explicit,
    Valid,
    /// One window for each stride.
    Same(Odd),
}

/// The extents of `x`, which is `[n, c, space..]`, after the first two.
pub(super) fn space(b: &Builder, x: Value) -> Result<Vec<Size>> {
    ensure!(b.rank(x) > 2, "{} has no axes after those for the batch and the channels", b.ty(x));
    Ok(b.shape(x).split_off(2))
}

/// The window of `taps` that `strides`, `dilations`, `pads` and `auto_pad` describe, over an input of extents `space`.
pub(super) fn window(n: &Node, space: &[Size], taps: &[usize]) -> Result<Vec<Slide>> {
    let (stated, mode) = stated(n, space.len(), taps)?;
    let slide = |(axis, extent): (WindowAxis, &Size)| match mode {
        AutoPad::Explicit => Ok(axis.into()),
        AutoPad::Valid => check_automatic(axis, Default::default()).map(|()| axis.into()),
        AutoPad::Same(odd) => {
            let slide = Slide::same(axis, extent, odd);
            check_automatic(axis, slide.padding()).map(|()| slide)
        }
    };
    stated.into_iter().zip(space).map(slide).collect()
}

/// Whether `auto_pad` gives one window for each stride.
pub(super) fn is_same(n: &Node) -> Result<bool> {
    Ok(matches!(auto_pad(n)?, AutoPad::Same(_)))
}

/// As [`window`], for the transposed operator, which also has `output_padding` and `output_shape`.
pub(super) fn spread(b: &Builder, n: &Node, space: &[Size], taps: &[usize]) -> Result<Vec<Spread>> {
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
    let spread = |(i, window): (usize, WindowAxis)| {
        let full = (&space[i] * window.stride + window.span() + extra[i] - window.stride).positive();
        let odd = if let AutoPad::Same(odd) = mode { odd } else { Odd::First };
        let margins = |extent: &Size| {
            let total = (&full - extent).positive();
            [odd.before(&total), &total - odd.before(&total)]
        };
        let (cut, extent) = match (&wanted, mode) {
            (Some(wanted), _) => (margins(&wanted[i].into())[0].clone(), wanted[i].into()),
            (None, AutoPad::Explicit) => {
                let total = window.padding[0] + window.padding[1];
                b.require(total, &full, || format!("the pads {:?} exceed an output of extent {full}", window.padding))?;
                (window.padding[0].into(), (&full - total).positive())
            }
            (None, AutoPad::Valid) => {
                check_automatic(window, Default::default())?;
                (0.into(), full)
            }
            (None, AutoPad::Same(_)) => {
                let extent = &space[i] * window.stride;
                check_automatic(window, margins(&extent))?;
                (margins(&extent)[0].clone(), extent)
            }
        };
        Ok(Spread { window, cut, extent })
    };
    stated.into_iter().enumerate().map(spread).collect()
}

/// The window with the padding that `pads` states.
fn stated(n: &Node, rank: usize, taps: &[usize]) -> Result<(Vec<WindowAxis>, AutoPad)> {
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
    Ok(((0..rank).map(axis).collect(), auto_pad(n)?))
}

fn auto_pad(n: &Node) -> Result<AutoPad> {
    use AutoPad::*;
    n.choice(
        "auto_pad",
        &[("NOTSET", Explicit), ("VALID", Valid), ("SAME_UPPER", Same(Odd::Last)), ("SAME_LOWER", Same(Odd::First))],
    )
}

/// Refuses `pads` that state another padding than the one that `auto_pad` gives.
fn check_automatic(axis: WindowAxis, padding: [Size; 2]) -> Result<()> {
    ensure!(axis.padding == [0, 0] || padding == axis.padding, "the pads {:?} contradict auto_pad", axis.padding);
    Ok(())
}

/// Refuses extents so large that a window's arithmetic on them could overflow.
pub(super) fn check_extents(name: &str, extents: &[Size]) -> Result<()> {
    checked(name, Shape::from(extents).room(), extents.len(), 0).map(drop)
}

/// Refuses an input so small that no window fits, which is nearly always a wrong input shape.
pub(super) fn check_fit(b: &Builder, slides: &[Slide], space: &[Size]) -> Result<()> {
    let spans: Vec<usize> = slides.iter().map(|slide| slide.window.span()).collect();
    let why = || format!("an input of extents {space:?} is too small for a window of {spans:?}");
    slides.iter().zip(space).try_for_each(|(slide, extent)| b.require(slide.lack(extent).min(extent), 0, why))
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
