//! Shapes that hold a count.
//!
//! The shape of a bounded tensor is an ordinary run-time vector. Following one of its elements back through the
//! arithmetic that a model does on it gives a range. One number is a size that is known after all, and a finite range
//! is the room that a result needs.

use std::cell::Cell;

use super::site::{Site, refuse_two_axes};
use crate::Status;
use crate::graph::{Op, ReduceOp, Result, ScalarOp, Value, bail, ensure};
use crate::import::onnx::scope::{Binding, Bounded};
use crate::tensor::{ElementType, Scalar, Tensor};

/// The most elements in a tensor that is taken for a list of sizes.
const MAX_SIZES: usize = 64;
/// The most steps in following one element.
const MAX_STEPS: usize = 256;

/// The least and the greatest value of an integer.
type Range = [i64; 2];

/// An element of a list of sizes.
#[derive(Clone, Copy)]
pub(super) enum Size {
    Known(i64),
    /// An `i64` scalar from `least` to `most`.
    Open {
        value: Value,
        least: i64,
        most: i64,
    },
}

impl Size {
    pub fn most(self) -> i64 {
        let (Self::Known(most) | Self::Open { most, .. }) = self;
        most
    }

    pub fn value(self, site: &Site) -> Result<Value> {
        match self {
            Self::Known(number) => site.b.scalar(ElementType::I64, number),
            Self::Open { value, .. } => Ok(value),
        }
    }
}

/// The sizes that the input `index` lists.
pub(super) fn listed(site: &Site, index: usize) -> Result<Vec<Size>> {
    let b = site.b;
    let list = site.n.input(index)?;
    let Some(ranges) = ranges(site, list) else {
        return Ok(site.n.ints(index)?.into_iter().map(Size::Known).collect());
    };
    let list = b.reshape(b.cast(list, ElementType::I64)?, &[ranges.len()])?;
    let size = |(position, [least, most]): (usize, Range)| match least == most {
        true => Ok(Size::Known(most)),
        false => Ok(Size::Open { value: b.reshape(b.slice(list, 0, position..position + 1)?, &[])?, least, most }),
    };
    ranges.into_iter().enumerate().map(size).collect()
}

/// The input `index` with each size at its greatest.
pub(super) fn worst_case(site: &Site, index: usize, sizes: &[Size]) -> Result<(usize, Value)> {
    let b = site.b;
    let ty = site.b.ty(site.n.input(index)?);
    let numbers: Vec<i64> = sizes.iter().map(|size| size.most()).collect();
    Ok((index, b.cast(b.constant(Tensor::new(ty.shape, &numbers)?)?, ty.element)?))
}

/// The position and the value of the open size, if there is one. A run in which it is negative stops.
pub(super) fn open_axis(site: &Site, sizes: &[Size]) -> Result<Option<(usize, Value)>> {
    let mut open = sizes.iter().enumerate().filter(|(_, size)| matches!(size, Size::Open { .. }));
    let Some((axis, size)) = open.next() else { return Ok(None) };
    if open.next().is_some() {
        return refuse_two_axes();
    }
    let count = size.value(site)?;
    Ok(Some((axis, site.b.check(site.b.less_equal(0, count)?, Status::InvalidValue, count)?)))
}

/// Whether `list` is only known at run time, but within limits.
pub(super) fn is_open(site: &Site, list: Value) -> bool {
    ranges(site, list).is_some_and(|ranges| ranges.iter().any(|[least, most]| least != most))
}

/// `result` as a constant if it is a part of a shape that holds no count, so that any operator can use it.
pub(super) fn settled(site: &Site, result: Binding) -> Result<Binding> {
    let Binding::Tensor(list) = result else { return Ok(result) };
    let known = |[least, most]: Range| (least == most).then_some(most);
    let numbers = ranges(site, list).and_then(|ranges| ranges.into_iter().map(known).collect::<Option<Vec<_>>>());
    let Some(numbers) = numbers else { return Ok(result) };
    let b = site.b;
    let ty = site.b.ty(list);
    Ok(b.cast(b.constant(Tensor::new(ty.shape, &numbers)?)?, ty.element)?.into())
}

