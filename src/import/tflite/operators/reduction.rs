//! Operators that combine the elements along axes.

use super::arguments;
use super::binary::requantize_sum;
use super::operands::{operand_type, plain_input};
use super::prelude::*;
use crate::graph::Iteration;
use crate::import::tflite::fixed_math::{headroom, rescale_by};
use ElementType::*;

const SAME_SCALE: &str = "The output is quantized as the input is";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("CUMSUM", 1, cumsum).limits("Not uint8 or int16"),
    Operator::new("MEAN", 3, mean),
    Operator::new("REDUCE_ALL", 1, |b, n| logical(b, n, ReduceOp::Min)),
    Operator::new("REDUCE_ANY", 1, |b, n| logical(b, n, ReduceOp::Max)),
    Operator::new("REDUCE_MAX", 3, |b, n| extreme(b, n, ReduceOp::Max)).limits(SAME_SCALE),
    Operator::new("REDUCE_MIN", 3, |b, n| extreme(b, n, ReduceOp::Min)).limits(SAME_SCALE),
    Operator::new("REDUCE_PROD", 2, product).limits("Not uint8. If quantized, along axes that are fixed"),
    Operator::new("SUM", 2, sum),
];

/// The axes of the first input that the second lists, each once.
fn axes(b: &Builder, n: &Node) -> Result<Vec<usize>> {
    let rank = b.rank(n.input(0)?);
    // A scalar is its own reduction, whatever is listed.
    let listed = if rank == 0 { Vec::new() } else { arguments::axes(&n.ints(1)?, rank)? };
    Ok((0..rank).filter(|axis| listed.contains(axis)).collect())
}

fn reduce(b: &Builder, n: &Node, op: ReduceOp, x: Value) -> Result<Value> {
    if n.flag(0)? { b.reduce_keeping(op, x, &axes(b, n)?) } else { b.reduce(op, x, &axes(b, n)?) }
}

fn logical(b: &Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    operand_type(n, &[Bool])?;
    reduce(b, n, op, n.input(0)?)
}

fn extreme(b: &Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let is_alike = !n.input_info(0)?.is_quantized() || n.input_quantization(0)? == n.output_quantization()?;
    ensure!(is_alike, "its output must have the scale and zero point of its input");
    reduce(b, n, op, n.input(0)?)
}

fn sum(b: &Builder, n: &Node) -> Result<Value> {
    match plain_input(n, 0) {
        Ok(x) => reduce(b, n, ReduceOp::Sum, x),
        Err(_) => quantized_sum(b, n, 1.into()),
    }
}

fn product(b: &Builder, n: &Node) -> Result<Value> {
    match plain_input(n, 0) {
        Ok(x) => reduce(b, n, ReduceOp::Product, x),
        Err(_) => quantized_product(b, n),
    }
}

/// Each factor brings an equal share of the rescaling with it, which keeps the running product within 32 bits.
fn quantized_product(b: &Builder, n: &Node) -> Result<Value> {
    operand_type(n, &[I8, I16])?;
    let x = n.centered_input(0)?;
    let axes = axes(b, n)?;
    let shape = b.shape(reduce(b, n, ReduceOp::Sum, x)?);
    let count = b.fixed(&axes.iter().map(|&axis| b.shape(x)[axis].clone()).product())?;
    ensure!(count > 0, "a quantized product needs a factor");
    let order: Vec<usize> = axes.iter().copied().chain((0..b.rank(x)).filter(|axis| !axes.contains(axis))).collect();
    let factors = b.reshape(b.transpose(x, &order)?, [&[count.into()], &shape[..]].concat())?;
    let factor = |index: Value| b.cast(b.take(factors, 0, index)?, I64);
    let [from, to] = [n.input_quantization(0)?, n.output_quantization()?].map(|q| f64::from(q.scale));
    let share = [Multiplier::new(from / libm::pow(to, 1.0 / count as f64))?];
    let always = b.scalar(Bool, true)?;
    let total = b.repeat(count - 1, always, &[factor(b.scalar(I64, 0)?)?], |pass, total| -> Result<_> {
        let total = rescale(b, b.mul(total[0], factor(b.add(pass, 1)?)?)?, &share)?;
        Ok(Iteration { proceed: always, carried: vec![b.cast(total, I64)?], stacked: Vec::new() })
    })?;
    Activation::None.codes(n)?.requantize(b, total[0], &share)
}

fn mean(b: &Builder, n: &Node) -> Result<Value> {
    let shape = b.shape(n.input(0)?);
    let count = Size::max(&axes(b, n)?.iter().map(|&axis| &shape[axis]).product(), 1);
    match plain_input(n, 0) {
        Ok(x) if b.element(x) == I32 => b.cast(b.div(reduce(b, n, ReduceOp::Sum, b.cast(x, I64)?)?, count)?, I32),
        Ok(x) => b.div(reduce(b, n, ReduceOp::Sum, x)?, count),
        Err(_) => quantized_sum(b, n, count),
    }
}

/// The sum divided by `divisor`. The division is part of the multiplier, which is truncated for it.
fn quantized_sum(b: &Builder, n: &Node, divisor: Size) -> Result<Value> {
    operand_type(n, &[I8, U8, I16])?;
    let factor = f64::from(n.input_quantization(0)?.scale) / f64::from(n.output_quantization()?.scale);
    let Multiplier { fraction, exponent } = Multiplier::new(factor)?;
    let total = reduce(b, n, ReduceOp::Sum, n.centered_input(0)?)?;
    let codes = Activation::None.codes(n)?;
    let most = (31 + exponent).min(32);
    if let Some(divisor) = divisor.number() {
        let shift = (divisor.ilog2() as i32).min(most);
        let fraction = ((i64::from(fraction) << shift) / divisor) as i32;
        return codes.requantize(b, total, &[Multiplier { fraction, exponent: exponent - shift }]);
    }
    let divisor = b.size_value(divisor)?;
    let shift = b.min(b.sub(30, headroom(b, b.cast(b.min(divisor, i32::MAX)?, I32)?)?)?, most)?;
    let shifted = b.map(ScalarOp::Shl, &[fraction.into(), b.cast(shift, I64)?.into()])?;
    let steps = rescale_by(b, total, b.cast(b.div(shifted, divisor)?, I32)?, b.sub(exponent, shift)?)?;
    codes.saturate(b, b.add(steps, codes.zero_point)?)
}

fn cumsum(b: &Builder, n: &Node) -> Result<Value> {
    let axis = arguments::axis_input(n, 1, b.rank(n.input(0)?))?;
    let is_exclusive = n.flag(0)?;
    let is_reversed = n.flag(1)?;
    let ordered = |x: Value| if is_reversed { b.reverse(x, axis) } else { Ok(x) };
    let sums = |x: Value| {
        let mut delay = vec![[0, 0]; b.rank(x)];
        delay[axis] = if is_exclusive { [1, -1] } else { [0, 0] };
        ordered(b.cumulate(ReduceOp::Sum, b.pad(ordered(x)?, &delay, 0)?, axis)?)
    };
    if operand_type(n, &[F32, I8, I32, I64])? != I8 {
        return sums(n.input(0)?);
    }
    requantize_sum(b, n, sums(n.centered_input(0)?)?)
}
