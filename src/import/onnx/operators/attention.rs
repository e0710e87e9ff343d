//! ONNX's own Attention, and the layouts of heads.

use super::checked::{below, extents};
use super::prelude::*;
use super::scores::{Heads, KEY_AXIS, Mask, all_of, capped};
use super::shape::merged_from;

pub(super) const OPERATORS: &[Operator] = &[Operator::multiple("Attention", 23, attention)];

fn attention(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let query = heads_first(b, n, 0, "q_num_heads")?;
    let new = [heads_first(b, n, 1, "kv_num_heads")?, heads_first(b, n, 2, "kv_num_heads")?];
    let [key, value] = after_past(b, optional_pair(n, 4, "past keys and past values")?, new)?;
    let heads = Heads::new(b, query, key, value)?;
    let mask = mask(b, n, &heads, b.extent(key, 2)? - b.extent(new[0], 2)?)?;

    let scores = heads.scores(n.optional_attribute("scale")?)?;
    let capped = capped(b, n, scores)?;
    let masked = mask.apply(b, capped)?;
    let weights = softmax(b, n, masked)?;
    let y = heads.ungrouped(mask.clear_blind_queries(b, heads.mix(weights)?)?)?;
    let y = if b.rank(n.input(0)?) == 3 { tokens_first(b, y)? } else { y };

    let exposed = match n.attribute_or("qk_matmul_output_mode", 0i64)? {
        0 => scores,
        1 => capped,
        2 => masked,
        3 => mask.clear_blind_queries(b, weights)?,
        mode => bail!("qk_matmul_output_mode is {mode}, but must be from 0 to 3"),
    };
    Ok(vec![y, heads.key, heads.value, heads.ungrouped(exposed)?])
}

/// The input `first` and the next, of which a node has both or neither.
pub(super) fn optional_pair(n: &Node, first: usize, names: &str) -> Result<Option<[Value; 2]>> {
    ensure!(n.has_input(first) == n.has_input(first + 1), "{names} must be given together");
    Ok(n.optional_input(first)?.zip(n.optional_input(first + 1)?).map(Into::into))
}

/// The keys and the values of a cache, followed by new ones.
pub(super) fn after_past(b: &Builder, past: Option<[Value; 2]>, new: [Value; 2]) -> Result<[Value; 2]> {
    let Some([keys, values]) = past else { return Ok(new) };
    Ok([b.concat(&[keys, new[0]], 2)?, b.concat(&[values, new[1]], 2)?])
}

/// A precision that is asked for is a floor: nothing is rounded to reach it.
fn softmax(b: &Builder, n: &Node, scores: Value) -> Result<Value> {
    let precise = match n.optional_attribute("softmax_precision")? {
        Some(ElementType::F64) => b.cast(scores, ElementType::F64)?,
        _ => scores,
    };
    b.cast(b.softmax(precise, KEY_AXIS)?, b.element(scores))
}

/// An input as `[batch, heads, sequence, depth]`. One of rank 3 needs the attribute that counts its heads.
pub(super) fn heads_first(b: &Builder, n: &Node, index: usize, count: &str) -> Result<Value> {
    let x = n.input(index)?;
    ensure!(b.element(x).is_float(), "its input {index} must hold floats, not {}", b.ty(x));
    match &b.shape(x)[..] {
        [_, _, _] => in_heads(b, x, n.attribute(count)?),
        [_, heads, _, _] => {
            let stated = n.attribute_or(count, 0usize)?;
            if stated != 0 {
                b.agree(stated, heads, || format!("{count} is {stated}, but {} has {heads} heads", b.ty(x)))?;
            }
            Ok(x)
        }
        _ => bail!("its input {index} must have rank 3 or 4, but is {}", b.ty(x)),
    }
}

/// `[batch, sequence, heads * depth]` as `[batch, sequence, heads, depth]`.
pub(super) fn split_heads(b: &Builder, x: Value, heads: usize) -> Result<Value> {
    let [batch, sequence, hidden] = extents(b, x)?;
    let hidden = b.fixed(&hidden)?;
    ensure!(heads > 0 && hidden % heads == 0, "{} cannot be split into {heads} heads", b.ty(x));
    b.reshape(x, [batch, sequence, heads.into(), (hidden / heads).into()])
}

/// `[batch, sequence, ..]` with its other axes as one.
pub(super) fn merge_heads(b: &Builder, x: Value) -> Result<Value> {
    merged_from(b, x, 2)
}

/// `[batch, sequence, heads * depth]` as `[batch, heads, sequence, depth]`.
pub(super) fn in_heads(b: &Builder, x: Value, heads: usize) -> Result<Value> {
    b.move_axis(split_heads(b, x, heads)?, 2, 1)
}

/// The inverse of [`in_heads`].
pub(super) fn tokens_first(b: &Builder, x: Value) -> Result<Value> {
    merge_heads(b, b.move_axis(x, 1, 2)?)
}

