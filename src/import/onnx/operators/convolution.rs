//! Convolutions.

use super::prelude::*;
use super::window::{check_fit, space, window};
use crate::import::slide::{windows, zero_padded};

pub(super) const OPERATORS: &[Operator] = &[Operator::new("Conv", 1, |b, n| conv(b, n, n.input(0)?, n.input(1)?))];

/// Conv, with `x` and `filter` for its first inputs.
pub(super) fn conv(b: &Builder, n: &Node, x: Value, filter: Value) -> Result<Value> {
    widened(b, x, |x| add_bias(b, convolve(b, n, x, b.widen(filter)?)?, n.optional_input(2)?))
}

/// Convolves as the node's attributes say.
pub(super) fn convolve(b: &Builder, n: &Node, x: Value, filter: Value) -> Result<Value> {
    let space = space(b, x)?;
    let slides = window(n, &space, &taps(b, n, x, filter)?)?;
    check_fit(b, &slides, &space)?;
    b.conv(zero_padded(b, x, 2, &slides)?, filter, &windows(&slides), n.attribute_or("group", 1)?)
}

/// The spatial extents of `filter`, which `kernel_shape` may repeat.
pub(super) fn taps(b: &Builder, n: &Node, x: Value, filter: Value) -> Result<Vec<usize>> {
    ensure!(b.rank(x) == b.rank(filter), "the filter {} does not fit the input {}", b.ty(filter), b.ty(x));
    let taps = space(b, filter)?.iter().map(|extent| b.fixed(extent)).collect::<Result<Vec<_>>>()?;
    let stated = n.attribute_or("kernel_shape", taps.clone())?;
    ensure!(stated == taps, "kernel_shape is {stated:?}, but the filter is {}", b.ty(filter));
    Ok(taps)
}

/// Adds one number to each channel of `y`, which is widened.
pub(super) fn add_bias(b: &Builder, y: Value, bias: Option<Value>) -> Result<Value> {
    bias.map_or(Ok(y), |bias| b.add(y, b.broadcast_along(b.widen(bias)?, 1, b.shape(y))?))
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn same_padding_puts_the_odd_cell_on_the_named_side() {
        let model = TestModel::new(17).input("x", counting(&[1, 1, 4])).initializer("w", floats(&[1, 1, 3], &[1.0; 3]));
        let model = model.node("Conv", &["x", "w"], &["y"]).with("strides", [2]);
        assert_eq!(model.clone().with("auto_pad", "SAME_UPPER").value("y"), floats(&[1, 1, 2], &[3.0, 5.0]));
        assert_eq!(model.with("auto_pad", "SAME_LOWER").value("y"), floats(&[1, 1, 2], &[1.0, 6.0]));
    }
}
