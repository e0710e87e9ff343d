//! Rotary position embeddings, whose tables have a row for each position.

use super::super::attention::{heads_first, in_heads, tokens_first};
use super::super::checked::{below, extents};
use super::super::prelude::*;
use super::super::rotary::{Pairing, Rotation, stated_width};

pub(super) const OPERATORS: &[Operator] = &[Operator::new("RotaryEmbedding", 1, rotary_embedding)];

fn rotary_embedding(b: &Builder, n: &Node) -> Result<Value> {
    // No kernel uses the scale, and the other only lets a batch be longer than the tables.
    n.ignore_attributes(&["scale", "is_packed_batching"]);
    let input = n.input(0)?;
    let given = n.input(1)?;
    let tables = [n.input(2)?, n.input(3)?];
    let x = match &b.shape(input)[..] {
        // Without a count of heads, each is as deep as the tables can turn.
        [_, _, hidden] if n.attribute_or("num_heads", 0usize)? == 0 => {
            in_heads(b, input, b.fixed(hidden)?.checked_div(width(b, tables[0])?).unwrap_or(0))?
        }
        _ => heads_first(b, n, 0, "num_heads")?,
    };
    let positions =
        if b.rank(given) < 2 { counting_from(b, b.reshape(given, &[1])?, &b.extent(x, 2)?)? } else { given };
    let rotation = rotation(b, tables, positions, Pairing::read(n, "interleaved")?)?;
    let width = stated_width(n)?.map_or_else(|| b.fixed(&b.extent(x, 3)?), Ok)?;
    let y = Rotation { width, ..rotation }.apply(b, x)?;
    if b.rank(input) == 3 { tokens_first(b, y) } else { Ok(y) }
}

/// For each of `starts`, a row of `count` positions.
pub(super) fn counting_from(b: &Builder, starts: Value, count: &Size) -> Result<Value> {
    b.add(b.unsqueeze(starts, 1)?, b.iota([count.clone()], 0)?)
}

/// The rotation of tokens at `positions`, by a table of cosines and one of sines.
pub(super) fn rotation(b: &Builder, [cos, sin]: [Value; 2], positions: Value, pairing: Pairing) -> Result<Rotation> {
    let rows = |table: Value| b.take(table, 0, below(b, positions, b.extent(table, 0)?)?);
    Ok(Rotation { cos: rows(cos)?, sin: rows(sin)?, width: width(b, cos)?, pairing })
}

/// How many elements a table has the angles for.
fn width(b: &Builder, table: Value) -> Result<usize> {
    let [_, pairs] = extents(b, table)?;
    Ok(2 * b.fixed(&pairs)?)
}
