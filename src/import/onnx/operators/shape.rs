//! Operators that rearrange or repeat elements.

use super::checked::as_extent;
use super::prelude::*;
use crate::import::common;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Concat", 4, concat),
    Operator::new("Expand", 8, expand).strings(),
    Operator::new("Flatten", 1, flatten).strings(),
    Operator::new("Reshape", 5, reshape)
        .strings()
        .limits("Only a 0 or a -1 that is known at compile time has its special meaning"),
    Operator::new("Squeeze", 1, squeeze).strings().limits("Without axes, a run in which an open extent is 1 stops"),
    Operator::new("Tile", 6, tile),
    Operator::new("Transpose", 1, transpose).strings(),
    Operator::new("Trilu", 14, triangle),
    Operator::new("Unsqueeze", 1, unsqueeze).strings(),
];

fn concat(b: &Builder, n: &Node) -> Result<Value> {
    let parts = n.inputs()?;
    b.concat(&parts, axis(n.attribute("axis")?, b.rank(parts[0]))?)
}

fn expand(b: &Builder, n: &Node) -> Result<Value> {
    let shape = n.sizes(1)?;
    let mut x = n.input(0)?;
    for (axis, wanted) in (0..b.rank(x)).rev().zip(shape.iter().rev()) {
        x = stretched(b, x, axis, wanted)?;
    }
    Ok(b.broadcast_together(&[x, b.full(ValueType::new(ElementType::Bool, &shape[..]), false)?])?[0])
}

/// `x`, with an open `axis` repeated to a `wanted` length that is its own plus some other. A decoder does that to the mask
/// of its new tokens, which is right if there is one of them, or no past.
fn stretched(b: &Builder, x: Value, axis: usize, wanted: &Size) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    if !extent.is_open() || extent.least() != 1 || extent == *wanted || !extent.is_at_most(wanted) {
        return Ok(x);
    }
    b.require((&extent - 1).min(wanted - &extent), 0, || format!("cannot expand {} to {wanted} entries", b.ty(x)))?;
    b.take(x, axis, b.min(b.iota([wanted.clone()], 0)?, &extent - 1)?)
}

fn flatten(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x);
    let at = n.attribute_or("axis", 1i64)?;
    let (rows, columns) = shape.split_at(if at == shape.len() as i64 { shape.len() } else { axis(at, shape.len())? });
    b.reshape(x, [rows.iter().product(), columns.iter().product()])
}

/// `x` with `axis` and all the axes after it as one.
pub(super) fn merged_from(b: &Builder, x: Value, axis: usize) -> Result<Value> {
    let shape = b.shape(x);
    b.reshape(x, [&shape[..axis], &[shape[axis..].iter().product()]].concat())
}

/// `x` with `axis` and the one after it as one.
pub(super) fn merged_with_next(b: &Builder, x: Value, axis: usize) -> Result<Value> {
    let mut shape = b.shape(x);
    let outer = shape.remove(axis);
    shape[axis] = outer * &shape[axis];
    b.reshape(x, shape)
}

fn reshape(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let asked = n.signed_sizes(1)?;
    let ty = b.ty(x);
    let zero_copies = !n.attribute_or("allowzero", false)?;
    let inferred = asked.iter().position(|extent| extent.number() == Some(-1));
    let why = || format!("cannot reshape {ty} to {asked:?}: only one extent may be negative, and it must be -1");
    let extent = |(axis, extent): (usize, &Size)| match extent.number() {
        Some(0) if zero_copies => b.extent(x, axis),
        _ if inferred == Some(axis) => Ok(1.into()),
        Some(..0) => bail!("{}", why()),
        _ => b.require(0, extent, why).map(|()| extent.positive()),
    };
    let mut target = asked.iter().enumerate().map(extent).collect::<Result<Shape>>()?;
    if let Some(axis) = inferred {
        let (whole, known) = without_common_factors(&ty.shape, &target);
        let fits = known != 0 && (whole.is_open() || known.is_open() || whole.remainder(&known) == 0);
        ensure!(fits, Misfit, "cannot reshape {ty} to {asked:?}: no extent fits the -1");
        target[axis] = as_extent(b, &whole.quotient(known), whole.most())?;
    }
    b.reshape(x, target)
}

/// The products of two lists, without the open factors that both have. Those may be 0, and then no division tells.
fn without_common_factors(these: &[Size], those: &[Size]) -> (Size, Size) {
    let mut these = these.to_vec();
    let mut rest = Size::from(1);
    for factor in those {
        match these.iter().position(|own| own.is_open() && own == factor) {
            Some(position) => drop(these.remove(position)),
            None => rest = rest * factor,
        }
    }
    (these.iter().product(), rest)
}

fn squeeze(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x);
    match n.moved_ints("axes", 13, 1)? {
        Some(listed) => without_axes(b, x, &axes(&listed, shape.len())?),
        None => {
            // The rank cannot follow a size, so an open axis stays.
            for extent in shape.iter().filter(|extent| extent.is_open()) {
                b.require(1, (extent - 1).max(-extent + 1), String::new)?;
            }
            b.reshape(x, shape.into_iter().filter(|extent| *extent != 1).collect::<Shape>())
        }
    }
}

/// `x` without `axes`, whose extents must be 1.
pub(super) fn without_axes(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    (0..b.rank(x)).rev().filter(|axis| axes.contains(axis)).try_fold(x, |x, axis| b.squeeze(x, axis))
}

fn tile(b: &Builder, n: &Node) -> Result<Value> {
    common::tile(b, n.input(0)?, &n.sizes(1)?)
}

/// For each element of a matrix of this shape, how far above the main diagonal it lies.
pub(super) fn diagonals(b: &Builder, shape: &[Size]) -> Result<Value> {
    b.sub(b.iota(shape, 1)?, b.iota(shape, 0)?)
}

fn triangle(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x);
    let Some(matrix) = shape.last_chunk::<2>() else { bail!("{} holds no matrices", b.ty(x)) };
    let edge = n.optional_input(1)?.map_or_else(|| b.scalar(ElementType::I64, 0), |k| b.reshape(k, &[]))?;
    let diagonal = diagonals(b, matrix)?;
    let (low, high) = if n.attribute_or("upper", true)? { (edge, diagonal) } else { (diagonal, edge) };
    b.select(b.less_equal(low, high)?, x, 0)
}

fn transpose(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.transpose(x, &n.attribute_or::<Vec<usize>>("perm", (0..b.rank(x)).rev().collect())?)
}

fn unsqueeze(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let Some(listed) = n.moved_ints("axes", 13, 1)? else { bail!("its axes are missing") };
    let mut axes = axes(&listed, b.rank(x) + listed.len())?;
    axes.sort_unstable();
    axes.into_iter().try_fold(x, |x, axis| b.unsqueeze(x, axis))
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn tile_needs_a_count_for_each_axis() {
        let model = |repeats| {
            TestModel::new(13).input("x", counting(&[2, 1])).ints("r", repeats).node("Tile", &["x", "r"], &["y"])
        };
        assert_eq!(model(&[2, 2]).value("y"), floats(&[4, 2], &[0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 1.0, 1.0]));
        assert_eq!(model(&[0, 3]).value("y"), counting(&[0, 3]));
        model(&[2]).refuses("y", "one count for each axis");
    }
}
