//! Gathers and scatters whose indices are data.

use super::prelude::*;
use crate::graph::Order;
use crate::import::indexing::{self, checked_length, per_batch};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("GatherElements", 11, gather_elements).strings(),
    Operator::new("GatherND", 11, gather_nd),
    Operator::new("ReverseSequence", 10, reverse_sequence),
    Operator::new("Scatter", 9, scatter_elements),
    Operator::new("ScatterElements", 11, scatter_elements),
    Operator::new("ScatterND", 11, scatter_nd),
    Operator::new("TensorScatter", 24, tensor_scatter),
    Operator::multiple("TopK", 1, top_k),
];

fn gather_elements(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.gather(x, &element_coordinates(b, x, n.input(1)?, n.axis(x, 0)?)?)
}

fn scatter_elements(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let indices = n.input(1)?;
    let updates = n.input(2)?;
    scatter(b, n, x, updates, &element_coordinates(b, x, indices, n.axis(x, 0)?)?)
}

/// The places in `x` of `indices` that each replace their own coordinate along `axis`.
fn element_coordinates(b: &Builder, x: Value, indices: Value, axis: usize) -> Result<Vec<Value>> {
    let data = b.ty(x);
    let listed = b.ty(indices);
    let why = || format!("the indices {listed} do not fit {data}");
    ensure!(listed.rank() == data.rank(), "{}", why());
    let mut others = (0..data.rank()).filter(|&other| other != axis);
    others.try_for_each(|other| b.require(&listed.shape[other], &data.shape[other], why))?;
    b.indices_along(axis, b.checked_index(indices, &data.shape[axis])?)
}

fn gather_nd(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.gather(x, &tuple_coordinates(b, x, n.input(1)?, n.attribute_or("batch_dims", 0)?)?)
}

fn scatter_nd(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    scatter(b, n, x, n.input(2)?, &tuple_coordinates(b, x, n.input(1)?, 0)?)
}

/// The places in `x` of the slices that the rows of `tuples` name. The two share their first `batch` axes.
fn tuple_coordinates(b: &Builder, x: Value, tuples: Value, batch: usize) -> Result<Vec<Value>> {
    let data = b.ty(x);
    let listed = b.ty(tuples);
    let Some((width, rows)) = listed.shape.split_last() else { bail!("its indices must not be a scalar") };
    let width = b.fixed(width)?;
    let why = || format!("the indices {listed} do not fit {data} with {batch} batch axes");
    ensure!(batch <= rows.len() && batch + width <= data.rank() && data.rank() > 0, "{}", why());
    (0..batch).try_for_each(|axis| b.agree(&rows[axis], &data.shape[axis], why).map(drop))?;
    let slice = &data.shape[batch + width..];
    let shape = [rows, slice].concat();
    let coordinate = |axis: usize| match axis.checked_sub(batch) {
        None => b.iota(&shape, axis),
        Some(column) if column < width => {
            let index = b.checked_index(b.slice(tuples, rows.len(), column..column + 1)?, &data.shape[axis])?;
            b.broadcast(b.reshape(index, [rows, &vec![1.into(); slice.len()]].concat())?, &shape)
        }
        Some(column) => b.iota(&shape, rows.len() + column - width),
    };
    (0..data.rank()).map(coordinate).collect()
}

#[derive(Clone, Copy)]
enum Reduction {
    Replace,
    Combine(ReduceOp),
    Mean,
}

/// Scatters with the node's reduction.
fn scatter(b: &Builder, n: &Node, x: Value, updates: Value, at: &[Value]) -> Result<Value> {
    use {ReduceOp::*, Reduction::*};
    let shape = b.shape(at[0]);
    let given = b.ty(updates);
    let updates = b.conform(updates, &shape, || {
        format!("its updates are {given}, but its indices call for the shape {shape:?}")
    })?;
    ensure!(given.element == b.element(x), "cannot scatter {given} into {}", b.ty(x));
    let choices = [
        ("none", Replace),
        ("add", Combine(Sum)),
        ("mul", Combine(Product)),
        ("max", Combine(Max)),
        ("min", Combine(Min)),
        ("mean", Mean),
    ];
    let op = match (n.choice("reduction", &choices)?, given.element) {
        (Replace, _) => None,
        (Combine(Sum), ElementType::Bool) => Some(Max),
        (Combine(Product), ElementType::Bool) => Some(Min),
        (Combine(op), _) => Some(op),
        (Mean, _) => return scatter_mean(b, x, updates, at),
    };
    b.scatter(op, x, updates, at)
}

