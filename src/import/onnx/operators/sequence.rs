//! Sequences of known length, and optionals. Both exist only during import: the graph sees the tensors in them.

use std::rc::Rc;

use super::prelude::*;
use super::region::{known, stack};
use crate::import::onnx::proto::GraphProto;
use crate::import::onnx::scope::Binding;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ConcatFromSequence", 11, concat),
    Operator::general("Optional", 15, optional),
    Operator::general("OptionalGetElement", 15, get_element),
    Operator::new("OptionalHasElement", 15, has_element),
    Operator::new("SequenceAt", 11, at).limits("A run-time position needs elements of one shape"),
    Operator::general("SequenceConstruct", 11, |b, n| Ok(vec![sequence(b, n.inputs()?)?])),
    Operator::general("SequenceEmpty", 11, empty),
    Operator::general("SequenceErase", 11, erase).limits("The position must be known at compile time"),
    Operator::general("SequenceInsert", 11, insert).limits("The position must be known at compile time"),
    Operator::new("SequenceLength", 11, |b, n| b.scalar(ElementType::I64, elements(n, 0)?.len() as i64)),
    Operator::general("SequenceMap", 17, map),
    Operator::general("SplitToSequence", 11, split).limits("At most 16384 parts, of sizes known at compile time"),
];

/// The most elements in a sequence. Each is a node of the graph.
const MAX_LENGTH: usize = 16384;

fn check_length(length: usize) -> Result<()> {
    ensure!(length <= MAX_LENGTH, Limit, "a sequence of {length} elements passes the limit of {MAX_LENGTH}");
    Ok(())
}

fn sequence(b: &Builder, elements: Vec<Value>) -> Result<Binding> {
    check_length(elements.len())?;
    if let Some(&[x, y]) = elements.windows(2).find(|pair| b.element(pair[0]) != b.element(pair[1])) {
        bail!("a sequence cannot hold both {} and {}", b.element(x), b.element(y));
    }
    Ok(Binding::Sequence(elements.into()))
}

fn elements(n: &Node, index: usize) -> Result<Rc<[Value]>> {
    match n.binding(index)? {
        Binding::Sequence(elements) => Ok(elements),
        other => bail!("its input {index} must be a sequence, not {}", other.kind()),
    }
}

/// The place of an element in a sequence of this length. A negative position counts from the end.
fn place(position: i64, length: usize) -> Result<usize> {
    let place = if position < 0 { position + length as i64 } else { position };
    ensure!((0..length as i64).contains(&place), "a sequence of {length} elements has no position {position}");
    Ok(place as usize)
}

fn position(n: &Node, index: usize) -> Result<Option<i64>> {
    match n.optional_ints(index)?.as_deref() {
        None => Ok(None),
        Some(&[position]) => Ok(Some(position)),
        Some(several) => bail!("its position must be one number, not {}", several.len()),
    }
}

fn empty(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    n.ignore_attributes(&["dtype"]);
    Ok(vec![sequence(b, Vec::new())?])
}

fn insert(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let mut elements = elements(n, 0)?.to_vec();
    let length = elements.len();
    let before = position(n, 2)?.filter(|&position| position != length as i64);
    elements.insert(before.map_or(Ok(length), |position| place(position, length))?, n.input(1)?);
    Ok(vec![sequence(b, elements)?])
}

fn erase(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let mut elements = elements(n, 0)?.to_vec();
    elements.remove(place(position(n, 1)?.unwrap_or(-1), elements.len())?);
    Ok(vec![sequence(b, elements)?])
}

fn at(b: &Builder, n: &Node) -> Result<Value> {
    let elements = elements(n, 0)?;
    let position = n.input(1)?;
    let ty = b.ty(position);
    ensure!(ty.element.is_integer() && ty.len() == 1, "its position must be one integer, not {ty}");
    if let Some(position) = known(n, position)? {
        return Ok(elements[place(position, elements.len())?]);
    }
    ensure!(!elements.is_empty(), "its sequence is empty");
    let are_alike = elements.iter().all(|&element| b.ty(element) == b.ty(elements[0]));
    ensure!(are_alike, "its position is only known at run time, so the elements must all have one shape");
    b.take(stack(b, &elements, 0)?, 0, b.checked_index(b.reshape(position, &[])?, elements.len())?)
}

fn concat(b: &Builder, n: &Node) -> Result<Value> {
    let elements = elements(n, 0)?;
    let along = n.attribute("axis")?;
    let Some(&first) = elements.first() else { bail!("its sequence is empty") };
    match n.attribute_or("new_axis", false)? {
        true => stack(b, &elements, axis(along, b.rank(first) + 1)?),
        false => b.concat(&elements, axis(along, b.rank(first))?),
    }
}

fn split(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    let extent = b.extent(x, axis)?;
    let keeps_axis = n.attribute_or("keepdims", true)? || n.has_input(1);
    let mut parts = sizes(&n.optional_ints(1)?.unwrap_or(vec![1]))?;
    if n.optional_input(1)?.is_none_or(|split| b.rank(split) == 0) {
        let size = parts[0];
        ensure!(size > 0, "it cannot split into parts of size 0");
        check_length(extent.div_ceil(size))?;
        parts = (0..extent).step_by(size).map(|start| size.min(extent - start)).collect();
    }
    check_length(parts.len())?;
    let total = parts.iter().try_fold(0usize, |total, &part| total.checked_add(part));
    ensure!(total == Some(extent), "cannot split {extent} into parts of {parts:?}");
    let mut end = 0;
    let next = |size: usize| {
        end += size;
        let part = b.slice(x, axis, end - size..end)?;
        if keeps_axis { Ok(part) } else { b.squeeze(part, axis) }
    };
    Ok(vec![sequence(b, parts.into_iter().map(next).collect::<Result<_>>()?)?])
}

fn map(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let body: &GraphProto = n.attribute("body")?;
    let length = elements(n, 0)?.len();
    let inputs = (0..n.input_count()).map(|index| n.binding(index)).collect::<Result<Vec<_>>>()?;
    for input in &inputs {
        if let Binding::Sequence(elements) = input {
            ensure!(elements.len() == length, "its sequences have {length} and {} elements", elements.len());
        }
    }
    let mut outputs = vec![Vec::new(); body.output.len()];
    for position in 0..length {
        let argument = |input: &Binding| match input {
            Binding::Sequence(elements) => elements[position].into(),
            other => other.clone(),
        };
        for (output, result) in outputs.iter_mut().zip(n.subgraph(body, inputs.iter().map(argument).collect())?) {
            output.push(result.tensor()?);
        }
    }
    outputs.into_iter().map(|elements| sequence(b, elements)).collect()
}

fn optional(_: &Builder, n: &Node) -> Result<Vec<Binding>> {
    n.ignore_attributes(&["type"]);
    Ok(vec![Binding::Optional(content(n)?.map(Box::new))])
}

/// What the first input holds. Any value but an optional holds itself.
fn content(n: &Node) -> Result<Option<Binding>> {
    Ok(match n.has_input(0).then(|| n.binding(0)).transpose()? {
        Some(Binding::Optional(inner)) => inner.map(|inner| *inner),
        other => other,
    })
}

fn has_element(b: &Builder, n: &Node) -> Result<Value> {
    b.scalar(ElementType::Bool, i64::from(content(n)?.is_some()))
}

fn get_element(_: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let Some(element) = content(n)? else { bail!("its optional is empty") };
    Ok(vec![element])
}