/// The range of each element of a short run-time list of integers, if all have one.
fn ranges(site: &Site, list: Value) -> Option<Vec<Range>> {
    let ty = site.b.ty(list);
    if site.b.is_constant(list) || !(1..=MAX_SIZES).contains(&ty.len()) {
        return None;
    }
    (0..ty.len()).map(|position| Tracer { site, steps: Cell::new(MAX_STEPS) }.range(list, position)).collect()
}

struct Tracer<'a> {
    site: &'a Site<'a>,
    /// How many more it may take.
    steps: Cell<usize>,
}

impl Tracer<'_> {
    /// The range of the element at this row-major `position` of `value`.
    fn range(&self, value: Value, position: usize) -> Option<Range> {
        let b = self.site.b;
        self.steps.set(self.steps.get().checked_sub(1)?);
        let ty = b.ty(value);
        if !matches!(ty.element, ElementType::I32 | ElementType::I64) || ty.len() > MAX_SIZES {
            return None;
        }
        if let Some(known) = self.site.n.fold(value).ok()? {
            return Some([known.reader()(position).to_i64(); 2]);
        }
        let node = b.node(value);
        let operand = |index: usize| self.range(node.inputs[index], position);
        let range = match (&node.op, &node.inputs[..]) {
            (Op::Reshape(_) | Op::Map(ScalarOp::Cast(_)), _) => operand(0),
            (Op::View(view), &[source]) => {
                let index = coordinates(position, &ty.shape);
                let at = view.coordinates.iter().map(|coordinate| {
                    let moved: i64 = coordinate.steps.iter().zip(&index).map(|(step, &i)| step * i as i64).sum();
                    (coordinate.offset + moved) as usize
                });
                self.range(source, offset(at, &b.shape(source)))
            }
            (&Op::Concat { axis }, parts) => self.part(parts, axis, coordinates(position, &ty.shape)),
            (Op::Map(ScalarOp::Min), &[limited, _]) if let Some(range) = self.clamped(limited, operand(1)) => {
                Some(range)
            }
            (Op::Map(ScalarOp::Select), &[condition, then, otherwise]) => {
                self.choice(condition, [then, otherwise], position)
            }
            (&Op::Map(op), [_, _]) => combine(op, operand(0)?, operand(1)?),
            (Op::Reduce { op, .. }, &[source]) if ty.len() == 1 => (1..b.ty(source).len())
                .try_fold(self.first(source)?, |total, position| {
                    combine(op.scalar_op(), total, self.range(source, position)?)
                }),
            _ => None,
        };
        let fits = |number: i64| Scalar::from(number).cast(ty.element).to_i64() == number;
        range.filter(|range| range.iter().copied().all(fits))
    }

    fn first(&self, value: Value) -> Option<Range> {
        if self.site.b.ty(value).is_empty() { None } else { self.range(value, 0) }
    }

    /// The range of the element at `index` of a concatenation.
    fn part(&self, parts: &[Value], axis: usize, mut index: Vec<usize>) -> Option<Range> {
        for &part in parts {
            let shape = self.site.b.shape(part);
            match index[axis].checked_sub(shape[axis]) {
                Some(rest) => index[axis] = rest,
                None => return self.range(part, offset(index, &shape)),
            }
        }
        None
    }

    /// The range of `min(limited, limit)` if `limited` is `max(anything, 0)`, which is how a shape states a count.
    fn clamped(&self, limited: Value, limit: Option<Range>) -> Option<Range> {
        let b = self.site.b;
        let [_, floor] = b.as_map(limited, ScalarOp::Max)?;
        let [least, most] = limit?;
        let floor = b.uniform(floor)?.to_i64();
        (floor == 0 && least >= 0).then_some([0, most])
    }

    /// The range of a selection. Exporters ask whether a size is -1 before they expand to it.
    fn choice(&self, condition: Value, [then, otherwise]: [Value; 2], position: usize) -> Option<Range> {
        let [x, y] = self.site.b.as_map(condition, ScalarOp::Equal)?;
        let otherwise = self.range(otherwise, position)?;
        let x = self.range(x, position)?;
        let y = self.range(y, position)?;
        let then = self.range(then, position)?;
        Some(match (x[1] < y[0] || y[1] < x[0], x == y && x[0] == x[1]) {
            (true, _) => otherwise,
            (_, true) => then,
            _ => [then[0].min(otherwise[0]), then[1].max(otherwise[1])],
        })
    }
}

