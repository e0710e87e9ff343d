//! How large a number that the data decides can become. A run tests the room that follows, so an error here could cost a
//! status, and never a wrong result.

use std::collections::HashMap;

use super::Sizes;
use crate::graph::{Builder, Op, ReduceOp, Result, ScalarOp, Value};
use crate::size::Size;
use crate::tensor::Scalar;

/// The least and the greatest of some elements.
type Interval = (f64, f64);

const ANY: Interval = (f64::NEG_INFINITY, f64::INFINITY);

/// How far back to look.
const MAX_DEPTH: usize = 48;

/// A larger constant is not looked into.
const MAX_ELEMENTS: usize = 1 << 16;

impl Sizes {
    pub(in crate::import) fn interval(&mut self, b: &Builder, value: Value) -> Result<Interval> {
        self.interval_within(b, value, MAX_DEPTH, &mut HashMap::new())
    }

    fn interval_within(
        &mut self,
        b: &Builder,
        value: Value,
        depth: usize,
        seen: &mut HashMap<Value, Interval>,
    ) -> Result<Interval> {
        if let Some(&interval) = seen.get(&value) {
            return Ok(interval);
        }
        let node = b.node(value);
        let element = node.ty.element;
        let whole = if element.is_float() {
            ANY
        } else {
            (Scalar::lowest(element).to_f64(), Scalar::highest(element).to_f64())
        };
        if node.ty.most_elements() <= MAX_ELEMENTS
            && let Some(tensor) = self.folder.fold(b, value)?
        {
            return Ok(tensor.scalars().map(|x| (x.to_f64(), x.to_f64())).reduce(hull).unwrap_or((0.0, 0.0)));
        }
        let Some(depth) = depth.checked_sub(1) else { return Ok(whole) };
        let mut operand = |position: usize| self.interval_within(b, node.inputs[position], depth, seen);
        let of_size = |size: &Size| (size.least() as f64, size.most() as f64);
        let found = match &node.op {
            Op::Size(size) => of_size(size),
            Op::Iota(length) => (0.0, (length.most() - 1).max(0) as f64),
            Op::View(_) | Op::Reshape(_) | Op::Concat { .. } => {
                (1..node.inputs.len()).try_fold(operand(0)?, |all, position| operand(position).map(|x| hull(all, x)))?
            }
            Op::Gather => operand(0)?,
            Op::Check(_) => operand(1)?,
            Op::Reduce { op: ReduceOp::Min | ReduceOp::Max, .. } => operand(0)?,
            Op::Reduce { op: ReduceOp::Sum, axes } => {
                let shape = b.shape(node.inputs[0]);
                product(operand(0)?, of_size(&axes.iter().map(|&axis| &shape[axis]).product()))
            }
            Op::Cumulate { op: ReduceOp::Sum, axis } => product(operand(0)?, (1.0, node.ty.shape[*axis].most() as f64)),
            Op::Map(ScalarOp::Select) => hull(operand(1)?, operand(2)?),
            Op::Map(op) if op.arity() == 1 => unary(*op, operand(0)?),
            Op::Map(op) => binary(*op, operand(0)?, operand(1)?),
            _ => ANY,
        };
        let interval = match found {
            (low, high) if low.is_nan() || high.is_nan() => whole,
            _ if element.is_float() => found,
            (low, high) => (low.trunc().clamp(whole.0, whole.1), high.trunc().clamp(whole.0, whole.1)),
        };
        seen.insert(value, interval);
        Ok(interval)
    }
}

fn hull(x: Interval, y: Interval) -> Interval {
    (x.0.min(y.0), x.1.max(y.1))
}

fn product(x: Interval, y: Interval) -> Interval {
    let times = |x: f64, y: f64| if x == 0.0 || y == 0.0 { 0.0 } else { x * y };
    [times(x.0, y.0), times(x.0, y.1), times(x.1, y.0), times(x.1, y.1)]
        .into_iter()
        .fold((ANY.1, ANY.0), |all, x| hull(all, (x, x)))
}

fn unary(op: ScalarOp, (low, high): Interval) -> Interval {
    use ScalarOp::*;
    let rising = |function: fn(f64) -> f64| (function(low), function(high));
    match op {
        Cast(crate::tensor::ElementType::Bool) => (0.0, 1.0),
        Cast(_) => (low, high),
        Neg => (-high, -low),
        Abs => (0.0, high.max(-low)),
        Floor => rising(f64::floor),
        Ceil => rising(f64::ceil),
        Round => rising(f64::round_ties_even),
        Sqrt => (0.0, high.sqrt() * SLACK),
        Exp => (0.0, high.exp() * SLACK),
        Sigmoid => (0.0, 1.0),
        Tanh | Erf | Sin | Cos => (-1.0, 1.0),
        _ => ANY,
    }
}

/// More than what `f32` could round a result up by.
const SLACK: f64 = 1.0 + 1e-6;

fn binary(op: ScalarOp, x: Interval, y: Interval) -> Interval {
    use ScalarOp::*;
    let loosened =
        |(low, high): Interval| if high.fract() == 0.0 { (low, high) } else { (low, high.max(high * SLACK)) };
    match op {
        Add => (x.0 + y.0, x.1 + y.1),
        Sub => (x.0 - y.1, x.1 - y.0),
        Mul => loosened(product(x, y)),
        Div if y.0 > 0.0 => loosened(product(x, (y.1.recip(), y.0.recip()))),
        Rem => (if x.0 < 0.0 { -y.1.max(-y.0) } else { 0.0 }, y.1.max(-y.0)),
        Min => (x.0.min(y.0), x.1.min(y.1)),
        Max => (x.0.max(y.0), x.1.max(y.1)),
        _ => ANY,
    }
}
