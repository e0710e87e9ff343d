//! Matrix products and determinants.

use super::checked::{below, extents};
use super::prelude::*;
use crate::graph::{Iteration, Order};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Det", 11, determinant),
    Operator::new("Gemm", 7, gemm),
    Operator::new("GroupedMatMul", 29, grouped_matmul),
    Operator::new("MatMul", 1, |b, n| b.matmul(n.input(0)?, n.input(1)?)),
];

/// The most rows that one pass of a grouped product takes. Beyond it, fetching the weights is already a small cost.
const MAX_BLOCK: usize = 128;

pub(super) fn gemm(b: &Builder, n: &Node) -> Result<Value> {
    let left = b.ty(n.input(0)?);
    let right = b.ty(n.input(1)?);
    let are_matrices = right.rank() == 2 && (left.rank() == 2 || n.opset >= 29);
    ensure!(are_matrices, "it multiplies matrices, not {left} and {right}");
    let factor = |index: usize, transposed: &str| {
        let x = b.widen(n.input(index)?)?;
        match (n.attribute_or(transposed, false)?, b.rank(x)) {
            (true, rank @ 2..) => b.move_axis(x, rank - 1, rank - 2),
            _ => Ok(x),
        }
    };
    let alpha = n.attribute_or("alpha", 1.0f32)?;
    let beta = n.attribute_or("beta", 1.0f32)?;
    // Integers are scaled as floats, and the sum is rounded once.
    let scales_integers = left.element.is_integer() && (alpha != 1.0 || (beta != 1.0 && beta != 0.0));
    let scaled = |x: Value, scale: f32| {
        let x = if scales_integers { b.cast(x, ElementType::F64)? } else { b.widen(x)? };
        if scale == 1.0 { Ok(x) } else { b.mul(x, scale) }
    };
    let mut y = scaled(b.matmul(factor(0, "transA")?, factor(1, "transB")?)?, alpha)?;
    if let Some(bias) = n.optional_input(2)?.filter(|_| beta != 0.0) {
        y = b.add(y, b.broadcast(scaled(bias, beta)?, b.shape(y))?)?;
    }
    b.narrow(y, left.element)
}

fn grouped_matmul(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let weights = n.input(1)?;
    let chosen = n.input(2)?;
    let weights = if n.attribute_or("transB", false)? { b.transpose(weights, &[0, 2, 1])? } else { weights };
    let [tokens, choices] = extents(b, chosen)?;
    let [groups, depth, columns] = extents(b, weights)?;
    b.conform(x, [tokens.clone(), depth.clone()], || {
        format!("the input must have the shape [{tokens}, {depth}], but is {}", b.ty(x))
    })?;
    let bias = n.optional_input(3)?;
    if let Some(bias) = bias {
        b.conform(bias, [groups.clone(), columns.clone()], || format!("the bias must be {groups} by {columns}"))?;
    }
    let groups = b.fixed(&groups)?;
    let result = ValueType::new(b.element(x), [tokens, choices, columns]);
    if result.is_empty() {
        return b.full(&result, 0);
    }
    ensure!(groups > 0, "there is no group to choose");
    let chosen = below(b, chosen, groups)?;
    widened(b, x, |x| {
        let y = b.reshape(multiply_by_group(b, x, weights, chosen)?, &result.shape)?;
        bias.map_or(Ok(y), |bias| b.add(y, b.widen(b.take(bias, 0, chosen)?)?))
    })
}

/// One row for each entry of `chosen`: its token's row of `x`, times the matrix that it names.
///
/// The entries are sorted by group, and each pass multiplies a block of them by the matrix of the first. Those that
/// belong to a later group are done again by a later pass, whose result is the one that is kept.
fn multiply_by_group(b: &Builder, x: Value, weights: Value, chosen: Value) -> Result<Value> {
    let [tokens, choices] = extents(b, chosen)?;
    let [groups, _, columns] = extents(b, weights)?;
    let count = tokens * &choices;
    let block = (count.room() / b.fixed(&groups)?).clamp(1, MAX_BLOCK);
    let passes = (count.quotient(block) + groups).min(&count);
    let chosen = b.reshape(chosen, [count.clone()])?;
    let order = b.argsort(chosen, 0, Order::Ascending)?;
    let always = b.scalar(ElementType::Bool, true)?;
    let start = b.scalar(ElementType::I64, 0)?;
    let results = b.repeat(&passes, always, &[start], |_, start| -> Result<_> {
        // Past the end, the gather repeats the last entry.
        let entries = b.take(order, 0, b.add(b.iota(&[block], 0)?, start[0])?)?;
        let wanted = b.take(chosen, 0, entries)?;
        let group = b.squeeze(b.slice(wanted, 0, 0..1)?, 0)?;
        let rows = b.take(x, 0, b.div(entries, &choices)?)?;
        let products = b.matmul(rows, b.widen(b.take(weights, 0, group)?)?)?;
        let done = b.reduce(ReduceOp::Sum, b.cast(b.equal(wanted, group)?, ElementType::I64)?, &[0])?;
        let next = b.add(start[0], done)?;
        // Entries are stacked counting from 1, because a pass that does not run leaves zeros.
        let stacked = vec![b.add(entries, 1)?, products];
        Ok(Iteration { proceed: b.less(next, &count)?, carried: vec![next], stacked })
    })?;
    let slots = passes * block;
    let nowhere = b.full(ValueType::new(ElementType::I64, [&count + 1]), 0)?;
    let last_slot =
        b.scatter(None, nowhere, b.iota([slots.clone()], 0)?, &[b.reshape(results[1], [slots.clone()])?])?;
    b.take(b.reshape(results[2], [slots, columns])?, 0, b.strided_slice(last_slot, 0, 1, 1, count)?)
}

