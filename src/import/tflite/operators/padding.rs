//! Operators that add margins to a tensor.

use super::arguments::margins;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("MIRROR_PAD", 3, mirror_pad), Operator::new("PAD", 6, pad), Operator::new("PADV2", 6, pad)];

/// Pads with the number that stands for 0 in the output of `n`.
pub(super) fn pad_with_zero(b: &Builder, n: &Node, x: Value, margins: &[[usize; 2]]) -> Result<Value> {
    let output = n.output_info(0)?;
    b.pad(x, &signed(margins), if output.is_quantized() { output.quantization()?.zero_point } else { 0 })
}

fn signed(margins: &[[usize; 2]]) -> Vec<[i64; 2]> {
    margins.iter().map(|amounts| amounts.map(|amount| amount as i64)).collect()
}

fn pad(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let margins = margins(n, 1, b.rank(x))?;
    match n.optional_input(2)? {
        Some(fill) => b.pad(x, &signed(&margins), b.reshape(fill, &[])?),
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
    let mut margins = margins(n, 1, b.rank(x))?.into_iter().enumerate().filter(|(_, amounts)| *amounts != [0, 0]);
    margins.try_fold(x, |x, (axis, [before, after])| {
        let extent = b.shape(x)[axis];
        ensure!(before.max(after) + skipped <= extent, "axis {axis} of {} is shorter than its margin", b.ty(x));
        let mirrored = |start: usize, count: usize| b.reverse(b.slice(x, axis, start..start + count)?, axis);
        b.concat(&[mirrored(skipped, before)?, x, mirrored(extent - skipped - after, after)?], axis)
    })
}
