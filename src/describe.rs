//! A compiled function as JSON.

use castnet_runtime_stub::{Category, KernelInfo, Length, RuntimeBundle, SizeRange, Symbol};
use serde_json::{Value, json};

pub(crate) fn function(name: &str, bundle: &RuntimeBundle, kernels: &[KernelInfo]) -> Value {
    let list = |categories: &[Category]| {
        let listed = bundle.symbols.iter().filter(|each| categories.contains(&each.category));
        listed.map(|each| symbol(each, &bundle.sizes)).collect::<Value>()
    };
    let sizes = bundle.sizes.iter().map(|size| json!({"name": size.name, "low": size.low, "high": size.high}));
    let kernels =
        kernels.iter().map(|each| json!({"name": each.name, "nodes": each.nodes, "operations": each.operations}));
    json!({
        "name": name,
        "weights_bytes": bundle.weights_size,
        "workspace_bytes": bundle.workspace_size,
        "thread_workspace_bytes": bundle.thread_workspace_size,
        "peak_live_bytes": bundle.peak_live_size,
        "stack_bytes": bundle.stack_size,
        "sizes": sizes.collect::<Value>(),
        "sizes_index": bundle.sizes_symbol().map(|array| array.offset),
        "inputs": list(&[Category::Input, Category::State]),
        "outputs": list(&[Category::State, Category::Output]),
        "fixed_inputs": bundle.fixed_inputs.iter().map(|fixed| &*fixed.name).collect::<Value>(),
        "constants": list(&[Category::Constant]),
        "activations": list(&[Category::Activation]),
        "kernels": kernels.collect::<Value>(),
    })
}

/// A JSON object that describes a function's tensors, memory and kernels, as `castnet inspect --json` does.
pub fn describe(compiled: &castnet_runtime_stub::Function) -> String {
    let mut description = function(&compiled.name, &compiled.bundle, &compiled.kernels);
    description["instrumented"] = compiled.traced_entry.is_some().into();
    description.to_string()
}

fn symbol(symbol: &Symbol, sizes: &[SizeRange]) -> Value {
    let place = if symbol.category.is_io() { "index" } else { "offset" };
    let mut value = json!({
        "name": symbol.name, "type": symbol.element.name(), "shape": symbol.shape, "bytes": symbol.size,
        place: symbol.offset,
    });
    if !symbol.lengths.is_empty() {
        value["lengths"] = lengths(&symbol.lengths, sizes);
    }
    if symbol.grows() {
        value["next_lengths"] = lengths(&symbol.next_lengths, sizes);
    }
    if symbol.keeps_past {
        value["keeps_past"] = true.into();
    }
    if !symbol.bounds.is_empty() {
        value["bounds"] = symbol.bounds.iter().map(|bound| json!({"axis": bound.axis, "count": bound.count})).collect();
    }
    if !symbol.classes.is_empty() {
        value["classes"] = symbol.classes.clone().into();
    }
    if let Some(quantization) = symbol.quantization {
        value["quantization"] = json!({"scale": quantization.scale, "zero_point": quantization.zero_point});
    }
    value
}

/// A number for each fixed axis, and an expression for each open one.
fn lengths(lengths: &[Length], sizes: &[SizeRange]) -> Value {
    let entry =
        |length: &Length| length.as_constant().map_or_else(|| length.display(sizes).to_string().into(), Value::from);
    lengths.iter().map(entry).collect()
}
