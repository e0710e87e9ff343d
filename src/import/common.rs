//! Operators that mean the same in every format.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::sync::Arc;

use castnet_runtime_stub::abi::Status;

use super::ImportOptions;
use crate::graph::{Budget, Builder, Resource, Result, ScalarOp, Value, bail, ensure};
use crate::size::Size;
use crate::tensor::{ElementType, Scalar, Tensor};

/// The most entries of a constant that lists axes, sizes or the like.
const MAX_LISTED: usize = 1 << 16;

/// The budget for the import of `file`, which has so many nodes.
pub(super) fn budget(file: &[u8], nodes: usize, options: &ImportOptions) -> Arc<Budget> {
    let functions = options.dims.values().map(Vec::len).fold(1, usize::saturating_mul);
    let budget = Budget::for_import(nodes, functions);
    budget.open(file);
    for tensor in options.params.values().chain(options.constants.values()) {
        budget.open(tensor.bytes());
        budget.earn(tensor.ty());
    }
    Arc::new(budget)
}

/// Spends on a table of so many entries, before it is computed.
pub(super) fn reserve_table(b: &Builder, entries: usize, bytes_each: usize) -> Result<()> {
    b.budget.require(Resource::Constants, entries.saturating_mul(bytes_each))?;
    b.budget.spend(Resource::Computing, entries)
}

/// The numbers that the constant input `name` lists.
pub(super) fn listed(b: &Builder, name: &str, tensor: &Tensor) -> Result<Vec<i64>> {
    ensure!(tensor.element().is_integer(), "its input {name:?} must hold integers, not {}", tensor.ty());
    ensure!(
        tensor.len() <= MAX_LISTED,
        Limit,
        "its input {name:?} passes the limit of {MAX_LISTED} numbers: {}",
        tensor.ty()
    );
    b.budget.spend_on_node(tensor.len())?;
    Ok(tensor.scalars().map(Scalar::to_i64).collect())
}

/// `integers` as `i64`. A run stops if one is negative, or not less than `limit`.
pub(super) fn below(b: &Builder, integers: Value, limit: impl Into<Size>) -> Result<Value> {
    ensure!(b.element(integers).is_integer(), "it needs integers, not {}", b.ty(integers));
    let x = b.cast(integers, ElementType::I64)?;
    b.check(b.and(b.less_equal(0, x)?, b.less(x, limit.into())?)?, Status::IndexOutOfRange, x)
}

/// GELU, exactly or by its usual approximation with `tanh`.
pub(super) fn gelu(b: &Builder, x: Value, is_approximate: bool) -> Result<Value> {
    let step = if is_approximate {
        let cubic = b.add(x, b.mul(b.mul(b.mul(x, x)?, x)?, 0.044715)?)?;
        b.unary(ScalarOp::Tanh, b.mul(cubic, FRAC_2_PI.sqrt())?)?
    } else {
        b.unary(ScalarOp::Erf, b.mul(x, FRAC_1_SQRT_2)?)?
    };
    b.mul(b.mul(0.5, x)?, b.add(1, step)?)
}

/// `x`, repeated along each axis.
pub(super) fn tile(b: &Builder, x: Value, repeats: &[Size]) -> Result<Value> {
    ensure!(repeats.len() == b.rank(x), "the repeats {repeats:?} do not give one count for each axis of {}", b.ty(x));
    repeats.iter().enumerate().filter(|&(_, count)| *count != 1).try_fold(x, |x, (axis, count)| {
        let mut shape = b.shape(x);
        let copies =
            b.broadcast(b.unsqueeze(x, axis)?, [&shape[..axis], &repeats[axis..=axis], &shape[axis..]].concat())?;
        shape[axis] = &shape[axis] * count;
        b.reshape(copies, shape)
    })
}

/// The shape of a tensor that must have rank `N`.
pub(super) fn extents<const N: usize>(b: &Builder, x: Value) -> Result<[Size; N]> {
    let Ok(extents) = b.shape(x).to_vec().try_into() else { bail!("it needs a tensor of rank {N}, not {}", b.ty(x)) };
    Ok(extents)
}

/// 1 or -1. Zeros and NaN stay as they are.
pub(super) fn sign(b: &Builder, x: Value) -> Result<Value> {
    b.select(b.less(0, x)?, 1, b.select(b.less(x, 0)?, -1, x)?)
}