/// Gaussian elimination with partial pivoting.
fn determinant(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let ty = b.ty(x);
    let why = || format!("it needs square matrices of floats, not {ty}");
    let (batch, size) = match &ty.shape[..] {
        [batch @ .., rows, columns] if ty.element.is_float() => (batch, b.agree(rows, columns, why)?),
        _ => bail!("{}", why()),
    };
    if ty.is_empty() {
        return b.full(ValueType::new(ty.element, batch), 1);
    }
    let count: Size = batch.iter().product();
    let matrices = b.reshape(b.widen(x)?, [count.clone(), size.clone(), size.clone()])?;
    // The pivots are multiplied in `f64`, because their product may leave the range of `f32` and come back.
    let product = b.full(ValueType::new(ElementType::F64, [count, 1.into(), 1.into()]), 1)?;
    let always = b.scalar(ElementType::Bool, true)?;
    let results = b.repeat(size, always, &[product, matrices], |step, carried| -> Result<_> {
        let (factor, rest) = eliminate(b, carried[1], step)?;
        let product = b.mul(carried[0], b.cast(factor, ElementType::F64)?)?;
        Ok(Iteration { proceed: always, carried: vec![product, rest], stacked: Vec::new() })
    })?;
    b.narrow(b.reshape(results[0], batch)?, ty.element)
}

/// Clears column `step` below the diagonal. Gives the determinant's factor, and the matrices that are left, of which
/// only the later rows and columns mean anything.
fn eliminate(b: &Builder, matrices: Value, step: Value) -> Result<(Value, Value)> {
    let line = |x: Value, axis: usize| b.unsqueeze(b.take(x, axis, step)?, axis);
    let shape = b.shape(matrices);
    let row = b.iota([shape[1].clone(), 1.into()], 0)?;
    let magnitudes = b.select(b.less(row, step)?, -1, b.unary(ScalarOp::Abs, line(matrices, 2)?)?)?;
    let best = b.argsort_first(magnitudes, 1, Order::Descending, 1)?;
    let source = b.select(b.equal(row, step)?, best, b.select(b.equal(row, best)?, step, row)?)?;
    let swapped = b.gather(matrices, &b.indices_along(1, b.broadcast(source, &shape)?)?)?;

    let column = line(swapped, 2)?;
    let pivot = line(column, 1)?;
    let multiples = b.select(b.equal(pivot, 0)?, 0, b.div(column, pivot)?)?;
    let factor = b.select(b.equal(best, step)?, pivot, b.unary(ScalarOp::Neg, pivot)?)?;
    Ok((factor, b.sub(swapped, b.mul(multiples, line(swapped, 1)?)?)?))
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    fn determinant(shape: &[usize], values: &[f32]) -> crate::Tensor {
        TestModel::new(22).input("x", floats(shape, values)).node("Det", &["x"], &["y"]).value("y")
    }

    #[test]
    fn a_determinant_pivots_and_survives_a_column_of_zeros() {
        assert_eq!(determinant(&[2, 2, 2], &[0.0, 2.0, 3.0, 1.0, 0.0, 1.0, 0.0, 5.0]), floats(&[2], &[-6.0, 0.0]));
        assert_eq!(determinant(&[0, 0], &[]), floats(&[], &[1.0]));
    }

    #[test]
    fn a_determinant_does_not_overflow_on_the_way() {
        let big = 2f32.powi(100);
        assert_eq!(determinant(&[3, 3], &[big, 0.0, 0.0, 0.0, big, 0.0, 0.0, 0.0, 1.0 / big]), floats(&[], &[big]));
    }

    #[test]
    fn uneven_groups_each_get_their_own_matrix() {
        let model = |chosen: &[i64]| {
            TestModel::new(29)
                .input("x", floats(&[3, 1], &[1.0, 2.0, 3.0]))
                .input("w", floats(&[3, 1, 1], &[1.0, 10.0, 100.0]))
                .input("chosen", tensor(&[3, 2], chosen))
                .node("GroupedMatMul", &["x", "w", "chosen"], &["y"])
        };
        assert_eq!(model(&[2, 0, 2, 2, 1, 2]).value("y"), floats(&[3, 2, 1], &[100.0, 1.0, 200.0, 200.0, 30.0, 300.0]));
        model(&[0, 0, 0, 0, 0, -1]).refuses("y", "out of range");
    }
}
