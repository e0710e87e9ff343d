//! GroupQueryAttention: a decoder's attention, with its rotary embedding and its [cache](super::cache).

use super::super::attention::{in_heads, optional_pair, tokens_first};
use super::super::checked::extents;
use super::super::indexing::cut;
use super::super::prelude::*;
use super::super::rotary::Pairing;
use super::super::scores::{Heads, KEY_AXIS, Mask, all_of, capped};
use super::attention::stated_scale;
use super::cache::{Cache, total_value};
use super::operands::per_feature;
use super::rotary::{counting_from, rotation};
use crate::graph::Normalization;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::multiple("GroupQueryAttention", 1, group_query_attention).limits("No quantized cache")];

fn group_query_attention(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    refuse_quantized_cache(n)?;
    let [query, key, value] = projections(b, n)?;
    let past = optional_pair(n, 3, "past keys and past values")?;

    let cache = Cache::read(b, n, query, past.map(|[keys, _]| keys), &b.extent(key, 2)?)?;
    let [query, key] = rotated(b, n, &cache, normalized(b, n, [query, key])?)?;
    let key = cache.update(past.map(|past| past[0]), key)?;
    let value = cache.update(past.map(|past| past[1]), value)?;

    let heads = Heads::new(b, query, key.in_use, value.in_use)?;
    let mask = mask(b, n, &heads, &cache)?;
    let (y, weights) = match sinks(b, n, &heads)? {
        Some(sinks) => attend_with_sinks(b, n, query, &heads, &mask, sinks)?,
        None => attend(b, n, &heads, &mask)?,
    };
    let y = tokens_first(b, heads.ungrouped(y)?)?;
    Ok([y, key.present, value.present].into_iter().chain(exposed(b, n, &heads, &mask, weights)?).collect())
}

/// The scores or the weights, if the node gives them. Both are 0 for a hidden key.
fn exposed(b: &Builder, n: &Node, heads: &Heads, mask: &Mask, weights: Value) -> Result<Option<Value>> {
    let exposed = match n.attribute_or("qk_output", 0i64)? {
        0 => return Ok(None),
        1 => {
            let scores = Mask { visible: None, ..*mask }.apply(b, scores(b, n, heads)?)?;
            mask.visible.map_or(Ok(scores), |visible| b.select(visible, scores, 0))?
        }
        2 => weights,
        mode => bail!("qk_output is {mode}, but must be from 0 to 2"),
    };
    ensure!(!n.attribute_or("sliding_window_cache", false)?, UnsupportedForm, "a sliding cache gives no scores");
    heads.ungrouped(exposed).map(Some)
}

fn refuse_quantized_cache(n: &Node) -> Result<()> {
    n.ignore_attributes(&["kv_cache_bit_width"]);
    ["k_quant_type", "v_quant_type"].iter().try_for_each(|name| n.choice(name, &[("NONE", ())]))
}

/// The queries, keys and values in heads. The first input may hold all three.
fn projections(b: &Builder, n: &Node) -> Result<[Value; 3]> {
    let heads: usize = n.attribute("num_heads")?;
    let key_heads: usize = n.attribute("kv_num_heads")?;
    let x = n.input(0)?;
    let Some([key, value]) = optional_pair(n, 1, "keys and values")? else {
        let all = in_heads(b, x, heads.saturating_add(key_heads.saturating_mul(2)))?;
        let parts = cut(b, all, 1, &[heads, key_heads, key_heads].map(Size::from))?;
        return Ok([parts[0], parts[1], parts[2]]);
    };
    // A layer that reads another's cache has no keys of its own.
    let [batch, queries, _] = extents(b, x)?;
    let own = |x: Value| {
        let [_, count, width] = extents(b, x)?;
        let shape = [batch.clone(), if count == 0 { count } else { queries.clone() }, width];
        in_heads(b, b.conform(x, shape, || format!("{} must have a row for each query", b.ty(x)))?, key_heads)
    };
    Ok([in_heads(b, x, heads)?, own(key)?, own(value)?])
}

/// The queries and the keys, each head scaled to unit size if the node has weights for that.
fn normalized(b: &Builder, n: &Node, [query, key]: [Value; 2]) -> Result<[Value; 2]> {
    let shared = n.attribute_or("qk_norm_epsilon", 1e-6f32)?;
    let epsilons = [n.attribute_or("q_norm_epsilon", shared)?, n.attribute_or("k_norm_epsilon", shared)?];
    let Some(weights) = optional_pair(n, 14, "q_norm_weight and k_norm_weight")? else { return Ok([query, key]) };
    let normalize = |x: Value, side: usize| {
        let unit = |x: Value| b.normalize(Normalization::RootMeanSquare, x, 3, epsilons[side].into());
        widened(b, x, |x| b.mul(unit(x)?, per_feature(b, weights[side], x)?))
    };
    Ok([normalize(query, 0)?, normalize(key, 1)?])
}

