//! Padding. Every mode is made of views of the input, unless an open axis may be shorter than its margin.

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
    let amounts = match n.opset {
        ..11 => n.optional_attribute::<Vec<i64>>("pads")?.map(|pads| pads.into_iter().map(Size::from).collect()),
        11.. => n.has_input(1).then(|| n.signed_sizes(1)).transpose()?,
    };
    let Some(amounts) = amounts else { bail!("its pads are missing") };
    let axes = n.optional_ints(3)?.map_or(Ok((0..rank).collect()), |listed| axes(&listed, rank))?;
    ensure!(amounts.len() == 2 * axes.len(), "the pads {amounts:?} are not two for each of {} axes", axes.len());
    let mut padding = vec![<[Size; 2]>::default(); rank];
    for (i, &axis) in axes.iter().enumerate() {
        padding[axis] = [amounts[i].clone(), amounts[axes.len() + i].clone()];
    }
    let fill = match n.optional_input(2)?.filter(|&fill| !b.ty(fill).is_empty()) {
        Some(fill) => b.reshape(fill, &[])?,
        None if n.opset < 11 => b.scalar(element, n.attribute_or("value", 0.0f32)?)?,
        None => b.scalar(element, 0)?,
    };
    let modes = [("constant", None), ("edge", Some(Edge)), ("reflect", Some(Reflect)), ("wrap", Some(Wrap))];
    let Some(extension) = n.choice("mode", &modes)? else { return b.pad_by(x, &padding, fill) };

    // Negative amounts are removed first, and what remains is extended.
    let removed: Vec<_> = padding.iter().map(|amounts| amounts.each_ref().map(|amount| amount.min(0))).collect();
    padding.iter().enumerate().try_fold(b.pad_by(x, &removed, fill)?, |x, (axis, amounts)| {
        let amounts = amounts.each_ref().map(Size::positive);
        let extent = b.extent(x, axis)?;
        let why = || format!("cannot extend axis {axis} of {}, which has no entries", b.ty(x));
        b.require((&amounts[0] + &amounts[1]).indicator(), &extent, why)?;
        match (extent.fixed(), amounts.each_ref().map(Size::fixed)) {
            (Some(extent), [Some(before), Some(after)]) => extend(b, x, axis, extent, [before, after], extension),
            _ => extend_open(b, x, axis, &amounts, extension),
        }
    })
}

fn center_crop_pad(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let wanted = n.sizes(1)?;
    let shape = b.shape(x);
    let listed = n.optional_attribute::<Vec<i64>>("axes")?;
    let axes = listed.map_or(Ok((0..shape.len()).collect()), |listed| axes(&listed, shape.len()))?;
    ensure!(wanted.len() == axes.len(), "the shape {wanted:?} is not one size for each of {} axes", axes.len());
    let mut padding = vec![<[Size; 2]>::default(); shape.len()];
    for (axis, extent) in axes.into_iter().zip(wanted) {
        let growth = extent - &shape[axis];
        let before = growth.positive().quotient(2) - (-&growth).positive().quotient(2);
        padding[axis] = [before.clone(), growth - before];
    }
    b.pad_by(x, &padding, 0)
}

fn extend(
    b: &Builder,
    mut x: Value,
    axis: usize,
    original: usize,
    mut left: [usize; 2],
    extension: Extension,
) -> Result<Value> {
    let extension = if original == 1 { Extension::Edge } else { extension };
    // A margin longer than the input takes several rounds, each of whole periods.
    while left != [0, 0] {
        let extent = b.fixed(&b.extent(x, axis)?)?;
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

/// A margin is a view if it is known to take one round, and is otherwise gathered.
fn extend_open(b: &Builder, x: Value, axis: usize, [before, after]: &[Size; 2], extension: Extension) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    let (starts, step) = match extension {
        Extension::Edge => ([0.into(), &extent - 1], 0),
        Extension::Reflect => ([before.clone(), &extent - 2], -1),
        Extension::Wrap => ([&extent - before, 0.into()], 1),
    };
    let margin = |start: &Size, count: &Size, first: Size| {
        let is_view = match extension {
            _ if *count == 0 => true,
            Extension::Edge => extent.least() > 0,
            Extension::Reflect => count.is_at_most(&extent - 1),
            Extension::Wrap => count.is_at_most(&extent),
        };
        if is_view {
            return b.strided_slice(x, axis, start, step, count);
        }
        b.take(x, axis, folded_back(b, b.add(b.iota([count.clone()], 0)?, first)?, &extent, extension)?)
    };
    b.concat(&[margin(&starts[0], before, -before)?, x, margin(&starts[1], after, extent.clone())?], axis)
}

/// The positions on an axis of this extent that stand for `positions` outside it.
fn folded_back(b: &Builder, positions: Value, extent: &Size, extension: Extension) -> Result<Value> {
    let within = |period: &Size| {
        let rest = b.map(ScalarOp::Rem, &[positions.into(), period.into()])?;
        b.select(b.less(rest, 0)?, b.add(rest, period)?, rest)
    };
    match extension {
        Extension::Edge => b.clamp(positions, 0, extent - 1),
        Extension::Wrap => within(extent),
        Extension::Reflect => {
            let period = (extent * 2 - 2).max(1);
            b.min(within(&period)?, b.sub(&period, within(&period)?)?)
        }
    }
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
