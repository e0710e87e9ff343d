//! Loop, whose passes a trip count and a condition end.

use std::cell::RefCell;

use super::passes::{Loop, Pass};
use super::prelude::*;
use super::region::{is_inner, single, stack};
use super::shape::merged_with_next;
use crate::import::onnx::order::reads;
use crate::import::onnx::proto::{GraphProto, NodeProto};
use crate::import::onnx::scope::{Binding, OpenSequence};

pub(super) const OPERATORS: &[Operator] = &[Operator::general("Loop", 1, repeat).limits(
    "Scan outputs, and values that grow, need a trip count or a [bound](sizes.md). A sequence that it does not just \
     append to needs the loop unrolled: at most 1024 passes, with conditions known at compile time",
)];

/// Exporters spell "no trip count" as the greatest integer of some width.
const ENDLESS: usize = i32::MAX as usize;

/// What a body does with a value that the loop carries.
#[derive(Clone, PartialEq)]
enum Role {
    Changed,
    /// Some exporters carry weights and shapes through a loop, which would hide that they are constants.
    HandedOn,
    /// It adds to the end of a sequence, and never reads that. The new elements are then scan outputs.
    Appended,
    /// The same, with elements that differ in length along this axis. The loop joins them to a tensor of this type.
    Joined(usize, ValueType),
}

fn repeat(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let graph: &GraphProto = n.attribute("body")?;
    let initial = (2..n.input_count()).map(|index| n.binding(index)).collect::<Result<Vec<_>>>()?;
    let role = |(position, binding): (usize, &Binding)| match (chain(graph, position), binding) {
        (Some(chain), _) if chain.iter().all(|node| node.op_type == "Identity") => Role::HandedOn,
        (Some(chain), Binding::Sequence(_)) if only_append(graph, &chain) => Role::Appended,
        _ => Role::Changed,
    };
    let roles: Vec<Role> = initial.iter().enumerate().map(role).collect();
    // A sequence of known length is of more use, and its elements may differ in shape.
    let plain = |role: &Role| if *role == Role::Appended { Role::Changed } else { role.clone() };
    let found = RefCell::new(roles.clone());
    let mut tried = roles.iter().map(plain).collect::<Vec<_>>();
    loop {
        match b.attempt(|| with_roles(b, n, &initial, &tried, &found)) {
            Err(_) if *found.borrow() != tried => tried = found.borrow().clone(),
            results => return results,
        }
    }
}

