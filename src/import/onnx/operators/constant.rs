//! Constants, and tensors that follow a pattern.

use super::normalization::stashed;
use super::prelude::*;
use super::shape::diagonals;
use crate::tensor::Scalar;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Constant", 1, constant).limits("No strings or sparse tensors"),
    Operator::new("ConstantOfShape", 9, constant_of_shape),
    Operator::new("EyeLike", 9, eye_like),
    Operator::new("OneHot", 9, one_hot),
    Operator::new("Range", 11, range),
    Operator::new("Shape", 1, shape),
    Operator::new("Size", 1, |b, n| b.scalar(ElementType::I64, b.ty(n.input(0)?).len() as i64)),
];

fn constant(b: &Builder, n: &Node) -> Result<Value> {
    let spellings = [
        n.tensor_attribute("value")?,
        n.optional_attribute::<f32>("value_float")?.map(|value| Tensor::scalar(ElementType::F32, value)),
        n.optional_attribute::<i64>("value_int")?.map(|value| Tensor::scalar(ElementType::I64, value)),
        n.optional_attribute::<Vec<f32>>("value_floats")?.map(|values| Tensor::vector(&values)),
        n.optional_attribute::<Vec<i64>>("value_ints")?.map(|values| Tensor::vector(&values)),
    ];
    let mut given = spellings.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(tensor), None) => b.constant(tensor),
        _ => bail!(UnsupportedType, "it must have exactly one value, and strings and sparse tensors are not supported"),
    }
}

fn constant_of_shape(b: &Builder, n: &Node) -> Result<Value> {
    let value = n.tensor_attribute("value")?.unwrap_or_else(|| Tensor::scalar(ElementType::F32, 0));
    ensure!(value.len() == 1, "its value must have one element, but is {}", value.ty());
    b.full(&TensorType::new(value.element(), sizes(&n.ints(0)?)?), value.reader()(0))
}

fn eye_like(b: &Builder, n: &Node) -> Result<Value> {
    let ty = b.ty(n.input(0)?);
    ensure!(ty.rank() == 2, "its input must be a matrix, not {ty}");
    b.cast(b.equal(diagonals(b, &ty.shape)?, n.attribute_or("k", 0i64)?)?, n.attribute_or("dtype", ty.element)?)
}

/// An index that is out of range is no error here: it turns nothing on.
fn one_hot(b: &Builder, n: &Node) -> Result<Value> {
    let mut indices = b.cast(n.input(0)?, ElementType::I64)?;
    let depth = n.scalar(1)?.to_i64();
    let values = n.input(2)?;
    ensure!(b.shape(values) == [2], "its values must be a pair, not {}", b.ty(values));
    if b.element(n.input(0)?).is_signed() || b.element(n.input(0)?).is_float() {
        indices = b.select(b.less(indices, 0)?, b.add(indices, depth)?, indices)?;
    }
    let mut shape = b.shape(indices);
    let axis = axis(n.attribute_or("axis", -1)?, shape.len() + 1)?;
    shape.insert(axis, sizes(&[depth])?[0]);
    let is_hot = b.equal(b.unsqueeze(indices, axis)?, b.iota(&shape, axis)?)?;
    b.select(is_hot, b.slice(values, 0, 1..2)?, b.slice(values, 0, 0..1)?)
}

fn range(b: &Builder, n: &Node) -> Result<Value> {
    let start = n.scalar(0)?;
    let limit = n.scalar(1)?;
    let delta = n.scalar(2)?;
    ensure!(delta.to_f64() != 0.0, "its step is 0");
    let length = match (start, limit, delta) {
        (Scalar::Int(start), Scalar::Int(limit), Scalar::Int(delta)) => {
            ((limit - start) * delta.signum()).max(0).unsigned_abs().div_ceil(delta.unsigned_abs())
        }
        (Scalar::Float(from), Scalar::Float(to), Scalar::Float(step)) => {
            let steps = (to - from) / step;
            ensure!(!steps.is_nan(), "the range from {start} to {limit} in steps of {delta} has no length");
            steps.ceil() as u128
        }
        _ => bail!("its inputs must be of one type"),
    };
    let steps = b.iota(&[length.try_into().unwrap_or(usize::MAX)], 0)?;
    let first = n.input(0)?;
    let steps = b.cast(steps, b.element(stashed(b, n, first)?))?;
    b.narrow(b.add(b.mul(steps, delta)?, start)?, b.element(first))
}

fn shape(b: &Builder, n: &Node) -> Result<Value> {
    let shape: Vec<i64> = b.shape(n.input(0)?).into_iter().map(|extent| extent as i64).collect();
    let rank = shape.len() as i64;
    let position = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    let start = position(n.attribute_or("start", 0)?);
    let end = position(n.attribute_or("end", rank)?);
    b.constant(Tensor::vector(&shape[start..end.max(start)]))
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn integer_ranges_are_exact() {
        let range = |start, limit, delta| {
            let model = TestModel::new(11).ints("start", &[start]).ints("limit", &[limit]).ints("delta", &[delta]);
            model.node("Range", &["start", "limit", "delta"], &["y"])
        };
        let big = 1i64 << 62;
        assert_eq!(range(big, big + 3, 2).value("y"), tensor(&[2], &[big, big + 2]));
        assert_eq!(range(i64::MIN, i64::MAX, big).value("y"), tensor(&[4], &[i64::MIN, -big, 0, big]));
        assert_eq!(range(0, 5, -1).value("y"), tensor::<i64>(&[0], &[]));
        range(0, 5, 0).refuses("y", "step is 0");
    }
}
