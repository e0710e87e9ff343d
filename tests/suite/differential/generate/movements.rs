//! Recipes that move elements and compute none.

use castnet::graph::{Order, ReduceOp};
use castnet::{Shape, Size, Status};

use super::{Generator, Item, Made};

impl Generator<'_> {
    pub fn movement(&self, x: Item) -> Made {
        let b = self.b;
        let mut shape = self.b.shape(x.value);
        let axis = self.below(shape.len());
        let value = match self.below(6) {
            0 | 1 => {
                let mut order: Vec<usize> = (0..shape.len()).collect();
                self.rng.borrow_mut().shuffle(&mut order);
                b.transpose(x.value, &order)?
            }
            2 | 3 if self.is_open(&shape) => {
                // Some neighbours merge, and may come apart the other way round.
                let (first, end) = (axis, axis + 1 + self.below(shape.len() - axis));
                let merged = b.reshape(
                    x.value,
                    [&shape[..first], &[shape[first..end].iter().product()], &shape[end..]].concat(),
                )?;
                shape[first..end].reverse();
                if self.below(2) == 0 { merged } else { b.reshape(b.max(merged, merged)?, shape)? }
            }
            2 | 3 => {
                let mut rest = self.most_elements(x.value);
                let mut factor = || {
                    let factor =
                        self.pick(&(1..=rest.clamp(1, 64)).filter(|&n| rest.is_multiple_of(n)).collect::<Vec<_>>());
                    rest /= factor;
                    factor
                };
                let leading: Vec<usize> = (0..self.below(4)).map(|_| factor()).collect();
                b.reshape(x.value, [leading, vec![rest]].concat())?
            }
            4 => {
                let extent = b.extent(x.value, axis)?;
                let step = self.pick(&[1usize, 1, 2, 3]);
                let room = self.room(x.value)[axis];
                let first = self.below(room);
                let most = 1 + self.below((room - first).div_ceil(step));
                let start = if self.is_open(&shape[axis..=axis]) && self.below(2) == 0 {
                    (&extent - first).positive()
                } else {
                    extent.min(first)
                };
                let count = (&extent - &start).div_ceil(step);
                let count = if self.is_open(&shape[axis..=axis]) { count.min(most) } else { most.into() };
                let value = b.strided_slice(x.value, axis, start, step as i64, count)?;
                if self.below(4) == 0 { b.reverse(value, axis)? } else { value }
            }
            _ => {
                shape.insert(axis, self.up_to(self.pick(&[1, 2, 3, 9])));
                b.broadcast(b.unsqueeze(x.value, axis)?, &shape)?
            }
        };
        Ok(Item { value, ..x })
    }

    pub fn pad(&self, x: Item) -> Made {
        let rank = self.b.rank(x.value);
        let amount =
            |axis: usize| if axis + 2 < rank && self.below(4) > 0 { 0 } else { self.pick(&[-1, 0, 0, 1, 1, 2]) };
        let amount = |axis: usize| match amount(axis) {
            2 => self.up_to(2),
            fixed => Size::from(fixed),
        };
        let padding: Vec<[Size; 2]> = (0..rank).map(|axis| [amount(axis), amount(axis)]).collect();
        Ok(Item { value: self.b.pad_by(x.value, &padding, self.pick(&[0, 0, 1]))?, ..x })
    }

    pub fn concat(&self, x: Item) -> Made {
        let b = self.b;
        let axis = self.below(self.b.rank(x.value));
        let mut parts = vec![x];
        for _ in 0..1 + self.below(2) {
            let part = if self.below(2) == 0 { self.arithmetic(x)? } else { self.partner(x)? };
            let position = self.below(parts.len() + 1);
            let part = Item { value: b.broadcast(part.value, b.shape(x.value))?, ..part };
            let is_cut = !self.sizes.is_empty() && self.below(3) == 0;
            parts.insert(position, if is_cut { self.stretch(part, axis)? } else { part });
        }
        let is_exact = parts.iter().all(|part| part.is_exact);
        let values =
            parts.iter().map(|&part| self.beside(Item { is_exact, ..x }, part)).collect::<Result<Vec<_>, _>>()?;
        Ok(Item { value: b.concat(&values, axis)?, is_exact })
    }

    pub fn index(&self, x: Item) -> Made {
        let b = self.b;
        let shape = self.b.shape(x.value);
        let axis = self.below(shape.len());
        let value = match self.below(4) {
            0 => b.take(x.value, axis, self.positions(self.pick::<&[usize]>(&[&[], &[5], &[2, 3]]))?)?,
            1 => b.gather(x.value, &b.indices_along(axis, self.positions(&shape)?)?)?,
            2 => {
                let x = self.exact(x);
                let axis = self.below(b.rank(x.value));
                let extent = b.extent(x.value, axis)?;
                let room = self.room(x.value)[axis];
                let count = self.pick(&[room, 1 + self.below(room)]);
                let count = if self.is_open(std::slice::from_ref(&extent)) { extent.min(count) } else { count.into() };
                let order = b.argsort_first(x.value, axis, self.pick(&[Order::Ascending, Order::Descending]), count)?;
                let value = if self.below(2) == 0 { order } else { b.gather(x.value, &b.indices_along(axis, order)?)? };
                return Ok(Item { value, ..x });
            }
            _ => {
                let op = self.pick(&[None, Some(ReduceOp::Sum), Some(ReduceOp::Max)]);
                let x = if op == Some(ReduceOp::Sum) { self.summable(x)? } else { x };
                let thinned: Shape = (0..shape.len())
                    .map(|a| if a == axis || self.below(2) == 0 { shape[a].clone() } else { 1.into() })
                    .collect();
                let indices = b.indices_along(axis, b.broadcast(self.positions(&thinned)?, &shape)?)?;
                return Ok(Item { value: b.scatter(op, x.value, b.reverse(x.value, axis)?, &indices)?, ..x });
            }
        };
        Ok(Item { value, ..x })
    }

    /// Each element's own coordinate joins it.
    pub fn iota(&self, x: Item) -> Made {
        let b = self.b;
        let shape = self.b.shape(x.value);
        let coordinates = b.cast(b.iota(&shape, self.below(shape.len()))?, b.element(x.value))?;
        Ok(Item { value: b.min(x.value, coordinates)?, ..x })
    }

    /// A check that passes, but only the run can know.
    pub fn check(&self, x: Item) -> Made {
        let positions = self.b.clamp(self.positions(&[3])?, 0, 5)?;
        Ok(Item { value: self.b.check(self.b.less(positions, 6)?, Status::InvalidValue, x.value)?, ..x })
    }
}
