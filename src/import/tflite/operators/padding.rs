//! Operators that add margins to a tensor.

use super::arguments::margins;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("MIRROR_PAD", 3, mirror_pad), Operator::new("PAD", 6, pad), Operator::new("PADV2", 6, pad)];

/// Pads with the number that stands for 0 in the output of `n`.
pub(super) fn pad_with_zero(b: &Builder, n: &Node, x: Value, margins: &[[Size; 2]]) -> Result<Value> {
    let output = n.output_info(0)?;
    b.pad_by(x, margins, if output.is_quantized() { output.quantization()?.zero_point } else { 0 })
}

fn pad(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let margins = margins(b, n, 1, b.rank(x))?;
    match n.optional_input(2)? {
        Some(fill) => b.pad_by(x, &margins, b.reshape(fill, &[])?),
        None => pad_with_zero(b, n, x, &margins),
    }
}

fn mirror_pad(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    // Only the mode SYMMETRIC repeats the edge.
    let skipped = match n.option(0, 0i8)? {
        0 => 1,
        1 => 0,
        code => bail!(UnsupportedForm, "the mode with the code {code} is not supported"),
    };
    let mut margins = margins(b, n, 1, b.rank(x))?.into_iter().enumerate().filter(|(_, amounts)| *amounts != [0, 0]);
    margins.try_fold(x, |x, (axis, [before, after])| {
        let extent = b.extent(x, axis)?;
        b.require(before.max(&after) + skipped, &extent, || {
            format!("axis {axis} of {} is shorter than its margin", b.ty(x))
        })?;
        let mirrored = |last: Size, count: Size| b.strided_slice(x, axis, last, -1, count);
        b.concat(&[mirrored(&before + skipped - 1, before)?, x, mirrored(extent - skipped - 1, after)?], axis)
    })
}
