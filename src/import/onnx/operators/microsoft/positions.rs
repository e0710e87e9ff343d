//! The bias by which T5 tells its scores how far each key is from the query.

use super::super::checked::extents;
use super::super::prelude::*;
use super::super::shape::diagonals;
use crate::import::common::reserve_table;

pub(super) const OPERATORS: &[Operator] = &[Operator::new("RelativePositionBias", 1, relative_position_bias)];

fn relative_position_bias(b: &Builder, n: &Node) -> Result<Value> {
    let [count, heads] = extents(b, n.input(0)?)?;
    let buckets = Buckets::read(n, b.fixed(&count)?)?;
    // Its shape puts the buckets first, but its elements lie head by head.
    let table = b.reshape(n.input(0)?, [heads, count])?;
    let length = |index: usize| n.length(index, b.reshape(n.input(index)?, &[])?);
    let shape = [length(1)?, length(2)?];

    let reach = buckets.max_distance.min(shape[0].room().max(shape[1].room()));
    reserve_table(b, 2 * reach + 1, size_of::<i64>())?;
    let reach = reach as i64;
    let listed: Vec<i64> = (-reach..=reach).map(|offset| buckets.of(offset) as i64).collect();
    let by_offset = b.take(table, 1, b.constant(Tensor::vector(&listed))?)?;
    let offsets = b.add(b.clamp(diagonals(b, &shape)?, -reach, reach)?, reach)?;
    b.unsqueeze(b.take(by_offset, 1, offsets)?, 0)
}

/// On each side of a query, half the buckets hold one distance each, and the others grow geometrically.
struct Buckets {
    per_side: usize,
    max_distance: usize,
    is_bidirectional: bool,
}

impl Buckets {
    fn read(n: &Node, count: usize) -> Result<Self> {
        let is_bidirectional = n.attribute_or("is_bidirectional", false)?;
        let per_side = if is_bidirectional { count / 2 } else { count };
        let max_distance = n.attribute("max_distance")?;
        ensure!(
            (1..max_distance).contains(&(per_side / 2)),
            "{count} buckets do not fit a max_distance of {max_distance}"
        );
        Ok(Self { per_side, max_distance, is_bidirectional })
    }

    /// The bucket of a key that lies so far after the query.
    fn of(&self, offset: i64) -> usize {
        match offset {
            ..=0 => self.at(offset.unsigned_abs() as usize),
            _ if self.is_bidirectional => self.per_side + self.at(offset as usize),
            _ => 0,
        }
    }

    /// It computes in `f32`, as the model was trained to: some distances lie right between two buckets.
    fn at(&self, distance: usize) -> usize {
        let exact = self.per_side / 2;
        if distance < exact {
            return distance;
        }
        let growth = |distance: usize| (distance as f32 / exact as f32).ln();
        let further = growth(distance) / growth(self.max_distance) * (self.per_side - exact) as f32;
        exact.saturating_add(further as usize).min(self.per_side - 1)
    }
}
