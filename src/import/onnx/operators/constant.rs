//! Operators whose results are known at compile time.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Constant", 1, constant).limits("No strings or sparse tensors"),
    Operator::new("ConstantOfShape", 9, constant_of_shape),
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
        _ => bail!("it must have exactly one value, and strings and sparse tensors are not supported"),
    }
}

fn constant_of_shape(b: &Builder, n: &Node) -> Result<Value> {
    let value = n.tensor_attribute("value")?.unwrap_or_else(|| Tensor::scalar(ElementType::F32, 0));
    ensure!(value.len() == 1, "its value must have one element, but is {}", value.ty());
    b.full(&TensorType::new(value.element(), sizes(&n.ints(0)?)?), value.reader()(0))
}

fn range(b: &Builder, n: &Node) -> Result<Value> {
    let (start, limit, delta) = (n.scalar(0)?, n.scalar(1)?, n.scalar(2)?);
    ensure!(delta.to_f64() != 0.0, "its step is 0");
    let length = ((limit.to_f64() - start.to_f64()) / delta.to_f64()).ceil() as usize;
    widened(b, n.input(0)?, |first| {
        let steps = b.cast(b.iota(&[length], 0)?, b.element(first))?;
        b.add(b.mul(steps, delta)?, start)
    })
}

fn shape(b: &Builder, n: &Node) -> Result<Value> {
    let shape: Vec<i64> = b.shape(n.input(0)?).into_iter().map(|extent| extent as i64).collect();
    let rank = shape.len() as i64;
    let position = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    let (start, end) = (position(n.attribute_or("start", 0)?), position(n.attribute_or("end", rank)?));
    b.constant(Tensor::vector(&shape[start..end.max(start)]))
}
