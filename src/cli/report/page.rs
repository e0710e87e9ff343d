//! The report's page: a style sheet and a script that are always the same, and the model as JSON.
//!
//! The script puts names into the page only as text nodes.

use anyhow::Result;
use castnet::Compiled;
use castnet::stub::{Function, Level};
use serde_json::{Value, json};

use super::flow;
use crate::cli::inputs::Named;
use crate::cli::profile::KernelTime;
use crate::cli::{sizes, text};
use crate::program::Schedule;

const SCRIPTS: [&str; 5] = [
    include_str!("page/common.js"),
    include_str!("page/memory.js"),
    include_str!("page/kernels.js"),
    include_str!("page/graph.js"),
    include_str!("page/main.js"),
];

/// `times` has those of each function, or the reason that there are none.
pub fn page(title: &str, compiled: &Compiled, level: Level, times: Result<Vec<Vec<KernelTime>>>) -> String {
    let image = compiled.image();
    let timed = |number: usize| times.as_ref().map_or(&[][..], |times| &times[number]);
    let functions = compiled.scheduled(level).enumerate();
    let model = json!({
        "title": title,
        "version": env!("CARGO_PKG_VERSION"),
        "target": image.triple,
        "levels": image.levels().map(|(needs, _)| needs.level().name).collect::<Value>(),
        "level": level.name,
        "code": image.code.len(),
        "weights": image.weights.len(),
        "untimed": times.as_ref().err().map(|error| format!("{error:#}")),
        "functions": functions.map(|(number, (each, schedule))| function(each, schedule, timed(number))).collect::<Value>(),
    });
    format!(
        include_str!("page/page.html"),
        style = include_str!("page/page.css"),
        // Without this character, nothing in a script can end it or begin a comment.
        model = model.to_string().replace('<', "\\u003c"),
        script = SCRIPTS.join("\n"),
    )
}

fn function(function: &Function, schedule: &Schedule, times: &[KernelTime]) -> Value {
    let bundle = &function.bundle;
    let tensors = bundle.symbols.iter().map(|symbol| {
        json!({
            "name": symbol.name, "kind": symbol.category.to_string(), "type": sizes::type_of(symbol, bundle),
            "label": text::short(&symbol.name), "offset": symbol.offset, "size": symbol.size,
        })
    });
    let mut tensors: Vec<Value> = tensors.collect();
    for (tensor, life) in &schedule.lives {
        tensors[*tensor]["life"] = json!([life.start(), life.end()]);
    }
    let kernels = function.kernels.iter().zip(&schedule.accesses).enumerate();
    let kernels = kernels.map(|(number, (kernel, (writes, reads)))| {
        let time = times.get(number);
        json!({
            "number": number, "name": kernel.name, "nodes": kernel.nodes, "operations": kernel.operations,
            "labels": kernel.nodes.iter().map(|node| text::short(node)).collect::<Value>(),
            "writes": writes, "reads": reads, "time": time.map(|time| time.median_us),
            "share": time.map(|time| time.share), "gflops": time.and_then(KernelTime::gflops),
        })
    });
    json!({
        "name": function.name,
        "ranges": sizes::ranges(bundle),
        "timedSizes": sizes::listed(bundle, &sizes::chosen(bundle, &Named::new())),
        "workspace": bundle.workspace_size,
        "threadWorkspace": bundle.thread_workspace_size,
        "peakLive": bundle.peak_live_size,
        "peak": schedule.peak,
        "stack": bundle.stack_size,
        "io": bundle.io().len(),
        "tensors": tensors,
        "kernels": kernels.collect::<Value>(),
        "edges": flow::edges(function, schedule),
    })
}
