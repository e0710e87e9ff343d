//! Operators that prepare numeric features.

use super::lists::{floats, rows};
use crate::import::common::below;
use crate::import::onnx::operators::prelude::*;
use crate::import::onnx::operators::reduction::{l1_norm, l2_norm};
use crate::tensor::ElementType::{F32, F64};
use crate::tensor::Scalar;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ArrayFeatureExtractor", 1, extract).strings(),
    Operator::new("Binarizer", 1, binarize),
    Operator::new("FeatureVectorizer", 1, join),
    Operator::new("Imputer", 1, impute),
    Operator::new("Normalizer", 1, normalize),
    Operator::new("Scaler", 1, scale),
];

fn extract(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    ensure!(b.rank(x) > 0, "its input must have an axis of features");
    let x = if b.rank(x) == 1 { b.unsqueeze(x, 0)? } else { x };
    let last = b.rank(x) - 1;
    let indices = n.input(1)?;
    b.take(x, last, below(b, b.reshape(indices, [b.ty(indices).count()])?, b.extent(x, last)?)?)
}

fn binarize(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.cast(b.less(n.attribute_or("threshold", 0f32)?, as_floats(b, x)?)?, b.element(x))
}

/// Each input is cut or padded to the width that the node gives for it.
fn join(b: &Builder, n: &Node) -> Result<Value> {
    let inputs = n.inputs()?;
    let widths: Vec<usize> = n.attribute("inputdimensions")?;
    ensure!(widths.len() == inputs.len(), "it has {} inputs, but the widths {widths:?}", inputs.len());
    let part = |(x, width): (Value, usize)| {
        let x = if b.rank(x) < 2 { b.unsqueeze(x, 0)? } else { x };
        let shape = b.shape(x);
        let found: Size = shape[1..].iter().product();
        let x = b.cast(b.reshape(x, [shape[0].clone(), found.clone()])?, F32)?;
        b.pad_by(x, &[[0.into(), 0.into()], [0.into(), -found + width]], 0)
    };
    b.concat(&inputs.into_iter().zip(widths).map(part).collect::<Result<Vec<_>>>()?, 1)
}

fn impute(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let float = Scalar::from(n.attribute_or("replaced_value_float", 0f32)?);
    let integer = Scalar::from(n.attribute_or("replaced_value_int64", 0i64)?);
    let (replaced, imputed) = if b.element(x).is_float() {
        (float, Tensor::vector(&n.attribute::<Vec<f32>>("imputed_value_floats")?))
    } else {
        (integer, Tensor::vector(&n.attribute::<Vec<i64>>("imputed_value_int64s")?))
    };
    let imputed = for_each_feature(b, x, imputed)?;
    if replaced.to_f64().is_nan() {
        b.select(b.equal(x, x)?, x, imputed)
    } else {
        b.select(b.equal(x, replaced)?, imputed, x)
    }
}

fn normalize(b: &Builder, n: &Node) -> Result<Value> {
    type Norm = fn(&Builder, Value, &[usize]) -> Result<Value>;
    let greatest: Norm = |b, x, axes| b.reduce_keeping(ReduceOp::Max, x, axes);
    let norm = n.choice("norm", &[("MAX", greatest), ("L1", l1_norm), ("L2", l2_norm)])?;
    let x = as_floats(b, rows(b, n)?)?;
    let divisor = norm(b, x, &[1])?;
    let y = b.div(x, b.select(b.equal(divisor, 0)?, 1, divisor)?)?;
    b.reshape(b.cast(y, F32)?, b.shape(n.input(0)?))
}

fn scale(b: &Builder, n: &Node) -> Result<Value> {
    let x = as_floats(b, n.input(0)?)?;
    let list = |name, absent: f32| {
        let listed = floats(n, name)?;
        for_each_feature(b, x, if listed.is_empty() { Tensor::vector(&[absent]) } else { Tensor::vector(&listed) })
    };
    b.cast(b.mul(b.sub(x, list("offset", 0.0)?)?, list("scale", 1.0)?)?, F32)
}

/// `x` as `f32`, unless it is `f64`.
pub(super) fn as_floats(b: &Builder, x: Value) -> Result<Value> {
    if b.element(x) == F64 { Ok(x) } else { b.cast(b.widen(x)?, F32) }
}

/// Lays a `list` with one entry, or with one for each feature, over `x`.
fn for_each_feature(b: &Builder, x: Value, list: Tensor) -> Result<Value> {
    let count = list.len();
    let list = b.constant(list.converted(b.element(x))?)?;
    let features = b.shape(x).last().cloned().unwrap_or(1.into());
    if count == 1 {
        return b.squeeze(list, 0);
    }
    b.agree(features, count, || format!("it lists numbers for {count} features, but its input is {}", b.ty(x)))?;
    Ok(list)
}