/// The node's mask. The first `past` of the keys come from a cache.
fn mask(b: &Builder, n: &Node, heads: &Heads, past: Size) -> Result<Mask> {
    let [.., queries, keys] = &heads.shape;
    let given = n.optional_input(3)?.map(|mask| heads.grouped(padded_mask(b, n, mask, keys)?)).transpose()?;
    let lengths = if n.opset >= 24 { n.optional_input(6)? } else { None };
    ensure!(lengths.is_none() || !n.has_input(4), "nonpad_kv_seqlen cannot be combined with past keys");
    let lengths = lengths.map(|lengths| heads.per_sequence(below(b, lengths, keys + 1)?)).transpose()?;
    let position = match lengths {
        Some(lengths) => b.add(heads.rows()?, b.sub(lengths, queries)?)?,
        None => b.add(heads.rows()?, past)?,
    };
    let left = reach(n, "left_window_size", heads)?;
    let right = reach(n, "right_window_size", heads)?;
    let right = if n.attribute_or("is_causal", false)? { Some(0) } else { right };
    let conditions = [
        given.filter(|&mask| b.element(mask) == ElementType::Bool).map(Ok),
        lengths.map(|lengths| heads.before(lengths)),
        left.map(|left| heads.starting_at(b.add(position, -left)?)),
        right.map(|right| heads.up_to(b.add(position, right)?)),
    ];
    Ok(Mask {
        bias: given.filter(|&mask| b.element(mask) != ElementType::Bool),
        visible: all_of(b, conditions)?,
        may_blind: given.is_some() || lengths.is_some() || left.is_some(),
    })
}

/// The model's own mask. From opset 24 it may be too narrow, and then hides the keys that it lacks.
fn padded_mask(b: &Builder, n: &Node, mask: Value, keys: &Size) -> Result<Value> {
    let given = b.shape(mask);
    let Some(width) = given.last().filter(|&width| n.opset >= 24 && !keys.is_at_most(width)) else { return Ok(mask) };
    if *width != 1 {
        b.require(width, keys, || format!("the mask {} is wider than the {keys} keys", b.ty(mask)))?;
    }
    let mut padding = vec![<[Size; 2]>::default(); given.len() - 1];
    padding.push([0.into(), keys - width]);
    match b.element(mask) {
        ElementType::Bool => b.pad_by(mask, &padding, false),
        element if element.is_float() => b.pad_by(mask, &padding, f64::NEG_INFINITY),
        _ => b.pad_by(b.cast(mask, ElementType::F32)?, &padding, f64::NEG_INFINITY),
    }
}

/// How far a query sees to one side, unless that is every key.
fn reach(n: &Node, name: &str, heads: &Heads) -> Result<Option<i64>> {
    let size = if n.opset >= 25 { n.attribute_or(name, -1i64)? } else { -1 };
    ensure!(size >= -1, "{name} is {size}, but must be at least -1");
    Ok(heads.is_cut_by(size).then_some(size))
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    /// Equal scores, so that each of three queries gets the mean of those of the values 0, 2, 4, 6 that it sees.
    fn averaging(opset: i64, more: &[&str]) -> TestModel {
        TestModel::new(opset)
            .input("q", floats(&[1, 1, 3, 1], &[0.0; 3]))
            .input("k", counting(&[1, 1, 4, 1]))
            .input("v", floats(&[1, 1, 4, 1], &[0.0, 2.0, 4.0, 6.0]))
            .node("Attention", &[&["q", "k", "v"], more].concat(), &["y"])
    }

    fn column(values: [f32; 3]) -> crate::Tensor {
        floats(&[1, 1, 3, 1], &values)
    }

    #[test]
    fn lengths_move_the_diagonal_and_a_blind_query_gives_zero() {
        let model = |length| averaging(24, &["", "", "", "n"]).input("n", tensor(&[1], &[length])).with("is_causal", 1);
        assert_eq!(model(2i64).value("y"), column([0.0, 0.0, 1.0]));
        model(5).refuses("y", "out of range");
    }

    #[test]
    fn a_window_may_be_of_any_size() {
        let model = averaging(25, &[]).with("left_window_size", 0).with("right_window_size", 1);
        assert_eq!(model.value("y"), column([1.0, 3.0, 5.0]));
        assert_eq!(averaging(25, &[]).with("right_window_size", i64::MAX).value("y"), column([3.0; 3]));
    }

    #[test]
    fn a_narrow_mask_repeats_at_opset_23_and_is_padded_later() {
        let model = |opset| averaging(opset, &["m"]).input("m", tensor(&[1], &[true]));
        assert_eq!(model(23).value("y"), column([3.0; 3]));
        assert_eq!(model(24).value("y"), column([0.0; 3]));
    }

    #[test]
    fn a_nan_is_not_taken_for_a_blind_query() {
        let mask = floats(&[3, 1], &[f32::NAN, f32::NEG_INFINITY, 0.0]);
        let y = averaging(23, &["m"]).input("m", mask).value("y");
        assert!(matches!(y.as_slice::<f32>().unwrap(), [nan, 0.0, 3.0] if nan.is_nan()));
    }
}
