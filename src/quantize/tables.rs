//! Embedding tables, stored as `i8` with a scale for each row.
//!
//! The lookup reads the bytes, and only what it finds is widened, so there is no float table for the constant folder
//! to rebuild. A product that is tied to the table rounds its own weights, and keeps no floats alive either.

use super::plan::stored;
use super::range::Scheme;
use super::weights::FloatMatrix;
use crate::graph::{Graph, Op, Result, Rewrite, ScalarOp, Value, View};
use crate::tensor::ElementType::F32;

/// A smaller table saves too little to be worth its error.
const FEWEST_ELEMENTS: usize = 4096;
/// Shorter rows are records, such as boxes, and their scales would take much of the saving.
const SHORTEST_ROW: usize = 16;
/// A column is ruined by a greater error, relative to its spread. Normally distributed numbers have a seventh of it.
const MAX_ERROR: f64 = 0.05;
/// One column in so many may be ruined. Trained tables have a few that hardly vary, and that mean little.
const COLUMNS_PER_RUINED: usize = 32;

/// The lookups of rows in a constant table that lead to one of `sites`, and to nothing that needs them exact.
pub(super) fn lookups(graph: &Graph, sites: &[Value]) -> Vec<Value> {
    let is_input_free = graph.input_free_nodes();
    let needs_exact = needs_exact(graph);
    let is_embedding = |value: &Value| {
        let node = &graph[*value];
        let (Op::Gather, &[table, rows, columns]) = (&node.op, &node.inputs[..]) else { return false };
        let ty = &graph[table].ty;
        ty.element.is_float()
            && (16..=32).contains(&ty.element.bits())
            && ty.fixed().is_some_and(|ty| ty.len() >= FEWEST_ELEMENTS && ty.shape[1] >= SHORTEST_ROW)
            && stored(graph, table).is_some()
            && !is_input_free[rows.index()]
            && matches!(graph[graph.viewed(columns)].op, Op::Iota(_))
            && !needs_exact[value.index()]
            && !graph.results.contains(value)
    };
    graph.ancestors(sites, |_| false).into_iter().filter(is_embedding).collect()
}

/// For each value, whether a small error in it can become a large one before a product or a normalization reads it.
fn needs_exact(graph: &Graph) -> Vec<bool> {
    use ScalarOp::{Bitcast, Cast, Ceil, Cos, Div, Equal, Exp, Floor, Less, LessEqual, Log, Mul, Rem, Round, Sin};
    let mut needs_exact = vec![false; graph.len()];
    for (value, node) in graph.nodes().rev() {
        let magnifies = match node.op {
            Op::Dot | Op::Conv { .. } | Op::Attention(_) | Op::Normalize { .. } => false,
            Op::Map(Equal | Less | LessEqual | Floor | Ceil | Round | Rem | Sin | Cos | Exp | Log | Bitcast(_)) => true,
            Op::Map(Cast(to)) if !to.is_float() => true,
            Op::Map(Mul | Div) if node.inputs.iter().any(|&factor| scales_columns(graph, factor)) => true,
            Op::Sort { .. } => true,
            _ => needs_exact[value.index()],
        };
        node.inputs.iter().for_each(|input| needs_exact[input.index()] |= magnifies);
    }
    needs_exact
}

/// Whether `factor` is a constant that differs along a row, and so could magnify a column that rounding has ruined.
fn scales_columns(graph: &Graph, factor: Value) -> bool {
    let varies = |(view, _): (&View, Value)| view.coordinates.iter().any(|c| c.steps.last().is_some_and(|&s| s != 0));
    graph.constant(graph.viewed(factor)).is_some() && graph.as_view(factor).is_none_or(varies)
}

/// Whether the table of `lookup` survives rounding. It does not if some columns, or an offset, dwarf the spread of the rest.
pub(super) fn suits_bytes(graph: &Graph, lookup: Value, scheme: Scheme) -> Result<bool> {
    let width = graph[graph[lookup].inputs[0]].ty.shape[1].room();
    let weights = FloatMatrix::of_lookup(graph, lookup)?;
    if !weights.floats().iter().all(|x| x.is_finite()) {
        return Ok(false);
    }
    let (codes, scales) = weights.rounded(scheme);
    let mut columns = vec![Column::default(); width];
    for ((row, codes), scale) in weights.floats().chunks(width).zip(codes.chunks(width)).zip(&scales) {
        for ((&x, &code), column) in row.iter().zip(codes).zip(&mut columns) {
            column.errors += f64::from(x - f32::from(code) * scale).powi(2);
            column.sum += f64::from(x);
            column.squares += f64::from(x).powi(2);
        }
    }
    let is_ruined = |column: &&Column| {
        column.errors > MAX_ERROR * MAX_ERROR * (column.squares - column.sum.powi(2) / scales.len() as f64)
    };
    Ok(COLUMNS_PER_RUINED * columns.iter().filter(is_ruined).count() <= width)
}

/// Totals over a column of a table: of its squared rounding errors, of its numbers, and of their squares.
#[derive(Clone, Default)]
struct Column {
    errors: f64,
    sum: f64,
    squares: f64,
}

/// The same lookup, in the rounded table.
pub(super) fn look_up(
    &Rewrite { builder: b, graph, value, node, inputs, .. }: &Rewrite,
    scheme: Scheme,
) -> Result<Value> {
    let (codes, scales) = FloatMatrix::of_lookup(graph, value)?.constants(b, scheme)?;
    let found = b.cast(b.gather(codes, &inputs[1..])?, F32)?;
    b.cast(b.mul(found, b.gather(scales, &inputs[1..2])?)?, node.ty.element)
}
