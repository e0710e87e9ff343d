//! Padding. Every mode is made of views of the input, so none needs a table of indices.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("CenterCropPad", 18, center_crop_pad), Operator::new("Pad", 2, pad)];

/// How the input continues past its ends.
#[derive(Clone, Copy, PartialEq)]
enum Extension {
    Edge,
    Reflect,
    Wrap,
}

fn pad(b: &Builder, n: &Node) -> Result<Value> {
    use Extension::*;
    let x = n.input(0)?;
    let element = b.element(x);
    let rank = b.rank(x);
    let Some(amounts) = n.moved_ints("pads", 11, 1)? else { bail!("its pads are missing") };
    let axes = n.optional_ints(3)?.map_or(Ok((0..rank).collect()), |listed| axes(&listed, rank))?;
    ensure!(amounts.len() == 2 * axes.len(), "the pads {amounts:?} are not two for each of {} axes", axes.len());
    let mut padding = vec![[0, 0]; rank];
    for (i, &axis) in axes.iter().enumerate() {
        padding[axis] = [amounts[i], amounts[axes.len() + i]];
    }
    let fill = match n.optional_input(2)?.filter(|&fill| !b.ty(fill).is_empty()) {
        Some(fill) => b.reshape(fill, &[])?,
        None if n.opset < 11 => b.scalar(element, n.attribute_or("value", 0.0f32)?)?,
        None => b.scalar(element, 0)?,
    };
    let modes = [("constant", None), ("edge", Some(Edge)), ("reflect", Some(Reflect)), ("wrap", Some(Wrap))];
    let Some(extension) = n.choice("mode", &modes)? else { return b.pad(x, &padding, fill) };

    // Negative amounts are removed first, and what remains is extended.
    let removed: Vec<[i64; 2]> = padding.iter().map(|amounts| amounts.map(|amount| amount.min(0))).collect();
    padding.iter().enumerate().try_fold(b.pad(x, &removed, fill)?, |x, (axis, amounts)| {
        extend(b, x, axis, amounts.map(|amount| amount.max(0) as usize), extension)
    })
}

fn center_crop_pad(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let wanted = sizes(&n.ints(1)?)?;
    let shape = b.shape(x);
    let listed = n.optional_attribute::<Vec<i64>>("axes")?;
    let axes = listed.map_or(Ok((0..shape.len()).collect()), |listed| axes(&listed, shape.len()))?;
    ensure!(wanted.len() == axes.len(), "the shape {wanted:?} is not one size for each of {} axes", axes.len());
    let mut padding = vec![[0, 0]; shape.len()];
    for (axis, extent) in axes.into_iter().zip(wanted) {
        let growth = extent as i64 - shape[axis] as i64;
        padding[axis] = [growth / 2, growth - growth / 2];
    }
    b.pad(x, &padding, 0)
}

fn extend(b: &Builder, mut x: Value, axis: usize, mut left: [usize; 2], extension: Extension) -> Result<Value> {
    let original = b.extent(x, axis)?;
    ensure!(original > 0 || left == [0, 0], "cannot extend axis {axis} of {}, which has no entries", b.ty(x));
    let extension = if original == 1 { Extension::Edge } else { extension };
    // A margin longer than the input takes several rounds, each of whole periods.
    while left != [0, 0] {
        let extent = b.extent(x, axis)?;
        let reach = match extension {
            Extension::Edge => usize::MAX,
            Extension::Reflect => extent - 1 - (extent - 1) % (original - 1),
            Extension::Wrap => extent - extent % original,
        };
        let [before, after] = left.map(|amount| amount.min(reach));
        let (starts, step) = match extension {
            Extension::Edge => ([0, extent - 1], 0),
            Extension::Reflect => ([before, extent - 2], -1),
            Extension::Wrap => ([reach - before, extent - reach], 1),
        };
        let margin = |start: usize, count: usize| b.strided_slice(x, axis, start, step, count);
        x = b.concat(&[margin(starts[0], before)?, x, margin(starts[1], after)?], axis)?;
        left = [left[0] - before, left[1] - after];
    }
    Ok(x)
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn a_margin_may_be_longer_than_the_input() {
        let model = TestModel::new(19).input("x", tensor(&[3], &[0, 1, 2])).ints("pads", &[5, 4]);
        let padded = |mode| model.clone().node("Pad", &["x", "pads"], &["y"]).with("mode", mode).value("y");
        assert_eq!(padded("reflect"), tensor(&[12], &[1, 0, 1, 2, 1, 0, 1, 2, 1, 0, 1, 2]));
        assert_eq!(padded("wrap"), tensor(&[12], &[1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0]));
        assert_eq!(padded("edge"), tensor(&[12], &[0, 0, 0, 0, 0, 0, 1, 2, 2, 2, 2, 2]));
    }
}
