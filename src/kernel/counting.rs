//! Loops, and the pieces that they cut a count into. A count may be one that only the run knows.
//!
//! A register's lanes and a tile's rows are fixed. So what is left of an open count goes down a *ladder*: a piece of each
//! power of two, in a loop that runs once or not at all.

use super::builder::Builder;
use super::ir::{Statement, moves_evenly};
use crate::size::{Index, Size};

/// A number of passes, which is never negative.
pub(crate) trait Count {
    fn count(self) -> Index;
}

impl Count for usize {
    fn count(self) -> Index {
        (self as i64).into()
    }
}

impl Count for Index {
    fn count(self) -> Index {
        self
    }
}

impl Count for &Index {
    fn count(self) -> Index {
        self.clone()
    }
}

impl Count for &Size {
    fn count(self) -> Index {
        self.index()
    }
}

impl Builder<'_> {
    /// Runs `body` for each index below `count`. A loop around a lone tile becomes part of it, if it can.
    pub fn for_each(&self, count: impl Count, body: impl FnOnce(Index)) {
        let count = count.count();
        if count.room() == 0 {
            return;
        } else if count.fixed() == Some(1) {
            return body(Index::default());
        }
        let counter = self.fresh_var(count.room());
        let mut statements = self.nested(|| body(counter.into()));
        self.push(match &mut statements[..] {
            [Statement::Tile(lanes, inner)] if moves_evenly(inner, counter) => {
                Statement::Tile(*lanes, vec![Statement::For(counter, count, std::mem::take(inner))])
            }
            _ => Statement::For(counter, count, statements),
        });
    }

    /// Runs `body` if `x` is above 0. Unlike [`when`](Self::when), this takes any body in a tile.
    pub fn when_positive(&self, x: &Index, body: impl FnOnce()) {
        self.for_each(x.indicator(), |_| body());
    }

    /// Runs `body(start, length)` over `0..total` in pieces of `size`, and then on the shorter rest.
    pub fn for_each_piece(&self, total: impl Count, size: usize, body: impl Fn(Index, usize)) {
        let total = total.count();
        self.for_each(total.quotient(size as i64), |piece| body(&piece * size as i64, size));
        self.for_rest(&total, size, body);
    }

    /// Runs `body(start, length)` over what whole pieces of `size` leave of `0..total`.
    pub fn for_rest(&self, total: &Index, size: usize, body: impl Fn(Index, usize)) {
        let (start, rest) = cut(total, size);
        match rest.fixed() {
            Some(0) => {}
            Some(length) => body(start, length),
            None => {
                for rung in (0..=rest.room().ilog2()).rev().map(|bit| 1 << bit) {
                    let before = start.clone() + cut(&rest, 2 * rung).0;
                    self.for_each(rest.quotient(rung as i64).remainder(2), |_| body(before, rung));
                }
            }
        }
    }

    /// Like [`for_each_piece`](Self::for_each_piece), with the rest as one piece, for each length that it can have. That
    /// is more code than a ladder, and never starves a product's tile of sums. Not for tiles.
    pub fn for_each_whole_piece(&self, total: &Index, size: usize, body: impl Fn(Index, usize)) {
        self.for_each(total.quotient(size as i64), |piece| body(&piece * size as i64, size));
        let (start, rest) = cut(total, size);
        let (least, most) = rest.range();
        for length in least.max(1) as usize..=most as usize {
            self.when_in(&rest, length, 1, |_| body(start.clone(), length));
        }
    }

    /// Like [`for_each_piece`](Self::for_each_piece), for a body that takes any length.
    pub fn for_each_stretch(&self, total: impl Count, size: usize, body: impl Fn(Index, Index)) {
        let total = total.count();
        if total.fixed().is_none() && total.room() <= size {
            return self.when_positive(&total, || body(Index::default(), total.clone()));
        }
        self.for_each(total.quotient(size as i64), |piece| body(&piece * size as i64, size.count()));
        let (start, rest) = cut(&total, size);
        self.when_positive(&rest, || body(start, rest.clone()));
    }

    /// Runs `body(start, length)` on one of the pieces of a fixed total.
    pub fn in_piece(&self, piece: &Index, total: usize, size: usize, body: impl Fn(Index, usize)) {
        self.when_in(piece, 0, total / size, |piece| body(&piece * size as i64, size));
        if !total.is_multiple_of(size) {
            self.when_in(piece, total / size, 1, |_| body(Index::from((total / size * size) as i64), total % size));
        }
    }

    /// The same for any total, and a body that takes any length.
    pub fn in_stretch(&self, piece: &Index, total: &Size, size: usize, body: impl Fn(Index, Index)) {
        if let Some(total) = total.fixed() {
            return self.in_piece(piece, total, size, |start, length| body(start, length.count()));
        } else if total.room() <= size {
            return body(Index::default(), total.index());
        }
        // A length that is known to be whole vectors needs no ladder.
        let mut units = (0..=size.trailing_zeros()).rev().map(|bit| 1 << bit);
        let (unit, units) =
            units.find_map(|unit: usize| Some((unit, total.exactly_over(unit)?))).expect("1 divides it");
        let most = size / unit;
        let length = (units.index() - piece * most as i64).lesser(&most.count());
        body(piece * size as i64, &self.bind(self.index(&length), most + 1) * unit as i64);
    }

    /// Runs `body(index - start)` if that is in `0..count`.
    pub fn when_in(&self, index: &Index, start: usize, count: impl Count, body: impl FnOnce(Index)) {
        let count = count.count();
        let local = index.clone() + -(start as i64);
        let (low, high) = local.range();
        if low >= 0 && high < count.range().0 {
            body(local);
        } else if count.room() > 0 {
            let local = self.index(&local);
            let is_after_start = self.less(-1, local);
            let is_before_end = count
                .as_constant()
                .map_or_else(|| self.less(local, self.index(&count)), |count| self.less(local, count));
            self.when(self.and(is_after_start, is_before_end), || body(self.bind(local, count.room())));
        }
    }
}

/// What whole pieces of `size` cover of `0..total`, and what they leave.
fn cut(total: &Index, size: usize) -> (Index, Index) {
    (&total.quotient(size as i64) * size as i64, total.remainder(size as i64))
}
