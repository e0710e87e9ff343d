//! A product of centered integers, as a product of bytes and terms that correct for the zero points:
//!
//! `Σ (x - zx)(w - zw) = Σ x·w - zx · Σ (w - zw) - zw · Σ x`
//!
//! The second term is constant unless `zx` is measured at run time, and the third vanishes for symmetric weights. The
//! depth is padded here to whole words, so that the kernel has no tail.

use super::coded::Coded;
use crate::graph::{Border, Builder, Op, ReduceOp, Result, ScalarOp, Value, WindowAxis};
use crate::interpret::Folder;
use crate::size::Size;
use crate::tensor::ElementType::{I8, I32, U8};
use crate::tensor::TensorType;

const WORD: usize = 4;

/// The weights as `i8`, and their `i32` zero point unless it is 0.
fn signed(b: &Builder, weights: Coded) -> Result<(Value, Option<Value>)> {
    let offset = if b.element(weights.codes) == U8 { 128 } else { 0 };
    let moved = |x: Value| b.sub(b.cast(x, I32)?, offset);
    let zero = moved(b.compacted(weights.zero, &b.repeating_axes(weights.zero))?)?;
    let known = Folder::default().fold(b, zero)?;
    let is_symmetric = known.is_some_and(|zero| zero.bytes().iter().all(|&byte| byte == 0));
    let codes = b.cast(if offset == 0 { weights.codes } else { moved(weights.codes)? }, I8)?;
    Ok((codes, (!is_symmetric).then_some(zero)))
}

/// `x` with `count` more entries of `fill` at the end of `axis`.
fn extended(b: &Builder, x: Value, axis: usize, count: usize, fill: Value) -> Result<Value> {
    b.pad(x, &(0..b.rank(x)).map(|other| [0, if other == axis { count as i64 } else { 0 }]).collect::<Vec<_>>(), fill)
}

/// `sums - zero * totals`, where the last two are already small. It is written as a sum so that it joins the bias.
fn corrected(b: &Builder, sums: Value, zero: Value, totals: Value) -> Result<Value> {
    b.add(sums, b.mul(b.unary(ScalarOp::Neg, zero)?, totals)?)
}

pub(super) fn dot(b: &Builder, x: Coded, weights: Coded) -> Result<Value> {
    let last = b.rank(x.codes) - 1;
    let (codes, weight_zero) = signed(b, weights)?;
    let depth = b.shape(x.codes)[last].room();
    let whole = |y: Value, axis| extended(b, y, axis, depth.next_multiple_of(WORD) - depth, b.scalar(b.element(y), 0)?);
    let mut sums = b.apply(Op::Dot, &[whole(x.codes, last)?, whole(codes, last - 1)?])?;
    let zero = b.cast(b.compacted(x.zero, &b.repeating_axes(x.zero))?, I32)?;
    let columns = b.reduce_keeping(ReduceOp::Sum, b.centered(weights.codes, weights.zero)?, &[last - 1])?;
    sums = corrected(b, sums, zero, columns)?;
    let Some(weight_zero) = weight_zero else { return Ok(sums) };
    corrected(b, sums, weight_zero, b.reduce_keeping(ReduceOp::Sum, b.cast(x.codes, I32)?, &[last])?)
}

pub(super) fn conv(b: &Builder, x: Coded, weights: Coded, window: &[WindowAxis], groups: usize) -> Result<Value> {
    let filter = b.shape(weights.codes).room();
    let (codes, weight_zero) = signed(b, weights)?;
    let zero = b.reshape(b.compacted(x.zero, &b.repeating_axes(x.zero))?, &[])?;
    let sums = byte_conv(b, x.codes, zero, codes, window, groups)?;
    let shape = b.shape(sums);
    let by_channel = |y: Value| b.reshape(y, [&b.shape(y)[..1], &vec![1.into(); window.len()][..]].concat());
    let taps: Vec<usize> = (1..filter.len()).collect();
    let totals = b.reduce(ReduceOp::Sum, b.centered(weights.codes, weights.zero)?, &taps)?;
    let sums = corrected(b, sums, b.cast(zero, I32)?, by_channel(totals)?)?;
    let Some(weight_zero) = weight_zero else { return Ok(sums) };

    let ones = b.full(TensorType::new(I8, [&[groups], &filter[1..]].concat()), 1)?;
    let windows = b.unsqueeze(byte_conv(b, x.codes, zero, ones, window, groups)?, 2)?;
    let windows =
        b.broadcast(windows, [&[shape[0].clone(), groups.into(), shape[1].quotient(groups)], &shape[2..]].concat())?;
    corrected(b, sums, by_channel(weight_zero)?, b.reshape(windows, &shape)?)
}

/// Convolves bytes that are padded with `fill`, after making either the channels or the rows of taps whole words.
fn byte_conv(
    b: &Builder,
    mut x: Value,
    fill: Value,
    mut filter: Value,
    window: &[WindowAxis],
    groups: usize,
) -> Result<Value> {
    let mut window = window.to_vec();
    let shape = b.shape(x);
    let nothing = b.scalar(I8, 0)?;
    let depth = shape[1].room() / groups;
    let across = window[window.len() - 1];
    let missing = depth.next_multiple_of(WORD) - depth;
    let wider = (across.size..).find(|taps| (taps * depth).is_multiple_of(WORD)).expect("one of four is");
    if groups == 1 && across.dilation == 1 && missing > 0 && wider * depth <= across.size * (depth + missing) {
        // A word may then hold several taps, so the padding must be in memory.
        let mut padding = vec![[0, 0].map(Size::from); 2];
        padding.extend(window.iter_mut().map(|axis| std::mem::take(&mut axis.padding).map(Size::from)));
        // It ends with the last window, so that with an even stride every row of it begins at an even byte.
        let last = shape.len() - 1;
        let read = across.positions(&shape[last]) * across.stride + wider - across.stride;
        padding[last][1] = read.positive() - &shape[last] - across.padding[0];
        window[shape.len() - 3].size = wider;
        x = b.pad_by(x, &padding, fill)?;
        filter = extended(b, filter, shape.len() - 1, wider - across.size, nothing)?;
    } else if groups == 1 {
        x = extended(b, x, 1, missing, fill)?;
        filter = extended(b, filter, 1, missing, nothing)?;
    } else if missing > 0 {
        let grouped = extended(
            b,
            b.reshape(x, [&[shape[0].clone(), groups.into(), depth.into()], &shape[2..]].concat())?,
            2,
            missing,
            fill,
        )?;
        x = b.reshape(grouped, [&[shape[0].clone(), (groups * (depth + missing)).into()], &shape[2..]].concat())?;
        filter = extended(b, filter, 1, missing, nothing)?;
    }
    b.apply(Op::Conv { window, groups, border: Border::Filled }, &[x, filter, fill])
}
