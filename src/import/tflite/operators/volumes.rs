//! Convolutions over depth, height and width. Their filters have the taps first, and LiteRT has them only for floats.

use super::arguments::sizes;
use super::layers::with_bias;
use super::prelude::*;
use super::window::slide;
use crate::graph::{Border, Spread, WindowAxis};
use crate::import::slide::{Slide, windows, zero_padded};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("CONV_3D", 1, conv).limits("float32"),
    Operator::new("CONV_3D_TRANSPOSE", 1, transposed).limits("float32"),
];

fn conv(b: &Builder, n: &Node) -> Result<Value> {
    let x = floats(b, n, 0)?;
    let slides = slides(b, n, &b.shape(x))?;
    let x = b.move_axis(zero_padded(b, x, 1, &slides)?, 4, 1)?;
    finish(b, n, b.conv(x, filter(b, n)?, &windows(&slides), 1)?, 2)
}

/// The adjoint of the convolution over the shape that the first input gives.
fn transposed(b: &Builder, n: &Node) -> Result<Value> {
    let shape = sizes(b, n, 0)?;
    ensure!(shape.len() == 5, "its first input must be the shape of a batch of volumes");
    let spread = |(slide, extent): (Slide, &Size)| {
        let [cut, _] = slide.padding();
        Spread { window: WindowAxis { padding: [0, 0], ..slide.window }, cut, extent: extent.clone() }
    };
    let spreads: Vec<Spread> = slides(b, n, &shape)?.into_iter().zip(&shape[1..]).map(spread).collect();
    let x = b.move_axis(floats(b, n, 2)?, 4, 1)?;
    finish(b, n, b.conv_transpose(x, filter(b, n)?, &spreads, 1, Border::Absent)?, 3)
}

fn floats(b: &Builder, n: &Node, index: usize) -> Result<Value> {
    let x = n.input(index)?;
    ensure!(b.element(x) == ElementType::F32 && b.rank(x) == 5, "it needs f32 of rank 5, not {}", b.ty(x));
    Ok(x)
}

fn filter(b: &Builder, n: &Node) -> Result<Value> {
    b.transpose(floats(b, n, 1)?, &[4, 3, 0, 1, 2])
}

/// The windows over volumes of this shape. The options list the depth, the width and then the height.
fn slides(b: &Builder, n: &Node, shape: &[Size]) -> Result<Vec<Slide>> {
    let taps = b.fixed_shape(floats(b, n, 1)?)?;
    let along = |(axis, slot): (usize, u16)| {
        let stride = n.size_option(slot, "stride", 0)?;
        let dilation = n.size_option(slot + 4, "dilation", 1)?;
        slide(b, n, WindowAxis { stride, dilation, ..WindowAxis::new(taps[axis]) }, &shape[1 + axis])
    };
    [1, 3, 2].into_iter().enumerate().map(along).collect()
}

/// Adds the input `bias`, applies the activation, and puts the channels last.
fn finish(b: &Builder, n: &Node, sums: Value, bias: usize) -> Result<Value> {
    b.move_axis(Activation::of(n, 4)?.apply(b, with_bias(b, sums, n.optional_input(bias)?)?)?, 1, 4)
}
