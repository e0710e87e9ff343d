//! Random operators. An element's noise follows from the node's [seed](Node::seed) and its own row-major position.

use super::checked::extents;
use super::prelude::*;
use crate::tensor::ElementType::{F32, F64, I32, I64};

const LIMITS: &str = "The [noise](limits.md#random-operators) is not that of other runtimes";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Bernoulli", 15, bernoulli).limits(LIMITS),
    Operator::new("Multinomial", 7, multinomial).limits(LIMITS),
    Operator::new("RandomNormal", 1, |b, n| normal(b, n, stated(n)?)).limits(LIMITS),
    Operator::new("RandomNormalLike", 1, |b, n| normal(b, n, like(b, n)?)).limits(LIMITS),
    Operator::new("RandomUniform", 1, |b, n| uniform(b, n, stated(n)?)).limits(LIMITS),
    Operator::new("RandomUniformLike", 1, |b, n| uniform(b, n, like(b, n)?)).limits(LIMITS),
];

/// The type that the attributes state.
fn stated(n: &Node) -> Result<ValueType> {
    Ok(ValueType::new(n.attribute_or("dtype", F32)?, n.attribute::<Vec<usize>>("shape")?))
}

/// The type of the input, unless an attribute states another element.
fn like(b: &Builder, n: &Node) -> Result<ValueType> {
    let ty = b.ty(n.input(0)?);
    Ok(ValueType { element: n.attribute_or("dtype", ty.element)?, ..ty })
}

fn seed(b: &Builder, n: &Node) -> Result<Value> {
    let stated = n.attribute_or("seed", 0.0f32)?;
    b.seed_of_pass(n.seed()?, b.scalar(I64, i64::from(stated.to_bits()))?)
}

/// The type in which noise of the float type `element` is computed.
fn precision(element: ElementType) -> Result<ElementType> {
    ensure!(element.is_float(), "it needs floats, not {element}");
    Ok(if element == F64 { F64 } else { F32 })
}

fn normal(b: &Builder, n: &Node, ty: ValueType) -> Result<Value> {
    let noise = b.cast(b.normal_noise(&ty.shape, seed(b, n)?)?, precision(ty.element)?)?;
    b.narrow(b.add(b.mul(noise, n.attribute_or("scale", 1.0f32)?)?, n.attribute_or("mean", 0.0f32)?)?, ty.element)
}

fn uniform(b: &Builder, n: &Node, ty: ValueType) -> Result<Value> {
    let low = n.attribute_or("low", 0.0f32)?;
    let high = n.attribute_or("high", 1.0f32)?;
    let noise = b.cast(b.uniform_noise(&ty.shape, seed(b, n)?)?, precision(ty.element)?)?;
    let y = b.add(b.mul(noise, f64::from(high) - f64::from(low))?, low)?;
    // The sum may round up to the end that is left out.
    b.narrow(if low < high { b.min(y, high.next_down())? } else { y }, ty.element)
}

fn bernoulli(b: &Builder, n: &Node) -> Result<Value> {
    let chances = n.input(0)?;
    let ty = like(b, n)?;
    let wide = precision(b.element(chances))?;
    let noise = b.cast(b.uniform_noise(&ty.shape, seed(b, n)?)?, wide)?;
    b.cast(b.less(noise, b.cast(chances, wide)?)?, ty.element)
}

/// The input holds the logarithms of weights. A sample is the number of classes whose running total it reaches.
fn multinomial(b: &Builder, n: &Node) -> Result<Value> {
    let logits = n.input(0)?;
    let logits = b.cast(logits, precision(b.element(logits))?)?;
    let [batch, classes] = extents(b, logits)?;
    let element = n.attribute_or("dtype", I32)?;
    ensure!(matches!(element, I32 | I64), "its dtype must be i32 or i64, not {element}");
    let shape = [batch, n.attribute_or("sample_size", 1usize)?.into(), 1.into()];
    b.require(shape[0].min(&shape[1]).indicator(), &classes, || format!("{} has no class to choose", b.ty(logits)))?;

    let weights = b.unary(ScalarOp::Exp, b.sub(logits, b.reduce_keeping(ReduceOp::Max, logits, &[1])?)?)?;
    let totals = b.unsqueeze(b.cumulate(ReduceOp::Sum, weights, 1)?, 1)?;
    let noise = b.cast(b.uniform_noise(&shape, seed(b, n)?)?, b.element(totals))?;
    let marks = b.mul(noise, b.reduce_keeping(ReduceOp::Max, totals, &[2])?)?;
    b.reduce(ReduceOp::Sum, b.cast(b.less_equal(totals, marks)?, element)?, &[2])
}
