//! The first layer of BERT: the embeddings of each token's word, position and segment, summed and normalized.

use super::super::checked::{below, extents};
use super::super::normalization::spread_like;
use super::super::prelude::*;
use super::normalization::layer_norm;
use super::operands::dequantized;
use crate::graph::Normalization;
use crate::tensor::ElementType::I32;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("EmbedLayerNormalization", 1, plain),
    Operator::multiple("QEmbedLayerNormalization", 1, quantized),
];

/// The positions of the inputs that both operators have.
const WORDS: usize = 0;
const SEGMENTS: usize = 1;
const WORD_TABLE: usize = 2;
const POSITION_TABLE: usize = 3;
const SEGMENT_TABLE: usize = 4;
const SCALE: usize = 5;
const SHIFT: usize = 6;
const MASK: usize = 7;

fn plain(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    // It only tells shape inference whether there is a second output.
    n.ignore_attributes(&["mask_index_type"]);
    let element = b.element(n.input(WORD_TABLE)?);
    let (y, sum) = embed(b, n, n.optional_input(8)?, |x, _| b.widen(x))?;
    Ok(vec![b.narrow(y, element)?, lengths(b, n)?, b.narrow(sum, element)?])
}

/// The five tensors of weights are followed by the mask, by their five scales, and by their zero points.
fn quantized(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let (y, _) = embed(b, n, None, |codes, index| dequantized(b, n, codes, [index + 6, index + 11]))?;
    Ok(vec![y, lengths(b, n)?])
}

/// The normalized sum, and the sum. `real` gives the floats for elements of the input at an index. It gets only the rows
/// that are looked up, so a table stays as narrow as it is stored.
fn embed(
    b: &Builder,
    n: &Node,
    positions: Option<Value>,
    real: impl Fn(Value, usize) -> Result<Value>,
) -> Result<(Value, Value)> {
    let [_, sequence] = extents(b, n.input(WORDS)?)?;
    let look_up = |index: usize, ids: Value| {
        let table = n.input(index)?;
        let [rows, _] = extents(b, table)?;
        real(b.take(table, 0, below(b, ids, rows)?)?, index)
    };
    let words = look_up(WORD_TABLE, n.input(WORDS)?)?;
    let positions = positions.map_or_else(|| b.iota([sequence], 0), Ok)?;
    let mut sum = b.add(words, spread_like(b, look_up(POSITION_TABLE, positions)?, words)?)?;
    if let Some(segments) = n.optional_input(SEGMENTS)? {
        sum = b.add(sum, spread_like(b, look_up(SEGMENT_TABLE, segments)?, words)?)?;
    }
    let parameter = |index: usize| real(n.input(index)?, index);
    Ok((layer_norm(b, n, Normalization::Standard, sum, parameter(SCALE)?, Some(parameter(SHIFT)?))?, sum))
}

/// How many tokens of each sequence the mask keeps. Without one that is 0.
fn lengths(b: &Builder, n: &Node) -> Result<Value> {
    let shape = b.shape(n.input(WORDS)?);
    let Some(mask) = n.optional_input(MASK)? else { return b.full(ValueType::new(I32, &shape[..1]), 0) };
    let mask = b.conform(mask, &shape, || format!("the mask {} must have the shape {shape:?}", b.ty(mask)))?;
    b.reduce(ReduceOp::Sum, b.cast(b.equal(mask, 1)?, I32)?, &[1])
}
