//! The axes that a kernel runs over: how they are simplified, and how they are cut into work items.

use std::cmp::Reverse;

use super::builder::Builder;
use super::formula::Point;
use crate::size::{Index, Size, Var};

/// About how many elements a work item covers: enough to hide its overhead, and few enough to share out evenly.
pub(super) const GRAIN: usize = 4096;
/// The threads that a kernel has items for, where that costs one thread next to nothing.
pub(super) const THREADS: usize = 32;

/// An axis of a kernel. The extent of its variable is its room.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub var: Var,
    pub length: Size,
}

impl Axis {
    pub fn new(id: usize, length: impl Into<Size>) -> Self {
        let length = length.into();
        Self { var: Var { id: id as u32, extent: length.room() }, length }
    }

    /// Its greatest length.
    pub fn room(&self) -> usize {
        self.var.extent
    }

    /// The coordinate along it.
    pub fn index(&self) -> Index {
        self.var.into()
    }
}

impl From<&Axis> for Var {
    fn from(axis: &Axis) -> Self {
        axis.var
    }
}

/// The lengths of `axes`, and then `further` ones.
pub(super) fn lengths<const N: usize>(axes: &[Axis], further: [Size; N]) -> Vec<Size> {
    axes.iter().map(|axis| axis.length.clone()).chain(further).collect()
}

/// Rewrites axes, and all the indices over them, so that loops are long and indices are affine.
pub(super) struct Simplifier<'a> {
    indices: Vec<&'a mut Index>,
    next_id: usize,
}

impl<'a> Simplifier<'a> {
    /// The first index decides the order of the loops. `axis_count` axes, numbered from 0, are in use.
    pub fn new(indices: impl IntoIterator<Item = &'a mut Index>, axis_count: usize) -> Self {
        Self { indices: indices.into_iter().collect(), next_id: axis_count }
    }

    /// Axes that cover the same points as `axes`, in the same order. There is at least one.
    pub fn in_order(&mut self, axes: &[Axis]) -> Vec<Axis> {
        let axes = self.split(axes);
        self.merge(axes)
    }

    /// Axes that cover the same points as `axes`, ordered to walk through the `lead`th index in small steps.
    pub fn reordered(&mut self, axes: &[Axis], lead: usize) -> Vec<Axis> {
        let mut axes = self.split(axes);
        if let Some(lead) = self.indices.get(lead) {
            let distance = |step: Index| step.range().1.max(-step.range().0);
            axes.sort_by_key(|axis| {
                Reverse(lead.step(axis.var).map(distance).filter(|&step| step != 0).unwrap_or(i64::MAX))
            });
        }
        self.merge(axes)
    }

    /// Cuts each axis that is divided in some index into blocks and positions.
    fn split(&mut self, axes: &[Axis]) -> Vec<Axis> {
        let mut result = Vec::new();
        for axis in axes.iter().filter(|axis| axis.length != 1) {
            let divides = |size: usize| axis.length.exactly_over(size).is_some();
            let Some(size) = self.indices.iter().find_map(|index| index.block_size(axis.var, &divides)) else {
                result.push(axis.clone());
                continue;
            };
            let [block, within] = [axis.length.quotient(size), size.into()].map(|length| self.fresh(length));
            self.replace(axis.var, &(&block.index() * size as i64 + within.index()));
            result.extend(self.split(&[block, within]));
        }
        result
    }

    /// Joins neighbouring axes along which every index continues evenly.
    fn merge(&mut self, axes: Vec<Axis>) -> Vec<Axis> {
        let mut result: Vec<Axis> = Vec::new();
        for inner in axes {
            // An index shows no step along an axis that has room for only one entry.
            let continues = |outer: &mut Axis| {
                let steps = |index: &&mut Index| index.step(outer.var).zip(index.step(inner.var));
                inner.room() > 1
                    && self.indices.iter().map(steps).all(|pair| pair.is_some_and(|(a, b)| a == &b * &inner.length))
            };
            let axis = result.pop_if(continues).map_or(inner.clone(), |outer| {
                let merged = self.fresh(outer.length * &inner.length);
                self.replace(outer.var, &Index::default());
                self.replace(inner.var, &merged.index());
                merged
            });
            result.push(axis);
        }
        if result.is_empty() { vec![self.fresh(1.into())] } else { result }
    }

    fn fresh(&mut self, length: Size) -> Axis {
        self.next_id += 1;
        Axis::new(self.next_id - 1, length)
    }

    fn replace(&mut self, axis: Var, value: &Index) {
        for index in &mut self.indices {
            **index = index.substitute(&|var| if var == axis { value.clone() } else { var.into() });
        }
    }
}

impl Builder<'_> {
    /// Shares the points of `axes` among work items of about `grain` points. `body(point, length)` is run for
    /// stretches along the last axis, which start at multiples of `unit`.
    pub(super) fn share(&self, axes: &[Axis], grain: usize, unit: usize, body: impl Fn(&Point, &Index)) {
        // An item is a piece of the axis `cut`, with all of each axis after it.
        let mut cut = axes.len() - 1;
        let mut inner_points = 1;
        while cut > 0 && inner_points * axes[cut].room() <= grain {
            inner_points *= axes[cut].room();
            cut -= 1;
        }
        let outer = &axes[..cut];
        let axis = &axes[cut];
        let inner = &axes[cut + 1..];
        let size = (grain / inner_points).max(1).next_multiple_of(if inner.is_empty() { unit } else { 1 });
        let item = self.work_grid(&lengths(outer, [axis.length.div_ceil(size)]));
        self.in_stretch(&item[cut], &axis.length, size, |start, length| {
            let point = Point::new(outer, &item).moved(axis, start);
            let Some((last, middle)) = inner.split_last() else { return body(&point, &length) };
            self.for_each(length, |step| {
                let point = point.moved(axis, step).moved(last, Index::default());
                self.for_each_point(middle, &point, &|point| body(point, &last.length.index()));
            });
        });
    }

    /// Runs `body` at each point of `axes`, in row-major order.
    pub(super) fn for_each_point(&self, axes: &[Axis], point: &Point, body: &dyn Fn(&Point)) {
        match axes.split_first() {
            None => body(point),
            Some((axis, inner)) => {
                self.for_each(&axis.length, |i| self.for_each_point(inner, &point.moved(axis, i), body))
            }
        }
    }
}
