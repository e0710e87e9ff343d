//! The meaning of each primitive on whole tensors. Operands have passed the type rules, no size is open, and no result is empty.

use std::cmp::Ordering;

use super::scalar::{binary, unary};
use crate::graph::{Order, ReduceOp, ScalarOp, View};
use crate::tensor::{Scalar, Tensor, TensorError, TensorType, dense_strides, for_each_offset};

type Result<T> = std::result::Result<T, TensorError>;

pub(super) fn map(op: ScalarOp, ty: TensorType, operands: &[Tensor]) -> Result<Tensor> {
    let element = operands[0].element();
    let x = operands[0].reader();
    match operands {
        [only] if matches!(op, ScalarOp::Bitcast(_)) => Ok(only.reinterpreted(ty)),
        [_] => Tensor::from_fn(ty, |i| unary(op, element, x(i))),
        [_, y] => {
            let y = y.reader();
            Tensor::from_fn(ty, |i| binary(op, x(i), y(i)))
        }
        _ => {
            let mut result = operands[2].clone();
            let then = operands[1].bytes();
            let mut copy = copier(&mut result);
            (0..ty.len()).filter(|&i| x(i) != Scalar::Int(0)).for_each(|i| copy(i, then, i));
            drop(copy);
            Ok(result)
        }
    }
}

/// A function that copies an element's bits: to a position of `target`, from a position of some bytes.
fn copier(target: &mut Tensor) -> impl FnMut(usize, &[u8], usize) + '_ {
    let size = target.element().size();
    let target = target.bytes_mut();
    move |to, source, from| match size {
        4 => target.as_chunks_mut::<4>().0[to] = source.as_chunks().0[from],
        _ => target[to * size..][..size].copy_from_slice(&source[from * size..][..size]),
    }
}

/// Calls `visit` with each position of the view that reads inside `source`, and the position that it reads.
fn for_each_read(view: &View, source: &[usize], mut visit: impl FnMut(usize, usize)) {
    let shape = view.shape.room();
    let mut outside = Vec::new();
    for (coordinate, &extent) in view.coordinates.iter().zip(source) {
        let (low, high) = coordinate.range(&view.shape);
        if low.least() < 0 || high.most() >= extent as i64 {
            outside.resize(shape.iter().product(), false);
            let mut position = 0;
            for_each_offset(&shape, &coordinate.steps, coordinate.offset.most(), &mut |at| {
                outside[position] |= !(0..extent as i64).contains(&at);
                position += 1;
            });
        }
    }
    let read = view.position(dense_strides(source));
    let mut position = 0;
    for_each_offset(&shape, &read.steps, read.offset.most(), &mut |offset| {
        if outside.get(position) != Some(&true) {
            visit(position, offset as usize);
        }
        position += 1;
    });
}

pub(super) fn view(view: &View, x: &Tensor, fill: Option<&Tensor>) -> Result<Tensor> {
    let mut result = Tensor::zeros(TensorType::new(x.element(), view.shape.room()))?;
    let count = result.len();
    let source = x.bytes();
    let mut copy = copier(&mut result);
    if let Some(fill) = fill.map(Tensor::bytes) {
        (0..count).for_each(|to| copy(to, fill, 0));
    }
    for_each_read(view, x.shape(), |to, from| copy(to, source, from));
    drop(copy);
    Ok(result)
}

/// The `values`, of which there is one for each element of `ty`.
fn collected<T>(ty: &TensorType, values: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(ty.len()).map_err(|_| TensorError::TooLarge(ty.clone()))?;
    all.extend(values);
    Ok(all)
}

/// One running total for each element of `ty`.
fn totals(ty: &TensorType, start: impl Fn(usize) -> Scalar) -> Result<Vec<Scalar>> {
    collected(ty, (0..ty.len()).map(start))
}

pub(super) fn unview(view: &View, ty: TensorType, x: &Tensor) -> Result<Tensor> {
    let mut sums = totals(&ty, |_| ReduceOp::Sum.identity(ty.element))?;
    let x = x.reader();
    for_each_read(view, &ty.shape, |from, to| sums[to] = binary(ScalarOp::Add, sums[to], x(from)));
    Tensor::from_fn(ty, |i| sums[i])
}

pub(super) fn concat(axis: usize, ty: TensorType, parts: &[Tensor]) -> Result<Tensor> {
    let rows: usize = ty.shape[..axis].iter().product();
    let mut result = Tensor::zeros(ty)?;
    let target = result.bytes_mut();
    let mut at = 0;
    for row in 0..rows {
        for part in parts.iter().map(Tensor::bytes) {
            let size = part.len() / rows;
            target[at..][..size].copy_from_slice(&part[row * size..][..size]);
            at += size;
        }
    }
    Ok(result)
}

pub(super) fn reduce(op: ReduceOp, axes: &[usize], ty: TensorType, x: &Tensor) -> Result<Tensor> {
    let mut strides = dense_strides(&ty.shape);
    axes.iter().for_each(|&axis| strides.insert(axis, 0));
    let mut totals = totals(&ty, |_| op.identity(ty.element))?;
    let read = x.reader();
    let mut position = 0;
    for_each_offset(x.shape(), &strides, 0, &mut |to| {
        totals[to as usize] = binary(op.scalar_op(), totals[to as usize], read(position));
        position += 1;
    });
    Tensor::from_fn(ty, |i| totals[i])
}

