//! A product of `i16` by constant bytes, as two products of bytes: `x = 256 · high + low`. The weights then stay bytes,
//! where the plain sum would store each as wide as itself.

use super::coded::{Coded, narrow};
use super::{MAX_PRODUCT, depth, is_depthwise};
use crate::graph::{Builder, Op, Result, ScalarOp, Value};
use crate::interpret::Folder;
use crate::tensor::ElementType::{I8, I16, I32, I64, U8};

pub(super) fn product(b: &Builder, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    let element = b.element(inputs[0]);
    let coded = |value: Value, bits: u32| {
        let steps = if element == I64 { narrow(b, value, 32)? } else { Some(value) };
        steps.filter(|&steps| b.element(steps) == I32).map_or(Ok(None), |steps| Coded::within(b, steps, bits))
    };
    let (Some(x), Some(weights)) = (coded(inputs[0], 16)?, coded(inputs[1], 8)?) else { return Ok(None) };
    let zero = Folder::default().fold(b, b.compacted(x.zero, &b.repeating_axes(x.zero))?)?;
    if b.element(x.codes) != I16 || !zero.is_some_and(|zero| zero.bytes().iter().all(|&byte| byte == 0)) {
        return Ok(None);
    }
    let fits = |largest: usize| element == I32 || depth(b, op, inputs).saturating_mul(largest) <= i32::MAX as usize;
    let whole = b.cast(x.codes, I32)?;
    let weights = weights.steps(b)?;
    if is_depthwise(b, op, inputs) && fits(255 << 15) {
        return b.cast(b.apply(op.clone(), &[whole, weights])?, element).map(Some);
    }
    let half = |bytes: Value| super::product(b, op, &[b.cast(bytes, I32)?, weights]).map(|sums| sums.ok());
    let high = half(b.cast(b.map(ScalarOp::Shr, &[whole.into(), 8.into()])?, I8)?)?;
    let (Some(high), Some(low), true) = (high, half(b.cast(whole, U8)?)?, fits(MAX_PRODUCT)) else { return Ok(None) };
    b.add(b.mul(b.cast(high, element)?, 256)?, b.cast(low, element)?).map(Some)
}
