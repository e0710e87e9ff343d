//! Windows that slide over images. TFLite has the channels last and the builder has them second, and the views
//! between the two cancel from one layer to the next.

use super::prelude::*;
use crate::graph::WindowAxis;

/// The height and the width of a batch of images.
pub(super) fn space(b: &Builder, x: Value) -> Result<[usize; 2]> {
    let [_, height, width, _] = b.shape(x)[..] else { bail!("it needs a tensor of rank 4, not {}", b.ty(x)) };
    Ok([height, width])
}

/// The window of an operator whose options start with the padding and the strides across and down.
pub(super) fn window(n: &Node, space: [usize; 2], taps: [usize; 2], dilations: [usize; 2]) -> Result<[WindowAxis; 2]> {
    const SAME: i8 = 0;
    const VALID: i8 = 1;
    let strides = [n.size_option(2, "stride", 0)?, n.size_option(1, "stride", 0)?];
    let axis = |index: usize| {
        let extent = space[index];
        let stride = strides[index];
        let axis = WindowAxis { size: taps[index], stride, dilation: dilations[index], padding: [0, 0] };
        let span = axis.span();
        ensure!(axis.size > 0 && span <= i32::MAX as usize, "a window of {taps:?} taps is out of range");
        let total = match n.option(0, SAME)? {
            SAME => (extent.saturating_sub(1) / stride * stride + span).saturating_sub(extent),
            VALID => 0,
            code => bail!(UnsupportedForm, "the padding with the code {code} is not supported"),
        };
        ensure!(extent + total >= span, "an input of extents {space:?} is too small for a window that spans {span}");
        Ok(WindowAxis { padding: [total / 2, total - total / 2], ..axis })
    };
    Ok([axis(0)?, axis(1)?])
}

/// Applies `compute` to `x` with its channels second.
pub(super) fn channels_second(b: &Builder, x: Value, compute: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    b.move_axis(compute(b.move_axis(x, 3, 1)?)?, 1, 3)
}
