//! The least and the greatest that integers can be, by which an index that is data often needs no clamp.

use super::Lowering;
use crate::graph::{Op, ScalarOp, Value};
use crate::tensor::{ElementType, Scalar};

/// How many nodes back an index is followed.
const DEPTH: usize = 8;

fn of_type(element: ElementType) -> [i128; 2] {
    [Scalar::lowest(element), Scalar::highest(element)].map(whole)
}

fn whole(number: Scalar) -> i128 {
    if let Scalar::Int(number) = number { number } else { unreachable!("only integers have bounds") }
}

impl Lowering<'_, '_> {
    /// Those of the `i64` tensor `value`.
    pub(super) fn bounds(&self, value: Value) -> [i64; 2] {
        self.bounds_within(value, DEPTH).map(|bound| bound as i64)
    }

    fn bounds_within(&self, value: Value, depth: usize) -> [i128; 2] {
        if let Some(&known) = self.bounds.borrow().get(&value) {
            return known;
        }
        let [lowest, highest] = of_type(self.graph[value].ty.element);
        // What does not fit its type wraps.
        let found = self.unwrapped_bounds(value, depth).filter(|&[low, high]| lowest <= low && high <= highest);
        *self.bounds.borrow_mut().entry(value).or_insert(found.unwrap_or([lowest, highest]))
    }

    fn unwrapped_bounds(&self, value: Value, depth: usize) -> Option<[i128; 2]> {
        let node = &self.graph[value];
        let depth = depth.checked_sub(1)?;
        let operand = |position: usize| self.bounds_within(node.inputs[position], depth);
        let both = |combine: fn(i128, i128) -> i128| [0, 1].map(|end| combine(operand(0)[end], operand(1)[end]));
        Some(match &node.op {
            Op::Constant(literal) => {
                let numbers = || literal.tensor.scalars().map(whole);
                [numbers().min()?, numbers().max()?]
            }
            Op::Iota(length) => [0, i128::from(length.most()) - 1],
            op if *op == Op::Gather || op.is_movement(node.inputs.len()) => operand(0),
            Op::Map(ScalarOp::Cast(_)) if !self.graph[node.inputs[0]].ty.element.is_float() => operand(0),
            Op::Map(ScalarOp::Add) => both(|x, y| x + y),
            Op::Map(ScalarOp::Sub) => [operand(0)[0] - operand(1)[1], operand(0)[1] - operand(1)[0]],
            Op::Map(ScalarOp::Min) => both(i128::min),
            Op::Map(ScalarOp::Max) => both(i128::max),
            _ => return None,
        })
    }
}
