//! Pools.

use super::prelude::*;
use super::window::{check_fit, is_same, space, spread, window};
use crate::graph::WindowAxis;
use crate::import::slide::{Slide, every_window, padded, windows};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("AveragePool", 1, |b, n| average_pool(b, n, n.input(0)?)),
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
    stated: Vec<Slide>,
    /// With the padding at the end that gives the number of windows that `ceil_mode` asks for.
    slides: Vec<Slide>,
}

impl Pool {
    fn new(b: &Builder, n: &Node, x: Value) -> Result<Self> {
        let space = space(b, x)?;
        let stated = window(n, &space, &n.attribute::<Vec<usize>>("kernel_shape")?)?;
        let slides = match n.attribute_or("ceil_mode", false)? && !is_same(n)? {
            true => stated.iter().zip(&space).map(|(slide, extent)| rounded_up(slide.window, extent).into()).collect(),
            false => stated.clone(),
        };
        check_fit(b, &slides, &space)?;
        Ok(Self { stated, slides })
    }

    fn apply(&self, b: &Builder, op: ReduceOp, x: Value) -> Result<Value> {
        let wide = b.widen(x)?;
        b.narrow(
            b.pool(op, padded(b, wide, 2, &self.slides, op.identity(b.element(wide)))?, &windows(&self.slides))?,
            b.element(x),
        )
    }
}

/// Lets the last window hang over the end, unless it would start after the input.
fn rounded_up(axis: WindowAxis, extent: &Size) -> WindowAxis {
    let [before, after] = axis.padding;
    let after = (after + axis.stride - 1).min(axis.span().max(after) - 1);
    let widest = WindowAxis { padding: [before, after], ..axis };
    let count = widest.positions(extent);
    if *extent == 0 || count == axis.positions(extent) {
        return axis;
    }
    let needed = ((count - 1) * axis.stride + axis.span() - before - extent).positive();
    WindowAxis { padding: [before, needed.fixed().unwrap_or(after)], ..axis }
}

pub(super) fn average_pool(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    widened(b, x, |x| {
        let pool = Pool::new(b, n, x)?;
        // The divisor is the same pool over ones. Stated padding may count, but what `ceil_mode` adds never does.
        let mut space = space(b, x)?;
        let mut counted = pool.slides.clone();
        if n.attribute_or("count_include_pad", false)? {
            for ((extent, slide), stated) in space.iter_mut().zip(&mut counted).zip(&pool.stated) {
                let added = slide.window.padding[1].saturating_sub(stated.window.padding[1]);
                *extent = &*extent + slide.padding().iter().sum::<Size>() - added;
                *slide = WindowAxis { padding: [0, added], ..slide.window }.into();
            }
        }
        let sum = pool.apply(b, ReduceOp::Sum, x)?;
        if !counted.iter().any(Slide::is_padded) {
            return b.div(sum, counted.iter().map(|slide| slide.window.size as f64).product::<f64>());
        }
        let ones = b.full(ValueType::new(b.element(x), [vec![1.into(); 2], space].concat()), 1)?;
        b.div(sum, Pool { slides: counted, ..pool }.apply(b, ReduceOp::Sum, ones)?)
    })
}

/// The greatest element of each of the node's windows over `x`.
pub(super) fn greatest_in_windows(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    Pool::new(b, n, x)?.apply(b, ReduceOp::Max, x)
}

fn max_pool(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let pool = Pool::new(b, n, x)?;
    let column_major = n.attribute_or("storage_order", false)?;
    let greatest = pool.apply(b, ReduceOp::Max, x)?;
    if !n.has_output(1) {
        return Ok(vec![greatest]);
    }

    // The index of a maximum is the least of the positions in its window that hold it.
    let mut shape = b.shape(x);
    let positions = b.iota([b.ty(x).count()], 0)?;
    let windows = every_window(&shape, &pool.slides);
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
    let renumbered = b.reshape(b.transpose(b.reshape(positions, &shape)?, &order)?, b.shape(positions))?;
    Ok(vec![greatest, b.gather(renumbered, &[indices])?])
}

fn max_unpool(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let indices = n.input(1)?;
    let indices =
        b.conform(indices, b.shape(x), || format!("the indices {} do not fit the input {}", b.ty(indices), b.ty(x)))?;
    let spreads = spread(b, n, &space(b, x)?, &n.attribute::<Vec<usize>>("kernel_shape")?)?;
    let shape = match n.optional_sizes(2)? {
        Some(stated) => stated,
        None => b.shape(x).into_iter().take(2).chain(spreads.into_iter().map(|spread| spread.extent)).collect(),
    };
    ensure!(shape.len() == b.rank(x), "the output shape {shape:?} does not fit the input {}", b.ty(x));
    let zeros = b.full(ValueType::new(b.element(x), &shape), 0)?;
    let count = b.ty(zeros).count();
    b.reshape(b.scatter(None, b.reshape(zeros, [count.clone()])?, x, &[b.checked_index(indices, count)?])?, &shape)
}

fn lp_pool(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let pool = Pool::new(b, n, x)?;
    norm(b, n, x, |powers| pool.apply(b, ReduceOp::Sum, powers))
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
