//! Rotary position embeddings, whose tables have a row for each position.

use super::super::attention::{heads_first, in_heads, tokens_first};
use super::super::checked::{below, extents};
use super::super::prelude::*;
use super::super::rotary::{Pairing, Rotation, stated_width};
use crate::import::common::reserve_table;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("MRotaryEmbedding", 1, multimodal), Operator::new("RotaryEmbedding", 1, plain)];

/// The positions may be only the first, from which the others count.
fn plain(b: &Builder, n: &Node) -> Result<Value> {
    // No kernel uses it.
    n.ignore_attributes(&["scale"]);
    let given = n.input(1)?;
    rotate(b, n, |sequence| {
        let positions = if b.rank(given) < 2 { counting_from(b, b.reshape(given, &[1])?, sequence)? } else { given };
        rotation(b, [n.input(2)?, n.input(3)?], positions, Pairing::read(n, "interleaved")?)
    })
}

/// A token has a position in time, in height and in width, and each pair of a head turns by one of the three.
fn multimodal(b: &Builder, n: &Node) -> Result<Value> {
    let positions = n.input(1)?;
    let [streams, _, _] = extents(b, positions)?;
    b.agree(streams, 3, || format!("{} must hold three positions for each token", b.ty(positions)))?;
    let scale = n.attribute_or("scale", 1.0f32)?;
    rotate(b, n, |_| {
        let each = rotation(b, [n.input(2)?, n.input(3)?], positions, Pairing::read(n, "interleaved")?)?;
        let streams = streams_of_pairs(b, n, each.width / 2)?;
        let chosen = |angles: Value| {
            let indices = b.indices_along(0, b.broadcast(streams, b.shape(b.slice(angles, 0, 0..1)?))?)?;
            b.mul(b.widen(b.squeeze(b.gather(angles, &indices)?, 0)?)?, scale)
        };
        Ok(Rotation { cos: chosen(each.cos)?, sin: chosen(each.sin)?, ..each })
    })
}

/// Which of the three positions each pair turns by. They have a section of the pairs each, or take turns.
fn streams_of_pairs(b: &Builder, n: &Node, pairs: usize) -> Result<Value> {
    let sections: Vec<usize> = n.attribute("mrope_section")?;
    let fits = sections.len() == 3 && sections.iter().copied().fold(0, usize::saturating_add) == pairs;
    ensure!(fits, "mrope_section is {sections:?}, but must be 3 numbers that add up to {pairs}");
    let take_turns = match n.attribute_or("mrope_layout", 0i64)? {
        layout @ (0 | 1) => layout == 1,
        other => bail!("mrope_layout is {other}, but must be 0 or 1"),
    };
    let stream = |pair: usize| match take_turns {
        true if pair / 3 < sections[pair % 3] => pair as i64 % 3,
        true => 0,
        false => i64::from(pair >= sections[0]) + i64::from(pair >= sections[0] + sections[1]),
    };
    reserve_table(b, pairs, size_of::<i64>())?;
    b.constant(Tensor::vector(&(0..pairs).map(stream).collect::<Vec<_>>()))
}

/// Turns the first input, by what `rotation` gives for a sequence of its length.
fn rotate(b: &Builder, n: &Node, rotation: impl FnOnce(&Size) -> Result<Rotation>) -> Result<Value> {
    // It only lets a batch be longer than the tables.
    n.ignore_attributes(&["is_packed_batching"]);
    let input = n.input(0)?;
    let x = match &b.shape(input)[..] {
        // Without a count of heads, each is as deep as the tables can turn.
        [_, _, hidden] if n.attribute_or("num_heads", 0usize)? == 0 => {
            in_heads(b, input, b.fixed(hidden)?.checked_div(width(b, n.input(2)?)?).unwrap_or(0))?
        }
        _ => heads_first(b, n, 0, "num_heads")?,
    };
    let width = stated_width(n)?.map_or_else(|| b.fixed(&b.extent(x, 3)?), Ok)?;
    let y = Rotation { width, ..rotation(&b.extent(x, 2)?)? }.apply(b, x)?;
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
