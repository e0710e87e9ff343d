//! Normalizations.

use super::prelude::*;
use crate::graph::{Normalization, WindowAxis};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("BatchNormalization", 7, batch_normalization).limits("Training mode from opset 14"),
    Operator::new("LayerNormalization", 17, layer_normalization),
    Operator::new("LRN", 1, local_response_normalization),
];

/// `x * scale + shift`, with the arithmetic on the statistics kept apart so that it folds to two vectors.
fn batch_normalization(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let (epsilon, momentum) = (n.attribute_or("epsilon", 1e-5f32)?, n.attribute_or("momentum", 0.9f32)?);
    let input = b.ty(n.input(0)?);
    // A vector is a batch with one channel.
    let shape = if input.rank() == 1 { vec![input.len(), 1] } else { input.shape.clone() };
    ensure!(shape.len() > 1, "{input} has no channels");
    let x = b.reshape(b.widen(n.input(0)?)?, &shape)?;
    // Before opset 9, each position could have statistics of its own.
    let features = if n.opset >= 9 || n.attribute_or("spatial", true)? { &shape[1..2] } else { &shape[1..] };
    let parameter = |index: usize| {
        let value = n.input(index)?;
        ensure!(b.shape(value) == features, "its input {index} is {}, but {input} needs {features:?}", b.ty(value));
        b.cast(value, b.element(x))
    };
    let spread = |value: Value| match features {
        [_] => b.broadcast_along(value, 1, &shape),
        _ => b.broadcast(value, &shape),
    };
    let (mut mean, mut variance, mut running) = (parameter(3)?, parameter(4)?, Vec::new());
    if n.opset >= 14 && n.attribute_or("training_mode", false)? {
        let others: Vec<usize> = (0..shape.len()).filter(|&axis| axis != 1).collect();
        let average = |x: Value| b.reshape(b.mean_keeping(x, &others)?, features);
        mean = average(x)?;
        let centered = b.sub(x, spread(mean)?)?;
        variance = average(b.mul(centered, centered)?)?;
        for (index, current) in [(3, mean), (4, variance)] {
            let updated = b.add(b.mul(parameter(index)?, momentum)?, b.mul(current, 1.0 - momentum)?)?;
            running.push(b.cast(updated, b.element(n.input(index)?))?);
        }
    }
    let scale = b.div(parameter(1)?, b.unary(ScalarOp::Sqrt, b.add(variance, epsilon)?)?)?;
    let shift = b.sub(parameter(2)?, b.mul(mean, scale)?)?;
    let y = b.add(b.mul(x, spread(scale)?)?, spread(shift)?)?;
    Ok([vec![b.cast(b.reshape(y, &input.shape)?, input.element)?], running].concat())
}

fn layer_normalization(b: &Builder, n: &Node) -> Result<Value> {
    let epsilon = n.attribute_or("epsilon", 1e-5f32)?;
    n.ignore_attributes(&["stash_type"]);
    widened(b, n.input(0)?, |x| {
        let (shape, axis) = (b.shape(x), n.axis(x, -1)?);
        let rows = b.reshape(x, &[&shape[..axis], &[shape[axis..].iter().product()]].concat())?;
        let y = b.reshape(b.normalize(Normalization::Standard, rows, axis, epsilon.into())?, &shape)?;
        let y = b.mul(y, b.widen(n.input(1)?)?)?;
        n.optional_input(2)?.map_or(Ok(y), |bias| b.add(y, b.widen(bias)?))
    })
}

fn local_response_normalization(b: &Builder, n: &Node) -> Result<Value> {
    let (alpha, beta) = (n.attribute_or("alpha", 1e-4f32)?, n.attribute_or("beta", 0.75f32)?);
    let (bias, size) = (n.attribute_or("bias", 1.0f32)?, n.attribute::<usize>("size")?);
    widened(b, n.input(0)?, |x| {
        // The channels become the first spatial axis of a pool.
        let mut window = vec![WindowAxis { padding: [size.saturating_sub(1) / 2, size / 2], ..WindowAxis::new(size) }];
        window.resize(b.rank(x).max(2) - 1, WindowAxis::new(1));
        let sums = b.squeeze(b.pool(ReduceOp::Sum, b.unsqueeze(b.mul(x, x)?, 1)?, &window)?, 1)?;
        b.div(x, b.pow(b.add(b.mul(sums, f64::from(alpha) / size as f64)?, bias)?, beta)?)
    })
}
