//! Operators that run other subgraphs, and the variables that subgraphs share. Every variable is carried through
//! every branch and loop.

use super::prelude::*;
use crate::graph::{Iteration, Op, View};
use crate::import::tflite::resources::{self, Key, Resources};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("ASSIGN_VARIABLE", 1, assign_variable).limits("A variable keeps its shape"),
    Operator::multiple("CALL_ONCE", 1, call_once).limits("Not inside IF or WHILE"),
    Operator::multiple("IF", 1, branch).limits("Both sides give the same ranks"),
    Operator::new("READ_VARIABLE", 1, |_, n| variables(n).get(&key(n)?)),
    Operator::multiple("STABLEHLO_COMPOSITE", 1, |_, n| call(n, 1, &inputs(n)?)).limits("Its decomposition runs"),
    Operator::multiple("VAR_HANDLE", 1, |_, _| Ok(Vec::new())).limits("A handle is not passed to another subgraph"),
    Operator::multiple("WHILE", 1, repeat).limits("Every tensor keeps its shape from one pass to the next"),
];

fn variables<'a>(n: &Node<'a>) -> &'a Resources {
    n.importer.resources
}

fn key(n: &Node) -> Result<Key> {
    resources::key(n.importer.entry, n.scope.graph, n.operation)
}

fn inputs(n: &Node) -> Result<Vec<Value>> {
    (0..n.operation.inputs.len()).map(|index| n.input(index)).collect()
}

/// Runs the subgraph that the option in `slot` names.
fn call(n: &Node, slot: u16, inputs: &[Value]) -> Result<Vec<Value>> {
    n.importer.call(n.option(slot, 0u32)? as usize, inputs)
}

fn condition(b: &Builder, values: &[Value]) -> Result<Value> {
    match values {
        &[x] if b.element(x) == ElementType::Bool && b.ty(x).count() == 1 => b.reshape(x, &[]),
        _ => bail!("its condition must be one bool"),
    }
}

fn assign_variable(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    variables(n).set(b, &key(n)?, n.input(1)?)?;
    Ok(Vec::new())
}

/// The subgraph can only assign to variables, and what it assigns is kept only in the first run.
fn call_once(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    ensure!(!b.is_in_region(), "it must not be inside a branch or a loop");
    let variables = variables(n);
    let before = variables.values();
    call(n, 0, &[])?;
    let Some(started) = variables.started() else { return Ok(Vec::new()) };
    let kept = |(old, new)| if old == new { Ok(old) } else { b.select(started, old, new) };
    Ok(variables.restore(&before.into_iter().zip(variables.values()).map(kept).collect::<Result<Vec<_>>>()?))
}

fn branch(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let condition = condition(b, &[n.input(0)?])?;
    let inputs = inputs(n)?;
    let variables = variables(n);
    let before = variables.values();
    let side = |slot| {
        variables.restore(&before);
        call(n, slot, &inputs[1..]).map(|results| [variables.values(), results].concat())
    };
    let results = match n.importer.fold(condition)? {
        Some(known) => side(u16::from(known.bytes() == [0]))?,
        None => b.branch(condition, || side(0), || side(1))?,
    };
    Ok(variables.restore(&results))
}

fn repeat(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let variables = variables(n);
    let initial = inputs(n)?;
    let changing = changing(n, initial.len())?;
    let test = |values: Vec<Value>| -> Result<Iteration> {
        let proceed = condition(b, &call(n, 0, &values)?)?;
        let carried = variables.values().into_iter().chain(changing.iter().map(|&position| values[position])).collect();
        Ok(Iteration { proceed, carried, stacked: Vec::new() })
    };
    let restore = |carried: &[Value]| {
        let mut values = initial.clone();
        changing.iter().zip(variables.restore(carried)).for_each(|(&position, value)| values[position] = value);
        values
    };
    let first = test(initial.clone())?;
    let pass = |_, carried: &[Value]| {
        let before = restore(carried);
        let after = call(n, 1, &before)?;
        ensure!(after.len() == before.len(), "its body takes {} tensors, but gives {}", before.len(), after.len());
        let like = |(before, after): (Value, Value)| {
            let why = || format!("a tensor changes from {} to {} in a pass", b.ty(before), b.ty(after));
            ensure!(b.element(before) == b.element(after), "{}", why());
            let conformed = b.conform(after, b.shape(before), why)?;
            Ok(in_place(b, before, after)?.unwrap_or(conformed))
        };
        test(before.into_iter().zip(after).map(like).collect::<Result<_>>()?)
    };
    Ok(restore(&b.repeat(i64::MAX, first.proceed, &first.carried, pass)?))
}

/// The positions of the tensors that a loop must carry. A body is given all that it uses, and weights and open sizes
/// would be mere data if they were carried. So what it only hands on is not.
fn changing(n: &Node, count: usize) -> Result<Vec<usize>> {
    let body = n.importer.entry.subgraphs.get(n.option(1, 0u32)? as usize);
    let stays = |position: usize| body.is_some_and(|body| body.inputs.get(position) == body.outputs.get(position));
    Ok((0..count).filter(|&position| !stays(position)).collect())
}

/// Converters keep a list in one tensor, and replace an item by joining it with the start and the end of the list,
/// which copies them in every pass. If `after` is such a join and has the shape of `list`, this writes only the item.
fn in_place(b: &Builder, list: Value, after: Value) -> Result<Option<Value>> {
    let node = b.node(after);
    let (&Op::Concat { axis: 0, .. }, &[head, item, tail]) = (&node.op, &node.inputs[..]) else { return Ok(None) };
    let start = |part: Value| {
        let graph = b.graph();
        let (view, source) = graph.as_view(part)?;
        let first = view.coordinates.first()?.offset.clone();
        let mut slice = View::identity(&view.shape);
        slice.coordinates[0].offset = first.clone();
        (source == list && *view == slice.canonical()).then_some(first)
    };
    let [length, rest] = [b.extent(list, 0)?, b.extent(tail, 0)?];
    if start(head) != Some(0.into()) || !start(tail).is_some_and(|first| length.is_at_most(first + rest)) {
        return Ok(None);
    }
    let places = b.add(b.iota(b.shape(item), 0)?, b.extent(head, 0)?)?;
    b.scatter(None, list, item, &b.indices_along(0, places)?).map(Some)
}