/// Where the elements that a body appends turn out to need joining, it notes that in `found`.
fn with_roles(
    b: &Builder,
    n: &Node,
    initial: &[Binding],
    roles: &[Role],
    found: &RefCell<Vec<Role>>,
) -> Result<Vec<Binding>> {
    let graph: &GraphProto = n.attribute("body")?;
    let scalar = |index, element, what| n.optional_input(index)?.map(|x| single(b, x, element, what)).transpose();
    let trips = scalar(0, ElementType::I64, "trip count")?;
    let yes = b.scalar(ElementType::Bool, 1)?;
    let condition = scalar(1, ElementType::Bool, "condition")?.unwrap_or(yes);
    let limit = trips.map(|trips| n.known_size(trips)).transpose()?.flatten().map(|trips| trips.positive());
    let may_run = |number: Value, condition: Value| match trips {
        Some(trips) if limit.is_none() => b.and(condition, b.less(number, trips)?),
        _ => Ok(condition),
    };
    let as_declared = |position: usize, scalar: Value| {
        let shape = graph.input.get(position).and_then(|input| input.tensor_type()?.shape.as_ref());
        b.reshape(scalar, vec![1; shape.map_or(0, |shape| shape.dim.len())]).map(Binding::from)
    };
    let scan_outputs = n.output_count().saturating_sub(initial.len());
    let outside = b.graph().len();
    let body = |number: Value, carried: Vec<Binding>| {
        let current = merged(initial, roles, &mut carried.into_iter());
        let seen = current.iter().zip(roles).map(|(binding, role)| match role {
            Role::Changed | Role::HandedOn => binding.clone(),
            Role::Appended | Role::Joined(..) => Binding::Sequence([].into()),
        });
        let mut results =
            n.subgraph(graph, [as_declared(0, number)?, as_declared(1, yes)?].into_iter().chain(seen).collect())?;
        ensure!(!results.is_empty(), "its body gives no condition");
        // As in ONNX Runtime, the body's condition counts even if the node has none to start with.
        let condition = single(b, results.remove(0).tensor()?, ElementType::Bool, "body's condition")?;
        let mut pass = Pass::new(may_run(b.add(number, 1)?, condition)?, results, initial.len())?;
        pass.scanned.truncate(scan_outputs);
        for (position, result) in std::mem::take(&mut pass.carried).into_iter().enumerate() {
            match roles[position] {
                Role::Changed => pass.carried.push(result),
                Role::HandedOn => {}
                Role::Appended => {
                    let elements = result.elements()?;
                    if let Some(joined) = joining(b, &elements, outside) {
                        found.borrow_mut()[position] = joined;
                    }
                    pass.scanned.push(stack(b, &elements, 0)?);
                }
                Role::Joined(axis, _) => {
                    let parts = [&[current[position].clone().tensor()?], &result.elements()?[..]].concat();
                    pass.carried.push(b.concat(&parts, axis)?.into());
                }
            }
        }
        Ok(pass)
    };
    let most = match (&limit, trips) {
        (Some(limit), _) => Some(limit.room()).filter(|&most| most < ENDLESS),
        (None, Some(trips)) => n.most(trips)?,
        (None, None) => None,
    };
    let appended = roles.iter().filter(|&role| *role == Role::Appended).count();
    let start = initial.iter().zip(roles).filter_map(|(first, role)| match role {
        Role::Changed => Some(Ok(first.clone())),
        Role::Joined(_, empty) => Some(b.full(empty, 0).map(Binding::from)),
        Role::HandedOn | Role::Appended => None,
    });
    let passes = Loop {
        b,
        n,
        limit: limit.as_ref(),
        room: most.into_iter().chain(n.named_bound()).min().or(n.bound()),
        has_scan_outputs: scan_outputs + appended > 0,
        proceed: may_run(b.scalar(ElementType::I64, 0)?, condition)?,
        initial: &start.collect::<Result<Vec<_>>>()?,
        body: &body,
    };
    let mut results = passes.import()?;
    let mut added = results.split_off(results.len().saturating_sub(appended)).into_iter();
    let mut results = results.into_iter();
    let mut last = merged(initial, roles, &mut results);
    for ((last, first), role) in last.iter_mut().zip(initial).zip(roles) {
        let (rest, joined) = match *role {
            Role::Appended if let Some(rows) = added.next() => (merged_with_next(b, rows.tensor()?, 0)?, None),
            Role::Joined(axis, _) => (last.clone().tensor()?, Some(axis)),
            _ => continue,
        };
        *last = Binding::OpenSequence(OpenSequence { first: first.elements()?, rest, joined });
    }
    Ok(last.into_iter().chain(results).collect())
}

/// A value for each role: the next of `carried` if the loop carries it, and else the initial one.
fn merged(initial: &[Binding], roles: &[Role], carried: &mut impl Iterator<Item = Binding>) -> Vec<Binding> {
    let value = |(first, role): (&Binding, &Role)| match role {
        Role::Changed | Role::Joined(..) => carried.next().expect("a loop gives each value that it carries"),
        Role::HandedOn | Role::Appended => first.clone(),
    };
    initial.iter().zip(roles).map(value).collect()
}

/// How to join `elements`, if the body, whose nodes begin at `start`, decides their length along one axis.
fn joining(b: &Builder, elements: &[Value], start: usize) -> Option<Role> {
    let mut empty = b.ty(*elements.first()?);
    let mut varying = (0..empty.rank()).filter(|&axis| is_inner(b, &empty.shape[axis], start));
    let (Some(axis), None) = (varying.next(), varying.next()) else { return None };
    empty.shape[axis] = 0.into();
    Some(Role::Joined(axis, empty))
}

/// The nodes through which a body gives back its carried value `position`, if they only copy it or insert into it.
fn chain(body: &GraphProto, position: usize) -> Option<Vec<&NodeProto>> {
    let (input, output) = (body.input.get(2 + position)?, body.output.get(1 + position)?);
    let mut chain = Vec::new();
    let mut name = &output.name;
    for node in body.node.iter().rev().filter(|node| node.domain.is_empty()) {
        if let ("Identity" | "SequenceInsert", [from, ..], [to]) = (&*node.op_type, &node.input[..], &node.output[..])
            && to == name
        {
            chain.push(node);
            name = from;
        }
    }
    (*name == input.name).then_some(chain)
}

/// Whether the nodes of a chain insert at the end, and nothing else in `body` reads the sequences along it.
fn only_append(body: &GraphProto, chain: &[&NodeProto]) -> bool {
    let outputs = body.output.iter().map(|output| output.name.as_str());
    let read: Vec<&str> = body.node.iter().flat_map(|node| reads(node, &|_| true)).chain(outputs).collect();
    let is_read_once = |name: &String| read.iter().filter(|read| *read == name).count() == 1;
    let appends = |node: &&NodeProto| node.input.get(2).is_none_or(String::is_empty);
    chain.iter().all(|node| appends(node) && is_read_once(&node.input[0]) && is_read_once(&node.output[0]))
}
