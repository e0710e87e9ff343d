//! Constants, and tensors that follow a pattern.

use super::normalization::stashed;
use super::prelude::*;
use super::shape::diagonals;
use crate::Status;
use crate::import::indexing;
use crate::tensor::Scalar;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Constant", 1, constant).limits("No strings or sparse tensors"),
    Operator::new("ConstantOfShape", 9, constant_of_shape),
    Operator::new("EyeLike", 9, eye_like),
    Operator::new("OneHot", 9, one_hot),
    Operator::new("Range", 11, range),
    Operator::new("Shape", 1, shape),
    Operator::new("Size", 1, |b, n| b.size_value(b.ty(n.input(0)?).count())),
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
    b.full(ValueType::new(value.element(), n.sizes(0)?), value.reader()(0))
}

fn eye_like(b: &Builder, n: &Node) -> Result<Value> {
    let ty = b.ty(n.input(0)?);
    ensure!(ty.rank() == 2, "its input must be a matrix, not {ty}");
    b.cast(b.equal(diagonals(b, &ty.shape)?, n.attribute_or("k", 0i64)?)?, n.attribute_or("dtype", ty.element)?)
}

/// An index that is out of range is no error here: it turns nothing on.
fn one_hot(b: &Builder, n: &Node) -> Result<Value> {
    let mut indices = b.cast(n.input(0)?, ElementType::I64)?;
    let depth = depth(b, n)?;
    let values = n.input(2)?;
    ensure!(b.shape(values) == [2], "its values must be a pair, not {}", b.ty(values));
    if b.element(n.input(0)?).is_signed() || b.element(n.input(0)?).is_float() {
        indices = b.select(b.less(indices, 0)?, b.add(indices, &depth)?, indices)?;
    }
    let axis = axis(n.attribute_or("axis", -1)?, b.rank(indices) + 1)?;
    b.select(indexing::one_hot(b, indices, axis, depth)?, b.slice(values, 0, 1..2)?, b.slice(values, 0, 0..1)?)
}

fn depth(b: &Builder, n: &Node) -> Result<Size> {
    let depth = n.input(1)?;
    if n.fold(depth)?.is_some() {
        return Ok(sizes(&[n.scalar(1)?.to_i64()])?[0].into());
    }
    let depth = b.cast(b.reshape(depth, &[])?, ElementType::I64)?;
    let Some(known) = n.known_size(depth)? else { return n.length(1, depth) };
    b.require(0, &known, || format!("its depth {known} is negative"))?;
    Ok(known.positive())
}

fn range(b: &Builder, n: &Node) -> Result<Value> {
    let inputs = [n.input(0)?, n.input(1)?, n.input(2)?];
    let first = inputs[0];
    let element = b.element(stashed(b, n, first)?);
    if inputs.iter().all(|&input| b.is_known(input)) {
        let [start, limit, delta] = [n.scalar(0)?, n.scalar(1)?, n.scalar(2)?];
        let steps = b.cast(b.iota(&[fixed_length(start, limit, delta)?], 0)?, element)?;
        return b.narrow(b.add(b.mul(steps, delta)?, start)?, b.element(first));
    }
    ensure!(inputs.iter().all(|&input| b.element(input) == b.element(first)), "its inputs must be of one type");
    let [start, limit, delta] = [b.reshape(first, &[])?, b.reshape(inputs[1], &[])?, b.reshape(inputs[2], &[])?];
    let culprit = [1, 0, 2].into_iter().find(|&index| !b.is_known(inputs[index])).unwrap_or(1);
    let mut steps = b.cast(b.iota([n.length(culprit, open_length(b, n, [start, limit, delta])?)?], 0)?, element)?;
    if !is_number(n, delta, 1.0)? {
        steps = b.mul(steps, b.cast(delta, element)?)?;
    }
    if !is_number(n, start, 0.0)? {
        steps = b.add(steps, b.cast(start, element)?)?;
    }
    b.narrow(steps, b.element(first))
}

fn is_number(n: &Node, scalar: Value, number: f64) -> Result<bool> {
    Ok(n.fold(scalar)?.is_some_and(|tensor| tensor.reader()(0).to_f64() == number))
}

fn fixed_length(start: Scalar, limit: Scalar, delta: Scalar) -> Result<usize> {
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
    Ok(length.try_into().unwrap_or(usize::MAX))
}

/// The `i64` length of a range, or a negative number. It is the limit itself if it can be, which other nodes may use too.
fn open_length(b: &Builder, n: &Node, [start, limit, delta]: [Value; 3]) -> Result<Value> {
    ensure!(!is_number(n, delta, 0.0)?, "its step is 0");
    let is_float = b.element(start).is_float();
    let wide = |x: Value| b.cast(x, if is_float { ElementType::F64 } else { ElementType::I64 });
    let mut span = if is_number(n, start, 0.0)? { wide(limit)? } else { b.sub(wide(limit)?, wide(start)?)? };
    if !is_number(n, delta, 1.0)? {
        let delta = wide(delta)?;
        let step = b.unary(ScalarOp::Abs, delta)?;
        let forward = b.select(b.less(delta, 0)?, b.unary(ScalarOp::Neg, span)?, span)?;
        let forward = b.check(b.less(0, step)?, Status::InvalidValue, b.max(forward, 0)?)?;
        span = if is_float { b.div(forward, step)? } else { b.div(b.add(forward, b.sub(step, 1)?)?, b.max(step, 1)?)? };
    }
    b.cast(if is_float { b.unary(ScalarOp::Ceil, span)? } else { span }, ElementType::I64)
}

fn shape(b: &Builder, n: &Node) -> Result<Value> {
    let shape = b.shape(n.input(0)?);
    let rank = shape.len() as i64;
    let position = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    let start = position(n.attribute_or("start", 0)?);
    let end = position(n.attribute_or("end", rank)?);
    b.size_vector(&shape[start..end.max(start)])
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
