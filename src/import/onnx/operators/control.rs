//! Branches.

use std::cell::RefCell;

use super::prelude::*;
use super::region::{first_difference, flatten, is_inner, known, single, unflatten};
use crate::Status;
use crate::graph::{GraphError, is_half};
use crate::import::error::About;
use crate::import::onnx::proto::GraphProto;
use crate::import::onnx::scope::Binding;
use crate::import::options::Carried;
use crate::tensor::ElementType::F32;

pub(super) const OPERATORS: &[Operator] = &[Operator::general("If", 1, branch)
    .limits("Unless the condition is known at compile time, both branches must give the same types and ranks")];

fn branch(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let condition = single(b, n.input(0)?, ElementType::Bool, "condition")?;
    let then: &GraphProto = n.attribute("then_branch")?;
    let otherwise: &GraphProto = n.attribute("else_branch")?;
    let counts = [then.output.len(), otherwise.output.len()];
    ensure!(counts[0] == counts[1], "its branches give {} and {} outputs", counts[0], counts[1]);
    let import_then = || n.subgraph(then, Vec::new()).about(|| "then_branch".to_owned());
    let import_otherwise = || n.subgraph(otherwise, Vec::new()).about(|| "else_branch".to_owned());
    match known(n, condition)? {
        Some(0) => {
            n.skip(then);
            import_otherwise()
        }
        Some(_) => {
            n.skip(otherwise);
            import_then()
        }
        None => at_run_time(b, n, condition, &import_then, &import_otherwise),
    }
}

/// Imports a branch.
type Side<'a> = &'a dyn Fn() -> Result<Vec<Binding>>;

fn is_misfit<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| matches!(error.cause(), GraphError::Misfit(_)))
}

/// A side that cannot fit the sizes stops a run that takes it. It is built second, to give results like the other's.
fn at_run_time(b: &Builder, n: &Node, condition: Value, then: Side, otherwise: Side) -> Result<Vec<Binding>> {
    let misfit = RefCell::new(None);
    let noting = || {
        let results = then();
        misfit.replace(results.clone().err().filter(|_| is_misfit(&results)));
        results
    };
    let results = in_order(b, n, condition, &noting, &|| misfit.borrow().clone().map_or_else(otherwise, Err));
    let Some(error) = misfit.take() else { return results };
    in_order(b, n, b.unary(ScalarOp::Not, condition)?, otherwise, &|| Err(error.clone()))
}

fn in_order(b: &Builder, n: &Node, condition: Value, then: Side, otherwise: Side) -> Result<Vec<Binding>> {
    let start = b.graph().len();
    // A failure of the first side waits for the second, which may lack other operators.
    let first = RefCell::new(Ok(Vec::new()));
    let values = n.carrier().branch(
        b,
        condition,
        || {
            *first.borrow_mut() = then();
            Ok(first.borrow().as_deref().map_or(Vec::new(), flatten))
        },
        || {
            let second = b.attempt(otherwise);
            let first = first.borrow().clone()?;
            if is_misfit(&second) {
                b.stop(Status::SizesDisagree);
                return flatten(&first).into_iter().map(|x| zeros_like(b, x, start)).collect();
            }
            let second = second?;
            if let Some((position, this, that)) = first_difference(b, &first, &second) {
                bail!(
                    NotConstant,
                    "its output {position} is {this} in one branch and {that} in the other, and its condition {}",
                    n.causes(condition).explanation()
                );
            }
            Ok(flatten(&second))
        },
        |own, other| with_state_alike(b, n, own, other),
    )?;
    Ok(unflatten(&first.into_inner()?, &values))
}

/// The results `own` of one side, in which the next value of any state has the shape that it has on the `other`.
///
/// A merged decoder has a side for its first step. That makes the cache of self-attention from nothing, and that of
/// cross-attention, which the other side leaves as it is.
fn with_state_alike(b: &Builder, n: &Node, own: &[Value], other: &[Value]) -> Result<Vec<Value>> {
    let states = n.replaced_states();
    if states.len() != own.len() {
        return Ok(own.to_vec());
    }
    let alike = |((&own, &other), state): ((&Value, &Value), Option<Value>)| {
        let element = b.element(own);
        let holds = |&old: &Value| b.element(old) == element || (b.element(old) == F32 && is_half(element));
        let Some(old) = state.filter(holds) else { return Ok(own) };
        // In any type but its own, state would be converted whole on both sides of the branch.
        let [own, other] = [own, other].map(|next| b.cast(Carried::or_unchanged(b, next, old), b.element(old)));
        b.narrow(next_like(b, old, own?, other?)?, element)
    };
    own.iter().zip(other).zip(states).map(alike).collect()
}

/// `own`, a next value of the state `old`, in the shape of the `other`.
fn next_like(b: &Builder, old: Value, own: Value, other: Value) -> Result<Value> {
    let why = || format!("its branches give {} and {} for the state {}", b.ty(own), b.ty(other), b.ty(old));
    let appending = b.graph().appending_axis(other, old);
    match appending {
        _ if b.shape(own) == b.shape(other) => Ok(own),
        _ if own == old => b.conform(own, b.shape(other), why),
        Some(axis) if !b.graph().extends(own, old) => {
            b.require(b.extent(old, axis)?, 0, why)?;
            b.concat(&[old, own], axis)
        }
        _ => Ok(own),
    }
}

/// Zeros of the type of `x`, without the lengths that are defined from the node `start` on.
fn zeros_like(b: &Builder, x: Value, start: usize) -> Result<Value> {
    let shape: Shape = b
        .shape(x)
        .into_iter()
        .map(|extent| if is_inner(b, &extent, start) { extent.least().into() } else { extent })
        .collect();
    b.full(ValueType::new(b.element(x), shape), 0)
}
