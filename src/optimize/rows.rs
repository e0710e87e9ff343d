//! Finds softmax and the normalizations where an exporter has spelled them out.
//!
//! Only what is the same function becomes the composite. A softmax that does not subtract its maximum overflows where
//! the composite does not, and a variance taken as `E[x²] - E[x]²` cancels, so both are left as they are.

use super::pattern::At;
use crate::graph::ScalarOp::{Add, Div, Exp, Mul, Pow, Sqrt, Sub};
use crate::graph::{Builder, Normalization, Op, ReduceOp, Result, Rewrite, Value};

pub(super) fn rule(rewrite: &Rewrite) -> Result<Option<Value>> {
    let &Rewrite { builder: b, node, value, .. } = rewrite;
    if !matches!(node.op, Op::Map(Add | Mul | Div)) || !node.ty.element.is_float() || node.ty.is_empty() {
        return Ok(None);
    }
    let root = At::new(rewrite, value);
    if let Some((x, axes)) = softmax(&root) {
        rewrite.absorb_origins(&[x.value]);
        return along(b, x.build()?, axes, |x, axis| b.softmax(x, axis));
    }
    let Some(Norm { kind, x, spread, gain, shift }) = quotient(&root).or_else(|| affine(&root)) else {
        return Ok(None);
    };
    rewrite.absorb_origins(
        &[Some(&x), gain.as_ref(), shift.as_ref()].into_iter().flatten().map(|at| at.value).collect::<Vec<_>>(),
    );
    let Some(y) = along(b, x.build()?, spread.axes, |x, axis| b.normalize(kind, x, axis, spread.epsilon))? else {
        return Ok(None);
    };
    let y = gain.map_or(Ok(y), |gain| b.mul(y, gain.build()?))?;
    shift.map_or(Ok(y), |shift| b.add(y, shift.build()?)).map(Some)
}

/// Applies `op` along `axes` as if they were one, if they are neighbours.
fn along(b: &Builder, x: Value, axes: &[usize], op: impl Fn(Value, usize) -> Result<Value>) -> Result<Option<Value>> {
    let shape = b.shape(x);
    let first = axes[0];
    let end = axes[axes.len() - 1] + 1;
    if end - first != axes.len() {
        return Ok(None);
    }
    let merged = [&shape[..first], &[shape[first..end].iter().product()], &shape[end..]].concat();
    b.reshape(op(b.reshape(x, &merged)?, first)?, &shape).map(Some)
}

fn softmax<'a>(root: &At<'a>) -> Option<(At<'a>, &'a [usize])> {
    let over = |weights: &At<'a>, total: &At<'a>| {
        let [shifted] = weights.map(Exp)?;
        let [x, greatest] = shifted.map(Sub)?;
        let (summed, axes) = total.reduction(ReduceOp::Sum)?;
        (summed == *weights && greatest.reduction(ReduceOp::Max)? == (x.clone(), axes)).then_some((x, axes))
    };
    match root.map(Div) {
        Some([weights, total]) => over(&weights, &total),
        None => root.either(Mul, |weights, factor| over(weights, &factor.reciprocal()?)),
    }
}

/// `normalize(x) * gain + shift`
struct Norm<'a> {
    kind: Normalization,
    x: At<'a>,
    spread: Spread<'a>,
    gain: Option<At<'a>>,
    shift: Option<At<'a>>,
}

/// `mean(of²) + epsilon`
struct Spread<'a> {
    of: At<'a>,
    axes: &'a [usize],
    epsilon: f64,
}

impl<'a> Spread<'a> {
    fn new(at: &At<'a>) -> Option<Self> {
        at.either(Add, |mean, epsilon| {
            let (squares, axes) = mean.mean()?;
            let [of, again] = squares.map(Mul)?;
            (of == again).then_some(Self { of, axes, epsilon: epsilon.number()? })
        })
    }

    fn under_root(at: &At<'a>) -> Option<Self> {
        at.map(Sqrt).and_then(|[square]| Self::new(&square))
    }

    /// The spread, and the gain if there is one, of `gain / sqrt(spread)`.
    fn in_factor(at: &At<'a>) -> Option<(Self, Option<At<'a>>)> {
        let inverse = |at: &At<'a>| match at.map(Pow) {
            Some([base, power]) => Self::new(&base).filter(|_| power.number() == Some(-0.5)),
            None => Self::under_root(&at.reciprocal()?),
        };
        let plain = inverse(at).map(|spread| (spread, None));
        plain.or_else(|| at.either(Mul, |factor, gain| Some((inverse(factor)?, Some(gain.clone())))))
    }

    /// `x` and its mean, if this is the variance of `x`.
    fn centered(&self) -> Option<[At<'a>; 2]> {
        self.of.map(Sub).filter(|[x, mean]| mean.mean() == Some((x.clone(), self.axes)))
    }
}

/// `d / sqrt(mean(d²) + epsilon)`, where `d` may be `x - mean(x)`.
fn quotient<'a>(root: &At<'a>) -> Option<Norm<'a>> {
    let norm = |numerator: &At<'a>, (spread, gain): (Spread<'a>, _)| {
        let (kind, x) = match spread.centered() {
            _ if spread.of != *numerator => return None,
            Some([x, _]) => (Normalization::Standard, x),
            None => (Normalization::RootMeanSquare, numerator.clone()),
        };
        Some(Norm { kind, x, spread, gain, shift: None })
    };
    match root.map(Div) {
        Some([numerator, divisor]) => norm(&numerator, (Spread::under_root(&divisor)?, None)),
        None => root.either(Mul, |numerator, factor| norm(numerator, Spread::in_factor(factor)?)),
    }
}

/// TensorFlow's form: `x * factor + (shift - mean(x) * factor)`.
fn affine<'a>(root: &At<'a>) -> Option<Norm<'a>> {
    root.either(Add, |scaled, offset| {
        let [shift, correction] = offset.map(Sub)?;
        scaled.either(Mul, |x, factor| {
            let (spread, gain) = Spread::in_factor(factor)?;
            let [_, mean] = spread.centered().filter(|[source, _]| source == x)?;
            correction.either(Mul, |first, second| (*first == mean && second == factor).then_some(()))?;
            Some(Norm { kind: Normalization::Standard, x: x.clone(), spread, gain, shift: Some(shift.clone()) })
        })
    })
}
