//! Operators that move the entries of each block of an image into its channels or its batch, and back.

use super::arguments::{margins, product, sizes};
use super::padding::pad_with_zero;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("BATCH_TO_SPACE_ND", 4, batch_to_space),
    Operator::new("DEPTH_TO_SPACE", 2, depth_to_space),
    Operator::new("SPACE_TO_BATCH_ND", 4, space_to_batch),
    Operator::new("SPACE_TO_DEPTH", 2, space_to_depth),
];

/// Splits the axes of `x` into `parts`, reorders those, and merges them into `shape`.
fn rearrange(b: &Builder, x: Value, parts: &[usize], order: &[usize], shape: &[usize]) -> Result<Value> {
    ensure!(product(parts) == b.ty(x).len(), "{} does not divide into its blocks", b.ty(x));
    b.reshape(b.transpose(b.reshape(x, parts)?, order)?, shape)
}

/// The input, its shape, and the size of a block.
fn image(b: &Builder, n: &Node) -> Result<(Value, [usize; 4], usize)> {
    let x = n.input(0)?;
    let Ok(shape) = b.shape(x).try_into() else { bail!("{} must have four axes", b.ty(x)) };
    Ok((x, shape, n.size_option(0, "block size", 0)?))
}

fn depth_to_space(b: &Builder, n: &Node) -> Result<Value> {
    let (x, [batch, height, width, depth], size) = image(b, n)?;
    let depth = depth / size / size;
    let shape = [batch, product(&[height, size]), product(&[width, size]), depth];
    rearrange(b, x, &[batch, height, width, size, size, depth], &[0, 1, 3, 2, 4, 5], &shape)
}

fn space_to_depth(b: &Builder, n: &Node) -> Result<Value> {
    let (x, [batch, height, width, depth], size) = image(b, n)?;
    let height = height / size;
    let width = width / size;
    let shape = [batch, height, width, product(&[size, size, depth])];
    rearrange(b, x, &[batch, height, size, width, size, depth], &[0, 1, 3, 2, 4, 5], &shape)
}

/// The input as `[batch, height, width, depth]`, with the size of a block and the margins along the height and the
/// width. An input of three axes has the width 1.
fn batches(b: &Builder, n: &Node) -> Result<(Value, [usize; 2], [[usize; 2]; 2])> {
    let x = n.input(0)?;
    let block = sizes(n, 1)?;
    match (b.rank(x), &block[..], &margins(n, 2, block.len())?[..]) {
        (3, &[rows @ (1..)], &[vertical]) => Ok((b.unsqueeze(x, 2)?, [rows, 1], [vertical, [0, 0]])),
        (4, &[rows @ (1..), columns @ (1..)], &[vertical, horizontal]) => {
            Ok((x, [rows, columns], [vertical, horizontal]))
        }
        _ => bail!("blocks of {block:?} do not fit {}", b.ty(x)),
    }
}

fn with_rank_of_input(b: &Builder, n: &Node, y: Value) -> Result<Value> {
    if b.rank(n.input(0)?) == 3 { b.squeeze(y, 2) } else { Ok(y) }
}

fn batch_to_space(b: &Builder, n: &Node) -> Result<Value> {
    let (x, [rows, columns], crops) = batches(b, n)?;
    let [batch, height, width, depth] = std::array::from_fn(|axis| b.shape(x)[axis]);
    let batch = batch / rows / columns;
    let shape = [batch, product(&[height, rows]), product(&[width, columns]), depth];
    let y = rearrange(b, x, &[rows, columns, batch, height, width, depth], &[2, 3, 0, 4, 1, 5], &shape)?;
    let [vertical, horizontal] = crops.map(|amounts| amounts.map(|amount| -(amount as i64)));
    with_rank_of_input(b, n, b.pad(y, &[[0, 0], vertical, horizontal, [0, 0]], 0)?)
}

fn space_to_batch(b: &Builder, n: &Node) -> Result<Value> {
    let (x, [rows, columns], [vertical, horizontal]) = batches(b, n)?;
    let x = pad_with_zero(b, n, x, &[[0, 0], vertical, horizontal, [0, 0]])?;
    let [batch, height, width, depth] = std::array::from_fn(|axis| b.shape(x)[axis]);
    let height = height / rows;
    let width = width / columns;
    let shape = [product(&[rows, columns, batch]), height, width, depth];
    let y = rearrange(b, x, &[batch, height, rows, width, columns, depth], &[2, 4, 0, 1, 3, 5], &shape)?;
    with_rank_of_input(b, n, y)
}
