//! How the model's values enter and leave a run-time branch or loop, which only knows tensors of fixed types.

use super::prelude::*;
use crate::import::onnx::scope::Binding;
use crate::interpret;

/// The tensors in `bindings`, in order.
pub(super) fn flatten(bindings: &[Binding]) -> Result<Vec<Value>> {
    let mut values = Vec::new();
    for binding in bindings {
        match binding {
            Binding::Tensor(value) => values.push(*value),
            Binding::Sequence(elements) => values.extend(elements.iter()),
            Binding::Optional(None) => {}
            Binding::Optional(Some(inner)) => values.extend(flatten(std::slice::from_ref(inner))?),
            Binding::Bounded(_) => bail!("{} cannot leave a run-time branch or be carried by a loop", binding.kind()),
        }
    }
    Ok(values)
}

/// The inverse of [`flatten`]: bindings of the same form as `like`, which hold the first of `values`.
pub(super) fn unflatten(like: &[Binding], values: &[Value]) -> Vec<Binding> {
    fn next(like: &Binding, values: &mut std::slice::Iter<Value>) -> Binding {
        let mut take = || *values.next().expect("a region gives as many values as were flattened");
        match like {
            Binding::Tensor(_) | Binding::Bounded(_) => take().into(),
            Binding::Sequence(elements) => Binding::Sequence(elements.iter().map(|_| take()).collect()),
            Binding::Optional(inner) => Binding::Optional(inner.as_ref().map(|inner| Box::new(next(inner, values)))),
        }
    }
    let mut values = values.iter();
    like.iter().map(|binding| next(binding, &mut values)).collect()
}

/// The position and the two types of the first pair of bindings that differ in form or in type.
pub(super) fn first_difference(b: &Builder, these: &[Binding], those: &[Binding]) -> Option<(usize, String, String)> {
    let types = these.iter().zip(those).map(|(this, that)| (describe(b, this), describe(b, that)));
    types.enumerate().find(|(_, (this, that))| this != that).map(|(position, (this, that))| (position, this, that))
}

fn describe(b: &Builder, binding: &Binding) -> String {
    match binding {
        Binding::Tensor(value) => b.ty(*value).to_string(),
        Binding::Bounded(_) => binding.kind().to_owned(),
        Binding::Sequence(elements) => {
            let types: Vec<String> = elements.iter().map(|&element| b.ty(element).to_string()).collect();
            format!("a sequence of ({})", types.join(", "))
        }
        Binding::Optional(None) => "an empty optional".to_owned(),
        Binding::Optional(Some(inner)) => format!("an optional that holds {}", describe(b, inner)),
    }
}

/// The one element of `value` as a scalar. Exporters often give a condition or a count the shape `[1]`.
pub(super) fn single(b: &Builder, value: Value, element: ElementType, what: &str) -> Result<Value> {
    let ty = b.ty(value);
    ensure!(ty.element == element && ty.len() == 1, "its {what} must be one {element}, not {ty}");
    b.reshape(value, &[])
}

/// The number that `scalar` holds, unless it is only known at run time.
pub(super) fn known(n: &Node, scalar: Value) -> Result<Option<i64>> {
    Ok(n.fold(scalar)?.map(|tensor| tensor.reader()(0).to_i64()))
}

/// Joins tensors of one type along a new `axis`.
pub(super) fn stack(b: &Builder, parts: &[Value], axis: usize) -> Result<Value> {
    b.concat(&parts.iter().map(|&part| b.unsqueeze(part, axis)).collect::<Result<Vec<_>>>()?, axis)
}

/// The `result` of a loop, as a constant if all the `sources` that it depends on are known at compile time.
pub(super) fn precomputed(b: &Builder, sources: &[Value], result: Value) -> Result<Value> {
    /// Beyond this many elements the interpreter would hold up the import, so the loop is left to the run.
    const MAX_ELEMENTS: usize = 1 << 12;
    if !sources.iter().all(|&source| b.is_constant(source) && b.ty(source).len() <= MAX_ELEMENTS) {
        return Ok(result);
    }
    let graph = b.extract(&[], &[result])?;
    if !b.budget.affords(graph.total_work(), 0, graph.peak_live_bytes()) {
        return Ok(result);
    }
    b.constant(interpret::run(&graph, &[])?.swap_remove(0))
}
