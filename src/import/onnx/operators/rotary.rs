//! Rotary position embeddings.

use super::attention::{heads_first, merge_heads};
use super::checked::extents;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[Operator::new("RotaryEmbedding", 23, rotary_embedding)];

fn rotary_embedding(b: &Builder, n: &Node) -> Result<Value> {
    let y = widened(b, heads_first(b, n, 0, "num_heads")?, |x| rotate(b, n, x))?;
    if b.rank(n.input(0)?) == 3 { merge_heads(b, b.move_axis(y, 1, 2)?) } else { Ok(y) }
}

/// Turns the leading pairs of each head by their token's angles.
fn rotate(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    let [batch, heads, sequence, depth] = extents(b, x)?;
    let depth = b.fixed(&depth)?;
    let of_heads = |rest: &[usize]| {
        [&batch, &heads, &sequence].into_iter().cloned().chain(rest.iter().map(Size::from)).collect::<Shape>()
    };
    let width = Some(n.attribute_or("rotary_embedding_dim", 0usize)?).filter(|&width| width > 0).unwrap_or(depth);
    ensure!(width <= depth && width % 2 == 0, "it cannot rotate {width} of a head's {depth} elements in pairs");
    let pairs = width / 2;
    let (pair_axis, paired) = if n.attribute_or("interleaved", false)? { (4, [pairs, 2]) } else { (3, [2, pairs]) };
    let factor = |index: usize| {
        let per_token = b.broadcast(table(b, n, index, pairs)?, [batch.clone(), sequence.clone(), pairs.into()])?;
        b.unsqueeze(b.unsqueeze(b.widen(per_token)?, 1)?, pair_axis)
    };
    let cos = factor(1)?;
    let sin = factor(2)?;

    let head = b.reshape(b.slice(x, 3, 0..width)?, of_heads(&paired))?;
    let real = b.slice(head, pair_axis, 0..1)?;
    let imaginary = b.slice(head, pair_axis, 1..2)?;
    let turned = [b.sub(b.mul(real, cos)?, b.mul(imaginary, sin)?)?, b.add(b.mul(real, sin)?, b.mul(imaginary, cos)?)?];
    let turned = b.reshape(b.concat(&turned, pair_axis)?, of_heads(&[width]))?;
    b.concat(&[turned, b.slice(x, 3, width..depth)?], 3)
}

/// The cosines or the sines of each token.
fn table(b: &Builder, n: &Node, index: usize, pairs: usize) -> Result<Value> {
    let table = n.input(index)?;
    let why = || format!("the table {} must have {pairs} angles in a row", b.ty(table));
    let Some(angles) = b.shape(table).pop() else { bail!("{}", why()) };
    b.agree(angles, pairs, why)?;
    let Some(positions) = n.optional_input(3)? else { return Ok(table) };
    let [rows, _] = extents(b, table)?;
    b.take(table, 0, b.checked_index(positions, rows)?)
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
