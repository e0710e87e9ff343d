//! The kernel that rounds the left side of a product to bytes.
//!
//! Each short piece of a row has a scale of its own, since a transformer has a few activations that dwarf the rest.

use crate::kernel::builder::{Builder, words};
use crate::kernel::bytes::WORD;
use crate::kernel::domain::{Axis, GRAIN};
use crate::kernel::ir::{Binary, Reg, Type, Unary};
use crate::size::{Index, Size};
use crate::tensor::ElementType::{F32, I8};

const GREATEST_BYTE: f64 = 127.0;

/// How a rounded row lies. Each piece is its `i8`s, its `f32` scale, and as an `i32` the sum of its bytes times `factor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rounded {
    pub depth: usize,
    pub(super) piece: usize,
    pub(super) factor: i32,
}

impl Rounded {
    pub(super) fn pieces(&self) -> usize {
        self.depth.div_ceil(self.piece)
    }

    pub fn row_size(&self) -> usize {
        self.pieces() * self.piece_size()
    }

    fn piece_size(&self) -> usize {
        self.piece + 2 * WORD
    }

    /// Where the piece is that begins at this step of depth.
    pub(super) fn piece_at(&self, first: &Index) -> Index {
        &first.quotient(self.piece as i64) * self.piece_size() as i64
    }

    pub(super) fn scale_offset(&self) -> i64 {
        self.piece as i64
    }

    pub(super) fn sum_offset(&self) -> i64 {
        (self.piece + WORD) as i64
    }
}

/// Writes the rows of floats in the buffer `input` as `rounded` says, one after the other.
///
/// The floats of a row lie side by side. A short last piece is filled with zeros. A piece that is not finite gets the
/// scale NaN, and so makes its whole row of the product NaN.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rounding {
    pub row: Axis,
    pub input: usize,
    pub start: Size,
    pub row_step: Size,
    pub rounded: Rounded,
}

impl Rounding {
    pub(in crate::kernel) fn emit(self, b: &Builder) {
        let Rounded { depth, piece, .. } = self.rounded;
        let share = (GRAIN / depth).max(1);
        let item = b.work_grid(&[self.row.length.div_ceil(share)]);
        b.in_stretch(&item[0], &self.row.length, share, |first, count| {
            b.for_each(count, |row| {
                let row = row + first.clone();
                b.vectorized(|| b.for_each_piece(depth, piece, |k, count| self.round(b, &row, &k, count)));
            });
        });
    }

    /// Rounds the `count` floats of a row from `k` on.
    fn round(&self, b: &Builder, row: &Index, k: &Index, count: usize) {
        let from = self.start.index() + row * &self.row_step + k.clone();
        let to = row * self.rounded.row_size() as i64 + self.rounded.piece_at(k);
        let firsts = || (0..count.next_multiple_of(WORD)).step_by(b.lanes());
        let floats: Vec<Reg> =
            firsts().map(|first| self.load(b, &(from.clone() + first as i64), count - first)).collect();

        // As an integer, a NaN is greater than any number.
        let magnitudes = floats.iter().map(|&x| b.bitcast(b.abs(x), Type::I32));
        let greatest = b.bitcast(over_all(b, Binary::Max, magnitudes), Type::F32);
        let scale = b.mul_add(greatest, GREATEST_BYTE.recip(), b.sub(greatest, greatest));
        let inverse = b.div(1.0, b.max(scale, f64::from(f32::MIN_POSITIVE)));
        let bytes: Vec<Reg> =
            floats.iter().map(|&x| b.convert(b.unary(Unary::Round, b.mul(x, inverse)), Type::I32)).collect();
        for (first, &bytes) in firsts().zip(&bytes) {
            b.store(0, I8, &(to.clone() + first as i64), b.lanes(), bytes);
        }
        let sum = b.mul(over_all(b, Binary::Add, bytes.into_iter()), i64::from(self.rounded.factor));
        b.store_access(words(0, to.clone() + self.rounded.scale_offset(), 1), b.bitcast(scale, Type::I32));
        b.store_access(words(0, to + self.rounded.sum_offset(), 1), sum);
    }

    /// A vector of at most `count` floats, and zeros after them.
    fn load(&self, b: &Builder, position: &Index, count: usize) -> Reg {
        let floats = b.load(self.input, F32, position, count.min(b.lanes()), 1);
        if count < b.lanes() { b.select(b.first_lanes(count), floats, 0.0) } else { floats }
    }
}

/// Every lane of `vectors` combined, in each lane.
fn over_all(b: &Builder, op: Binary, vectors: impl Iterator<Item = Reg>) -> Reg {
    let combined = vectors.reduce(|x, y| b.binary(op, x, y)).expect("a piece is not empty");
    (0..b.lanes().ilog2()).fold(combined, |x, bit| b.binary(op, x, b.unary(Unary::SwapLanes(1 << bit), x)))
}
