//! The axes that a kernel runs over: how they are simplified, and how they are cut into work items.

use std::cmp::Reverse;

use super::builder::Builder;
use super::formula::Point;
use super::index::{Index, Var};

/// About how many elements a work item covers: enough to hide its overhead, and few enough to share out evenly.
pub(super) const GRAIN: usize = 4096;

/// Rewrites axes, and all the indices over them, so that loops are long and indices are affine.
pub(super) struct Simplifier<'a> {
    indices: Vec<&'a mut Index>,
    next_id: u32,
}

impl<'a> Simplifier<'a> {
    /// The first index decides the order of the loops. `axis_count` axes, numbered from 0, are in use.
    pub fn new(indices: impl IntoIterator<Item = &'a mut Index>, axis_count: usize) -> Self {
        Self { indices: indices.into_iter().collect(), next_id: axis_count as u32 }
    }

    /// Axes that cover the same points as `axes`, in the same order. There is at least one.
    pub fn in_order(&mut self, axes: &[Var]) -> Vec<Var> {
        let axes = self.split(axes);
        self.merge(axes)
    }

    /// Axes that cover the same points as `axes`, ordered to walk through the `lead`th index in small steps.
    pub fn reordered(&mut self, axes: &[Var], lead: usize) -> Vec<Var> {
        let mut axes = self.split(axes);
        if let Some(lead) = self.indices.get(lead) {
            axes.sort_by_key(|&axis| Reverse(lead.stride(axis).filter(|&step| step != 0).map_or(i64::MAX, i64::abs)));
        }
        self.merge(axes)
    }

    /// Cuts each axis that is divided in some index into blocks and positions.
    fn split(&mut self, axes: &[Var]) -> Vec<Var> {
        let mut result = Vec::new();
        for &axis in axes.iter().filter(|axis| axis.extent > 1) {
            let Some(size) = self.indices.iter().find_map(|index| index.block_size(axis)) else {
                result.push(axis);
                continue;
            };
            let [block, within] = [axis.extent / size, size].map(|extent| self.fresh(extent));
            self.replace(axis, &(&Index::from(block) * size as i64 + Index::from(within)));
            result.extend(self.split(&[block, within]));
        }
        result
    }

    /// Joins neighbouring axes along which every index continues evenly.
    fn merge(&mut self, axes: Vec<Var>) -> Vec<Var> {
        let mut result: Vec<Var> = Vec::new();
        for inner in axes {
            let continues = |outer: &mut Var| {
                let strides = |index: &&mut Index| index.stride(*outer).zip(index.stride(inner));
                self.indices.iter().map(strides).all(|pair| pair.is_some_and(|(a, b)| a == b * inner.extent as i64))
            };
            let axis = result.pop_if(continues).map_or(inner, |outer| {
                let merged = self.fresh(outer.extent * inner.extent);
                self.replace(outer, &Index::default());
                self.replace(inner, &merged.into());
                merged
            });
            result.push(axis);
        }
        if result.is_empty() { vec![self.fresh(1)] } else { result }
    }

    fn fresh(&mut self, extent: usize) -> Var {
        self.next_id += 1;
        Var { id: self.next_id - 1, extent }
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
    pub(super) fn share(&self, axes: &[Var], grain: usize, unit: usize, body: impl Fn(&Point, usize)) {
        // An item is a piece of the axis `cut`, with all of each axis after it.
        let mut cut = axes.len() - 1;
        let mut inner_points = 1;
        while cut > 0 && inner_points * axes[cut].extent <= grain {
            inner_points *= axes[cut].extent;
            cut -= 1;
        }
        let outer = &axes[..cut];
        let axis = axes[cut];
        let inner = &axes[cut + 1..];
        let size = (grain / inner_points).max(1).next_multiple_of(if inner.is_empty() { unit } else { 1 });
        let grid: Vec<usize> = outer.iter().map(|axis| axis.extent).chain([axis.extent.div_ceil(size)]).collect();
        let item = self.work_grid(&grid);
        self.in_piece(&item[cut], axis.extent, size, |start, length| {
            let point = Point::new(outer, &item).moved(axis, start);
            let Some((&last, middle)) = inner.split_last() else { return body(&point, length) };
            self.for_each(length, |step| {
                let point = point.moved(axis, step).moved(last, Index::default());
                self.for_each_point(middle, &point, &|point| body(point, last.extent));
            });
        });
    }

    /// Runs `body` at each point of `axes`, in row-major order.
    pub(super) fn for_each_point(&self, axes: &[Var], point: &Point, body: &dyn Fn(&Point)) {
        match axes.split_first() {
            None => body(point),
            Some((&axis, inner)) => {
                self.for_each(axis.extent, |i| self.for_each_point(inner, &point.moved(axis, i), body))
            }
        }
    }
}
