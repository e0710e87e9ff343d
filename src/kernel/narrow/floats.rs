//! Narrow weights as `f32`, a step of depth at a time. They are exactly the numbers that the graph defines.

use super::{Codes, Format, Strip};
use crate::kernel::accumulators::{Accumulators, Arithmetic};
use crate::kernel::builder::Builder;
use crate::kernel::ir::{Reg, Type, Unary};
use crate::kernel::lookahead::Lookahead;
use crate::kernel::matrix::Matrix;
use crate::kernel::sums::Sums;
use crate::kernel::tiling::SUMS_IN_FLIGHT;
use crate::size::Index;
use crate::target::Goal;
use crate::tensor::ElementType::F32;

/// The fewest steps in a pass of a loop, for the goal of speed.
const UNROLL: usize = 4;

/// Is given a step of depth, and what loads each vector of the weights there.
type Visitor<'a> = &'a dyn Fn(&Index, &dyn Fn(usize) -> Reg);

/// Whether cells stay in registers through all their steps. Loading them again for each leaves the registers to the sums.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cells {
    Kept,
    Reloaded,
}

/// What one vector of columns needs throughout a block.
struct Parameters {
    scale: Reg,
    zero: Reg,
    /// The bits of one code.
    mask: Reg,
}

impl Strip {
    /// The product with the row of `left` at each of these positions.
    pub fn multiply(&self, b: &Builder, left: &Matrix, rows: &[Index], ahead: &[Lookahead]) -> Accumulators {
        if let [row] = rows {
            return self.multiply_lone(b, left, row, ahead);
        }
        let sums = Accumulators::new(b, Arithmetic::Float, rows.len(), self.columns);
        self.for_each_step(b, &sums.loops(self.layout.depth), ahead, Cells::Reloaded, &|k, weights| {
            let weights: Vec<Reg> = (0..self.columns.div_ceil(b.lanes())).map(weights).collect();
            for (row, start) in rows.iter().enumerate() {
                let factor = b.load(left.buffer, F32, &(start.clone() + k * &left.depth_step), 1, 0);
                weights
                    .iter()
                    .enumerate()
                    .for_each(|(vector, &weights)| b.accumulate(sums.at(row, vector), factor, weights));
            }
        });
        sums
    }

    /// The same for one row. A panel has too few vectors to keep the multipliers busy, so steps take turns with several
    /// sets of sums.
    fn multiply_lone(&self, b: &Builder, left: &Matrix, row: &Index, ahead: &[Lookahead]) -> Accumulators {
        let vectors = self.columns.div_ceil(b.lanes());
        let sets = if b.goal == Goal::Size { 1 } else { (SUMS_IN_FLIGHT / vectors).clamp(1, UNROLL) };
        let sums = Accumulators::new(b, Arithmetic::Float, sets, self.columns);
        let cells = if 2 * (sets + 2) * vectors <= b.machine.vector_registers { Cells::Kept } else { Cells::Reloaded };
        self.for_each_step(b, &sums.loops(self.layout.depth), ahead, cells, &|k, weights| {
            let factor = b.load(left.buffer, F32, &(row.clone() + k * &left.depth_step), 1, 0);
            let set = k.constant() as usize % sets;
            (0..vectors).for_each(|vector| b.accumulate(sums.at(set, vector), factor, weights(vector)));
        });
        sums.merged(b)
    }

    /// Writes the rows of `to`, with `readable` of the columns in each.
    pub fn widen(&self, b: &Builder, to: &Matrix, readable: usize) {
        self.for_each_step(b, &Sums::of_reduction([]), &[], Cells::Reloaded, &|k, weights| {
            for (vector, column) in (0..self.columns).step_by(b.lanes()).enumerate() {
                let position = to.start.clone() + k * &to.depth_step + column as i64;
                b.store(to.buffer, F32, &position, b.lanes().min(readable - column), weights(vector));
            }
        });
    }

    /// Runs `body(number, depth)` on each block.
    pub(super) fn for_each_block(&self, b: &Builder, loops: &Sums, body: impl Fn(&Index, usize)) {
        let block = self.layout.block();
        let depth = Index::from(self.layout.depth as i64);
        loops.for_each_piece(b, &depth, block, |first, depth| body(&first.quotient(block as i64), depth));
    }

    fn for_each_step(&self, b: &Builder, loops: &Sums, ahead: &[Lookahead], cells: Cells, visit: Visitor) {
        let unit = self.layout.format.unit();
        let unroll = if b.goal == Goal::Size { unit } else { unit.max(UNROLL) };
        let vectors = self.vectors(b);
        self.for_each_block(b, loops, |block, depth| {
            let parameters = self.parameters(b, &vectors, block);
            loops.for_each_piece(b, &(depth as i64).into(), unroll, |within, steps| {
                let first = block * self.layout.block() as i64 + within.clone();
                ahead.iter().for_each(|ahead| ahead.fetch(b, &first, steps));
                for line in (0..steps).step_by(unit) {
                    let number = (within.clone() + line as i64).quotient(unit as i64);
                    let load = |vector: usize| {
                        self.load(b, self.layout.format.cell(), self.layout.cell_at(&vectors[vector], block, &number))
                    };
                    let kept: Vec<Reg> =
                        (0..vectors.len()).filter(|_| cells == Cells::Kept && unit > 1).map(load).collect();
                    let cell = |vector: usize| kept.get(vector).copied().unwrap_or_else(|| load(vector));
                    for step in 0..unit.min(steps - line) {
                        let weights = |vector: usize| self.weights(b, cell(vector), step, parameters.get(vector));
                        visit(&(first.clone() + (line + step) as i64), &weights);
                    }
                }
            });
        });
    }

    /// Those of each vector, if the format has any.
    fn parameters(&self, b: &Builder, vectors: &[Index], block: &Index) -> Vec<Parameters> {
        let Format::Codes(Codes { bits, zero, scales, zeros, .. }) = self.layout.format else { return Vec::new() };
        let mask = b.value(Type::I32, (1 << bits) - 1);
        let zero = b.value(Type::F32, f64::from(zero));
        let of_vector = |column: &Index| Parameters {
            scale: self.load_real(b, scales, self.layout.scale_at(column, block, scales)),
            zero: zeros
                .map_or(zero, |own| b.add(self.load_real(b, own, self.layout.zero_at(column, block, own)), zero)),
            mask,
        };
        vectors.iter().map(of_vector).collect()
    }

    /// The weights at one `step` of a vector of cells.
    fn weights(&self, b: &Builder, word: Reg, step: usize, parameters: Option<&Parameters>) -> Reg {
        let format = self.layout.format;
        let (Format::Codes(Codes { bits, .. }), Some(&Parameters { scale, zero, mask })) = (format, parameters) else {
            return match (format, step) {
                (Format::Floats(F32), _) => word,
                (Format::Floats(element), 0) => b.cast(word, element, F32),
                _ => b.bitcast(b.and(word, !0xffff), Type::F32),
            };
        };
        let shift = format.shift(step);
        let lowered = if shift == 0 { word } else { b.unary(Unary::ShiftRight(shift), word) };
        let code = if shift as usize + bits == 32 { lowered } else { b.and(lowered, mask) };
        b.mul(b.sub(b.convert(code, Type::F32), zero), scale)
    }
}
