//! Conversions between element types.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Cast", 6, |b, n| cast(b, n, n.attribute("to")?)),
    Operator::new("CastLike", 15, |b, n| cast(b, n, b.element(n.input(1)?))),
];

fn cast(b: &Builder, n: &Node, to: ElementType) -> Result<Value> {
    // These only concern 8-bit floats.
    n.ignore_attributes(&["saturate", "round_mode"]);
    b.cast(n.input(0)?, to)
}
