//! Operators that move the entries of each block of an image into its channels or its batch, and back.

use super::arguments::margins;
use super::padding::pad_with_zero;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("BATCH_TO_SPACE_ND", 4, batch_to_space),
    Operator::new("DEPTH_TO_SPACE", 2, depth_to_space),
    Operator::new("SPACE_TO_BATCH_ND", 4, space_to_batch),
    Operator::new("SPACE_TO_DEPTH", 2, space_to_depth),
];

/// Splits the axes of `x` into `parts`, reorders those, and merges them into `shape`. Each list has the parts of one axis.
fn rearrange(b: &Builder, x: Value, parts: [&[&Size]; 4], order: &[usize], shape: [Size; 4]) -> Result<Value> {
    let whole = parts.map(|parts| parts.iter().copied().product());
    let x = b.conform(x, whole, || format!("{} does not divide into its blocks", b.ty(x)))?;
    b.reshape(b.transpose(b.reshape(x, parts.concat().into_iter().collect::<Shape>())?, order)?, shape)
}

fn block_size(n: &Node) -> Result<Size> {
    Ok(n.size_option(0, "block size", 0)?.into())
}

fn depth_to_space(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let [batch, height, width, depth] = &extents::<4>(b, x)?;
    let size = &block_size(n)?;
    let depth = &depth.quotient(size * size);
    let shape = [batch.clone(), height * size, width * size, depth.clone()];
    rearrange(b, x, [&[batch], &[height], &[width], &[size, size, depth]], &[0, 1, 3, 2, 4, 5], shape)
}

fn space_to_depth(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let [batch, height, width, depth] = &extents::<4>(b, x)?;
    let size = &block_size(n)?;
    let [height, width] = &[height, width].map(|extent| extent.quotient(size));
    let shape = [batch.clone(), height.clone(), width.clone(), size * size * depth];
    rearrange(b, x, [&[batch], &[height, size], &[width, size], &[depth]], &[0, 1, 3, 2, 4, 5], shape)
}

/// The input as `[batch, height, width, depth]`, with the size of a block and the margins of each axis. An input of three
/// axes has the width 1.
fn batches(b: &Builder, n: &Node) -> Result<(Value, [Size; 2], Vec<[Size; 2]>)> {
    let x = n.input(0)?;
    let block = n.ints(1)?;
    let (x, rows, columns) = match (b.rank(x), &block[..]) {
        (3, &[rows @ (1..)]) => (b.unsqueeze(x, 2)?, rows, 1),
        (4, &[rows @ (1..), columns @ (1..)]) => (x, rows, columns),
        _ => bail!("blocks of {block:?} do not fit {}", b.ty(x)),
    };
    let mut margins = margins(b, n, 2, block.len())?;
    margins.insert(0, Default::default());
    margins.resize(4, Default::default());
    Ok((x, [rows.into(), columns.into()], margins))
}

fn with_rank_of_input(b: &Builder, n: &Node, y: Value) -> Result<Value> {
    if b.rank(n.input(0)?) == 3 { b.squeeze(y, 2) } else { Ok(y) }
}

fn batch_to_space(b: &Builder, n: &Node) -> Result<Value> {
    let (x, [rows, columns], crops) = &batches(b, n)?;
    let [batch, height, width, depth] = &extents::<4>(b, *x)?;
    let batch = &batch.quotient(rows * columns);
    let shape = [batch.clone(), height * rows, width * columns, depth.clone()];
    let y = rearrange(b, *x, [&[rows, columns, batch], &[height], &[width], &[depth]], &[2, 3, 0, 4, 1, 5], shape)?;
    let crops: Vec<[Size; 2]> = crops.iter().map(|[before, after]| [-before, -after]).collect();
    with_rank_of_input(b, n, b.pad_by(y, &crops, 0)?)
}

fn space_to_batch(b: &Builder, n: &Node) -> Result<Value> {
    let (x, [rows, columns], margins) = &batches(b, n)?;
    let x = pad_with_zero(b, n, *x, margins)?;
    let [batch, height, width, depth] = &extents::<4>(b, x)?;
    let height = &height.quotient(rows);
    let width = &width.quotient(columns);
    let shape = [rows * columns * batch, height.clone(), width.clone(), depth.clone()];
    let y = rearrange(b, x, [&[batch], &[height, rows], &[width, columns], &[depth]], &[2, 4, 0, 1, 3, 5], shape)?;
    with_rank_of_input(b, n, y)
}
