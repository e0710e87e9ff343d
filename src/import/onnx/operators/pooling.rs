//! Pools.

use super::prelude::*;
use super::window::{check_fit, space, spread, window};
use crate::graph::{View, WindowAxis};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("AveragePool", 1, average_pool),
    Operator::new("GlobalAveragePool", 1, |b, n| global(b, n, |x, axes| b.mean_keeping(x, axes))),
    Operator::new("GlobalLpPool", 2, global_lp_pool),
    Operator::new("GlobalMaxPool", 1, |b, n| global(b, n, |x, axes| b.reduce_keeping(ReduceOp::Max, x, axes))),
    Operator::new("LpPool", 2, lp_pool),
    Operator::multiple("MaxPool", 1, max_pool),
    Operator::new("MaxUnpool", 9, max_unpool),
];

/// A pool's window.
struct Pool {
    /// With the padding that the model states.
    stated: Vec<WindowAxis>,
    /// With the padding at the end that gives the number of windows that `ceil_mode` asks for.
    window: Vec<WindowAxis>,
}

impl Pool {
    fn new(b: &Builder, n: &Node, x: Value) -> Result<Self> {
        let space = space(b, x)?;
        let stated = window(n, &space, &n.attribute::<Vec<usize>>("kernel_shape")?)?;
        let window = match n.attribute_or("ceil_mode", false)? {
            true => stated.iter().zip(&space).map(|(&axis, &extent)| rounded_up(axis, extent)).collect(),
            false => stated.clone(),
        };
        check_fit(&window, &space)?;
        Ok(Self { stated, window })
    }
}

/// Lets the last window hang over the end, unless it would start after the input.
fn rounded_up(axis: WindowAxis, extent: usize) -> WindowAxis {
    let [before, after] = axis.padding;
    let Some(room) = (before + extent + after + axis.stride - 1).checked_sub(axis.span()) else { return axis };
    let mut last_start = room / axis.stride * axis.stride;
    if last_start >= before + extent {
        last_start = last_start.saturating_sub(axis.stride);
    }
    let padded = WindowAxis { padding: [before, (last_start + axis.span()).saturating_sub(before + extent)], ..axis };
    if extent == 0 || padded.output_extent(extent) == axis.output_extent(extent) { axis } else { padded }
}

fn average_pool(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, n.input(0)?, |x| {
        let Pool { stated, window } = Pool::new(b, n, x)?;
        // The divisor is the same pool over ones. Stated padding may count, but what `ceil_mode` adds never does.
        let mut space = space(b, x)?;
        let mut counted = window.clone();
        if n.attribute_or("count_include_pad", false)? {
            for ((extent, axis), stated) in space.iter_mut().zip(&mut counted).zip(stated) {
                let after = axis.padding[1].min(stated.padding[1]);
                *extent += axis.padding[0] + after;
                axis.padding = [0, axis.padding[1] - after];
            }
        }
        let sum = b.pool(ReduceOp::Sum, x, &window)?;
        if counted.iter().all(|axis| axis.padding == [0, 0]) {
            return b.div(sum, window.iter().map(|axis| axis.size as f64).product::<f64>());
        }
        let ones = b.full(&TensorType::new(b.element(x), [&[1, 1], &space[..]].concat()), 1)?;
        b.div(sum, b.pool(ReduceOp::Sum, ones, &counted)?)
    })
}

fn max_pool(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let Pool { window, .. } = Pool::new(b, n, x)?;
    let column_major = n.attribute_or("storage_order", false)?;
    let greatest = b.pool(ReduceOp::Max, x, &window)?;
    if !n.has_output(1) {
        return Ok(vec![greatest]);
    }

    // The index of a maximum is the least of the positions in its window that hold it.
    let mut shape = b.shape(x);
    let positions = b.iota(&[b.ty(x).len()], 0)?;
    let windows = View::windows(&shape, &window);
    let taps: Vec<usize> = (2..shape.len()).collect();
    let beside_taps = taps.iter().try_fold(greatest, |greatest, &axis| b.unsqueeze(greatest, axis))?;
    let is_less = b.less(b.view_or(x, windows.clone(), 0)?, beside_taps)?;
    let candidates = b.select(is_less, i64::MAX, b.view_or(b.reshape(positions, &shape)?, windows, i64::MAX)?)?;
    let indices = b.reduce(ReduceOp::Min, candidates, &taps)?;
    if !column_major {
        return Ok(vec![greatest, indices]);
    }
    shape[2..].reverse();
    let order: Vec<usize> = (0..2).chain(taps.into_iter().rev()).collect();
    let renumbered = b.reshape(b.transpose(b.reshape(positions, &shape)?, &order)?, &b.shape(positions))?;
    Ok(vec![greatest, b.gather(renumbered, &[indices])?])
}

fn max_unpool(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let indices = n.input(1)?;
    ensure!(b.shape(indices) == b.shape(x), "the indices {} do not fit the input {}", b.ty(indices), b.ty(x));
    let spreads = spread(n, &space(b, x)?, &n.attribute::<Vec<usize>>("kernel_shape")?)?;
    let shape = match n.optional_ints(2)? {
        Some(stated) => sizes(&stated)?,
        None => b.shape(x)[..2].iter().copied().chain(spreads.iter().map(|spread| spread.extent)).collect(),
    };
    ensure!(shape.len() == b.rank(x), "the output shape {shape:?} does not fit the input {}", b.ty(x));
    let zeros = b.full(&TensorType::new(b.element(x), &shape[..]), 0)?;
    let count = b.ty(zeros).len();
    b.reshape(b.scatter(None, b.reshape(zeros, &[count])?, x, &[b.checked_index(indices, count)?])?, &shape)
}

fn lp_pool(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let Pool { window, .. } = Pool::new(b, n, x)?;
    norm(b, n, x, |powers| b.pool(ReduceOp::Sum, powers, &window))
}

fn global_lp_pool(b: &Builder, n: &Node) -> Result<Value> {
    global(b, n, |x, axes| norm(b, n, x, |powers| b.reduce_keeping(ReduceOp::Sum, powers, axes)))
}

/// The norm of order `p` over whatever `sum` adds up.
fn norm(b: &Builder, n: &Node, x: Value, sum: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    widened(b, x, |x| match n.attribute_or("p", 2usize)? {
        0 => bail!("p must not be 0"),
        1 => sum(b.unary(ScalarOp::Abs, x)?),
        2 => b.unary(ScalarOp::Sqrt, sum(b.mul(x, x)?)?),
        p => b.pow(sum(b.pow(b.unary(ScalarOp::Abs, x)?, p as f64)?)?, (p as f64).recip()),
    })
}

fn global(b: &Builder, n: &Node, reduce: impl FnOnce(Value, &[usize]) -> Result<Value>) -> Result<Value> {
    let x = n.input(0)?;
    reduce(x, &(2..b.rank(x)).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    #[test]
    fn an_average_never_counts_what_ceil_mode_adds() {
        let model = TestModel::new(19).input("x", floats(&[1, 1, 4], &[6.0; 4])).node("AveragePool", &["x"], &["y"]);
        let model = model.with("kernel_shape", [3]).with("strides", [2]).with("pads", [1, 1]).with("ceil_mode", 1);
        assert_eq!(model.clone().value("y"), floats(&[1, 1, 3], &[6.0; 3]));
        assert_eq!(model.with("count_include_pad", 1).value("y"), floats(&[1, 1, 3], &[4.0, 6.0, 3.0]));
    }
}
