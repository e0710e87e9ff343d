//! Tables with a row for each entry of a resized axis. A table is written once, as a function of the entries' numbers. It
//! is computed here if all that it follows from is fixed, and otherwise by each run.

use crate::graph::{Builder, Result, Value};
use crate::interpret::Folder;
use crate::size::Size;
use crate::tensor::{ElementType, Scalar, Tensor, TensorType};

/// About how many elements are computed at once, which bounds the memory of the steps in between.
pub(super) const CHUNK: usize = 1 << 16;
/// The most room in an open axis that is searched for a pattern.
const MAX_SEARCHED: usize = 1 << 18;

/// The tables that `compute` makes of constants alone.
pub(super) fn folded<const N: usize>(compute: impl Fn(&Builder) -> Result<[Value; N]>) -> Result<[Tensor; N]> {
    let b = Builder::new();
    let mut folder = Folder::default();
    let mut tables = Vec::new();
    for table in compute(&b)? {
        tables.extend(folder.fold(&b, table)?);
    }
    Ok(tables.try_into().expect("fixed sizes give constants"))
}

/// The elements of the vector that `compute` gives for the `i64` numbers of `rows` entries.
pub(super) fn listed<T>(
    rows: usize,
    compute: impl Fn(&Builder, Value) -> Result<Value>,
    read: fn(Scalar) -> T,
) -> Result<Vec<T>> {
    let mut all = Vec::with_capacity(rows);
    for first in (0..rows).step_by(CHUNK) {
        let [table] = folded(|b| Ok([compute(b, b.add(b.iota(&[CHUNK.min(rows - first)], 0)?, first as i64)?)?]))?;
        all.extend(table.scalars().map(read));
    }
    Ok(all)
}

/// `x * y` on `f32`, which is never fused with a sum that follows.
pub(in crate::import) fn rounded_product(b: &Builder, x: Value, y: Value) -> Result<Value> {
    b.cast(b.mul(b.cast(x, ElementType::F64)?, b.cast(y, ElementType::F64)?)?, ElementType::F32)
}

/// `size` as an `f32` scalar.
pub(in crate::import) fn real(b: &Builder, size: &Size) -> Result<Value> {
    b.cast(b.size_value(size)?, ElementType::F32)
}

/// The extents of an axis before and after it is resized.
#[derive(Clone)]
pub(in crate::import) struct Extents {
    pub input: Size,
    pub output: Size,
}

/// What the rows of a table follow from.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::import) enum Basis {
    /// Only their own numbers, so a run's table is the start of the longest one.
    Numbers,
    /// The extents too.
    Extents,
    /// Other values of the graph too.
    Values,
}

impl Extents {
    /// The number of rows, if the table is the same in every run.
    pub(super) fn rows(&self, basis: Basis) -> Option<usize> {
        self.output.fixed().filter(|_| !self.input.is_open() && basis != Basis::Values)
    }

    /// The vector that `compute` gives for the `i64` numbers of the output's entries.
    pub fn column(
        &self,
        b: &Builder,
        element: ElementType,
        compute: impl Fn(&Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        let compute = |b: &Builder, numbers| b.cast(compute(b, numbers)?, element);
        let Some(rows) = self.rows(Basis::Extents) else { return compute(b, b.iota([self.output.clone()], 0)?) };
        let all = listed(rows, compute, |scalar| scalar)?;
        b.constant(Tensor::from_fn(TensorType::new(element, [rows]), |row| all[row])?)
    }

    /// The entries of `x` along `axis` that `entries` gives for the numbers of the output's, or the nearest that exist.
    pub fn pick(
        &self,
        b: &Builder,
        x: Value,
        axis: usize,
        basis: Basis,
        entries: impl Fn(&Builder, &Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let inside = |b: &Builder, extents: &Self, numbers| {
            b.clamp(b.cast(entries(b, extents, numbers)?, ElementType::I64)?, 0, &extents.input - 1)
        };
        let rows = self.output.room();
        let is_fixed = self.rows(basis).is_some();
        if is_fixed || (basis == Basis::Numbers && rows <= MAX_SEARCHED) {
            let longest = Self { input: self.input.room().into(), output: rows.into() };
            let entries = listed(rows, |b, numbers| inside(b, &longest, numbers), Scalar::to_i64)?;
            if is_fixed {
                return self.pick_listed(b, x, axis, &entries);
            }
            if let Some(view) = self.viewed(b, x, axis, &entries)? {
                return Ok(view);
            }
        }
        b.take(x, axis, inside(b, self, b.iota([self.output.clone()], 0)?)?)
    }

    /// The same for fixed extents.
    pub(super) fn pick_listed(&self, b: &Builder, x: Value, axis: usize, entries: &[i64]) -> Result<Value> {
        self.viewed(b, x, axis, entries)?.map_or_else(|| b.take(x, axis, b.constant(Tensor::vector(entries))?), Ok)
    }

    /// The view that reads `entries`, which are those of the greatest extents, if they are evenly spaced or evenly repeated.
    fn viewed(&self, b: &Builder, x: Value, axis: usize, entries: &[i64]) -> Result<Option<Value>> {
        let Self { input, output } = self;
        let first = entries[0];
        let step = entries.get(1).map_or(0, |second| second - first);
        let is_inside = ((output - 1) * step + first).is_at_most(input - 1);
        if is_inside && entries.windows(2).all(|pair| pair[1] - pair[0] == step) {
            return b.strided_slice(x, axis, first, step, output).map(Some);
        }
        let factor = entries.len() / input.room();
        if input * factor != *output || entries.iter().enumerate().any(|(i, &entry)| entry as usize != i / factor) {
            return Ok(None);
        }
        let mut shape = b.shape(x);
        let repeated = [&shape[..=axis], &[factor.into()], &shape[axis + 1..]].concat();
        shape[axis] = output.clone();
        b.reshape(b.broadcast(b.unsqueeze(x, axis + 1)?, repeated)?, shape).map(Some)
    }
}
