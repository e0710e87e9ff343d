//! Operators that move blocks of an image into its channels, and back.

use super::prelude::*;
use super::window::{check_extents, window};
use crate::graph::View;
use crate::import::slide::every_window;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Col2Im", 18, col2im),
    Operator::new("DepthToSpace", 1, depth_to_space),
    Operator::new("SpaceToDepth", 1, space_to_depth),
];

/// The shape `[n, c, height, width]` of `x`, and the size of a block.
fn image(b: &Builder, n: &Node, x: Value) -> Result<([Size; 4], usize)> {
    let Ok(shape) = b.shape(x).to_vec().try_into() else { bail!("{} must have four axes", b.ty(x)) };
    let size = n.attribute("blocksize")?;
    ensure!((1..1 << 16).contains(&size), "blocksize is {size}, but must be from 1 to 65535");
    Ok((shape, size))
}

/// Which axes of `[n, c, block row, row in it, block column, column in it]` make up the depth, outermost first.
fn depth_axes(n: &Node) -> Result<[usize; 3]> {
    n.choice("mode", &[("DCR", [3, 5, 1]), ("CRD", [1, 3, 5])])
}

fn depth_to_space(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let ([batch, depth, height, width], size) = image(b, n, x)?;
    let depth = b.fixed(&depth)?;
    ensure!(depth.is_multiple_of(size * size), "the channels of {} do not fill blocks of {size} by {size}", b.ty(x));
    let channels = depth / (size * size);
    let mut view =
        View::identity([batch.clone(), channels.into(), height.clone(), size.into(), width.clone(), size.into()]);
    view.coordinates = [0, 1, 2, 4].map(|axis| view.coordinates[axis].clone()).into();
    let mut step = 1;
    for axis in depth_axes(n)?.into_iter().rev() {
        view.coordinates[1].steps[axis] = step as i64;
        step *= if axis == 1 { channels } else { size };
    }
    b.reshape(b.view(x, view)?, [batch, channels.into(), height * size, width * size])
}

fn space_to_depth(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let ([batch, channels, height, width], size) = image(b, n, x)?;
    let why = || format!("{} does not divide into blocks of {size} by {size}", b.ty(x));
    let whole = |extent: Size| b.require(extent.remainder(size), 0, why).map(|()| extent.quotient(size));
    let height = whole(height)?;
    let width = whole(width)?;
    let x = b.view(x, View::identity([batch.clone(), channels.clone(), &height * size, &width * size]))?;
    let blocks =
        b.reshape(x, [batch.clone(), channels.clone(), height.clone(), size.into(), width.clone(), size.into()])?;
    let order = [&[0], &depth_axes(n)?[..], &[2, 4]].concat();
    b.reshape(b.transpose(blocks, &order)?, [batch, channels * size * size, height, width])
}

/// The adjoint of reading every window of an image.
fn col2im(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let space = n.sizes(1)?;
    let taps = sizes(&n.ints(2)?)?;
    check_extents("image_shape", &space)?;
    let slides = window(n, &space, &taps)?;
    let input = b.shape(x);
    let [batch, depth, blocks] = &input[..] else { bail!("{} must have three axes", b.ty(x)) };
    let block_size: Size = taps.iter().product();
    let shape = [&[batch.clone(), depth.quotient(&block_size)], &space[..]].concat();
    let windows = every_window(&shape, &slides);
    let count: Size = windows.shape[2 + space.len()..].iter().product();
    let why = || format!("{} is not {count} blocks of {taps:?}", b.ty(x));
    b.require(depth.remainder(block_size), 0, why)?;
    b.agree(blocks, &count, why)?;
    b.unview(b.reshape(x, &windows.shape)?, windows, &shape)
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn space_to_depth_undoes_depth_to_space() {
        let x = counting(&[2, 8, 2, 3]);
        for mode in ["DCR", "CRD"] {
            let model = TestModel::new(28).input("x", x.clone());
            let model = model.node("DepthToSpace", &["x"], &["wide"]).with("blocksize", 2).with("mode", mode);
            let model = model.node("SpaceToDepth", &["wide"], &["y"]).with("blocksize", 2).with("mode", mode);
            assert_eq!(model.value("y"), x);
        }
    }
}