/// The mean of each element and its updates. No sum overflows the element type, and integers are rounded down.
fn scatter_mean(b: &Builder, x: Value, updates: Value, at: &[Value]) -> Result<Value> {
    let element = b.element(x);
    let wide = match element {
        ElementType::Bool => bail!("the mean is not defined on bool"),
        ElementType::U64 => element,
        _ if element.is_float() => ElementType::F64,
        _ => ElementType::I64,
    };
    let x = b.cast(x, wide)?;
    let updates = b.cast(updates, wide)?;
    let sum = |x, updates| b.scatter(Some(ReduceOp::Sum), x, updates, at);
    let terms = sum(b.full(b.ty(x), 1)?, b.full(b.ty(updates), 1)?)?;
    if element.is_float() {
        return b.narrow(b.div(sum(x, updates)?, terms)?, element);
    }
    let apply = |op, x: Value, y: Value| b.map(op, &[x.into(), y.into()]);
    let shares = |op| sum(apply(op, x, terms)?, apply(op, updates, b.gather(terms, at)?)?);
    let whole = shares(ScalarOp::Div)?;
    let rest = shares(ScalarOp::Rem)?;
    let rounded_up = b.cast(b.less(apply(ScalarOp::Rem, rest, terms)?, 0)?, wide)?;
    b.cast(b.sub(b.add(whole, b.div(rest, terms)?)?, rounded_up)?, element)
}

fn tensor_scatter(b: &Builder, n: &Node) -> Result<Value> {
    let cache = n.input(0)?;
    let update = n.input(1)?;
    let axis = n.axis(cache, -2)?;
    let shape = b.shape(update);
    ensure!(axis > 0, "its axis must not be the batch axis");
    let mut fitting = b.shape(cache);
    let room = std::mem::replace(&mut fitting[axis], b.extent(update, axis)?);
    let why = || format!("the update {} does not fit the cache {}", b.ty(update), b.ty(cache));
    b.require(&fitting[axis], &room, why)?;
    b.conform(update, fitting, why)?;
    let starts = match n.optional_input(2)? {
        Some(starts) => per_batch(b, starts, 0, &shape)?,
        None => b.scalar(ElementType::I64, 0)?,
    };
    let starts = match n.choice("mode", &[("linear", false), ("circular", true)])? {
        true => b.add(b.map(ScalarOp::Rem, &[starts.into(), (&room).into()])?, &room)?,
        false => checked_length(b, starts, &room - &shape[axis])?,
    };
    let positions = b.map(ScalarOp::Rem, &[b.add(starts, b.iota(&shape, axis)?)?.into(), (&room).into()])?;
    b.scatter(None, cache, update, &b.indices_along(axis, positions)?)
}

fn reverse_sequence(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let batch = n.attribute_or("batch_axis", 1usize)?;
    let time = n.attribute_or("time_axis", 0usize)?;
    ensure!(matches!((batch, time), (0, 1) | (1, 0)), "its batch axis and its time axis must be 0 and 1, in any order");
    ensure!(b.rank(x) >= 2, "{} has no batch axis and time axis", b.ty(x));
    indexing::reverse_sequence(b, x, n.input(1)?, batch, time)
}

fn top_k(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(x, -1)?;
    let extent = b.extent(x, axis)?;
    let asked = if n.opset < 10 { vec![sizes(&[n.attribute("k")?])?[0].into()] } else { n.sizes_up_to(1, &extent)? };
    let [k] = &asked[..] else { bail!("k must be one number, not {asked:?}") };
    // A sorted result is also a valid unsorted one.
    n.ignore_attributes(&["sorted"]);
    let order = if n.attribute_or("largest", true)? { Order::Descending } else { Order::Ascending };
    indexing::top_k(b, x, axis, order, k).map(Vec::from)
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;
    use crate::{Status, Tensor};

    #[test]
    fn each_coordinate_of_a_tuple_is_checked_against_its_own_axis() {
        let model = |tuple: [i64; 2]| {
            let model = TestModel::new(13).input("x", counting(&[2, 3])).input("i", tensor(&[1, 2], &tuple));
            model.node("GatherND", &["x", "i"], &["y"])
        };
        assert_eq!(model([-1, 2]).value("y"), floats(&[1], &[5.0]));
        model([2, 0]).refuses("y", &Status::IndexOutOfRange.to_string());
    }

    #[test]
    fn an_integer_mean_rounds_down_and_does_not_overflow() {
        let model = TestModel::new(29).input("x", Tensor::vector(&[i64::MAX, -1, 7])).ints("i", &[0, 1]);
        let model = model.ints("u", &[i64::MAX - 2, -2]).node("ScatterElements", &["x", "i", "u"], &["y"]);
        assert_eq!(model.with("reduction", "mean").value("y"), Tensor::vector(&[i64::MAX - 1, -2, 7]));
    }

    #[test]
    fn a_write_past_the_end_of_a_cache_wraps_or_stops() {
        let model = TestModel::new(24).input("x", counting(&[1, 3, 1])).input("u", floats(&[1, 2, 1], &[8.0, 9.0]));
        let model = model.input("at", Tensor::vector(&[2i64])).node("TensorScatter", &["x", "u", "at"], &["y"]);
        assert_eq!(model.clone().with("mode", "circular").value("y"), floats(&[1, 3, 1], &[9.0, 1.0, 8.0]));
        model.refuses("y", &Status::IndexOutOfRange.to_string());
    }

    #[test]
    fn a_sequence_cannot_be_longer_than_its_axis() {
        let model = TestModel::new(10).input("x", counting(&[2, 1])).input("n", Tensor::vector(&[3i64]));
        model.node("ReverseSequence", &["x", "n"], &["y"]).refuses("y", &Status::IndexOutOfRange.to_string());
    }
}
