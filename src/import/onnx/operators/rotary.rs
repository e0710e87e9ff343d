//! Rotary position embeddings.

use super::attention::{heads_first, tokens_first};
use super::checked::extents;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[Operator::new("RotaryEmbedding", 23, rotary_embedding)];

fn rotary_embedding(b: &Builder, n: &Node) -> Result<Value> {
    let x = heads_first(b, n, 0, "num_heads")?;
    let width = stated_width(n)?.map_or_else(|| b.fixed(&b.extent(x, 3)?), Ok)?;
    let positions = n.optional_input(3)?;
    let angles = |index: usize| {
        let table = n.input(index)?;
        let Some(positions) = positions else { return Ok(table) };
        let [rows, _] = extents(b, table)?;
        b.take(table, 0, b.checked_index(positions, rows)?)
    };
    let rotation = Rotation { cos: angles(1)?, sin: angles(2)?, width, pairing: Pairing::read(n, "interleaved")? };
    let y = rotation.apply(b, x)?;
    if b.rank(n.input(0)?) == 3 { tokens_first(b, y) } else { Ok(y) }
}

/// How many elements of each head turn, if the node says so.
pub(super) fn stated_width(n: &Node) -> Result<Option<usize>> {
    Ok(n.optional_attribute("rotary_embedding_dim")?.filter(|&width| width > 0))
}

/// Which elements of a head turn together.
#[derive(Clone, Copy)]
pub(super) enum Pairing {
    Halves,
    Neighbours,
}

impl Pairing {
    pub fn read(n: &Node, interleaved: &str) -> Result<Self> {
        Ok(if n.attribute_or(interleaved, false)? { Self::Neighbours } else { Self::Halves })
    }
}

/// Turns the first `width` elements of each head, in pairs, by their token's angles.
pub(super) struct Rotation {
    /// It broadcasts to `[batch, sequence, width / 2]`, and so does `sin`.
    pub cos: Value,
    pub sin: Value,
    pub width: usize,
    pub pairing: Pairing,
}

impl Rotation {
    /// `x` is `[batch, heads, sequence, depth]`.
    pub fn apply(&self, b: &Builder, x: Value) -> Result<Value> {
        let [batch, heads, sequence, depth] = extents(b, x)?;
        let depth = b.fixed(&depth)?;
        let width = self.width;
        let fits = width <= depth && width.is_multiple_of(2);
        ensure!(fits, "it cannot rotate {width} of a head's {depth} elements in pairs");
        let pairs = width / 2;
        let (pair_axis, paired) = match self.pairing {
            Pairing::Halves => (3, [2, pairs]),
            Pairing::Neighbours => (4, [pairs, 2]),
        };
        let factor = |table: Value| {
            let why = || format!("the table {} must have {pairs} angles in a row", b.ty(table));
            let Some(angles) = b.shape(table).pop() else { bail!("{}", why()) };
            b.agree(angles, pairs, why)?;
            let per_token = b.broadcast(table, [batch.clone(), sequence.clone(), pairs.into()])?;
            b.unsqueeze(b.unsqueeze(b.widen(per_token)?, 1)?, pair_axis)
        };
        let cos = factor(self.cos)?;
        let sin = factor(self.sin)?;
        let of_heads = |rest: &[usize]| {
            [&batch, &heads, &sequence].into_iter().cloned().chain(rest.iter().map(Size::from)).collect::<Shape>()
        };
        widened(b, x, |x| {
            let head = b.reshape(b.slice(x, 3, 0..width)?, of_heads(&paired))?;
            let real = b.slice(head, pair_axis, 0..1)?;
            let imaginary = b.slice(head, pair_axis, 1..2)?;
            let turned =
                [b.sub(b.mul(real, cos)?, b.mul(imaginary, sin)?)?, b.add(b.mul(real, sin)?, b.mul(imaginary, cos)?)?];
            let turned = b.reshape(b.concat(&turned, pair_axis)?, of_heads(&[width]))?;
            b.concat(&[turned, b.slice(x, 3, width..depth)?], 3)
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    /// Position 1 is a quarter turn.
    fn model(position: i64) -> TestModel {
        TestModel::new(23)
            .input("x", floats(&[1, 1, 1, 5], &[1.0, 2.0, 3.0, 4.0, 5.0]))
            .input("cos", floats(&[2, 2], &[1.0, 1.0, 0.0, 0.0]))
            .input("sin", floats(&[2, 2], &[0.0, 0.0, 1.0, 1.0]))
            .input("at", tensor(&[1, 1], &[position]))
            .node("RotaryEmbedding", &["x", "cos", "sin", "at"], &["y"])
            .with("rotary_embedding_dim", 4)
    }

    #[test]
    fn pairs_are_halves_or_neighbours() {
        assert_eq!(model(1).value("y"), floats(&[1, 1, 1, 5], &[-3.0, -4.0, 1.0, 2.0, 5.0]));
        assert_eq!(model(1).with("interleaved", 1).value("y"), floats(&[1, 1, 1, 5], &[-2.0, 1.0, -4.0, 3.0, 5.0]));
    }

    #[test]
    fn a_position_past_the_table_stops_the_run() {
        model(2).refuses("y", "out of range");
    }
}
