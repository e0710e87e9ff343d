//! Scaled dot-product attention.
//!
//! Scores have the axes `[batch, key heads, group, queries, keys]`. The query heads of a group share a key head by
//! broadcasting, so keys and values are never copied. The steps from one product to the other keep the plain form that
//! the optimizer fuses.

use super::checked::{below, extents};
use super::prelude::*;
use super::shape::merged_from;

pub(super) const OPERATORS: &[Operator] = &[Operator::multiple("Attention", 23, attention)];

const KEY_AXIS: usize = 4;

fn attention(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let query = heads_first(b, n, 0, "q_num_heads")?;
    let new_keys = heads_first(b, n, 1, "kv_num_heads")?;
    let new_values = heads_first(b, n, 2, "kv_num_heads")?;
    let (key, value) = match (n.optional_input(4)?, n.optional_input(5)?) {
        (Some(keys), Some(values)) => (b.concat(&[keys, new_keys], 2)?, b.concat(&[values, new_values], 2)?),
        (None, None) => (new_keys, new_values),
        _ => bail!("past keys and past values must be given together"),
    };
    let [batch, heads, queries, depth] = extents(b, query)?;
    let [_, key_heads, keys, _] = extents(b, key)?;
    let [heads, key_heads, depth] = [b.fixed(&heads)?, b.fixed(&key_heads)?, b.fixed(&depth)?];
    let why =
        || format!("the queries {}, keys {} and values {} do not fit together", b.ty(query), b.ty(key), b.ty(value));
    let of_keys = |depth: Size| [batch.clone(), key_heads.into(), keys.clone(), depth];
    let (key, value) =
        (b.conform(key, of_keys(depth.into()), why)?, b.conform(value, of_keys(b.extent(value, 3)?), why)?);
    ensure!(key_heads > 0 && heads % key_heads == 0, "{heads} query heads cannot share {key_heads} key heads");
    let shape = [batch.clone(), key_heads.into(), (heads / key_heads).into(), queries.clone(), keys.clone()];
    let mask = Mask::read(b, n, &shape, keys - b.extent(new_keys, 2)?)?;

    let grouped = b.reshape(b.widen(query)?, [&shape[..KEY_AXIS], &[depth.into()]].concat())?;
    let shared = |x: Value| b.unsqueeze(b.cast(x, b.element(grouped))?, 2);
    let scale = n.optional_attribute::<f32>("scale")?.map_or((depth as f64).sqrt().recip(), f64::from);
    let scores = b.mul(b.matmul(grouped, b.move_axis(shared(key)?, 3, 4)?)?, scale)?;
    let capped = match n.attribute_or("softcap", 0.0f32)? {
        cap if cap > 0.0 => b.mul(b.unary(ScalarOp::Tanh, b.div(scores, cap)?)?, cap)?,
        _ => scores,
    };
    let masked = mask.apply(b, capped)?;
    let weights = softmax(b, n, masked)?;
    let mixed = mask.clear_blind_queries(b, b.matmul(weights, shared(value)?)?)?;

    let exposed = match n.attribute_or("qk_matmul_output_mode", 0i64)? {
        0 => scores,
        1 => capped,
        2 => masked,
        3 => mask.clear_blind_queries(b, weights)?,
        mode => bail!("qk_matmul_output_mode is {mode}, but must be from 0 to 3"),
    };
    let ungrouped = |x: Value| {
        b.reshape(
            b.narrow(x, b.element(query))?,
            [batch.clone(), heads.into(), queries.clone(), b.extent(x, KEY_AXIS)?],
        )
    };
    let y = ungrouped(mixed)?;
    let y = if b.rank(n.input(0)?) == 3 { merge_heads(b, b.move_axis(y, 1, 2)?)? } else { y };
    Ok(vec![y, key, value, ungrouped(exposed)?])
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
        [_, _, _] => b.move_axis(split_heads(b, x, n.attribute(count)?)?, 2, 1),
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

/// Which keys each query attends to. Both parts broadcast to the scores.
struct Mask {
    bias: Option<Value>,
    visible: Option<Value>,
    /// Whether a query may be left with no key at all.
    may_blind: bool,
}

impl Mask {
    /// The mask for scores of `shape`, the first `past` of whose keys come from a cache.
    fn read(b: &Builder, n: &Node, shape: &[Size; 5], past: Size) -> Result<Self> {
        let [batch, _, _, queries, keys] = shape;
        let given = n.optional_input(3)?.map(|mask| given_mask(b, n, mask, shape)).transpose()?;
        let lengths = if n.opset >= 24 { n.optional_input(6)? } else { None };
        ensure!(lengths.is_none() || !n.has_input(4), "nonpad_kv_seqlen cannot be combined with past keys");
        let lengths = lengths
            .map(|lengths| {
                b.reshape(below(b, lengths, keys + 1)?, [batch.clone(), 1.into(), 1.into(), 1.into(), 1.into()])
            })
            .transpose()?;
        let row = b.iota([1.into(), 1.into(), 1.into(), queries.clone(), 1.into()], 3)?;
        let position = match lengths {
            Some(lengths) => b.add(row, b.sub(lengths, queries)?)?,
            None => b.add(row, past)?,
        };
        let left = reach(n, "left_window_size", shape)?;
        let right = reach(n, "right_window_size", shape)?;
        let right = if n.attribute_or("is_causal", false)? { Some(0) } else { right };

        // There is a comparison for each score, and only narrow ones fill vectors.
        let index = if (queries + keys).most() < 1 << 30 { ElementType::I32 } else { ElementType::I64 };
        let column = b.cast(b.iota([keys.clone()], 0)?, index)?;
        let bound = |distance: i64| b.cast(b.add(position, distance)?, index);
        let conditions = [
            given.filter(|&mask| b.element(mask) == ElementType::Bool).map(Ok),
            lengths.map(|lengths| b.less(column, b.cast(lengths, index)?)),
            left.map(|left| b.less_equal(bound(-left)?, column)),
            right.map(|right| b.less_equal(column, bound(right)?)),
        ];
        Ok(Self {
            bias: given.filter(|&mask| b.element(mask) != ElementType::Bool),
            visible: conditions.into_iter().flatten().reduce(|all, next| b.and(all?, next?)).transpose()?,
            may_blind: given.is_some() || lengths.is_some() || left.is_some(),
        })
    }

    fn apply(&self, b: &Builder, mut scores: Value) -> Result<Value> {
        if let Some(bias) = self.bias {
            scores = b.add(scores, b.cast(bias, b.element(scores))?)?;
        }
        self.visible.map_or(Ok(scores), |visible| b.select(visible, scores, f64::NEG_INFINITY))
    }

    /// Zeroes the rows of `x` whose query sees no key. The mask decides that, not the NaN that the softmax gives
    /// there, so that a NaN in the data still shows.
    fn clear_blind_queries(&self, b: &Builder, x: Value) -> Result<Value> {
        if !self.may_blind {
            return Ok(x);
        }
        let penalty = self.apply(b, b.scalar(b.element(x), 0)?)?;
        let least_penalty = b.reduce_keeping(ReduceOp::Max, penalty, &[KEY_AXIS])?;
        b.select(b.equal(least_penalty, f64::NEG_INFINITY)?, 0, x)
    }
}

/// The model's own mask, with the axes of the scores. Those that it repeats along keep extent 1.
fn given_mask(b: &Builder, n: &Node, mut mask: Value, shape: &[Size; 5]) -> Result<Value> {
    let [batch, key_heads, group, queries, keys] = shape;
    let given = b.shape(mask);
    if let Some(width) = given.last().filter(|&width| n.opset >= 24 && !keys.is_at_most(width)) {
        if *width != 1 {
            b.require(width, keys, || format!("the mask {} is wider than the {keys} keys", b.ty(mask)))?;
        }
        let mut padding = vec![<[Size; 2]>::default(); given.len() - 1];
        padding.push([0.into(), keys - width]);
        mask = match b.element(mask) {
            ElementType::Bool => b.pad_by(mask, &padding, false)?,
            element if element.is_float() => b.pad_by(mask, &padding, f64::NEG_INFINITY)?,
            _ => b.pad_by(b.cast(mask, ElementType::F32)?, &padding, f64::NEG_INFINITY)?,
        };
    }
    b.broadcast(mask, [batch.clone(), key_heads * group, queries.clone(), keys.clone()])?;
    let own = [vec![1.into(); 4 - given.len()], b.shape(mask).to_vec()].concat();
    let heads = if own[1] == 1 { [1.into(), 1.into()] } else { [key_heads.clone(), group.clone()] };
    b.reshape(mask, [&own[..1], &heads, &own[2..]].concat())
}

/// How far a query sees to one side, unless that is every key.
fn reach(n: &Node, name: &str, [.., queries, keys]: &[Size; 5]) -> Result<Option<i64>> {
    let size = if n.opset >= 25 { n.attribute_or(name, -1i64)? } else { -1 };
    ensure!(size >= -1, "{name} is {size}, but must be at least -1");
    Ok((0..(queries + keys).most()).contains(&size).then_some(size))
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
