//! How the model's values enter and leave a run-time branch or loop, which only knows tensors.

use super::prelude::*;
use crate::import::onnx::scope::{Binding, OpenSequence};
use crate::interpret;

/// The tensors in `bindings`, in order.
pub(super) fn flatten(bindings: &[Binding]) -> Vec<Value> {
    let mut values = Vec::new();
    for binding in bindings {
        match binding {
            Binding::Tensor(value) | Binding::Strings(value, _) | Binding::Maps(value, _) => values.push(*value),
            Binding::Sequence(elements) => values.extend(elements.iter()),
            Binding::Optional(None) => {}
            Binding::Optional(Some(inner)) => values.extend(flatten(std::slice::from_ref(inner))),
            Binding::OpenSequence(open) => values.extend(open.first.iter().chain([&open.rest])),
        }
    }
    values
}

/// The inverse of [`flatten`]: bindings of the same form as `like`, which hold the first of `values`.
pub(super) fn unflatten(like: &[Binding], values: &[Value]) -> Vec<Binding> {
    fn next(like: &Binding, values: &mut std::slice::Iter<Value>) -> Binding {
        let mut take = || *values.next().expect("a region gives as many values as were flattened");
        match like {
            Binding::Tensor(_) => take().into(),
            Binding::Strings(_, names) => Binding::Strings(take(), names.clone()),
            Binding::Maps(_, keys) => Binding::Maps(take(), keys.clone()),
            Binding::OpenSequence(open) => {
                let first = open.first.iter().map(|_| take()).collect();
                Binding::OpenSequence(OpenSequence { first, rest: take(), joined: open.joined })
            }
            Binding::Sequence(elements) => Binding::Sequence(elements.iter().map(|_| take()).collect()),
            Binding::Optional(inner) => Binding::Optional(inner.as_ref().map(|inner| Box::new(next(inner, values)))),
        }
    }
    let mut values = values.iter();
    like.iter().map(|binding| next(binding, &mut values)).collect()
}

/// The position and the two types of the first pair of bindings that differ in more than their extents.
pub(super) fn first_difference(b: &Builder, these: &[Binding], those: &[Binding]) -> Option<(usize, String, String)> {
    let form = |binding| describe(binding, &|value| format!("{} {}", b.element(value), b.rank(value)));
    let ty = |binding| describe(binding, &|value| b.ty(value).to_string());
    let position = these.iter().zip(those).position(|(this, that)| form(this) != form(that))?;
    Some((position, ty(&these[position]), ty(&those[position])))
}

fn describe(binding: &Binding, tensor: &dyn Fn(Value) -> String) -> String {
    let list = |elements: &[Value]| elements.iter().map(|&element| tensor(element)).collect::<Vec<_>>().join(", ");
    match binding {
        Binding::Tensor(value) => tensor(*value),
        Binding::Strings(value, names) | Binding::Maps(value, names) => {
            format!("{} over {names:?}, as {}", binding.kind(), tensor(*value))
        }
        Binding::Sequence(elements) => format!("a sequence of ({})", list(elements)),
        Binding::OpenSequence(OpenSequence { first, rest, joined }) => {
            format!(
                "a sequence of ({}) and the parts of {} along axis {}",
                list(first),
                tensor(*rest),
                joined.unwrap_or(0)
            )
        }
        Binding::Optional(None) => "an empty optional".to_owned(),
        Binding::Optional(Some(inner)) => format!("an optional that holds {}", describe(inner, tensor)),
    }
}

/// The one element of `value` as a scalar. Exporters often give a condition or a count the shape `[1]`.
pub(super) fn single(b: &Builder, value: Value, element: ElementType, what: &str) -> Result<Value> {
    let ty = b.ty(value);
    ensure!(
        ty.element == element && (ty.count() == 1 || ty.shape.is_open()),
        "its {what} must be one {element}, not {ty}"
    );
    b.reshape(value, &[])
}

/// The number that `scalar` holds, unless it is only known at run time.
pub(super) fn known(n: &Node, scalar: Value) -> Result<Option<i64>> {
    Ok(n.fold(scalar)?.map(|tensor| tensor.reader()(0).to_i64()))
}

/// Whether `size` needs a variable that is defined from the node `start` on, as one inside a region is.
pub(super) fn is_inner(b: &Builder, size: &Size, start: usize) -> bool {
    b.graph().definitions_behind(size).any(|definition| definition.index() >= start)
}

/// Joins tensors of one type along a new `axis`.
pub(super) fn stack(b: &Builder, parts: &[Value], axis: usize) -> Result<Value> {
    b.concat(&parts.iter().map(|&part| b.unsqueeze(part, axis)).collect::<Result<Vec<_>>>()?, axis)
}

/// The `result` of a loop, as a constant if all the `sources` that it depends on are known at compile time.
pub(super) fn precomputed(b: &Builder, sources: &[Value], result: Value) -> Result<Value> {
    /// Beyond this many elements the interpreter would hold up the import, so the loop is left to the run.
    const MAX_ELEMENTS: usize = 1 << 12;
    let is_small = |&source: &Value| b.is_known(source) && b.ty(source).most_elements() <= MAX_ELEMENTS;
    if !sources.iter().all(is_small) || b.shape(result).is_open() {
        return Ok(result);
    }
    let graph = b.isolate(result)?;
    if !b.budget.affords(graph.total_work(), 0, graph.peak_live_bytes()) {
        return Ok(result);
    }
    b.constant(interpret::run(&graph, &[])?.swap_remove(0))
}
