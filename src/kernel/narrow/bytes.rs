//! Codes times activations that have been [rounded](super::rounding) to bytes. Each piece of depth is summed exactly in
//! integers, and then joins the sums of floats, times the scales of both sides.

use super::{Codes, Format, Layout, Rounded, Strip};
use crate::kernel::accumulators::{Accumulators, Arithmetic};
use crate::kernel::builder::Builder;
use crate::kernel::bytes::WORD;
use crate::kernel::ir::{Binary, Reg, Type, Unary};
use crate::kernel::lookahead::Lookahead;
use crate::size::Index;
use crate::target::{ByteDot, Emitter, Machine};
use crate::tensor::ElementType::I32;

/// The depths that a piece may have, the best first. Half a lane holds its share of so many products with 4 bits.
const PIECES: [usize; 2] = [32, 16];

/// How a machine multiplies some codes by bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BlockProduct {
    form: ByteDot,
    codes: Codes,
    pub left: Rounded,
}

/// One piece of depth of a tile.
struct Piece<'a> {
    b: &'a Builder<'a>,
    product: BlockProduct,
    strip: &'a Strip,
    vectors: &'a [Index],
    block: &'a Index,
    /// Where in the block it begins, and its depth.
    within: Index,
    depth: usize,
    /// The buffer of the left side, and the byte at which each row has this piece.
    buffer: usize,
    rows: Vec<Index>,
}

impl BlockProduct {
    /// There is none where floats would be as fast.
    pub fn new(machine: &Machine, layout: Layout) -> Option<Self> {
        let Format::Codes(codes) = layout.format else { return None };
        let form = match machine.byte_dot {
            form @ (ByteDot::Unsigned | ByteDot::Signed) => form,
            ByteDot::Pairs if machine.emitter == Emitter::Wide && codes.bits <= 4 => ByteDot::Halves,
            _ => return None,
        };
        let piece =
            PIECES.into_iter().find(|&piece| codes.block.is_multiple_of(piece) || codes.block == layout.depth)?;
        let mut product = Self { form, codes, left: Rounded { depth: layout.depth, piece, factor: -1 } };
        if codes.zeros.is_none() {
            product.left.factor = -product.zero();
        }
        codes.zeros.is_none_or(|zeros| zeros.is_integer()).then_some(product)
    }

    /// Whether the top bit of each code is flipped, for an instruction that takes signed bytes.
    fn flips(self) -> bool {
        self.form == ByteDot::Signed && self.codes.bits == 8
    }

    /// What all blocks subtract from the codes as they are multiplied.
    fn zero(self) -> i32 {
        self.codes.zero - if self.flips() { 128 } else { 0 }
    }

    /// The product of `strip` and the rounded rows of `buffer` that begin at these bytes.
    pub(in crate::kernel) fn multiply(
        self,
        b: &Builder,
        strip: &Strip,
        buffer: usize,
        rows: &[Index],
        ahead: &[Lookahead],
    ) -> Accumulators {
        let sums = Accumulators::new(b, Arithmetic::Float, rows.len(), strip.columns);
        let loops = sums.loops(self.left.pieces());
        let vectors = &strip.vectors(b);
        strip.for_each_block(b, &loops, |block, depth| {
            loops.for_each_piece(b, &(depth as i64).into(), self.left.piece, |within, depth| {
                let first = block * self.codes.block as i64 + within.clone();
                ahead.iter().for_each(|ahead| ahead.fetch(b, &first, depth));
                let rows = rows.iter().map(|row| row.clone() + self.left.piece_at(&first)).collect();
                Piece { b, product: self, strip, vectors, block, within, depth, buffer, rows }.add_to(&sums);
            });
        });
        sums
    }
}

