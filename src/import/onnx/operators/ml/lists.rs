//! Reading what these operators have in common: rows of features, and weights that are lists in attributes.

use crate::import::onnx::operators::prelude::*;
use crate::tensor::Scalar;

/// The first input as a matrix with a row for each sample. A vector is one row.
pub(super) fn rows(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    match b.rank(x) {
        1 => b.unsqueeze(x, 0),
        2 => Ok(x),
        _ => bail!("its input must be a row of features for each sample, not {}", b.ty(x)),
    }
}

/// The floats of the attribute `name`, of which there may be none.
pub(super) fn floats(n: &Node, name: &str) -> Result<Vec<f32>> {
    n.attribute_or(name, Vec::new())
}

/// The same as a constant of this shape.
pub(super) fn weights(b: &Builder, n: &Node, name: &str, shape: &[usize]) -> Result<Value> {
    let values = floats(n, name)?;
    let fits = shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent)) == Some(values.len());
    ensure!(fits, "the attribute {name:?} has {} numbers, which do not fill the shape {shape:?}", values.len());
    b.constant(Tensor::new(shape, &values)?)
}

/// The numbers of the attribute `name`, which is floats, or else of the tensor attribute `{name}_as_tensor`.
pub(super) fn numbers(n: &Node, name: &str) -> Result<Vec<f64>> {
    let listed = floats(n, name)?;
    let Some(tensor) = n.tensor_attribute(&format!("{name}_as_tensor"))? else {
        return Ok(listed.into_iter().map(f64::from).collect());
    };
    ensure!(listed.is_empty(), "it has {name:?} both as a list and as a tensor");
    Ok(tensor.scalars().map(Scalar::to_f64).collect())
}

/// An `i64` vector.
pub(super) fn positions(b: &Builder, positions: impl IntoIterator<Item = usize>) -> Result<Value> {
    b.constant(Tensor::vector(&positions.into_iter().map(|position| position as i64).collect::<Vec<_>>()))
}

/// Fails unless attributes that list the same things are equally long.
pub(super) fn check_lengths(lists: &[(&str, usize)]) -> Result<()> {
    let (first, count) = lists[0];
    match lists.iter().find(|&&(_, length)| length != count) {
        Some((other, length)) => bail!("the attribute {other:?} has {length} entries, but {first:?} has {count}"),
        None => Ok(()),
    }
}
