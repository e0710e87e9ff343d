//! Products of `bf16`, for a machine that [has them](crate::target::Machine::has_bf16). A lane holds a word of two.

use super::builder::Builder;
use super::ir::{Binary, Instruction, Reg, Statement, Type, Unary};
use crate::size::Index;
use crate::tensor::ElementType::{BF16, F32};

impl Builder<'_> {
    /// Adds the products of the halves of `x` and `y` to `sum`, in place.
    pub(super) fn accumulate_bf16(&self, sum: Reg, x: Reg, y: Reg) {
        self.push(Statement::Set(sum, Instruction::DotBf16([x, y, sum])));
    }

    /// The word of two floats, as the bits of a third.
    pub(super) fn pair_bf16(&self, low: Reg, high: Reg) -> Reg {
        if self.lanes() > 1 {
            return self.binary(Binary::PairBf16, low, high);
        }
        let [low, high] = [low, high].map(|x| self.cast(x, F32, BF16));
        self.bitcast(self.or(low, self.unary(Unary::ShiftLeft(16), high)), Type::F32)
    }

    /// Like [`Builder::store`], for floats that it rounds.
    pub(super) fn store_bf16(&self, buffer: usize, position: &Index, lanes: usize, x: Reg) {
        self.store(buffer, BF16, position, lanes, if self.lanes() > 1 { x } else { self.cast(x, F32, BF16) });
    }
}