pub(super) fn dot(ty: TensorType, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let depth = a.shape()[ty.rank() - 1];
    if let (Some(a), Some(b)) = (a.as_slice::<f32>(), b.as_slice::<f32>()) {
        return dot_by_rows(ty, depth, a, b, |sum: f64, x, y| sum + f64::from(x) * f64::from(y));
    }
    if ty.element.is_float() {
        let [a, b] = [a, b].map(|x| collected(x.ty(), x.scalars().map(Scalar::to_f64)));
        return dot_by_rows(ty, depth, &a?, &b?, |sum: f64, x, y| sum + x * y);
    }
    // No type keeps more of a sum than its low 64 bits.
    let low_bits = |x: Scalar| if let Scalar::Int(x) = x { x as i64 } else { x.to_i64() };
    let [a, b] = [a, b].map(|x| collected(x.ty(), x.scalars().map(low_bits)));
    dot_by_rows(ty, depth, &a?, &b?, |sum: i64, x, y| sum.wrapping_add(x.wrapping_mul(y)))
}

/// Whole rows at a time: this loop is nearly all the work of a real model.
fn dot_by_rows<T: Copy, S: Copy + Default + Into<Scalar>>(
    ty: TensorType,
    depth: usize,
    a: &[T],
    b: &[T],
    mul_add: impl Fn(S, T, T) -> S,
) -> Result<Tensor> {
    let rows = ty.shape[ty.rank() - 2];
    let columns = ty.shape[ty.rank() - 1];
    let mut sums = vec![S::default(); columns];
    Tensor::from_fn(ty, |i| {
        if i % columns == 0 {
            // Rows are counted through all the matrices of the batch.
            let row = i / columns;
            sums.fill(S::default());
            for (k, &left) in a[row * depth..][..depth].iter().enumerate() {
                let right = &b[(row / rows * depth + k) * columns..][..columns];
                sums.iter_mut().zip(right).for_each(|(sum, &right)| *sum = mul_add(*sum, left, right));
            }
        }
        sums[i % columns].into()
    })
}

/// A function from a position of the indices to the position of `shape` that they point at.
fn locator<'a>(shape: &'a [usize], indices: &'a [Tensor]) -> impl Fn(usize) -> usize + 'a {
    let indices: Vec<&[i64]> = indices.iter().filter_map(Tensor::as_slice).collect();
    move |i| {
        let coordinates = shape.iter().zip(&indices);
        coordinates
            .fold(0, |position, (&extent, index)| position * extent + index[i].clamp(0, extent as i64 - 1) as usize)
    }
}

pub(super) fn gather(ty: TensorType, data: &Tensor, indices: &[Tensor]) -> Result<Tensor> {
    let mut result = Tensor::zeros(ty)?;
    let count = result.len();
    let locate = locator(data.shape(), indices);
    let mut copy = copier(&mut result);
    (0..count).for_each(|i| copy(i, data.bytes(), locate(i)));
    drop(copy);
    Ok(result)
}

pub(super) fn scatter(op: Option<ReduceOp>, data: &Tensor, updates: &Tensor, indices: &[Tensor]) -> Result<Tensor> {
    let locate = locator(data.shape(), indices);
    let Some(op) = op else {
        let mut result = data.clone();
        let mut copy = copier(&mut result);
        (0..updates.len()).for_each(|i| copy(locate(i), updates.bytes(), i));
        drop(copy);
        return Ok(result);
    };
    let mut totals = totals(data.ty(), data.reader())?;
    for (i, update) in updates.scalars().enumerate() {
        totals[locate(i)] = binary(op.scalar_op(), totals[locate(i)], update);
    }
    Tensor::from_fn(data.ty().clone(), |i| totals[i])
}

pub(super) fn cumulate(op: ReduceOp, axis: usize, x: &Tensor) -> Result<Tensor> {
    let extent = x.shape()[axis];
    let stride = dense_strides(x.shape())[axis] as usize;
    let mut totals = totals(x.ty(), x.reader())?;
    for i in (0..x.len()).filter(|i| !(i / stride).is_multiple_of(extent)) {
        totals[i] = binary(op.scalar_op(), totals[i - stride], totals[i]);
    }
    Tensor::from_fn(x.ty().clone(), |i| totals[i])
}

pub(super) fn sort(axis: usize, order: Order, ty: TensorType, x: &Tensor) -> Result<Tensor> {
    let extent = x.shape()[axis];
    let stride = dense_strides(x.shape())[axis] as usize;
    let mut positions = totals(&ty, |_| Scalar::Int(0))?;
    let read = x.reader();
    let ascending = |a: Scalar, b: Scalar| a.partial_cmp(&b).unwrap_or(a.to_f64().is_nan().cmp(&b.to_f64().is_nan()));
    let compare = |a, b| -> Ordering { if order == Order::Ascending { ascending(a, b) } else { ascending(b, a) } };
    let starts = |extent: usize| (0..).filter(move |i| (i / stride).is_multiple_of(extent));
    let count = ty.shape[axis];
    for (first, to) in starts(extent).zip(starts(count)).take(ty.len() / count) {
        let mut line: Vec<usize> = (0..extent).collect();
        line.sort_by(|&a, &b| compare(read(first + a * stride), read(first + b * stride)));
        line[..count].iter().enumerate().for_each(|(rank, &from)| positions[to + rank * stride] = (from as i64).into());
    }
    Tensor::from_fn(ty, |i| positions[i])
}
