//! Operators that combine the entries of a tensor by the number of the segment that each is given.

use super::arguments::sizes;
use super::operands::operand_type;
use super::prelude::*;
use crate::Status;
use crate::tensor::Scalar;
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("UNSORTED_SEGMENT_MAX", 1, |b, n| combine(b, n, ReduceOp::Max)),
    Operator::new("UNSORTED_SEGMENT_MIN", 1, |b, n| combine(b, n, ReduceOp::Min)),
    Operator::new("UNSORTED_SEGMENT_PROD", 1, |b, n| combine(b, n, ReduceOp::Product)),
    Operator::new("UNSORTED_SEGMENT_SUM", 1, |b, n| combine(b, n, ReduceOp::Sum)),
];

/// The most entries of a vector that may be a shape.
const MAX_RANK: usize = 16;

/// An entry with a negative number belongs to no segment.
fn combine(b: &Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let element = operand_type(n, &[F32, I32])?;
    let [x, numbers] = [n.input(0)?, n.input(1)?];
    let shape = b.shape(x);
    let why = || format!("the segment numbers {} do not fit {}", b.ty(numbers), b.ty(x));
    let Some((listed, entry)) = shape.split_at_checked(b.rank(numbers)) else { bail!("{}", why()) };
    ensure!(b.element(numbers) == I32, "{}", why());
    let [count] = &sizes(b, n, 2)?[..] else { bail!("its count of segments must be one number") };
    let numbers = b.cast(b.conform(numbers, listed, why)?, I64)?;
    let numbers = b.check(b.less(numbers, count)?, Status::IndexOutOfRange, numbers)?;
    let empty = match (op, element) {
        (ReduceOp::Max, F32) => Scalar::from(f32::MIN),
        (ReduceOp::Min, F32) => Scalar::from(f32::MAX),
        _ => op.identity(element),
    };
    // An einsum over open sizes merges axes by a product of their extents. Sizes are followed through reductions.
    let is_short = |size: &Size| size.fixed().is_some_and(|size| (1..=MAX_RANK).contains(&size));
    if element == I32 && b.is_known(numbers) && matches!(&shape[..], [rank] if is_short(rank)) && is_short(count) {
        let segment = |number| b.reduce_keeping(op, b.select(b.equal(numbers, number)?, x, empty)?, &[0]);
        return b.concat(&(0..count.most()).map(segment).collect::<Result<Vec<_>>>()?, 0);
    }
    // The entries without a segment go to a spare last one.
    let slots =
        b.reshape(b.select(b.less(numbers, 0)?, count, numbers)?, [listed, &vec![1.into(); entry.len()]].concat())?;
    let inner = (listed.len()..shape.len()).map(|axis| b.iota(&shape, axis));
    let places = [Ok(slots)].into_iter().chain(inner).collect::<Result<Vec<_>>>()?;
    let start = b.full(ValueType::new(element, [&[count + 1], entry].concat()), empty)?;
    b.strided_slice(b.scatter(Some(op), start, x, &places)?, 0, 0, 1, count)
}
