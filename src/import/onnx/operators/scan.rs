//! Scan: a loop over the entries of some tensors.

use super::passes::{Body, Loop, Pass, bindings};
use super::prelude::*;
use super::region::flatten;
use crate::Status;
use crate::graph::Iteration;
use crate::import::onnx::proto::GraphProto;
use crate::import::onnx::scope::Binding;

pub(super) const OPERATORS: &[Operator] = &[Operator::general("Scan", 8, scan)];

fn scan(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let graph: &GraphProto = n.attribute("body")?;
    let inputs = (usize::from(n.opset < 9)..n.input_count()).map(|index| n.input(index)).collect::<Result<Vec<_>>>()?;
    let count: usize = n.attribute("num_scan_inputs")?;
    ensure!((1..=inputs.len()).contains(&count), "it cannot scan {count} of {} inputs", inputs.len());
    let (states, sequences) = inputs.split_at(inputs.len() - count);
    if n.opset < 9 {
        return scan_batch(b, n, graph, states, sequences);
    }

    let axes = one_each(n, "scan_input_axes", count)?;
    let reversed = directions(n, "scan_input_directions", count)?;
    let in_order = |index: usize| {
        let x = b.move_axis(sequences[index], axis(axes[index], b.rank(sequences[index]))?, 0)?;
        if reversed[index] { b.reverse(x, 0) } else { Ok(x) }
    };
    let sequences = (0..count).map(in_order).collect::<Result<Vec<_>>>()?;
    let initial = bindings(states);
    let proceed = b.scalar(ElementType::Bool, 1)?;
    let body = |number: Value, carried: Vec<Binding>| {
        let inputs = [carried, bindings(&entries(b, &sequences, number)?)].concat();
        Pass::new(proceed, n.subgraph(graph, inputs)?, states.len())
    };
    let length = common_extent(b, &sequences, 0)?;
    let mut results = over(b, n, &length, proceed, &initial, &body).import()?;

    let count = graph.output.len().saturating_sub(states.len());
    let axes = one_each(n, "scan_output_axes", count)?;
    let reversed = directions(n, "scan_output_directions", count)?;
    for (index, result) in results.iter_mut().skip(states.len()).enumerate() {
        let y = result.clone().tensor()?;
        let y = if reversed[index] { b.reverse(y, 0)? } else { y };
        *result = b.move_axis(y, 0, axis(axes[index], b.rank(y))?)?.into();
    }
    Ok(results)
}

/// A loop over an axis of this length.
fn over<'a>(
    b: &'a Builder,
    n: &'a Node<'a>,
    length: &'a Size,
    proceed: Value,
    initial: &'a [Binding],
    body: Body<'a>,
) -> Loop<'a> {
    Loop { b, n, limit: Some(length), room: Some(length.room()), has_scan_outputs: true, proceed, initial, body }
}

/// Scan at opset 8, where every tensor has a batch axis, and each entry of the batch may have its own length.
fn scan_batch(
    b: &Builder,
    n: &Node,
    graph: &GraphProto,
    states: &[Value],
    sequences: &[Value],
) -> Result<Vec<Binding>> {
    let reversed = directions(n, "directions", sequences.len())?;
    let longest = common_extent(b, sequences, 1)?;
    let batch = common_extent(b, &[states, sequences].concat(), 0)?;
    let ty = ValueType::new(ElementType::I64, [batch.clone()]);
    let lengths = n.optional_input(0)?.map_or_else(|| b.broadcast(b.size_value(&longest)?, &ty.shape), Ok)?;
    let why = || format!("its sequence lengths must be {ty}, not {}", b.ty(lengths));
    ensure!(b.element(lengths) == ty.element, "{}", why());
    let lengths = b.conform(lengths, &ty.shape, why)?;
    let in_range = b.and(b.less_equal(0, lengths)?, b.less_equal(lengths, &longest)?)?;
    let lengths = b.check(in_range, Status::IndexOutOfRange, lengths)?;

    let yes = b.scalar(ElementType::Bool, 1)?;
    let carrier = n.carrier();
    let results = b.repeat(batch, yes, &carrier.values(), |row, statistics| -> Result<Iteration> {
        carrier.restore(statistics);
        let length = entry(b, lengths, row)?;
        let sequences = entries(b, sequences, row)?;
        let body = |number: Value, mut inputs: Vec<Binding>| {
            let next = b.add(number, 1)?;
            for (&sequence, &reversed) in sequences.iter().zip(&reversed) {
                inputs.push(entry(b, sequence, if reversed { b.sub(length, next)? } else { number })?.into());
            }
            Pass::new(b.less(next, length)?, n.subgraph(graph, inputs)?, states.len())
        };
        let initial = bindings(&entries(b, states, row)?);
        let proceed = b.less(0, length)?;
        let inner = over(b, n, &longest, proceed, &initial, &body);
        let stacked = flatten(&carrier.pass(b, row, || inner.import_padded())?);
        Ok(Iteration { proceed: yes, carried: carrier.values(), stacked })
    })?;
    Ok(bindings(carrier.restore(&results)))
}

/// The entry `index` along the first axis of `x`. A loop of no passes still needs one, for its type.
fn entry(b: &Builder, x: Value, index: Value) -> Result<Value> {
    match b.extent(x, 0)?.fixed() {
        Some(0) => b.full(ValueType::new(b.element(x), &b.shape(x)[1..]), 0),
        _ => b.take(x, 0, index),
    }
}

fn entries(b: &Builder, tensors: &[Value], index: Value) -> Result<Vec<Value>> {
    tensors.iter().map(|&x| entry(b, x, index)).collect()
}

/// The extent that one or more `tensors` share along `axis`.
fn common_extent(b: &Builder, tensors: &[Value], axis: usize) -> Result<Size> {
    let extents = tensors.iter().map(|&x| b.extent(x, axis)).collect::<Result<Vec<_>>>()?;
    let why = || format!("its inputs differ in length: {extents:?}");
    extents.iter().try_fold(extents[0].clone(), |common, extent| b.agree(common, extent, why))
}

/// An attribute that has a number, by default 0, for each of `count` tensors.
fn one_each(n: &Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let numbers: Vec<i64> = n.attribute_or(name, vec![0; count])?;
    ensure!(numbers.len() == count, "the attribute {name:?} must have {count} entries, but is {numbers:?}");
    Ok(numbers)
}

/// Whether each of `count` tensors is in reverse order.
fn directions(n: &Node, name: &str, count: usize) -> Result<Vec<bool>> {
    let numbers = one_each(n, name, count)?;
    ensure!(numbers.iter().all(|number| (0..=1).contains(number)), "the attribute {name:?} must hold only 0 and 1");
    Ok(numbers.into_iter().map(|number| number == 1).collect())
}
