//! The tiles of a [crossed](crate::kernel::crossed) matmul.

use crate::kernel::accumulators::{Accumulators, Sum};
use crate::kernel::builder::Builder;
use crate::kernel::crossed::{BalancedRows, Crossing};
use crate::kernel::ir::Reg;
use crate::kernel::lookahead::Lookahead;
use crate::kernel::matrix::PanelView;
use crate::size::Index;
use crate::tensor::ElementType::F32;

/// Writes a tile, from what computes its sums and what makes each of those the product.
type Writer<'a> = &'a dyn Fn(&dyn Fn() -> Accumulators, &dyn Fn(&Sum) -> Reg);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Crossed {
    pub crossing: Crossing,
    /// The buffer that has that of each column.
    pub surplus: usize,
}

impl Crossed {
    /// Multiplies some `rows` of a buffer by the columns from `first` on. It takes `plain_sums` if it is given no `panel`, or
    /// finds in the run that a row is not balanced.
    pub(super) fn tile(
        self,
        b: &Builder,
        (buffer, rows): (usize, Vec<Index>),
        first: Index,
        panel: Option<(&PanelView, &[Lookahead])>,
        plain_sums: &dyn Fn() -> Accumulators,
        write: Writer,
    ) {
        let left = BalancedRows { crossing: self.crossing, buffer, rows };
        let plainly = || write(plain_sums, &|sum| left.restored(b, sum.row, sum.reg, None));
        let Some((panel, ahead)) = panel else { return plainly() };
        let is_balanced = left.are_all_balanced(b);
        b.when(is_balanced, || {
            write(&|| left.multiply(b, panel, ahead), &|&Sum { row, column, count, reg }| {
                left.restored(b, row, reg, Some(b.load(self.surplus, F32, &(first.clone() + column), count, 1)))
            });
        });
        b.when(b.equal(is_balanced, 0), plainly);
    }
}
