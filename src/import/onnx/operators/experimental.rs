//! Operators that ONNX tried and dropped. ONNX Runtime keeps them in the default domain, and old converters wrote them.

use super::checked::extents;
use super::named::{ALL, Activation};
use super::prelude::*;

const OWN: &str = "ONNX Runtime's own";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Affine", 1, |b, n| activation(b, n, "Affine")).limits(OWN),
    Operator::new("Crop", 1, crop).limits(OWN),
    Operator::new("ImageScaler", 1, image_scaler).limits(OWN),
    Operator::new("ParametricSoftplus", 1, |b, n| activation(b, n, "ParametricSoftplus")).limits(OWN),
    Operator::new("Scale", 1, |b, n| widened(b, n.input(0)?, |x| scale(b, n, x))).limits(OWN),
    Operator::new("ScaledTanh", 1, |b, n| activation(b, n, "ScaledTanh")).limits(OWN),
];

fn activation(b: &Builder, n: &Node, name: &str) -> Result<Value> {
    let given = [n.optional_attribute("alpha")?, n.optional_attribute("beta")?];
    Activation::named(name, ALL, |parameter| given[parameter])?.apply(b, n.input(0)?)
}

fn scale(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    b.mul(x, n.attribute_or("scale", 1.0f32)?)
}

fn image_scaler(b: &Builder, n: &Node) -> Result<Value> {
    let bias = b.constant(Tensor::vector(&n.attribute_or("bias", vec![0.0f32])?))?;
    widened(b, n.input(0)?, |x| b.add(scale(b, n, x)?, b.broadcast_along(b.cast(bias, b.element(x))?, 1, b.shape(x))?))
}

/// Takes a border off each image. The attribute `scale` is the height and the width of what is left.
fn crop(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let [_, _, height, width] = extents(b, x)?;
    let border: Vec<usize> = n.attribute("border")?;
    let [left, top, right, bottom] = border[..] else { bail!("border is {border:?}, but must be 4 numbers") };
    let [rows, columns] = match n.attribute_or("scale", Vec::<usize>::new())?[..] {
        [] => [height - top - bottom, width - left - right],
        [rows, columns] => [rows.into(), columns.into()],
        ref other => bail!("scale is {other:?}, but must be 2 numbers"),
    };
    b.require(0, rows.min(&columns), || format!("the border {border:?} is wider than {}", b.ty(x)))?;
    b.strided_slice(b.strided_slice(x, 2, top, 1, rows.positive())?, 3, left, 1, columns.positive())
}
