//! Attention in which each query head has a key head of its own.
//!
//! Padding is not hidden outright: its scores are lowered by `mask_filter_value`, so a sequence that is all padding
//! still attends to it.

use super::super::attention::{after_past, heads_first, in_heads, optional_pair, tokens_first};
use super::super::checked::extents;
use super::super::indexing::cut;
use super::super::prelude::*;
use super::super::sampling::entry;
use super::super::scores::{Heads, KEY_AXIS, Mask};
use super::integer::{Factor, float_product};
use super::operands::{plus_bias, require_defaults};

const NO_ROTARY: &str = "No `do_rotary` or `past_present_share_buffer`";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("Attention", 1, attention).limits(NO_ROTARY),
    Operator::multiple("MultiHeadAttention", 1, multi_head_attention).limits("No `past_sequence_length` or beams"),
    Operator::multiple("QAttention", 1, quantized_attention).limits(NO_ROTARY),
];

/// The optional inputs that decide which keys count.
struct Masks {
    padding: Option<Value>,
    bias: Option<Value>,
}

fn attention(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let projected = widened(b, n.input(0)?, |x| plus_bias(b, n, b.matmul(x, b.widen(n.input(1)?)?)?, 2))?;
    let masks = Masks { padding: n.optional_input(3)?, bias: n.optional_input(5)? };
    self_attention(b, n, projected, n.optional_input(4)?, masks)
}

fn quantized_attention(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let product = float_product(b, Factor::read(n, [0, 3, 6])?, Factor::read(n, [1, 4, 7])?)?;
    let projected = b.narrow(plus_bias(b, n, product, 2)?, b.element(n.input(3)?))?;
    self_attention(b, n, projected, n.optional_input(8)?, Masks { padding: n.optional_input(5)?, bias: None })
}

/// `projected` holds each token's query, key and value. The past and the present are keys and values, stacked.
fn self_attention(b: &Builder, n: &Node, projected: Value, past: Option<Value>, masks: Masks) -> Result<Vec<Value>> {
    require_defaults(n, &[("do_rotary", 0), ("past_present_share_buffer", 0)])?;
    n.ignore_attributes(&["rotary_embedding_dim"]);
    let [_, _, width] = extents(b, projected)?;
    let widths = match n.attribute_or("qkv_hidden_sizes", Vec::<usize>::new())?[..] {
        [] => [(); 3].map(|()| width.quotient(3)),
        [query, key, value] => [query, key, value].map(Size::from),
        ref other => bail!("qkv_hidden_sizes is {other:?}, but must be 3 numbers"),
    };
    let parts = cut(b, projected, 2, &widths)?;
    let part = |index: usize| in_heads(b, parts[index], n.attribute("num_heads")?);
    let new = [part(1)?, part(2)?];
    let stacked = || b.concat(&[b.unsqueeze(new[0], 0)?, b.unsqueeze(new[1], 0)?], 0);
    // As one concatenation that begins with the past, it can grow in place.
    let joined = |past: Value| check_stack(b, past, 0, 2).and_then(|()| b.concat(&[past, stacked()?], 3));
    let present = past.map(joined).transpose()?;
    let [key, value] = present.map_or(Ok(new), |present| unstacked(b, present, 0))?;
    let heads = Heads::new(b, part(0)?, key, value)?;
    let mut outputs = vec![attend(b, n, &heads, b.extent(new[0], 2)?, masks)?.0];
    if n.has_output(1) {
        outputs.push(present.map_or_else(stacked, Ok)?);
    }
    Ok(outputs)
}

fn multi_head_attention(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let [query, new @ ..] = with_biases(b, n, projections(b, n)?)?;
    let [key, value] = after_past(b, optional_pair(n, 6, "past keys and past values")?, new)?;
    let heads = Heads::new(b, query, key, value)?;
    let masks = Masks { padding: n.optional_input(4)?, bias: n.optional_input(5)? };
    let (y, scores) = attend(b, n, &heads, b.extent(new[0], 2)?, masks)?;
    Ok(vec![y, heads.key, heads.value, heads.ungrouped(scores)?])
}

/// The queries, keys and values, which may be packed as `[batch, sequence, heads, 2 or 3, depth]`.
fn projections(b: &Builder, n: &Node) -> Result<[Value; 3]> {
    let plain = |index: usize| heads_first(b, n, index, "num_heads");
    let packed = |index: usize| {
        let [_, _, heads, _, _] = extents(b, n.input(index)?)?;
        let stated: usize = n.attribute("num_heads")?;
        b.agree(stated, &heads, || format!("num_heads is {stated}, but its input {index} has {heads} heads"))?;
        b.move_axis(n.input(index)?, 2, 1)
    };
    if !n.has_input(1) {
        return unstacked(b, packed(0)?, 3);
    }
    let [key, value] = if n.has_input(2) { [plain(1)?, plain(2)?] } else { unstacked(b, packed(1)?, 3)? };
    Ok([plain(0)?, key, value])
}

