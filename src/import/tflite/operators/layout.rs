//! Operators that add, remove, reorder or repeat axes, and those that turn shapes into tensors and back.

use super::arguments::{axes, axis_input, sizes};
use super::prelude::*;
use crate::import::common;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("BROADCAST_ARGS", 1, broadcast_args),
    Operator::new("BROADCAST_TO", 5, |b, n| b.broadcast(n.input(0)?, &sizes(b, n, 1)?)),
    Operator::new("DENSIFY", 1, |_, n| n.input(0)),
    Operator::new("EXPAND_DIMS", 1, expand_dims).complex(),
    Operator::new("FILL", 5, |b, n| b.broadcast(b.reshape(n.input(1)?, &[])?, &sizes(b, n, 0)?)),
    Operator::new("RANGE", 2, range),
    Operator::new("RANK", 1, |b, n| b.scalar(ElementType::I32, b.rank(n.input(0)?) as i64)),
    Operator::new("REVERSE_V2", 4, reverse),
    Operator::new("SHAPE", 1, shape).complex(),
    Operator::new("SQUEEZE", 2, squeeze).complex(),
    Operator::new("TILE", 3, tile),
    Operator::new("TRANSPOSE", 9, transpose).complex(),
    Operator::new("ZEROS_LIKE", 1, |b, n| b.full(b.ty(n.input(0)?), 0)),
];

fn broadcast_args(b: &Builder, n: &Node) -> Result<Value> {
    let shapes = [n.input(0)?, n.input(1)?];
    let lengths = [b.fixed(&b.extent(shapes[0], 0)?)?, b.fixed(&b.extent(shapes[1], 0)?)?];
    let padded = |i: usize| b.pad(shapes[i], &[[lengths[1 - i].saturating_sub(lengths[i]) as i64, 0]], 1);
    let x = padded(0)?;
    let y = padded(1)?;
    if let Some(sizes) = known_shapes(b, n, [x, y])? {
        return b.cast(b.size_vector(&b.common_shape(&sizes)?)?, b.element(x));
    }
    let common = b.select(b.equal(x, 1)?, y, x)?;
    b.check(b.or(b.equal(y, 1)?, b.equal(y, common)?)?, crate::Status::InvalidValue, common)
}

/// The shapes that two vectors hold, if some size is open and the data decides none. They then broadcast as tensors do.
fn known_shapes(b: &Builder, n: &Node, vectors: [Value; 2]) -> Result<Option<Vec<Shape>>> {
    let known = |&vector: &Value| Ok(n.importer.sizes.borrow_mut().known(b, vector)?.map(Shape::from));
    let shapes = vectors.iter().map(known).collect::<Result<Option<Vec<_>>>>()?;
    Ok(shapes.filter(|shapes| shapes.iter().any(Shape::is_open)))
}

fn range(b: &Builder, n: &Node) -> Result<Value> {
    let scalar = |index: usize| b.reshape(n.input(index)?, &[]);
    let [start, limit, step] = [scalar(0)?, scalar(1)?, scalar(2)?];
    let step = match n.importer.fold(step)? {
        Some(known) if known.reader()(0).to_f64() == 0.0 => bail!("its step must not be 0"),
        Some(known) => b.constant(known)?,
        None => b.check(b.unary(ScalarOp::Not, b.equal(step, 0)?)?, crate::Status::InvalidValue, step)?,
    };
    let sign = common::sign(b, step)?;
    let distance = b.mul(b.sub(limit, start)?, sign)?;
    let stride = b.mul(step, sign)?;
    let wide = |x: Value| b.cast(x, ElementType::I64);
    let count = match b.element(start).is_float() {
        true => wide(b.unary(ScalarOp::Ceil, b.div(distance, stride)?)?)?,
        false => b.div(b.add(wide(distance)?, b.sub(wide(stride)?, 1)?)?, wide(stride)?)?,
    };
    let cause = [start, limit].into_iter().position(|x| !b.is_known(x)).unwrap_or(2);
    let count = n.lengths(count, cause)?.remove(0);
    b.require(0, &count, || "its step leads away from its limit".to_owned())?;
    b.add(start, b.mul(b.cast(b.iota([count.positive()], 0)?, b.element(start))?, step)?)
}

fn expand_dims(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.unsqueeze(x, axis_input(n, 1, b.rank(x) + 1)?)
}

fn reverse(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let listed = axes(&n.ints(1)?, b.rank(x))?;
    (0..b.rank(x)).filter(|axis| listed.contains(axis)).try_fold(x, |x, axis| b.reverse(x, axis))
}

fn shape(b: &Builder, n: &Node) -> Result<Value> {
    b.cast(b.size_vector(&b.shape(n.input(0)?))?, n.output_element()?)
}

fn squeeze(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x);
    let listed = axes(&n.ints_option(0)?, b.rank(x))?;
    // Whether an open axis goes would decide the rank.
    for extent in shape.iter().filter(|extent| listed.is_empty() && extent.least() <= 1) {
        b.fixed(extent)?;
    }
    let goes = |axis: &usize| if listed.is_empty() { shape[*axis] == 1 } else { listed.contains(axis) };
    (0..shape.len()).rev().filter(goes).try_fold(x, |x, axis| b.squeeze(x, axis))
}

fn tile(b: &Builder, n: &Node) -> Result<Value> {
    common::tile(b, n.input(0)?, &sizes(b, n, 1)?)
}

fn transpose(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    b.transpose(x, &axes(&n.ints(1)?, b.rank(x))?)
}
