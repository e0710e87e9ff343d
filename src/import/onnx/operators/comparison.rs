//! Comparisons, logic and operations on bits.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("And", 7, |b, n| b.and(n.input(0)?, n.input(1)?)),
    Operator::new("Equal", 7, |b, n| b.equal(n.input(0)?, n.input(1)?)),
    Operator::new("Greater", 7, |b, n| b.less(n.input(1)?, n.input(0)?)),
    Operator::new("GreaterOrEqual", 12, |b, n| b.less_equal(n.input(1)?, n.input(0)?)),
    Operator::new("IsNaN", 9, |b, n| b.unary(ScalarOp::Not, b.equal(n.input(0)?, n.input(0)?)?)),
    Operator::new("Less", 7, |b, n| b.less(n.input(0)?, n.input(1)?)),
    Operator::new("LessOrEqual", 12, |b, n| b.less_equal(n.input(0)?, n.input(1)?)),
    Operator::new("Not", 1, |b, n| b.unary(ScalarOp::Not, n.input(0)?)),
    Operator::new("Or", 7, |b, n| b.or(n.input(0)?, n.input(1)?)),
    Operator::new("Where", 9, |b, n| b.select(n.input(0)?, n.input(1)?, n.input(2)?)),
];
