//! The kernel that widens narrow weights into the workspace, for a kernel that only reads floats.

use super::{Layout, Strip};
use crate::kernel::builder::Builder;
use crate::kernel::matrix::Matrix;
use crate::kernel::packing::Packing;

/// Writes the narrow matrix in the buffer `input` as `f32` panels, whose padding is zero.
///
/// Each panel begins at a whole vector of the narrow ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Widening {
    pub input: usize,
    pub layout: Layout,
    pub columns: usize,
    pub packing: Packing,
}

impl Widening {
    pub(in crate::kernel) fn emit(self, b: &Builder) {
        let Self { input, layout, packing, .. } = self;
        let width = b.machine.float_lanes;
        let columns = packing.padded(self.columns);
        let item = b.work_grid(&[columns.div_ceil(width).into()]);
        packing.in_part(b, &item[0], &columns.into(), width, |part| {
            let strip = Strip { layout, buffer: input, start: 0.into(), first: part.first(), columns: part.count };
            let to = Matrix { buffer: 0, start: part.start(layout.depth), depth_step: part.line.into() };
            b.vectorized(|| strip.widen(b, &to, part.count));
        });
    }
}
