//! Windows that slide over images. TFLite has the channels last and the builder has them second, and the views
//! between the two cancel from one layer to the next.

use super::prelude::*;
use crate::graph::WindowAxis;
use crate::import::slide::{Odd, Slide, padded, windows};

/// The height and the width of a batch of images.
pub(super) fn space(b: &Builder, x: Value) -> Result<[Size; 2]> {
    let [_, height, width, _] = extents(b, x)?;
    Ok([height, width])
}

/// The window of an operator whose options start with the padding and the strides across and down.
pub(super) fn window(
    b: &Builder,
    n: &Node,
    space: [Size; 2],
    taps: [usize; 2],
    dilations: [usize; 2],
) -> Result<[Slide; 2]> {
    let strides = [n.size_option(2, "stride", 0)?, n.size_option(1, "stride", 0)?];
    let axis = |i: usize| WindowAxis { size: taps[i], stride: strides[i], dilation: dilations[i], padding: [0, 0] };
    Ok([slide(b, n, axis(0), &space[0])?, slide(b, n, axis(1), &space[1])?])
}

/// `axis` over so many entries, with the padding that the first option names.
pub(super) fn slide(b: &Builder, n: &Node, axis: WindowAxis, extent: &Size) -> Result<Slide> {
    const SAME: i8 = 0;
    const VALID: i8 = 1;
    let span = axis.span();
    ensure!(axis.size > 0 && span <= i32::MAX as usize, "a window of {} taps is out of range", axis.size);
    let slide = match n.option(0, SAME)? {
        SAME => Slide::same(axis, extent, Odd::Last),
        VALID => axis.into(),
        code => bail!(UnsupportedForm, "the padding with the code {code} is not supported"),
    };
    let why = || format!("an input of extent {extent} is too small for a window that spans {span}");
    b.require(slide.lack(extent), 0, why).map(|()| slide)
}

/// Combines each window of the images `x`.
pub(super) fn pool(b: &Builder, op: ReduceOp, x: Value, slides: &[Slide]) -> Result<Value> {
    let x = padded(b, x, 1, slides, op.identity(b.element(x)))?;
    b.move_axis(b.pool(op, b.move_axis(x, 3, 1)?, &windows(slides))?, 1, 3)
}
