//! Normalizations.

use super::prelude::*;
use super::reduction::{l1_norm, l2_norm};
use super::shape::merged_from;
use crate::graph::{Normalization, WindowAxis};
use crate::import::onnx::training::{Phase, initializer};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("BatchNormalization", 7, batch_normalization).limits("Training mode from opset 14"),
    Operator::new("GroupNormalization", 18, group_normalization),
    Operator::new("InstanceNormalization", 6, instance_normalization),
    Operator::multiple("LayerNormalization", 1, layer_normalization),
    Operator::new("LpNormalization", 1, lp_normalization),
    Operator::new("LRN", 1, local_response_normalization),
    Operator::new("MeanVarianceNormalization", 9, mean_variance_normalization),
    Operator::new("RMSNormalization", 23, rms_normalization),
    Operator::multiple("SimplifiedLayerNormalization", 1, simplified_layer_normalization).limits("ONNX Runtime's own"),
];

/// `x * scale + shift`, with the arithmetic on the statistics kept apart so that it folds to two vectors.
fn batch_normalization(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let epsilon = epsilon(n)?;
    let momentum = n.attribute_or("momentum", 0.9f32)?;
    let input = b.ty(n.input(0)?);
    // A vector is a batch with one channel.
    let shape = if input.rank() == 1 { [input.count(), 1.into()].into() } else { input.shape.clone() };
    ensure!(shape.len() > 1, "{input} has no channels");
    let x = b.reshape(b.widen(n.input(0)?)?, &shape)?;
    // Before opset 9, each position could have statistics of its own.
    let features = if n.opset >= 9 || n.attribute_or("spatial", true)? { &shape[1..2] } else { &shape[1..] };
    let parameter = |index: usize| {
        let value = n.input(index)?;
        b.conform(value, features, || format!("its input {index} is {}, but {input} needs {features:?}", b.ty(value)))?;
        b.cast(value, b.element(x))
    };
    let spread = |value: Value| match features {
        [_] => b.broadcast_along(value, 1, &shape),
        _ => b.broadcast(value, &shape),
    };
    let mut mean = parameter(3)?;
    let mut variance = parameter(4)?;
    let mut running = Vec::new();
    let is_stored_training = n.opset >= 14 && n.attribute_or("training_mode", false)?;
    let stored = [initializer(b, n.input(3)?, |_| false), initializer(b, n.input(4)?, |_| false)];
    let (is_training, step) = match (n.phase(), stored) {
        (Phase::Inference(findings), [Some(mean), Some(variance)]) => {
            findings.statistics.borrow_mut().extend([mean, variance]);
            (false, None)
        }
        (Phase::Training(step), [Some((mean, _)), Some((variance, _))]) => (true, Some((step, [mean, variance]))),
        // Statistics that are no initializers cannot follow the batches, so training must see what inference will.
        _ => (is_stored_training, None),
    };
    if is_training {
        let others: Vec<usize> = (0..shape.len()).filter(|axis| !(1..=features.len()).contains(axis)).collect();
        let count: Size = others.iter().map(|&axis| &shape[axis]).product();
        let batch = moments(b, x, &others)?;
        mean = b.reshape(batch.0, features)?;
        variance = b.reshape(batch.1, features)?;
        for (index, current) in [(3, mean), (4, variance)] {
            let updated = b.add(b.mul(parameter(index)?, momentum)?, b.mul(current, 1.0 - momentum)?)?;
            running.push(b.narrow(updated, b.element(n.input(index)?))?);
        }
        // The operator's own outputs average the batch's variance. Training, like PyTorch, takes the unbiased estimate.
        if let Some((step, names)) = step {
            step.update(b, &names[0], mean, momentum)?;
            let unbiased = match count.number() {
                Some(count) => b.mul(variance, count as f64 / (count - 1).max(1) as f64)?,
                None => b.div(b.mul(variance, &count)?, (count - 1).max(1))?,
            };
            step.update(b, &names[1], unbiased, momentum)?;
        }
    } else if is_stored_training {
        running = vec![n.input(3)?, n.input(4)?];
    }
    let scale = b.div(parameter(1)?, b.unary(ScalarOp::Sqrt, b.add(variance, epsilon)?)?)?;
    let shift = b.sub(parameter(2)?, b.mul(mean, scale)?)?;
    let y = b.add(b.mul(x, spread(scale)?)?, spread(shift)?)?;
    Ok([vec![b.narrow(b.reshape(y, &input.shape)?, input.element)?], running].concat())
}

