//! Weights of a few bits, with a scale for each block of them.

use super::super::checked::below;
use super::super::packing::resized;
use super::super::prelude::*;

use super::super::quantization::per_block;
use super::super::shape::merged_from;
use super::operands::{plus_bias, require_defaults};
use crate::graph::{Activations, Coding, is_code};
use crate::tensor::ElementType::{F32, I64, U8};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("GatherBlockQuantized", 1, gather),
    Operator::new("MatMulBnb4", 1, matmul_bnb4),
    Operator::new("MatMulNBits", 1, matmul_n_bits).limits("2, 4 or 8 bits, and no `weight_prepacked`"),
];

/// Keeps the products of the numbers that a node states far from overflow.
const MAX_NUMBER: usize = i32::MAX as usize;

/// An attribute that counts something.
fn count(n: &Node, name: &str) -> Result<usize> {
    let count = n.attribute(name)?;
    ensure!((1..=MAX_NUMBER).contains(&count), "{name} is {count}, but must be from 1 to {MAX_NUMBER}");
    Ok(count)
}

fn bits(n: &Node) -> Result<usize> {
    let bits = n.attribute_or("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), UnsupportedForm, "bits is {bits}, but must be 2, 4 or 8");
    Ok(bits)
}

/// The input `index` under `shape`. Writers differ in which axes they flatten.
fn shaped(b: &Builder, n: &Node, index: usize, shape: &[usize]) -> Result<Value> {
    let x = n.input(index)?;
    let count = shape.iter().copied().fold(1, usize::saturating_mul);
    ensure!(b.ty(x).count() == count, "its input {index} is {}, but its attributes call for {shape:?}", b.ty(x));
    b.reshape(x, shape)
}

/// The input `index`, which is rows of packed codes, under `shape`.
fn packed(b: &Builder, n: &Node, index: usize, shape: &[usize]) -> Result<Value> {
    let bytes = shaped(b, n, index, shape)?;
    ensure!(b.element(bytes) == U8, "packed codes must be rows of u8, not {}", b.ty(bytes));
    Ok(bytes)
}

/// The zero point that packed codes have unless they are given one.
fn middle(b: &Builder, bits: usize) -> Result<Value> {
    b.scalar(U8, 1 << (bits - 1))
}

fn matmul_n_bits(b: &Builder, n: &Node) -> Result<Value> {
    require_defaults(n, &[("weight_prepacked", 0)])?;

    let weights = b.transpose(n_bit_weights(b, n)?, &[1, 0])?;
    widened(b, n.input(0)?, |x| plus_bias(b, n, b.matmul(x, weights)?, 5))
}

/// The weights as `[columns, depth]`.
fn n_bit_weights(b: &Builder, n: &Node) -> Result<Value> {
    let bits = bits(n)?;
    let depth = count(n, "K")?;
    let columns = count(n, "N")?;
    let block = count(n, "block_size")?;
    ensure!((block * bits).is_multiple_of(8), "a block of {block} codes of {bits} bits is no whole number of bytes");
    let blocks = depth.div_ceil(block);
    let coding = Coding {
        packed: Some(bits).filter(|&bits| bits < 8),
        activations: activations(n)?,
        ..Coding::along(2, 1, block)
    };
    let codes = packed(b, n, 1, &[columns, blocks * (block * bits / 8)])?;
    let scales = shaped(b, n, 2, &[columns, blocks])?;
    let zeros = match n.optional_input(3)?.map(|zeros| b.element(zeros)) {
        None => middle(b, bits)?,
        Some(U8) => shaped(b, n, 3, &[columns, (blocks * bits).div_ceil(8)])?,
        Some(_) => shaped(b, n, 3, &[columns, blocks])?,
    };
    let weights = match n.optional_input(4)? {
        None => b.dequantize_blocks(coding, codes, scales, zeros)?,
        Some(listed) => {
            reordered(b, &coding, [codes, scales, zeros], block_owners(b, listed, depth, [blocks, block])?)?
        }
    };
    b.slice(weights, 1, 0..depth)
}

/// An accuracy level allows less precision, and never asks for more. Only that of bytes gains anything.
fn activations(n: &Node) -> Result<Activations> {
    Ok(if n.attribute_or("accuracy_level", 0i64)? == 4 { Activations::Roundable } else { Activations::Exact })
}

/// The real numbers of codes each of which takes the parameters of the block that `owners` names.
fn reordered(b: &Builder, coding: &Coding, [codes, scales, zeros]: [Value; 3], owners: Value) -> Result<Value> {
    let real = |x: Value| b.cast(if b.element(x) == U8 { b.unpack(x, coding.packed)? } else { x }, F32);
    let zeros = if b.rank(zeros) == 0 { b.cast(zeros, F32)? } else { b.take(real(zeros)?, 1, owners)? };
    b.dequantize(real(codes)?, b.take(b.cast(scales, F32)?, 1, owners)?, zeros)
}

/// For each code of a column, the block whose parameters it takes. GPTQ lists those if it has reordered the depth.
fn block_owners(b: &Builder, listed: Value, depth: usize, [blocks, block]: [usize; 2]) -> Result<Value> {
    let count = b.ty(listed).count();
    b.require(depth, &count, || format!("g_idx is {}, but K is {depth}", b.ty(listed)))?;
    resized(b, below(b, b.reshape(listed, [count])?, blocks)?, blocks * block)
}

/// The magnitudes of the float of 4 bits that bitsandbytes defines. A code's high bit is its sign.
const FP4: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// The values of its "normal float", which are quantiles of the normal distribution.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

fn matmul_bnb4(b: &Builder, n: &Node) -> Result<Value> {
    n.ignore_attributes(&["training_mode"]);
    let weights = b.move_axis(bnb4_weights(b, n)?, n.attribute_or("transB", true)?.into(), 0)?;
    widened(b, n.input(0)?, |x| b.matmul(x, weights))
}

/// The weights as `[N, K]`. Blocks run on from one row to the next, and a byte's first code is in its high bits.
fn bnb4_weights(b: &Builder, n: &Node) -> Result<Value> {
    let shape = [count(n, "N")?, count(n, "K")?];
    let total = shape[0] * shape[1];
    let block = count(n, "block_size")?.min(total);
    let blocks = total.div_ceil(block);
    let pairs = b.reverse(b.unpack(packed(b, n, 1, &[total.div_ceil(2), 1])?, Some(4))?, 1)?;
    let codes = b.reshape(resized(b, merged_from(b, pairs, 0)?, blocks * block)?, &[blocks, block])?;
    let scales = b.widen(shaped(b, n, 2, &[blocks, 1])?)?;
    let levels = b.cast(b.constant(Tensor::vector(&bnb4_levels(n)?))?, b.element(scales))?;
    let weights = b.mul(b.take(levels, 0, b.cast(codes, I64)?)?, scales)?;
    b.reshape(resized(b, merged_from(b, weights, 0)?, total)?, &shape)
}

/// What each code stands for, from -1 to 1.
fn bnb4_levels(n: &Node) -> Result<Vec<f32>> {
    match n.attribute("quant_type")? {
        0i64 => Ok([12.0, -12.0].iter().flat_map(|greatest| FP4.map(|level| level / greatest)).collect()),
        1 => Ok(NF4.to_vec()),
        other => bail!("quant_type is {other}, but must be 0 or 1"),
    }
}

fn gather(b: &Builder, n: &Node) -> Result<Value> {
    let data = n.input(0)?;
    let indices = n.input(1)?;
    let scales = n.input(2)?;
    let rank = b.rank(data);
    let gather_axis = axis(n.attribute_or("gather_axis", 0)?, rank)?;
    let block_axis = axis(n.attribute_or("quantize_axis", 1)?, rank)?;
    ensure!(b.rank(scales) == rank, "the scales {} must have the rank of the data {}", b.ty(scales), b.ty(data));
    ensure!(b.element(indices).is_integer(), "indices must be integers, not {}", b.ty(indices));
    let is_packed = b.element(data) == U8;
    ensure!(
        !is_packed || (gather_axis == 0 && rank > 1),
        "packed codes can only be looked up by their first axis of several"
    );

    let extent = b.extent(data, gather_axis)?;
    let listed = b.reshape(b.cast(indices, I64)?, [b.ty(indices).count()])?;
    let listed = b.select(b.less(listed, 0)?, b.add(listed, &extent)?, listed)?;
    let picked = entries(b, n, block_axis, |table| b.take(table, gather_axis, listed))?;
    // An index out of range gives zeros.
    let is_inside = b.and(b.less_equal(0, listed)?, b.less(listed, extent)?)?;
    let shape = b.shape(picked);
    let y = b.select(b.broadcast_along(is_inside, gather_axis, &shape)?, picked, 0)?;
    let y = b.reshape(y, [&shape[..gather_axis], &b.shape(indices), &shape[gather_axis + 1..]].concat())?;
    b.narrow(y, b.element(scales))
}

/// What `pick` chooses from the table of a gather, whose blocks lie along `axis`.
fn entries(b: &Builder, n: &Node, axis: usize, pick: impl Fn(Value) -> Result<Value>) -> Result<Value> {
    let data = n.input(0)?;
    let bits = bits(n)?;
    let is_packed = b.element(data) == U8;
    let stored = b.shape(data);
    let mut coding = Coding { packed: (is_packed && bits < 8).then_some(bits), ..Coding::along(stored.len(), axis, 1) };
    let whole = coding.shape(&stored)[axis].room().max(1);
    // A size of 0 stands for the whole axis.
    coding.block[axis] =
        Some(n.attribute_or("block_size", 128)?).filter(|size| (1..whole).contains(size)).unwrap_or(whole);
    let grid = coding.grid(&stored);
    let zeros = match n.optional_input(3)? {
        Some(zeros) => {
            let why = || format!("the zero points {} do not fit {grid:?} blocks", b.ty(zeros));
            b.conform(zeros, coding.zeros_shape(&grid, b.element(zeros)), why)?
        }
        None if is_packed => middle(b, bits)?,
        None => b.scalar(b.element(data), 0)?,
    };
    let scales = b.broadcast(n.input(2)?, &grid)?;
    if is_code(b.element(data)) {
        return pick(b.dequantize_blocks(coding, data, scales, zeros)?);
    }
    let spread = |x: Value| pick(per_block(b, b.broadcast(x, &grid)?, data, axis, coding.block[axis])?);
    b.dequantize(pick(data)?, b.widen(spread(scales)?)?, spread(zeros)?)
}