fn rotated(b: &Builder, n: &Node, cache: &Cache, [query, key]: [Value; 2]) -> Result<[Value; 2]> {
    let pairing = Pairing::read(n, "rotary_interleaved")?;
    if !n.attribute_or("do_rotary", false)? {
        (7..=9).for_each(|index| n.ignore_input(index));
        return Ok([query, key]);
    }
    let rotation = rotation(b, [n.input(7)?, n.input(8)?], positions(b, n, cache, &b.extent(query, 2)?)?, pairing)?;
    Ok([rotation.apply(b, query)?, if b.extent(key, 2)? == 0 { key } else { rotation.apply(b, key)? }])
}

/// The position of each new token. Of those that the node is given, a prompt uses only the first, and counts from there.
fn positions(b: &Builder, n: &Node, cache: &Cache, queries: &Size) -> Result<Value> {
    let Some(given) = n.optional_input(9)? else { return counting_from(b, cache.positions, queries) };
    extents::<2>(b, given)?;
    let given = b.strided_slice(b.cast(given, ElementType::I64)?, 1, 0, 1, queries)?;
    if n.has_input(16) {
        return Ok(given);
    }
    let origin = b.full(b.ty(given), 0)?;
    let counted = b.add(b.gather(given, &[origin, origin])?, b.iota([queries.clone()], 0)?)?;
    b.select(b.equal(total_value(b, n)?, queries)?, counted, given)
}

fn mask(b: &Builder, n: &Node, heads: &Heads, cache: &Cache) -> Result<Mask> {
    let is_causal = n.attribute_or("causal", true)?;
    let window = n.attribute_or("local_window_size", -1i64)?;
    ensure!(
        window == -1 || (window >= 0 && is_causal),
        "local_window_size is {window}, but must be -1 or a causal size"
    );
    let last = b.sub(heads.per_sequence(cache.ends)?, 1)?;
    // The padding after a prompt sees what its last token does.
    let position = b.min(b.add(heads.per_sequence(cache.starts)?, heads.rows()?)?, last)?;
    let conditions = [
        Some(heads.up_to(if is_causal { position } else { last })),
        // The window includes the query's own token.
        heads.is_cut_by(window).then(|| heads.starting_at(b.sub(position, window - 1)?)),
    ];
    let bias = n.optional_input(10)?.map(|bias| heads.grouped(cache.by_row(bias, heads.shape[KEY_AXIS].clone())?));
    Ok(Mask { bias: bias.transpose()?, visible: all_of(b, conditions)?, may_blind: window == 0 })
}

fn scores(b: &Builder, n: &Node, heads: &Heads) -> Result<Value> {
    capped(b, n, heads.scores(stated_scale(n)?)?)
}

/// The mixed values, and the weights.
fn attend(b: &Builder, n: &Node, heads: &Heads, mask: &Mask) -> Result<(Value, Value)> {
    let weights = b.softmax(mask.apply(b, scores(b, n, heads)?)?, KEY_AXIS)?;
    Ok((mask.clear_blind_queries(b, heads.mix(weights)?)?, mask.clear_blind_queries(b, weights)?))
}

/// For each head, a further score in its softmax, which takes weight from the keys. A smooth softmax has one of 0.
fn sinks(b: &Builder, n: &Node, heads: &Heads) -> Result<Option<Value>> {
    let is_smooth = n.attribute_or("smooth_softmax", 0i64)? == 1;
    let Some(sinks) = n.optional_input(11)? else {
        return is_smooth.then(|| b.scalar(ElementType::F32, 0)).transpose();
    };
    b.reshape(sinks, [heads.shape[1].clone(), heads.shape[2].clone(), 1.into(), 1.into()]).map(Some)
}

/// A sink is one more key and value, both zero, with its score as a bias. So this is still plain attention.
fn attend_with_sinks(
    b: &Builder,
    n: &Node,
    query: Value,
    heads: &Heads,
    mask: &Mask,
    sinks: Value,
) -> Result<(Value, Value)> {
    let keys = &heads.shape[KEY_AXIS];
    let with_zeros = |x: Value| b.pad(x, &[[0, 0], [0, 0], [0, 1], [0, 0]], 0);
    let wider = Heads::new(b, query, with_zeros(heads.key)?, with_zeros(heads.value)?)?;
    let with_column = |x: Value, fill: i64| {
        let rows = b.broadcast(x, [&b.shape(x)[..KEY_AXIS], std::slice::from_ref(keys)].concat())?;
        b.pad(rows, &[[0, 0], [0, 0], [0, 0], [0, 0], [0, 1]], fill)
    };
    let element = b.element(b.widen(query)?);
    let given = mask.bias.map_or_else(|| b.scalar(element, 0), |bias| with_column(b.cast(bias, element)?, 0))?;
    let mask = Mask {
        bias: Some(b.select(wider.before(b.size_value(keys)?)?, given, b.cast(sinks, element)?)?),
        visible: mask.visible.map(|visible| with_column(visible, 1)).transpose()?,
        may_blind: false,
    };
    let (y, weights) = attend(b, n, &wider, &mask)?;
    Ok((y, b.strided_slice(weights, KEY_AXIS, 0, 1, keys)?))
}