/// `x` in the type to compute in. `stash_type` can ask for more precision than the widened type's, but never gets less.
pub(super) fn stashed(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    match n.optional_attribute("stash_type")? {
        Some(ElementType::F64) if b.element(x).is_float() => b.cast(x, ElementType::F64),
        _ => b.widen(x),
    }
}

fn epsilon(n: &Node) -> Result<f64> {
    n.attribute_or("epsilon", 1e-5f32).map(f64::from)
}

/// The mean along `axes`, and the variance about it.
fn moments(b: &Builder, x: Value, axes: &[usize]) -> Result<(Value, Value)> {
    let mean = b.mean_keeping(x, axes)?;
    let centered = b.sub(x, mean)?;
    Ok((mean, b.mean_keeping(b.mul(centered, centered)?, axes)?))
}

/// What a normalization over `axis` and the axes after it subtracts, and what it then multiplies by.
pub(super) fn statistics(b: &Builder, kind: Normalization, x: Value, axis: usize, epsilon: f64) -> Result<[Value; 2]> {
    let axes: Vec<usize> = (axis..b.rank(x)).collect();
    let (mean, spread) = match kind {
        Normalization::Standard => moments(b, x, &axes)?,
        Normalization::RootMeanSquare => {
            let squares = b.mean_keeping(b.mul(x, x)?, &axes)?;
            (b.full(b.ty(squares), 0)?, squares)
        }
    };
    Ok([mean, b.div(1, b.unary(ScalarOp::Sqrt, b.add(spread, epsilon)?)?)?])
}

/// Normalizes over `axis` and all the axes after it, then applies the scale.
fn normalize_from(b: &Builder, n: &Node, kind: Normalization, x: Value, axis: usize) -> Result<Value> {
    let y = b.reshape(b.normalize(kind, merged_from(b, x, axis)?, axis, epsilon(n)?)?, b.shape(x))?;
    b.mul(y, spread_like(b, n.input(1)?, y)?)
}

/// `parameter` with the element type and the shape of `x`.
pub(super) fn spread_like(b: &Builder, parameter: Value, x: Value) -> Result<Value> {
    b.broadcast(b.cast(parameter, b.element(x))?, b.shape(x))
}

fn layer_normalization(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = stashed(b, n, n.input(0)?)?;
    let axis = n.axis(x, -1)?;
    let y = normalize_from(b, n, Normalization::Standard, x, axis)?;
    let y = n.optional_input(2)?.map_or(Ok(y), |bias| b.add(y, spread_like(b, bias, y)?))?;
    let mut outputs = vec![b.narrow(y, b.element(n.input(0)?))?];
    if n.output_count() > 1 {
        let [mean, inverse_deviation] = statistics(b, Normalization::Standard, x, axis, epsilon(n)?)?;
        let element = n.attribute_or("stash_type", ElementType::F32)?;
        outputs.extend([b.narrow(mean, element)?, b.narrow(inverse_deviation, element)?]);
    }
    Ok(outputs)
}

/// The result is of the scale's type.
fn rms_normalization(b: &Builder, n: &Node) -> Result<Value> {
    let x = stashed(b, n, n.input(0)?)?;
    b.narrow(normalize_from(b, n, Normalization::RootMeanSquare, x, n.axis(x, -1)?)?, b.element(n.input(1)?))
}

/// RMSNormalization, under the name that ONNX Runtime gave it first.
fn simplified_layer_normalization(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = stashed(b, n, n.input(0)?)?;
    let [_, inverse] = statistics(b, Normalization::RootMeanSquare, x, n.axis(x, -1)?, epsilon(n)?)?;
    Ok(vec![rms_normalization(b, n)?, b.narrow(inverse, n.attribute_or("stash_type", ElementType::F32)?)?])
}

fn instance_normalization(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, n.input(0)?, |x| scale_and_shift(b, n, normalize_groups(b, n, x, &b.extent(x, 1)?)?))
}

fn group_normalization(b: &Builder, n: &Node) -> Result<Value> {
    let x = stashed(b, n, n.input(0)?)?;
    let groups = &n.attribute::<usize>("num_groups")?.into();
    let y = normalize_groups(b, n, x, groups)?;
    // Before opset 21, a whole group shared its scale and bias.
    let y = if n.opset < 21 {
        b.reshape(scale_and_shift(b, n, grouped(b, y, groups)?)?, b.shape(x))?
    } else {
        scale_and_shift(b, n, y)?
    };
    b.narrow(y, b.element(n.input(0)?))
}