fn combine(op: ScalarOp, x: Range, y: Range) -> Option<Range> {
    let apply: fn(i64, i64) -> Option<i64> = match op {
        ScalarOp::Add => i64::checked_add,
        ScalarOp::Sub => i64::checked_sub,
        ScalarOp::Mul => i64::checked_mul,
        ScalarOp::Div if y[0] > 0 => i64::checked_div,
        ScalarOp::Min => |x, y| Some(x.min(y)),
        ScalarOp::Max => |x, y| Some(x.max(y)),
        _ => return None,
    };
    let corners = [apply(x[0], y[0])?, apply(x[0], y[1])?, apply(x[1], y[0])?, apply(x[1], y[1])?];
    Some([corners.into_iter().min()?, corners.into_iter().max()?])
}

fn coordinates(position: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}

fn offset(index: impl IntoIterator<Item = usize>, shape: &[usize]) -> usize {
    index.into_iter().zip(shape).fold(0, |offset, (i, extent)| offset * extent + i)
}

/// All the extents of `x`. The count is clamped only so that a [`Tracer`] can read its range.
fn extents(site: &Site, x: Bounded) -> Result<Value> {
    let b = site.b;
    let extent = |(axis, extent): (usize, usize)| match axis == x.axis {
        true => b.reshape(b.clamp(x.count, 0, x.room(b) as i64)?, &[1]),
        false => b.constant(Tensor::vector(&[extent as i64])),
    };
    b.concat(&b.shape(x.padded).into_iter().enumerate().map(extent).collect::<Result<Vec<_>>>()?, 0)
}

pub(super) fn shape(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let x = site.data()?;
    let rank = b.rank(x.padded);
    let length = b.ty(site.tensor(&[(0, x.padded)])?).len();
    let start: i64 = site.n.attribute_or("start", 0)?;
    let start = (if start < 0 { start + rank as i64 } else { start }).clamp(0, rank as i64) as usize;
    Ok(vec![b.slice(extents(site, x)?, 0, start..start + length)?.into()])
}

pub(super) fn size(site: &Site) -> Result<Vec<Binding>> {
    let x = site.data()?;
    site.tensor(&[(0, x.padded)])?;
    Ok(vec![site.b.reduce(ReduceOp::Product, extents(site, x)?, &[0])?.into()])
}

pub(super) fn constant_of_shape(site: &Site) -> Result<Vec<Binding>> {
    let sizes = listed(site, 0)?;
    let padded = site.tensor(&[worst_case(site, 0, &sizes)?])?;
    Ok(vec![match open_axis(site, &sizes)? {
        Some((axis, count)) => Binding::Bounded(Bounded { padded, axis, count }),
        None => padded.into(),
    }])
}

pub(super) fn range(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let limits = listed(site, 1)?;
    let [limit] = limits[..] else { bail!("its limit must be a scalar") };
    ensure!(site.n.scalar(2)?.to_i64() == 1, "its step must be 1, since its limit depends on the data");
    let padded = site.tensor(&[worst_case(site, 1, &limits)?])?;
    let start = site.n.scalar(0)?.to_i64();
    let count = b.sub(b.max(limit.value(site)?, start)?, start)?;
    Ok(vec![Binding::Bounded(Bounded { padded, axis: 0, count })])
}
