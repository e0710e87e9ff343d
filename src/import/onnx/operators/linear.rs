//! Matrix products.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("Gemm", 7, gemm), Operator::new("MatMul", 1, |b, n| b.matmul(n.input(0)?, n.input(1)?))];

fn gemm(b: &Builder, n: &Node) -> Result<Value> {
    let (left, right) = (b.ty(n.input(0)?), b.ty(n.input(1)?));
    let are_matrices = right.rank() == 2 && (left.rank() == 2 || n.opset >= 29);
    ensure!(are_matrices, "it multiplies matrices, not {left} and {right}");
    let factor = |index: usize, transposed: &str| {
        let x = b.widen(n.input(index)?)?;
        match (n.attribute_or(transposed, false)?, b.rank(x)) {
            (true, rank @ 2..) => b.move_axis(x, rank - 1, rank - 2),
            _ => Ok(x),
        }
    };
    let (alpha, beta) = (n.attribute_or("alpha", 1.0f32)?, n.attribute_or("beta", 1.0f32)?);
    // Integers are scaled as floats, and the sum is rounded once.
    let scales_integers = left.element.is_integer() && (alpha != 1.0 || (beta != 1.0 && beta != 0.0));
    let scaled = |x: Value, scale: f32| {
        let x = if scales_integers { b.cast(x, ElementType::F64)? } else { b.widen(x)? };
        if scale == 1.0 { Ok(x) } else { b.mul(x, scale) }
    };
    let mut y = scaled(b.matmul(factor(0, "transA")?, factor(1, "transB")?)?, alpha)?;
    if let Some(bias) = n.optional_input(2)?.filter(|_| beta != 0.0) {
        y = b.add(y, b.broadcast(scaled(bias, beta)?, &b.shape(y))?)?;
    }
    b.cast(y, left.element)
}
