//! The scores of scaled dot-product attention, which all its operators share.
//!
//! Scores have the axes `[batch, key heads, group, queries, keys]`. The query heads of a group share a key head by
//! broadcasting, so keys and values are never copied. The steps from one product to the other keep the plain form that
//! the optimizer fuses.

use super::checked::extents;
use super::prelude::*;

pub(super) const KEY_AXIS: usize = 4;

/// Queries, keys and values that fit together, each as `[batch, heads, sequence, depth]`.
pub(super) struct Heads<'a> {
    b: &'a Builder,
    query: Value,
    pub key: Value,
    pub value: Value,
    depth: usize,
    /// That of the scores.
    pub shape: [Size; 5],
}

impl<'a> Heads<'a> {
    pub fn new(b: &'a Builder, query: Value, key: Value, value: Value) -> Result<Self> {
        let [batch, heads, queries, depth] = extents(b, query)?;
        let [_, key_heads, keys, _] = extents(b, key)?;
        let [heads, key_heads, depth] = [b.fixed(&heads)?, b.fixed(&key_heads)?, b.fixed(&depth)?];
        let why = || {
            format!("the queries {}, keys {} and values {} do not fit together", b.ty(query), b.ty(key), b.ty(value))
        };
        ensure!([query, key, value].iter().all(|&x| b.element(x).is_float()), "{}: they must hold floats", why());
        let of_keys = |depth: Size| [batch.clone(), key_heads.into(), keys.clone(), depth];
        let key = b.conform(key, of_keys(depth.into()), why)?;
        let value = b.conform(value, of_keys(b.extent(value, 3)?), why)?;
        ensure!(key_heads > 0 && heads % key_heads == 0, "{heads} query heads cannot share {key_heads} key heads");
        let shape = [batch, key_heads.into(), (heads / key_heads).into(), queries, keys];
        Ok(Self { b, query, key, value, depth, shape })
    }

    /// Each query times each key. The usual scale is one over the root of their depth.
    pub fn scores(&self, scale: Option<f32>) -> Result<Value> {
        let Self { b, depth, .. } = *self;
        let grouped = b.reshape(b.widen(self.query)?, [&self.shape[..KEY_AXIS], &[depth.into()]].concat())?;
        let columns = b.move_axis(self.shared(self.key, grouped)?, 3, 4)?;
        b.mul(b.matmul(grouped, columns)?, scale.map_or((depth as f64).sqrt().recip(), f64::from))
    }

    /// The values, summed by `weights`.
    pub fn mix(&self, weights: Value) -> Result<Value> {
        self.b.matmul(weights, self.shared(self.value, weights)?)
    }

    fn shared(&self, x: Value, like: Value) -> Result<Value> {
        self.b.unsqueeze(self.b.cast(x, self.b.element(like))?, 2)
    }

    /// `x`, which broadcasts to `[batch, heads, queries, keys]`, with the axes of the scores. Those that it repeats along
    /// keep extent 1.
    pub fn grouped(&self, x: Value) -> Result<Value> {
        let b = self.b;
        let [batch, key_heads, group, queries, keys] = &self.shape;
        b.broadcast(x, [batch.clone(), key_heads * group, queries.clone(), keys.clone()])?;
        let own = [vec![1.into(); 4 - b.rank(x)], b.shape(x).to_vec()].concat();
        let heads = if own[1] == 1 { [1.into(), 1.into()] } else { [key_heads.clone(), group.clone()] };
        b.reshape(x, [&own[..1], &heads, &own[2..]].concat())
    }

    /// Scores or mixed values as `[batch, heads, queries, ..]`, in the type of the queries.
    pub fn ungrouped(&self, x: Value) -> Result<Value> {
        let b = self.b;
        let shape = [&b.shape(self.query)[..3], &[b.extent(x, KEY_AXIS)?]].concat();
        b.reshape(b.narrow(x, b.element(self.query))?, shape)
    }

    /// A number for each sequence of the batch, with the axes of the scores.
    pub fn per_sequence(&self, x: Value) -> Result<Value> {
        self.b.reshape(x, [self.shape[0].clone(), 1.into(), 1.into(), 1.into(), 1.into()])
    }

    /// The `i64` number of each query.
    pub fn rows(&self) -> Result<Value> {
        self.b.iota([1.into(), 1.into(), 1.into(), self.shape[3].clone(), 1.into()], 3)
    }

    /// Whether each key's number is less than `position`.
    pub fn before(&self, position: Value) -> Result<Value> {
        self.b.less(self.columns()?, self.index(position)?)
    }

    /// Whether it is at most `position`.
    pub fn up_to(&self, position: Value) -> Result<Value> {
        self.b.less_equal(self.columns()?, self.index(position)?)
    }

    /// Whether it is at least `position`.
    pub fn starting_at(&self, position: Value) -> Result<Value> {
        self.b.less_equal(self.index(position)?, self.columns()?)
    }

    /// Whether a window that reaches so far from a query can leave out a key.
    pub fn is_cut_by(&self, reach: i64) -> bool {
        (0..(&self.shape[3] + &self.shape[KEY_AXIS]).most()).contains(&reach)
    }

    fn columns(&self) -> Result<Value> {
        self.index(self.b.iota([self.shape[KEY_AXIS].clone()], 0)?)
    }

    /// There is a comparison for each score, and only narrow ones fill vectors.
    fn index(&self, position: Value) -> Result<Value> {
        self.b.cast(position, if self.is_cut_by((1 << 30) - 1) { ElementType::I64 } else { ElementType::I32 })
    }
}

/// `scores`, squashed to less than the attribute `softcap` if there is one.
pub(super) fn capped(b: &Builder, n: &Node, scores: Value) -> Result<Value> {
    match n.attribute_or("softcap", 0.0f32)? {
        cap if cap > 0.0 => b.mul(b.unary(ScalarOp::Tanh, b.div(scores, cap)?)?, cap),
        _ => Ok(scores),
    }
}

/// Which keys each query attends to. Both parts broadcast to the scores.
pub(super) struct Mask {
    pub bias: Option<Value>,
    pub visible: Option<Value>,
    /// Whether a query may be left with no key at all, and then gives zeros.
    pub may_blind: bool,
}

impl Mask {
    pub fn apply(&self, b: &Builder, mut scores: Value) -> Result<Value> {
        if let Some(bias) = self.bias {
            scores = b.add(scores, b.cast(bias, b.element(scores))?)?;
        }
        self.visible.map_or(Ok(scores), |visible| b.select(visible, scores, f64::NEG_INFINITY))
    }

    /// Zeroes the rows of `x` whose query sees no key. The mask decides that, not the NaN that the softmax gives
    /// there, so that a NaN in the data still shows.
    pub fn clear_blind_queries(&self, b: &Builder, x: Value) -> Result<Value> {
        if !self.may_blind {
            return Ok(x);
        }
        let penalty = self.apply(b, b.scalar(b.element(x), 0)?)?;
        let least_penalty = b.reduce_keeping(ReduceOp::Max, penalty, &[KEY_AXIS])?;
        b.select(b.equal(least_penalty, f64::NEG_INFINITY)?, 0, x)
    }
}

/// Where all of the `conditions` that there are hold.
pub(super) fn all_of<const N: usize>(b: &Builder, conditions: [Option<Result<Value>>; N]) -> Result<Option<Value>> {
    conditions.into_iter().flatten().reduce(|all, next| b.and(all?, next?)).transpose()
}
