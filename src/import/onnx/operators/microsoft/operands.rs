//! What several families read of a node: biases, quantized tensors, attributes, and images whose channels come last.

use super::super::prelude::*;
use super::super::quantization::{single, zero_point};
use super::super::window::space;

/// The last axis of `x`.
pub(super) fn last_axis(b: &Builder, x: Value) -> Result<usize> {
    axis(-1, b.rank(x))
}

/// `vector`, which must have an entry for each along the last axis of `x`, in the type of `x`.
pub(super) fn per_feature(b: &Builder, vector: Value, x: Value) -> Result<Value> {
    let features = b.extent(x, last_axis(b, x)?)?;
    let why = || format!("{} must be a vector of {features} entries, to fit {}", b.ty(vector), b.ty(x));
    b.cast(b.conform(vector, [features.clone()], why)?, b.element(x))
}

/// `x`, which is widened, plus the vector that is the input `index` if there is one.
pub(super) fn plus_bias(b: &Builder, n: &Node, x: Value, index: usize) -> Result<Value> {
    n.optional_input(index)?.map_or(Ok(x), |bias| b.add(x, per_feature(b, bias, x)?))
}

/// The real numbers that `codes` stand for. The inputs at these positions are their one scale and zero point.
pub(super) fn dequantized(b: &Builder, n: &Node, codes: Value, [scale, zero]: [usize; 2]) -> Result<Value> {
    b.dequantize(codes, b.widen(single(b, n.input(scale)?)?)?, single(b, zero_point(b, n, zero, b.element(codes))?)?)
}

/// Refuses a node that gives one of these attributes another value than its default.
pub(super) fn require_defaults(n: &Node, defaults: &[(&str, i64)]) -> Result<()> {
    defaults.iter().try_for_each(|&(name, default)| {
        let given = n.attribute_or(name, default)?;
        ensure!(given == default, UnsupportedForm, "{name} is {given}, but only {default} is supported");
        Ok(())
    })
}

/// Where an image has its channels.
#[derive(Clone, Copy)]
pub(super) enum Channels {
    First,
    Last,
}

impl Channels {
    /// What the attribute `channels_last` says, or else this.
    pub fn unless_stated(self, n: &Node) -> Result<Self> {
        Ok(n.optional_attribute("channels_last")?
            .map_or(self, |is_last| if is_last { Self::Last } else { Self::First }))
    }

    /// Applies to `x` a layer that has the channels first, in its operand and in its result.
    pub fn around(self, b: &Builder, x: Value, layer: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
        let last = 1 + space(b, x)?.len();
        match self {
            Self::First => layer(x),
            Self::Last => b.move_axis(layer(b.move_axis(x, last, 1)?)?, 1, last),
        }
    }
}