/// `x`, of shape `[n, c, space..]`, as `[n, groups, elements]`.
fn grouped(b: &Builder, x: Value, groups: &Size) -> Result<Value> {
    let channels = b.extent(x, 1)?;
    let shape = b.shape(x);
    let each = if channels == *groups { 1.into() } else { channels.quotient(groups).positive() };
    b.agree(&each * groups, channels, || format!("the channels of {} do not make {groups} equal groups", b.ty(x)))?;
    b.reshape(x, [shape[0].clone(), groups.clone(), each * shape[2..].iter().product::<Size>()])
}

pub(super) fn normalize_groups(b: &Builder, n: &Node, x: Value, groups: &Size) -> Result<Value> {
    b.reshape(b.normalize(Normalization::Standard, grouped(b, x, groups)?, 2, epsilon(n)?)?, b.shape(x))
}

/// Applies the scale and the bias of each channel.
pub(super) fn scale_and_shift(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    let shape = b.shape(x);
    let channels = b.extent(x, 1)?;
    let parameter = |index: usize| {
        let value = n.input(index)?;
        b.conform(value, [channels.clone()], || {
            format!("its input {index} is {}, but must have {channels} entries", b.ty(value))
        })?;
        b.broadcast_along(b.cast(value, b.element(x))?, 1, &shape)
    };
    b.add(b.mul(x, parameter(1)?)?, parameter(2)?)
}

fn lp_normalization(b: &Builder, n: &Node) -> Result<Value> {
    let norm = match n.attribute_or("p", 2i64)? {
        1 => l1_norm,
        2 => l2_norm,
        p => bail!("p is {p}, but must be 1 or 2"),
    };
    widened(b, n.input(0)?, |x| {
        // Dividing by the greatest magnitude first keeps the sum from overflowing or vanishing.
        let axes = [n.axis(x, -1)?];
        let greatest = b.reduce_keeping(ReduceOp::Max, b.unary(ScalarOp::Abs, x)?, &axes)?;
        let scaled = b.div(x, b.select(b.less(greatest, f64::INFINITY)?, greatest, 1)?)?;
        b.select(b.equal(greatest, 0)?, 0, b.div(scaled, norm(b, scaled, &axes)?)?)
    })
}

/// Unlike the others, this adds its epsilon outside the root.
fn mean_variance_normalization(b: &Builder, n: &Node) -> Result<Value> {
    let listed = n.attribute_or("axes", vec![0i64, 2, 3])?;
    let epsilon = n.attribute_or("epsilon", 1e-9f32)?;
    widened(b, n.input(0)?, |x| {
        let axes = if listed.is_empty() { (0..b.rank(x)).collect() } else { axes(&listed, b.rank(x))? };
        let (mean, variance) = moments(b, x, &axes)?;
        b.div(b.sub(x, mean)?, b.add(b.unary(ScalarOp::Sqrt, variance)?, epsilon)?)
    })
}

fn local_response_normalization(b: &Builder, n: &Node) -> Result<Value> {
    let alpha = n.attribute_or("alpha", 1e-4f32)?;
    let beta = n.attribute_or("beta", 0.75f32)?;
    let bias = n.attribute_or("bias", 1.0f32)?;
    let size = n.attribute::<usize>("size")?;
    widened(b, n.input(0)?, |x| {
        // The channels become the first spatial axis of a pool.
        let mut window = vec![WindowAxis { padding: [size.saturating_sub(1) / 2, size / 2], ..WindowAxis::new(size) }];
        window.resize(b.rank(x).max(2) - 1, WindowAxis::new(1));
        let sums = b.squeeze(b.pool(ReduceOp::Sum, b.unsqueeze(b.mul(x, x)?, 1)?, &window)?, 1)?;
        b.div(x, b.pow(b.add(b.mul(sums, f64::from(alpha) / size as f64)?, bias)?, beta)?)
    })
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn a_group_shares_its_scale_before_opset_21() {
        let model = |opset| {
            let model = TestModel::new(opset).input("x", counting(&[1, 4])).input("p", floats(&[2], &[1.0, 10.0]));
            model.node("GroupNormalization", &["x", "p", "p"], &["y"]).with("num_groups", 2).with("epsilon", 0.0)
        };
        assert_eq!(model(18).value("y"), floats(&[1, 4], &[0.0, 2.0, 0.0, 20.0]));
        model(21).refuses("y", "must have 4 entries");
    }

    #[test]
    fn lp_normalization_handles_zero_and_extreme_rows() {
        let model = TestModel::new(22).input("x", floats(&[3, 2], &[0.0, 0.0, 1e30, 0.0, 0.0, -1e-30]));
        let y = model.node("LpNormalization", &["x"], &["y"]).value("y");
        assert_eq!(y, floats(&[3, 2], &[0.0, 0.0, 1.0, 0.0, 0.0, -1.0]));
    }
}
