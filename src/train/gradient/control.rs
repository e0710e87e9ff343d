//! The gradients of branches and loops. A region's values do not outlive it, so the way back computes them again. For
//! that a loop keeps the values that each pass started from.

use super::{Cotangents, Tape, zero_cotangent};
use crate::graph::{Builder, Graph, Iteration, Loop, Result, Value, inline};
use crate::tensor::ElementType;

/// The results of the loop, then the carried values at the start of each pass, then whether each pass ran.
pub(super) fn record_loop(b: &Builder, repeat: &Loop, inputs: &[Value]) -> Result<Vec<Value>> {
    let (initial, captured) = inputs[1..].split_at(repeat.carried);
    b.repeat(&repeat.limit, inputs[0], initial, |pass, carried| {
        let results = inline(b, &repeat.body, &[&[pass], carried, captured].concat(), &|_| Ok(None))?;
        let (next, stacked) = results[1..].split_at(repeat.carried);
        let stacked = [stacked, carried, &[b.scalar(ElementType::Bool, true)?]].concat();
        Ok(Iteration { proceed: results[0], carried: next.to_vec(), stacked })
    })
}

/// The cotangents of the values that are `wanted`, with zeros for those that are known to be zero.
fn dense(b: &Builder, cotangents: &[Option<Value>], values: &[Value], wanted: &[bool]) -> Result<Vec<Value>> {
    let chosen = cotangents.iter().zip(values).zip(wanted).filter(|(_, wanted)| **wanted);
    chosen.map(|((cotangent, &value), _)| cotangent.map_or_else(|| zero_cotangent(b, value), Ok)).collect()
}

/// The opposite of [`dense`].
fn sparse(values: &[Value], wanted: &[bool]) -> Cotangents {
    let mut values = values.iter().copied();
    wanted.iter().map(|&wanted| if wanted { values.next() } else { None }).collect()
}

pub(super) fn branch(
    b: &Builder,
    [then, otherwise]: [&Graph; 2],
    inputs: &[Value],
    wanted: &[bool],
    cotangents: &[Option<Value>],
) -> Result<Cotangents> {
    let side = |region: &Graph| {
        let terms = Tape::record(b, region, &inputs[1..], &wanted[1..])?.pull_back(cotangents, &[])?;
        dense(b, &terms, &inputs[1..], &wanted[1..])
    };
    Ok(sparse(&b.branch(inputs[0], || side(then), || side(otherwise))?, wanted))
}

/// A loop from the last pass to the first, which carries the cotangents of the carried and the captured values.
pub(super) fn repeat(
    b: &Builder,
    &Loop { ref body, carried, ref limit }: &Loop,
    inputs: &[Value],
    wanted: &[bool],
    recorded: &[Value],
    cotangents: &[Option<Value>],
) -> Result<Cotangents> {
    let results = body.results.len() - 1;
    let ran = recorded[recorded.len() - 1];
    // A carried value that starts as a constant may become active in a later pass.
    let is_float = |position: usize| (1..=carried).contains(&position) && b.element(inputs[position]).is_float();
    let active: Vec<bool> = (0..inputs.len()).map(|position| wanted[position] || is_float(position)).collect();
    let mut sums = [&[None], &cotangents[..carried], &vec![None; inputs.len() - 1 - carried]].concat();

    let undo = |pass: Value, sums: &[Value]| {
        let entry = |stack: Value| b.take(stack, 0, pass);
        let started = recorded[results..][..carried].iter().map(|&stack| entry(stack)).collect::<Result<Vec<_>>>()?;
        let tape = Tape::record(b, body, &[&[pass], &started[..], &inputs[1 + carried..]].concat(), &active)?;
        let mut so_far = sparse(sums, &active);
        let mut outgoing: Cotangents = so_far[..=carried].iter_mut().map(Option::take).collect();
        for stack in &cotangents[carried..results] {
            outgoing.push(stack.map(entry).transpose()?);
        }
        dense(b, &tape.pull_back(&outgoing, &so_far)?, inputs, &active)
    };
    let is_true = |known: Option<crate::tensor::Scalar>| known.is_some_and(|proceeds| proceeds.to_i64() != 0);
    let runs_whole = is_true(b.uniform(inputs[0])) && is_true(body.uniform(body.results[0]));
    if *limit != 0 {
        let always = b.scalar(ElementType::Bool, true)?;
        let totals = b.repeat(limit, always, &dense(b, &sums, inputs, &active)?, |count, sums| -> Result<_> {
            let pass = b.sub(limit - 1, count)?;
            let carried = match runs_whole {
                true => undo(pass, sums)?,
                false => b.branch(b.take(ran, 0, pass)?, || undo(pass, sums), || Ok(sums.to_vec()))?,
            };
            Ok(Iteration { proceed: always, carried, stacked: Vec::new() })
        })?;
        sums = sparse(&totals, &active);
    }
    Ok(sums.into_iter().zip(wanted).map(|(sum, &wanted)| sum.filter(|_| wanted)).collect())
}
