//! The graph of kernels in Graphviz's language.

use castnet::Compiled;
use castnet::stub::{Function, Level};

use super::flow;
use crate::cli::{sizes, text};
use crate::program::Schedule;

pub fn dot(compiled: &Compiled, level: Level) -> String {
    let functions = compiled.scheduled(level).enumerate();
    let clusters: String =
        functions.map(|(number, (function, schedule))| cluster(number, function, schedule)).collect();
    format!("digraph model {{\n  node [shape=box, fontname=\"sans-serif\"];\n{clusters}}}\n")
}

fn cluster(number: usize, function: &Function, schedule: &Schedule) -> String {
    let kernels = function.kernels.iter().map(|kernel| ("box", label(&[&kernel.name, &text::nodes(&kernel.nodes)])));
    let tensors =
        function.bundle.io().iter().map(|io| ("ellipse", label(&[&io.name, &sizes::type_of(io, &function.bundle)])));
    let nodes = kernels.chain(tensors).enumerate();
    let nodes = nodes.map(|(node, (shape, label))| format!("    f{number}_{node} [shape={shape}, label={label}];\n"));
    let edges = flow::edges(function, schedule)
        .into_iter()
        .map(|[from, to]| format!("    f{number}_{from} -> f{number}_{to};\n"));
    let body: String = nodes.chain(edges).collect();
    format!("  subgraph cluster_{number} {{\n    label={};\n{body}  }}\n", label(&[&function.name]))
}

/// Graphviz reads both backslashes and HTML's entities in a quoted label, and refuses a very long one.
fn label(lines: &[&str]) -> String {
    const LONGEST: usize = 400;
    let escaped = |line: &&str| {
        let short: String = text::printable(line).chars().take(LONGEST).collect();
        short.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().map(escaped).collect::<Vec<_>>().join("\\n"))
}