/// Adds its part of the bias to each projection. Keys and values that come in heads are a cache, and have theirs already.
fn with_biases(b: &Builder, n: &Node, mut projections: [Value; 3]) -> Result<[Value; 3]> {
    let Some(bias) = n.optional_input(3)? else { return Ok(projections) };
    let shapes = projections.map(|x| b.shape(x));
    let biases = cut(b, b.widen(bias)?, 0, &shapes.each_ref().map(|shape| &shape[1] * &shape[3]))?;
    let are_cached = n.optional_input(1)?.is_some_and(|key| b.rank(key) == 4);
    for ((x, shape), bias) in projections.iter_mut().zip(shapes).zip(biases).take(if are_cached { 1 } else { 3 }) {
        *x = widened(b, *x, |x| b.add(x, b.reshape(bias, [shape[1].clone(), 1.into(), shape[3].clone()])?))?;
    }
    Ok(projections)
}

fn check_stack(b: &Builder, x: Value, axis: usize, count: usize) -> Result<()> {
    let stacked = &extents::<5>(b, x)?[axis];
    b.agree(stacked, count, || format!("{} must have {count} entries along axis {axis}", b.ty(x))).map(drop)
}

/// The `N` entries of `x`, which has five axes, along `axis`.
fn unstacked<const N: usize>(b: &Builder, x: Value, axis: usize) -> Result<[Value; N]> {
    check_stack(b, x, axis, N)?;
    let mut entries = [x; N];
    for (index, part) in entries.iter_mut().enumerate() {
        *part = entry(b, x, axis, index)?;
    }
    Ok(entries)
}

/// The output, and the scores before the softmax. The last `new` of the keys are not from the past.
fn attend(b: &Builder, n: &Node, heads: &Heads, new: Size, masks: Masks) -> Result<(Value, Value)> {
    let mut scores = heads.scores(stated_scale(n)?)?;
    let element = b.element(scores);
    let filter = b.scalar(element, n.attribute_or("mask_filter_value", -10000.0f32)?)?;
    let penalty = masks.padding.map(|mask| b.select(unpadded(b, heads, mask, &new)?, 0, filter)).transpose()?;
    let bias = masks.bias.map(|bias| b.cast(heads.grouped(bias)?, element)).transpose()?;
    let bias = match (penalty, bias) {
        (Some(penalty), Some(bias)) => Some(b.add(penalty, bias)?),
        _ => penalty.or(bias),
    };
    let visible = n.attribute_or("unidirectional", false)?.then(|| causal(b, heads, &new)).transpose()?;
    scores = Mask { bias, visible, may_blind: false }.apply(b, scores)?;
    let y = tokens_first(b, heads.ungrouped(heads.mix(b.softmax(scores, KEY_AXIS)?)?)?)?;
    // As an output, a hidden score is the least finite number.
    Ok((y, b.max(scores, f32::MIN)?))
}

/// The attribute `scale`, in which 0 stands for the usual one.
pub(super) fn stated_scale(n: &Node) -> Result<Option<f32>> {
    Ok(n.optional_attribute("scale")?.filter(|&scale| scale != 0.0))
}

/// The keys up to each query's own. If there are more keys than queries, the last query sees them all.
fn causal(b: &Builder, heads: &Heads, new: &Size) -> Result<Value> {
    let [.., queries, keys] = &heads.shape;
    let row = heads.rows()?;
    let position = b.add(row, keys - new)?;
    heads.up_to(if new == queries { position } else { b.select(b.equal(row, queries - 1)?, keys, position)? })
}

/// Which keys are not padding, by a mask of any of the forms that its rank tells apart.
fn unpadded(b: &Builder, heads: &Heads, mask: Value, new: &Size) -> Result<Value> {
    ensure!(b.element(mask).is_integer(), "the mask must hold integers, not {}", b.ty(mask));
    let [.., queries, keys] = &heads.shape;
    let flags = match b.rank(mask) {
        1 => return within_limits(b, heads, mask),
        2 => b.unsqueeze(b.unsqueeze(mask, 1)?, 1)?,
        3 => b.unsqueeze(mask, 1)?,
        // It is as large as the longest sequence, and its rows count the past too.
        4 => b.strided_slice(b.strided_slice(mask, 2, keys - new, 1, queries)?, 3, 0, 1, keys)?,
        _ => bail!("the mask must have from 1 to 4 axes, but is {}", b.ty(mask)),
    };
    b.less(0, heads.grouped(flags)?)
}

/// `limits` lists where each sequence ends. After that may come where each starts, or two lists of offsets that only
/// some kernels need.
fn within_limits(b: &Builder, heads: &Heads, limits: Value) -> Result<Value> {
    let batch = &heads.shape[0];
    let count = b.extent(limits, 0)?;
    let list = |start: &Size| heads.per_sequence(b.strided_slice(limits, 0, start, 1, batch)?);
    let has_starts = count == batch * 2;
    if !has_starts && count != batch * 3 + 2 {
        b.agree(count, batch, || format!("the mask {} does not fit a batch of {batch}", b.ty(limits)))?;
    }
    let before_end = heads.before(list(&0.into())?)?;
    if has_starts { b.and(before_end, heads.starting_at(list(batch)?)?) } else { Ok(before_end) }
}