impl Piece<'_> {
    fn add_to(&self, sums: &Accumulators) {
        let &Self { b, strip, product: BlockProduct { codes, left, .. }, .. } = self;
        let totals = self.totals();
        let scale = |column| strip.load_real(b, codes.scales, strip.layout.scale_at(column, self.block, codes.scales));
        let scales: Vec<Reg> = self.vectors.iter().map(scale).collect();
        for (row, start) in self.rows.iter().enumerate() {
            let own = b.bitcast(b.load_words(self.buffer, start.clone() + left.scale_offset(), 1), Type::F32);
            for (vector, &scale) in scales.iter().enumerate() {
                b.accumulate(sums.at(row, vector), b.convert(totals[row][vector], Type::F32), b.mul(scale, own));
            }
        }
    }

    /// For each row and vector, the sum of the products of bytes and centered codes.
    fn totals(&self) -> Vec<Vec<Reg>> {
        let b = self.b;
        if self.product.form != ByteDot::Halves {
            let totals = self.corrections(|_, _, correction| b.variable(correction));
            self.for_each_product(|row, vector, codes, bytes| b.accumulate_bytes(totals[row][vector], codes, bytes));
            return totals;
        }
        let mut halves = vec![vec![None; self.vectors.len()]; self.rows.len()];
        self.for_each_product(|row, vector, codes, bytes| {
            let products = b.binary(Binary::DotHalves, codes, bytes);
            let sum = &mut halves[row][vector];
            *sum = Some(sum.map_or(products, |sum| b.binary(Binary::AddPairs, sum, products)));
        });
        self.corrections(|row, vector, correction| {
            let halves = halves[row][vector].expect("a piece is not empty");
            b.add(b.binary(Binary::DotPairs, halves, 0x0001_0001), correction)
        })
    }

    /// What `then` makes of each row, vector, and what the zero points add to its total.
    fn corrections(&self, then: impl Fn(usize, usize, Reg) -> Reg) -> Vec<Vec<Reg>> {
        let &Self { b, strip, product, .. } = self;
        let zero = |column: &Index| {
            let element = product.codes.zeros?;
            Some(b.add(
                strip.load(b, element, strip.layout.zero_at(column, self.block, element)),
                i64::from(product.zero()),
            ))
        };
        let zeros: Vec<Option<Reg>> = self.vectors.iter().map(zero).collect();
        let correction = |row: usize, vector: usize| {
            let sum = b.load_words(self.buffer, self.rows[row].clone() + product.left.sum_offset(), 1);
            then(row, vector, zeros[vector].map_or(sum, |zero| b.mul(sum, zero)))
        };
        (0..self.rows.len()).map(|row| (0..zeros.len()).map(|vector| correction(row, vector)).collect()).collect()
    }

    /// Runs `body(row, vector, codes, bytes)` on each pair of words to multiply.
    fn for_each_product(&self, mut body: impl FnMut(usize, usize, Reg, Reg)) {
        let b = self.b;
        let Codes { bits, .. } = self.product.codes;
        let mask = b.value(Type::I32, 0x0101_0101 * if bits == 8 { 0x80 } else { (1 << bits) - 1 });
        for step in (0..self.depth).step_by(WORD) {
            let codes: Vec<Reg> = self.vectors.iter().map(|column| self.codes(column, step, mask)).collect();
            for (row, start) in self.rows.iter().enumerate() {
                let bytes = b.load_words(self.buffer, start.clone() + step as i64, 1);
                codes.iter().enumerate().for_each(|(vector, &codes)| body(row, vector, codes, bytes));
            }
        }
    }

    /// The four codes from `step` on of a vector of columns, each in a byte. `mask` has the bits to keep or to flip.
    fn codes(&self, column: &Index, step: usize, mask: Reg) -> Reg {
        let &Self { b, strip, product, .. } = self;
        let format = strip.layout.format;
        let line = (self.within.clone() + step as i64).quotient(format.unit() as i64);
        let word = strip.load(b, I32, strip.layout.cell_at(column, self.block, &line));
        let shift = format.shift(step % format.unit());
        let lowered = if shift == 0 { word } else { b.unary(Unary::ShiftRight(shift), word) };
        match product.codes.bits {
            8 if product.flips() => b.xor(word, mask),
            8 => word,
            _ => b.and(lowered, mask),
        }
    }
}
