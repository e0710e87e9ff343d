//! SVDF, and what it shares with the other layers that keep state from one run to the next, in variable tensors.

use super::operands::operand_type;
use super::prelude::*;
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[Operator::new("SVDF", 4, svdf).limits("float32, hybrid and int8")];

/// An input of this shape to compute with: floats, or integers less their zero point.
pub(super) fn operand(b: &Builder, n: &Node, index: usize, shape: impl Into<Shape>) -> Result<Value> {
    let x = n.input(index)?;
    let is_real = b.element(n.input(0)?) == F32;
    ensure!(is_real || b.element(x).is_integer(), "its input {index} is {}, but must hold integers", b.ty(x));
    let x = match b.element(x) {
        _ if is_real => n.real_weights(index)?,
        I8 | I16 if n.input_info(index)?.is_quantized() => n.centered_input(index)?,
        _ => x,
    };
    let shape = shape.into();
    if n.input_info(index)?.is_variable {
        return b.reshape(x, shape);
    }
    b.conform(x, &shape, || format!("its input {index} is {}, but must be {shape:?}", b.ty(x)))
}

pub(super) fn scale(n: &Node, index: usize) -> Result<f64> {
    Ok(n.input_quantization(index)?.scale.into())
}

/// The integers of the quantized input `index`.
pub(super) fn codes(n: &Node, index: usize) -> Result<Codes> {
    let element = n.input_info(index)?.element()?;
    let zero_point = n.input_quantization(index)?.zero_point;
    ensure!(matches!(element, I8 | I16), "its state cannot be {element}");
    Ok(Codes { element, zero_point, range: fixed_point::limits(element) })
}

/// `x` times the transpose of `weights`.
pub(super) fn project(b: &Builder, x: Value, weights: Value) -> Result<Value> {
    b.matmul(x, b.transpose(weights, &[1, 0])?)
}

/// Filters over features, whose recent results are the state. Filters over time weigh those, and each unit adds up
/// `rank` of them.
fn svdf(b: &Builder, n: &Node) -> Result<Value> {
    const STATE: usize = 4;
    let [input, weights] = [b.shape(n.input(0)?), b.shape(n.input(2)?)];
    ensure!(input.len() == 2 && weights.len() == 2, "its input and its weights must be matrices");
    let features = b.fixed(&input[1])?;
    let [filters, memory] = [b.fixed(&weights[0])?, b.fixed(&weights[1])?];
    let batched = |rows: usize, columns: usize| [input[0].clone(), rows.into(), columns.into()];
    let rank = n.size_option(0, "rank", 0)?;
    ensure!(filters % rank == 0 && memory > 0, "its weights do not fit the rank {rank}");
    let units = filters / rank;
    let is_real = operand_type(n, &[F32, I8])? == F32;
    let mut latest = project(b, operand(b, n, 0, &input)?, operand(b, n, 1, &[filters, features])?)?;
    if !is_real {
        let multiplier = Multiplier::new(scale(n, 0)? * scale(n, 1)? / scale(n, STATE)?)?;
        latest = codes(n, STATE)?.requantize(b, latest, &[multiplier])?;
    }
    let earlier = b.slice(b.reshape(n.input(STATE)?, batched(filters, memory))?, 2, 1..memory)?;
    n.update(STATE, b.concat(&[earlier, b.unsqueeze(latest, 2)?], 2)?)?;

    let weighed = b.mul(operand(b, n, STATE, batched(filters, memory))?, operand(b, n, 2, &[filters, memory])?)?;
    let mut sums = b.reduce(ReduceOp::Sum, b.reshape(weighed, batched(units, rank * memory))?, &[2])?;
    if n.has_input(3) {
        sums = b.add(sums, operand(b, n, 3, &[units])?)?;
    }
    if is_real {
        return Activation::of(n, 1)?.apply(b, sums);
    }
    // On integers the reference leaves the activation to the output's range.
    let factor = scale(n, STATE)? * scale(n, 2)? / f64::from(n.output_quantization()?.scale);
    Activation::None.codes(n)?.requantize(b, sums, &[Multiplier::new(factor)?])
}
