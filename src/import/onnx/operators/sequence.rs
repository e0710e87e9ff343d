//! Sequences and optionals. Both exist only during import: the graph sees the tensors in them.

use std::rc::Rc;

use super::indexing::cut;
use super::prelude::*;
use super::region::{known, stack};
use super::shape::merged_with_next;
use crate::import::onnx::proto::GraphProto;
use crate::import::onnx::scope::{Binding, OpenSequence};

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
    Operator::new("SequenceLength", 11, length),
    Operator::general("SequenceMap", 17, map),
    Operator::general("SplitToSequence", 11, split)
        .limits("At most 16384 parts. An open axis needs a list of sizes, or one size that divides it"),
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
    n.binding(index)?.elements()
}

fn length(b: &Builder, n: &Node) -> Result<Value> {
    match n.binding(0)? {
        Binding::OpenSequence(open) => b.size_value(b.extent(stacked(&open)?, 0)? + open.first.len()),
        other => b.size_value(other.elements()?.len()),
    }
}

/// The elements of `open` after its first, along a new first axis.
fn stacked(open: &OpenSequence) -> Result<Value> {
    let Some(axis) = open.joined else { return Ok(open.rest) };
    bail!(NotConstant, "the elements of its sequence differ along axis {axis}, so they can only be joined along that")
}

/// All its elements, in the same way.
fn all_stacked(b: &Builder, open: &OpenSequence) -> Result<Value> {
    let first = open.first.iter().map(|&element| b.unsqueeze(element, 0));
    b.concat(&first.chain([stacked(open)]).collect::<Result<Vec<_>>>()?, 0)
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
    let position = n.input(1)?;
    let ty = b.ty(position);
    ensure!(ty.element.is_integer() && ty.count() == 1, "its position must be one integer, not {ty}");
    let rows = if let Binding::OpenSequence(open) = n.binding(0)? {
        all_stacked(b, &open)?
    } else {
        let elements = elements(n, 0)?;
        if let Some(position) = known(n, position)? {
            return Ok(elements[place(position, elements.len())?]);
        }
        ensure!(!elements.is_empty(), "its sequence is empty");
        let are_alike = elements.iter().all(|&element| b.ty(element) == b.ty(elements[0]));
        ensure!(are_alike, "its position is only known at run time, so the elements must all have one shape");
        stack(b, &elements, 0)?
    };
    b.take(rows, 0, b.checked_index(b.reshape(position, &[])?, b.extent(rows, 0)?)?)
}

fn concat(b: &Builder, n: &Node) -> Result<Value> {
    let along = n.attribute("axis")?;
    let is_new = n.attribute_or("new_axis", false)?;
    if let Binding::OpenSequence(open) = n.binding(0)? {
        let axis = axis(along, b.rank(open.rest) - usize::from(open.joined.is_none()) + usize::from(is_new))?;
        let rest = match open.joined {
            _ if is_new => return b.move_axis(all_stacked(b, &open)?, 0, axis),
            Some(joined) if joined == axis => open.rest,
            _ => merged_with_next(b, b.move_axis(stacked(&open)?, 0, axis)?, axis)?,
        };
        return b.concat(&[&open.first[..], &[rest]].concat(), axis);
    }
    let elements = elements(n, 0)?;
    let Some(&first) = elements.first() else { bail!("its sequence is empty") };
    match is_new {
        true => stack(b, &elements, axis(along, b.rank(first) + 1)?),
        false => b.concat(&elements, axis(along, b.rank(first))?),
    }
}

fn split(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    let extent = b.extent(x, axis)?;
    let list = n.optional_input(1)?.filter(|&list| b.rank(list) > 0);
    let size = if list.is_some() { None } else { Some(sizes(&n.optional_ints(1)?.unwrap_or(vec![1]))?[0]) };
    ensure!(size != Some(0), "it cannot split into parts of size 0");
    // As in ONNX Runtime, a size of 1 is as good as none. PyTorch exports `unbind` so.
    let keeps_axis = n.attribute_or("keepdims", true)? || size != Some(1);
    let even = |count: Size, size: usize| {
        let mut shape = b.shape(x);
        shape.splice(axis..=axis, [count].into_iter().chain(keeps_axis.then(|| size.into())));
        let rest = b.move_axis(b.reshape(x, shape)?, axis, 0)?;
        Ok(vec![Binding::OpenSequence(OpenSequence { first: [].into(), rest, joined: None })])
    };
    let parts = match (size, list) {
        (Some(size), _) if let Some(count) = extent.exactly_over(size).filter(Size::is_open) => {
            return even(count, size);
        }
        (Some(size), _) => {
            let extent = b.fixed(&extent)?;
            check_length(extent.div_ceil(size))?;
            (0..extent).step_by(size).map(|start| size.min(extent - start).into()).collect()
        }
        (_, Some(list)) if let Some(size) = b.uniform(list).filter(|_| b.shape(list).is_open()) => {
            let [count, size] = [b.ty(list).count(), size.to_i64().into()];
            b.agree(&count * &size, &extent, || format!("cannot split {extent} into {count} parts of {size}"))?;
            return even(count, b.fixed(&size)?);
        }
        _ => n.sizes_up_to(1, &extent)?,
    };
    check_length(parts.len())?;
    let element = |part: Value| if keeps_axis { Ok(part) } else { b.squeeze(part, axis) };
    Ok(vec![sequence(b, cut(b, x, axis, &parts)?.into_iter().map(element).collect::<Result<_>>()?)?])
}

fn map(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let body: &GraphProto = n.attribute("body")?;
    let length = elements(n, 0)?.len();
    let inputs = (0..n.input_count()).map(|index| n.binding(index)).collect::<Result<Vec<_>>>()?;
    for input in &inputs {
        if let Binding::Sequence(_) | Binding::OpenSequence(_) = input {
            let elements = input.elements()?;
            ensure!(elements.len() == length, "its sequences have {length} and {} elements", elements.len());
        }
    }
    let mut outputs = vec![Vec::new(); body.output.len()];
    for position in 0..length {
        let argument = |input: &Binding| match input {
            Binding::Sequence(elements) => elements[position].into(),
            other => other.clone(),
        };
        let number = b.scalar(ElementType::I64, position as i64)?;
        let results = b.in_pass(number, || n.subgraph(body, inputs.iter().map(argument).collect()))?;
        for (output, result) in outputs.iter_mut().zip(results) {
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
